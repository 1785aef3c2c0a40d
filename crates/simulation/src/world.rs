//! One run: the servers, the passing of time, and the order of all that they do.

use std::fmt::{Debug, Display};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use dnssec::{Role, Time, Timing};
use fastrand::Rng;
use store::Tuning;
use store::simulated::SimulatedDisk;
use xxhash_rust::xxh3::Xxh3Default;
use zone_manager::{Task, ZoneManager};

use crate::environment::START;
use crate::hosted::HostedModel;
use crate::invariants::Observations;
use crate::network::InFlight;
use crate::primary_model::ZoneModel;
use crate::server::{Host, Server};
use crate::source_folder::SourceFolder;
use crate::validator::Validator;
use crate::zones::Zone;
use crate::{Invariant, PlantedFault, Summary, Violation};

const ROUNDS: Range<usize> = 20..60;
/// Time passes in steps of at most this, so timers fire up to so much late.
pub(crate) const MAX_STEP: u64 = 600;
/// With more steps than this at one time, the servers are keeping each other busy for ever.
const MAX_STEPS_AT_ONCE: usize = 10_000;

pub(crate) type Checked<T = ()> = Result<T, Violation>;

pub(crate) struct World {
    seed: u64,
    pub(crate) random: Rng,
    pub(crate) planted: Option<PlantedFault>,
    /// Seconds since the run began.
    pub(crate) now: u64,
    pub(crate) tuning: Tuning,
    pub(crate) servers: [Server; 4],
    pub(crate) in_flight: Vec<(Host, InFlight)>,
    /// So many of a hundred messages are lost or cut.
    pub(crate) loss: u8,
    /// What the primary's zones must hold, in the order of [`Zone::WITH_FILES`].
    pub(crate) models: [ZoneModel; 4],
    pub(crate) folder: Option<SourceFolder>,
    pub(crate) hosted: HostedModel,
    pub(crate) last_value: u32,
    pub(crate) observations: Observations,
    pub(crate) validator: Validator,
    /// The primary's disk as [`PlantedFault::LyingDisk`] has really written it.
    pub(crate) written_disk: Option<SimulatedDisk>,
    trace: Xxh3Default,
    summary: Summary,
}

impl World {
    pub(crate) fn new(seed: u64, planted: Option<PlantedFault>) -> Self {
        let (mut random, mut servers) = (Rng::with_seed(seed), Host::ALL.map(Server::new));
        let Server { choices, machine, .. } = &mut servers[Host::Primary as usize];
        // The folder's zones make a run twice as long.
        (choices.keeps_file_serial, choices.has_folder) = (random.bool(), random.u8(..10) == 0);
        choices.never_raises_serial = planted == Some(PlantedFault::UnraisedSerial);
        let folder = choices.has_folder.then(|| SourceFolder::new(machine));
        let (signer, since) = (&servers[Host::Signer as usize], Time(START.cast_signed() - 86_400));
        let [ksk, _] = [Role::Ksk, Role::Zsk]
            .map(|role| signer.machine.add_key(role, Timing::active_from(since)));
        let primary = &servers[Host::Primary as usize].machine;
        Self {
            seed,
            planted,
            now: 0,
            tuning: if random.u8(..4) == 0 { Tuning::default() } else { Tuning::TINY },
            in_flight: Vec::new(),
            loss: 0,
            models: Zone::WITH_FILES.map(|zone| ZoneModel::new(zone, primary, &mut random)),
            folder,
            hosted: HostedModel::default(),
            last_value: 100,
            observations: Observations::default(),
            validator: Validator::new(ksk.dnskey.tag()),
            written_disk: None,
            trace: Xxh3Default::new(),
            summary: Summary::default(),
            servers,
            random,
        }
    }

    pub(crate) fn run(mut self) -> Checked<Summary> {
        Host::ALL.into_iter().try_for_each(|host| self.start(host))?;
        Zone::MEMBERS.into_iter().try_for_each(|zone| self.add_zone(zone))?;
        // Some runs are calm and get far; in others, one fault comes on top of another.
        let fault_share = self.random.u8(5..40);
        for _ in 0..self.random.usize(ROUNDS) {
            match self.random.u8(..100) {
                roll if roll < fault_share => self.inject_or_repair()?,
                85.. => {
                    let seconds = self.pause();
                    self.wait(seconds)?;
                }
                _ => self.operate()?,
            }
            // What is left in flight meets the next operation or fault halfway.
            for _ in 0..self.random.usize(..12) {
                self.step()?;
            }
        }
        self.recover()?;
        Ok(Summary { trace: self.trace.finish(), ..self.summary })
    }

