//! Ed448 with an empty context (RFC 8032 §5.2, RFC 8080), which ring lacks.

use ed448_goldilocks::{Signature, SigningKey, VerifyingKey};

/// Of a private key, a public key, and each half of a signature.
pub(crate) const KEY_LEN: usize = 57;

pub(crate) struct PrivateKey(SigningKey);

impl PrivateKey {
    pub(crate) fn from_seed(seed: &[u8]) -> Option<Self> {
        SigningKey::try_from(seed).ok().map(Self)
    }

    pub(crate) fn public(&self) -> [u8; KEY_LEN] {
        self.0.verifying_key().to_bytes()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 2 * KEY_LEN] {
        self.0.sign_raw(message).to_bytes()
    }
}

pub(crate) fn verifies(public: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let (Ok(public), Ok(signature)) = (public.try_into(), Signature::try_from(signature)) else {
        return false;
    };
    // The crate ignores a point's unused bits, which validators refuse (RFC 8032 §5.2.3).
    let is_canonical = |point: &[u8; KEY_LEN]| point[KEY_LEN - 1] & 0x7f == 0;
    is_canonical(public)
        && is_canonical(signature.r_bytes())
        && VerifyingKey::from_bytes(public)
            .is_ok_and(|key| key.verify_raw(&signature, message).is_ok())
}

#[cfg(test)]
mod tests {
    use ed448_goldilocks::shake::Shake256;
    use ed448_goldilocks::shake::digest::{ExtendableOutput, Update};
    use ed448_goldilocks::{EdwardsPoint, EdwardsScalar, WideEdwardsScalarBytes};

    use super::*;

    /// Private key, public key, message and signature, from RFC 8032 §7.4.
    const VECTORS: [[&str; 4]; 3] = [
        [
            "6c82a562cb808d10d632be89c8513ebf6c929f34ddfa8c9f63c9960ef6e348a3528c8a3fcc2f\
             044e39a3fc5b94492f8f032e7549a20098f95b",
            "5fd7449b59b461fd2ce787ec616ad46a1da1342485a70e1f8a0ea75d80e96778edf124769b46\
             c7061bd6783df1e50f6cd1fa1abeafe8256180",
            "",
            "533a37f6bbe457251f023c0d88f976ae2dfb504a843e34d2074fd823d41a591f2b233f034f62\
             8281f2fd7a22ddd47d7828c59bd0a21bfd3980ff0d2028d4b18a9df63e006c5d1c2d345b925d\
             8dc00b4104852db99ac5c7cdda8530a113a0f4dbb61149f05a7363268c71d95808ff2e652600",
        ],
        [
            "c4eab05d357007c632f3dbb48489924d552b08fe0c353a0d4a1f00acda2c463afbea67c5e8d2\
             877c5e3bc397a659949ef8021e954e0a12274e",
            "43ba28f430cdff456ae531545f7ecd0ac834a55d9358c0372bfa0c6c6798c0866aea01eb0074\
             2802b8438ea4cb82169c235160627b4c3a9480",
            "03",
            "26b8f91727bd62897af15e41eb43c377efb9c610d48f2335cb0bd0087810f4352541b143c4b9\
             81b7e18f62de8ccdf633fc1bf037ab7cd779805e0dbcc0aae1cbcee1afb2e027df36bc04dcec\
             bf154336c19f0af7e0a6472905e799f1953d2a0ff3348ab21aa4adafd1d234441cf807c03a00",
        ],
        [
            "2ec5fe3c17045abdb136a5e6a913e32ab75ae68b53d2fc149b77e504132d37569b7e766ba74a\
             19bd6162343a21c8590aa9cebca9014c636df5",
            "79756f014dcfe2079f5dd9e718be4171e2ef2486a08f25186f6bff43a9936b9bfe12402b08ae\
             65798a3d81e22e9ec80e7690862ef3d4ed3a00",
            "15777532b0bdd0d1389f636c5f6b9ba734c90af572877e2d272dd078aa1e567cfa80e12928bb\
             542330e8409f3174504107ecd5efac61ae7504dabe2a602ede89e5cca6257a7c77e27a702b3a\
             e39fc769fc54f2395ae6a1178cab4738e543072fc1c177fe71e92e25bf03e4ecb72f47b64d04\
             65aaea4c7fad372536c8ba516a6039c3c2a39f0e4d832be432dfa9a706a6e5c7e19f397964ca\
             4258002f7c0541b590316dbc5622b6b2a6fe7a4abffd96105eca76ea7b98816af0748c10df04\
             8ce012d901015a51f189f3888145c03650aa23ce894c3bd889e030d565071c59f409a9981b51\
             878fd6fc110624dcbcde0bf7a69ccce38fabdf86f3bef6044819de11",
            "c650ddbb0601c19ca11439e1640dd931f43c518ea5bea70d3dcde5f4191fe53f00cf966546b7\
             2bcc7d58be2b9badef28743954e3a44a23f880e8d4f1cfce2d7a61452d26da05896f0a50da66\
             a239a8a188b6d825b3305ad77b73fbac0836ecc60987fd08527c1a8e80d5823e65cafe2a3d00",
        ],
    ];

