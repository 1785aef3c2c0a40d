//! Another signer's key, in the form of our key files.

use std::sync::Arc;

use pkcs8::der::Decode;
use pkcs8::der::asn1::OctetStringRef;
use pkcs8::{ObjectIdentifier, PrivateKeyInfoRef};
use ring::signature::{Ed25519KeyPair, KeyPair};
use wire::Name;

use super::secret::{Fields, LABEL, RSA_FIELDS, SCALAR};
use super::{Secret, files, rsa_public};
use crate::algorithm::SigningAlgorithm;
use crate::{Algorithm, Dnskey, Key, Role, StateFile, Timing, Tokens, ed448};

/// RFC 8017 Appendix A.1, RFC 5480 §2.1.1 and RFC 8410 §3.
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ECDSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const ED448: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.113");

pub struct ImportedKey {
    pub key: Key,
    pub(super) public: String,
    /// Absent if the source has only the public half.
    pub(super) private: Option<String>,
    pub(super) state: Option<String>,
}

/// Both halves of a key, without the flags and times that a zone gives it.
pub struct KeyMaterial {
    algorithm: Algorithm,
    public: Vec<u8>,
    fields: Fields,
}

impl KeyMaterial {
    /// Reads a private key in the DER of PKCS #8 (RFC 5958).
    pub fn from_pkcs8(algorithm: Algorithm, der: &[u8]) -> Result<Self, String> {
        let signing = algorithm.for_signing()?;
        let (public, fields) = read_pkcs8(signing, der)
            .ok_or_else(|| format!("it is no unencrypted PKCS #8 key for {algorithm}"))?;
        Ok(Self { algorithm, public, fields })
    }

    /// The key with this `CKA_ID`, in whichever token has it.
    pub fn in_token(algorithm: Algorithm, id: &[u8], tokens: &Tokens) -> Result<Self, String> {
        let (public, uri) = tokens.public_key(id, algorithm.for_signing()?)?;
        Ok(Self { algorithm, public, fields: vec![(LABEL, uri.to_label())] })
    }

    pub fn dnskey(&self, flags: u16) -> Dnskey {
        Dnskey::with_flags(flags, self.algorithm, &self.public)
    }

    /// [`Key::problem`] tells if the result cannot sign.
    pub fn into_key(
        self,
        zone: &Name,
        flags: u16,
        (role, timing, state): (Role, Timing, StateFile),
        tokens: &Tokens,
    ) -> ImportedKey {
        let (dnskey, state) = (self.dnskey(flags), StateFile { role: Some(role), ..state });
        let secret = Secret::from_fields(&dnskey, &self.fields, tokens).map(Arc::new);
        let key = Key { dnskey, role, timing, state_file: Some(state), secret };
        ImportedKey {
            public: files::write_public(zone, &key),
            private: Some(files::write_private(&key, &self.fields)),
            state: Some(state.write(zone, &key)),
            key,
        }
    }
}

fn read_pkcs8(algorithm: SigningAlgorithm, der: &[u8]) -> Option<(Vec<u8>, Fields)> {
    let info = PrivateKeyInfoRef::try_from(der).ok()?;
    let private = |oid| (info.algorithm.oid == oid).then_some(info.private_key.as_bytes());
    let seed = |oid| Some(<&OctetStringRef>::from_der(private(oid)?).ok()?.as_bytes());
    let (public, scalar): (Vec<u8>, _) = match algorithm {
        SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512 => {
            let key = pkcs1::RsaPrivateKeyRef::try_from(private(RSA)?).ok()?;
            let (n, e) = (key.modulus, key.public_exponent);
            let (d, p, q) = (key.private_exponent, key.prime1, key.prime2);
            let numbers = [n, e, d, p, q, key.exponent1, key.exponent2, key.coefficient];
            let fields = RSA_FIELDS.into_iter().zip(numbers.map(|it| it.as_bytes().to_vec()));
            return Some((rsa_public(e.as_bytes(), n.as_bytes()), fields.collect()));
        }
        SigningAlgorithm::P256 | SigningAlgorithm::P384 => {
            let key = sec1::EcPrivateKey::try_from(private(ECDSA)?).ok()?;
            let point = key.public_key?.strip_prefix(&[4])?;
            // GnuTLS may give the scalar a sign byte.
            let signed = key.private_key.strip_prefix(&[0]);
            (
                point.into(),
                signed.filter(|it| it.len() == point.len() / 2).unwrap_or(key.private_key),
            )
        }
        SigningAlgorithm::Ed25519 => {
            let seed = seed(ED25519)?;
            (Ed25519KeyPair::from_seed_unchecked(seed).ok()?.public_key().as_ref().into(), seed)
        }
        SigningAlgorithm::Ed448 => {
            let seed = seed(ED448)?;
            (ed448::PrivateKey::from_seed(seed)?.public().into(), seed)
        }
    };
    (!public.is_empty()).then(|| (public, vec![(SCALAR, scalar.into())]))
}
