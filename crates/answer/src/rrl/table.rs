//! A fixed table of token buckets, each one atomic word.
//!
//! A bucket holds the time at which its responses would all have been due at the allowed rate (the
//! generic cell rate algorithm). A stream may run one second ahead. Once it is limited it may not
//! run ahead at all, so a flood makes up for its first burst and gets `rate` a second however short
//! it is. The limiting ends when the stream has fallen a second behind.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// With [`WAYS`], 131,072 buckets in 1 MiB. Only streams near the rate need to keep theirs, and at
/// the default rate that many of them are 26 million responses a second.
const SETS: usize = 1 << 15;
const WAYS: usize = 4;

/// Times count in ticks of 16 ns and wrap round after five hours. A bucket matters for two seconds.
const TICK_SHIFT: u32 = 4;
const SECOND: i64 = 1_000_000_000 >> TICK_SHIFT;
const TIME_BITS: u32 = 40;
const TIME: u64 = (1 << TIME_BITS) - 1;
const LIMITED: u64 = 1 << TIME_BITS;
/// The high bits of the stream's hash. The low ones choose the set.
const TAG: u64 = !(LIMITED | TIME);

#[derive(Default)]
#[repr(align(32))]
struct Set([AtomicU64; WAYS]);

pub(super) struct Table {
    sets: Vec<Set>,
    /// The time between two responses at the allowed rate, in ticks.
    interval: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Charge {
    Allowed,
    FirstRefusal,
    Refusal,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    is_limited: bool,
    /// How far ahead of now the stream has run.
    lead: i64,
}

impl Table {
    pub(super) fn new(rate: u32) -> Self {
        let sets = std::iter::repeat_with(Set::default).take(SETS).collect();
        Self { sets, interval: SECOND / i64::from(rate.max(1)) }
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u64) {
        sys::prefetch(&self.sets[hash as usize % SETS]);
    }

    #[inline]
    pub(super) fn charge(&self, hash: u64, now: Duration) -> Charge {
        let now = ticks(now);
        loop {
            let (slot, old, bucket) = self.find(hash, now);
            let (charge, Bucket { is_limited, lead }) = match bucket {
                // A refusal writes nothing, so a flood does not pass a cache line among cores.
                Bucket { is_limited: true, lead: 1.. } => return Charge::Refusal,
                Bucket { is_limited: false, lead } if lead + self.interval > SECOND => {
                    (Charge::FirstRefusal, Bucket { is_limited: true, lead })
                }
                _ => (Charge::Allowed, Bucket { lead: bucket.lead + self.interval, ..bucket }),
            };
            let time = now.wrapping_add_signed(lead) & TIME;
            let new = hash & TAG | (u64::from(is_limited) * LIMITED) | time;
            if slot.compare_exchange_weak(old, new, Relaxed, Relaxed).is_ok() {
                return charge;
            }
        }
    }

    pub(super) fn is_limiting(&self, hash: u64, now: Duration) -> bool {
        self.find(hash, ticks(now)).2.is_limited
    }

    /// Empties the buckets that no longer matter, before the clock comes round to them again.
    pub(super) fn sweep(&self, now: Duration) {
        let before = ticks(now).wrapping_sub(SECOND as u64);
        for slot in self.sets.iter().flat_map(|set| &set.0) {
            let word = slot.load(Relaxed);
            if word != 0 && lead(word, before) < 0 {
                // If this fails, the bucket is in use again.
                let _ = slot.compare_exchange(word, 0, Relaxed, Relaxed);
            }
        }
    }

    /// The stream's slot, its word and its bucket. A new stream takes the slot that matters least
    /// and starts afresh: a crowd can make the table forget a stream, but never limit one.
    #[inline]
    fn find(&self, hash: u64, now: u64) -> (&AtomicU64, u64, Bucket) {
        let slots = &self.sets[hash as usize % SETS].0;
        let words = slots.each_ref().map(|slot| slot.load(Relaxed));
        if let Some(way) = words.iter().position(|word| (word ^ hash) & TAG == 0) {
            return (&slots[way], words[way], Bucket::of(words[way], now));
        }
        let bucket = |&way: &usize| Bucket::of(words[way], now);
        let free = (0..WAYS).find(|way| bucket(way) == Bucket::default());
        let way = free.or_else(|| (0..WAYS).min_by_key(bucket)).unwrap_or(0);
        (&slots[way], words[way], Bucket::default())
    }
}

impl Bucket {
    #[inline]
    fn of(word: u64, now: u64) -> Self {
        let (is_limited, lead) = (word & LIMITED != 0, lead(word, now));
        // Workers' clocks differ by the length of a batch, so a lead may be somewhat over a second.
        let least = if is_limited { 1 - SECOND } else { 0 };
        let is_live = word != 0 && (least..2 * SECOND).contains(&lead);
        if is_live { Self { is_limited, lead } } else { Self::default() }
    }
}

#[inline]
fn lead(word: u64, now: u64) -> i64 {
    let unused_bits = u64::BITS - TIME_BITS;
    (word.wrapping_sub(now) << unused_bits).cast_signed() >> unused_bits
}

#[inline]
fn ticks(time: Duration) -> u64 {
    time.as_nanos() as u64 >> TICK_SHIFT
}
