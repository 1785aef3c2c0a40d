//! The private half of a key.

use std::sync::Arc;

use data_encoding::HEXLOWER;
use ring::rand::{self, SystemRandom};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING};
use ring::signature::{EcdsaKeyPair, EcdsaSigningAlgorithm, Ed25519KeyPair, KeyPair};
use ring::signature::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA512, RsaEncoding};
use rsa::traits::{PrivateKeyParts, PublicKeyParts};
use wire::Name;

use super::dnskey::{rsa_public, trim_zeros};
use crate::algorithm::SigningAlgorithm;
use crate::pkcs11::TokenKey;
use crate::{Dnskey, Error, KeySpec, Tokens, ed448};

/// The sizes at which ring signs. The first is the default.
const RSA_BITS: [usize; 3] = [2048, 3072, 4096];

/// The base64 fields of a `.private` file, decoded.
pub(super) type Fields = Vec<(&'static str, Vec<u8>)>;

pub(super) const SCALAR: &str = "PrivateKey";
/// Holds a PKCS#11 URI (RFC 7512) and a zero byte, as BIND writes it.
pub(super) const LABEL: &str = "Label";
pub(super) const RSA_FIELDS: [&str; 8] = [
    "Modulus",
    "PublicExponent",
    "PrivateExponent",
    "Prime1",
    "Prime2",
    "Exponent1",
    "Exponent2",
    "Coefficient",
];

pub(super) fn field_names() -> impl Iterator<Item = &'static str> {
    [SCALAR, LABEL].into_iter().chain(RSA_FIELDS)
}

pub(crate) enum Secret {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
    Ed448(Box<ed448::PrivateKey>),
    Rsa(ring::rsa::KeyPair, &'static dyn RsaEncoding),
    InToken(Arc<TokenKey>),
}

impl Secret {
    pub(super) fn from_fields(
        dnskey: &Dnskey,
        fields: &Fields,
        tokens: &Tokens,
    ) -> Result<Self, String> {
        let field = |name: &str| {
            let found = fields.iter().find(|(known, _)| *known == name);
            found.map(|(_, value)| &**value).ok_or_else(|| format!("it has no `{name}` field"))
        };
        let algorithm = dnskey.algorithm().for_signing()?;
        if let Ok(label) = field(LABEL) {
            return Ok(Self::InToken(Arc::new(TokenKey::new(label, tokens, dnskey, algorithm)?)));
        }
        const MISMATCH: &str = "the private key does not fit the public key";
        let mismatch = |why| format!("{MISMATCH} ({why})");
        let rsa = |padding| {
            let public_key = dnskey.rsa().ok_or("its public key is cut short")?;
            check_rsa_bits(dnskey.bits())?;
            if public_key.e.len() < 3 {
                return Err("ring signs only with an RSA exponent of 65537 or more".into());
            }
            let [_, _, d, p, q, dp, dq, inverse] =
                RSA_FIELDS.map(|name| field(name).map(trim_zeros));
            let (d, p, q) = (d?, p?, q?);
            let parts = ring::rsa::KeyPairComponents {
                public_key,
                d,
                p,
                q,
                dP: dp?,
                dQ: dq?,
                qInv: inverse?,
            };
            Ok(Self::Rsa(ring::rsa::KeyPair::from_components(&parts).map_err(mismatch)?, padding))
        };
        // ldns drops an ECDSA key's leading zeros.
        let scalar = field(SCALAR).map(trim_zeros).map(|scalar| {
            [&vec![0; (dnskey.bits() / 8).saturating_sub(scalar.len())], scalar].concat()
        });
        let ecdsa = |curve, scalar: &[u8]| {
            let (point, random) = (dnskey.point(), SystemRandom::new());
            EcdsaKeyPair::from_private_key_and_public_key(curve, scalar, &point, &random)
                .map(Self::Ecdsa)
                .map_err(mismatch)
        };
        match algorithm {
            SigningAlgorithm::P256 => ecdsa(&ECDSA_P256_SHA256_FIXED_SIGNING, &scalar?),
            SigningAlgorithm::P384 => ecdsa(&ECDSA_P384_SHA384_FIXED_SIGNING, &scalar?),
            SigningAlgorithm::Ed25519 => {
                let pair = Ed25519KeyPair::from_seed_and_public_key(&scalar?, dnskey.public());
                pair.map(Self::Ed25519).map_err(mismatch)
            }
            SigningAlgorithm::Ed448 => {
                let key = ed448::PrivateKey::from_seed(&scalar?);
                let key = key.filter(|key| key.public() == dnskey.public()).ok_or(MISMATCH)?;
                Ok(Self::Ed448(key.into()))
            }
            SigningAlgorithm::RsaSha256 => rsa(&RSA_PKCS1_SHA256),
            SigningAlgorithm::RsaSha512 => rsa(&RSA_PKCS1_SHA512),
        }
    }

