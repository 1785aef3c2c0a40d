//! Servers in one process, on the real zone manager and
//! store. A seed picks the operations, the faults and the order of all that is in flight.
//! `docs/architecture.md` says what is simulated, and what is not.

mod environment;
mod faults;
mod hosted;
mod invariants;
mod network;
mod operations;
mod plans;
mod primary_model;
mod recovery;
mod rollovers;
mod server;
mod source_folder;
mod undo;
mod validator;
mod world;
mod zones;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parking_lot::Mutex;
use rayon::ThreadPoolBuilder;

use crate::plans::Plans;
use crate::rollovers::Rollovers;
use crate::world::World;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// Some hours of four servers, with every kind of change and fault.
    #[default]
    Servers,
    /// Five years of one zone's keys.
    Rollovers,
    /// Plans on one server, with a view, a reverse zone and leases.
    Plans,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invariant {
    #[error("no acknowledged change is lost, and every served version is one that a source had")]
    NothingLost,
    #[error("a zone that reports ok is right, and one that is not right says so")]
    TruthfulState,
    #[error("once the faults stop, every server reaches its primary's digest in bounded time")]
    Convergence,
    #[error("a validator with caches never finds a signed zone bogus")]
    NeverBogus,
    #[error("each new version under a serial that we manage has a higher one")]
    SerialRises,
    #[error("every rollover ends once the faults do")]
    RolloversEnd,
    #[error("a plan changes nothing, and `apply` serves all that it has foretold, or nothing")]
    AsForetold,
    #[error("each view and each reverse zone is what its sources make it, by AXFR and by IXFR")]
    FollowsSources,
    #[error("nothing panics")]
    NoPanic,
}

/// A bug that is put in on purpose, to show that an invariant can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum PlantedFault {
    /// A disk reports syncs that it has not made.
    LyingDisk,
    /// A transfer counts as stored, and is not.
    DroppedCommit,
    /// A refresh that loses its reply never ends.
    HangingRefresh,
    /// A new ZSK is forced past the gate.
    HastyRollover,
    /// An edited file is served under its own serial, though that has not risen.
    UnraisedSerial,
    /// In the rollovers, the signer trusts its delay, and watches no server.
    UnwatchedSecondaries,
    /// In the rollovers, `ds-seen` is run before it is true.
    HastyOperator,
    /// In the rollovers, the parent never changes its DS set.
    DeafParent,
    /// In the plans, the files are reloaded without asking whether the plan is stale.
    UncheckedApply,
    /// In the plans, an edit of the view's file is never written.
    UnwrittenView,
}

#[derive(Debug, thiserror::Error)]
#[error("seed {seed} breaks \"{invariant}\": {what}")]
pub struct Violation {
    pub seed: u64,
    pub invariant: Invariant,
    pub what: String,
}

/// What clean runs came across.
#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    /// Stands for every step and every served version, in their order.
    pub trace: u64,
    /// How often each operation, fault, state and kind of transfer occurred.
    pub counts: BTreeMap<&'static str, u64>,
}

thread_local! {
    /// The zone manager catches panics, so they are noted as they happen.
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs the seeds on all cores, and gives the violations in the order of their seeds.
pub fn run(
    scenario: Scenario,
    seeds: Range<u64>,
    planted: Option<PlantedFault>,
) -> (Summary, Vec<Violation>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.set(Some(panic.to_string()));
            print(panic);
        }));
    });
    let (seeds, results) = (Mutex::new(seeds), Mutex::new((Summary::default(), Vec::new())));
    let work = || {
        while let Some(seed) = { seeds.lock().next() } {
            match run_seed(scenario, seed, planted) {
                Ok(summary) => results.lock().0.add(summary),
                Err(violation) => results.lock().1.push(violation),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            // In a pool of one thread, the manager's parallel work has a fixed order.
            let pool = ThreadPoolBuilder::new().num_threads(1).build().expect("a thread starts");
            scope.spawn(move || pool.install(work));
        }
    });
    let (summary, mut violations) = results.into_inner();
    violations.sort_by_key(|violation| violation.seed);
    (summary, violations)
}

fn run_seed(
    scenario: Scenario,
    seed: u64,
    planted: Option<PlantedFault>,
) -> Result<Summary, Violation> {
    fastrand::seed(seed);
    let result = panic::catch_unwind(AssertUnwindSafe(|| match scenario {
        Scenario::Servers => World::new(seed, planted).run(),
        Scenario::Rollovers => Rollovers::new(seed, planted).run(),
        Scenario::Plans => Plans::new(seed, planted).run(),
    }));
    match (PANIC.take(), result) {
        (None, Ok(result)) => result,
        (what, _) => {
            Err(Violation { seed, invariant: Invariant::NoPanic, what: what.unwrap_or_default() })
        }
    }
}

impl Summary {
    fn add(&mut self, other: Self) {
        self.trace = self.trace.wrapping_add(other.trace);
        for (what, count) in other.counts {
            *self.counts.entry(what).or_default() += count;
        }
    }
}
