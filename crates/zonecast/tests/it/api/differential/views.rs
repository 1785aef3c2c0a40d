//! Replies as lines that are equal on both servers.

use serde_json::Value;
use testkit::{ApiReply, Response};

use super::sorted;

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn fields(object: &Value, names: &[&str]) -> String {
    String::from_iter(names.iter().map(|name| format!("{name}={} ", object[name])))
}

pub(super) fn fields_of_each(reply: &ApiReply, names: &[&str]) -> Vec<String> {
    items(&reply.json()).map(|it| fields(it, names)).collect()
}

pub(super) fn zone_lines(reply: &ApiReply) -> Vec<String> {
    let zone = reply.json();
    let records = items(&zone["rrsets"]).flat_map(|set| {
        items(&set["records"]).map(move |record| {
            let (name, rtype, content) =
                (&set["name"], set["type"].as_str().unwrap(), &record["content"]);
            without_serial(&format!(
                "{name} {} {rtype} {content} {}",
                set["ttl"], record["disabled"]
            ))
        })
    });
    let settings = [
        "id",
        "name",
        "url",
        "kind",
        "account",
        "catalog",
        "masters",
        "dnssec",
        "nsec3param",
        "soa_edit",
        "soa_edit_api",
        "api_rectify",
        "master_tsig_key_ids",
        "slave_tsig_key_ids",
    ];
    records.chain([fields(&zone, &settings)]).collect()
}

/// The authority section counts where it is the answer: in a referral or a denial.
pub(super) fn answer_lines(response: &Response) -> Vec<String> {
    let records = Some(response.answer()).filter(|it| !it.is_empty()).unwrap_or_else(|| {
        response.authority().into_iter().filter(|it| !it.contains(" DS ")).collect()
    });
    let mut lines = sorted(records.iter().map(|it| without_serial(&it.to_lowercase())).collect());
    lines.push(format!("{:?} aa={}", response.rcode(), response.is_authoritative()));
    lines
}

pub(super) fn without_serial(line: &str) -> String {
    let mut words = Vec::from_iter(line.split_whitespace());
    if let Some(at) = words.iter().position(|word| word.eq_ignore_ascii_case("SOA")) {
        words.remove(at + 3);
    }
    words.join(" ")
}
