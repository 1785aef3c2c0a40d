//! The one function that gives a zone's state. `zonestatus`, `status --check`, `/health` and the
//! metrics all call it, so they cannot disagree.

use answer::{ServedZone, Snapshot};
use dnssec::Time;
use kasp::Wait;
use serde::Serialize;
use snapshot::ZoneVersion;
use wire::Serial;
use wire::ViewName;
use wire::ZoneName;
use zone::ZoneRead;

use crate::builds::BuildProgress;
use crate::commit::serial::UNKNOWN_SERIAL;
use crate::error::ZoneError;
use crate::key_status::KeyStatus;
use crate::manager::ZoneManager;
use crate::mass_removal::HELD_REMOVAL;
use crate::metadata::{ListedIn, StoredZone};
use crate::registry::event::Event;
use crate::registry::{Activity, SourceProblem, ZoneEntry};
use crate::zone_config::ConfigKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&'static str")]
pub enum ZoneState {
    Ok,
    /// The source has, or may have, a version that is not served.
    Stale,
    /// The source's version, the zone's removal or a key step waits for the operator.
    Held,
    /// The zone cannot be signed.
    Failing,
    /// Validating resolvers reject the zone, for its signatures' times or the parent's DS.
    Bogus,
    Expired,
    Unavailable,
}

/// Times are seconds since 1970.
#[derive(Debug, Serialize)]
pub struct ZoneStatus {
    pub zone: ZoneName,
    pub state: ZoneState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// What will become a problem.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The long work that is under way on the zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<BuildProgress>,
    pub role: &'static str,
    pub serial: Option<Serial>,
    pub source_serial: Option<Serial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_serial: Option<Serial>,
    pub records: u64,
    pub bytes: u64,
    pub listed_in: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog: Option<ZoneName>,
    pub file: Option<String>,
    /// Those that change the zone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub views: Vec<ViewName>,
    pub rolled_back: bool,
    /// Whether this server has signed the served version.
    pub signed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signatures_expire_at: Option<Time>,
    /// Whether a transfer or an update is not in the zone's file yet.
    pub unwritten: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refreshed_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
    #[serde(flatten)]
    pub refresh: Option<RefreshStatus>,
    #[serde(flatten)]
    pub keys: Option<KeyStatus>,
}

/// How a secondary zone stands with its primaries.
#[derive(Debug, Serialize)]
pub struct RefreshStatus {
    /// Absent while the zone is being refreshed, or waits for its turn.
    pub next_refresh_at: Option<u64>,
    /// How many refreshes in a row have failed, and why the last one did.
    pub refresh_failures: u32,
    pub refresh_error: Option<String>,
}

impl ZoneEntry {
    /// The zone's state, and unless that is `Ok`, its cause. The gravest problem decides.
    pub(crate) fn state(&self, snapshot: &Snapshot, now: Time) -> (ZoneState, &str) {
        let activity = self.activity();
        let problem = match &self.config.kind {
            ConfigKind::MissingPattern { problem, .. } => Some((ZoneState::Stale, &**problem)),
            ConfigKind::Absent if !activity.is_some_and(|zone| zone.is_removal_held) => Some((
                ZoneState::Stale,
                "its source has left the config, and another cannot be read",
            )),
            _ => activity.and_then(Activity::gravest_problem),
        };
        if activity.is_some_and(|zone| zone.is_expired) {
            (ZoneState::Expired, "no primary answered within the SOA's expire time")
        } else if snapshot.get(&self.apex).and_then(ServedZone::version).is_none() {
            let has_lost_view = self.apex.view().is_some_and(|view| snapshot.view(view).is_none());
            let why = if has_lost_view {
                "its view is not in the config"
            } else {
                "no version has come yet"
            };
            (ZoneState::Unavailable, problem.map_or(why, |(_, why)| why))
        } else if let Some(why) = activity.and_then(|it| it.signatures.as_ref()?.problem(now)) {
            let cause = activity.and_then(Activity::signing_failure);
            (ZoneState::Bogus, cause.unwrap_or(why))
        } else if let Some(why) = activity.and_then(|it| it.anchor_fault.as_deref()) {
            (ZoneState::Bogus, why)
        } else if activity.and_then(Activity::key_summary).is_some_and(|it| it.has_wrong_ds) {
            (
                ZoneState::Bogus,
                "none of the parent's DS records names a key that signs; give it those of `zonecast ctl ds`",
            )
        } else {
            problem.unwrap_or((ZoneState::Ok, ""))
        }
    }
}

impl Activity {
    /// What will become a problem, or may be one elsewhere.
    pub(crate) fn warning(&self, now: Time) -> Option<String> {
        let of_signatures = self.signatures.as_ref().and_then(|it| it.warning(now));
        of_signatures
            .or_else(|| self.key_summary()?.warning.as_deref().map(String::from))
            .or_else(|| self.is_serial_unknown.then(|| UNKNOWN_SERIAL.into()))
    }

