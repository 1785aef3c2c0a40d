//! A private key in a token, and the tokens in which a zone's keys may lie.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cryptoki::mechanism::Mechanism;
use cryptoki::mechanism::eddsa::{EddsaParams, EddsaSignatureScheme};
use cryptoki::object::{Attribute, ObjectClass};
use ring::digest::{SHA256, SHA384, digest};

use super::deadline::Deadline;
use super::failure::{Failure, Outcome};
use super::sessions::{Access, Connection};
use super::uri::{KeyUri, printable};
use super::{CALL_LIMIT, Token};
use crate::algorithm::SigningAlgorithm;
use crate::{Dnskey, Error};

/// The tokens of a config, as one zone sees them.
#[derive(Clone, Default)]
pub struct Tokens {
    /// Those that the zone names come first.
    all: Vec<Arc<Token>>,
    named: usize,
}

pub(crate) struct TokenKey {
    /// Where the key may be. There is one at least.
    tokens: Vec<Arc<Token>>,
    /// The index of the token that is asked first: the last that has signed.
    first: AtomicUsize,
    uri: KeyUri,
    /// The same for keys that are read again from unchanged files.
    identity: Vec<u8>,
    dnskey: Dnskey,
    algorithm: SigningAlgorithm,
}

impl Tokens {
    /// A key whose `Label` has no `token` is looked for in the `named` ones, in their order.
    pub fn new<'a>(
        all: impl IntoIterator<Item = Arc<Token>>,
        named: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut tokens = Self { all: Vec::from_iter(all), named: 0 };
        for name in named {
            let others = &mut tokens.all[tokens.named..];
            if let Some(at) = others.iter().position(|token| token.name == name) {
                others[..=at].rotate_right(1);
                tokens.named += 1;
            }
        }
        tokens
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Token>> {
        self.all.iter().find(|token| token.name == name)
    }

    pub(super) fn all(&self) -> &[Arc<Token>] {
        &self.all
    }

    fn for_key(&self, uri: &KeyUri) -> Result<Vec<Arc<Token>>, String> {
        let Some(label) = &uri.token else {
            let none = "it is held in an HSM: use a config that gives the zone an `hsm`";
            return if self.named == 0 {
                Err(none.into())
            } else {
                Ok(self.all[..self.named].into())
            };
        };
        let fitting = self.all.iter().filter(|token| token.label.as_bytes() == label);
        Some(Vec::from_iter(fitting.cloned())).filter(|it| !it.is_empty()).ok_or_else(|| {
            let label = printable(label);
            format!(
                "it is held in an HSM: use a config that has an [hsm.NAME] with the token `{label}`"
            )
        })
    }
}

impl TokenKey {
    pub(crate) fn new(
        label: &[u8],
        tokens: &Tokens,
        dnskey: &Dnskey,
        algorithm: SigningAlgorithm,
    ) -> Result<Self, String> {
        let uri = KeyUri::parse(label)?;
        let (tokens, first) = (tokens.for_key(&uri)?, AtomicUsize::new(0));
        let identity = [&uri.to_label(), dnskey.rdata()].concat();
        Ok(Self { tokens, first, uri, identity, dnskey: dnskey.clone(), algorithm })
    }

    pub(crate) fn tokens(&self) -> &[Arc<Token>] {
        &self.tokens
    }

    /// The signature of each message. Handing work to the token's thread costs two context
    /// switches, so callers gather many messages for one call.
    pub(crate) fn sign_all(
        self: &Arc<Self>,
        messages: Vec<Vec<u8>>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (messages, first, mut problems) =
            (Arc::new(messages), self.first.load(Relaxed), Vec::new());
        for at in (first..self.tokens.len()).chain(0..first) {
            let (key, messages) = (self.clone(), messages.clone());
            let sign = move |connection: &mut Connection, deadline: &Deadline| {
                messages.iter().map(|message| key.sign(connection, deadline, message)).collect()
            };
            match self.tokens[at].with_connection(Access::ReadOnly, CALL_LIMIT, sign) {
                Ok(signatures) => {
                    self.first.store(at, Relaxed);
                    return Ok(signatures);
                }
                Err(error) => problems.push(error.to_string()),
            }
        }
        Err(Error::Unusable { tag: self.dnskey.tag(), problem: problems.join(", and ") })
    }

    fn sign(
        &self,
        connection: &mut Connection,
        deadline: &Deadline,
        message: &[u8],
    ) -> Outcome<Vec<u8>> {
        let (Self { uri, identity, dnskey, .. }, Connection { session, proven, .. }) =
            (self, connection);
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
        if let Some(&handle) = proven.get(identity) {
            return Ok(session.sign(&mechanism, handle, &input)?);
        }
        let mut wanted = vec![Attribute::Class(ObjectClass::PRIVATE_KEY)];
        wanted.extend(uri.object.clone().map(Attribute::Label));
        wanted.extend(uri.id.clone().map(Attribute::Id));
        for handle in session.find_objects(&wanted)? {
            deadline.renew()?;
            let signature = session.sign(&mechanism, handle, &input)?;
            if dnskey.verifies(message, &signature) {
                proven.insert(identity.clone(), handle);
                return Ok(signature);
            }
        }
        // A session that was logged out sees no private key.
        Err(Failure::Session(format!("it has no {} that signs as this key", uri.describe_object())))
    }
}
