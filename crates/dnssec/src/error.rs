//! Why a key cannot be had, or a zone cannot be signed.

use std::io;
use std::path::{Path, PathBuf};

use wire::NameBuf;

use crate::Time;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("key {tag} cannot sign: {problem}")]
    Unusable { tag: u16, problem: String },
    #[error("cannot generate the key: {0}")]
    Generate(String),
    #[error("token `{token}`: {problem}")]
    Token { token: String, problem: String },
    #[error(
        "no key of `{zone}` is active at {now}; see `zonecast key list`, and `key set` or `key generate`"
    )]
    NoActiveKey { zone: NameBuf, now: Time },
    #[error("{0}")]
    Policy(String),
    #[error("`{0}` has no SOA record")]
    NoSoa(NameBuf),
    #[error("the zone's {0} chain is broken; sign the whole zone again")]
    BrokenChain(&'static str),
    #[error(
        "cannot compute a ZONEMD of scheme {0} and hash {1}; use scheme 1 with hash 1 (SHA-384) or 2 (SHA-512)"
    )]
    Zonemd(u8, u8),
    #[error(transparent)]
    GivenUp(#[from] budget::Error),
    #[error(transparent)]
    Change(#[from] zone::ChangeError),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::File { path: path.into(), problem: error.to_string() }
    }
}