    fn gravest_problem(&self) -> Option<(ZoneState, &str)> {
        let of_source = self.problem.as_deref().map(|problem| match problem {
            SourceProblem::Stale(reason) => (ZoneState::Stale, &**reason),
            SourceProblem::Held(held) => (ZoneState::Held, &*held.reason),
        });
        let of_catalog = self.catalog.as_ref().and_then(|work| work.failure.as_deref());
        let stale = self.resync.reason().or(of_catalog).map(|reason| (ZoneState::Stale, reason));
        let removal = self.is_removal_held.then_some((ZoneState::Held, HELD_REMOVAL));
        let of_keys = self.key_summary().and_then(|keys| {
            let awaits_ds = keys
                .outlook
                .waits
                .iter()
                .any(|it| matches!(it, Wait::DsAdded(_) | Wait::DsRemoved(_)));
            let of_command =
                self.signing.as_ref()?.watch.command_error.as_deref().filter(|_| awaits_ds);
            keys.problem.as_deref().or(of_command)
        });
        let of_related = self
            .related
            .as_ref()
            .and_then(|it| it.view_problem.as_ref().or(it.derived_problem.as_ref()));
        removal
            .or(self.own_held.as_ref().map(|it| (ZoneState::Held, &*it.reason)))
            .or(self.divergence().map(|it| (ZoneState::Held, &*it.reason)))
            .or(of_source)
            .or(stale)
            .or(self.alias_problem.as_deref().map(|reason| (ZoneState::Stale, &**reason)))
            .or(of_related.map(|reason| (ZoneState::Stale, &***reason)))
            .or(self.signing_failure().map(|reason| (ZoneState::Failing, reason)))
            .or(of_keys.map(|reason| (ZoneState::Held, reason)))
    }
}

impl ZoneManager {
    /// The status of one zone, or of all in canonical order.
    pub fn zone_statuses(&self, zone: Option<&ZoneName>) -> Result<Vec<ZoneStatus>, ZoneError> {
        match zone {
            Some(apex) => Ok(vec![self.zone_status(apex)?]),
            None => {
                Ok(self.sorted_zones().iter().flat_map(|apex| self.zone_status(apex)).collect())
            }
        }
    }

    /// The zone's state, and its problem if it has one.
    pub fn state_of(&self, apex: &ZoneName) -> Option<(ZoneState, Option<String>)> {
        let (registry, now) = (self.registry.read(), self.signing_time());
        let (state, cause) = registry.get(apex)?.state(&self.snapshot().load(), now);
        Some((state, (state != ZoneState::Ok).then(|| cause.into())))
    }

    pub fn zone_status(&self, apex: &ZoneName) -> Result<ZoneStatus, ZoneError> {
        let zone = self.registry.read().get(apex).cloned().ok_or(ZoneError::Unknown)?;
        let StoredZone { version, metadata, timers } = self.stored(apex)?;
        let (now, activity, settings) =
            (self.signing_time(), zone.activity(), &zone.config.settings);
        let (state, cause) = zone.state(&self.snapshot().load(), now);
        let tally = version.as_ref().map(ZoneVersion::tally).unwrap_or_default();
        let serial = version.and_then(|version| version.serial());
        let signing = activity
            .and_then(|it| it.signing.as_ref())
            .filter(|_| metadata.signing.renewal().is_some());
        let keys = signing
            .and_then(|it| KeyStatus::of(it, settings, &metadata, serial, self.signer_time().now));
        let file = zone.config.file(apex, &metadata.listed_in);
        let (listed_in, pattern, catalog) = match metadata.listed_in {
            ListedIn::Config => ("config", settings.pattern.clone(), None),
            ListedIn::Source { .. } => ("source", settings.pattern.clone(), None),
            ListedIn::Added { pattern } => ("addzone", Some(pattern), None),
            ListedIn::Api(zone) => ("api", zone.pattern, None),
            ListedIn::Restored { pattern, .. } => ("addzone", pattern, None),
            ListedIn::Catalog { catalog, pattern, .. } => ("catalog", pattern, Some(catalog)),
        };
        let timers = timers.filter(|_| settings.is_secondary());
        let signatures = activity.and_then(|zone| zone.signatures.as_deref());
        let failure = activity.and_then(|zone| zone.refresh_failure.as_deref());
        let next_refresh = activity.and_then(|zone| zone.due(Event::Refresh));
        Ok(ZoneStatus {
            zone: zone.apex.clone(),
            state,
            problem: (state != ZoneState::Ok).then(|| cause.into()),
            warning: activity.and_then(|zone| zone.warning(now)),
            progress: self.environment.builds.progress_of(Some(apex)),
            role: if settings.is_secondary() { "secondary" } else { "primary" },
            serial,
            keys,
            source_serial: metadata.source_serial,
            held_serial: activity.and_then(|zone| zone.held()?.source_serial),
            records: tally.records,
            bytes: tally.bytes,
            listed_in,
            pattern,
            catalog,
            unwritten: metadata.is_unwritten && file.is_some(),
            file: file.map(|path| path.display().to_string()),
            views: metadata
                .extras
                .views
                .into_iter()
                .filter(|it| it.last_read.is_some())
                .map(|it| it.name)
                .collect(),
            rolled_back: metadata.undone.is_some(),
            signed: metadata.signing.renewal().is_some(),
            signatures_expire_at: signatures.map(|signatures| signatures.expires),
            refreshed_at: timers.map(|timers| timers.refreshed_at).filter(|&at| at != 0),
            expires_at: timers.map(|timers| timers.expires_at),
            refresh: settings.is_secondary().then(|| RefreshStatus {
                next_refresh_at: next_refresh.map(|due| self.unix_time_at(due)),
                refresh_failures: failure.map_or(0, |failure| failure.count),
                refresh_error: failure.map(|failure| failure.error.to_string()),
            }),
        })
    }

    pub(crate) fn sorted_zones(&self) -> Vec<ZoneName> {
        let mut zones = self.zones_with(|_| true);
        zones.sort_unstable_by(ZoneName::listing_cmp);
        zones
    }
}

impl From<ZoneState> for &'static str {
    fn from(state: ZoneState) -> Self {
        match state {
            ZoneState::Ok => "ok",
            ZoneState::Stale => "stale",
            ZoneState::Held => "held",
            ZoneState::Failing => "failing",
            ZoneState::Bogus => "bogus",
            ZoneState::Expired => "expired",
            ZoneState::Unavailable => "unavailable",
        }
    }
}
