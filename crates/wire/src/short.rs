//! Copies and compares the few bytes of a label or a field in place. A reply has some fifty of
//! them, and for each a call to `memcpy` or `memcmp` would cost more than the work.

/// `to` and `from` have the same length.
#[inline(always)]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    let to = &mut to[..from.len()];
    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => both_ends::<2>(to, from),
        4..8 => both_ends::<4>(to, from),
        8..16 => both_ends::<8>(to, from),
        16..32 => both_ends::<16>(to, from),
        32..=64 => both_ends::<32>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Length bytes are at most 63, and so are not letters.
#[inline(always)]
pub(crate) fn copy_lowercase(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn in_chunks<const N: usize>(to: &mut [u8], from: &[u8]) {
        let lower = |chunk: &[u8; N]| chunk.map(|byte| byte.to_ascii_lowercase());
        for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
            *to = lower(from);
        }
        if let Some((to, from)) = to.last_chunk_mut().zip(from.last_chunk()) {
            *to = lower(from);
        }
    }
    let to = &mut to[..from.len()];
    match from.len() {
        ..8 => in_chunks::<1>(to, from),
        8..16 => in_chunks::<8>(to, from),
        _ => in_chunks::<16>(to, from),
    }
}

#[inline(always)]
pub(crate) fn equal(left: &[u8], right: &[u8]) -> bool {
    #[inline(always)]
    fn both_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk()
            && left.last_chunk::<N>() == right.last_chunk()
    }
    left.len() == right.len()
        && match left.len() {
            2..4 => both_ends::<2>(left, right),
            4..8 => both_ends::<4>(left, right),
            8..16 => both_ends::<8>(left, right),
            16..=32 => both_ends::<16>(left, right),
            _ => left == right,
        }
}

/// Whole vectors are tested, the last overlapping, so that no loop runs for each byte.
#[inline]
pub(crate) fn has_capitals(bytes: &[u8]) -> bool {
    let any = |bytes: &[u8]| bytes.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase());
    if let Some(last) = bytes.last_chunk::<16>() {
        bytes.as_chunks::<16>().0.iter().any(|chunk| any(chunk)) | any(last)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        any(first) | any(last)
    } else {
        any(bytes)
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
