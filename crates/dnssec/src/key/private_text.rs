//! A key that comes as the text of a `.private` file alone, so that its public half must be derived.

use std::sync::Arc;

use p256::elliptic_curve::sec1::ToSec1Point;
use ring::signature::{Ed25519KeyPair, KeyPair};
use wire::Name;

use super::secret::{Fields, LABEL, RSA_FIELDS, SCALAR};
use super::{NewKey, Secret, files, rsa_public};
use crate::algorithm::SigningAlgorithm;
use crate::{Algorithm, Dnskey, Key, Role, Timing, Tokens, ed448};

impl NewKey {
    /// No error quotes `text`.
    pub fn from_private_text(
        zone: &Name,
        text: &str,
        role: Role,
        timing: Timing,
    ) -> Result<Self, String> {
        let number = text.lines().find_map(|line| files::after_name(line, "Algorithm"));
        let number = number.and_then(|it| it.split_whitespace().next()?.parse().ok());
        let algorithm = Algorithm(number.ok_or("it has no `Algorithm` line; give BIND's format")?);
        let fields = files::read_fields(text)?;
        if fields.iter().any(|(name, _)| *name == LABEL) {
            return Err("it names a key in a token; use `zonecast key import`".into());
        }
        let public = public_half(algorithm.for_signing()?, &fields)
            .ok_or_else(|| format!("it holds no private key for {algorithm}"))?;
        let dnskey = Dnskey::new(role != Role::Zsk, algorithm, &public);
        let secret = Ok(Arc::new(Secret::from_fields(&dnskey, &fields, &Tokens::default())?));
        let key = Key { dnskey, role, timing, state_file: None, secret };
        Ok(Self { zone: zone.into(), key, fields })
    }
}

fn public_half(algorithm: SigningAlgorithm, fields: &Fields) -> Option<Vec<u8>> {
    let field = |name: &str| Some(&*fields.iter().find(|(known, _)| *known == name)?.1);
    // A DNSKEY has the point without SEC 1's first byte (RFC 6605 §4).
    Some(match algorithm {
        SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512 => {
            rsa_public(field(RSA_FIELDS[1])?, field(RSA_FIELDS[0])?)
        }
        SigningAlgorithm::P256 => {
            let key = p256::SecretKey::from_slice(field(SCALAR)?).ok()?;
            key.public_key().to_sec1_point(false).as_bytes()[1..].into()
        }
        SigningAlgorithm::P384 => {
            let key = p384::SecretKey::from_slice(field(SCALAR)?).ok()?;
            key.public_key().to_sec1_point(false).as_bytes()[1..].into()
        }
        SigningAlgorithm::Ed25519 => {
            Ed25519KeyPair::from_seed_unchecked(field(SCALAR)?).ok()?.public_key().as_ref().into()
        }
        SigningAlgorithm::Ed448 => ed448::PrivateKey::from_seed(field(SCALAR)?)?.public().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KeySpec;

    #[test]
    fn the_public_half_follows_from_the_private_one() {
        for algorithm in [Algorithm::P256, Algorithm::P384, Algorithm::ED25519, Algorithm::ED448] {
            let (role, timing) = (Role::Ksk, Timing::default());
            let spec = KeySpec { algorithm, bits: None, role, timing, token: None };
            let made = NewKey::generate(Name::ROOT, spec, |_| false).unwrap();
            let text = files::write_private(&made.key, &made.fields);
            let read = NewKey::from_private_text(Name::ROOT, &text, role, timing).unwrap();
            assert!(read.key.dnskey == made.key.dnskey, "{algorithm}");
        }
    }
}
