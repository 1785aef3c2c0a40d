//! A zone's history, the difference of two versions, and rollback.

use std::num::NonZeroUsize;

use serde::Deserialize;
use wire::Serial;

use super::call::Call;
use super::error::Result;
use super::records::changed;
use super::{reply, rrset_json};

pub(super) async fn list(call: Call) -> Result {
    call.answer_at_length(|call, zones| {
        let versions = zones.hosted_history(&call.token, &call.zone()?)?;
        let after = call.parameter("after")?.map(Serial);
        let start = after.map_or(0, |it| {
            versions
                .iter()
                .position(|version| version.serial == it)
                .map_or(versions.len(), |at| at + 1)
        });
        let (versions, limit) =
            (&versions[start..], call.parameter("limit")?.map_or(usize::MAX, NonZeroUsize::get));
        let next =
            (versions.len() > limit).then(|| call.next_page("after", versions[limit - 1].serial));
        Ok((reply::to_json(&&versions[..limit.min(versions.len())]), next))
    })
    .await
}

pub(super) async fn difference(call: Call) -> Result {
    call.answer_at_length(|call, zones| {
        let (from, to) = (call.parameter("from")?.map(Serial), call.parameter("to")?.map(Serial));
        let change = zones.hosted_difference(&call.token, &call.zone()?, from, to)?;
        Ok((reply::to_json(&rrset_json::difference(&change)), None))
    })
    .await
}

pub(super) async fn rollback(call: Call) -> Result {
    /// A mistyped `serial` must not undo the last change.
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rollback {
        serial: Option<u32>,
        force: Option<bool>,
    }
    call.answer(|call, zones| {
        let Rollback { serial, force } =
            if call.has_body() { call.json()? } else { Rollback::default() };
        let (serial, force) = (serial.or(call.parameter("serial")?), force.or(call.flag("force")?));
        Ok(changed(zones.hosted_rollback(
            &call.caller()?,
            &call.zone()?,
            serial.map(Serial),
            force == Some(true),
        )?))
    })
    .await
}
