//! The end of a run: the faults stop, and all servers must come to agree.

use zone_manager::ZoneState;

use crate::server::{Choices, Host, LeafSource};
use crate::world::{Checked, World};
use crate::zones::{EXPIRE, REFRESH, Zone};
use crate::{Invariant, hosted};

/// A secondary whose primary's serial has gone back must expire first. Then each of up to two hops
/// may wait for a refresh.
const DEADLINE: u64 = EXPIRE + 3 * REFRESH;
const STEP: u64 = 150;

impl World {
    pub(crate) fn recover(&mut self) -> Checked {
        self.record("the faults stop", ());
        self.loss = 0;
        self.models.iter_mut().for_each(|model| model.mend_file());
        self.folder.iter().for_each(|folder| folder.mend());
        for host in Host::ALL {
            self.repair(host)?;
            let before = self.server(host).choices;
            let source =
                Some(before.source).filter(|it| *it != LeafSource::OwnFile).unwrap_or_default();
            let choices =
                Choices { lacks_plain_zone: false, refuses_transfers: false, source, ..before };
            if choices != before {
                self.server(host).choices = choices;
                self.apply_config(host)?;
            }
        }
        // A start or a reconfig that could not store its work is reported until the next reload.
        for host in [Host::Primary, Host::Leaf] {
            self.verb("reload", host, Zone::Catalog, |it| it.reload(&[], false))?;
        }
        // A secondary's rollback holds until its primary has a new version.
        if self.observations.has_secondary_rolled_back {
            self.last_value += 1;
            let value = Some(self.last_value);
            self.model(Zone::Plain).edit(&[(0, value)], 1);
        }
        Zone::WITH_FILES.into_iter().try_for_each(|zone| self.reload(zone, false))?;
        let deadline = self.now + DEADLINE;
        loop {
            self.do_as_status_says()?;
            self.finish_work()?;
            match self.disagreement() {
                None => return Ok(()),
                Some(what) if self.now > deadline => {
                    return Err(self.violation(Invariant::Convergence, what));
                }
                Some(_) => self.wait(STEP)?,
            }
        }
    }

    /// Only two things may need an operator: a file that did not load, and a held version.
    fn do_as_status_says(&mut self) -> Checked {
        for zone in Zone::WITH_FILES {
            let status =
                self.manager(Host::Primary).and_then(|it| it.zone_status(zone.apex()).ok());
            if let Some(problem) = status.and_then(|status| status.problem) {
                self.reload(zone, problem.contains("conflict"))?;
            }
        }
        let statuses = self.manager(Host::Secondary).and_then(|it| it.zone_statuses(None).ok());
        let is_held = statuses.iter().flatten().any(|status| status.state == ZoneState::Held);
        if is_held { self.approve() } else { Ok(()) }
    }

    fn disagreement(&self) -> Option<String> {
        let managers = Host::ALL.map(|host| self.manager(host).expect("no fault stops a daemon"));
        let digest = |host: Host, zone: Zone| {
            managers[host as usize].served(zone.apex()).map(|version| version.tally().digest)
        };
        for host in Host::ALL {
            if let Some(problem) = managers[host as usize].health().problems().first() {
                return Some(format!("{host:?} still says that {problem}"));
            }
        }
        for host in [Host::Secondary, Host::Leaf] {
            let differs = |&zone: &Zone| digest(host, zone) != digest(host.origin_of(zone), zone);
            if let Some(zone) = Zone::ALL.into_iter().find(differs) {
                return Some(format!("{zone:?} on {host:?} still differs from its primary's"));
            }
            let [theirs, ours] =
                [Host::Primary, host].map(|it| managers[it as usize].served(&hosted::APEX));
            if theirs.map(|it| it.tally()) != ours.map(|it| it.tally()) {
                return Some(format!(
                    "the API's zone on {host:?} still differs from its primary's"
                ));
            }
        }
        let [source, signed] =
            [Host::Primary, Host::Signer].map(|it| self.observations.slots(it, Zone::Signed));
        (source != signed).then(|| format!("the signer still has {signed:?} for {source:?}"))
    }
}
