//! Looks at what a server serves and reports, after each call into it.

use std::collections::HashMap;

use dnssec::Verifier;
use snapshot::ZoneVersion;
use wire::Serial;
use zone::{Severity, ZoneRead};
use zone_manager::{Refresh, ZoneManager, ZoneState, ZoneStatus};

use crate::Invariant::{self, NeverBogus, NothingLost, TruthfulState};
use crate::network::Shown;
use crate::server::{Host, LeafSource};
use crate::world::{Checked, World};
use crate::zones::{EXPIRE, Slots, Zone, slots_of};

/// The most by which the signer shortens a signature's life.
const MAX_JITTER: u64 = 450;

type Verdict = Result<(), (Invariant, String)>;

#[derive(Default)]
pub(crate) struct Observations {
    /// By host and zone.
    copies: [[ZoneCopy; Zone::ALL.len()]; Host::ALL.len()],
    /// Every version that a server has made and served, by its digest.
    made: HashMap<(Host, Zone, u128), Version>,
    /// What the primary has last served under each serial.
    by_serial: HashMap<(Zone, Serial), Slots>,
    /// Whether the leaf has ever been a primary.
    has_been_primary: bool,
    pub(crate) has_secondary_rolled_back: bool,
}

#[derive(Clone, Copy, Default)]
struct ZoneCopy {
    /// The last that was served.
    version: Option<Version>,
    state: Option<ZoneState>,
    /// When a primary last confirmed it.
    confirmed_at: u64,
}

#[derive(Clone, Copy)]
struct Version {
    digest: u128,
    serial: Option<Serial>,
    slots: Slots,
}

impl Observations {
    pub(crate) fn confirm(&mut self, host: Host, zone: Option<Zone>, now: u64) {
        if let Some(zone) = zone {
            self.copies[host as usize][zone as usize].confirmed_at = now;
        }
    }

    pub(crate) fn slots(&self, host: Host, zone: Zone) -> Option<Slots> {
        Some(self.copy(host, zone).version?.slots)
    }

    pub(crate) fn slots_at(&self, zone: Zone, serial: Serial) -> Option<Slots> {
        self.by_serial.get(&(zone, serial)).copied()
    }

    fn copy(&self, host: Host, zone: Zone) -> ZoneCopy {
        self.copies[host as usize][zone as usize]
    }
}

impl World {
    pub(crate) fn observe(&mut self, host: Host, manager: &ZoneManager) -> Checked {
        self.observations.has_been_primary |=
            self.server(host).choices.source == LeafSource::OwnFile;
        self.observe_folder(host, manager)?;
        self.observe_hosted(host, manager)?;
        let zones = if host == Host::Signer { &[Zone::Signed][..] } else { &Zone::ALL };
        zones.iter().try_for_each(|&zone| {
            self.observe_zone(host, zone, manager).map_err(|(invariant, what)| {
                self.violation(invariant, format!("{zone:?} on {host:?} {what}"))
            })
        })
    }

