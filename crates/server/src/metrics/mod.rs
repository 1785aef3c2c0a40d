//! What the daemon counts and measures. Names are only ever added.

mod counters;
mod http;
mod per_zone;
mod sheet;

pub(crate) use self::counters::{Counters, Event};
pub(crate) use self::http::serve;
pub(crate) use self::per_zone::ZoneQueries;
pub use self::sheet::Sheet;
use crate::daemon::Handle;

#[rustfmt::skip]
const EVENTS: [(&str, &str, Event); 13] = [
    ("truncated_total", "Responses sent with TC, slips included.", Event::Truncated),
    ("ignored_total", "Messages that were responses, or shorter than a header.", Event::Ignored),
    ("rrl_dropped_total", "Responses that rate limiting dropped, or would have.", Event::RrlDrop),
    ("rrl_slipped_total", "Responses that rate limiting truncated, or would have.", Event::RrlSlip),
    ("rrl_starts_total", "Times that rate limiting began for some prefix.", Event::RrlStart),
    ("udp_send_errors_total", "UDP responses that the kernel did not take.", Event::SendError),
    ("tcp_connections_total", "TCP and TLS connections served.", Event::TcpConnection),
    ("tcp_timeouts_total", "Connections closed as idle, or for not reading.", Event::TcpTimeout),
    ("tcp_evictions_total", "Connections closed to make room for a new one.", Event::TcpEviction),
    ("tls_failures_total", "TLS handshakes that failed or took too long.", Event::TlsFailure),
    ("signing_cache_hits_total", "Online signatures found in a cache.", Event::SigningHit),
    ("signing_cache_misses_total", "Online signatures made.", Event::SigningMiss),
    ("signing_over_budget_total", "Responses truncated for lack of time to sign.", Event::SigningOverBudget),
];

pub(crate) fn read(daemon: &Handle) -> Sheet {
    let mut sheet = Sheet::default();
    sheet.add_info("build_info", "The running version.", "version", env!("CARGO_PKG_VERSION"));
    sheet.add("uptime_seconds", "Time since the first answer.", daemon.started.elapsed().as_secs());
    add_traffic(&mut sheet, daemon);
    add_zones(&mut sheet, daemon);
    daemon.transfers.add_metrics(&mut sheet);
    per_zone::add(&mut sheet, daemon);
    sheet
}

fn add_traffic(sheet: &mut Sheet, daemon: &Handle) {
    let total = Counters::total();
    let transports = [("udp", Event::Udp), ("tcp", Event::Tcp), ("tls", Event::Tls)];
    let by_transport = transports.map(|(name, event)| (name, total.event(event)));
    sheet.add_by("queries_total", "Requests received.", "transport", by_transport);
    sheet.add_by("queries_by_type_total", "Requests by the type asked.", "type", total.by_type());
    sheet.add_by("responses_total", "Responses sent.", "rcode", total.by_rcode());
    for (name, help, event) in EVENTS {
        sheet.add(name, help, total.event(event));
    }
    let help = "Datagrams that the kernel dropped before a worker could take them.";
    sheet.add("udp_receive_drops_total", help, daemon.sockets.receive_drops());
    sheet.add(
        "tcp_open_connections",
        "Open TCP and TLS connections.",
        daemon.listeners.connections.open(),
    );
}

fn add_zones(sheet: &mut Sheet, daemon: &Handle) {
    let (figures, expiries) = (daemon.zones.figures(), daemon.zones.expiries());
    let help = "1 if `ctl status --check` would pass, else 0.";
    sheet.add("healthy", help, daemon.zones.problems().is_empty());
    sheet.add("zones", "Zones of any state.", figures.zones);
    sheet.add("zones_stale", "Zones whose source could not be loaded.", figures.stale);
    sheet.add("zones_held", "Zones whose new version waits for approval.", figures.held);
    sheet.add("zones_failing_signing", "Zones that cannot be signed.", figures.signing_failures);
    sheet.add("zones_expired", "Secondary zones that have expired.", figures.expired);
    sheet.add("zones_unavailable", "Zones that answer SERVFAIL.", figures.unavailable);
    let help = "Time until the first secondary zone expires.";
    sheet.add_some("next_zone_expiry_seconds", help, expiries.next_zone_expiry);
    let help = "Time until the first served signature expires.";
    sheet.add_some("next_signature_expiry_seconds", help, expiries.next_signature_expiry);
    sheet.add("overlay_bytes", "Memory held by changes not yet merged.", figures.overlay_bytes);
    sheet.add("journal_bytes", "Size of the journal.", figures.journal_bytes);
    sheet.add("disk_bytes", "Size of the images, history and journal.", figures.disk_bytes);
    sheet.add("disk_full", "1 if the last write found the disk full, else 0.", figures.disk_full);
    sheet.add("merges_total", "Merges of changes into images.", figures.merges);
    let help = "A digest of every record served, equal on servers that agree.";
    sheet.add_info("digest_info", help, "digest", format_args!("{:032x}", figures.digest));
}
