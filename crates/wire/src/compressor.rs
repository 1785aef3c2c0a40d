//! Remembers where a message holds which names (RFC 1035 §4.1.4).

use arrayvec::ArrayVec;

use crate::short;

/// A hash table of the names in a message's records and of their ancestors. The message itself holds the keys.
///
/// Only identical bytes match, so compression never changes the letter case of a name.
/// It is made once and reused: writing a message allocates nothing.
pub struct Compressor(Box<Table>);

struct Table {
    slots: [Slot; SLOTS],
    /// The slots in use, oldest first, so that forgetting costs no more than remembering did.
    used: ArrayVec<u16, SLOTS>,
}

const SLOTS: usize = 4096;
/// Names come from customers, so a crowded run of slots costs compression and never time.
const MAX_PROBES: usize = 8;
/// A pointer has fourteen bits.
const MAX_OFFSET: usize = 0x3fff;
pub(crate) const POINTER: u16 = 0xc000;

/// No name starts in the header, so a free slot has offset 0.
#[derive(Clone, Copy, Default)]
struct Slot {
    offset: u16,
    /// More bits of the hash.
    tag: u16,
}

impl Default for Compressor {
    fn default() -> Self {
        Self(Box::new(Table { slots: [Slot::default(); SLOTS], used: ArrayVec::new() }))
    }
}

impl Compressor {
    /// Where `message` has `name`, which is not the root. If nowhere, it is about to have it at `offset`.
    #[inline(always)]
    pub(crate) fn find_or_add(
        &mut self,
        message: &[u8],
        name: &[u8],
        offset: usize,
    ) -> Option<u16> {
        let Table { slots, used } = &mut *self.0;
        let hash = hash(name);
        let (first, tag) = ((hash >> (u64::BITS - SLOTS.ilog2())) as usize, (hash >> 32) as u16);
        let mut index = first;
        while slots[index].offset != 0 {
            let slot = slots[index];
            if slot.tag == tag && has_name(message, slot.offset.into(), name) {
                return Some(slot.offset);
            }
            index = (index + 1) % SLOTS;
            (index != (first + MAX_PROBES) % SLOTS).then_some(())?;
        }
        slots[index] = Slot { offset: reachable(offset)?, tag };
        used.push(index as u16);
        None
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.used.len()
    }

    /// Forgets all but the first `len` names.
    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        let Table { slots, used } = &mut *self.0;
        for &index in used.get(len..).unwrap_or_default() {
            slots[usize::from(index) % SLOTS] = Slot::default();
        }
        used.truncate(len);
    }
}

/// The offset, if a pointer can reach it.
#[inline]
pub(crate) fn reachable(offset: usize) -> Option<u16> {
    (offset <= MAX_OFFSET).then_some(offset as u16)
}

#[inline(never)]
fn has_name(message: &[u8], offset: usize, name: &[u8]) -> bool {
    let written = message.get(offset..offset + name.len());
    written.is_some_and(|written| short::equal(written, name))
        || has_compressed_name(message, offset, name) == Some(true)
}

fn has_compressed_name(message: &[u8], mut offset: usize, mut name: &[u8]) -> Option<bool> {
    while let Some(&len) = name.first() {
        let written = message.get(offset..)?;
        if *written.first()? >= (POINTER >> 8) as u8 {
            let target = usize::from(u16::from_be_bytes(*written.first_chunk()?) & !POINTER);
            offset = (target < offset).then_some(target)?;
            continue;
        }
        let label = name.split_off(..=usize::from(len))?;
        if !short::equal(written.get(..label.len())?, label) {
            return Some(false);
        }
        offset += label.len();
    }
    Some(true)
}

/// Every byte counts: the names of a reverse zone differ only deep inside.
#[inline(always)]
fn hash(name: &[u8]) -> u64 {
    let mix = |word: u64| word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    if let Some(last) = name.len().checked_sub(8) {
        let add = |hash: u64, at: usize| {
            let word = name[at.min(last)..].first_chunk().map_or(0, |&it| u64::from_le_bytes(it));
            mix(hash.rotate_left(32) ^ word)
        };
        // Three words hold most names. A loop over those would be mispredicted at its end.
        let (mut hash, mut at) = (add(add(add(0, 0), 8), 16), 24);
        while at < name.len() {
            (hash, at) = (add(hash, at), at + 8);
        }
        return hash;
    }
    mix(match (name.first_chunk(), name.last_chunk()) {
        (Some(&first), Some(&last)) => {
            u64::from(u32::from_le_bytes(first)) << 32 | u64::from(u32::from_le_bytes(last))
        }
        _ => name.get(1).map_or(0, |&letter| letter.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NameBuf;

    #[test]
    fn names_that_differ_in_one_byte_are_all_found_again() {
        for pattern in
            ["x", "xx.nl", "nameserver-x.kid.example.org", "1.0.0.0.0.0.0.0.0.x.8.b.d.ip6.arpa"]
        {
            for (at, _) in pattern.match_indices(char::is_alphanumeric) {
                let (mut compressor, mut message) = (Compressor::default(), vec![0; 12]);
                let names = ('a'..='z').map(|letter| {
                    let text = format!("{}{letter}{}", &pattern[..at], &pattern[at + 1..]);
                    let (name, offset) = (text.parse::<NameBuf>().unwrap(), message.len());
                    assert_eq!(compressor.find_or_add(&message, name.as_bytes(), offset), None);
                    message.extend(name.as_bytes());
                    (name, offset as u16)
                });
                for (name, offset) in Vec::from_iter(names) {
                    let found = compressor.find_or_add(&message, name.as_bytes(), message.len());
                    assert_eq!(found, Some(offset), "{name}");
                }
            }
        }
    }
}
