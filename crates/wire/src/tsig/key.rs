//! Shared secrets, and the algorithms that use them (RFC 8945 §6).

use std::fmt;
use std::str::FromStr;

use super::digest::Digest;
use crate::{Name, NameBuf};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha224,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{}` is not a supported TSIG algorithm; use hmac-sha256, hmac-sha384, hmac-sha512, hmac-sha224, hmac-sha1 or hmac-md5",
    .0.escape_debug()
)]
pub struct UnknownAlgorithm(String);

impl Algorithm {
    pub const ALL: [Self; 6] =
        [Self::Md5, Self::Sha1, Self::Sha224, Self::Sha256, Self::Sha384, Self::Sha512];

    /// The size of a MAC, which is also the least that a secret should have (RFC 8945 §8).
    pub fn mac_len(self) -> usize {
        match self {
            Self::Md5 => 16,
            Self::Sha1 => 20,
            Self::Sha224 => 28,
            Self::Sha256 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }

    pub(super) fn name(self) -> &'static Name {
        let bytes: &[u8] = match self {
            Self::Md5 => b"\x08hmac-md5\x07sig-alg\x03reg\x03int\0",
            Self::Sha224 => b"\x0bhmac-sha224\0",
            Self::Sha1 => b"\x09hmac-sha1\0",
            Self::Sha256 => b"\x0bhmac-sha256\0",
            Self::Sha384 => b"\x0bhmac-sha384\0",
            Self::Sha512 => b"\x0bhmac-sha512\0",
        };
        Name::split(bytes).expect("each of these is a name").0
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name().to_string().split('.').next().unwrap_or_default())
    }
}

impl FromStr for Algorithm {
    type Err = UnknownAlgorithm;

    fn from_str(text: &str) -> Result<Self, UnknownAlgorithm> {
        let name = text.parse::<NameBuf>().ok();
        let is_named = |it: &Self| {
            Some(it.name()) == name.as_deref() || text.eq_ignore_ascii_case(&it.to_string())
        };
        Self::ALL.into_iter().find(is_named).ok_or_else(|| UnknownAlgorithm(text.into()))
    }
}

/// A named secret. There is no way to read the secret back, so it can reach no log.
#[derive(Clone)]
pub struct Key {
    name: NameBuf,
    algorithm: Algorithm,
    /// Has taken in the secret alone.
    digest: Digest,
}

impl Key {
    pub fn new(name: NameBuf, algorithm: Algorithm, secret: &[u8]) -> Self {
        Self { name, algorithm, digest: Digest::new(algorithm, secret) }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Starts a digest, which for any reply begins with the MAC before it (RFC 8945 §4.3.1).
    pub(super) fn digest(&self, prior_mac: Option<&[u8]>) -> Digest {
        let mut digest = self.digest.clone();
        if let Some(mac) = prior_mac {
            digest.update(&(mac.len() as u16).to_be_bytes());
            digest.update(mac);
        }
        digest
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.digest(None).finish() == other.digest(None).finish()
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({}, {})", self.name, self.algorithm)
    }
}
