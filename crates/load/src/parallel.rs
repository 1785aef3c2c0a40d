//! Parallel work on many files, with results in order and in bounded memory.

use rayon::prelude::*;

/// Enough work to keep all cores busy. The results of two windows still take only a few megabytes.
const WINDOW_ITEMS: usize = 1024;
const WINDOW_BYTES: u64 = 4 << 20;

/// Does `work` on all cores, and meanwhile hands the results to `sink` in the order of `items`.
///
/// `weight` is an item's size in bytes. A heavy item is worked on alone, so that two large zones
/// are never in memory together; reading it uses all cores by itself.
pub fn in_order<'a, I: Sync, T: Send, E>(
    mut items: &'a [I],
    weight: impl Fn(&I) -> u64,
    work: impl Fn(&'a I) -> T + Sync,
    mut sink: impl FnMut(&'a I, T) -> Result<(), E>,
) -> Result<(), E> {
    let mut drain = |done: &mut Vec<(&'a I, T)>| {
        done.drain(..).try_for_each(|(item, result)| sink(item, result))
    };
    let mut done = Vec::new();
    while !items.is_empty() {
        let mut bytes = 0;
        let fitting = items.iter().take(WINDOW_ITEMS).take_while(|item| {
            bytes += weight(item);
            bytes <= WINDOW_BYTES
        });
        let fitting = fitting.count();
        if fitting == 0 {
            drain(&mut done)?;
        }
        let window = items.split_off(..fitting.max(1)).unwrap_or_default();
        let mut next = Vec::new();
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| next = window.par_iter().map(|item| (item, work(item))).collect());
            drain(&mut done)
        })?;
        done = next;
        if fitting == 0 {
            drain(&mut done)?;
        }
    }
    drain(&mut done)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[test]
    fn results_keep_their_order_and_a_heavy_item_is_alone() {
        let items: Vec<u64> = (0..5000).map(|n| if n % 700 == 1 { 1 << 30 } else { n }).collect();
        let (held, mut seen) = (AtomicU64::new(0), Vec::new());
        let work = |&item: &u64| (item, held.fetch_add(item, SeqCst) + item);
        let sink = |_, (item, held_then)| {
            assert!(held_then <= 2 * WINDOW_BYTES || held_then == item);
            held.fetch_sub(item, SeqCst);
            seen.push(item);
            Ok::<(), ()>(())
        };
        in_order(&items, |&item| item, work, sink).unwrap();
        assert_eq!(seen, items);
    }
}
