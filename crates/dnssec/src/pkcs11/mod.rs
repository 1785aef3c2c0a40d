//! Keys that never leave a PKCS#11 token.

mod deadline;
mod failure;
mod module;
mod public_key;
mod sessions;
mod token_key;
mod uri;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cryptoki::context::Pkcs11;
use cryptoki::error::{Error as Pkcs11Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::object::{Attribute, AttributeType};
use cryptoki::session::{Session, UserType};
use cryptoki::types::AuthPin;
use parking_lot::Mutex;

use self::deadline::Deadline;
use self::failure::{Failure, Outcome};
use self::module::{Module, TokenState};
use self::sessions::{Access, Connection, Lease};
pub(crate) use self::token_key::TokenKey;
pub use self::token_key::Tokens;
pub(crate) use self::uri::KeyUri;
use crate::Error;
use crate::algorithm::SigningAlgorithm;
use crate::key::rsa_public;

/// For a signature or a login. A token on the network takes milliseconds, and a smart card a
/// second or two.
const CALL_LIMIT: Duration = Duration::from_secs(10);
/// A smart card can search for minutes for the primes of a 4096-bit RSA key.
const GENERATION_LIMIT: Duration = Duration::from_secs(300);
/// For a session while other programs hold them all. The wait for one of our own has no limit,
/// since each call made in it has one.
const SESSION_WAIT_LIMIT: Duration = Duration::from_secs(5);
/// Nothing tells us when another program closes a session.
const SESSION_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// One token of a module, which is loaded when it is first needed.
#[derive(Clone)]
pub struct Token {
    /// What the config calls it.
    name: String,
    module: Arc<Module>,
    label: String,
    pin_file: PathBuf,
    /// Tokens lock after a few wrong PINs, so none is tried twice.
    refused_pin: Arc<Mutex<Option<String>>>,
    state: Arc<TokenState>,
}

impl Token {
    pub fn new(name: &str, module: &Path, label: &str, pin_file: &Path) -> Self {
        let module = Module::at(module);
        let (state, label, pin_file) = (module.token(label), label.into(), pin_file.into());
        Self { name: name.into(), module, label, pin_file, refused_pin: Arc::default(), state }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Names the key that has the label `object` in this token.
    pub(crate) fn uri_of(&self, object: &str) -> KeyUri {
        KeyUri { token: Some(self.label.clone().into()), object: Some(object.into()), id: None }
    }

    /// Finds the token and tries the PIN. It changes nothing in the token.
    pub fn log_in(&self) -> Result<(), Error> {
        self.with_connection(Access::ReadOnly, CALL_LIMIT, |_, _| Ok(()))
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
        // A use that the template leaves out gets the token's default, which is often to allow it.
        public.extend([Attribute::Encrypt(false), Attribute::Wrap(false)]);
        private.extend([
            Attribute::Decrypt(false),
            Attribute::Unwrap(false),
            Attribute::Derive(false),
        ]);
        // A token that hangs at the login is found out within the short limit.
        self.log_in()?;
        self.with_connection(
            Access::ReadWrite,
            GENERATION_LIMIT,
            move |Connection { session, .. }, _| {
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
                    _ => Err(Failure::Final("it does not show the new public key".into())),
                }
            },
        )
    }

    /// Runs `work` on a worker thread, where each call to the token may take up to `limit`.
    fn with_connection<T: Send + 'static>(
        &self,
        access: Access,
        limit: Duration,
        work: impl Fn(&mut Connection, &Deadline) -> Outcome<T> + Send + 'static,
    ) -> Result<T, Error> {
        let token = self.clone();
        let outcome = self.state.workers.run(limit, move |deadline| {
            token.with_retries(access, deadline, work).map_err(|problem| problem.to_string())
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

    /// Runs `work`, and after a failure once more in a new session. The module is restarted
    /// only if it is not initialised or the new session does not reach the token either.
    fn with_retries<T>(
        &self,
        access: Access,
        deadline: &Deadline,
        work: impl Fn(&mut Connection, &Deadline) -> Outcome<T>,
    ) -> Outcome<T> {
        let sessions = &self.state.sessions;
        let (mut has_retried, mut has_restarted) = (false, false);
        // One to load the module, and one in case it then forgets that it was initialised.
        let mut starts_left = 2;
        let mut last_had_session = Instant::now();
        loop {
            let library = self.module.library.read();
            let attempt = || {
                let context = library.context.as_ref().ok_or(Failure::NotInitialised)?;
                let mut lease = self.session(context, access, deadline)?;
                let result = work(&mut lease.connection, deadline)?;
                // Tokens have fewer read-write sessions to give, so none is left open.
                if access == Access::ReadOnly {
                    lease.keep();
                }
                Ok(result)
            };
            let failure = match attempt() {
                Ok(result) => return Ok(result),
                Err(failure) => failure,
            };
            let starts = library.starts;
            match failure {
                Failure::NoFreeSession => {
                    // An idle read-only session may be what keeps a read-write one from opening.
                    let has_closed = access == Access::ReadWrite && sessions.take_idle().is_some();
                    drop(library);
                    if has_closed || !sessions.is_empty() {
                        last_had_session = Instant::now();
                    } else if last_had_session.elapsed() > SESSION_WAIT_LIMIT {
                        return Err(failure);
                    }
                    self.state.workers.check_not_stuck()?;
                    deadline.renew()?;
                    if !has_closed {
                        sessions.wait(SESSION_POLL_INTERVAL);
                    }
                }
                Failure::Session(_) | Failure::TokenLost(_) if !has_retried => {
                    // Whatever ended this session may have ended the idle ones too.
                    sessions.close_idle();
                    has_retried = true;
                }
                Failure::NotInitialised if starts_left > 0 => {
                    drop(library);
                    self.module.restart(starts, deadline)?;
                    starts_left -= 1;
                }
                Failure::TokenLost(_) if !has_restarted => {
                    drop(library);
                    self.module.restart_for(&self.label, starts, deadline)?;
                    has_restarted = true;
                }
                _ => return Err(failure),
            }
        }
    }

    /// An idle session, or else a new one, logged in.
    fn session(&self, context: &Pkcs11, access: Access, deadline: &Deadline) -> Outcome<Lease<'_>> {
        let sessions = &self.state.sessions;
        if access == Access::ReadOnly
            && let Some(lease) = sessions.take_idle()
        {
            return Ok(lease);
        }
        deadline.renew()?;
        let is_ours =
            |&slot: &_| context.get_token_info(slot).is_ok_and(|info| info.label() == self.label);
        let slot = (context.get_slots_with_token()?.into_iter().find(is_ours))
            .ok_or_else(|| Failure::TokenLost("the module has no token of this label".into()))?;
        let lease = sessions.add(match access {
            Access::ReadOnly => context.open_ro_session(slot)?,
            Access::ReadWrite => context.open_rw_session(slot)?,
        });
        self.enter_pin(&lease.connection.session, deadline)?;
        Ok(lease)
    }

    fn enter_pin(&self, session: &Session, deadline: &Deadline) -> Outcome<()> {
        use RvError::{PinIncorrect, PinInvalid, PinLenRange, UserAlreadyLoggedIn};
        let mut refused = self.refused_pin.lock();
        let file = self.pin_file.display();
        // A path that names no file may be the PIN itself.
        let pin = std::fs::read_to_string(&self.pin_file).map_err(|error| {
            Failure::Final(match self.pin_file.exists() {
                true => format!("{file}: {error}"),
                false => format!("cannot read the `pin-file`: {error}"),
            })
        })?;
        let pin = pin.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if refused.as_deref() != Some(pin) {
            deadline.renew()?;
            match session.login(UserType::User, Some(&AuthPin::from(pin))) {
                Ok(()) | Err(Pkcs11Error::Pkcs11(UserAlreadyLoggedIn, _)) => return Ok(()),
                Err(Pkcs11Error::Pkcs11(PinIncorrect | PinInvalid | PinLenRange, _)) => {
                    *refused = Some(pin.into());
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(Failure::Final(format!("the PIN in {file} is wrong")))
    }
}
