//! Keys that never leave a PKCS#11 token.

mod deadline;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error as Pkcs11Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::types::AuthPin;
use parking_lot::{Mutex, RwLock};
use ring::digest::{SHA256, SHA384, digest};

use self::deadline::{Deadline, Workers};
use crate::algorithm::SigningAlgorithm;
use crate::key::rsa_public;
use crate::{Dnskey, Error};

/// For a signature or a login. A token on the network takes milliseconds, and a smart card a
/// second or two.
const CALL_LIMIT: Duration = Duration::from_secs(10);
/// A smart card can search for minutes for the primes of a 4096-bit RSA key.
const GENERATION_LIMIT: Duration = Duration::from_secs(300);

/// One token of a module, which is loaded when it is first needed.
#[derive(Clone)]
pub struct Token {
    module: Arc<Module>,
    label: String,
    pin_file: PathBuf,
    /// Tokens lock after a few wrong PINs, so none is tried twice.
    refused_pin: Arc<Mutex<Option<String>>>,
    workers: Arc<Workers>,
}

/// A private key in a token, found by its object's label.
pub(crate) struct TokenKey {
    pub(crate) token: Arc<Token>,
    pub(crate) label: String,
    pub(crate) dnskey: Dnskey,
    pub(crate) algorithm: SigningAlgorithm,
}

/// A library has one state in a process, however many of its tokens are used.
#[derive(Default)]
struct Module {
    path: PathBuf,
    /// Held for reading while a session is in use, so that a restart finds none.
    library: RwLock<Library>,
    idle: Mutex<Vec<Connection>>,
    /// By token label. They outlast a [`Token`], so that a new config does not forget a stuck call.
    workers: Mutex<HashMap<String, Arc<Workers>>>,
}

#[derive(Default)]
struct Library {
    context: Option<Pkcs11>,
    starts: u64,
}

/// A session, which one thread uses at a time.
struct Connection {
    token: String,
    session: Session,
    /// The keys that have made a good signature in this session.
    proven: HashMap<String, ObjectHandle>,
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

impl TokenKey {
    /// The signature of each message. Handing work to the token's thread costs two context
    /// switches, so callers gather many messages for one call.
    pub(crate) fn sign_all(
        self: &Arc<Self>,
        messages: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let key = self.clone();
        self.token.with_connection(CALL_LIMIT, move |connection, deadline| {
            messages.iter().map(|message| key.sign(connection, deadline, message)).collect()
        })
    }

    fn sign(
        &self,
        connection: &mut Connection,
        deadline: &Deadline,
        message: &[u8],
    ) -> Outcome<Vec<u8>> {
        let (Self { label, dnskey, .. }, Connection { session, proven, .. }) = (self, connection);
        // Tokens hash for RSA and EdDSA, but many know ECDSA only over a digest.
        let hashed = |hash| digest(hash, message).as_ref().to_vec();
        let (mechanism, input) = match self.algorithm {
            SigningAlgorithm::P256 => (Mechanism::Ecdsa, hashed(&SHA256)),
            SigningAlgorithm::P384 => (Mechanism::Ecdsa, hashed(&SHA384)),
            SigningAlgorithm::Ed25519 => {
                (Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)), message.into())
            }
            // Without parameters, `CKM_EDDSA` means Ed25519.
            SigningAlgorithm::Ed448 => (
                Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Ed448(&[]))),
                message.into(),
            ),
            SigningAlgorithm::RsaSha256 => (Mechanism::Sha256RsaPkcs, message.into()),
            SigningAlgorithm::RsaSha512 => (Mechanism::Sha512RsaPkcs, message.into()),
        };
        deadline.renew()?;
        if let Some(&handle) = proven.get(label) {
            return Ok(session.sign(&mechanism, handle, &input)?);
        }
        let wanted =
            [Attribute::Class(ObjectClass::PRIVATE_KEY), Attribute::Label(label.clone().into())];
        for handle in session.find_objects(&wanted)? {
            deadline.renew()?;
            let signature = session.sign(&mechanism, handle, &input)?;
            if dnskey.verifies(message, &signature) {
                proven.insert(label.clone(), handle);
                return Ok(signature);
            }
        }
        Err(format!("it has no object `{label}` that signs as key {}", dnskey.tag()).into())
    }
}

