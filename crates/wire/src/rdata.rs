//! What can be done to record data of any type, driven by the table of types.

mod field;
pub mod svcb;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use arrayvec::ArrayVec;

pub use self::field::Field;
use crate::rtype::Names;
use crate::short::has_capitals;
use crate::{Name, NameArray, Rtype};

/// What a message has room for beside its header and one record of the root.
pub const MAX_LEN: usize = 65535 - 12 - 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {rtype} record's {field} {fault}")]
pub struct Invalid {
    pub rtype: Rtype,
    pub field: &'static str,
    pub fault: &'static str,
}

/// Checks that `rdata` is well formed, with no compressed names. Any data suits an unknown type.
pub fn validate(rtype: Rtype, rdata: &[u8]) -> Result<(), Invalid> {
    let mut end = 0;
    for &(name, field) in rtype.layout().fields {
        let invalid = |fault| Invalid { rtype, field: name, fault };
        let (before, rest) = rdata.split_at(end);
        let field = field.resolve(before, rest.is_empty());
        let bytes = field.take(before, rest).map_err(invalid)?;
        field.check(before, bytes).map_err(invalid)?;
        end += bytes.len();
    }
    if end < rdata.len() || end > MAX_LEN {
        return Err(Invalid { rtype, field: "data", fault: "is too long" });
    }
    Ok(())
}

/// Like [`validate`], for data from a primary, which a secondary serves as it came if it can.
/// Gives the fault that is tolerated, if there is one.
///
/// The data must fit a message, and have all its names, which are compressed or signed in lower
/// case. The types that lookups follow, or add as glue, must be wholly well formed.
#[inline]
pub fn validate_transferred(rtype: Rtype, rdata: &[u8]) -> Result<Option<Invalid>, Invalid> {
    let Err(invalid) = validate(rtype, rdata) else { return Ok(None) };
    let layout = rtype.layout();
    let is_followed =
        layout.names == Names::Compressed || matches!(rtype, Rtype::A | Rtype::AAAA | Rtype::DNAME);
    let (read, end) =
        fields(rtype, rdata).fold((0, 0), |(read, _), (_, range)| (read + 1, range.end));
    let unread = &layout.fields[read..];
    // Whether a gateway or a prefix is a name follows from the data before it.
    let next = unread.first().map(|(_, field)| field.resolve(&rdata[..end], end == rdata.len()));
    let lacks_name =
        unread.iter().map(|&(_, field)| field).chain(next).any(|field| field == Field::Name);
    if is_followed || lacks_name || rdata.len() > MAX_LEN {
        Err(invalid)
    } else {
        Ok(Some(invalid))
    }
}

/// Appends the data at `range` of `message` with its names written out, and not yet validated.
/// After an error, `out` may hold part of it.
///
/// Pointers are followed in every known type, as some servers send them (RFC 3597 §4).
pub fn decompress(
    rtype: Rtype,
    message: &[u8],
    range: Range<usize>,
    out: &mut Vec<u8>,
) -> Result<(), Invalid> {
    let cut_short = Invalid { rtype, field: "data", fault: "is cut short" };
    let mut rest = message.get(range.clone()).ok_or(cut_short)?;
    let start = out.len();
    for &(name, field) in rtype.layout().fields {
        let invalid = |fault| Invalid { rtype, field: name, fault };
        let field = field.resolve(&out[start..], rest.is_empty());
        if field == Field::Name {
            let (name, end) = read_name(&message[..range.end], range.end - rest.len())
                .ok_or(invalid("is not a valid name"))?;
            out.extend_from_slice(name.as_bytes());
            rest = &message[end..range.end];
        } else {
            let Ok(bytes) = field.take(&out[start..], rest) else { break };
            out.extend_from_slice(bytes);
            rest = &rest[bytes.len()..];
        }
    }
    out.extend_from_slice(rest);
    Ok(())
}

