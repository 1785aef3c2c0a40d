//! Finds blanks, dots and delimiters with SIMD, sixteen bytes at a time. A result has a bit a byte.
//!
//! Only the vector instructions that every processor of the architecture has are used.

use wide::{CmpEq, CmpLt, i8x16};

/// The most bytes that one result tells of.
pub(crate) const WIDTH: usize = u64::BITS as usize;

/// The blanks of `text`, and the other bytes that may be more than a part of a word.
#[inline]
pub(crate) fn blanks_and_stops(text: &[u8; WIDTH]) -> (u64, u64) {
    let (mut blanks, mut stops) = (0, 0);
    for (index, &bytes) in text.as_chunks().0.iter().enumerate() {
        let bytes = vector(bytes);
        // Bytes beyond ASCII are negative here.
        let low = bytes.cmp_lt(i8x16::splat(b')' as i8 + 1));
        blanks |= bits(equal(bytes, b' ') | equal(bytes, b'\t')) << (16 * index);
        stops |= bits(low | equal(bytes, b';') | equal(bytes, b'\\')) << (16 * index);
    }
    (blanks, stops & !blanks)
}

/// The dots among at most [`WIDTH`] bytes, if all are ASCII and none is a backslash.
#[inline]
pub(crate) fn dots(text: &[u8]) -> Option<u64> {
    let mut odd = 0;
    let mut scan = |bytes: [u8; 16]| {
        let bytes = vector(bytes);
        odd |= bits(bytes | equal(bytes, b'\\'));
        bits(equal(bytes, b'.'))
    };
    let dots = if let Some(last) = text.len().checked_sub(16) {
        let mut dots = 0;
        for at in [0, 16, 32, 48].map(|at| last.min(at)) {
            dots |= scan(*text[at..].first_chunk()?) << at;
        }
        dots
    } else if let (Some(&first), Some(&last)) = (text.first_chunk(), text.last_chunk()) {
        let [first, last] = [first, last].map(u64::from_le_bytes).map(u128::from);
        let dots = scan((first | last << 64).to_le_bytes());
        dots & 0xff | dots >> 8 << (text.len() - 8)
    } else {
        let bytes = text.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte));
        scan(u128::from(bytes).to_le_bytes())
    };
    (odd == 0).then_some(dots)
}

/// Takes the lowest bit out of `bits`, and gives its number.
#[inline]
pub(crate) fn pop(bits: &mut u64) -> Option<usize> {
    let lowest = (*bits != 0).then(|| bits.trailing_zeros() as usize)?;
    *bits &= *bits - 1;
    Some(lowest)
}

#[inline]
fn vector(bytes: [u8; 16]) -> i8x16 {
    i8x16::new(bytes.map(u8::cast_signed))
}

#[inline]
fn equal(bytes: i8x16, byte: u8) -> i8x16 {
    bytes.cmp_eq(i8x16::splat(byte.cast_signed()))
}

#[inline]
fn bits(bytes: i8x16) -> u64 {
    u64::from(bytes.move_mask() as u16)
}
