//! NSEC3 records and their hash (RFC 5155).

use bytemuck::cast;
use sha1::{Digest, Sha1};
use wide::{CmpGt, i8x16, u32x4};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Name;

/// Far above real use (RFC 9276 asks for 0), and the most that RFC 5155 §10.3 ever allowed.
pub const MAX_ITERATIONS: u16 = 2500;
pub const SHA1: u8 = 1;
pub const OPT_OUT: u8 = 1;

/// RFC 4648 §7.
const DIGITS: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";

/// A hashed name. Its order is that of the owner names made from it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Hash(pub [u8; 20]);

impl Hash {
    /// The hash that `owner` spells, if it is an NSEC3 owner name of the zone at `apex`.
    pub fn of_owner(owner: &Name, apex: &Name) -> Option<Self> {
        Self::from_label(owner.labels().next()?).filter(|_| owner.parent() == Some(apex))
    }

    /// Reads what [`Hash::label`] gives, in either letter case.
    pub fn from_label(label: &[u8]) -> Option<Self> {
        const VALUES: [u8; 256] = {
            let mut values = [u8::MAX; 256];
            let mut value = 0;
            while value < DIGITS.len() {
                values[DIGITS[value] as usize] = value as u8;
                values[DIGITS[value].to_ascii_uppercase() as usize] = value as u8;
                value += 1;
            }
            values
        };
        let label: &[u8; 32] = label.try_into().ok()?;
        let (mut hash, mut seen) = ([0; 20], 0);
        for (bytes, digits) in hash.as_chunks_mut().0.iter_mut().zip(label.as_chunks::<8>().0) {
            let bits = digits.iter().fold(0, |bits, &digit| {
                let value = VALUES[usize::from(digit)];
                seen |= value;
                bits << 5 | u64::from(value)
            });
            let [_, _, _, five @ ..] = bits.to_be_bytes();
            *bytes = five;
        }
        (seen < 32).then_some(Self(hash))
    }

    /// The hash just before this one, wrapping round.
    #[must_use]
    pub fn preceding(mut self) -> Self {
        for byte in self.0.iter_mut().rev() {
            let borrows;
            (*byte, borrows) = byte.overflowing_sub(1);
            if !borrows {
                break;
            }
        }
        self
    }

    /// The first label of the owner name, in lower case.
    #[inline]
    pub fn label(&self) -> [u8; 32] {
        self.label_from(b'a')
    }

    /// The same in the letter case of `a`.
    #[inline]
    pub fn label_from(&self, a: u8) -> [u8; 32] {
        // A negative answer has three of these. Each step halves the bits of a vector's elements,
        // from 20 to 5, which takes a tenth of the general encoder's instructions.
        let mut twenties = [0; 8];
        for (pair, bytes) in twenties.as_chunks_mut().0.iter_mut().zip(self.0.as_chunks::<5>().0) {
            let [first, last] = [bytes.first_chunk(), bytes.last_chunk()]
                .map(|four| four.copied().map_or(0, u32::from_be_bytes));
            *pair = [first >> 12, last];
        }
        let mut label = [0; 32];
        for (digits, twenties) in label.as_chunks_mut().0.iter_mut().zip(twenties.as_chunks().0) {
            let twenties = u32x4::new(*twenties);
            let only = |bits: u32x4, mask: u32| bits & u32x4::splat(mask);
            let tens = only(twenties >> 10_u32, 0x3ff) | twenties << 16_u32;
            let fives = only(tens >> 5_u32, 0x001f_001f) | only(tens << 8_u32, 0x1f00_1f00);
            let fives: i8x16 = cast(fives.to_array().map(u32::to_le));
            let letters = fives.cmp_gt(i8x16::splat(9)) & i8x16::splat((a - 10 - b'0') as i8);
            *digits = cast::<_, [u8; 16]>(fives + letters + i8x16::splat(b'0' as i8));
        }
        label
    }
}

/// What identifies a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params<'a> {
    pub algorithm: u8,
    pub iterations: u16,
    pub salt: &'a [u8],
}

impl<'a> Params<'a> {
    /// Reads the fields that NSEC3 and NSEC3PARAM share: parameters, flags, and what follows.
    #[inline]
    pub fn split(rdata: &'a [u8]) -> Option<(Self, u8, &'a [u8])> {
        let (&[algorithm, flags, high, low, salt_len], rest) = rdata.split_first_chunk()?;
        let (salt, rest) = rest.split_at_checked(salt_len.into())?;
        let iterations = u16::from_be_bytes([high, low]);
        Some((Self { algorithm, iterations, salt }, flags, rest))
    }

    /// The chain that a zone with these NSEC3PARAM records is served from (RFC 5155 §4.1.2, §7.3).
    pub fn active(nsec3params: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        (nsec3params.into_iter().filter_map(Self::split))
            .find(|(params, flags, _)| *flags == 0 && params.is_usable())
            .map(|(params, ..)| params)
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        self.algorithm == SHA1 && self.iterations <= MAX_ITERATIONS
    }

    /// Appends the fields that [`Params::split`] reads. The salt has at most 255 bytes.
    pub fn write(&self, flags: u8, out: &mut Vec<u8>) {
        out.extend([self.algorithm, flags]);
        out.extend(self.iterations.to_be_bytes());
        out.push(self.salt.len() as u8);
        out.extend(self.salt);
    }

    /// RFC 5155 §5.
    pub fn hash(&self, name: &Name) -> Hash {
        let round = |input: &[u8]| -> [u8; 20] {
            let mut sha1 = Sha1::new();
            sha1.update(input);
            sha1.update(self.salt);
            sha1.finalize().into()
        };
        let first = name.with_lowercase(|name| round(name.as_bytes()));
        Hash((0..self.iterations).fold(first, |hash, _| round(&hash)))
    }
}

/// The data of an NSEC3 record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nsec3<'a> {
    pub params: Params<'a>,
    pub flags: u8,
    pub next: &'a [u8],
    pub bitmap: &'a [u8],
}

impl<'a> Nsec3<'a> {
    pub fn parse(rdata: &'a [u8]) -> Option<Self> {
        let (params, flags, rest) = Params::split(rdata)?;
        let (&len, rest) = rest.split_first()?;
        let (next, bitmap) = rest.split_at_checked(len.into())?;
        Some(Self { params, flags, next, bitmap })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NameBuf;

    #[test]
    fn a_label_is_read_as_by_the_general_decoder() {
        for (at, byte) in (0..32).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut label = *b"0p9mhaveqvm6t7vbl5LOP2U3T2RP3TOM";
            label[at] = byte;
            let expected = data_encoding::BASE32_DNSSEC.decode(&label).ok();
            assert_eq!(Hash::from_label(&label).map(|hash| hash.0.to_vec()), expected);
        }
    }

    #[test]
    fn matches_the_example_of_rfc_5155() {
        let name = |text: &str| text.parse::<NameBuf>().unwrap();
        let params = Params::active([&b"\x01\0\0\x0c\x04\xaa\xbb\xcc\xdd"[..]]).unwrap();
        let hash = params.hash(&name("EXAMPLE"));
        assert_eq!(&hash.label(), b"0p9mhaveqvm6t7vbl5lop2u3t2rp3tom");
        let owner = name("0P9MHAVEQVM6T7VBL5LOP2U3T2RP3TOM.example");
        assert_eq!(Hash::of_owner(&owner, &name("example")), Some(hash));
        assert_eq!(Hash::of_owner(&owner, &name("org")), None);
    }
}
