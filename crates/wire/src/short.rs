//! Copies and compares the few bytes of a label or a field in place. A reply has some fifty of
//! them, and for each a call to `memcpy` or `memcmp` would cost more than the work.

use bytemuck::{bytes_of, pod_read_unaligned};
use wide::u8x16;

/// `to` and `from` have the same length.
#[inline(always)]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    // As numbers, since the optimiser would join copies of arrays into one call to `memcpy`.
    macro_rules! both_ends {
        ($number:ty, $to:expr, $from:expr) => {{
            let (to, from): (&mut [u8], &[u8]) = ($to, $from);
            const N: usize = size_of::<$number>();
            for at in [0, from.len() - N] {
                let number: $number = pod_read_unaligned(&from[at..][..N]);
                to[at..][..N].copy_from_slice(bytes_of(&number));
            }
        }};
    }
    let (to, len) = (&mut to[..from.len()], from.len());
    if len >= 16 {
        if len <= 32 {
            both_ends!(u8x16, to, from);
        } else if len <= 64 {
            both_ends!(u8x16, &mut to[..32], &from[..32]);
            both_ends!(u8x16, &mut to[len - 32..], &from[len - 32..]);
        } else {
            to.copy_from_slice(from);
        }
    } else if len >= 8 {
        both_ends!(u64, to, from);
    } else if len >= 4 {
        both_ends!(u32, to, from);
    } else if len >= 2 {
        both_ends!(u16, to, from);
    } else if len == 1 {
        to[0] = from[0];
    }
}

/// Length bytes are at most 63, and so are not letters.
#[inline(always)]
pub(crate) fn copy_lowercase(to: &mut [u8], from: &[u8]) {
    let to = &mut to[..from.len()];
    if let Some((to_last, last)) = to.last_chunk_mut::<16>().zip(from.last_chunk::<16>()) {
        let lower = |chunk: &[u8; 16]| chunk.map(|byte| byte.to_ascii_lowercase());
        *to_last = lower(last);
        for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
            *to = lower(from);
        }
    } else if let (Some(first), Some(last)) = (from.first_chunk(), from.last_chunk()) {
        let lower = |word: &[u8; 8]| {
            let word = u64::from_le_bytes(*word);
            (word | capitals(word) >> 2).to_le_bytes()
        };
        to[..8].copy_from_slice(&lower(first));
        to[from.len() - 8..].copy_from_slice(&lower(last));
    } else {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.to_ascii_lowercase());
    }
}

/// The high bit of each byte that is a capital letter.
#[inline(always)]
fn capitals(word: u64) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let low = word & (0x7f * ONES);
    let at_least = |byte: u8| low + u64::from(0x80 - byte) * ONES;
    at_least(b'A') & !at_least(b'Z' + 1) & !word & (0x80 * ONES)
}

#[inline(always)]
pub(crate) fn equal(left: &[u8], right: &[u8]) -> bool {
    #[inline(always)]
    fn both_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk()
            && left.last_chunk::<N>() == right.last_chunk()
    }
    let len = left.len();
    if len != right.len() {
        false
    } else if len >= 16 {
        if len <= 32 { both_ends::<16>(left, right) } else { left == right }
    } else if len >= 8 {
        both_ends::<8>(left, right)
    } else if len >= 4 {
        both_ends::<4>(left, right)
    } else {
        left.iter().eq(right)
    }
}

/// Whole vectors are tested, the last overlapping, so that no loop runs for each byte.
#[inline]
pub(crate) fn has_capitals(bytes: &[u8]) -> bool {
    if let Some(last) = bytes.last_chunk::<16>() {
        let any = |chunk: &[u8; 16]| {
            let letter = u8x16::new(*chunk) - u8x16::splat(b'A');
            letter.min(u8x16::splat(b'Z' - b'A')).cmp_eq(letter).any()
        };
        any(last) || bytes.as_chunks().0.iter().any(any)
    } else if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        capitals(u64::from_le_bytes(first)) | capitals(u64::from_le_bytes(last)) != 0
    } else {
        bytes.iter().any(u8::is_ascii_uppercase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_is_found_anywhere() {
        for len in 0..80 {
            let plain: Vec<u8> = b"@[az\xc1".iter().copied().cycle().take(len).collect();
            assert!(!has_capitals(&plain));
            for at in 0..len {
                assert!(has_capitals(&[&plain[..at], b"Z", &plain[at + 1..]].concat()));
            }
        }
    }

    #[test]
    fn every_byte_counts_at_every_length() {
        for len in 0..80 {
            let (from, mut to): (Vec<u8>, _) = ((1..=len).collect(), vec![0; len.into()]);
            copy(&mut to, &from);
            assert!(to == from && equal(&to, &from));
            let letters: Vec<u8> = from.iter().map(|byte| byte + 60).collect();
            copy_lowercase(&mut to, &letters);
            assert_eq!(to, letters.to_ascii_lowercase());
            for at in 0..from.len() {
                let mut other = from.clone();
                other[at] = 0;
                assert!(!equal(&other, &from) && !equal(&from[..at], &from));
            }
        }
    }
}
