//! Absolute domain names in uncompressed wire form (RFC 1035 §3.1).

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::str::FromStr;

use arrayvec::ArrayVec;
use ref_cast::{RefCastCustom, ref_cast_custom};

use crate::short;

/// A valid name that keeps its letter case. Equality and hashing ignore the case.
#[derive(RefCastCustom)]
#[repr(transparent)]
pub struct Name([u8]);

/// A label without its length byte.
pub type Label = [u8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a name may have at most 255 bytes")]
    TooLong,
    #[error("a label may have at most 63 bytes")]
    LongLabel,
    #[error("a name may not hold an empty label")]
    EmptyLabel,
    #[error("a backslash needs one character after it, or three digits up to 255")]
    BadEscape,
    #[error("the name is cut short")]
    Truncated,
}

impl Name {
    pub const MAX_LEN: usize = 255;
    pub const MAX_LABEL_LEN: usize = 63;
    pub const MAX_LABELS: usize = 127;
    pub const ROOT: &'static Self = Self::trusted(&[0]);

    #[ref_cast_custom]
    const fn trusted(bytes: &[u8]) -> &Self;

    /// Reads the name at the start of `bytes`, and gives what follows it.
    #[inline]
    pub fn split(bytes: &[u8]) -> Result<(&Self, &[u8]), NameError> {
        let mut end = 0;
        while let Some(&len @ 1..=63) = bytes.get(end) {
            end += 1 + usize::from(len);
        }
        match bytes.get(end) {
            Some(0) if end < Self::MAX_LEN => {
                let (name, rest) = bytes.split_at(end + 1);
                Ok((Self::trusted(name), rest))
            }
            _ if end >= Self::MAX_LEN => Err(NameError::TooLong),
            Some(_) => Err(NameError::LongLabel),
            None => Err(NameError::Truncated),
        }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    #[inline]
    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with(b"\x01*")
    }

