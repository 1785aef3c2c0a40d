//! Knot's options that have no key of ours.

use super::item::Item;
use crate::origin::is_among;
use crate::output::Output;

const ZONE_OPTIONS: &str = "template storage file master notify acl zonefile-sync zonefile-load journal-content \
    journal-max-usage zone-max-size dnssec-signing dnssec-validation dnssec-policy zonemd-verify zonemd-generate \
    serial-policy refresh-min-interval refresh-max-interval retry-min-interval retry-max-interval catalog-role \
    catalog-template catalog-zone catalog-group module global-module";

/// The options of each section that are read, or that need no counterpart.
#[rustfmt::skip]
const KNOWN: &[(&str, &str)] = &[
    ("server", "listen listen-tls listen-quic proxy-allowlist cert-file key-file identity version nsid user udp-workers tcp-idle-timeout \
        tcp-max-clients udp-max-payload udp-max-payload-ipv4 udp-max-payload-ipv6 automatic-acl rundir"),
    ("database", "storage kasp-db"),
    ("key", "algorithm secret"),
    ("keystore", "backend config"),
    ("remote", "address via key tls quic cert-key automatic-acl"),
    ("remotes", "remote"),
    ("acl", "address key cert-key remote action protocol deny update-type update-owner update-owner-match update-owner-name"),
    ("submission", "parent check-interval"),
    ("policy", "keystore manual single-type-signing algorithm ksk-size zsk-size dnskey-ttl zone-max-ttl ksk-lifetime \
        zsk-lifetime propagation-delay rrsig-lifetime rrsig-refresh nsec3 nsec3-iterations nsec3-opt-out \
        nsec3-salt-length ksk-submission cds-cdnskey-publish offline-ksk"),
    ("template zone", ZONE_OPTIONS),
    ("mod-rrl", "rate-limit slip whitelist dry-run"),
    ("mod-queryacl", "address interface"),
    ("mod-dnstap", "sink"),
    ("mod-onlinesign", "policy"),
];

/// The options, the value (if any) that asks for what we do anyway, and what to say otherwise.
#[rustfmt::skip]
const OPTIONS: &[(&str, Option<&str>, &str)] = &[
    ("pidfile", None, "none is written; the state folder is locked instead"),
    ("tcp-workers background-workers signing-threads adjust-threads", None, "`workers` and the number of cores set all threads"),
    ("tcp-fastopen", Some("on"), "Fast Open is offered wherever `net.ipv4.tcp_fastopen` allows it"),
    ("answer-rotation", Some("off"), "the records of a set are always sent in the same order"),
    ("journal-db journal-db-mode journal-db-max-size timer-db timer-db-max-size catalog-db catalog-db-max-size \
      kasp-db-max-size", None, "all state is kept in `state-dir`"),
    ("journal-max-depth", None, "history is bounded in bytes, by `history-size`"),
    ("ddns-master", Some(""), "an update is forwarded to the first of the `primaries` that can be reached"),
    ("provide-ixfr", Some("on"), "history is kept for IXFR and rollback, unless `history-size = 0`"),
    ("semantic-checks", Some("on"), "the checks of a zone are fixed; see `zonecast check`"),
    ("default-ttl", None, "put a $TTL at the top of the zone's file"),
    ("serial-modulo", Some("0/1"), "any serial may be used"),
    ("reverse-generate", None, "name the forward zones in `reverse-from`"),
    ("expire-min-interval expire-max-interval", None, "a zone expires when its SOA says"),
    ("ds-push", None, "give the policy a `ds-command` that sends the update"),
    ("nsec3-salt-lifetime", Some("0"), "the salt never changes"),
    ("cds-digest-type", Some("sha256"), "a CDS always has SHA-256"),
    ("ksk-shared", Some("off"), "each zone gets a copy of the key, and rolls it by itself"),
    ("dnskey-management", Some("full"), "put other signers' DNSKEY records in the zone's file"),
    ("timeout", Some("0"), "a KSK waits until the `parent` shows its DS, or until `zonecast ctl ds-seen`"),
];

/// Reports each option of `item` that is not read, unless it asks for what we do anyway.
pub(super) fn report_others(item: &Item, out: &mut Output) {
    let Some((_, known)) = KNOWN.iter().find(|(sections, _)| is_among(&item.section, sections))
    else {
        let reason = match &*item.section {
            "log" => "the log goes to standard error; see [log]",
            "control" => "`zonecast ctl` uses a local socket of its own, `control-socket`",
            "statistics" | "mod-stats" => "use `ctl stats`, or set `metrics`",
            "xdp" => "name the interfaces in `[xdp]`, and their addresses in `listen`",
            "mod-cookies" => {
                "cookies are always answered; shared secrets go in a `cookie-secret-file`"
            }
            section => &format!("zonecast has nothing like Knot's `{section}` section"),
        };
        return out.report_dropped(&item.head, reason);
    };
    for option in
        item.settings.iter().filter(|it| it.name != "comment" && !is_among(&it.name, known))
    {
        match OPTIONS.iter().find(|(names, ..)| is_among(&option.name, names)) {
            Some((_, Some(same), _)) if option.is(same) => {}
            Some((.., reason)) => out.report_dropped(option, reason),
            None => out.report_dropped(option, "zonecast has nothing like it"),
        }
    }
}

/// A misspelt option of a rule would leave the rule wider than it was meant.
pub(super) fn has_unknown_option(item: &Item) -> bool {
    let known = KNOWN.iter().find(|(sections, _)| is_among(&item.section, sections));
    (item.settings.iter())
        .any(|it| it.name != "comment" && known.is_none_or(|(_, known)| !is_among(&it.name, known)))
}
