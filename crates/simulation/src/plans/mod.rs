//! An operator who plans and applies edits, among leases, crashes and a failing disk.

mod secondary;
mod served;
mod sources;

use std::fmt::{Debug, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dnssec::{Time, Verifier};
use fastrand::Rng;
use store::simulated::Fault;
use store::{Store, Tuning};
use transfer::update::Update;
use wire::{Class, Compressor, Header, Message, NameBuf, Owner, Question, Rtype, Section, Writer};
use xxhash_rust::xxh3::Xxh3Default;
use zone_manager::UpdateKey;
use zone_manager::{ChangePlan, Clock, Task, UpdateRequest, ZoneManager};

use self::secondary::Secondary;
use self::served::{Served, in_view, lines, names};
use self::sources::{FORWARD, Sources, random_host};
use crate::environment::Machine;
use crate::world::Checked;
use crate::{Invariant, PlantedFault, Summary, Violation};

const ROUNDS: usize = 30;

pub(crate) struct Plans {
    seed: u64,
    random: Rng,
    planted: Option<PlantedFault>,
    machine: Machine,
    /// Those of the last plan that was applied.
    live: Sources,
    secondary: Secondary,
    trace: Xxh3Default,
    summary: Summary,
}

impl Plans {
    pub(crate) fn new(seed: u64, planted: Option<PlantedFault>) -> Self {
        let mut random = Rng::with_seed(seed);
        let (live, (machine, secondary, summary)) = (Sources::new(&mut random), Default::default());
        Self { seed, random, planted, machine, live, secondary, trace: Xxh3Default::new(), summary }
    }

    pub(crate) fn run(mut self) -> Checked<Summary> {
        self.write(&self.live);
        let mut manager = self.start(self.open_store()?)?;
        for _ in 0..ROUNDS {
            // Now and then, signatures come up for renewal.
            self.machine.0.lock().now += [1, 60, 60, 3 * 86_400][self.random.usize(..4)];
            self.lease(&manager)?;
            manager = self.plan_and_apply(manager)?;
            self.check(&manager)?;
        }
        Ok(Summary { trace: self.trace.finish(), ..self.summary })
    }

    fn plan_and_apply(&mut self, manager: Arc<ZoneManager>) -> Checked<Arc<ZoneManager>> {
        let mut edited = self.live.clone();
        for _ in 0..self.random.u8(1..4) {
            let what = edited.edit(&mut self.random);
            self.record(what, ());
        }
        self.write(&edited);
        let served = Served::of(&manager);
        let plan = manager
            .plan_config(edited.config())
            .map_err(|it| self.violation(Invariant::AsForetold, it))?;
        if Served::of(&manager) != served {
            return Err(self.violation(Invariant::AsForetold, "a plan has changed what is served"));
        }
        let is_disturbed = self.random.u8(..3) == 0;
        if is_disturbed {
            self.lease(&manager)?;
        }
        let (before, disk) = (Served::of(&manager), self.machine.0.lock().disk.clone());
        let has_fault = self.random.u8(..4) == 0;
        if has_fault {
            disk.inject(
                self.random.usize(..4),
                [Fault::Stop, Fault::Errors(1), Fault::Full][self.random.usize(..3)],
            );
        }
        let result = match self.planted {
            Some(PlantedFault::UncheckedApply) => {
                manager.reconfigure(edited.config());
                manager.reload(&[], false);
                Ok(())
            }
            _ => manager.apply_plan(&plan.id, edited.config()).map(drop),
        };
        let after = Served::of(&manager);
        let (what, is_right) = match &result {
            Ok(()) => ("apply", plan.errors == 0 && before.leads_to(&plan, &after)),
            Err(_) if plan.errors > 0 => ("apply, refused for a conflict", after == before),
            Err(_) if has_fault => ("apply, failed", after == before),
            Err(_) => ("apply, refused as stale", after == before && is_disturbed),
        };
        self.record(what, &after);
        if !is_right {
            let what = format!("`{what}` gives {result:?}, and leads from {before:?} to {after:?}");
            return Err(self.violation(Invariant::AsForetold, what));
        }
        if result.is_ok() {
            self.live = edited.clone();
        }
        if disk.has_stopped() || self.random.u8(..8) == 0 {
            drop(manager);
            return self.crash(&plan, &after, edited);
        }
        disk.repair();
        self.write(&self.live);
        Ok(manager)
    }

    /// A failed `apply` may have reached the disk, but only whole.
    fn crash(
        &mut self,
        plan: &ChangePlan,
        served: &Served,
        edited: Sources,
    ) -> Checked<Arc<ZoneManager>> {
        self.record("fault: power cut", ());
        let disk = self.machine.0.lock().disk.after_power_cut(&mut self.random);
        self.machine.0.lock().disk = disk;
        let (store, mut stored) = (self.open_store()?, served.clone());
        for name in &names()[..2] {
            let version = store.get(name).and_then(|entry| entry.version);
            stored.zones.insert(name.to_string(), version.as_ref().map(lines).unwrap_or_default());
        }
        if stored != *served {
            if !served.zones_lead_to(plan, &stored, &names()[..2]) {
                let what = format!("a crash leads from {served:?} to {stored:?}");
                return Err(self.violation(Invariant::AsForetold, what));
            }
            self.live = edited;
        }
        self.write(&self.live);
        self.start(store)
    }

    fn lease(&mut self, manager: &Arc<ZoneManager>) -> Checked {
        let (label, host) = random_host(&mut self.random);
        let key = manager
            .config()
            .keys
            .values()
            .next()
            .map(|key| UpdateKey::Tsig((**key).clone().into()));
        let request =
            UpdateRequest { update: lease(label, host), address: [10, 0, 0, 1].into(), key };
        let result = manager.update(&names()[0], &[request]).remove(0);
        self.record("UPDATE", (label, host));
        result.map_err(|error| self.violation(Invariant::NothingLost, format!("{error:?}")))?;
        self.check(manager)
    }

    fn check(&mut self, manager: &Arc<ZoneManager>) -> Checked {
        while let Some(task) = manager.next_task() {
            if let Task::Job(job) = task {
                job.run();
            }
        }
        if let Some(fault) = Served::of(manager).fault(&self.live) {
            return Err(self.violation(Invariant::FollowsSources, fault));
        }
        if self.random.bool() {
            let what = self
                .secondary
                .refresh(manager)
                .map_err(|it| self.violation(Invariant::FollowsSources, it))?;
            self.record(what, ());
        }
        let Some(version) = in_view(manager).filter(|it| it.is_signed()) else { return Ok(()) };
        let verdict =
            Verifier::at(Time(self.machine.unix_time().cast_signed())).verify_zone(&version);
        let error = verdict.findings.kept().iter().find(|it| it.severity == zone::Severity::Error);
        error.map_or(Ok(()), |it| Err(self.violation(Invariant::NeverBogus, &it.message)))
    }

    fn write(&self, sources: &Sources) {
        sources.write(&self.machine, self.planted != Some(PlantedFault::UnwrittenView));
    }

    fn open_store(&self) -> Checked<Store> {
        let opened = Store::open(Arc::new(self.machine.boot()), Tuning::default());
        Ok(opened.map_err(|error| self.violation(Invariant::NothingLost, error))?.0)
    }

    fn start(&self, store: Store) -> Checked<Arc<ZoneManager>> {
        let manager = ZoneManager::open(self.live.config(), store, self.machine.environment());
        let manager = manager.map_err(|error| self.violation(Invariant::NothingLost, error))?;
        manager.start();
        Ok(manager)
    }

    fn record(&mut self, what: &'static str, detail: impl Debug + Hash) {
        tracing::info!(parent: None, "{what} {detail:?}");
        (what, detail).hash(&mut self.trace);
        *self.summary.counts.entry(what).or_default() += 1;
    }

    fn violation(&self, invariant: Invariant, what: impl Display) -> Violation {
        Violation { seed: self.seed, invariant, what: what.to_string() }
    }
}

/// The UPDATE that gives `label` this address, or takes its addresses away.
fn lease(label: &str, host: Option<u8>) -> Update {
    let (mut bytes, mut compressor, apex) = ([0; 512], Compressor::default(), &names()[0]);
    let mut writer =
        Writer::new(&mut bytes, &mut compressor, Header { id: 0, flags: 0, counts: [0; 4] });
    writer.question(Question { name: apex, qtype: Rtype::SOA, class: Class::IN }).expect("it fits");
    let owner: NameBuf = format!("{label}.{FORWARD}").parse().expect("it is a name");
    let mut push = |class, ttl, rdata: &[u8]| {
        let fields = (Rtype::A, class, ttl);
        writer
            .raw_record(Section::Authority, &mut Owner::new(&owner), fields, &[rdata])
            .expect("it fits");
    };
    push(Class::ANY, 0, &[]);
    host.inspect(|&host| push(Class::IN, 60, &[192, 0, 2, host]));
    Update::parse(&Message::parse(writer.message()).expect("it is well formed"), apex)
        .expect("it is well formed")
}
