//! What the API keeps about record sets and DNS cannot hold: comments, and disabled records.

use serde::{Deserialize, Serialize};
use wire::{NameBuf, Rtype};

use crate::error::ZoneError;

/// Each commit to the zone stores them again.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comment {
    pub content: String,
    pub account: String,
    /// Seconds since 1970.
    pub modified_at: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Annotation {
    pub(crate) owner: NameBuf,
    pub(crate) rtype: Rtype,
    /// It counts while every record is disabled.
    pub(crate) ttl: u32,
    pub(crate) disabled: Vec<Box<[u8]>>,
    pub(crate) comments: Vec<Comment>,
}

/// A zone's annotations in postcard's encoding, so that work which ignores them only copies bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Annotations(#[serde(with = "serde_bytes")] Vec<u8>);

impl Annotations {
    pub(crate) fn new(mut all: Vec<Annotation>) -> Result<Self, ZoneError> {
        all.retain(|it| !it.disabled.is_empty() || !it.comments.is_empty());
        if all.is_empty() {
            return Ok(Self::default());
        }
        all.sort_unstable_by(|a, b| a.owner.canonical_cmp(&b.owner).then(a.rtype.cmp(&b.rtype)));
        let bytes = postcard::to_allocvec(&all).expect("a Vec has room, and every length is known");
        let what =
            || format!("a zone may have {} MiB of comments and disabled records", MAX_BYTES >> 20);
        match bytes.len() <= MAX_BYTES {
            true => Ok(Self(bytes)),
            false => Err(ZoneError::refused(what(), "remove some")),
        }
    }

    /// In canonical order.
    pub(crate) fn to_vec(&self) -> Vec<Annotation> {
        postcard::from_bytes(&self.0).unwrap_or_default()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
