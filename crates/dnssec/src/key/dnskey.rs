//! The public half of a key (RFC 4034 §2).

use ring::digest;
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use wire::{Name, Rrsig, Rtype};
use zone::{Node, Rrset};

use crate::walk::write_canonical;
use crate::{Algorithm, ed448};

const ZONE: u16 = 0x100;
const REVOKE: u16 = 0x80;
const SEP: u16 = 1;
const PROTOCOL: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dnskey {
    rdata: Box<[u8]>,
    tag: u16,
}

impl Dnskey {
    pub fn parse(rdata: &[u8]) -> Option<Self> {
        // RFC 4034 Appendix B.
        let words = rdata.iter().zip([8, 0].iter().cycle());
        let sum: u32 = words.map(|(&byte, shift)| u32::from(byte) << shift).sum();
        (rdata.len() > 4).then(|| Self { rdata: rdata.into(), tag: (sum + (sum >> 16)) as u16 })
    }

    /// The keys that a zone with this apex publishes.
    pub fn all_at(apex: Node<'_>) -> Vec<Self> {
        let rdatas = apex.rrset(Rtype::DNSKEY).into_iter().flat_map(|set| set.rdatas());
        rdatas.filter_map(Self::parse).filter(Self::is_zone_key).collect()
    }

    pub(super) fn new(is_entry_point: bool, algorithm: Algorithm, public: &[u8]) -> Self {
        Self::with_flags(if is_entry_point { ZONE | SEP } else { ZONE }, algorithm, public)
    }

    pub(super) fn with_flags(flags: u16, algorithm: Algorithm, public: &[u8]) -> Self {
        let rdata = [&flags.to_be_bytes(), &[PROTOCOL, algorithm.0], public].concat();
        Self::parse(&rdata).expect("a generated key is not empty")
    }

    pub fn rdata(&self) -> &[u8] {
        &self.rdata
    }

    pub fn tag(&self) -> u16 {
        self.tag
    }

    pub fn flags(&self) -> u16 {
        u16::from_be_bytes([self.rdata[0], self.rdata[1]])
    }

    pub fn algorithm(&self) -> Algorithm {
        Algorithm(self.rdata[3])
    }

    pub fn public(&self) -> &[u8] {
        &self.rdata[4..]
    }

    pub fn bits(&self) -> usize {
        match (self.rsa(), self.algorithm()) {
            (Some(RsaPublicKeyComponents { n, .. }), _) => {
                n.len() * 8 - n.first().map_or(0, |byte| byte.leading_zeros() as usize)
            }
            (None, Algorithm::P256 | Algorithm::P384) => self.public().len() * 4,
            _ => self.public().len() * 8,
        }
    }

    /// The data of this key's DS record, with a SHA-256 digest (RFC 4509).
    pub fn ds(&self, zone: &Name) -> Vec<u8> {
        let input = [zone.to_lowercase().as_bytes(), &self.rdata].concat();
        let digest = digest::digest(&digest::SHA256, &input);
        [&self.tag.to_be_bytes(), &[self.algorithm().0, 2], digest.as_ref()].concat()
    }

    /// Whether `rrsig` names this key. Tags are not unique, so it may name others too.
    pub fn is_named_by(&self, rrsig: &Rrsig<'_>) -> bool {
        rrsig.key_tag == self.tag && rrsig.algorithm == self.algorithm().0
    }

    pub(crate) fn is_zone_key(&self) -> bool {
        self.flags() & ZONE != 0 && self.rdata[2] == PROTOCOL
    }

    pub(crate) fn is_entry_point(&self) -> bool {
        self.flags() & SEP != 0
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.flags() & REVOKE != 0
    }

    /// Whether `rrsig` is this key's signature of `set`, at whatever time (RFC 4035 §5.3.2).
    pub fn made(&self, rrsig: &Rrsig<'_>, owner: &Name, set: Rrset<'_>) -> bool {
        let mut message = Vec::with_capacity(512);
        Rrsig { signer: &rrsig.signer.to_lowercase(), signature: &[], ..*rrsig }
            .write(&mut message);
        write_canonical(owner, Rrset { ttl: rrsig.original_ttl, ..set }, &mut message);
        self.verifies(&message, rrsig.signature)
    }

    /// Why [`Dnskey::made`] would deny even this key's good signatures.
    pub(crate) fn why_uncheckable(&self) -> Option<String> {
        let (algorithm, bits) = (self.algorithm(), self.bits());
        match self.rsa() {
            Some(_) if !(1024..=8192).contains(&bits) => {
                Some(format!("ring verifies RSA from 1024 to 8192 bits, and it has {bits}"))
            }
            Some(key) if !matches!(key.e, [1, _, _, _, _]) && key.e.len() > 4 => {
                Some("ring verifies RSA only with an exponent of up to 33 bits".into())
            }
            _ if algorithm.is_rsa() || Algorithm::SIGNING.contains(&algorithm) => None,
            _ => Some(format!("zonecast does not implement {algorithm}")),
        }
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let rsa =
            |scheme| self.rsa().is_some_and(|key| key.verify(scheme, message, signature).is_ok());
        let curve = |scheme, key: &[u8]| {
            UnparsedPublicKey::new(scheme, key).verify(message, signature).is_ok()
        };
        match self.algorithm() {
            Algorithm::RSASHA1 | Algorithm::NSEC3RSASHA1 => {
                rsa(&signature::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY)
            }
            Algorithm::RSASHA256 => rsa(&signature::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY),
            Algorithm::RSASHA512 => rsa(&signature::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY),
            Algorithm::P256 => curve(&signature::ECDSA_P256_SHA256_FIXED, &self.point()),
            Algorithm::P384 => curve(&signature::ECDSA_P384_SHA384_FIXED, &self.point()),
            Algorithm::ED25519 => curve(&signature::ED25519, self.public()),
            Algorithm::ED448 => ed448::verifies(self.public(), message, signature),
            _ => false,
        }
    }

    /// An ECDSA key as an uncompressed point (RFC 6605 §4).
    pub(super) fn point(&self) -> Vec<u8> {
        [&[4], self.public()].concat()
    }

    /// RFC 3110 §2.
    pub(super) fn rsa(&self) -> Option<RsaPublicKeyComponents<&[u8]>> {
        let (len, rest) = match self.public() {
            _ if !self.algorithm().is_rsa() => return None,
            [0, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            [len, rest @ ..] => (u16::from(*len), rest),
            [] => return None,
        };
        let (e, n) = rest.split_at_checked(len.into())?;
        Some(RsaPublicKeyComponents { n: trim_zeros(n), e: trim_zeros(e) })
    }
}

/// A big-endian number without leading zeros.
pub(crate) fn trim_zeros(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|&&byte| byte == 0).count()..]
}

/// The public key field of an RSA key (RFC 3110 §2), whose exponent is short.
pub(crate) fn rsa_public(exponent: &[u8], modulus: &[u8]) -> Vec<u8> {
    let exponent = trim_zeros(exponent);
    [&[exponent.len() as u8], exponent, trim_zeros(modulus)].concat()
}
