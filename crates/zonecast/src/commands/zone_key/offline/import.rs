//! `zonecast key import-skr`: checks a signed key response, and stores it in the key folder.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::anyhow;
use diagnostic::Diagnostic;
use dnssec::{Key, KeyIds, KeyResponse, ResponseEnd, Role, State, Time, list_tags};
use kasp::Action;
use serde::Deserialize;
use serde_json::json;
use server::control::Verb;
use wire::Name;
use zone_manager::{DsRecord, ZoneDs, read_key_log};

use super::split_policy;
use crate::commands::ctl;
use crate::commands::zone_key::Target;
use crate::report::count;
use crate::terminal;
use crate::zone_keys::ZoneKeys;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// The response, from `key sign-ksr` or `dnssec-ksr sign`
    file: PathBuf,
    /// Take it though resolvers cannot follow from the keys in use, as after the loss of a KSK
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(Args { target, file, force }: &Args) -> anyhow::Result<()> {
    let (zone, now) = (&*target.zone, Time::now());
    let zone_keys = target.key_args.open(zone)?;
    let (rules, folder) = (&zone_keys.table.rules, &zone_keys.folder);
    if zone_keys.control_socket().is_some() {
        split_policy(zone, &zone_keys)?;
    }
    let refusal = |problem: String| anyhow!("{}: {problem}", file.display());
    let new = KeyResponse::read(zone, file)?;
    if let Some(last) = new.bundles.last().filter(|it| it.expires <= now) {
        return Err(refusal(format!("it expired at {}; have a new request signed", last.expires)));
    }
    let path = folder.response_file(zone);
    let stored = KeyResponse::read_stored(zone, &path).unwrap_or_else(|error| {
        terminal::note(Diagnostic::warning(
            format!("the stored response is replaced: {error}"),
            "",
        ));
        KeyResponse::default()
    });
    let (whole, keys) = (new.following(&stored, now), zone_keys.load(zone)?);
    whole.check_gaps().and_then(|()| whole.check_zsks(&keys, now)).map_err(refusal)?;
    let in_use = ksks_in_use(zone, &zone_keys, &stored, &keys, now)?;
    let margin = rules.propagation_delay.saturating_add(rules.parent_ds_ttl.unwrap_or(0));
    let logged = if in_use.is_empty() { logged_ksks(zone, &zone_keys)? } else { BTreeSet::new() };
    let checked =
        check_ksk(zone, &whole, &in_use, &logged, now).and_then(|()| whole.check_rollovers(margin));
    match checked {
        Err(problem) if *force => terminal::note(Diagnostic::warning(
            problem,
            "the daemon enters such a bundle when its own expires, or at `zonecast ctl resign --force`",
        )),
        checked => checked.map_err(|it| refusal(format!("{it}, or give --force")))?,
    }
    folder.store_response(zone, &whole.to_text(now).map_err(refusal)?)?;

    let policy = zone_keys.table.policy();
    let end = ResponseEnd::of(&whole.bundles, &policy, now);
    let earlier_end = ResponseEnd::of(&stored.bundles, &policy, now).map(|it| it.expires);
    let shortening = earlier_end.filter(|&it| Some(it) > end.map(|it| it.expires));
    let warnings = [
        shortening.map(|it| format!("it replaces a response that lasted longer, until {it}")),
        whole.require_current(now).err().map(|it| it.to_string()),
        end.and_then(|it| it.notice(now)),
    ];
    warnings.into_iter().flatten().for_each(|it| terminal::note(Diagnostic::warning(it, "")));
    if rules.policy.is_some() && !rules.has_offline_ksk() {
        terminal::note("note: the daemon uses it once the zone's policy has offline-ksk = true");
    }
    let mut ds = Vec::<DsRecord>::new();
    for ksk in whole.bundles.iter().flat_map(|it| it.ksks()) {
        let record = DsRecord::of(zone, &ksk);
        ds.extend(ds.iter().all(|it| it.digest != record.digest).then_some(record));
    }
    let (bundles, until) = (whole.bundles.len(), end.map_or(now, |it| it.expires));
    let result =
        json!({ "zone": zone, "file": path, "bundles": bundles, "signed_until": until, "ds": ds });
    target.format.print(&result, |out| {
        writeln!(out, "{} of {zone} stored, valid until {until}", count(bundles, "bundle"))?;
        ds.iter().try_for_each(|it| writeln!(out, "{}", it.line(zone)))
    })
}