/// Reads the name at `at`, which may be compressed (RFC 1035 §4.1.4), and gives where it ends.
pub fn read_name(message: &[u8], mut at: usize) -> Option<(NameArray, usize)> {
    let mut labels = ArrayVec::<u8, { Name::MAX_LEN }>::new();
    let mut end = None;
    // A pointer for each label is the most that any name needs.
    for _ in 0..=2 * Name::MAX_LABELS + 1 {
        match *message.get(at..)? {
            [0, ..] => {
                return Some((NameArray::join(&labels, Name::ROOT).ok()?, end.unwrap_or(at + 1)));
            }
            [len @ 1..=63, ..] => {
                let label = message.get(at..=at + usize::from(len))?;
                labels.try_extend_from_slice(label).ok()?;
                at += label.len();
            }
            [high @ 0xc0..=0xff, low, ..] => {
                end.get_or_insert(at + 2);
                let target = usize::from(u16::from_be_bytes([high & 0x3f, low]));
                at = (target < at).then_some(target)?;
            }
            _ => return None,
        }
    }
    None
}

/// Each field's kind, resolved, and its place in `rdata`, as far as that is well formed.
#[inline]
pub fn fields(rtype: Rtype, rdata: &[u8]) -> impl Iterator<Item = (Field, Range<usize>)> {
    rtype.layout().fields.iter().scan(0, |end, &(_, field)| {
        let (before, rest) = rdata.split_at(*end);
        let field = field.resolve(before, rest.is_empty());
        *end += field.take(before, rest).ok()?.len();
        Some((field, before.len()..*end))
    })
}

/// The names in `rdata`, in order.
pub fn names(rtype: Rtype, rdata: &[u8]) -> impl Iterator<Item = &Name> {
    fields(rtype, rdata)
        .filter(|(field, _)| matches!(field, Field::Name | Field::NameList))
        .flat_map(|(_, range)| {
            let first = Name::split(&rdata[range]).ok();
            std::iter::successors(first, |(_, rest)| Name::split(rest).ok()).map(|(name, _)| name)
        })
}

/// The strings of a TXT record or the like, without their length bytes.
pub fn strings(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&len, rest) = bytes.split_first()?;
        let string;
        (string, bytes) = rest.split_at_checked(len.into())?;
        Some(string)
    })
}

/// Where the names that may be compressed start, and how many follow each other there.
/// Only RFC 1035's types have any (RFC 3597 §4).
#[inline]
pub fn compressible_names(rtype: Rtype) -> (usize, usize) {
    const BY_TYPE: [(u8, u8); 16] = {
        let mut spans = [(0, 0); 16];
        let mut code = 0;
        while code < spans.len() {
            let layout = Rtype(code as u16).layout();
            spans[code] = match (layout.names, layout.fields) {
                (Names::Compressed, [(_, Field::Name), (_, Field::Name), ..]) => (0, 2),
                (Names::Compressed, [(_, Field::Name)]) => (0, 1),
                (Names::Compressed, [(_, Field::U16), (_, Field::Name)]) => (2, 1),
                _ => (0, 0),
            };
            code += 1;
        }
        spans
    };
    BY_TYPE.get(usize::from(rtype.0)).map_or((0, 0), |&(start, count)| (start.into(), count.into()))
}

/// The form that is signed and compared (RFC 4034 §6.2, RFC 6840 §5.1).
#[inline]
pub fn canonical(rtype: Rtype, rdata: &[u8]) -> Cow<'_, [u8]> {
    // Some byte of a signature nearly always looks like a capital.
    let signer = || Name::split(rdata.get(18..).filter(|_| rtype == Rtype::RRSIG)?).ok();
    let suspects = signer().map_or(rdata, |(signer, _)| signer.as_bytes());
    let mut canonical = Cow::Borrowed(rdata);
    if rtype.layout().names != Names::Verbatim && has_capitals(suspects) {
        for (field, range) in fields(rtype, rdata) {
            if matches!(field, Field::Name) && has_capitals(&rdata[range.clone()]) {
                canonical.to_mut()[range].make_ascii_lowercase();
            }
        }
    }
    canonical
}

