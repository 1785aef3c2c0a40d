//! Listing, creating, configuring and deleting zones.

use std::num::NonZeroUsize;

use axum::response::Response;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use wire::ZoneName;
use wire::{Name, NameBuf, Rtype};
use zone_manager::{
    ApiDenial, ApiZone, HostedZone, NewApiZone, SetChange, SetEdit, SetRecord, ZoneManager,
};

use super::call::Call;
use super::cryptokeys::KeyRequest;
use super::error::{Error, Result};
use super::metadata::MetadataRequest;
use super::records::{with_resolved_aliases, zone_reply};
use super::reply;
use super::rrset_json::{RrsetRequest, absolute_name, quoted};
use super::zone_json::{SettingsRequest, ZoneSummary};

/// PowerDNS's default.
const NAMESERVER_TTL: u32 = 3600;
/// The records of some twenty networks of 256 addresses.
const MAX_GENERATED_BYTES: usize = 256 << 10;
/// A short line grows by the zone's name in its owner and in its target.
const MAX_GROWTH: usize = 8;

/// What a new zone has besides its settings.
#[derive(Deserialize)]
struct ContentRequest {
    name: String,
    nameservers: Option<Vec<String>>,
    rrsets: Option<Vec<RrsetRequest>>,
    zone: Option<String>,
    /// With these two, a zone from another server is whole from its first answer.
    metadata: Option<Vec<MetadataRequest>>,
    cryptokeys: Option<Vec<KeyRequest>>,
}

pub(super) async fn list(call: Call) -> Result {
    call.answer_at_length(|call, zones| {
        let (after, account) =
            (call.parameter::<NameBuf>("after")?, call.parameter::<String>("account")?);
        let is_wanted = |zone: &HostedZone| {
            after.as_ref().is_none_or(|it| zone.apex.canonical_cmp(it).is_gt())
                && account.as_ref().is_none_or(|it| it == zone.account())
        };
        let limit = call.parameter("limit")?.map_or(usize::MAX, NonZeroUsize::get);
        let line = |zone: &HostedZone| is_wanted(zone).then(|| ZoneSummary::from(zone).to_json());
        let lines = match call.parameter::<NameBuf>("zone")?.map(ZoneName::plain) {
            Some(apex) => Vec::from_iter(
                zones.hosted_zone(&call.token, &apex).ok().and_then(|it| Some((apex, line(&it)?))),
            ),
            None => zones.list_hosted_zones(&call.token, line),
        };
        let next = (lines.len() > limit).then(|| call.next_page("after", &lines[limit - 1].0));
        let page = lines.iter().take(limit).map(|(_, line)| line);
        let mut json =
            Vec::with_capacity(page.clone().map(|line| line.len() + 1).sum::<usize>() + 2);
        json.push(b'[');
        for (at, line) in page.enumerate() {
            json.extend((at > 0).then_some(b','));
            json.extend_from_slice(line);
        }
        json.push(b']');
        Ok((json, next))
    })
    .await
}

pub(super) async fn create(call: Call) -> Result {
    let read = |call: &Call, zones: &ZoneManager| {
        call.caller()?.ensure_manager()?;
        new_zone(call, zones.unix_time())
    };
    with_resolved_aliases(
        call,
        read,
        |new| &new.sets,
        |call, zones, caller, new| {
            let apex = new.apex.clone();
            call.flag("rrsets")?;
            zones.create_zone(caller, new)?;
            match caller.is_dry_run {
                true => Ok(reply::no_content()),
                false => Ok(reply::created(zone_reply(call, zones, &apex)?)),
            }
        },
    )
    .await
}

pub(super) async fn change(call: Call) -> Result {
    #[derive(Deserialize)]
    struct Records {
        rrsets: Option<Vec<IgnoredAny>>,
    }
    call.answer(|call, zones| {
        let (caller, apex) = (call.caller()?, call.zone()?);
        zones.hosted_zone(&call.token, &apex)?;
        let request: SettingsRequest = call.json()?;
        if call.json::<Records>()?.rrsets.is_some_and(|it| !it.is_empty()) {
            return Err(Error::invalid(
                "a PUT changes only a zone's settings; send `rrsets` in a PATCH",
            ));
        }
        let unsigns = request.dnssec == Some(false) && !caller.is_dry_run;
        let was_signed = zones.configure_zone(&caller, &apex, |settings, zone| {
            request.apply_to(settings, Some(zone)).map(|()| zone.is_signed_here())
        })?;
        if unsigns && was_signed {
            zones.retire_cryptokeys(&caller, &apex)?;
        }
        Ok(reply::no_content())
    })
    .await
}

pub(super) async fn delete(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.delete_hosted_zone(&call.caller()?, &call.zone()?)?;
        Ok(reply::no_content())
    })
    .await
}

