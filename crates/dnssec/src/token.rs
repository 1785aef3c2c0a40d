//! Keys that never leave a PKCS#11 token.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error as Pkcs11Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::types::AuthPin;
use ring::digest::{SHA256, SHA384, digest};

use crate::key::rsa_public;
use crate::{Algorithm, Dnskey, Error};

/// One token of a module, which is loaded when it is first needed.
pub struct Token {
    module: Arc<Module>,
    label: String,
    pin_file: PathBuf,
    /// Tokens lock after a few wrong PINs, so none is tried twice.
    refused_pin: Mutex<Option<String>>,
}

/// A library has one state in a process, however many of its tokens are used.
struct Module {
    path: PathBuf,
    /// Held for reading while a session is in use, so that a restart finds none.
    library: RwLock<Library>,
    idle: Mutex<Vec<Connection>>,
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

impl Token {
    pub fn new(module: &Path, label: &str, pin_file: &Path) -> Self {
        static MODULES: Mutex<BTreeMap<PathBuf, Arc<Module>>> = Mutex::new(BTreeMap::new());
        let path = module.canonicalize().unwrap_or_else(|_| module.into());
        let new = Module { path: path.clone(), library: RwLock::default(), idle: Mutex::default() };
        let module = lock(&MODULES).entry(path).or_insert(Arc::new(new)).clone();
        Self {
            module,
            label: label.into(),
            pin_file: pin_file.into(),
            refused_pin: Mutex::default(),
        }
    }

    pub(crate) fn sign(&self, label: &str, key: &Dnskey, message: &[u8]) -> Result<Vec<u8>, Error> {
        // Tokens hash for RSA and Ed25519, but many know ECDSA only over a digest.
        let hashed = |hash| digest(hash, message).as_ref().to_vec();
        let (mechanism, input) = match key.algorithm() {
            Algorithm::P256 => (Mechanism::Ecdsa, hashed(&SHA256)),
            Algorithm::P384 => (Mechanism::Ecdsa, hashed(&SHA384)),
            Algorithm::RSASHA256 => (Mechanism::Sha256RsaPkcs, message.into()),
            Algorithm::RSASHA512 => (Mechanism::Sha512RsaPkcs, message.into()),
            _ => (Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure)), message.into()),
        };
        self.with_connection(|Connection { session, proven, .. }| {
            if let Some(&handle) = proven.get(label) {
                return Ok(session.sign(&mechanism, handle, &input)?);
            }
            let wanted =
                [Attribute::Class(ObjectClass::PRIVATE_KEY), Attribute::Label(label.into())];
            for handle in session.find_objects(&wanted)? {
                let signature = session.sign(&mechanism, handle, &input)?;
                if key.verifies(message, &signature) {
                    proven.insert(label.into(), handle);
                    return Ok(signature);
                }
            }
            Err(format!("it has no object `{label}` that signs as key {}", key.tag()).into())
        })
    }

    /// Makes a key pair, and gives the public key field of its DNSKEY.
    pub(crate) fn generate(
        &self,
        label: &str,
        id: &[u8],
        algorithm: Algorithm,
        bits: usize,
    ) -> Result<Vec<u8>, Error> {
        let curve = |oid: &[u8]| vec![Attribute::EcParams([&[6, oid.len() as u8], oid].concat())];
        let (mechanism, mut public, point_len) = match algorithm {
            Algorithm::P256 => {
                (Mechanism::EccKeyPairGen, curve(b"\x2a\x86\x48\xce\x3d\x03\x01\x07"), 64)
            }
            Algorithm::P384 => (Mechanism::EccKeyPairGen, curve(b"\x2b\x81\x04\x00\x22"), 96),
            Algorithm::ED25519 => (Mechanism::EccEdwardsKeyPairGen, curve(b"\x2b\x65\x70"), 32),
            _ => {
                let size = Attribute::ModulusBits((bits as std::ffi::c_ulong).into());
                (
                    Mechanism::RsaPkcsKeyPairGen,
                    vec![size, Attribute::PublicExponent(vec![1, 0, 1])],
                    0,
                )
            }
        };
        let both =
            [Attribute::Token(true), Attribute::Label(label.into()), Attribute::Id(id.into())];
        public.extend(both.iter().cloned().chain([Attribute::Verify(true)]));
        let mut private = both.to_vec();
        private.extend([Attribute::Private(true), Attribute::Sign(true)]);
        private.extend([Attribute::Sensitive(true), Attribute::Extractable(false)]);
        let wanted: &[_] = match algorithm.is_rsa() {
            true => &[AttributeType::PublicExponent, AttributeType::Modulus],
            false => &[AttributeType::EcPoint],
        };
        self.with_connection(|Connection { session, .. }| {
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

    /// Runs `work`, and after a failure once more, on a module that was started afresh.
    fn with_connection<T>(&self, work: impl Fn(&mut Connection) -> Outcome<T>) -> Result<T, Error> {
        let attempt = || {
            let library = self.module.library.read().unwrap_or_else(PoisonError::into_inner);
            let run = || {
                let mut connection =
                    self.connection(library.context.as_ref().ok_or("it is restarting")?)?;
                let result = work(&mut connection)?;
                lock(&self.module.idle).push(connection);
                Ok(result)
            };
            (run(), library.starts)
        };
        let (outcome, starts): (Outcome<T>, _) = attempt();
        (outcome.or_else(|_| self.module.restart(starts).and_then(|()| attempt().0))).map_err(
            |problem| Error::Token { token: self.label.clone(), problem: problem.to_string() },
        )
    }

    fn connection(&self, context: &Pkcs11) -> Outcome<Connection> {
        let mut idle = lock(&self.module.idle);
        if let Some(index) = idle.iter().position(|connection| connection.token == self.label) {
            return Ok(idle.swap_remove(index));
        }
        drop(idle);
        let mut refused = lock(&self.refused_pin);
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
    fn restart(&self, starts: u64) -> Outcome<()> {
        let mut library = self.library.write().unwrap_or_else(PoisonError::into_inner);
        if library.starts != starts {
            return Ok(());
        }
        lock(&self.idle).clear();
        let context = match library.context.take() {
            Some(context) => {
                // A module that has lost its device may fail to end, and still start again.
                let _ = context.clone().finalize();
                context
            }
            None => Pkcs11::new(&self.path)
                .map_err(|error| format!("cannot load {}: {error}", self.path.display()))?,
        };
        match context.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Pkcs11Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(error.into()),
        }
        *library = Library { context: Some(context), starts: starts + 1 };
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