    /// The labels from left to right, without the root's empty one.
    #[inline]
    pub fn labels(&self) -> Labels<'_> {
        Labels(self)
    }

    #[inline]
    pub fn label_count(&self) -> usize {
        self.label_starts().count()
    }

    /// Where each label's length byte stands, from left to right.
    #[inline]
    pub fn label_starts(&self) -> impl Iterator<Item = usize> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let len = *self.0.get(next).filter(|&&len| len != 0)?;
            let start = next;
            next += 1 + usize::from(len);
            Some(start)
        })
    }

    /// The ancestor that is known to have exactly `len` bytes. Unlike [`Self::suffix`], no search.
    #[inline]
    pub fn ancestor_of_len(&self, len: usize) -> &Self {
        debug_assert_eq!(self.suffix(len).0.len(), len);
        Self::trusted(&self.0[self.0.len() - len..])
    }

    /// The ancestor that has one label more than the one of `len` bytes, or else this name.
    #[inline]
    pub fn ancestor_longer_than(&self, len: usize) -> &Self {
        let end = self.0.len().saturating_sub(len);
        let start = self.label_starts().take_while(|&start| start < end).last();
        Self::trusted(&self.0[start.unwrap_or(0)..])
    }

    #[inline]
    pub fn parent(&self) -> Option<&Self> {
        let len = usize::from(self.0[0]);
        (len != 0).then(|| Self::trusted(&self.0[1 + len..]))
    }

    /// This name, its parent and so on, ending with the root.
    #[inline]
    pub fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |name| name.parent())
    }

    /// The longest of the [ancestors](Self::ancestors) that has at most `len` bytes.
    #[inline]
    pub fn suffix(&self, len: usize) -> &Self {
        let start = self.label_starts().find(|start| self.0.len() - start <= len);
        start.map_or(Self::ROOT, |start| Self::trusted(&self.0[start..]))
    }

    /// The labels in front of `ancestor`, in wire form, if this name is at or below it.
    #[inline]
    pub fn relative_to(&self, ancestor: &Self) -> Option<&[u8]> {
        let suffix = self.suffix(ancestor.0.len());
        (suffix == ancestor).then(|| &self.0[..self.0.len() - suffix.0.len()])
    }

    /// The labels in front of `ancestor` as a name under the root. [`Self::under`] undoes it.
    #[inline]
    pub fn without(&self, ancestor: &Self) -> Option<NameArray> {
        let mut name = NameArray(ArrayVec::new());
        name.push(self.relative_to(ancestor)?).ok()?;
        name.0.push(0);
        Some(name)
    }

    /// This name's labels in front of `suffix`.
    #[inline]
    pub fn under(&self, suffix: &Self) -> Result<NameArray, NameError> {
        let mut name = NameArray(ArrayVec::new());
        name.push(&self.0[..self.0.len() - 1])?;
        name.push(&suffix.0)?;
        Ok(name)
    }

    /// Whether this name is `ancestor` or lies below it.
    #[inline]
    pub fn is_within(&self, ancestor: &Self) -> bool {
        self.relative_to(ancestor).is_some()
    }

    #[inline]
    pub fn is_below(&self, ancestor: &Self) -> bool {
        self.0.len() > ancestor.0.len() && self.is_within(ancestor)
    }

    #[inline]
    pub fn to_lowercase(&self) -> NameArray {
        let mut name = NameArray::from(self);
        name.make_lowercase();
        name
    }

    /// Lends the name in lower case, and copies it only if it has capitals.
    #[inline]
    pub fn with_lowercase<T>(&self, read: impl FnOnce(&Self) -> T) -> T {
        let copy;
        read(if short::has_capitals(&self.0) {
            copy = self.to_lowercase();
            &copy
        } else {
            self
        })
    }

    /// Copies the name to the front of `room`.
    #[inline]
    pub fn copy_to(&self, room: &mut [u8]) {
        short::copy(room, &self.0);
    }

    /// Copies the name in lower case to the front of `room`, and takes those bytes off it.
    #[inline]
    pub fn lowercase_in<'r>(&self, room: &mut &'r mut [u8]) -> &'r Self {
        let copy = room.split_off_mut(..self.0.len()).expect("there is room for a name");
        short::copy_lowercase(copy, &self.0);
        Self::trusted(copy)
    }

    /// Copies the labels in front of [`Self::ancestor_of_len`] to the front of `room`, as a name
    /// under the root, and takes those bytes off it. The letter case stays.
    #[inline(always)]
    pub fn prefix_in<'r>(&self, suffix_len: usize, room: &mut &'r mut [u8]) -> &'r Self {
        let len = self.0.len() - self.ancestor_of_len(suffix_len).0.len();
        let copy = room.split_off_mut(..=len).expect("there is room for a name");
        short::copy(copy, &self.0[..len]);
        copy[len] = 0;
        Self::trusted(copy)
    }

    /// Whether the names are equal in their letter case too.
    #[inline(always)]
    pub fn is_identical(&self, other: &Self) -> bool {
        short::equal(&self.0, &other.0)
    }

    /// The order of RFC 4034 §6.1.
    pub fn canonical_cmp(&self, other: &Self) -> Ordering {
        let lowercase = u8::to_ascii_lowercase;
        // As most relative names in a large zone are.
        if let ([len, ours @ .., _], [other_len, theirs @ .., _]) = (&self.0, &other.0)
            && (ours.len(), theirs.len()) == (usize::from(*len), usize::from(*other_len))
        {
            return ours.iter().map(lowercase).cmp(theirs.iter().map(lowercase));
        }
        let (ours, theirs) = (self.label_count(), other.label_count());
        // Lined up at the root, the rightmost pair of labels that differ decides.
        (self.labels().skip(ours.saturating_sub(theirs)))
            .zip(other.labels().skip(theirs.saturating_sub(ours)))
            .map(|(a, b)| a.iter().map(lowercase).cmp(b.iter().map(lowercase)))
            .fold(ours.cmp(&theirs), |left, right| right.then(left))
    }
}

impl PartialEq for Name {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        #[inline(never)]
        fn in_any_case(ours: &[u8], theirs: &[u8]) -> bool {
            ours.eq_ignore_ascii_case(theirs)
        }
        self.0.len() == other.0.len()
            && (self.is_identical(other) || in_any_case(&self.0, &other.0))
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.with_lowercase(|name| state.write(&name.0));
    }
}

