//! How much heap all work on zones may take together, and who has how much of it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use crate::Error;
use crate::spill_file::SpillFile;

/// About what one thread works on at a time.
const PART_LEN: u64 = 1 << 20;
/// The program, and the fewest parts that are under way, take so many parts of any budget.
const FIXED_PARTS: u64 = 8;
/// One part in so many of a budget is for further parts, and for the allocator's waste.
const BUFFER_SHARE: u64 = 8;

/// What does not get its share goes to a spill file, so nobody ever waits for memory.
pub struct Budget {
    limit: AtomicU64,
    reserved: AtomicU64,
    pub(crate) spilled: AtomicU64,
    folder: RwLock<PathBuf>,
}

pub(crate) static OF_PROCESS: Budget = Budget::unlimited();

impl Budget {
    /// The least that a user may ask for.
    pub const MIN: u64 = 32 * PART_LEN;

    const fn unlimited() -> Self {
        Self {
            limit: AtomicU64::new(u64::MAX),
            reserved: AtomicU64::new(0),
            spilled: AtomicU64::new(0),
            folder: RwLock::new(PathBuf::new()),
        }
    }

    /// Like the heap itself, it belongs to the process. It has no limit until one is set.
    pub fn of_process() -> &'static Self {
        &OF_PROCESS
    }

    /// For tests. Below [`Budget::MIN`] all thresholds shrink with the limit, so that a small zone
    /// takes the paths of a huge one.
    pub fn leaked(limit: u64) -> &'static Self {
        let budget = Box::leak(Box::new(Self::unlimited()));
        budget.set(limit, &std::env::temp_dir());
        budget
    }

    /// Work that is under way follows the new limit when it next asks for memory.
    pub fn set(&self, limit: u64, spill_folder: &Path) {
        self.limit.store(limit, Relaxed);
        *self.folder.write() = spill_folder.into();
    }

    pub fn raise_to(&self, limit: u64) {
        self.limit.fetch_max(limit, Relaxed);
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// The size of all spill files.
    pub fn spilled_bytes(&self) -> u64 {
        self.spilled.load(Relaxed)
    }

    /// The size of a part of the work. What is no larger than this is never counted or spilled.
    #[inline]
    pub fn part_len(&self) -> u64 {
        PART_LEN.min(self.limit() / (Self::MIN / PART_LEN))
    }

    /// How many parts may be under way at once, if the threads could use `wanted`.
    pub fn parts_at_once(&self, wanted: usize) -> usize {
        // A part has an input and an output.
        let fitting = self.limit() / BUFFER_SHARE / (2 * self.part_len());
        wanted.min(fitting.max(4) as usize)
    }

    /// How much of a budget of `limit` can be reserved.
    pub fn reservable(limit: u64) -> u64 {
        let fixed = (FIXED_PARTS * PART_LEN).min(limit / (Self::MIN / PART_LEN / FIXED_PARTS));
        limit - limit / BUFFER_SHARE - fixed
    }

    /// The least budget of which `bytes` can be reserved.
    pub fn limit_for(bytes: u64) -> u64 {
        ((bytes + FIXED_PARTS * PART_LEN).div_ceil(BUFFER_SHARE - 1) * BUFFER_SHARE).max(Self::MIN)
    }

    pub fn reservation(&'static self) -> Reservation {
        Reservation { budget: self, bytes: 0 }
    }

    /// Reserves `wanted`, or what is left, for work that can be done in several passes. So that
    /// those stay few, it borrows from the buffers if nothing is left.
    pub fn reserve_up_to(&'static self, wanted: u64) -> (Reservation, u64) {
        let limit = self.limit();
        let left = Self::reservable(limit).saturating_sub(self.reserved.load(Relaxed));
        let (mut reservation, bytes) =
            (self.reservation(), wanted.min(left.max(limit / BUFFER_SHARE / 2)));
        reservation.resize(bytes);
        self.trim_if_short();
        (reservation, bytes)
    }

    /// Call it after freeing much. The allocator keeps what is freed between live blocks, and may
    /// take the next large block from elsewhere, so that both are resident.
    pub fn trim_if_short(&self) {
        if self.spilled_bytes() > 0 || self.reserved.load(Relaxed) > self.limit() / 2 {
            sys::trim_heap();
        }
    }

    /// Fails if no spill file can be made.
    pub fn check_folder(&'static self) -> Result<(), Error> {
        SpillFile::create(self).map(drop)
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.folder.read().clone()
    }
}

/// A share of a budget, which is given back on drop.
pub struct Reservation {
    budget: &'static Budget,
    bytes: u64,
}

impl Reservation {
    #[inline]
    pub fn budget(&self) -> &'static Budget {
        self.budget
    }

    /// Grows to `bytes` only if `headroom` more would still be left. Shrinking always succeeds.
    #[must_use]
    pub fn try_resize(&mut self, bytes: u64, headroom: u64) -> bool {
        let more = self.counted(bytes).saturating_sub(self.bytes);
        if more == 0 {
            self.resize(bytes);
            return true;
        }
        let room = Budget::reservable(self.budget.limit()).saturating_sub(headroom);
        let grown = |reserved: u64| Some(reserved + more).filter(|&sum| sum <= room);
        let has_grown = self.budget.reserved.try_update(Relaxed, Relaxed, grown).is_ok();
        self.bytes += if has_grown { more } else { 0 };
        has_grown
    }

    /// For what cannot be spilled. It is granted whatever others hold, who then spill sooner.
    /// The error names a budget in which it could grow to `likely_most`.
    pub fn require(&mut self, bytes: u64, likely_most: u64) -> Result<(), Error> {
        let limit = self.budget.limit();
        if bytes > Budget::reservable(limit) {
            return Err(Error::TooSmall {
                limit,
                needed: Budget::limit_for(bytes.max(likely_most)),
            });
        }
        self.resize(bytes);
        Ok(())
    }

    /// Takes account of memory that is in use already.
    #[inline]
    pub fn resize(&mut self, bytes: u64) {
        let bytes = self.counted(bytes);
        if bytes != self.bytes {
            self.budget.reserved.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    #[inline]
    fn counted(&self, bytes: u64) -> u64 {
        if bytes <= self.budget.part_len() { 0 } else { bytes }
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn reservations_share_one_limit() {
        let budget = Budget::leaked(64 * MIB);
        let [mut first, mut second] = [(); 2].map(|()| budget.reservation());
        assert!(first.try_resize(40 * MIB, 0));
        assert!(!second.try_resize(9 * MIB, 0) && !second.try_resize(8 * MIB, 1));
        assert!(second.try_resize(8 * MIB, 0));
        assert!(budget.reservation().try_resize(MIB, 0), "a small zone never spills");
        drop(first);
        assert!(second.try_resize(48 * MIB, 0));
    }

    #[test]
    fn the_budget_that_an_error_asks_for_is_enough() {
        for bytes in [21 * MIB, 100 * MIB + 1, 7 << 30] {
            let refused = Budget::leaked(Budget::MIN).reservation().require(bytes, 0);
            let Err(Error::TooSmall { needed, .. }) = refused else { panic!("{bytes} fitted") };
            assert!(Budget::leaked(needed).reservation().require(bytes, 0).is_ok());
            assert!(Budget::leaked(needed - 16).reservation().require(bytes, 0).is_err());
        }
    }
}
