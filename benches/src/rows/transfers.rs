//! Secondaries of one large zone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::Setup;
use wire::Rtype;

use super::cost::{self, Entrant, TURNS_WHEN_CLOSE};
use crate::feeder::{Feeder, Recording};
use crate::lab::Lab;
use crate::queries::Queries;
use crate::server::Contender::{self, Zonecast};
use crate::server::Server;
use crate::workload::{NL, NL_TENTH, ROOT500, TLD, TLD1M, Workload};

/// A change adds a record to five delegations and removes one from five others.
pub(super) const NAMES_A_CHANGE: usize = 5;

/// A secondary with a primary of its own.
pub(super) struct Secondary<'a> {
    pub(super) server: Server<'a>,
    pub(super) feeder: Feeder,
    /// From its start until it served the zone.
    seconds: f64,
}

impl<'a> Secondary<'a> {
    /// `adjust` may alter the set-up, and changes add records of `rtype`.
    pub(super) fn start(
        lab: &'a Lab,
        who: Contender,
        recording: &Arc<Recording>,
        rtype: Rtype,
        adjust: impl FnOnce(&mut Setup),
    ) -> Result<Self> {
        let feeder = Feeder::start(recording, rtype)?;
        let mut setup = who.secondary(lab, TLD, feeder.port);
        adjust(&mut setup);
        let server = Server::launch(lab, who, lab.scratch(), &setup);
        let seconds = server.seconds_to_serve(&[TLD.into()])?;
        server.wait_until_idle()?;
        Ok(Self { server, feeder, seconds })
    }

    /// Milliseconds from the NOTIFY until a change to these delegations is served.
    fn change(&self, labels: &[String]) -> Result<f64> {
        let change = self.feeder.change(labels.iter())?;
        let start = Instant::now();
        self.feeder.notify(&self.server)?;
        self.feeder.wait_until_served(&self.server, &change)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}

pub(super) fn ixfr(lab: &Lab) -> Result<()> {
    let workloads = [TLD1M, ROOT500, NL_TENTH, NL].map(|shape| Workload::open(lab, shape));
    let workloads = workloads.into_iter().collect::<Result<Vec<_>>>()?;
    let mut secondaries = Vec::new();
    for workload in &workloads {
        let (name, recording) = (workload.name, record(lab, workload)?);
        for who in lab
            .contenders()
            .filter(|&who| who == Zonecast || [TLD1M.name, ROOT500.name].contains(&name))
        {
            if let Some(secondary) =
                lab.attempt(who, || Secondary::start(lab, who, &recording, Rtype::NS, |_| ()))
            {
                lab.record(format!("{name}.axfr_in_s"), who, secondary.seconds);
                secondaries.push((format!("{name}.ixfr_ms"), workload, secondary));
            }
        }
    }
    time_changes(lab, secondaries);
    Ok(())
}

/// Gives the secondaries 10-record changes in turn. Each has the name of its figure, and its zone.
pub(super) fn time_changes(lab: &Lab, mut secondaries: Vec<(String, &Workload, Secondary)>) {
    for turn in 0..=TURNS_WHEN_CLOSE {
        secondaries.retain(|(figure, workload, secondary)| {
            let server = &secondary.server;
            let timed = lab.attempt(server.who, || {
                let milliseconds = secondary
                    .change(&workload.labels[turn * NAMES_A_CHANGE..][..NAMES_A_CHANGE])?;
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

pub(super) fn overlay(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let (recording, queries) = (record(lab, &workload)?, Queries::hits(lab, &workload));
    let start = || Secondary::start(lab, Zonecast, &recording, Rtype::NS, |_| ());
    let (changed, fresh) = (start()?, start()?);
    changed.change(&workload.labels.iter().step_by(100).cloned().collect::<Vec<_>>())?;
    changed.server.wait_until_idle()?;
    let entrant = |name, server| Entrant { name, server, queries: &queries };
    let entrants = vec![entrant("overlay", &changed.server), entrant("fresh", &fresh.server)];
    cost::compare(lab, entrants, cost::over_udp, queries.len().div_ceil(lab.turns()));
    ensure!(
        changed.server.counter("overlay_bytes")? > 0.0,
        "the overlay was merged before it was measured"
    );
    Ok(())
}

/// The zone's AXFR, as zonecast sends it.
pub(super) fn record(lab: &Lab, workload: &Workload) -> Result<Arc<Recording>> {
    Recording::of(&Server::start(lab, Zonecast, lab.scratch(), &Zonecast.primary(lab, workload))?)
}
