//! Five years of one zone under changing key policies. The signer is the real zone manager and
//! store; its two secondaries, its parent and the resolvers' caches are models.

mod caches;
mod faults;
mod operations;
mod parent;
mod policy;
mod recovery;

use std::fmt::{Debug, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use fastrand::Rng;
use snapshot::ZoneVersion;
use wire::ZoneName;
use xxhash_rust::xxh3::Xxh3Default;
use zone_manager::{Task, ZoneManager};

use self::caches::Caches;
use self::faults::Fault;
use self::parent::Parent;
use self::policy::Policy;
use crate::environment::{Machine, START};
use crate::network::answer_at_apex;
use crate::world::Checked;
use crate::zones::Zone;
use crate::{Invariant, PlantedFault, Summary, Violation};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const DURATION: u64 = 5 * 365 * DAY + DAY;
/// Time passes in steps of at most this, so timers fire up to so much late.
const MAX_STEP: u64 = 12 * DAY;
/// With more tasks than this at one time, the signer is keeping itself busy for ever.
const MAX_TASKS_AT_ONCE: usize = 1000;

pub(crate) struct Rollovers {
    seed: u64,
    random: Rng,
    planted: Option<PlantedFault>,
    /// Seconds since the run began.
    now: u64,
    machine: Machine,
    /// Absent while the daemon is down.
    manager: Option<Arc<ZoneManager>>,
    policy: Policy,
    secondaries: [Secondary; 2],
    parent: Parent,
    caches: Caches,
    /// What afflicts the signer, and when that ends.
    fault: Option<(Fault, u64)>,
    has_faults: bool,
    /// The keys whose rollover has been ordered, and whether as an emergency.
    ordered: Vec<(u16, bool)>,
    /// The keys of an emergency order that has failed in a write, and may be stored all the same.
    possibly_compromised: Vec<u16>,
    trace: Xxh3Default,
    summary: Summary,
}

#[derive(Default)]
struct Secondary {
    copy: Option<ZoneVersion>,
    /// Until then it gets no transfer, and goes on answering resolvers.
    lags_until: u64,
    /// Whether the signer's questions reach it meanwhile.
    is_reachable: bool,
}

fn apex() -> &'static ZoneName {
    Zone::Signed.apex()
}

impl Rollovers {
    pub(crate) fn new(seed: u64, planted: Option<PlantedFault>) -> Self {
        let mut random = Rng::with_seed(seed);
        let (parent, policy) = (Parent::new(&mut random), Policy::first(&mut random));
        Self {
            seed,
            planted,
            now: 0,
            machine: Machine::default(),
            manager: None,
            policy,
            secondaries: Default::default(),
            parent,
            caches: Caches::default(),
            fault: None,
            has_faults: true,
            ordered: Vec::new(),
            possibly_compromised: Vec::new(),
            trace: Xxh3Default::new(),
            summary: Summary::default(),
            random,
        }
    }

    pub(crate) fn run(mut self) -> Checked<Summary> {
        self.write_zone();
        self.start()?;
        while self.now < DURATION {
            // Operations come in bursts, so that one rollover meets the next halfway.
            let longest = self.pick(&[HOUR, 2 * DAY, 2 * DAY, 20 * DAY, 200 * DAY]);
            let pause = self.random.u64(1..longest);
            self.wait(pause)?;
            if self.random.u8(..5) < 2 {
                self.inject_fault()?
            } else {
                self.operate()?
            }
            self.settle()?;
        }
        self.recover()?;
        Ok(Summary { trace: self.trace.finish(), ..self.summary })
    }

    fn wait(&mut self, seconds: u64) -> Checked {
        let end = self.now + seconds;
        while self.now < end {
            self.now = self.next_moment().min(end);
            self.machine.0.lock().now = self.now;
            self.caches.pass_to(self.now);
            self.end_fault_if_due()?;
            self.move_parent()?;
            self.settle()?;
        }
        Ok(())
    }

