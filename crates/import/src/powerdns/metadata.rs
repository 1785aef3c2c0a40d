//! A zone's metadata as zonecast takes it. Where access cannot be the same, it is narrower.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::Notes;
use super::json::{Metadata, normal_name};
use super::server_settings::ServerSettings;

pub(super) type Kinds = BTreeMap<String, Vec<String>>;

const TRANSFER_FROM: &str = "ALLOW-AXFR-FROM";
const TRANSFER_KEYS: &str = "TSIG-ALLOW-AXFR";
const UPDATE_FROM: &str = "ALLOW-DNSUPDATE-FROM";
const UPDATE_KEYS: &str = "TSIG-ALLOW-DNSUPDATE";
const PRIMARY_KEY: &str = "AXFR-MASTER-TSIG";

/// `keys` are the TSIG keys that have one secret on both servers.
pub(super) fn convert(
    all: Vec<Metadata>,
    server: &ServerSettings,
    keys: &HashSet<String>,
    notes: &mut Notes,
) -> Kinds {
    let mut kinds = Kinds::new();
    for Metadata { kind, metadata: mut values } in all {
        let advice = match &*kind {
            TRANSFER_FROM | TRANSFER_KEYS | UPDATE_FROM | UPDATE_KEYS | "ALSO-NOTIFY" => None,
            // PowerDNS reads only the first value of these.
            PRIMARY_KEY | "AXFR-SOURCE" | "IXFR" | "API-RECTIFY" => {
                values.truncate(1);
                None
            }
            _ if kind.starts_with("X-") => None,
            // The zone's own fields say the same, and an update is always notified.
            "NSEC3PARAM" | "NSEC3NARROW" | "PRESIGNED" | "SOA-EDIT-API" | "CATALOG-HASH"
            | "NOTIFY-DNSUPDATE" => continue,
            "SOA-EDIT" => Some(
                "zonecast starts above the serial that is served now, and raises it with each new signature; if PowerDNS's rises again before you switch, run `zonecast ctl set-serial`",
            ),
            "SOA-EDIT-DNSUPDATE" => Some("an update raises the serial as SOA-EDIT-API says"),
            "PUBLISH-CDS" | "PUBLISH-CDNSKEY" => Some(
                "`cds` in the `dnssec` of the API's pattern decides that, and is on by default",
            ),
            "FORWARD-DNSUPDATE" => Some("set `forward-updates` in the API's pattern"),
            "SLAVE-RENOTIFY" => {
                Some("a secondary always notifies its ALSO-NOTIFY and the pattern's `notify`")
            }
            _ => Some("zonecast has no such kind"),
        };
        match advice {
            Some(advice) => notes.warn(left_out(&kind, &values.join(", ")), advice),
            None => kinds.entry(kind).or_default().extend(values),
        }
    }
    keep_known_keys(&mut kinds, keys, notes);
    limit_transfers(&mut kinds, server, notes);
    if !server.is_zonecast() {
        limit_updates(&mut kinds, server, notes);
    }
    kinds.retain(|_, values| !values.is_empty());
    kinds
}

/// A key of the same name with another secret would admit someone else.
fn keep_known_keys(kinds: &mut Kinds, keys: &HashSet<String>, notes: &mut Notes) {
    for kind in [TRANSFER_KEYS, UPDATE_KEYS, PRIMARY_KEY] {
        let Some(names) = kinds.get_mut(kind) else { continue };
        for name in names.extract_if(.., |name| !keys.contains(&normal_name(name))) {
            match kind {
                PRIMARY_KEY => notes.fail(
                    format!("it is transferred with the TSIG key `{name}`, which was not copied"),
                    "give the zone another key on both servers",
                ),
                _ => notes.warn(left_out(kind, &name), "that TSIG key was not copied"),
            }
        }
    }
}

fn limit_transfers(kinds: &mut Kinds, server: &ServerSettings, notes: &mut Notes) {
    if server.is_on("disable-axfr") {
        drop_kinds(kinds, [TRANSFER_FROM, TRANSFER_KEYS], "PowerDNS has `disable-axfr`", notes);
    }
    let Some(values) = kinds.get_mut(TRANSFER_FROM) else { return };
    for value in values.extract_if(.., |value| !words(value).all(is_prefix) || value.is_empty()) {
        notes.warn(left_out(TRANSFER_FROM, &value), "list the secondaries' addresses instead");
    }
}