    fn pause(&mut self) -> u64 {
        match self.random.u8(..100) {
            0 => 5 * 3600,
            1..6 => self.random.u64(3000..4500),
            6..30 => self.random.u64(100..900),
            _ => self.random.u64(1..20),
        }
    }

    pub(crate) fn wait(&mut self, seconds: u64) -> Checked {
        let end = self.now + seconds;
        while self.now < end {
            self.finish_work()?;
            let step =
                self.random.u64(1 + seconds.min(MAX_STEP) / 2..=MAX_STEP).min(end - self.now);
            self.now += step;
            self.servers.iter().for_each(|server| server.machine.0.lock().now = self.now);
            self.validator.pass(step, self.can_sign());
            Host::ALL.into_iter().try_for_each(|host| self.after_call(host))?;
        }
        Ok(())
    }

    pub(crate) fn finish_work(&mut self) -> Checked {
        for _ in 0..MAX_STEPS_AT_ONCE {
            if !self.step()? {
                return Ok(());
            }
        }
        Err(self.violation(Invariant::Convergence, "the servers never come to rest"))
    }

    /// Takes one task a step further, and tells whether there was any.
    fn step(&mut self) -> Checked<bool> {
        if self.in_flight.is_empty() {
            return Ok(false);
        }
        let (host, task) = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
        let _span = self.span(host);
        let is_refresh = matches!(task, InFlight::Refresh(..));
        let snapshot = self.manager(host).map(|manager| manager.snapshot().load_full());
        let rest = self.advance(host, task)?;
        let has_ended_refresh = is_refresh && rest.is_none();
        self.in_flight.extend(rest.map(|rest| (host, rest)));
        let Some((manager, snapshot)) = self.take_tasks(host)?.zip(snapshot) else {
            return Ok(true);
        };
        // Most steps are a timer's check that finds nothing to do.
        if has_ended_refresh || !Arc::ptr_eq(&snapshot, &manager.snapshot().load()) {
            self.observe(host, &manager)?;
        }
        Ok(true)
    }

    /// Follows each call into a daemon: it may have died in it, or have new work and new answers.
    pub(crate) fn after_call(&mut self, host: Host) -> Checked {
        self.take_tasks(host)?.map_or(Ok(()), |manager| self.observe(host, &manager))
    }

    /// Gives the daemon, if it still runs.
    pub(crate) fn take_tasks(&mut self, host: Host) -> Checked<Option<Arc<ZoneManager>>> {
        let Some(manager) = self.manager(host) else { return Ok(None) };
        if self.server(host).machine.0.lock().disk.has_stopped() {
            return self.crash(host).map(|()| None);
        }
        let _span = self.span(host);
        let tasks = std::iter::from_fn(|| manager.next_task()).map(|task| match task {
            Task::Refresh(refresh) => InFlight::refresh(refresh),
            Task::Notify(notification) => InFlight::Notify(notification),
            Task::Probe(probe) => InFlight::Probe(probe),
            Task::Resolve(_) | Task::ScanCds(_) => {
                unreachable!("no zone has an ALIAS or follows a CDS")
            }
            Task::Job(job) => InFlight::Job(job),
        });
        self.in_flight.extend(tasks.map(|task| (host, task)));
        Ok(Some(manager))
    }

    fn can_sign(&self) -> bool {
        let signer = &self.servers[Host::Signer as usize];
        let machine = signer.machine.0.lock();
        signer.manager.is_some() && machine.key_fault.is_none() && !machine.disk.has_fault()
    }

    pub(crate) fn server(&mut self, host: Host) -> &mut Server {
        &mut self.servers[host as usize]
    }

    pub(crate) fn manager(&self, host: Host) -> Option<Arc<ZoneManager>> {
        self.servers[host as usize].manager.clone()
    }

    pub(crate) fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())]
    }

    /// Puts the host and the time before the daemon's own log lines.
    pub(crate) fn span(&self, host: Host) -> tracing::span::EnteredSpan {
        tracing::info_span!(parent: None, "at", time = self.now, ?host).entered()
    }

    /// Counts an event, and adds it to the trace and to the log of a replay.
    pub(crate) fn record(&mut self, what: &'static str, detail: impl Debug + Hash) {
        tracing::info!(parent: None, "{:>6} s: {what} {detail:?}", self.now);
        (what, detail).hash(&mut self.trace);
        *self.summary.counts.entry(what).or_default() += 1;
    }

    pub(crate) fn violation(&self, invariant: Invariant, what: impl Display) -> Violation {
        Violation { seed: self.seed, invariant, what: format!("at {} s, {what}", self.now) }
    }
}
