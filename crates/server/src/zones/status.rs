//! How each zone is doing, and all of them together.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use answer::ServedZone;
use serde::Serialize;
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Serial};
use zone::ZoneRead;

use super::commit::CommitError;
use super::note::{Home, Note};
use super::roster::Group;
use super::trouble::Trouble;
use super::{Manager, unix_time};

/// `status` names this many problems, and counts them all.
const MAX_PROBLEMS: usize = 100;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figures {
    pub zones: usize,
    pub stale: usize,
    pub held: usize,
    pub expired: usize,
    pub signing_failures: usize,
    /// Zones that answer SERVFAIL, the expired among them.
    pub unavailable: usize,
    pub overlay_bytes: u64,
    pub journal_bytes: u64,
    pub disk_bytes: u64,
    pub merges: u64,
    pub disk_full: bool,
    /// The sum of the served zones' digests.
    #[serde(serialize_with = "serialize_digest")]
    pub digest: u128,
}

impl Figures {
    /// Why this server is unfit, as opposed to some of its zones having a problem.
    pub fn server_problem(&self) -> Option<&'static str> {
        if self.disk_full {
            return Some("the state folder's disk is full");
        }
        (self.zones > 0 && self.unavailable == self.zones).then_some("no zone can be answered for")
    }
}

/// Seconds from now, below zero if that is past.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Expiries {
    pub next_zone_expiry: Option<i64>,
    pub next_signature_expiry: Option<i64>,
}

#[derive(Serialize)]
pub(crate) struct ZoneStatus {
    pub(crate) zone: NameBuf,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    role: &'static str,
    serial: Option<Serial>,
    source_serial: Option<Serial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_serial: Option<Serial>,
    records: u64,
    bytes: u64,
    listed_in: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    catalog: Option<NameBuf>,
    file: Option<String>,
    rolled_back: bool,
    /// Whether this server has signed the served version.
    signed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    signatures_expire_at: Option<dnssec::Time>,
    /// Whether a transfer or an update is not in the zone's file yet.
    unwritten: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    refreshed_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct ZoneDigest {
    zone: NameBuf,
    serial: Option<Serial>,
    #[serde(serialize_with = "serialize_digest")]
    digest: u128,
}

#[derive(Serialize)]
pub(crate) struct Digests {
    #[serde(serialize_with = "serialize_digest")]
    digest: u128,
    zones: Vec<ZoneDigest>,
}

impl Manager {
    pub(crate) fn figures(&self) -> Figures {
        let (snapshot, sums, expired) = self.publisher.view();
        let troubles = self.troubles.lock();
        let held = troubles.values().filter(|trouble| matches!(trouble, Trouble::Held(_))).count();
        let stale = troubles.len() - held;
        drop(troubles);
        let store = self.store.figures();
        Figures {
            zones: snapshot.len(),
            stale,
            held,
            expired,
            signing_failures: self.watches.failing().len(),
            unavailable: snapshot.len() - sums.ready,
            overlay_bytes: store.overlay_bytes,
            journal_bytes: store.journal_bytes,
            disk_bytes: store.disk_bytes,
            merges: store.merges,
            disk_full: store.is_full,
            digest: sums.digest,
        }
    }

    pub(super) fn expiries(&self) -> Expiries {
        let now = unix_time();
        let is_secondary =
            |apex: &Name| self.group(apex).is_some_and(|g| g.settings.is_secondary());
        let zones = self.store.entries().filter_map(|entry| {
            let timers =
                entry.timers.filter(|_| entry.version.is_some() && is_secondary(&entry.apex))?;
            Some(timers.expires_at as i64 - now as i64)
        });
        Expiries {
            next_zone_expiry: zones.min(),
            next_signature_expiry: self.first_signature_expiry().map(|time| time.0 - now as i64),
        }
    }

    /// What needs an operator, a line for each.
    pub(crate) fn problems(&self, figures: &Figures) -> Vec<String> {
        let mut problems = self.source_faults.lock().clone();
        problems.extend(figures.disk_full.then(|| "the state folder's disk is full".into()));
        let mut zones: Vec<_> = self.troubles.lock().keys().cloned().collect();
        zones.extend(self.watches.failing());
        if figures.unavailable > 0 {
            let snapshot = self.publisher.snapshot.load_full();
            zones.extend(snapshot.iter().filter_map(|zone| match &zone.content {
                answer::Content::Unavailable(apex) => Some(apex.clone()),
                answer::Content::Ready(_) => None,
            }));
        }
        zones.sort_by(|a, b| a.canonical_cmp(b));
        zones.dedup();
        let total = problems.len() + zones.len();
        problems.extend(zones.iter().take(MAX_PROBLEMS).filter_map(|apex| {
            let ZoneStatus { state, problem, .. } = self.zone_status(apex, &*self.group(apex)?);
            Some(format!("{apex} is {state}: {}", problem?))
        }));
        if total > MAX_PROBLEMS {
            problems.truncate(MAX_PROBLEMS);
            problems.push(format!("and {} more", total - MAX_PROBLEMS));
        }
        problems
    }