impl Token {
    pub fn new(module: &Path, label: &str, pin_file: &Path) -> Self {
        static MODULES: Mutex<BTreeMap<PathBuf, Arc<Module>>> = Mutex::new(BTreeMap::new());
        let path = module.canonicalize().unwrap_or_else(|_| module.into());
        let new = Module { path: path.clone(), ..Module::default() };
        let module = MODULES.lock().entry(path).or_insert(Arc::new(new)).clone();
        let workers = module.workers.lock().entry(label.into()).or_default().clone();
        let (label, pin_file) = (label.into(), pin_file.into());
        Self { module, label, pin_file, refused_pin: Arc::default(), workers }
    }

    /// Finds the token and tries the PIN. It changes nothing in the token.
    pub fn log_in(&self) -> Result<(), Error> {
        self.with_connection(CALL_LIMIT, |_, _| Ok(()))
    }

    /// Makes a key pair, and gives the public key field of its DNSKEY.
    pub(crate) fn generate(
        &self,
        label: &str,
        id: &[u8],
        algorithm: SigningAlgorithm,
        bits: usize,
    ) -> Result<Vec<u8>, Error> {
        let curve = |oid: &[u8]| vec![Attribute::EcParams([&[6, oid.len() as u8], oid].concat())];
        let size = Attribute::ModulusBits((bits as std::ffi::c_ulong).into());
        let (mut public, point_len) = match algorithm {
            SigningAlgorithm::P256 => (curve(b"\x2a\x86\x48\xce\x3d\x03\x01\x07"), 64),
            SigningAlgorithm::P384 => (curve(b"\x2b\x81\x04\x00\x22"), 96),
            SigningAlgorithm::Ed25519 => (curve(b"\x2b\x65\x70"), 32),
            SigningAlgorithm::Ed448 => (curve(b"\x2b\x65\x71"), 57),
            SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512 => {
                (vec![size, Attribute::PublicExponent(vec![1, 0, 1])], 0)
            }
        };
        let both =
            [Attribute::Token(true), Attribute::Label(label.into()), Attribute::Id(id.into())];
        public.extend(both.iter().cloned().chain([Attribute::Verify(true)]));
        let mut private = both.to_vec();
        private.extend([Attribute::Private(true), Attribute::Sign(true)]);
        private.extend([Attribute::Sensitive(true), Attribute::Extractable(false)]);
        // A token that hangs at the login is found out within the short limit.
        self.log_in()?;
        self.with_connection(GENERATION_LIMIT, move |Connection { session, .. }, _| {
            use AttributeType::{EcPoint, Modulus, PublicExponent};
            let (mechanism, wanted): (_, &[_]) = match algorithm {
                SigningAlgorithm::P256 | SigningAlgorithm::P384 => {
                    (Mechanism::EccKeyPairGen, &[EcPoint])
                }
                SigningAlgorithm::Ed25519 | SigningAlgorithm::Ed448 => {
                    (Mechanism::EccEdwardsKeyPairGen, &[EcPoint])
                }
                SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512 => {
                    (Mechanism::RsaPkcsKeyPairGen, &[PublicExponent, Modulus])
                }
            };
            let (handle, _) = session.generate_key_pair(&mechanism, &public, &private)?;
            match &*session.get_attributes(handle, wanted)? {
                [Attribute::PublicExponent(e), Attribute::Modulus(n)] => Ok(rsa_public(e, n)),
                // Tokens differ in the framing that they put before the coordinates.
                [Attribute::EcPoint(point)] if point.len() >= point_len => {
                    Ok(point[point.len() - point_len..].into())
                }
                _ => Err("it does not show the new public key".into()),
            }
        })
    }

