//! `zonecast key ksr`: makes the ZSKs of a period, and asks for their DNSKEY sets to be signed.

use anyhow::{anyhow, bail};
use dnssec::{Key, KeyRequest, KeySpec, Role, State, Time, Timing};
use kasp::KeyPolicy;
use wire::{Name, NameBuf};

use super::{split_policy, time_arg};
use crate::commands::zone_key::times::longest_ttl;
use crate::terminal::{self, Failure};
use crate::zone_keys::{KeyArgs, ZoneKeys};

/// Ten years of weekly rollovers. More is a slip, which would fill the key folder or the token.
const MAX_NEW_KEYS: i64 = 520;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The zone's name
    zone: NameBuf,
    #[command(flatten)]
    key_args: KeyArgs,
    /// The start of the period: YYYYMMDDHHMMSS in UTC, or an offset like +30d [default: now]
    #[arg(long, value_name = "TIME", value_parser = time_arg)]
    from: Option<Time>,
    /// The end of the period
    #[arg(long, value_name = "TIME", value_parser = time_arg)]
    until: Time,
    /// Replace the ZSK as soon as caches allow, and drop those that were to follow it
    #[arg(long)]
    new_zsk: bool,
}

/// In seconds.
struct Waits {
    /// What caches need to learn of a key.
    least_lead: u32,
    /// How long a ZSK is published before it signs, and after it has stopped.
    lead: u32,
    retirement: u32,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let (zone, now) = (&*args.zone, Time::now());
    let (from, until) = (args.from.unwrap_or(now).max(now), args.until);
    if until <= from {
        bail!(Failure::Usage(format!("--until must lie after {from}")));
    }
    let zone_keys = args.key_args.open(zone)?;
    let policy = split_policy(zone, &zone_keys)?;
    if policy.zsk_lifetime > 0 && (until.0 - from.0) / i64::from(policy.zsk_lifetime) > MAX_NEW_KEYS
    {
        bail!("that period takes over {MAX_NEW_KEYS} ZSKs; give an earlier --until");
    }
    let (waits, mut zsks) = (Waits::of(zone, &zone_keys, policy), Vec::new());
    for key in zone_keys.load(zone)? {
        if key.role == Role::Zsk && key.timing.state(now) != State::Deleted {
            check_zsk(&key, policy)?;
            zsks.push(key);
        }
    }
    let stored = zsks.clone();
    schedule_existing(&mut zsks, &waits, from, args.new_zsk);
    while let Some(timing) = next_zsk(&zsks, policy, &waits, from, until) {
        let (timing, role) = (Timing { created: Some(now), ..timing }, Role::Zsk);
        let (bits, token) = (zone_keys.table.bits_for(role), zone_keys.token_for(role));
        let spec = KeySpec { algorithm: policy.algorithm, bits, role, timing, token };
        let key = zone_keys.generate(zone, spec)?;
        let (tag, start) = (key.dnskey.tag(), timing.activate.unwrap_or(from));
        terminal::note(format_args!("note: made ZSK {tag}, which signs from {start}"));
        zsks.push(key);
    }
    schedule_retirements(&mut zsks, &waits, from);
    for key in &zsks {
        let old = stored.iter().find(|it| it.dnskey == key.dnskey);
        if old.map_or(key.timing.inactive.is_some(), |old| old.timing != key.timing) {
            zone_keys.folder.set_timing(zone, key, key.timing)?;
        }
    }
    let request = KeyRequest::of_keys(zone, &zsks, zone_keys.table.rules.dnskey_ttl, from, until);
    let text = request.to_text(now).map_err(|it| anyhow!("cannot write the request: {it}"))?;
    terminal::print(|out| out.write_all(text.as_bytes()))
}

impl Waits {
    /// A signed schedule cannot be moved, so each wait has slack for a step that comes late.
    fn of(zone: &Name, zone_keys: &ZoneKeys, policy: &KeyPolicy) -> Self {
        let (rules, refresh) = (&zone_keys.table.rules, zone_keys.table.policy().refresh);
        let slack = match policy.zsk_lifetime {
            0 => refresh,
            lifetime => refresh.min(lifetime / 3),
        };
        let wait = |ttl: u32| ttl.saturating_add(rules.propagation_delay).saturating_add(1);
        let least_lead = wait(rules.dnskey_ttl);
        Self {
            least_lead,
            lead: least_lead.saturating_add(slack),
            retirement: wait(longest_ttl(zone, zone_keys)).saturating_add(slack),
        }
    }
}

fn check_zsk(key: &Key, policy: &KeyPolicy) -> anyhow::Result<()> {
    let (tag, algorithm) = (key.dnskey.tag(), key.dnskey.algorithm());
    if algorithm != policy.algorithm {
        bail!(
            "ZSK {tag} is of {algorithm}, and policy `{}` asks for {}; an algorithm rollover needs \
             the KSK online",
            policy.name,
            policy.algorithm
        );
    }
    Ok(())
}

/// The ZSKs that sign at some time and are still published at `from`, in their order.
fn succession(zsks: &[Key], from: Time) -> Vec<(Time, usize)> {
    let live = zsks.iter().enumerate().filter(|(_, key)| key.timing.state(from) != State::Deleted);
    let mut order = Vec::from_iter(live.filter_map(|(at, key)| Some((key.timing.activate?, at))));
    order.sort_unstable();
    order
}

fn schedule_existing(zsks: &mut [Key], waits: &Waits, from: Time, replaces: bool) {
    for Key { timing, .. } in zsks.iter_mut().filter(|it| it.timing.state(from) != State::Deleted) {
        *timing = timing.explicit();
        // The daemon had published it, and was waiting for caches.
        let start = *timing.activate.get_or_insert(from + waits.lead);
        if replaces && start > from {
            timing.delete = Some(from);
        } else if replaces && timing.inactive.is_none_or(|time| time > from) {
            (timing.inactive, timing.delete) = (Some(from), None);
        }
    }
}

/// The times of the next ZSK to make, if the period needs another.
fn next_zsk(
    zsks: &[Key],
    policy: &KeyPolicy,
    waits: &Waits,
    from: Time,
    until: Time,
) -> Option<Timing> {
    let Some(&(start, last)) = succession(zsks, from).last() else {
        return Some(Timing::active_from(from));
    };
    let Timing { inactive, delete, .. } = zsks[last].timing;
    let end = match (inactive.or(delete), policy.zsk_lifetime) {
        (Some(end), _) => end.max(from + waits.least_lead),
        (None, 0) => return None,
        (None, lifetime) => (start + lifetime).max(from + waits.lead),
    };
    let end = end.max(start + 1);
    let publish = (end - waits.lead).max(from);
    (publish <= until).then(|| Timing { activate: Some(end), ..Timing::active_from(publish) })
}

/// Each ZSK signs until its successor does, and stays while caches may have its signatures.
fn schedule_retirements(zsks: &mut [Key], waits: &Waits, from: Time) {
    let order = succession(zsks, from);
    for (&(_, old), &(end, _)) in order.iter().zip(order.iter().skip(1)) {
        let timing = &mut zsks[old].timing;
        if timing.inactive != Some(end) || timing.delete.is_none() {
            (timing.inactive, timing.delete) = (Some(end), Some(end.max(from) + waits.retirement));
        }
    }
}