    /// Mostly the very second of the next step, so that one which comes too early is caught.
    fn next_moment(&mut self) -> u64 {
        let status = self.manager.as_ref().and_then(|it| it.zone_status(apex()).ok()?.keys);
        let skew = self.machine.0.lock().skew;
        let step = status
            .as_ref()
            .and_then(|it| u64::try_from(it.next_key_step_at?.0 - skew).ok()?.checked_sub(START));
        let is_waiting = status.is_some_and(|it| it.key_step_overdue_seconds.is_some());
        let longest =
            if is_waiting { self.pick(&[60, 6 * HOUR, 4 * DAY, 4 * DAY]) } else { MAX_STEP };
        let ends = self.secondaries.iter().map(|it| it.lags_until).chain(self.fault.map(|it| it.1));
        let events =
            step.filter(|_| !is_waiting).into_iter().chain(ends).chain(self.parent.next_change());
        events
            .filter(|&time| time > self.now)
            .fold(self.now + self.random.u64(longest / 2..=longest), u64::min)
    }

    /// Runs all that is due, and lets the secondaries and the resolvers see each version.
    fn settle(&mut self) -> Checked {
        for _ in 0..MAX_TASKS_AT_ONCE {
            self.spread()?;
            if self.machine.0.lock().disk.has_stopped() {
                self.crash()?;
            }
            let _span = tracing::info_span!(parent: None, "at", time = self.now).entered();
            match self.manager.as_ref().and_then(ZoneManager::next_task) {
                None => return Ok(()),
                Some(Task::Job(job)) => job.run(),
                Some(Task::Resolve(_) | Task::ScanCds(_)) => {
                    unreachable!("the zone has no ALIAS and no child")
                }
                Some(Task::Probe(mut probe)) => {
                    for question in &mut probe.questions {
                        match policy::server_at(question.peer.address) {
                            at @ 0..2 => {
                                let Secondary { copy, lags_until, is_reachable } =
                                    &self.secondaries[at];
                                if *is_reachable || *lags_until <= self.now {
                                    answer_at_apex(question, copy.as_ref());
                                }
                            }
                            at => self.parent.answer(at - 2, question, self.now),
                        }
                    }
                }
                Some(Task::Notify(_) | Task::Refresh(_)) => {
                    unreachable!("the config asks for neither")
                }
            }
        }
        Err(self.violation(Invariant::Convergence, "the signer never comes to rest"))
    }

    fn spread(&mut self) -> Checked {
        let served = self.manager.as_ref().and_then(|it| it.served(apex()));
        let transferred =
            self.manager.as_ref().and_then(|it| it.version_to_transfer(apex(), None).ok()?);
        let may_lag = self.has_faults && !self.is_emergency();
        for secondary in &mut self.secondaries {
            let digest = |it: &Option<ZoneVersion>| it.as_ref().map(|it| it.tally().digest);
            if transferred.is_none()
                || secondary.lags_until > self.now
                || digest(&secondary.copy) == digest(&transferred)
            {
                continue;
            }
            // One that has just stopped lagging catches up, or its signatures could expire.
            if may_lag && secondary.lags_until + MAX_STEP < self.now && self.random.u8(..8) == 0 {
                let longest = [HOUR, DAY, 10 * DAY][self.random.usize(..3)];
                (secondary.lags_until, secondary.is_reachable) =
                    (self.now + self.random.u64(1..longest), self.random.bool());
                *self.summary.counts.entry("fault: a secondary lags").or_default() += 1;
            } else {
                secondary.copy.clone_from(&transferred);
            }
        }
        let [first, second] = self.secondaries.each_ref().map(|it| it.copy.as_ref());
        let checked = self.caches.observe([served.as_ref(), first, second], &self.parent);
        checked.map_err(|what| self.violation(Invariant::NeverBogus, what))
    }

    /// An emergency waits for no server, so it is safe only while none lags.
    fn is_emergency(&self) -> bool {
        let ordered = self.ordered.iter().filter(|it| it.1).map(|it| &it.0);
        ordered.chain(&self.possibly_compromised).any(|&tag| self.caches.is_published(tag))
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())]
    }

    /// Counts an event, and adds it to the trace and to the log of a replay.
    fn record(&mut self, what: &'static str, detail: impl Debug + Hash) {
        tracing::info!(parent: None, "{:>9} s: {what} {detail:?}", self.now);
        (what, detail, self.now).hash(&mut self.trace);
        *self.summary.counts.entry(what).or_default() += 1;
    }

    fn violation(&self, invariant: Invariant, what: impl Display) -> Violation {
        Violation { seed: self.seed, invariant, what: format!("at {} s, {what}", self.now) }
    }
}
