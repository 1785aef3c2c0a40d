//! HMAC with each of TSIG's hashes. ring is the faster, and lacks the two old ones.

use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use ring::hmac::{self as fast, Context};
use sha2::Sha224;

use super::Algorithm;

#[derive(Clone)]
pub(super) enum Digest {
    Ring(Context),
    Md5(Hmac<Md5>),
    Sha224(Hmac<Sha224>),
}

impl Digest {
    pub(super) fn new(algorithm: Algorithm, secret: &[u8]) -> Self {
        const ANY_LEN: &str = "HMAC takes a key of any length";
        let ring = |algorithm| Self::Ring(Context::with_key(&fast::Key::new(algorithm, secret)));
        match algorithm {
            Algorithm::Md5 => Self::Md5(Hmac::new_from_slice(secret).expect(ANY_LEN)),
            Algorithm::Sha1 => ring(fast::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
            Algorithm::Sha224 => Self::Sha224(Hmac::new_from_slice(secret).expect(ANY_LEN)),
            Algorithm::Sha256 => ring(fast::HMAC_SHA256),
            Algorithm::Sha384 => ring(fast::HMAC_SHA384),
            Algorithm::Sha512 => ring(fast::HMAC_SHA512),
        }
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Ring(context) => context.update(bytes),
            Self::Md5(context) => context.update(bytes),
            Self::Sha224(context) => context.update(bytes),
        }
    }

    pub(super) fn finish(self) -> Vec<u8> {
        match self {
            Self::Ring(context) => context.sign().as_ref().into(),
            Self::Md5(context) => context.finalize().into_bytes().to_vec(),
            Self::Sha224(context) => context.finalize().into_bytes().to_vec(),
        }
    }
}