    fn observe_zone(&mut self, host: Host, zone: Zone, manager: &ZoneManager) -> Verdict {
        let (status, served) = (manager.zone_status(zone.apex()).ok(), manager.served(zone.apex()));
        let (before, state) =
            (self.observations.copy(host, zone), status.as_ref().map(|it| it.state));
        if let Some(served) = &served
            && before.version.is_none_or(|version| version.digest != served.tally().digest)
        {
            let version = self.check_new_version(host, zone, served)?;
            let is_managed = match host {
                Host::Primary => {
                    zone != Zone::Static || !self.server(host).choices.keeps_file_serial
                }
                host => host == Host::Signer,
            };
            if let Some(old) = before.version.filter(|_| is_managed)
                && version.serial.partial_cmp(&old.serial).is_none_or(|order| order.is_le())
            {
                let what = format!("goes from serial {:?} to {:?}", old.serial, version.serial);
                return Err((Invariant::SerialRises, what));
            }
            self.record("new version", (host, zone, version.serial, version.slots));
            self.observations.copies[host as usize][zone as usize].version = Some(version);
        }
        if state != before.state {
            self.observations.copies[host as usize][zone as usize].state = state;
            self.record(state.map_or("removed", <&str>::from), (host, zone));
            self.check_health(manager)?;
        }
        if host == Host::Primary && zone != Zone::Catalog {
            self.check_presence(zone, status.is_some(), served.is_some())?;
        }
        let Some(status) = status else { return Ok(()) };
        let must_have_content = before.version.is_some()
            && status.listed_in == "config"
            && (host, zone) != (Host::Primary, Zone::Plain);
        if must_have_content && status.serial.is_none() {
            return Err((NothingLost, "has lost its content".into()));
        }
        if served.is_none() != matches!(status.state, ZoneState::Expired | ZoneState::Unavailable) {
            return Err((TruthfulState, format!("is {:?}, which its answers belie", status.state)));
        }
        if zone == Zone::Signed && host != Host::Primary {
            self.check_signatures(host, served.as_ref(), &status, manager.unix_time())?;
        }
        match status.state == ZoneState::Ok && status.role == "secondary" {
            true => self.check_secondary(host, zone, &status),
            false => Ok(()),
        }
    }

    fn check_new_version(
        &mut self,
        host: Host,
        zone: Zone,
        served: &ZoneVersion,
    ) -> Result<Version, (Invariant, String)> {
        let (digest, serial) = (served.tally().digest, served.serial());
        let known =
            [host.origin_of(zone), host].map(|by| self.observations.made.get(&(by, zone, digest)));
        if let ([Some(&version), _] | [_, Some(&version)], Host::Secondary | Host::Leaf) =
            (known, host)
        {
            return Ok(version);
        }
        let lost = |what: String| (NothingLost, what);
        let slots = if zone == Zone::Catalog {
            Slots::default()
        } else {
            slots_of(served).map_err(lost)?
        };
        match host {
            Host::Primary if zone == Zone::Catalog => {}
            Host::Primary => {
                self.model(zone).accept(slots).map_err(lost)?;
                self.observations.by_serial.extend(serial.map(|serial| ((zone, serial), slots)));
            }
            Host::Signer => {
                let mut sources = self.observations.by_serial.iter();
                if !sources.any(|((of, _), source)| *of == zone && *source == slots) {
                    return Err(lost(format!("serves {slots:?}, which the primary never had")));
                }
            }
            // A change that it made as a primary may show only after a restart.
            Host::Leaf if zone == Zone::Plain && self.observations.has_been_primary => {}
            Host::Secondary
                if zone == Zone::Plain && self.observations.has_secondary_rolled_back => {}
            _ => return Err(lost(format!("serves {serial:?}, {slots:?}, which no source had"))),
        }
        if zone == Zone::Plain {
            let verdict = Verifier::at(dnssec::Time(0)).verify_zone(served);
            if !verdict.zonemd || verdict.findings.count(Severity::Error) > 0 {
                return Err((TruthfulState, "serves a ZONEMD that is not its digest".into()));
            }
        }
        let version = Version { digest, serial, slots };
        self.observations.made.insert((host, zone, digest), version);
        Ok(version)
    }

    fn check_presence(&mut self, zone: Zone, exists: bool, is_served: bool) -> Verdict {
        let is_unlisted =
            zone == Zone::Plain && self.server(Host::Primary).choices.lacks_plain_zone;
        let (now, model) = (self.now, self.model(zone));
        model.has_loaded = is_served || (model.has_loaded && (exists || is_unlisted));
        if is_unlisted {
            model.while_unlisted(now);
        } else {
            model.unlisted_since = None;
        }
        let what = match exists {
            true if is_unlisted || !model.may_exist => "is back after its removal",
            true if model.has_loaded && !model.may_be_absent && !is_served => {
                "has lost its content"
            }
            false if !is_unlisted && !model.may_be_absent => "is gone",
            _ => return Ok(()),
        };
        Err((NothingLost, what.into()))
    }

