//! `zonecast key plan`: the steps that a zone's keys are going to take.

use std::io::{self, Write};

use anyhow::bail;
use dnssec::{Key, Time};
use kasp::{Earlier, KeyStates, Situation};
use serde::Deserialize;
use server::control::Verb;
use wire::Name;
use zone_manager::KeyPlan;

use super::Target;
use super::times::longest_ttl;
use crate::commands::ctl;
use crate::terminal;
use crate::zone_keys::ZoneKeys;

/// A year shows the usual ZSK's rollovers, and a yearly KSK's.
const DEFAULT_SECONDS: u32 = 370 * 86_400;

pub(super) fn run(
    target: &Target,
    zone_keys: &ZoneKeys,
    until: Option<Time>,
    now: Time,
) -> anyhow::Result<()> {
    let (zone, until) = (&*target.zone, until.unwrap_or(now + DEFAULT_SECONDS));
    let verb = Verb::KeyPlan { zone: zone_keys.zone_name(zone), until: until.0 };
    let reply = zone_keys.control_socket().map(|socket| ctl::ask(socket, verb)).transpose()?;
    let plan = match reply.flatten() {
        Some(reply) if reply["ok"] == true => KeyPlan::deserialize(&reply)?,
        // The daemon does not sign the zone yet, or does not run.
        _ => {
            terminal::note(
                "note: no daemon signs the zone, so the plan starts from its key files, as a first start would",
            );
            from_files(zone, zone_keys, until, now)?
        }
    };
    target.format.print(&plan, |out| {
        write(&plan, until, out)?;
        plan.key_sets_signed_until.map_or(Ok(()), |end| {
            writeln!(out, "the offline KSK's signatures run out at {}", terminal::date(end.0))
        })
    })
}

fn from_files(
    zone: &Name,
    zone_keys: &ZoneKeys,
    until: Time,
    now: Time,
) -> anyhow::Result<KeyPlan> {
    let rules = &zone_keys.table.rules;
    let keys = zone_keys.load(zone)?;
    if keys.is_empty() && rules.policy.is_none() {
        bail!(
            "`{zone}` has neither keys nor a policy; give its dnssec table one, or run `zonecast key generate`"
        );
    }
    let response = super::offline::stored_response(zone, &zone_keys.folder, rules, &keys)?;
    let response = response.filter(|_| rules.has_offline_ksk());
    let mut known = keys.clone();
    if let Some(response) = &response {
        known.extend(response.require_current(now)?.ksks().map(Key::without_files));
    }
    let bundles = &response.unwrap_or_default().bundles;
    let states = KeyStates::adopt(
        &known,
        Earlier::Unknown,
        rules.dnskey_ttl,
        longest_ttl(zone, zone_keys),
        now,
    );
    let at = Situation {
        rules,
        keys: &keys,
        bundles,
        was_published: &|_| false,
        now,
        clock_set_at: Time(0),
    };
    Ok(KeyPlan::of(&zone_keys.zone_name(zone), &states, &at, &zone_keys.settings, until))
}

fn write(plan: &KeyPlan, until: Time, out: &mut dyn Write) -> io::Result<()> {
    if plan.steps.is_empty() {
        return writeln!(out, "no step before {}", terminal::date(until.0));
    }
    writeln!(out, "{:20}  {:30}  waits for", "at the earliest", "step")?;
    for step in &plan.steps {
        let line = format!(
            "{:20}  {:30}  {}",
            terminal::date(step.time.0),
            step.words(),
            step.waits_for.join("; ")
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
