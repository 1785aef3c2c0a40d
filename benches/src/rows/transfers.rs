//! Secondaries of one large zone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{Setup, free_port};
use wire::Rtype;

use super::cost::{self, Case, TURNS_WHEN_CLOSE};
use crate::harness::Harness;
use crate::queries::Queries;
use crate::replay_primary::{Recording, ReplayPrimary};
use crate::server::Server;
use crate::server::Subject::{self, Zonecast};
use crate::workload::{NL, NL_TENTH, ROOT500, TLD, TLD1M, Workload};

/// A change adds a record to five delegations and removes one from five others.
pub(super) const NAMES_A_CHANGE: usize = 5;

/// A secondary with a primary of its own.
pub(super) struct Secondary<'a> {
    pub(super) server: Server<'a>,
    pub(super) primary: ReplayPrimary,
    /// From its start until it served the zone.
    pub(super) seconds: f64,
}

impl<'a> Secondary<'a> {
    /// `adjust` may alter the set-up, and changes add records of `rtype`.
    pub(super) fn start(
        harness: &'a Harness,
        subject: Subject,
        recording: &Arc<Recording>,
        rtype: Rtype,
        adjust: impl FnOnce(&mut Setup),
    ) -> Result<Self> {
        let primary = ReplayPrimary::start(recording, rtype, free_port())?;
        let mut setup = subject.secondary(harness, TLD, primary.port);
        adjust(&mut setup);
        let server = Server::launch(harness, subject, harness.scratch(), &setup);
        let seconds = server.seconds_to_serve(&[TLD.into()])?;
        server.wait_until_idle()?;
        Ok(Self { server, primary, seconds })
    }

    /// Milliseconds from the NOTIFY until a change to these delegations is served.
    pub(super) fn change(&self, labels: &[String]) -> Result<f64> {
        let change = self.primary.change(labels.iter())?;
        let start = Instant::now();
        self.primary.notify(&self.server)?;
        self.primary.wait_until_served(&self.server, &change)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}

pub(super) fn ixfr(harness: &Harness) -> Result<()> {
    let workloads = [TLD1M, ROOT500, NL_TENTH, NL].map(|spec| Workload::open(harness, spec));
    let workloads = workloads.into_iter().collect::<Result<Vec<_>>>()?;
    let mut secondaries = Vec::new();
    for workload in &workloads {
        let (name, recording) = (workload.name, record(harness, workload)?);
        for subject in harness
            .subjects()
            .filter(|&subject| subject.is_zonecast() || [TLD1M.name, ROOT500.name].contains(&name))
        {
            if let Some(secondary) = harness.attempt(subject, || {
                Secondary::start(harness, subject, &recording, Rtype::NS, |_| ())
            }) {
                harness.record(format!("{name}.axfr_in_s"), subject, secondary.seconds);
                secondaries.push((format!("{name}.ixfr_ms"), workload, secondary));
            }
        }
    }
    let cases = secondaries.iter().map(|(figure, zone, it)| (figure.clone(), &zone.labels[..], it));
    time_changes(harness, cases.collect());
    Ok(())
}

/// Gives the secondaries 10-record changes in turn. Each has the name of its figure, and its labels.
pub(super) fn time_changes(
    harness: &Harness,
    mut secondaries: Vec<(String, &[String], &Secondary)>,
) {
    for turn in 0..=TURNS_WHEN_CLOSE {
        secondaries.retain(|(figure, labels, secondary)| {
            let server = &secondary.server;
            let timed = harness.attempt(server.subject, || {
                let milliseconds =
                    secondary.change(&labels[turn * NAMES_A_CHANGE..][..NAMES_A_CHANGE])?;
                // The first change has nothing to remove.
                if turn > 0 {
                    server.record(figure, milliseconds);
                }
                server.wait_until_idle_for(Duration::from_millis(40))
            });
            timed.is_some()
        });
    }
}

pub(super) fn overlay(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let (recording, queries) = (record(harness, &workload)?, Queries::hits(harness, &workload));
    let mut secondaries = Vec::new();
    for subject in harness.zonecasts() {
        let start = || Secondary::start(harness, subject, &recording, Rtype::NS, |_| ());
        let (changed, fresh) = (start()?, start()?);
        changed.change(&workload.labels.iter().step_by(100).cloned().collect::<Vec<_>>())?;
        changed.server.wait_until_idle()?;
        secondaries.extend([("overlay", changed), ("fresh", fresh)]);
    }
    let cases = secondaries.iter().map(|(name, secondary)| Case {
        name,
        server: &secondary.server,
        queries: &queries,
    });
    cost::compare(
        harness,
        cases.collect(),
        cost::over_udp,
        queries.len().div_ceil(harness.turns()),
    );
    for (_, changed) in secondaries.iter().filter(|(name, _)| *name == "overlay") {
        ensure!(
            changed.server.counter("overlay_bytes")? > 0.0,
            "the overlay was merged before it was measured"
        );
    }
    Ok(())
}

/// The zone's AXFR, as zonecast sends it.
pub(super) fn record(harness: &Harness, workload: &Workload) -> Result<Arc<Recording>> {
    Recording::of(&Server::start(
        harness,
        Zonecast,
        harness.scratch(),
        &Zonecast.primary(harness, workload),
    )?)
}
