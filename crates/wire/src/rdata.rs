//! What can be done to record data without knowing its type's meaning.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::{Name, Rtype};

/// Where the names that may be compressed start, and how many follow each other there.
/// Only RFC 1035's types have any (RFC 3597 §4).
#[inline]
pub fn compressible_names(rtype: Rtype) -> (usize, usize) {
    match rtype.0 {
        2..=5 | 7..=9 | 12 => (0, 1),
        6 | 14 => (0, 2),
        15 => (2, 1),
        _ => (0, 0),
    }
}

/// The form that is signed and compared (RFC 4034 §6.2, RFC 6840 §5.1).
pub fn canonical(rtype: Rtype, rdata: &[u8]) -> Cow<'_, [u8]> {
    let (mut start, count) = match rtype {
        Rtype::DNAME => (0, 1),
        Rtype::SRV => (6, 1),
        Rtype::RRSIG => (18, 1),
        _ => compressible_names(rtype),
    };
    let mut canonical = Cow::Borrowed(rdata);
    for _ in 0..count {
        let Some(Ok((name, _))) = rdata.get(start..).map(Name::split) else { break };
        let end = start + name.as_bytes().len();
        if name.as_bytes().iter().any(u8::is_ascii_uppercase) {
            canonical.to_mut()[start..end].make_ascii_lowercase();
        }
        start = end;
    }
    canonical
}

/// The order of records in a set (RFC 4034 §6.3).
pub fn canonical_cmp(rtype: Rtype, left: &[u8], right: &[u8]) -> Ordering {
    canonical(rtype, left).cmp(&canonical(rtype, right))
}