    fn hex(text: &str) -> Vec<u8> {
        data_encoding::HEXLOWER.decode(text.as_bytes()).unwrap()
    }

    #[test]
    fn the_vectors_of_rfc_8032_are_signed_and_verified() {
        for [seed, public, message, signature] in VECTORS.map(|vector| vector.map(hex)) {
            let key = PrivateKey::from_seed(&seed).unwrap();
            assert_eq!((&key.public()[..], &key.sign(&message)[..]), (&*public, &*signature));
            assert!(verifies(&public, &message, &signature));
            assert!(!verifies(&public, b"another message", &signature));
        }
    }

    #[test]
    fn malformed_keys_and_signatures_verify_nothing() {
        let [_, public, message, signature] = VECTORS[1].map(hex);
        let mut random = fastrand::Rng::with_seed(1);
        let mut damaged = |good: &[u8]| {
            let mut all = vec![vec![], good[1..].to_vec(), [good, &[0]].concat()];
            all.extend([0, 1, 0x80, 0xff].map(|byte| vec![byte; good.len()]));
            // The neutral point.
            all.push([&[1], &[0; KEY_LEN - 1][..], &good[KEY_LEN..]].concat());
            for index in (0..good.len()).step_by(8).chain([good.len() - 1]) {
                all.push(good.to_vec());
                all.last_mut().unwrap()[index] ^= 1 << random.u8(..8);
            }
            all
        };
        assert!(!damaged(&public).iter().any(|public| verifies(public, &message, &signature)));
        assert!(
            !damaged(&signature).iter().any(|signature| verifies(&public, &message, signature))
        );
        assert!([0, 56, 58].iter().all(|&len| PrivateKey::from_seed(&vec![1; len]).is_none()));
    }

    #[test]
    fn a_point_with_an_unused_bit_set_is_refused() {
        // With 1 as the secret scalar and as the nonce, both points are the base point.
        let verdicts = [(0, 0), (1, 0), (0, 1)].map(|(key_bit, nonce_bit)| {
            let [public, r] = [key_bit, nonce_bit].map(|bit| {
                let mut point = EdwardsPoint::GENERATOR.to_affine().compress().to_bytes();
                point[KEY_LEN - 1] |= bit;
                point
            });
            let mut hash = WideEdwardsScalarBytes::default();
            let input = Shake256::default().chain(b"SigEd448\0\0").chain(r).chain(public);
            input.finalize_xof_into(&mut hash);
            let s = EdwardsScalar::ONE + EdwardsScalar::from_bytes_mod_order_wide(&hash);
            verifies(&public, b"", &[&r[..], &s.to_bytes_rfc_8032()].concat())
        });
        assert_eq!(verdicts, [true, false, false]);
    }
}