    pub(crate) fn statuses(&self, zone: Option<NameBuf>) -> Result<Vec<ZoneStatus>, CommitError> {
        let zones = self.one_or_all(zone)?;
        Ok(zones.iter().map(|(apex, group)| self.zone_status(apex, group)).collect())
    }

    /// A zone that is not served counts as empty.
    pub(crate) fn digests(&self, zone: Option<NameBuf>) -> Result<Digests, CommitError> {
        let (snapshot, sums, _) = self.publisher.view();
        let zones = self.one_or_all(zone)?.into_iter().map(|(zone, _)| {
            let version = snapshot.get(&zone).and_then(ServedZone::version);
            let digest = version.map_or(0, |version| version.tally().digest);
            ZoneDigest { zone, serial: version.and_then(ZoneRead::serial), digest }
        });
        Ok(Digests { digest: sums.digest, zones: zones.collect() })
    }

    /// The zone's content, even if it has expired.
    pub(crate) fn content(&self, apex: &Name) -> Result<ZoneVersion, CommitError> {
        self.group(apex).ok_or(CommitError::Unknown)?;
        self.store.get(apex).and_then(|entry| entry.version).ok_or_else(CommitError::no_content)
    }

    pub(crate) fn backup(&self, folder: &Path) -> Result<(), store::Error> {
        // No base that the copied notes name is removed meanwhile.
        let _copying = self.copying.read();
        self.store.backup(folder)
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.bases_dir.parent().map(Into::into).unwrap_or_default()
    }

    pub(super) fn served_serial(&self, apex: &Name) -> Option<Serial> {
        self.publisher.snapshot.load().get(apex)?.version()?.serial()
    }

    fn one_or_all(&self, zone: Option<NameBuf>) -> Result<Vec<(NameBuf, Arc<Group>)>, CommitError> {
        if let Some(apex) = zone {
            return self.group(&apex).map(|group| vec![(apex, group)]).ok_or(CommitError::Unknown);
        }
        let mut zones = self.zones_where(|_| true);
        zones.sort_unstable_by(|(a, _), (b, _)| a.canonical_cmp(b));
        Ok(zones)
    }

    fn zone_status(&self, apex: &Name, group: &Group) -> ZoneStatus {
        let entry = self.store.get(apex);
        let note = entry.as_ref().map(|entry| Note::decode(&entry.metadata)).unwrap_or_default();
        let (version, timers) = entry.map_or((None, None), |entry| (entry.version, entry.timers));
        let is_secondary = group.settings.is_secondary();
        let timers = timers.filter(|_| is_secondary);
        let trouble = self.troubles.lock().get(apex).map(|trouble| match trouble {
            Trouble::Stale(reason) => ("stale", reason.clone()),
            Trouble::Held(held) => ("held", held.reason.clone()),
        });
        let trouble = trouble.or_else(|| Some(("failing", self.watches.failure(apex)?)));
        let trouble = if self.publisher.is_expired(apex) {
            Some(("expired", "no primary answered within the SOA's expire time".into()))
        } else if version.is_none() || !group.can_serve() {
            let reason = trouble.map_or_else(|| "no version has come yet".into(), |(_, why)| why);
            Some(("unavailable", reason))
        } else {
            trouble
        };
        let (state, problem) = trouble.unzip();
        let tally = version.as_ref().map(ZoneVersion::tally).unwrap_or_default();
        let file = group.file(apex, &note.home);
        let (listed_in, pattern, catalog) = match note.home {
            Home::Config => ("config", group.settings.pattern.clone(), None),
            Home::Source { .. } => ("source", group.settings.pattern.clone(), None),
            Home::Added { pattern } => ("addzone", Some(pattern), None),
            Home::Catalog { catalog, pattern, .. } => ("catalog", pattern, Some(catalog)),
        };
        ZoneStatus {
            zone: apex.into(),
            state: state.unwrap_or("ok"),
            problem,
            role: if is_secondary { "secondary" } else { "primary" },
            serial: version.and_then(|version| version.serial()),
            source_serial: note.source_serial,
            held_serial: self.held_serial(apex),
            records: tally.records,
            bytes: tally.bytes,
            listed_in,
            pattern,
            catalog,
            unwritten: note.is_unwritten && file.is_some(),
            file: file.map(|path| path.display().to_string()),
            rolled_back: note.undone.is_some(),
            signed: note.signing.sweep().is_some(),
            signatures_expire_at: note.signing.sweep().and_then(dnssec::Renewal::earliest_expiry),
            refreshed_at: timers.map(|timers| timers.refreshed_at).filter(|&at| at != 0),
            expires_at: timers.map(|timers| timers.expires_at),
        }
    }
}

fn serialize_digest<S: serde::Serializer>(digest: &u128, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{digest:032x}"))
}