/// The order of records in a set (RFC 4034 §6.3).
#[inline]
pub fn canonical_cmp(rtype: Rtype, left: &[u8], right: &[u8]) -> Ordering {
    canonical(rtype, left).cmp(&canonical(rtype, right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_types_are_signed_in_lower_case() {
        assert_eq!(*canonical(Rtype::MX, b"AB\x01M\0"), *b"AB\x01m\0");
        assert_eq!(*canonical(Rtype::RP, b"\x01A\0\x01B\0"), *b"\x01a\0\x01b\0");
        assert_eq!(*canonical(Rtype::NAPTR, b"AAAA\x01U\0\0\x01N\0"), *b"AAAA\x01U\0\0\x01n\0");
        assert_eq!(*canonical(Rtype::A6, b"\x78A\x01N\0"), *b"\x78A\x01n\0");
        let rrsig = |signer: &[u8]| [&[b'A'; 18], signer, b"S"].concat();
        assert_eq!(*canonical(Rtype::RRSIG, &rrsig(b"\x01N\0")), rrsig(b"\x01n\0"));
        assert_eq!(*canonical(Rtype::HTTPS, b"\0\x01\x01N\0"), *b"\0\x01\x01N\0");
        assert_eq!(*canonical(Rtype::NSEC, b"\x01N\0\0\x01\x40"), *b"\x01N\0\0\x01\x40");
    }

    #[test]
    fn every_type_of_rfc_1035_with_names_is_compressible() {
        for rtype in Rtype::known() {
            let layout = rtype.layout();
            let names = layout.fields.iter().filter(|(_, field)| *field == Field::Name).count();
            let expected = if layout.names == Names::Compressed { names } else { 0 };
            assert_eq!(compressible_names(rtype).1, expected, "{rtype}");
        }
        assert_eq!(compressible_names(Rtype::MX), (2, 1));
    }

    #[test]
    fn malformed_data_names_its_field() {
        let error = |rtype, rdata| validate(rtype, rdata).unwrap_err().to_string();
        assert_eq!(error(Rtype::A, b"abc"), "the A record's address is cut short");
        assert_eq!(error(Rtype::A, b"abcde"), "the A record's data is too long");
        assert_eq!(error(Rtype::TXT, b""), "the TXT record's text is cut short");
        assert_eq!(error(Rtype::CNAME, b"\xc0\0"), "the CNAME record's target is not a valid name");
        assert_eq!(validate(Rtype(999), b""), Ok(()));
    }

    #[test]
    fn pointers_are_followed_backwards_only() {
        let expand = |message: &[u8]| {
            let mut out = Vec::new();
            decompress(Rtype::MX, message, 5..message.len(), &mut out).ok()?;
            validate(Rtype::MX, &out).ok().map(|()| out)
        };
        assert_eq!(expand(b"\x03org\0\0\x0a\x01M\xc0\0").unwrap(), b"\0\x0a\x01M\x03org\0");
        assert_eq!(expand(b"\x03org\0\0\x0a\x01M\xc0\x07"), None);
        assert_eq!(expand(b"\x03org\0\0\x0a\xc0\x09\0"), None);
        assert_eq!(expand(b"\x03org\0\0\x0a\xc0\0x"), None);
    }

    #[test]
    fn names_are_listed_wherever_they_stand() {
        let listed = |rtype, rdata| names(rtype, rdata).map(Name::to_string).collect::<Vec<_>>();
        assert_eq!(listed(Rtype::HIP, b"\x01\x02\0\x01tk\x01a\0\x01b\0"), ["a.", "b."]);
        assert_eq!(listed(Rtype::IPSECKEY, b"\x01\x03\x01\x01g\0key"), ["g."]);
    }
}
