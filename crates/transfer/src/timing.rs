//! How long a secondary waits (RFC 1034 §4.3.5, RFC 7314). All times are seconds.

use fastrand::Rng;
use wire::Soa;

/// Without an SOA to say better, the pause after a failure grows from a second to this.
const MAX_BLIND_PAUSE: u32 = 300;
/// RETRY doubles with each failure, up to this many times.
const MAX_DOUBLINGS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intervals {
    pub refresh: u32,
    pub retry: u32,
    /// How long the zone may be served from now.
    pub expire: u32,
}

impl Intervals {
    /// A primary that is itself a secondary says with `expire_option` how long its copy has left.
    /// Zero is taken as a second, so that no SOA makes us ask without pause.
    pub fn of(soa: &Soa<'_>, expire_option: Option<u32>) -> Self {
        Self {
            refresh: soa.refresh.max(1),
            retry: soa.retry.max(1),
            expire: soa.expire.min(expire_option.unwrap_or(u32::MAX)).max(1),
        }
    }

    /// Never later than halfway to expiry, so that a short EXPIRE loses no zone whose primary is up.
    pub fn until_refresh(&self, random: &mut Rng) -> u32 {
        jitter(self.refresh.min(self.expire / 2), random)
    }
}

/// The pause after `failures` rounds in a row have failed.
pub fn back_off(intervals: Option<Intervals>, failures: u32, random: &mut Rng) -> u32 {
    let doublings = failures.saturating_sub(1);
    let pause = match intervals {
        Some(Intervals { refresh, retry, .. }) => {
            retry.saturating_mul(1 << doublings.min(MAX_DOUBLINGS)).min(refresh.max(retry))
        }
        None => 2u32.saturating_pow(doublings).min(MAX_BLIND_PAUSE),
    };
    jitter(pause, random)
}

/// Takes off up to a fifth, so that zones that were loaded together drift apart.
fn jitter(interval: u32, random: &mut Rng) -> u32 {
    (interval - random.u32(0..=interval / 5)).max(1)
}