impl ToOwned for Name {
    type Owned = NameBuf;

    fn to_owned(&self) -> NameBuf {
        NameBuf(self.0.into())
    }
}

/// Zone text with a final dot. The result is printable ASCII without spaces, and safe in a log.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return f.write_char('.');
        }
        for label in self.labels() {
            for &byte in label {
                match byte {
                    b'.' | b'\\' | b'"' | b'(' | b')' | b';' | b'@' | b'$' => {
                        write!(f, "\\{}", char::from(byte))?;
                    }
                    b'!'..=b'~' => f.write_char(char::from(byte))?,
                    _ => write!(f, "\\{byte:03}")?,
                }
            }
            f.write_char('.')?;
        }
        Ok(())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub struct Labels<'a>(&'a Name);

impl<'a> Iterator for Labels<'a> {
    type Item = &'a Label;

    #[inline]
    fn next(&mut self) -> Option<&'a Label> {
        let name = self.0;
        self.0 = name.parent()?;
        Some(&name.0[1..=usize::from(name.0[0])])
    }
}

/// A name on the heap.
#[derive(Clone)]
pub struct NameBuf(Box<[u8]>);

/// A name on the stack, for paths that must not allocate.
#[derive(Clone)]
pub struct NameArray(ArrayVec<u8, { Name::MAX_LEN }>);

impl NameArray {
    /// Joins labels in wire form, as [`Name::relative_to`] gives them, to `suffix`.
    #[inline]
    pub fn join(labels: &[u8], suffix: &Name) -> Result<Self, NameError> {
        let mut bytes = ArrayVec::new();
        for part in [labels, suffix.as_bytes()] {
            (bytes.try_extend_from_slice(part)).map_err(|_| NameError::TooLong)?;
        }
        match Name::split(&bytes)? {
            (_, []) => Ok(Self(bytes)),
            _ => Err(NameError::EmptyLabel),
        }
    }

    #[inline]
    pub fn child(label: &Label, parent: &Name) -> Result<Self, NameError> {
        let mut name = Self(ArrayVec::new());
        name.push_label(label)?;
        name.push(parent.as_bytes())?;
        Ok(name)
    }

    /// Unlike an assignment, this moves only the bytes that `name` has.
    #[inline]
    pub fn set(&mut self, name: &Name) {
        self.0.clear();
        self.push(&name.0).expect("a name has at most 255 bytes");
    }

    /// As [`Name::under`], in place. After an error this is the root.
    #[inline]
    pub fn set_under(&mut self, relative: &Name, suffix: &Name) -> Result<(), NameError> {
        self.0.clear();
        let pushed =
            self.push(&relative.0[..relative.0.len() - 1]).and_then(|()| self.push(&suffix.0));
        pushed.inspect_err(|_| self.set(Name::ROOT))
    }

    #[inline]
    pub fn make_lowercase(&mut self) {
        // Length bytes are at most 63, and so are not letters.
        self.0.make_ascii_lowercase();
    }

    /// Reads zone text (RFC 1035 §5.1). A name without a final dot is relative to `origin`.
    pub fn from_text(text: &[u8], origin: &Name) -> Result<Self, NameError> {
        match text {
            b"" => return Err(NameError::EmptyLabel),
            b"." => return Ok(Name::ROOT.into()),
            _ => {}
        }
        let mut name = Self(ArrayVec::new());
        let mut label = ArrayVec::<u8, { Name::MAX_LABEL_LEN }>::new();
        let mut rest = text;
        while let [first, tail @ ..] = rest {
            let byte;
            (byte, rest) = match first {
                b'.' => {
                    name.push_label(&label)?;
                    label.clear();
                    rest = tail;
                    continue;
                }
                b'\\' => unescape(tail).ok_or(NameError::BadEscape)?,
                _ => (*first, tail),
            };
            label.try_push(byte).map_err(|_| NameError::LongLabel)?;
        }
        if label.is_empty() {
            name.push(&[0])?;
        } else {
            name.push_label(&label)?;
            name.push(origin.as_bytes())?;
        }
        Ok(name)
    }

