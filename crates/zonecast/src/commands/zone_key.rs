//! `zonecast key generate`, `list`, `ds`, `set`, `plan` and `log`: the keys that sign a zone.

mod listing;
mod log;
pub(super) mod offline;
mod plan;
mod times;

use anyhow::{Context, bail};
use diagnostic::Diagnostic;
use dnssec::{
    Algorithm, Key, KeyResponse, KeySpec, MissingSuccessor, Role, State, Time, Timing, Ttls,
    check_schedule,
};
use serde_json::json;
use wire::{Name, NameBuf};
use zone_manager::DsRecord;

use self::listing::{KeyRow, write_table};
use self::times::{TIME_FLAGS, Times};
use crate::terminal::{self, Format};
use crate::zone_keys::{KeyArgs, ZoneKeys};

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Make a key for a zone: by default a CSK, which signs as soon as that is safe
    Generate {
        #[command(flatten)]
        target: Target,
        /// ecdsap256sha256 [default], ecdsap384sha384, ed25519, ed448, rsasha256 or rsasha512
        #[arg(long)]
        algorithm: Option<Algorithm>,
        /// csk signs everything, ksk the keys, and zsk the rest
        #[arg(long, default_value = "csk")]
        role: Role,
        /// The size of an RSA key: 2048 [default], 3072 or 4096
        #[arg(long, value_name = "N")]
        bits: Option<usize>,
        #[command(flatten)]
        times: Times,
    },
    /// Show a zone's keys, with their states and times
    List(Target),
    /// Print the DS records for the parent zone
    Ds(Target),
    /// Show the coming key steps, with the earliest time of each and what it waits for
    Plan {
        #[command(flatten)]
        target: Target,
        /// How far to look: YYYYMMDDHHMMSS in UTC, or an offset like +2y [default: a year]
        #[arg(long, value_name = "TIME", value_parser = |text: &str| Time::parse(text, Time::now()))]
        until: Option<Time>,
    },
    /// Show each key step that the daemon has taken, and its evidence
    Log(Target),
    /// Change when a key is published, signs, stops and goes
    #[command(group = clap::ArgGroup::new("any").args(TIME_FLAGS).multiple(true).required(true))]
    Set {
        #[command(flatten)]
        target: Target,
        /// The key's tag, as `key list` shows it
        tag: u16,
        #[command(flatten)]
        times: Times,
    },
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The zone's name
    zone: NameBuf,
    #[command(flatten)]
    key_args: KeyArgs,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(verb: Verb) -> anyhow::Result<()> {
    let (Verb::Generate { target, .. }
    | Verb::List(target)
    | Verb::Ds(target)
    | Verb::Plan { target, .. }
    | Verb::Log(target)
    | Verb::Set { target, .. }) = &verb;
    let (zone, now) = (&*target.zone, Time::now());
    let zone_keys = target.key_args.open(zone)?;
    let key = match &verb {
        Verb::Generate { algorithm, role, bits, times, .. } => {
            let algorithm = algorithm.unwrap_or(zone_keys.table.algorithm);
            let (timing, token) = (times.for_new_key(now), zone_keys.token_for(*role));
            let spec = KeySpec { algorithm, bits: *bits, role: *role, timing, token };
            generate(zone, &zone_keys, spec, times, now)?
        }
        Verb::Set { tag, times, .. } => set(zone, &zone_keys, *tag, times, now)?,
        Verb::Ds(_) => return print_ds(target, &zone_keys, now),
        Verb::Plan { until, .. } => return plan::run(target, &zone_keys, *until, now),
        Verb::Log(_) => return log::run(target, &zone_keys),
        Verb::List(_) => {
            warn_of_missing_successor(zone, &zone_keys);
            let keys = zone_keys.load(zone)?;
            let describe = |key| KeyRow::of(key, zone, &zone_keys, now);
            let keys: Vec<KeyRow> = keys.iter().map(describe).collect::<Result<_, _>>()?;
            return target
                .format
                .print(&json!({ "zone": zone, "keys": keys }), |out| write_table(&keys, out));
        }
    };
    warn_of_missing_successor(zone, &zone_keys);
    let row = KeyRow::of(&key, zone, &zone_keys, now)?;
    target.format.print(&row, |out| write_table(std::slice::from_ref(&row), out))
}

fn warn_of_missing_successor(zone: &Name, zone_keys: &ZoneKeys) {
    let keys = zone_keys.folder.load(zone, None).unwrap_or_default();
    if let Some(missing) =
        MissingSuccessor::among(&keys).filter(|_| zone_keys.table.rules.policy.is_none())
    {
        terminal::note(Diagnostic::warning(missing.to_string(), ""));
    }
}