    /// For a secondary zone that is ok.
    fn check_secondary(&mut self, host: Host, zone: Zone, status: &ZoneStatus) -> Verdict {
        let (origin, copy) = (host.origin_of(zone), self.observations.copy(host, zone));
        let ours = copy.version.expect("an ok zone is served");
        let theirs = self.observations.copy(origin, zone).version;
        let is_copy = host != Host::Signer;
        if status.rolled_back {
            return Ok(());
        }
        let what = if is_copy && !self.observations.made.contains_key(&(origin, zone, ours.digest))
        {
            "is ok with a version that its primary never had"
        } else if theirs.is_some_and(|theirs| {
            theirs.serial == status.source_serial
                && (theirs.slots != ours.slots || (is_copy && theirs.digest != ours.digest))
        }) {
            "is ok with its primary's serial and other records"
        } else if zone != Zone::Catalog
            && self.now > copy.confirmed_at + EXPIRE + 2 + self.server(host).clock_jumps
        {
            "is ok, though no primary has answered within the expire time"
        } else {
            return Ok(());
        };
        Err((TruthfulState, what.into()))
    }

    /// A secondary that has seen another serial at its primary, and kept its own, must say so.
    pub(crate) fn check_refresh(
        &mut self,
        host: Host,
        manager: &ZoneManager,
        refresh: &Refresh,
        shown: Option<Shown>,
    ) -> Checked {
        let apex = refresh.apex();
        let (Some(Shown { theirs, ours }), Ok(status)) = (shown, manager.zone_status(apex)) else {
            return Ok(());
        };
        let is_unchanged = manager.settings(apex).is_some_and(|it| *it == *refresh.settings())
            && status.source_serial == ours;
        // Of several primaries, one may lag. And a round that goes on has no verdict yet.
        let is_final = refresh.settings().primaries.len() == 1
            && !manager.refreshing().iter().any(|zone| zone == apex);
        // A reply to a refresh from before the zone was removed and added again can be overtaken.
        let origin =
            Zone::named(apex).map(|zone| self.observations.copy(host.origin_of(zone), zone));
        let is_overtaken = origin.and_then(|it| it.version).is_some_and(|it| it.serial == ours);
        let differs = Some(theirs) > ours || (Some(theirs) != ours && is_final && !is_overtaken);
        if is_unchanged && differs && status.state == ZoneState::Ok {
            let what = format!("{apex} on {host:?} is ok at {ours:?}, and has seen {theirs}");
            return Err(self.violation(TruthfulState, what));
        }
        Ok(())
    }

    fn check_signatures(
        &mut self,
        host: Host,
        served: Option<&ZoneVersion>,
        status: &ZoneStatus,
        own_time: u64,
    ) -> Verdict {
        let Some(served) = served else {
            self.validator.withdraw(host);
            return Ok(());
        };
        let expiry = self.validator.ask(host, served).map_err(|it| (NeverBogus, it))?;
        match (expiry < own_time, status.state == ZoneState::Bogus) {
            (true, false) => {
                Err((TruthfulState, format!("is {:?} with expired signatures", status.state)))
            }
            // The signer keeps a lower bound, which a replaced signature can leave too low.
            (false, true) if host != Host::Signer || expiry > own_time + MAX_JITTER => {
                Err((TruthfulState, "says that its good signatures have expired".into()))
            }
            _ => Ok(()),
        }
    }

    /// `status --check` must name just the zones that `zonestatus` does.
    fn check_health(&self, manager: &ZoneManager) -> Verdict {
        let problems = manager.health().problems();
        for status in manager.zone_statuses(None).unwrap_or_default() {
            let is_named = problems.iter().any(|line| line.starts_with(&status.zone.to_string()));
            if is_named == (status.state == ZoneState::Ok) {
                return Err((TruthfulState, format!("is {:?} beside {problems:?}", status.state)));
            }
        }
        Ok(())
    }
}
