//! Long work on a zone: its budget, how far it is, and a way to interrupt it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytesize::ByteSize;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::Serialize;

use crate::memory::OF_PROCESS;
use crate::{Budget, Error};

/// Several parts for each thread even out their speeds.
const PARTS_PER_THREAD: usize = 8;
/// Work of so few parts ends before anybody could see it.
const FEW_PARTS: usize = 4;

pub struct Build {
    budget: &'static Budget,
    /// The steps that are under way, the innermost last. Absent if nobody looks.
    steps: Option<Mutex<Vec<Arc<Counter>>>>,
    is_interrupted: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
pub enum Phase {
    Reading,
    Receiving,
    Sorting,
    Checking,
    Signing,
    Verifying,
    Compiling,
    Writing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Progress {
    pub phase: Phase,
    /// Of this phase, if its end is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// How much has been read or received.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

struct Counter {
    phase: Phase,
    done: AtomicU64,
    total: Option<u64>,
}

/// One phase of a build, which ends on drop.
pub struct Step<'a> {
    build: &'a Build,
    counter: Option<Arc<Counter>>,
}

impl Build {
    pub fn new(budget: &'static Budget) -> Self {
        Self { budget, steps: Some(Mutex::default()), is_interrupted: AtomicBool::new(false) }
    }

    /// For work that nobody watches or interrupts. It has the process's budget.
    #[inline]
    pub fn unwatched() -> &'static Self {
        static UNWATCHED: Build =
            Build { budget: &OF_PROCESS, steps: None, is_interrupted: AtomicBool::new(false) };
        &UNWATCHED
    }

    #[inline]
    pub fn budget(&self) -> &'static Budget {
        self.budget
    }

    pub fn interrupt(&self) {
        self.is_interrupted.store(self.steps.is_some(), Relaxed);
    }

    #[inline]
    pub fn ensure_not_interrupted(&self) -> Result<(), Error> {
        if self.is_interrupted.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn progress(&self) -> Option<Progress> {
        let steps = self.steps.as_ref()?.lock();
        let Counter { phase, done, total } = &**steps.last()?;
        let done = done.load(Relaxed);
        Some(Progress {
            phase: *phase,
            percent: total.map(|total| (done.min(total) * 100 / total.max(1)) as u8),
            bytes: matches!(phase, Phase::Reading | Phase::Receiving).then_some(done),
        })
    }

    /// Reading and receiving count bytes. Other phases may count anything.
    pub fn step(&self, phase: Phase, total: Option<u64>) -> Step<'_> {
        let counter = self.steps.as_ref().map(|steps| {
            let counter = Arc::new(Counter { phase, done: AtomicU64::new(0), total });
            steps.lock().push(counter.clone());
            counter
        });
        Step { build: self, counter }
    }

    /// A step whose calls of [`Step::in_order`] have so many parts in all.
    #[inline]
    pub fn step_of(&self, phase: Phase, parts: usize) -> Step<'_> {
        match parts > FEW_PARTS {
            true => self.step(phase, Some(parts as u64)),
            false => Step { build: self, counter: None },
        }
    }
}

impl Step<'_> {
    #[inline]
    pub fn advance(&self, more: u64) {
        if let Some(counter) = &self.counter {
            counter.done.fetch_add(more, Relaxed);
        }
    }

    /// Runs `work` on each of `count` parts on all cores, and gives the results to `take` in order.
    /// `take` leaves each result empty, for its memory to be used again.
    ///
    /// It takes `per_part_len` results to fill [`Budget::part_len`]. A single part stays on this
    /// thread, so that a small zone never waits for a large one.
    pub fn in_order<T: Default + Send, E: From<Error> + Send>(
        &self,
        count: usize,
        per_part_len: usize,
        work: impl Fn(usize, &mut T) + Sync,
        mut take: impl FnMut(&mut T) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let build = self.build;
        let work = |index: usize, result: &mut T| {
            build.ensure_not_interrupted()?;
            work(index, result);
            self.advance(1);
            Ok::<(), Error>(())
        };
        if count <= 1 {
            let mut only = T::default();
            return (0..count).try_for_each(|index| {
                work(index, &mut only)?;
                take(&mut only)
            });
        }
        let wanted = PARTS_PER_THREAD * rayon::current_num_threads();
        let batch_len = build.budget.parts_at_once(wanted) * per_part_len;
        let (mut done, mut next) = (Vec::new(), Vec::new());
        for first in (0..count + batch_len).step_by(batch_len) {
            next.resize_with(batch_len.min(count.saturating_sub(first)), T::default);
            let results = next.par_iter_mut().with_max_len(1).enumerate();
            let (taken, worked) = rayon::join(
                || done.iter_mut().try_for_each(&mut take),
                || results.try_for_each(|(index, result)| work(first + index, result)),
            );
            taken?;
            worked?;
            std::mem::swap(&mut done, &mut next);
        }
        Ok(())
    }
}

impl Drop for Step<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some((ours, steps)) = self.counter.as_ref().zip(self.build.steps.as_ref()) {
            steps.lock().retain(|counter| !Arc::ptr_eq(counter, ours));
        }
    }
}

impl From<Phase> for &'static str {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Reading => "reading",
            Phase::Receiving => "receiving",
            Phase::Sorting => "sorting",
            Phase::Checking => "checking",
            Phase::Signing => "signing",
            Phase::Verifying => "verifying",
            Phase::Compiling => "compiling",
            Phase::Writing => "writing",
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.phase.into())?;
        match (self.percent, self.bytes) {
            (Some(percent), _) => write!(f, " {percent}%"),
            (None, Some(bytes)) => write!(f, " {}", ByteSize(bytes)),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_step_shows() {
        let build = Build::new(Budget::of_process());
        let shown = || build.progress().map(|progress| progress.to_string());
        let reading = build.step(Phase::Reading, None);
        reading.advance(2048);
        let sorting = build.step_of(Phase::Sorting, 50);
        sorting.advance(10);
        assert_eq!(shown().unwrap(), "sorting 20%");
        drop(sorting);
        assert_eq!(shown().unwrap(), "reading 2.0 KiB");
        drop(reading);
        assert_eq!(shown(), None);
    }

    #[test]
    fn results_come_in_order_and_none_comes_half_made_after_an_interrupt() {
        for interrupt_at in [500, 1000] {
            let (build, mut seen) = (Build::new(Budget::leaked(Budget::MIN)), Vec::new());
            let work = |index, result: &mut Option<usize>| {
                (index == interrupt_at).then(|| build.interrupt());
                *result = Some(index);
            };
            let ended = build.step_of(Phase::Checking, 1000).in_order(1000, 1, work, |result| {
                seen.push(result.take().unwrap());
                Ok::<(), Error>(())
            });
            assert_eq!(ended.is_ok(), interrupt_at == 1000);
            assert!(
                seen.len().abs_diff(interrupt_at) <= 8 && seen.iter().copied().eq(0..seen.len())
            );
        }
    }
}
