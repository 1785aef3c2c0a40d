//! How all the zones are doing together, and what they hold.

use std::collections::HashMap;

use answer::ServedZone;
use dnssec::Time;
use kasp::Wait;
use serde::Serialize;
use snapshot::HasApex;
use wire::Serial;
use wire::ZoneName;
use zone::ZoneRead;

use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::registry::event::Event;
use crate::registry::keys::KeySummary;
use crate::state::ZoneState;
use crate::trust::{Trust, trust_in};

/// `status` names this many problems, and counts them all.
const MAX_PROBLEMS: usize = 100;

/// One reading of the whole server.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub figures: Figures,
    /// Why this machine is unfit to serve.
    pub server_problems: Vec<String>,
    /// What is wrong with single zones and sources, a line for each.
    pub zone_problems: Vec<String>,
    /// What will become a problem, a line for each zone.
    pub warnings: Vec<String>,
    /// Secondary zones in a refresh or waiting for one, and those whose last refresh failed.
    pub refreshing: usize,
    pub refresh_failing: usize,
    /// Seconds from now, below zero if that is past.
    pub next_zone_expiry: Option<i64>,
    pub next_signature_expiry: Option<i64>,
    pub next_key_step: Option<i64>,
    /// The longest that a key step has waited for a server, a parent or the operator, in seconds.
    pub key_step_overdue: i64,
    pub zones_awaiting_servers: usize,
    pub zones_awaiting_parent: usize,
    /// By [`KEY_ROLES`](crate::KEY_ROLES) and [`KEY_STATES`](crate::KEY_STATES).
    pub keys: [[u64; 3]; 3],
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Figures {
    pub zones: usize,
    pub stale: usize,
    pub held: usize,
    pub expired: usize,
    /// Zones that cannot be signed, whatever graver problem they have.
    pub signing_failures: usize,
    pub bogus: usize,
    /// Zones whose signatures are about to expire, or have.
    pub signatures_expiring: usize,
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

#[derive(Serialize)]
pub struct Digests {
    #[serde(serialize_with = "serialize_digest")]
    digest: u128,
    zones: Vec<ZoneDigest>,
}

#[derive(Serialize)]
struct ZoneDigest {
    zone: ZoneName,
    serial: Option<Serial>,
    #[serde(serialize_with = "serialize_digest")]
    digest: u128,
}

impl ZoneManager {
    /// This takes time in proportion to the number of zones.
    pub fn health(&self) -> Health {
        let (snapshot, now, steady) =
            (self.snapshot().load_full(), self.signing_time(), self.steady_time());
        let (mut health, mut with_problems) = (Health::default(), Vec::new());
        let mut warned = Vec::new();
        let Health { figures, refresh_failing, next_zone_expiry, next_signature_expiry, .. } =
            &mut health;
        let lower = |least: &mut Option<i64>, to: Option<i64>| {
            *least = least.iter().copied().chain(to).min();
        };
        self.for_each_zone(|zone| {
            let (state, cause) = zone.state(&snapshot, now);
            figures.count(state);
            if state != ZoneState::Ok {
                with_problems
                    .push((zone.apex.clone(), format!(" is {}: {cause}", <&str>::from(state))));
            }
            let (apex, Some(zone)) = (&zone.apex, zone.activity()) else { return };
            figures.signing_failures += usize::from(zone.signing_failure().is_some());
            *refresh_failing += usize::from(zone.refresh_failure.is_some());
            let expiry = zone.due(Event::Expire).or(zone.is_expired.then_some(steady));
            lower(next_zone_expiry, expiry.map(|due| i64::from(due) - i64::from(steady)));
            let warning = zone.warning(now).filter(|_| !zone.is_expired);
            warned.extend(warning.map(|it| (apex.clone(), format!(": {it}"))));
            if let Some(signatures) = zone.signatures.as_ref().filter(|_| !zone.is_expired) {
                figures.signatures_expiring += usize::from(signatures.warn_from <= now);
                lower(next_signature_expiry, Some(signatures.expires.0 - now.0));
            }
        });
        with_problems.extend(ds_problems(&snapshot));
        let clock = self.signer_time();
        self.for_each_zone(|zone| {
            zone.activity()
                .and_then(|it| it.key_summary())
                .inspect(|it| health.count_keys(it, clock.now));
        });
        let of_clock = clock.problem().filter(|_| health.keys != <[[u64; 3]; 3]>::default());
        let store = self.store.figures();
        health.figures = Figures {
            overlay_bytes: store.overlay_bytes,
            journal_bytes: store.journal_bytes,
            disk_bytes: store.disk_bytes,
            merges: store.merges,
            disk_full: store.is_full,
            digest: server_digest(&snapshot),
            ..health.figures
        };
        let registry = self.registry.read();
        health.refreshing = registry.refreshes.queue.zones().len();
        let mut of_sources = Vec::from_iter(registry.removed_with_updates.iter().map(|apex| {
            format!("{apex} is removed, and has updates that exist nowhere else; put it back, or run `zonecast ctl purge`")
        }));
        of_sources.sort_unstable();
        of_sources.splice(
            ..0,
            of_clock
                .iter()
                .chain(&registry.config_problem)
                .chain(&registry.source_problems)
                .cloned(),
        );
        health.server_problems.extend(registry.store_failure.clone());
        drop(registry);
        health.zone_problems = describe(of_sources, with_problems);
        health.warnings = describe(Vec::new(), warned);
        health.server_problems.extend(health.figures.server_problems());
        health
    }

    /// A zone that is not served counts as empty.
    pub fn digests(&self, zone: Option<&ZoneName>) -> Result<Digests, ZoneError> {
        let zones = match zone {
            Some(apex) => {
                vec![self.zone_config(apex).map(|_| apex.into()).ok_or(ZoneError::Unknown)?]
            }
            None => self.sorted_zones(),
        };
        let snapshot = self.snapshot().load_full();
        let zones = zones.into_iter().map(|zone| {
            let version = snapshot.get(&zone).and_then(ServedZone::version);
            let digest = version.map_or(0, |version| version.tally().digest);
            ZoneDigest { zone, serial: version.and_then(ZoneRead::serial), digest }
        });
        Ok(Digests { digest: server_digest(&snapshot), zones: zones.collect() })
    }
}

impl Health {
    fn count_keys(&mut self, KeySummary { outlook, counts, .. }: &KeySummary, now: Time) {
        for (sum, &count) in self.keys.as_flattened_mut().iter_mut().zip(counts.as_flattened()) {
            *sum += u64::from(count);
        }
        let next = outlook.next.as_ref().map(|step| (step.time.0 - now.0).max(0));
        self.next_key_step = self.next_key_step.into_iter().chain(next).min();
        let Some(since) = outlook.overdue_since else { return };
        self.key_step_overdue = self.key_step_overdue.max(now.0 - since.0);
        let awaits = |is_it: fn(&Wait) -> bool| usize::from(outlook.waits.iter().any(is_it));
        self.zones_awaiting_servers += awaits(|it| matches!(it, Wait::Servers(_)));
        self.zones_awaiting_parent +=
            awaits(|it| matches!(it, Wait::DsAdded(_) | Wait::DsRemoved(_)));
    }

    /// All that needs an operator: what `status --check` fails on.
    pub fn problems(&self) -> Vec<String> {
        [&self.server_problems[..], &self.zone_problems].concat()
    }
}

impl Figures {
    fn count(&mut self, state: ZoneState) {
        self.zones += 1;
        self.stale += usize::from(state == ZoneState::Stale);
        self.held += usize::from(state == ZoneState::Held);
        self.bogus += usize::from(state == ZoneState::Bogus);
        self.expired += usize::from(state == ZoneState::Expired);
        self.unavailable +=
            usize::from(matches!(state, ZoneState::Expired | ZoneState::Unavailable));
    }

    fn server_problems(&self) -> Vec<String> {
        let problems = [
            (self.disk_full, "the state folder's disk is full"),
            (self.zones > 0 && self.unavailable == self.zones, "no zone can be answered for"),
        ];
        problems.iter().filter(|(is_so, _)| *is_so).map(|&(_, text)| text.into()).collect()
    }
}

/// Compares each zone's keys with its DS, wherever we serve its parent too.
fn ds_problems(snapshot: &answer::Snapshot) -> Vec<(ZoneName, String)> {
    let mut problems = HashMap::new();
    for view in [None].into_iter().chain(snapshot.views().iter().map(Some)) {
        let zones = snapshot.zones_in(view);
        // Only these can stand otherwise in the view.
        let is_own = |zone: &&ServedZone| {
            view.is_none_or(|it| it.own.closest(&zone.zone_apex().to_lowercase()).is_some())
        };
        for zone in zones.iter().filter(is_own) {
            let Some(Trust::WrongDs(parent)) = zone.version().map(|it| trust_in(zones, it)) else {
                continue;
            };
            problems.entry(zone.name()).or_insert_with(|| {
                let place = view.map(|it| format!(" in the view {}", it.name)).unwrap_or_default();
                format!(" does not validate{place}: its DS in {parent} matches none of its keys; put there what `zonecast ctl ds` prints, or remove the DS")
            });
        }
    }
    problems.into_iter().collect()
}

fn describe(mut lines: Vec<String>, mut zones: Vec<(ZoneName, String)>) -> Vec<String> {
    zones.sort_unstable_by(|a, b| a.0.listing_cmp(&b.0));
    let total = lines.len() + zones.len();
    let zones = zones.into_iter().take(MAX_PROBLEMS);
    lines.extend(zones.map(|(apex, rest)| format!("{apex}{rest}")));
    if total > MAX_PROBLEMS {
        lines.splice(MAX_PROBLEMS.., [format!("and {} more", total - MAX_PROBLEMS)]);
    }
    lines
}

fn server_digest(snapshot: &answer::Snapshot) -> u128 {
    let versions = snapshot.iter().filter_map(ServedZone::version);
    versions.fold(0, |sum, version| sum.wrapping_add(version.tally().digest))
}

fn serialize_digest<S: serde::Serializer>(digest: &u128, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{digest:032x}"))
}
