//! Shared secrets, and the algorithms that use them (RFC 8945 §6).

use std::fmt;
use std::str::FromStr;

use ring::hmac;

use crate::{Name, NameBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    Sha1,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{}` is not a supported TSIG algorithm; use hmac-sha256, hmac-sha384, hmac-sha512 or hmac-sha1",
    .0.escape_debug()
)]
pub struct UnknownAlgorithm(String);

impl Algorithm {
    pub const ALL: [Self; 4] = [Self::Sha1, Self::Sha256, Self::Sha384, Self::Sha512];

    /// The size of a MAC, which is also the least that a secret should have (RFC 8945 §8).
    pub fn mac_len(self) -> usize {
        self.hmac().digest_algorithm().output_len()
    }

    pub(super) fn name(self) -> &'static Name {
        let bytes: &[u8] = match self {
            Self::Sha1 => b"\x09hmac-sha1\0",
            Self::Sha256 => b"\x0bhmac-sha256\0",
            Self::Sha384 => b"\x0bhmac-sha384\0",
            Self::Sha512 => b"\x0bhmac-sha512\0",
        };
        Name::split(bytes).expect("each of these is a name").0
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha384 => hmac::HMAC_SHA384,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name().to_string().trim_end_matches('.'))
    }
}

impl FromStr for Algorithm {
    type Err = UnknownAlgorithm;

    fn from_str(text: &str) -> Result<Self, UnknownAlgorithm> {
        let name = text.parse::<NameBuf>().ok();
        (Self::ALL.into_iter().find(|algorithm| Some(algorithm.name()) == name.as_deref()))
            .ok_or_else(|| UnknownAlgorithm(text.into()))
    }
}

/// A named secret. There is no way to read the secret back, so it can reach no log.
#[derive(Clone)]
pub struct Key {
    name: NameBuf,
    algorithm: Algorithm,
    hmac: hmac::Key,
}

impl Key {
    pub fn new(name: NameBuf, algorithm: Algorithm, secret: &[u8]) -> Self {
        Self { name, algorithm, hmac: hmac::Key::new(algorithm.hmac(), secret) }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Starts a digest, which for any reply begins with the MAC before it (RFC 8945 §4.3.1).
    pub(super) fn digest(&self, prior_mac: Option<&[u8]>) -> hmac::Context {
        let mut digest = hmac::Context::with_key(&self.hmac);
        if let Some(mac) = prior_mac {
            digest.update(&(mac.len() as u16).to_be_bytes());
            digest.update(mac);
        }
        digest
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        let probe = |key: &Self| hmac::sign(&key.hmac, &[]);
        self.name == other.name && probe(self).as_ref() == probe(other).as_ref()
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({}, {})", self.name, self.algorithm)
    }
}
