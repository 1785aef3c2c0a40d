//! BIND's options that have no key of ours.

use super::acl;
use super::statement::{Statement, flag};
use crate::origin::is_among;
use crate::output::Output;

/// The options, the value (if any) that asks for what we do anyway, and what to say otherwise.
#[rustfmt::skip]
const OPTIONS: &[(&str, Option<&str>, &str)] = &[
    ("recursion dnssec-validation", Some("no"), RESOLVER),
    ("allow-recursion allow-recursion-on allow-query-cache allow-query-cache-on", Some("{ none; }"), RESOLVER),
    ("forward forwarders response-policy dns64 trust-anchors managed-keys trusted-keys managed-keys-directory \
      bindkeys-file max-cache-size max-cache-ttl max-ncache-ttl query-source query-source-v6 recursive-clients \
      edns-udp-size secroots-file recursing-file dump-file", None, RESOLVER),
    ("minimal-responses send-report-channel", None, "one value holds for all views and zones; move it to `options`"),
    ("dnstap-identity dnstap-version", None, "dnstap has the server's `identity` and version"),
    ("allow-proxy-on", Some("{ any; }"), "a proxy may send to any address of ours"),
    ("minimal-any", Some("yes"), "ANY gets one set of records (RFC 8482)"),
    ("auth-nxdomain", Some("no"), RESOLVER),
    ("empty-zones-enable", Some("no"), "no zone is built in"),
    ("rrset-order sortlist", None, "the records of a set are always sent in the same order"),
    ("pid-file lock-file", Some("none"), "none is written; the state folder is locked instead"),
    ("session-keyfile", Some("none"), "there is no session key"),
    ("controls", Some("{ }"), "`zonecast ctl` uses a local socket of its own, `control-socket`; reach it over SSH"),
    ("logging", None, "the log goes to standard error; see [log]"),
    ("querylog", Some("no"), "queries are not logged"),
    ("statistics-channels statistics-file memstatistics-file", None, "use `ctl stats`, or set `metrics`"),
    ("allow-new-zones", Some("no"),
        "zones from `rndc addzone` are not read; include their .nzf file, or the output of `named-nzd2nzf`, and import again"),
    ("provide-ixfr ixfr-from-differences", Some("yes"), "history is kept for IXFR and rollback, unless `history-size = 0`"),
    ("journal", None, "changes are kept in `state-dir`, and this journal is not read"),
    ("cookie-secret", None, "put each secret on a line of a file, and set `cookie-secret-file`"),
    ("check-names check-mx check-integrity check-wildcard check-sibling check-dup-records check-spf \
      check-mx-cname check-srv-cname check-svcb", None, "the checks of a zone are fixed; see `zonecast check`"),
    ("notify-delay", Some("0"), "NOTIFY is sent at once"),
    ("max-records max-records-per-type max-types-per-name", Some("0"), "a zone is bounded in bytes, by `max-zone-size`"),
    ("tkey-gssapi-keytab tkey-gssapi-credential tkey-domain", None, "there is no GSS-TSIG"),
    ("database dlz dyndb plugin", None, "there are no plugins, and zones come from files or primaries"),
    ("ciphers cipher-suites dhparam-file prefer-server-ciphers session-tickets", None, "TLS has fixed settings"),
    ("bogus", Some("no"), "take the server out of `primaries` and `notify`"),
];

const RESOLVER: &str =
    "zonecast is authoritative only; run a resolver beside it if clients need one";

/// Reports `option`, unless it asks for what we do anyway.
pub(super) fn report(option: &Statement, out: &mut Output) {
    match OPTIONS.iter().find(|(names, ..)| is_among(&option.name, names)) {
        Some((_, Some(same), _)) if has_value(option, same) => {}
        Some((.., reason)) => out.report_dropped(option, reason),
        None => out.report_dropped(option, "zonecast has nothing like it"),
    }
}

/// Reports each option of `block` that is not among the `known`.
pub(super) fn report_others(block: &[Statement], known: &str, out: &mut Output) {
    block.iter().filter(|it| !is_among(&it.name, known)).for_each(|it| report(it, out));
}

fn has_value(option: &Statement, value: &str) -> bool {
    match value {
        "{ }" => option.block().is_ok_and(<[_]>::is_empty),
        "{ any; }" => acl::is_any(option),
        "{ none; }" => acl::is_none(option),
        "yes" | "no" => option.flag().ok() == flag(value),
        _ => option.is(value),
    }
}