    #[inline]
    fn push_label(&mut self, label: &Label) -> Result<(), NameError> {
        match label.len() {
            0 => Err(NameError::EmptyLabel),
            len @ 1..=Name::MAX_LABEL_LEN => self.push(&[len as u8]).and(self.push(label)),
            _ => Err(NameError::LongLabel),
        }
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) -> Result<(), NameError> {
        (self.0.try_extend_from_slice(bytes)).map_err(|_| NameError::TooLong)
    }
}

/// Reads what follows a backslash in zone text: `DDD`, or any one byte but a digit.
pub fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [b'0'..=b'9', ..] => {
            let (digits, rest) = text.split_at_checked(3)?;
            Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
        }
        [byte, rest @ ..] => Some((*byte, rest)),
        [] => None,
    }
}

impl From<&Name> for NameArray {
    #[inline]
    fn from(name: &Name) -> Self {
        let mut bytes = ArrayVec::new();
        (bytes.try_extend_from_slice(&name.0)).expect("a name has at most 255 bytes");
        Self(bytes)
    }
}

impl From<&Name> for NameBuf {
    fn from(name: &Name) -> Self {
        name.to_owned()
    }
}

/// Reads a name as people type it: the final dot is optional.
impl FromStr for NameBuf {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        NameArray::from_text(text.as_bytes(), Name::ROOT).map(|name| Self::from(&*name))
    }
}

macro_rules! behave_as_name {
    ($owned:ty) => {
        impl Deref for $owned {
            type Target = Name;

            #[inline]
            fn deref(&self) -> &Name {
                Name::trusted(&self.0)
            }
        }

        impl Borrow<Name> for $owned {
            fn borrow(&self) -> &Name {
                self
            }
        }

        impl PartialEq for $owned {
            fn eq(&self, other: &Self) -> bool {
                **self == **other
            }
        }

        impl Eq for $owned {}

        impl Hash for $owned {
            fn hash<H: Hasher>(&self, state: &mut H) {
                (**self).hash(state);
            }
        }

        impl fmt::Display for $owned {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&**self, f)
            }
        }

        impl fmt::Debug for $owned {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&**self, f)
            }
        }
    };
}

behave_as_name!(NameBuf);
behave_as_name!(NameArray);

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> NameBuf {
        text.parse().unwrap()
    }

    #[test]
    fn text_keeps_case_and_escapes() {
        let parsed = name(r"A\.b\032\065.Example");
        assert_eq!(parsed.as_bytes(), b"\x05A.b A\x07Example\0");
        assert_eq!(parsed.to_string(), r"A\.b\032A.Example.");
        assert_eq!(parsed, name(r"a\.B\ a.example."));
    }

    #[test]
    fn bad_text_names_its_cause() {
        let error = |text: &str| text.parse::<NameBuf>().unwrap_err();
        assert_eq!(error("a..b"), NameError::EmptyLabel);
        assert_eq!(error(r"a\256"), NameError::BadEscape);
        assert_eq!(error(r"a\1"), NameError::BadEscape);
        assert_eq!(error(&"a".repeat(64)), NameError::LongLabel);
        assert_eq!(error(&"a.".repeat(128)), NameError::TooLong);
        assert_eq!(name(&"a.".repeat(127)).label_count(), 127);
    }

    #[test]
    fn containment_follows_label_boundaries() {
        assert!(name("www.EXAMPLE.org").is_below(&name("example.org")));
        assert!(!name(r"a\003org").is_within(&name("org")));
        assert!(!name("org").is_below(&name("org")));
    }

    #[test]
    fn canonical_order_is_that_of_rfc_4034() {
        let names = r"example a.example yljkjljk.a.example Z.a.example zABC.a.EXAMPLE z.example \001.z.example *.z.example \200.z.example";
        let names: Vec<NameBuf> = names.split(' ').map(name).collect();
        assert!(names.is_sorted_by(|a, b| a.canonical_cmp(b).is_lt()));
    }
}
