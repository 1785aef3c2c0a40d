//! A zone's metadata.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};
use zone_manager::api_metadata::ensure_kind_exists;
use zone_manager::{ApiZone, ZoneError};

use super::call::Call;
use super::error::Result;
use super::reply;
use super::zone_json::values;

#[derive(Deserialize)]
pub(super) struct MetadataRequest {
    kind: Option<String>,
    metadata: Vec<String>,
}

impl MetadataRequest {
    /// Gives the kind as it now stands.
    pub(super) fn add_to(self, zone: &mut ApiZone) -> std::result::Result<Value, ZoneError> {
        let kind = self.kind.ok_or_else(|| ZoneError::refused("the metadata has no `kind`", ""))?;
        ensure_kind_exists(&kind)?;
        let (values, mut seen) = (zone.metadata.entry(kind.clone()).or_default(), HashSet::new());
        values.extend(self.metadata);
        values.retain(|value| seen.insert(value.clone()));
        Ok(entry(&kind, values))
    }
}

pub(super) async fn list(call: Call) -> Result {
    call.answer(|call, zones| {
        let zone = zones.hosted_settings(&call.token, &call.zone()?)?;
        let kinds = zone.api().into_iter().flat_map(|it| &it.metadata);
        Ok(reply::json(&Vec::from_iter(kinds.map(|(kind, values)| entry(kind, values)))))
    })
    .await
}

pub(super) async fn read(call: Call) -> Result {
    call.answer(|call, zones| {
        let zone = zones.hosted_settings(&call.token, &call.zone()?)?;
        ensure_kind_exists(call.id())?;
        Ok(reply::json(&entry(call.id(), values(&zone, call.id()))))
    })
    .await
}

pub(super) async fn add(call: Call) -> Result {
    call.answer(|call, zones| {
        let request: MetadataRequest = call.json()?;
        let entry =
            zones.configure_zone(&call.caller()?, &call.zone()?, |zone, _| request.add_to(zone))?;
        Ok(reply::created(reply::json(&entry)))
    })
    .await
}

pub(super) async fn replace(call: Call) -> Result {
    call.answer(|call, zones| {
        let request = MetadataRequest { kind: Some(call.id().into()), ..call.json()? };
        let entry = zones.configure_zone(&call.caller()?, &call.zone()?, |zone, _| {
            zone.metadata.remove(call.id());
            request.add_to(zone)
        })?;
        Ok(reply::json(&entry))
    })
    .await
}

pub(super) async fn delete(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.configure_zone(&call.caller()?, &call.zone()?, |zone, _| {
            ensure_kind_exists(call.id())?;
            Ok(zone.metadata.remove(call.id()))
        })?;
        Ok(reply::no_content())
    })
    .await
}

fn entry(kind: &str, values: &[String]) -> Value {
    json!({ "kind": kind, "metadata": values, "type": "Metadata" })
}
