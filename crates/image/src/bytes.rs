//! Bounds-checked reading of the numbers in an image, and their writing.

use wire::Name;

use crate::layout::CACHE_LINE;

/// The bytes that are left to read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bytes<'a>(pub(crate) &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline(always)]
    pub(crate) fn array<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        let array;
        (array, self.0) = self.0.split_first_chunk()?;
        Some(array)
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline(always)]
    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().copied().map(u16::from_le_bytes)
    }

    #[inline(always)]
    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().copied().map(u32::from_le_bytes)
    }

    #[inline(always)]
    pub(crate) fn name(&mut self) -> Option<&'a Name> {
        let name;
        (name, self.0) = Name::split(self.0).ok()?;
        Some(name)
    }

    /// Reads what [`push_sized`] wrote.
    #[inline(always)]
    pub(crate) fn sized(&mut self) -> Option<&'a [u8]> {
        let len = match self.u8()? {
            LONG => self.u32()? as usize,
            len => len.into(),
        };
        self.take(len)
    }

    /// Starts loading the next few cache lines.
    #[inline(always)]
    pub(crate) fn prefetch<const LINES: usize>(&self) {
        if let Some(lines) = self.0.as_chunks::<CACHE_LINE>().0.first_chunk::<LINES>() {
            lines.iter().for_each(sys::prefetch);
        }
    }
}

/// In place of a length of one byte: four more bytes hold it.
const LONG: u8 = u8::MAX;

/// Appends `parts` behind their length.
#[inline(always)]
pub(crate) fn push_sized(out: &mut Vec<u8>, parts: &[&[u8]]) {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    out.push(len.min(LONG.into()) as u8);
    if len >= LONG.into() {
        out.extend_from_slice(&(len as u32).to_le_bytes());
    }
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// A section whose entries are named by 32 bits. They count units of `1 << shift` bytes, so that a
/// zone can pass 4 GiB.
#[derive(Clone, Copy, Default)]
pub(crate) struct Section<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) shift: u8,
}

impl<'a> Section<'a> {
    /// The bytes from an entry's start to the section's end.
    #[inline(always)]
    pub(crate) fn at(&self, reference: u32) -> Option<Bytes<'a>> {
        self.bytes.get((reference as usize) << self.shift..).map(Bytes)
    }

    /// The entry that follows one of which `rest` was left unread.
    #[inline(always)]
    pub(crate) fn next(&self, rest: Bytes<'a>) -> Bytes<'a> {
        let padding = rest.0.len() & ((1 << self.shift) - 1);
        Bytes(&rest.0[padding..])
    }
}

/// Pads `out` to a whole number of units, and gives that number.
#[inline(always)]
pub(crate) fn align(out: &mut Vec<u8>, shift: u8) -> u32 {
    out.resize(out.len().next_multiple_of(1 << shift), 0);
    (out.len() >> shift) as u32
}
