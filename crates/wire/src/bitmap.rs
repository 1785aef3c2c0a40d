//! The type bitmaps of NSEC, NSEC3 and CSYNC (RFC 4034 §4.1.2).

use crate::Rtype;

/// Appends the bitmap of `types`, which must be in ascending order.
pub fn write(types: impl IntoIterator<Item = Rtype>, out: &mut Vec<u8>) {
    let mut window_start: Option<usize> = None;
    for rtype in types {
        let [window, bit] = rtype.0.to_be_bytes();
        let start = window_start.filter(|&at| out[at] == window).unwrap_or_else(|| {
            out.extend([window, 0]);
            out.len() - 2
        });
        window_start = Some(start);
        out[start + 1] = bit / 8 + 1;
        let byte = start + 2 + usize::from(bit / 8);
        out.resize(byte + 1, 0);
        out[byte] |= 0x80 >> (bit % 8);
    }
}

/// The types in a bitmap, as far as it is well formed.
pub fn types(mut bitmap: &[u8]) -> impl Iterator<Item = Rtype> {
    let windows = std::iter::from_fn(move || {
        let (&[window, len], rest) = bitmap.split_first_chunk()?;
        let bits;
        (bits, bitmap) = rest.split_at_checked(len.into())?;
        Some((window, bits))
    });
    windows.flat_map(|(window, bits)| {
        (0..bits.len().min(32) * 8)
            .filter(|bit| bits[bit / 8] & (0x80 >> (bit % 8)) != 0)
            .map(move |bit| Rtype(u16::from_be_bytes([window, bit as u8])))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_example_of_rfc_4034() {
        let listed = [Rtype::A, Rtype::MX, Rtype::RRSIG, Rtype::NSEC, Rtype(1234)];
        let mut bitmap = Vec::new();
        write(listed, &mut bitmap);
        assert_eq!(bitmap[..10], [0, 6, 0x40, 1, 0, 0, 0, 3, 4, 27]);
        assert_eq!((bitmap.len(), bitmap[36]), (37, 0x20));
        assert!(types(&bitmap).eq(listed));
    }
}