/// What signs the DNSKEY set now, by the best witness: the daemon, the stored response, or the key
/// files. It is empty for a zone that is not signed yet.
fn ksks_in_use(
    zone: &Name,
    zone_keys: &ZoneKeys,
    stored: &KeyResponse,
    keys: &[Key],
    now: Time,
) -> anyhow::Result<Vec<DsRecord>> {
    let verb = Verb::Ds { zone: Some(zone_keys.zone_name(zone)) };
    let reply = zone_keys.control_socket().map(|socket| ctl::ask(socket, verb)).transpose()?;
    if let Some(reply) = reply.flatten().filter(|it| it["ok"] == true) {
        let served = ZoneDs::deserialize(&reply["zones"][0])?;
        return Ok(served.ds.into_iter().map(|it| it.record).collect());
    }
    let signers = match stored.bundles.iter().rfind(|it| it.start <= now) {
        Some(bundle) => {
            Vec::from_iter(bundle.ksks().filter(|key| bundle.keys.signers.contains(&key.id())))
        }
        None => {
            let signs =
                |key: &&Key| key.role != Role::Zsk && key.timing.state(now) == State::Active;
            keys.iter().filter(signs).map(|key| key.dnskey.clone()).collect()
        }
    };
    Ok(signers.iter().map(|key| DsRecord::of(zone, key)).collect())
}

/// The tags of the KSKs that the daemon has last published, for when no other witness is left.
fn logged_ksks(zone: &Name, zone_keys: &ZoneKeys) -> anyhow::Result<BTreeSet<u16>> {
    let steps = zone_keys.key_log.as_ref().map(|path| read_key_log(path, zone)).transpose()?;
    let mut tags = BTreeSet::new();
    for step in steps.into_iter().flatten().filter(|it| it.role != Some(Role::Zsk)) {
        match (step.step, step.tag) {
            (Action::Publish | Action::Adopt | Action::RequestDs, Some(tag)) => {
                _ = tags.insert(tag)
            }
            (Action::Remove, Some(tag)) => _ = tags.remove(&tag),
            _ => {}
        }
    }
    Ok(tags)
}

/// A KSK in use must sign a bundle that the zone can enter next.
fn check_ksk(
    zone: &Name,
    response: &KeyResponse,
    in_use: &[DsRecord],
    logged: &BTreeSet<u16>,
    now: Time,
) -> Result<(), String> {
    let begun = response.bundles.iter().filter(|it| it.start <= now).count();
    let next = || response.bundles.iter().take(begun.max(1));
    let mut signers =
        next().flat_map(|it| it.ksks().filter(|key| it.keys.signers.contains(&key.id())));
    let is_in_use = |digest: String| in_use.iter().any(|it| it.digest == digest);
    let ours = Vec::from_iter(in_use.iter().map(|it| &it.tag).chain(logged).map(u16::to_string));
    if ours.is_empty()
        || signers.any(|it| is_in_use(DsRecord::of(zone, &it).digest) || logged.contains(&it.tag()))
    {
        return Ok(());
    }
    let theirs = KeyIds::from_iter(next().flat_map(|it| it.keys.signers.iter().copied()));
    Err(format!(
        "it is signed by KSK {}, but KSK {} is in use; have that one sign too",
        list_tags(&theirs),
        ours.join(", ")
    ))
}
