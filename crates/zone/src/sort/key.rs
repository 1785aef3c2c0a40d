//! A short key that decides most comparisons in canonical order (RFC 4034 §6.1).

use arrayvec::ArrayVec;
use wire::{Label, Name};

/// The first bytes of a string that sorts as `name` does in canonical order.
#[inline]
pub fn sort_key(name: &Name, apex: &Name) -> Option<[u64; 2]> {
    let mut left = name.relative_to(apex)?.len();
    let mut labels = ArrayVec::<&Label, { Name::MAX_LABELS }>::new();
    for label in name.labels() {
        let Some(rest) = left.checked_sub(1 + label.len()) else { break };
        labels.push(label);
        left = rest;
    }
    let mut key = [0; 16];
    let mut len = 0;
    'key: for label in labels.iter().rev() {
        for &byte in label.iter().take(15usize.saturating_sub(len)) {
            key[len] = byte.to_ascii_lowercase().max(1);
            len += 1;
            // 0 ends a label here, so the key cannot tell 0 from 1, nor go on after either.
            if byte <= 1 {
                break 'key;
            }
        }
        len += 1;
    }
    let key = u128::from_be_bytes(key);
    Some([(key >> 64) as u64, key as u64])
}
