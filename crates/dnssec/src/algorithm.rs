//! DNSSEC algorithm numbers.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Algorithm(pub u8);

/// An algorithm with which zonecast signs. Code that signs matches on this type with no catch-all
/// arm, so that it cannot take one algorithm for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SigningAlgorithm {
    P256,
    P384,
    Ed25519,
    Ed448,
    RsaSha256,
    RsaSha512,
}

impl Algorithm {
    pub const RSASHA1: Self = Self(5);
    pub const NSEC3RSASHA1: Self = Self(7);
    pub const RSASHA256: Self = Self(8);
    pub const RSASHA512: Self = Self(10);
    pub const P256: Self = Self(13);
    pub const P384: Self = Self(14);
    pub const ED25519: Self = Self(15);
    pub const ED448: Self = Self(16);

    /// The algorithms with which zonecast signs.
    pub const SIGNING: [Self; 6] =
        [Self::P256, Self::P384, Self::ED25519, Self::ED448, Self::RSASHA256, Self::RSASHA512];

    const MNEMONICS: [(u8, &str); 12] = [
        (1, "RSAMD5"),
        (3, "DSA"),
        (5, "RSASHA1"),
        (6, "NSEC3DSA"),
        (7, "NSEC3RSASHA1"),
        (8, "RSASHA256"),
        (10, "RSASHA512"),
        (12, "ECCGOST"),
        (13, "ECDSAP256SHA256"),
        (14, "ECDSAP384SHA384"),
        (15, "ED25519"),
        (16, "ED448"),
    ];

    pub fn is_rsa(self) -> bool {
        matches!(self, Self::RSASHA1 | Self::NSEC3RSASHA1 | Self::RSASHA256 | Self::RSASHA512)
    }

    /// Any algorithm, by mnemonic or number.
    pub fn named(text: &str) -> Option<Self> {
        let known = Self::MNEMONICS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known.map(|&(number, _)| number).or(text.parse().ok()).map(Self)
    }

    pub(crate) fn for_signing(self) -> Result<SigningAlgorithm, String> {
        let reason = match self {
            Self::P256 => return Ok(SigningAlgorithm::P256),
            Self::P384 => return Ok(SigningAlgorithm::P384),
            Self::ED25519 => return Ok(SigningAlgorithm::Ed25519),
            Self::ED448 => return Ok(SigningAlgorithm::Ed448),
            Self::RSASHA256 => return Ok(SigningAlgorithm::RsaSha256),
            Self::RSASHA512 => return Ok(SigningAlgorithm::RsaSha512),
            Self::RSASHA1 | Self::NSEC3RSASHA1 => {
                "rests on SHA-1, so it is verified but never signed"
            }
            _ => "is not implemented",
        };
        Err(format!("{self} {reason}; use {}", Self::choices()))
    }

    fn choices() -> String {
        Self::SIGNING.map(|algorithm| algorithm.to_string().to_lowercase()).join(", ")
    }
}

/// Reads one of [`Algorithm::SIGNING`].
impl FromStr for Algorithm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || format!("`{text}` is no algorithm; use {}", Self::choices());
        let algorithm = Self::named(text).ok_or_else(unknown)?;
        algorithm.for_signing().map(|_| algorithm)
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::MNEMONICS.iter().find(|(number, _)| *number == self.0) {
            Some((_, name)) => f.pad(name),
            None => write!(f, "algorithm {}", self.0),
        }
    }
}