fn generate(
    zone: &Name,
    zone_keys: &ZoneKeys,
    mut spec: KeySpec<'_>,
    times: &Times,
    now: Time,
) -> anyhow::Result<Key> {
    let ttls = times.ttls(zone, zone_keys);
    let others = zone_keys.load(zone).unwrap_or_default();
    let wait = prepublication(&spec, &others, ttls, now);
    if !times.has_activation() {
        spec.timing.activate = spec.timing.publish.map(|time| time + wait);
    }
    // The gap after publication is the operator's choice by now. The key's end is still checked.
    let before = Timing { inactive: None, delete: None, ..spec.timing };
    times.refuse(spec.timing.check(before, ttls, false, now))?;
    let key = zone_keys.generate(zone, spec)?;
    let (tag, Some(start)) = (key.dnskey.tag(), key.timing.activate) else { return Ok(key) };
    let safe_from = key.timing.publish.unwrap_or(now).max(now) + wait;
    if wait > 0 && start < safe_from {
        terminal::note(Diagnostic::warning(
            format!("key {tag} is active at {start}, before all resolvers can validate with it"),
            format!(
                "if the zone is served, put that off: `zonecast key set --activate {safe_from}`"
            ),
        ));
    } else if start > now && !others.is_empty() {
        terminal::note(format_args!("note: key {tag} begins to sign at {start}"));
    } else if !others.is_empty() {
        terminal::note(format_args!(
            "note: key {tag} begins to sign at once; if the zone is signed already, a ZSK or CSK \
             is first published for the DNSKEY TTL of {} s",
            ttls.dnskey
        ));
    }
    Ok(key)
}

/// How many seconds a new key must be published beside `others` before it is active.
fn prepublication(new: &KeySpec<'_>, others: &[Key], ttls: Ttls, now: Time) -> u32 {
    /// Keys that are this close in age were made together, for a zone that is not signed yet.
    const TOGETHER_SECONDS: u32 = 600;
    let was_active = |key: &Key, time| key.timing.state(time) == State::Active;
    let (alike, unlike): (Vec<_>, Vec<_>) = (others.iter().filter(|key| was_active(key, now)))
        .partition(|key| key.dnskey.algorithm() == new.algorithm);
    if alike.is_empty() {
        // Sets without the new algorithm's signatures must leave the caches (RFC 6781 §4.1.4).
        return if unlike.is_empty() { 0 } else { ttls.longest.max(ttls.dnskey) };
    }
    let awaits_zsk = |key: &&Key| key.role == Role::Ksk && !was_active(key, now - TOGETHER_SECONDS);
    // A further KSK only adds a signature to the DNSKEY set, which carries the key itself.
    if new.role == Role::Ksk || alike.iter().all(awaits_zsk) { 0 } else { ttls.dnskey }
}

fn set(
    zone: &Name,
    zone_keys: &ZoneKeys,
    tag: u16,
    times: &Times,
    now: Time,
) -> anyhow::Result<Key> {
    if let Some(policy) = zone_keys.table.rules.policy.as_ref().filter(|it| !it.has_offline_ksk) {
        bail!(
            "policy `{}` decides when the keys of `{zone}` change; use `zonecast ctl rollover`",
            policy.name
        );
    }
    let (mut named, others): (Vec<_>, Vec<_>) =
        zone_keys.keys(zone)?.into_iter().partition(|key| key.dnskey.tag() == tag);
    let mut key = named
        .pop()
        .with_context(|| format!("`{zone}` has no key {tag}; see `zonecast key list`"))?;
    if !named.is_empty() {
        bail!(
            "several keys of `{zone}` have the tag {tag}; move all but one aside while you set it"
        );
    }
    let before = key.timing.explicit();
    key.timing = times.applied_to(before, now);
    times.refuse(check_schedule(&key, before, &others, times.ttls(zone, zone_keys), now))?;
    zone_keys.folder.set_timing(zone, &key, key.timing)?;
    let all = || others.iter().chain([&key]).map(|key| key.timing);
    let ends = all().flat_map(|timing| [timing.inactive, timing.delete]).flatten();
    let stops_now = (before.state(now) == State::Active).then_some(now);
    let has_no_active_key = |&time: &Time| all().all(|timing| timing.state(time) != State::Active);
    if let Some(time) =
        ends.map(|time| time.max(now)).chain(stops_now).filter(has_no_active_key).min()
    {
        let message = format!("no key of `{zone}` is active after {time}");
        terminal::note(Diagnostic::warning(
            message,
            "from then on `sign` fails, and the daemon keeps the last keys and reports a problem",
        ));
    }
    Ok(key)
}

fn print_ds(
    Target { zone, format, .. }: &Target,
    zone_keys: &ZoneKeys,
    now: Time,
) -> anyhow::Result<()> {
    let mut keys = zone_keys.keys(zone)?;
    let response =
        offline::stored_response(zone, &zone_keys.folder, &zone_keys.table.rules, &keys)?;
    if let Some(KeyResponse { bundles }) = response.filter(|it| !it.bundles.is_empty()) {
        let past = bundles.iter().rposition(|it| it.start <= now).unwrap_or(0);
        keys.clear();
        for ksk in bundles.iter().skip(past).flat_map(|it| it.ksks()) {
            if keys.iter().all(|key| key.dnskey != ksk) {
                keys.push(Key::without_files(ksk));
            }
        }
    }
    keys.retain(|key| {
        key.role != Role::Zsk
            && !matches!(key.timing.state(now), State::Retired | State::Deleted)
            && key.timing.sync_delete.is_none_or(|time| time > now)
    });
    if keys.is_empty() {
        bail!("`{zone}` has no KSK or CSK that signs now or will; see `zonecast key list`");
    }
    let records = Vec::from_iter(keys.iter().map(|key| DsRecord::of(zone, &key.dnskey)));
    format.print(&json!({ "zone": zone, "ds": records }), |out| {
        records.iter().try_for_each(|it| writeln!(out, "{}", it.line(zone)))
    })
}
