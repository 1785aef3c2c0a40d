//! Work on many files at once, in bounded memory.

use rayon::prelude::*;

/// Enough work to keep all cores busy, whose results still take only a few megabytes.
const WINDOW_ITEMS: usize = 2048;
const WINDOW_BYTES: u64 = 8 << 20;

/// Does `work` on all cores, and hands the results to `sink` in the order of `items`.
///
/// `weight` is an item's size in bytes. A heavy item is worked on alone, so that two large zones
/// are never in memory together; reading it uses all cores by itself.
pub fn in_order<'a, I: Sync, T: Send, E>(
    mut items: &'a [I],
    weight: impl Fn(&I) -> u64,
    work: impl Fn(&'a I) -> T + Sync,
    mut sink: impl FnMut(&'a I, T) -> Result<(), E>,
) -> Result<(), E> {
    while !items.is_empty() {
        let mut bytes = 0;
        let fitting = items.iter().take(WINDOW_ITEMS).take_while(|item| {
            bytes += weight(item);
            bytes <= WINDOW_BYTES
        });
        let window;
        (window, items) = items.split_at(fitting.count().max(1));
        let results: Vec<T> = window.par_iter().map(&work).collect();
        window.iter().zip(results).try_for_each(|(item, result)| sink(item, result))?;
    }
    Ok(())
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
            assert!(held_then <= WINDOW_BYTES || held_then == item);
            held.fetch_sub(item, SeqCst);
            seen.push(item);
            Ok::<(), ()>(())
        };
        in_order(&items, |&item| item, work, sink).unwrap();
        assert_eq!(seen, items);
    }
}
