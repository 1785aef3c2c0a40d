//! NSD's options that have no key of ours.

use super::syntax::Statement;
use crate::output::Output;

/// The options, the value (if any) that asks for what we do anyway, and what to say otherwise.
#[rustfmt::skip]
const OPTIONS: &[(&str, Option<&str>, &str)] = &[
    ("reuseport", Some("yes"), "each worker always has sockets of its own"),
    ("round-robin", Some("no"), "the records of a set are always sent in the same order"),
    ("confine-to-zone", Some("yes"), "an answer only ever holds data of one zone"),
    ("refuse-any", Some("no"), "ANY gets one set of records (RFC 8482)"),
    ("drop-updates", Some("no"), "an UPDATE is refused unless `allow-update` admits it"),
    ("debug-mode", Some("yes"), "`serve` always stays in the foreground"),
    ("use-systemd", Some("yes"), "systemd is told of the state whenever it asks"),
    ("zonefiles-check", Some("yes"), "changed files are always read at start and on reload"),
    ("reload-config", Some("yes"), "SIGHUP always reads the config again"),
    ("chroot", Some(""), "there is no chroot; confine the daemon with its systemd unit"),
    ("pidfile", Some(""), "none is written; the state folder is locked instead"),
    ("database difffile xfrdfile xfrdir", Some(""), "all state is kept in `state-dir`"),
    ("logfile log-only-syslog log-time-ascii log-time-iso", None, "the log goes to standard error; see [log]"),
    ("statistics", Some("0"), "counters are not logged; use `ctl stats` or `metrics`"),
    ("ip-transparent ip-freebind", Some("no"), "to bind an absent address, set the sysctl `ip_nonlocal_bind`"),
    ("cpu-affinity", None, "threads are not pinned; use systemd's `CPUAffinity=`"),
    ("send-buffer-size receive-buffer-size tcp-listen-queue", None, "the sizes of socket queues are fixed"),
    ("tcp-mss outgoing-tcp-mss", Some("0"), "set the segment size on the route (`advmss`)"),
    ("tcp-reject-overflow", Some("no"), "at the cap, the longest idle connection makes room"),
    ("tcp-query-count", Some("0"), "a connection may carry any number of queries"),
    ("xfrd-reload-timeout", Some("0"), "a transfer is served as soon as it is stored"),
    ("xfrd-tcp-pipeline", None, "`max-transfers-in` alone bounds the transfers"),
    ("rrl-size", None, "the size of the table is fixed"),
    ("rrl-whitelist rrl-whitelist-ratelimit", None, "one rate holds for all responses; `exempt` lifts it for addresses"),
    ("cookie-secret cookie-staging-secret", None, "put each secret on a line of a file, and set `cookie-secret-file`"),
    ("tls-service-ocsp", Some(""), "OCSP responses are not stapled"),
    ("allow-proxy", None, "one `proxy-from` holds for all zones, and only with a `proxy-protocol-port`"),
    ("xdp-interface xdp-program-path xdp-program-load xdp-bpffs-path xdp-force-copy", None,
        "name the interface in `[xdp]`, whose filter is built in; zonecast then needs more privileges to start"),
    ("metrics-path", Some("/metrics"), "the path is always /metrics"),
    ("control-enable", Some("yes"), "the control socket is always there, for its owner"),
    ("control-interface control-port server-key-file server-cert-file control-key-file control-cert-file", None,
        "`zonecast ctl` uses a local socket of its own, `control-socket`; reach it over SSH"),
    ("enable verify-zones verify-zone", Some("no"), VERIFY),
    ("verifier verifier-count verifier-feed-zone verifier-timeout ip-address port", None, VERIFY),
    ("dnstap-log-auth-query-messages dnstap-log-auth-response-messages dnstap-send-identity dnstap-send-version", Some("yes"), DNSTAP),
    ("notify-retry", None, "NOTIFY is repeated on a fixed schedule"),
    ("allow-axfr-fallback", Some("yes"), "a failed IXFR is always followed by an AXFR"),
    ("min-expire-time", Some("0"), "a zone expires when its SOA says"),
    ("multi-primary-check multi-master-check", Some("no"), "the primaries are not compared with each other"),
    ("store-ixfr create-ixfr", Some("yes"), "history is kept for IXFR and rollback, unless `history-size = 0`"),
    ("ixfr-number", None, "history is bounded in bytes, by `history-size`"),
    ("client-key-pw", Some(""), "store the key without a password, readable by the daemon alone"),
];

const VERIFY: &str =
    "give the zone a `verify-command`, which gets each new version as text on standard input";
const DNSTAP: &str =
    "dnstap always has queries, replies, the identity and the version, without TLS";

/// Reports `option`, unless it asks for what we do anyway.
pub(crate) fn report(option: &Statement, out: &mut Output) {
    let name = if option.name.ends_with("-cpu-affinity") { "cpu-affinity" } else { &option.name };
    match OPTIONS.iter().find(|(names, ..)| names.split(' ').any(|known| known == name)) {
        Some((_, Some(same), _)) if option.values == [*same] => {}
        Some((.., reason)) => out.report_dropped(option, reason),
        None if name.starts_with("dnstap-") => out.report_dropped(option, DNSTAP),
        None => out.report_dropped(option, "NSD 4.12 has no such option in this clause"),
    }
}