    /// Runs `work` on a worker thread, where each call to the token may take up to `limit`.
    fn with_connection<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl Fn(&mut Connection, &Deadline) -> Outcome<T> + Send + 'static,
    ) -> Result<T, Error> {
        let token = self.clone();
        let outcome = self.workers.run(limit, move |deadline| {
            token.try_twice(deadline, work).map_err(|problem| problem.to_string())
        });
        (outcome.unwrap_or_else(|error| Err(error.to_string())))
            .map_err(|problem| Error::Token { token: self.label_for_errors(), problem })
    }

    /// The PIN may have been typed in the label's place.
    fn label_for_errors(&self) -> String {
        let is_in_pin_file = || {
            self.pin_file.is_file()
                && std::fs::read_to_string(&self.pin_file)
                    .is_ok_and(|pin| pin.trim_start_matches('\u{feff}').trim() == self.label)
        };
        let may_be_pin = self.label.bytes().all(|byte| byte.is_ascii_digit()) || is_in_pin_file();
        if may_be_pin { "...".into() } else { self.label.clone() }
    }

    /// Runs `work`, and after a failure once more, on a module that was started afresh.
    fn try_twice<T>(
        &self,
        deadline: &Deadline,
        work: impl Fn(&mut Connection, &Deadline) -> Outcome<T>,
    ) -> Outcome<T> {
        let attempt = || {
            let library = self.module.library.read();
            let run = || {
                let context = library.context.as_ref().ok_or("it is restarting")?;
                let mut connection = self.connection(context, deadline)?;
                let result = work(&mut connection, deadline)?;
                self.module.idle.lock().push(connection);
                Ok(result)
            };
            (run(), library.starts)
        };
        let (outcome, starts): (Outcome<T>, _) = attempt();
        outcome.or_else(|_| self.module.restart(starts, deadline).and_then(|()| attempt().0))
    }

    fn connection(&self, context: &Pkcs11, deadline: &Deadline) -> Outcome<Connection> {
        let mut idle = self.module.idle.lock();
        if let Some(index) = idle.iter().position(|connection| connection.token == self.label) {
            return Ok(idle.swap_remove(index));
        }
        drop(idle);
        let mut refused = self.refused_pin.lock();
        deadline.renew()?;
        let is_ours =
            |&slot: &_| context.get_token_info(slot).is_ok_and(|info| info.label() == self.label);
        let slot = context.get_slots_with_token()?.into_iter().find(is_ours);
        let session =
            context.open_rw_session(slot.ok_or("the module has no token of this label")?)?;
        let file = self.pin_file.display();
        // A path that names no file may be the PIN itself.
        let pin = std::fs::read_to_string(&self.pin_file).map_err(|error| {
            match self.pin_file.exists() {
                true => format!("{file}: {error}"),
                false => format!("cannot read the `pin-file`: {error}"),
            }
        })?;
        let pin = pin.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if refused.as_deref() != Some(pin) {
            deadline.renew()?;
            match session.login(UserType::User, Some(&AuthPin::from(pin))) {
                Ok(()) | Err(Pkcs11Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => {
                    return Ok(Connection {
                        token: self.label.clone(),
                        session,
                        proven: HashMap::new(),
                    });
                }
                Err(Pkcs11Error::Pkcs11(RvError::PinIncorrect, _)) => *refused = Some(pin.into()),
                Err(error) => return Err(error.into()),
            }
        }
        Err(format!("the PIN in {file} is wrong").into())
    }
}

impl Module {
    /// Loads the library anew, unless another thread has since it was seen with `starts`.
    fn restart(&self, starts: u64, deadline: &Deadline) -> Outcome<()> {
        deadline.renew()?;
        // A stuck call holds the lock, and waiting for it would stop the module's other tokens.
        let Some(mut library) = self.library.try_write_for(CALL_LIMIT / 2) else { return Ok(()) };
        deadline.renew()?;
        if library.starts != starts {
            return Ok(());
        }
        self.idle.lock().clear();
        let context = match library.context.take() {
            Some(context) => {
                // A module that has lost its device may fail to end, and still start again.
                let _ = context.clone().finalize();
                context
            }
            None => Pkcs11::new(&self.path)
                .map_err(|error| format!("cannot load {}: {error}", self.path.display()))?,
        };
        deadline.renew()?;
        match context.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Pkcs11Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(error.into()),
        }
        *library = Library { context: Some(context), starts: starts + 1 };
        Ok(())
    }
}
