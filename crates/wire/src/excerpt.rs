//! Finished records of one reply, to be copied into others with their pointers moved.

use arrayvec::ArrayVec;

use crate::compressor::POINTER;
use crate::{Rtype, rdata};

/// Enough for an SOA with its two names and some signatures.
const MAX_POINTERS: usize = 8;

pub struct Excerpt {
    bytes: ArrayVec<u8, { Self::MAX_LEN }>,
    pointers: ArrayVec<Pointer, MAX_POINTERS>,
    pub(crate) records: u16,
}

struct Pointer {
    at: u16,
    /// Counts from the end of the question's name if it is negative, and else from the first record.
    target: i16,
}

impl Excerpt {
    /// A record with a signature by each of two RSA-2048 keys fits.
    pub(crate) const MAX_LEN: usize = 1024;

    /// Takes `message` from `start`. Its names may point only there and into the question.
    pub(crate) fn new(message: &[u8], start: usize, question_end: usize) -> Option<Self> {
        let bytes = message.get(start..)?;
        let mut pointers = ArrayVec::new();
        let mut skip_name = |mut at: usize| loop {
            match *bytes.get(at..)? {
                [0, ..] => return Some(at + 1),
                [high @ 0xc0..=0xff, low, ..] => {
                    let target = usize::from(u16::from_be_bytes([high, low]) & !POINTER);
                    let base = if target < question_end { question_end } else { start };
                    (target < question_end || target >= start).then_some(())?;
                    let target = target.wrapping_sub(base) as i16;
                    pointers.try_push(Pointer { at: at as u16, target }).ok()?;
                    return Some(at + 2);
                }
                [len, ..] => at += 1 + usize::from(len),
                [] => return None,
            }
        };
        let (mut at, mut records) = (0, 0);
        while at < bytes.len() {
            at = skip_name(at)?;
            let fixed: &[u8; 10] = bytes.get(at..)?.first_chunk()?;
            let number = |at: usize| u16::from_be_bytes([fixed[at], fixed[at + 1]]);
            let (names_at, names) = rdata::compressible_names(Rtype(number(0)));
            (0..names).try_fold(at + fixed.len() + names_at, |at, _| skip_name(at))?;
            at += fixed.len() + usize::from(number(8));
            records += 1;
        }
        Some(Self { bytes: bytes.try_into().ok()?, pointers, records })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// `room` stands at `start` in its message.
    #[inline(always)]
    pub(crate) fn copy_to(&self, room: &mut [u8], start: usize, question_end: usize) {
        room.copy_from_slice(&self.bytes);
        let bases = [start, question_end].map(|base| POINTER | base as u16);
        for &Pointer { at, target } in &self.pointers {
            let pointer = bases[usize::from(target < 0)].wrapping_add_signed(target);
            if let Some(room) = room.get_mut(usize::from(at)..usize::from(at) + 2) {
                room.copy_from_slice(&pointer.to_be_bytes());
            }
        }
    }
}
