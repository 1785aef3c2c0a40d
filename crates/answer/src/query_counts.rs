//! One zone's count of queries by rcode.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wire::Rcode;

/// All that an answer from a zone can have. YXDOMAIN is for a DNAME (RFC 6672 §2.2).
const RCODES: [Rcode; 5] =
    [Rcode::NOERROR, Rcode::NXDOMAIN, Rcode::SERVFAIL, Rcode::REFUSED, Rcode::YXDOMAIN];

/// All workers share these counters, which is why not every zone has them.
#[derive(Default)]
pub struct QueryCounts([AtomicU64; RCODES.len()]);

impl QueryCounts {
    #[inline]
    pub fn add(&self, rcode: Rcode) {
        if let Some(at) = RCODES.iter().position(|&known| known == rcode) {
            self.0[at].fetch_add(1, Relaxed);
        }
    }

    pub fn by_rcode(&self) -> impl Iterator<Item = (Rcode, u64)> {
        RCODES.into_iter().zip(&self.0).map(|(rcode, count)| (rcode, count.load(Relaxed)))
    }

    pub fn total(&self) -> u64 {
        self.by_rcode().map(|(_, count)| count).sum()
    }
}
