//! Reading, exporting and patching a zone's records. A large zone is sent a part at a time.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::timeout;
use wire::ZoneName;
use wire::{Name, NameBuf, Rtype};
use zone_manager::{Caller, Changed, RecordSet, SetEdit, ZoneContent, ZoneManager};

use super::call::Call;
use super::error::{Error, Result};
use super::reply;
use super::rrset_json::{RrsetReply, RrsetRequest, difference};
use super::zone_json::ZoneReply;
use crate::zones::blocking;

/// Some hundred kilobytes of a reply.
pub(super) const SETS_PER_PART: usize = 2048;
/// A page is built in memory.
const MAX_PAGE_SETS: usize = 10_000;
/// How long a change waits for the addresses of a new ALIAS.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);

/// Appends the text of some sets, and is told whether they are the first.
type Render = fn(&[RecordSet], bool, &mut Vec<u8>);

pub(super) async fn read(call: Call) -> Result {
    call.answer(|call, zones| zone_reply(call, zones, &call.zone()?)).await
}

pub(super) fn zone_reply(call: &Call, zones: &ZoneManager, apex: &ZoneName) -> Result {
    let zone = zones.hosted_zone(&call.token, apex)?;
    let (etag, mut json) = (zone.etag(), reply::to_json(&ZoneReply::of(&zone, zones)));
    if call.flag("rrsets")? == Some(false) {
        return Ok(reply::with_etag(etag, reply::json_body(json)));
    }
    json.pop();
    json.extend(br#","rrsets":["#);
    let (content, rtype) =
        (zone.into_content(call.token.clone()), call.parameter::<Rtype>("rrset_type")?);
    let (after, limit) =
        (call.parameter::<NameBuf>("after")?, call.parameter::<NonZeroUsize>("limit")?);
    let (mut sets, next) = match call.parameter::<NameBuf>("rrset_name")? {
        Some(owner) => (content.sets_at(&owner), None),
        None if rtype.is_some() => return Err(Error::invalid("`rrset_type` needs `rrset_name`")),
        None if after.is_none() && limit.is_none() => {
            return Ok(reply::with_etag(
                etag,
                reply::json_body(all_sets(content, json, as_json, "]}")),
            ));
        }
        None => {
            let limit = limit.map_or(MAX_PAGE_SETS, NonZeroUsize::get).min(MAX_PAGE_SETS);
            let sets = content.sets_after(after.as_deref(), limit);
            let last =
                sets.last().filter(|last| !content.sets_after(Some(&last.owner), 1).is_empty());
            let next = last.map(|last| call.next_page("after", &last.owner));
            (sets, next)
        }
    };
    sets.retain(|set| rtype.is_none_or(|it| it == set.rtype));
    as_json(&sets, true, &mut json);
    json.extend(b"]}");
    Ok(reply::with_next_page(next, reply::with_etag(etag, reply::json_body(json))))
}

pub(super) async fn export(call: Call) -> Result {
    call.answer(|call, zones| {
        let content =
            zones.hosted_zone(&call.token, &call.zone()?)?.into_content(call.token.clone());
        let accepted = call.headers.get(ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
        Ok(match accepted.contains(reply::JSON) {
            true => reply::json_body(all_sets(
                content,
                br#"{"zone":""#.into(),
                as_text_in_json,
                r#""}"#,
            )),
            false => (
                [(CONTENT_TYPE, "text/plain; charset=us-ascii")],
                all_sets(content, Vec::new(), as_text, ""),
            )
                .into_response(),
        })
    })
    .await
}

pub(super) async fn patch(call: Call) -> Result {
    #[derive(Deserialize)]
    struct Patch {
        rrsets: Vec<RrsetRequest>,
    }
    let read = |call: &Call, zones: &ZoneManager| {
        // octoDNS creates the zone after a 404, whatever else is wrong.
        let sets = call.json().and_then(|Patch { rrsets }| {
            rrsets
                .into_iter()
                .map(|set| set.into_edit(zones.unix_time()))
                .collect::<Result<Vec<_>>>()
        });
        sets.or_else(|error| {
            zones.hosted_zone(&call.token, &call.zone()?).map_err(Error::from).and(Err(error))
        })
    };
    with_resolved_aliases(
        call,
        read,
        |sets| sets,
        |call, zones, caller, sets| Ok(changed(zones.patch_zone(caller, &call.zone()?, sets)?)),
    )
    .await
}

pub(super) fn changed(Changed { etag, difference: change }: Changed) -> Response {
    reply::with_etag(
        etag,
        change.map_or_else(reply::no_content, |it| reply::json(&difference(&it))),
    )
}

/// Reads a request and applies it. If it has ALIAS records, their targets are resolved in between,
/// so that the version has their addresses. A dry run comes first, or any token could cause lookups.
pub(super) async fn with_resolved_aliases<T: Clone + Send + 'static>(
    call: Call,
    read: fn(&Call, &ZoneManager) -> Result<T>,
    sets_of: fn(&T) -> &[SetEdit],
    apply: fn(&Call, &ZoneManager, &Caller, T) -> Result,
) -> Result {
    let call = Arc::new(call);
    let begun = call.run(move |call, zones| {
        let (caller, request) = (call.caller()?, read(call, zones)?);
        let targets = Vec::from_iter(
            sets_of(&request).iter().flat_map(SetEdit::alias_targets).map(Name::to_owned),
        );
        if targets.is_empty() || caller.is_dry_run {
            return apply(call, zones, &caller, request).map(ControlFlow::Break);
        }
        apply(call, zones, &Caller { is_dry_run: true, ..caller }, request.clone())?;
        Ok(ControlFlow::Continue((request, targets)))
    });
    match begun.await? {
        ControlFlow::Break(reply) => Ok(reply),
        ControlFlow::Continue((request, targets)) => {
            _ = timeout(RESOLVE_TIMEOUT, call.daemon.zones.resolve_targets(&targets)).await;
            call.run(move |call, zones| apply(call, zones, &call.caller()?, request)).await
        }
    }
}

/// A body of `text`, then every set, then `end`. No thread waits for a client that reads slowly.
fn all_sets(content: ZoneContent, text: Vec<u8>, render: Render, end: &'static str) -> Body {
    let part = move |after: Option<NameBuf>, mut text: Vec<u8>| {
        let mut sets = content.sets_after(after.as_deref(), SETS_PER_PART);
        render(&sets, after.is_none(), &mut text);
        let last = Some(sets.len()).filter(|&len| len >= SETS_PER_PART).and_then(|_| sets.pop());
        text.extend(end.bytes().filter(|_| last.is_none()));
        (text, last.map(|set| set.owner))
    };
    let ((first, after), part) = (part(None, text), Arc::new(part));
    if after.is_none() {
        return first.into();
    }
    let rest = stream::unfold(after, move |after| {
        let part = part.clone();
        async move {
            let after = after?;
            Some(blocking(move || part(Some(after), Vec::new())).await)
        }
    });
    Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>))
}

fn as_json(sets: &[RecordSet], is_first: bool, out: &mut Vec<u8>) {
    for (at, set) in sets.iter().enumerate() {
        out.extend((at > 0 || !is_first).then_some(b','));
        serde_json::to_writer(&mut *out, &RrsetReply::from(set)).expect("a Vec has room");
    }
}

fn as_text(sets: &[RecordSet], _: bool, out: &mut Vec<u8>) {
    let (soa, others): (Vec<_>, Vec<_>) = sets.iter().partition(|set| set.rtype == Rtype::SOA);
    for record in soa.into_iter().chain(others).flat_map(RecordSet::enabled) {
        zonefile::print(record.view(), out);
    }
}

fn as_text_in_json(sets: &[RecordSet], is_first: bool, out: &mut Vec<u8>) {
    let mut text = Vec::new();
    as_text(sets, is_first, &mut text);
    let string = reply::to_json(&String::from_utf8_lossy(&text));
    out.extend(&string[1..string.len() - 1]);
}