/// PowerDNS wants an address of the zone's list or of the server's, and then a key if the zone has
/// any. Here a key is needed, and without a list it is good from anywhere.
fn limit_updates(kinds: &mut Kinds, server: &ServerSettings, notes: &mut Notes) {
    let own = kinds.get(UPDATE_FROM).into_iter().flatten().map(String::as_str);
    let lists = own.chain([server.value("allow-dnsupdate-from")]);
    let sources = Vec::from_iter(lists.flat_map(words).map(String::from));
    let cause = if !server.is_on("dnsupdate") {
        "PowerDNS takes no updates, since it lacks `dnsupdate`"
    } else if server.is_on("lua-dnsupdate-policy-script") {
        "a Lua script decides on updates in PowerDNS"
    } else if kinds.get(UPDATE_KEYS).is_none_or(Vec::is_empty) {
        "an update needs a TSIG key here"
    } else if sources.is_empty() {
        "PowerDNS takes updates from no address"
    } else if !sources.iter().all(|it| is_prefix(it)) {
        "the addresses that may update are not a plain list of prefixes"
    } else {
        kinds.insert(UPDATE_FROM.into(), sources);
        return;
    };
    drop_kinds(kinds, [UPDATE_FROM, UPDATE_KEYS], cause, notes);
}

fn drop_kinds(kinds: &mut Kinds, names: [&str; 2], cause: &str, notes: &mut Notes) {
    for kind in names {
        if let Some(values) = kinds.remove(kind).filter(|it| !it.is_empty()) {
            notes.warn(left_out(kind, &values.join(", ")), cause);
        }
    }
}

fn left_out(kind: &str, value: &str) -> String {
    format!("the metadata {kind} `{value}` is left out")
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t']).filter(|word| !word.is_empty())
}

fn is_prefix(word: &str) -> bool {
    word.parse::<IpNet>().is_ok() || word.parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(metadata: &[(&str, &str)], settings: &[(&str, &str)]) -> Vec<String> {
        let entry = |&(kind, value): &(&str, &str)| Metadata {
            kind: kind.into(),
            metadata: vec![value.into()],
        };
        let (all, server) = (metadata.iter().map(entry).collect(), ServerSettings::of(settings));
        let kinds = convert(all, &server, &["k.".into()].into(), &mut Notes::new("zone", "a."));
        kinds.iter().map(|(kind, values)| format!("{kind} {}", values.join(" "))).collect()
    }

    #[test]
    fn a_key_updates_only_from_where_it_could() {
        let (key, on) = ((UPDATE_KEYS, "K"), ("dnsupdate", "yes"));
        let local = ("allow-dnsupdate-from", "127.0.0.0/8,::1");
        assert_eq!(
            converted(&[key, (UPDATE_FROM, "192.0.2.1")], &[on, local]),
            ["ALLOW-DNSUPDATE-FROM 192.0.2.1 127.0.0.0/8 ::1", "TSIG-ALLOW-DNSUPDATE K"]
        );
        for kinds in [
            converted(&[key], &[local]),
            converted(&[key], &[on]),
            converted(&[key], &[on, local, ("lua-dnsupdate-policy-script", "policy.lua")]),
            converted(&[key, (UPDATE_FROM, "!127.0.0.2")], &[on, local]),
            converted(&[(UPDATE_KEYS, "other")], &[on, local]),
        ] {
            assert_eq!(kinds, [""; 0]);
        }
    }

    #[test]
    fn transfers_stay_as_closed_as_they_were() {
        let grants = [(TRANSFER_FROM, "AUTO-NS"), (TRANSFER_FROM, "::1"), (TRANSFER_KEYS, "other")];
        assert_eq!(converted(&grants, &[]), ["ALLOW-AXFR-FROM ::1"]);
        assert_eq!(converted(&grants, &[("disable-axfr", "yes")]), [""; 0]);
    }
}
