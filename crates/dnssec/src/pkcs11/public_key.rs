//! Finds the public half of a key that another program has made in a token.

use cryptoki::object::{Attribute, AttributeType, ObjectClass};
use cryptoki::session::Session;
use data_encoding::HEXLOWER;

use super::failure::{Failure, Outcome};
use super::sessions::Access;
use super::uri::KeyUri;
use super::{CALL_LIMIT, Tokens};
use crate::algorithm::SigningAlgorithm;
use crate::key::rsa_public;

impl Tokens {
    /// The public key field of the DNSKEY of the key with this `CKA_ID`, and the key's URI.
    pub(crate) fn public_key(
        &self,
        id: &[u8],
        algorithm: SigningAlgorithm,
    ) -> Result<(Vec<u8>, KeyUri), String> {
        let mut problems = Vec::new();
        for token in self.all() {
            let wanted = id.to_vec();
            let found = token.with_connection(Access::ReadOnly, CALL_LIMIT, move |it, _| {
                read_public_key(&it.session, &wanted, algorithm)
            });
            match found {
                Ok(public) => {
                    let (token, id) = (Some(token.label.clone().into()), Some(id.into()));
                    return Ok((public, KeyUri { token, id, object: None }));
                }
                Err(error) => problems.push(error.to_string()),
            }
        }
        Err(match problems.is_empty() {
            true => "it is held in a token; use a config that has an [hsm.NAME] for it".into(),
            false => problems.join(", and "),
        })
    }
}

fn read_public_key(session: &Session, id: &[u8], algorithm: SigningAlgorithm) -> Outcome<Vec<u8>> {
    use AttributeType::{EcPoint, Modulus, PublicExponent};
    let (wanted, point_len): (&[_], _) = match algorithm {
        SigningAlgorithm::P256 => (&[EcPoint], 64),
        SigningAlgorithm::P384 => (&[EcPoint], 96),
        SigningAlgorithm::Ed25519 => (&[EcPoint], 32),
        SigningAlgorithm::Ed448 => (&[EcPoint], 57),
        SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512 => {
            (&[PublicExponent, Modulus], 0)
        }
    };
    let mut problem = "it has no key";
    // OpenDNSSEC's `SkipPublicKey` stores only the private object, which shows these for RSA.
    for class in [ObjectClass::PUBLIC_KEY, ObjectClass::PRIVATE_KEY] {
        for handle in session.find_objects(&[Attribute::Class(class), Attribute::Id(id.into())])? {
            match &*session.get_attributes(handle, wanted)? {
                [Attribute::PublicExponent(e), Attribute::Modulus(n)] if !n.is_empty() => {
                    return Ok(rsa_public(e, n));
                }
                // Tokens differ in the framing that they put before the coordinates.
                [Attribute::EcPoint(point)] if point.len() >= point_len => {
                    return Ok(point[point.len() - point_len..].into());
                }
                _ => problem = "it shows no public key of that algorithm",
            }
        }
    }
    Err(Failure::Final(format!("{problem} with the id {}", HEXLOWER.encode(id))))
}