    /// Appends the signature of `message`.
    pub(crate) fn sign(
        &self,
        dnskey: &Dnskey,
        message: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let random = SystemRandom::new();
        let failed =
            |_| Error::Unusable { tag: dnskey.tag(), problem: "ring refused to sign".into() };
        match self {
            Self::Ecdsa(pair) => out.extend(pair.sign(&random, message).map_err(failed)?.as_ref()),
            Self::Ed25519(pair) => out.extend(pair.sign(message).as_ref()),
            Self::Ed448(key) => out.extend(key.sign(message)),
            Self::Rsa(pair, padding) => {
                let start = out.len();
                out.resize(start + pair.public().modulus_len(), 0);
                pair.sign(*padding, &random, message, &mut out[start..]).map_err(failed)?;
            }
            Self::InToken(key) => out.extend(key.sign_all(vec![message.into()])?.concat()),
        }
        Ok(())
    }
}

/// A new key's public key field, and what its `.private` file holds.
pub(super) fn generate(zone: &Name, spec: KeySpec<'_>) -> Result<(Vec<u8>, Fields), Error> {
    let algorithm = spec.algorithm.for_signing().map_err(Error::Generate)?;
    if spec.bits.is_some() && !spec.algorithm.is_rsa() {
        return Err(Error::Generate(format!(
            "{} has one size; bits are only for RSA",
            spec.algorithm
        )));
    }
    let bits = check_rsa_bits(spec.bits.unwrap_or(RSA_BITS[0])).map_err(Error::Generate)?;
    let generated = match (spec.token, algorithm) {
        (Some(token), _) => {
            let id = random_bytes::<8>().ok_or_else(no_randomness)?;
            let label = format!("{}{}", super::files::zone_part(zone), HEXLOWER.encode(&id));
            let label = label.replace('%', "_");
            let public = token.generate(&label, &id, algorithm, bits)?;
            Some((public, vec![(LABEL, token.uri_of(&label).to_label())]))
        }
        (None, SigningAlgorithm::P256) => generate_ecdsa(&ECDSA_P256_SHA256_FIXED_SIGNING),
        (None, SigningAlgorithm::P384) => generate_ecdsa(&ECDSA_P384_SHA384_FIXED_SIGNING),
        (None, SigningAlgorithm::Ed25519) => generate_ed25519(),
        (None, SigningAlgorithm::Ed448) => generate_ed448(),
        (None, SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512) => generate_rsa(bits),
    };
    generated.ok_or_else(no_randomness)
}

fn generate_ecdsa(curve: &'static EcdsaSigningAlgorithm) -> Option<(Vec<u8>, Fields)> {
    let random = SystemRandom::new();
    let document = EcdsaKeyPair::generate_pkcs8(curve, &random).ok()?;
    let document = document.as_ref();
    let pair = EcdsaKeyPair::from_pkcs8(curve, document, &random).ok()?;
    let public = &pair.public_key().as_ref()[1..];
    // An ECPrivateKey ends with the scalar, six bytes of framing, and the point (RFC 5915 §3).
    let end = document.len() - public.len() - 6;
    Some((public.into(), vec![(SCALAR, document[end - public.len() / 2..end].into())]))
}

fn generate_ed25519() -> Option<(Vec<u8>, Fields)> {
    let seed = random_bytes::<32>()?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?;
    Some((pair.public_key().as_ref().into(), vec![(SCALAR, seed.into())]))
}

fn generate_ed448() -> Option<(Vec<u8>, Fields)> {
    let seed = random_bytes::<{ ed448::KEY_LEN }>()?;
    Some((ed448::PrivateKey::from_seed(&seed)?.public().into(), vec![(SCALAR, seed.into())]))
}

fn generate_rsa(bits: usize) -> Option<(Vec<u8>, Fields)> {
    let key = rsa::PrivateKey::new(&mut getrandom::SysRng, bits).ok()?;
    let ([p, q], inverse) = (key.primes(), key.crt_coefficient()?) else { return None };
    let numbers: [&rsa::BoxedUint; 8] =
        [key.n(), key.e(), key.d(), p, q, key.dp()?, key.dq()?, &inverse];
    let values = numbers.map(|number| trim_zeros(&number.to_be_bytes()).to_vec());
    Some((rsa_public(&values[1], &values[0]), RSA_FIELDS.into_iter().zip(values).collect()))
}

fn check_rsa_bits(bits: usize) -> Result<usize, String> {
    let refusal = || format!("ring signs RSA only at 2048, 3072 and 4096 bits, not at {bits}");
    RSA_BITS.contains(&bits).then_some(bits).ok_or_else(refusal)
}

fn random_bytes<const N: usize>() -> Option<[u8; N]> {
    rand::generate(&SystemRandom::new()).ok().map(rand::Random::expose)
}

fn no_randomness() -> Error {
    Error::Generate("the system gives no random numbers".into())
}
