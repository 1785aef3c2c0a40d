//! Remembers where a message holds which names (RFC 1035 §4.1.4).

use crate::short;

/// A table of labels, each keyed by its bytes and by where the rest of its name is.
///
/// Only identical bytes match, so compression never changes the letter case of a name.
/// It is made once and reused: writing a message allocates nothing.
pub struct Compressor {
    slots: Box<[Slot; SLOTS]>,
    /// The slots in use, oldest first, so that forgetting costs no more than remembering did.
    used: Vec<u16>,
}

const SLOTS: usize = 4096;
/// Labels come from customers, so a crowded run of slots costs compression and never time.
const MAX_PROBES: usize = 8;
/// A pointer has fourteen bits.
const MAX_OFFSET: usize = 0x3fff;
/// Stands for the root as the rest of a name. No name starts in the header.
pub(crate) const ROOT: u16 = 0;

#[derive(Clone, Copy, Default)]
struct Slot {
    offset: u16,
    parent: u16,
}

impl Default for Compressor {
    fn default() -> Self {
        Self { slots: Box::new([Slot::default(); SLOTS]), used: Vec::with_capacity(SLOTS) }
    }
}

impl Compressor {
    /// Where `message` has `label`, with its length byte, followed by the name at `parent`.
    #[inline(always)]
    pub(crate) fn find(&self, message: &[u8], label: &[u8], parent: u16) -> Option<u16> {
        for index in probes(label, parent) {
            let slot = self.slots[index];
            if slot.offset == 0 {
                break;
            }
            let start = usize::from(slot.offset);
            let written = message.get(start..start + label.len()).unwrap_or_default();
            if slot.parent == parent && short::equal(written, label) {
                return Some(slot.offset);
            }
        }
        None
    }

    /// Gives the offset back if a pointer can reach it.
    #[inline(always)]
    pub(crate) fn remember(&mut self, offset: usize, label: &[u8], parent: u16) -> Option<u16> {
        let offset = reachable(offset)?;
        if let Some(index) = probes(label, parent).find(|&index| self.slots[index].offset == 0) {
            self.slots[index] = Slot { offset, parent };
            self.used.push(index as u16);
        }
        Some(offset)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.used.len()
    }

    /// Forgets all but the first `len` labels.
    #[inline]
    pub(crate) fn truncate(&mut self, len: usize) {
        for index in self.used.drain(len..) {
            self.slots[usize::from(index) % SLOTS] = Slot::default();
        }
    }
}

/// The offset, if a pointer can reach it.
#[inline]
pub(crate) fn reachable(offset: usize) -> Option<u16> {
    (offset <= MAX_OFFSET).then_some(offset as u16)
}

#[inline(always)]
fn probes(label: &[u8], parent: u16) -> impl Iterator<Item = usize> + use<> {
    let sample = match (label.first_chunk(), label.last_chunk()) {
        (Some(&head), Some(&tail)) => {
            u64::from(u32::from_le_bytes(head)) | u64::from(u32::from_le_bytes(tail)) << 32
        }
        _ => label.last_chunk().map_or(0, |&tail| u16::from_le_bytes(tail).into()),
    };
    let mixed = (sample ^ u64::from(parent) << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let first = (mixed >> (u64::BITS - SLOTS.ilog2())) as usize;
    (first..first + MAX_PROBES).map(|index| index % SLOTS)
}