pub(super) async fn notify(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.queue_notify(&call.caller_without_dry_run()?, &call.zone()?)?;
        Ok(result("Notification queued"))
    })
    .await
}

pub(super) async fn retrieve(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.queue_transfer(&call.caller_without_dry_run()?, &call.zone()?)?;
        Ok(result("Transfer queued"))
    })
    .await
}

/// Each commit makes the proofs that PowerDNS makes here, so nothing is ever left to do.
pub(super) async fn rectify(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.hosted_zone(&call.token, &call.zone()?)?;
        Ok(result("Rectified"))
    })
    .await
}

fn result(text: &str) -> Response {
    reply::json(&json!({ "result": text }))
}

fn new_zone(call: &Call, now: u64) -> Result<NewApiZone> {
    let (content, request): (ContentRequest, SettingsRequest) = (call.json()?, call.json()?);
    let refuse =
        |why: &str| Error::invalid(format!("the zone's name `{}` {why}", quoted(&content.name)));
    let apex = absolute_name(&content.name).map_err(|why| refuse(&why))?;
    if !apex.labels().flatten().all(|it| it.is_ascii_alphanumeric() || b"-_/".contains(it)) {
        return Err(refuse("may have only letters, digits, `-`, `_` and `/`"));
    }
    let (mut settings, is_signed) = (ApiZone::default(), request.dnssec);
    for entry in content.metadata.into_iter().flatten() {
        entry.add_to(&mut settings)?;
    }
    // A zone that comes with its keys keeps its denial, whatever the pattern's is.
    if request.nsec3param.as_deref() == Some("") && content.cryptokeys.iter().flatten().count() > 0
    {
        settings.denial = ApiDenial::Nsec;
    }
    request.apply_to(&mut settings, None)?;
    let keys = content
        .cryptokeys
        .into_iter()
        .flatten()
        .map(KeyRequest::into_key)
        .collect::<Result<_>>()?;
    let sets = content.rrsets.into_iter().flatten().map(|set| set.into_new_set(now));
    let mut sets = sets.collect::<Result<Vec<_>>>()?;
    match content.zone.filter(|text| !text.is_empty()) {
        Some(_) if !sets.is_empty() => {
            return Err(Error::invalid("give either `rrsets` or `zone`"));
        }
        Some(text) => sets = sets_in_text(&apex, &text)?,
        None => {}
    }
    // A panel sends its own servers along with any kind of zone.
    if let Some(names) =
        content.nameservers.filter(|it| !it.is_empty() && !settings.kind.is_secondary())
    {
        if sets.iter().any(|set| set.rtype == Rtype::NS && set.owner == apex) {
            return Err(Error::invalid("give either `nameservers` or an NS set at the apex"));
        }
        let record = |text: &String| match absolute_name(text) {
            Ok(name) => Ok(SetRecord { rdata: name.as_bytes().into(), is_disabled: false }),
            Err(why) => Err(Error::invalid(format!("the nameserver `{}` {why}", quoted(text)))),
        };
        sets.push(new_set(
            &apex,
            Rtype::NS,
            NAMESERVER_TTL,
            names.iter().map(record).collect::<Result<_>>()?,
        ));
    }
    Ok(NewApiZone { apex: ZoneName::plain(apex), settings, is_signed, sets, keys })
}

fn sets_in_text(apex: &Name, text: &str) -> Result<Vec<SetEdit>> {
    let (origin, max_size) = (zonefile::Origin::Binding(apex), Some(generated_limit(text) as u64));
    let parsed = zonefile::read_text(
        text.as_bytes(),
        &zonefile::Options { origin, max_size, ..Default::default() },
    );
    let Ok(zone) = parsed.zone else {
        let error = parsed.findings.kept().iter().find(|it| it.severity == zone::Severity::Error);
        let why = error.map(|it| format!("line {}: {}; {}", it.place.line, it.message, it.advice));
        return Err(Error::invalid(format!("`zone` cannot be read: {}", why.unwrap_or_default())));
    };
    let sets = zone.iter().flat_map(|node| {
        node.rrsets().map(move |set| {
            let records = set.rdatas().map(|it| SetRecord { rdata: it.into(), is_disabled: false });
            new_set(node.owner, set.rtype(), set.ttl, records.collect())
        })
    });
    Ok(sets.collect())
}

/// A short body must not make a large zone by `$GENERATE`, since only bodies count against memory.
fn generated_limit(text: &str) -> usize {
    MAX_GENERATED_BYTES + text.len() * MAX_GROWTH
}

fn new_set(owner: &Name, rtype: Rtype, ttl: u32, records: Vec<SetRecord>) -> SetEdit {
    let change = SetChange::Replace { records: Some(records), comments: None };
    SetEdit { owner: owner.into(), rtype, ttl: Some(ttl), change }
}
