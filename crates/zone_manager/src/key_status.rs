//! A zone's keys as an operator sees them: their states, the steps to come, and the DS records.

use config::ZoneSettings;
use dnssec::{Dnskey, Key, Presence, ResponseEnd, Role, Time};
use kasp::{Action, KeyReport, PlannedStep, Situation, Wait};
use serde::{Deserialize, Serialize};
use wire::Serial;
use wire::ZoneName;
use zone::ZoneRead;

use crate::commit::signing_keys::location_of_keys;
use crate::ds_record::DsRecord;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::ZoneMetadata;
use crate::registry::keys::Watch;
use crate::registry::signing::SigningState;

/// Some centuries of monthly rollovers.
const MAX_PLANNED_STEPS: usize = 10_000;

#[derive(Debug, Serialize)]
pub struct KeyStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    pub keys: Vec<KeyLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_key_step: Option<String>,
    /// The earliest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_key_step_at: Option<Time>,
    pub waits_for: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_step_overdue_seconds: Option<i64>,
    /// When the last signatures of an offline KSK expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_sets_signed_until: Option<Time>,
}

#[derive(Debug, Serialize)]
pub struct KeyLine {
    pub tag: u16,
    pub role: Role,
    pub algorithm: String,
    pub state: String,
    pub dnskey: &'static str,
    pub signatures: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ds: Option<&'static str>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyPlan {
    pub zone: ZoneName,
    pub policy: Option<String>,
    pub steps: Vec<PlanLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_sets_signed_until: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PlanLine {
    /// The earliest.
    pub time: Time,
    pub step: Action,
    pub role: Option<Role>,
    pub algorithm: Option<String>,
    /// Absent for a key that is not made yet.
    pub tag: Option<u16>,
    pub waits_for: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ZoneDs {
    pub zone: ZoneName,
    pub ds: Vec<DsLine>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DsLine {
    #[serde(flatten)]
    pub record: DsRecord,
    /// Whether the parent should hold it now.
    pub wanted: bool,
    /// Whether the key is on its way out. If not, and it is not wanted, caches still lack the key.
    pub retired: bool,
}

impl KeyStatus {
    pub(crate) fn of(
        state: &SigningState,
        settings: &ZoneSettings,
        metadata: &ZoneMetadata,
        serial: Option<Serial>,
        now: Time,
    ) -> Option<Self> {
        let (states, table) = (metadata.provenance.key_states.as_ref()?, settings.dnssec.as_ref()?);
        let outlook = state.keys.as_ref().map(|it| it.outlook.clone()).unwrap_or_default();
        let is_insecure = states.is_going_insecure() || table.rules.is_insecure();
        let describe = |&wait: &Wait| match wait {
            Wait::DsAdded(key) if is_insecure => vec![format!(
                "the DS of key {key}, which was asked for and could still arrive; if it never \
                 will, run `zonecast ctl ds-seen ZONE {key} --gone`"
            )],
            _ => describe_present(wait, settings, &state.watch, serial),
        };
        Some(Self {
            policy: table.rules.policy.as_ref().map(|it| it.name.clone()),
            keys: states.key_reports().map(KeyLine::of).collect(),
            next_key_step: outlook.next.as_ref().map(|step| PlanLine::of(step, settings).words()),
            next_key_step_at: outlook.next.map(|step| step.time.max(now)),
            waits_for: outlook.waits.iter().flat_map(describe).collect(),
            key_step_overdue_seconds: outlook.overdue_since.map(|since| (now.0 - since.0).max(0)),
            key_sets_signed_until: state.keys.as_ref().and_then(|it| it.key_sets_signed_until),
        })
    }
}

impl KeyLine {
    fn of(key: KeyReport) -> Self {
        Self {
            tag: key.id.tag,
            role: key.role,
            algorithm: key.id.algorithm().to_string().to_lowercase(),
            state: key.state.to_string(),
            dnskey: key.dnskey.word(),
            signatures: key.signatures.word(),
            ds: key.ds.map(Presence::word),
        }
    }
}

impl KeyPlan {
    pub fn of(
        zone: &ZoneName,
        states: &kasp::KeyStates,
        at: &Situation<'_>,
        settings: &ZoneSettings,
        until: Time,
    ) -> Self {
        let steps = states.timeline(at, until, MAX_PLANNED_STEPS);
        let end = ResponseEnd::of(at.bundles, &dnssec::Policy::default(), at.now);
        Self {
            key_sets_signed_until: end.map(|it| it.expires),
            zone: zone.into(),
            policy: at.rules.policy.as_ref().map(|it| it.name.clone()),
            steps: steps.iter().map(|step| PlanLine::of(step, settings)).collect(),
        }
    }
}

impl PlanLine {
    fn of(step: &PlannedStep, settings: &ZoneSettings) -> Self {
        Self {
            time: step.time,
            step: step.action,
            role: step.role,
            algorithm: step.algorithm.map(|it| it.to_string().to_lowercase()),
            tag: step.tag,
            waits_for: step
                .waits
                .iter()
                .filter_map(|&wait| describe_planned(wait, settings))
                .collect(),
        }
    }

    /// The step and its key.
    pub fn words(&self) -> String {
        match (self.role, self.tag) {
            (Some(role), Some(tag)) => format!("{} {role} {tag}", self.step),
            (Some(role), None) => format!("{} new {role}", self.step),
            (None, _) => self.step.to_string(),
        }
    }
}

impl ZoneManager {
    pub fn key_plan(&self, apex: &ZoneName, until: Time) -> Result<KeyPlan, ZoneError> {
        let (settings, config) = (self.settings(apex).ok_or(ZoneError::Unknown)?, self.config());
        let ZoneMetadata { provenance, signing, .. } = self.stored(apex)?.metadata;
        let signed = settings
            .dnssec
            .as_ref()
            .zip(provenance.key_states)
            .filter(|_| signing.renewal().is_some());
        let (table, states) = signed.ok_or_else(not_signed)?;
        let (folder, clock) = (config.key_dir(table), self.signer_time());
        let keys = self.environment.keys.load(&location_of_keys(apex, &folder, &config, table))?;
        let was_published = |key: &Key| provenance.keys.has_key(apex, &key.dnskey);
        let served = self.content(apex).ok();
        let bundles = self.bundles(apex, table, served.as_ref().map(|it| it as _), clock.now);
        let at = Situation {
            bundles: &bundles.all,
            rules: &table.rules,
            keys: &keys,
            was_published: &was_published,
            now: clock.now,
            clock_set_at: clock.set_at,
        };
        Ok(KeyPlan::of(apex, &states, &at, &settings, until))
    }

    /// The DS records of one zone, or of all that we sign.
    pub fn ds_records(&self, zone: Option<&ZoneName>) -> Result<Vec<ZoneDs>, ZoneError> {
        let Some(apex) = zone else {
            let mut zones = self.zones_with(|settings| settings.dnssec.is_some());
            zones.sort_unstable_by(ZoneName::listing_cmp);
            return Ok(zones.iter().filter_map(|apex| self.ds_of(apex)).collect());
        };
        self.zone_config(apex).ok_or(ZoneError::Unknown)?;
        Ok(vec![self.ds_of(apex).ok_or_else(not_signed)?])
    }

    fn ds_of(&self, apex: &ZoneName) -> Option<ZoneDs> {
        let stored = self.stored(apex).ok()?;
        stored.metadata.signing.renewal()?;
        let (node, states) = (stored.version?.node(apex)?, stored.metadata.provenance.key_states?);
        let dnskeys = Dnskey::all_at(node.view());
        let signers =
            || states.key_reports().filter(|it| states.duties().key_signers.contains(&it.id));
        // BIND signs the DNSKEY set with its ZSKs too.
        let has_ksk = signers().any(|key| key.role != Role::Zsk);
        let ds = signers()
            .filter(|key| key.role != Role::Zsk || key.ds.is_some() || key.is_ds_wanted || !has_ksk)
            .filter_map(|key| {
                let record = DsRecord::of(apex, dnskeys.iter().find(|it| it.id() == key.id)?);
                Some(DsLine { record, wanted: key.is_ds_wanted, retired: key.is_ds_retired })
            });
        Some(ZoneDs { zone: apex.into(), ds: ds.collect() })
    }
}

fn not_signed() -> ZoneError {
    ZoneError::refused(
        "the zone is not signed by this server",
        "`zonecast ctl zonestatus` shows how it stands",
    )
}

/// A line for each server or record that is awaited now.
fn describe_present(
    wait: Wait,
    settings: &ZoneSettings,
    watch: &Watch,
    ours: Option<Serial>,
) -> Vec<String> {
    let parent = |key, verb, flag| {
        let source = match (parent_servers(settings), &watch.parent_error) {
            (Some(_), Some(error)) => format!("; {error}"),
            (Some(servers), None) => format!(", at {servers}"),
            (None, _) => format!("; then run `zonecast ctl ds-seen ZONE {key}{flag}`"),
        };
        vec![format!("the parent to {verb} the DS of key {key}{source}")]
    };
    match wait {
        Wait::Servers(serial) => {
            let lagging = settings.watched().iter().map(|it| it.address);
            let lines =
                lagging.filter(|&it| !watch.has_followed(it, serial, ours)).map(|address| {
                    let seen = watch.servers.iter().find(|it| it.address == address);
                    let last = match seen.map(|it| (&it.error, it.serial)) {
                        Some((Some(error), _)) => format!("; {error}"),
                        Some((None, Some(theirs))) => format!("; it has {theirs}"),
                        _ => String::new(),
                    };
                    format!("{address} to serve serial {serial}{last}")
                });
            lines.collect()
        }
        Wait::Signatures { rrsets } => {
            vec![format!("{rrsets} RRsets to be signed with the new key")]
        }
        Wait::Caches { until } => vec![format!("earlier records to leave caches, until {until}")],
        Wait::DsAdded(key) => parent(key, "add", ""),
        Wait::DsRemoved(key) => parent(key, "remove", " --gone"),
    }
}

fn describe_planned(wait: Wait, settings: &ZoneSettings) -> Option<String> {
    let source = || parent_servers(settings).map_or("by `ds-seen`".into(), |it| format!("at {it}"));
    Some(match wait {
        Wait::Servers(_) => format!("servers {}", addresses(settings.watched())?),
        Wait::Signatures { rrsets } => format!("new signatures on {rrsets} RRsets"),
        Wait::Caches { .. } => "caches".into(),
        Wait::DsAdded(_) => format!("the new DS, {}", source()),
        Wait::DsRemoved(_) => format!("the old DS gone, {}", source()),
    })
}

fn parent_servers(settings: &ZoneSettings) -> Option<String> {
    addresses(&settings.dnssec.as_ref()?.parent)
}

fn addresses(peers: &[config::Peer]) -> Option<String> {
    (!peers.is_empty())
        .then(|| Vec::from_iter(peers.iter().map(|it| it.address.to_string())).join(", "))
}
