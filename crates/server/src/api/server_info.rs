//! What the API says of the server itself, and the counts of queries.

use serde_json::{Value, json};
use wire::NameBuf;

use super::call::Call;
use super::error::{Error, Result};
use super::reply;
use super::zone_json::SERVER;
use crate::metrics::{Counters, Event};

/// The PowerDNS whose API this is. Clients choose their requests by it.
const VERSION: &str = "4.7.3";

pub(super) async fn versions(_: Call) -> Result {
    Ok(reply::json(&json!([{ "url": "/api/v1", "version": 1 }])))
}

pub(super) async fn servers(_: Call) -> Result {
    Ok(reply::json(&[description()]))
}

pub(super) async fn server(_: Call) -> Result {
    Ok(reply::json(&description()))
}

fn description() -> Value {
    json!({
        "config_url": format!("{SERVER}/config{{/config_setting}}"),
        "daemon_type": "authoritative",
        "id": "localhost",
        "type": "Server",
        "url": SERVER,
        "version": VERSION,
        "zonecast_version": env!("CARGO_PKG_VERSION"),
        "zones_url": format!("{SERVER}/zones{{/zone}}"),
    })
}

/// The few settings of PowerDNS's that have a meaning here.
pub(super) async fn config(call: Call) -> Result {
    let expands_alias = if call.daemon.zones.config().alias.is_some() { "yes" } else { "no" };
    let settings = [
        ("api", "yes"),
        ("default-api-rectify", "yes"),
        ("default-ttl", "3600"),
        ("enable-lua-records", "no"),
        ("expand-alias", expands_alias),
        ("launch", "zonecast"),
        ("outgoing-axfr-expand-alias", expands_alias),
        ("primary", "yes"),
        ("secondary", "yes"),
    ];
    Ok(reply::json(
        &settings
            .map(|(name, value)| json!({ "name": name, "type": "ConfigSetting", "value": value })),
    ))
}

/// The server's traffic would tell a token about the zones of others.
pub(super) async fn statistics(call: Call) -> Result {
    let mut items = vec![item("uptime", call.daemon.started.elapsed().as_secs())];
    if call.token.sees_all_zones() {
        let total = Counters::total();
        items.extend([
            item("udp-queries", total.event(Event::Udp)),
            item("tcp-queries", total.event(Event::Tcp) + total.event(Event::Tls)),
            item("open-tcp-connections", call.daemon.listeners.connections.open() as u64),
            map_item("response-by-qtype", total.by_type()),
            map_item("response-by-rcode", total.by_rcode()),
        ]);
    }
    if let Some(name) = call.parameter::<String>("statistic")? {
        items.retain(|item| item["name"] == name);
        if items.is_empty() {
            return Err(Error::invalid("there is no such statistic"));
        }
    }
    Ok(reply::json(&items))
}

pub(super) async fn zone_statistics(call: Call) -> Result {
    call.answer(|call, zones| {
        let zone = zones.hosted_zone(&call.token, &call.zone()?)?;
        let uncounted = || {
            Error::invalid(
                "the zone's queries are not counted; give it metrics = true in the config",
            )
        };
        let counts = zones.query_counts(&zone.apex).ok_or_else(uncounted)?;
        let by_rcode = counts.by_rcode().map(|(rcode, count)| (rcode.to_string(), count));
        Ok(reply::json(&[item("queries", counts.total()), map_item("response-by-rcode", by_rcode)]))
    })
    .await
}

/// There is no cache: every change is served at once.
pub(super) async fn flush_cache(call: Call) -> Result {
    call.parameter::<NameBuf>("domain")?;
    Ok(reply::json(&json!({ "count": 0, "result": "Flushed cache." })))
}

fn item(name: &str, value: u64) -> Value {
    json!({ "name": name, "type": "StatisticItem", "value": value.to_string() })
}

fn map_item(name: &str, counts: impl Iterator<Item = (String, u64)>) -> Value {
    let entries = counts.map(|(name, count)| json!({ "name": name, "value": count.to_string() }));
    json!({ "name": name, "type": "MapStatisticItem", "value": Vec::from_iter(entries) })
}
