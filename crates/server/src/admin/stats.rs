//! Gathers the figures of the whole daemon into one reading of the metrics.

use zone::ZoneRead;
use zone_manager::{Health, KEY_ROLES};

use super::AdminService;
use crate::metrics::{Counters, Reading};

impl AdminService {
    /// This takes time in proportion to the number of zones.
    pub(super) fn read_metrics(&self) -> Reading {
        let mut to = Reading::default();
        to.add_version(env!("CARGO_PKG_VERSION"));
        to.add("uptime_seconds", "Time since the first answer.", self.started.elapsed().as_secs());
        Counters::total().add_to(&mut to);
        let help = "Datagrams that the kernel dropped before a worker could take them.";
        to.add("udp_receive_drops_total", help, self.sockets.load().receive_drops());
        to.add(
            "tcp_open_connections",
            "Open TCP and TLS connections.",
            self.listeners.connections.open(),
        );
        let health = self.zones.health();
        add_zone_totals(&health, &mut to);
        add_key_totals(&health, &mut to);
        self.counters.add_to(&mut to);
        self.add_per_zone(&mut to);
        to
    }

    fn add_per_zone(&self, to: &mut Reading) {
        let zones = self.zones.zones_with(|settings| settings.metrics);
        if zones.is_empty() {
            return;
        }
        let counts =
            zones.iter().filter_map(|zone| Some((zone, self.zones.query_counts(zone)?.total())));
        to.add_by("zone_queries_total", "Ordinary queries answered from the zone.", "zone", counts);
        let versions: Vec<_> = zones.iter().map(|zone| (zone, self.zones.served(zone))).collect();
        let served = versions.iter().map(|(zone, version)| (zone, version.is_some()));
        to.add_by("zone_served", "0 if the zone answers SERVFAIL, else 1.", "zone", served);
        let served = versions.iter().filter_map(|(zone, version)| Some((zone, version.as_ref()?)));
        let serials =
            served.clone().filter_map(|(zone, version)| Some((zone, version.serial()?.0)));
        to.add_by("zone_serial", "The serial served.", "zone", serials);
        let records = served.map(|(zone, version)| (zone, version.tally().records));
        to.add_by("zone_records", "Records in the zone.", "zone", records);
        let keys =
            zones.iter().filter_map(|zone| Some((zone, self.zones.zone_status(zone).ok()?.keys?)));
        let (keys, now) = (Vec::from_iter(keys), self.zones.unix_time().cast_signed());
        let next = keys
            .iter()
            .filter_map(|(zone, it)| Some((zone, (it.next_key_step_at?.0 - now).max(0))));
        to.add_by(
            "zone_next_key_step_seconds",
            "The least time until the zone's next key step.",
            "zone",
            next,
        );
        let overdue =
            keys.iter().map(|(zone, it)| (zone, it.key_step_overdue_seconds.unwrap_or(0)));
        let help = "How long the zone's next key step has waited for a server, the parent or the operator.";
        to.add_by("zone_key_step_overdue_seconds", help, "zone", overdue);
    }
}

fn add_zone_totals(health: &Health, to: &mut Reading) {
    let figures = &health.figures;
    let help = "1 if `ctl status --check` would pass, else 0.";
    to.add("healthy", help, health.problems().is_empty());
    let help = "0 if this server is unfit, whatever single zones do, else 1.";
    to.add("server_healthy", help, health.server_problems.is_empty());
    to.add("zones", "Zones of any state.", figures.zones);
    to.add("zones_stale", "Zones whose source could not be loaded.", figures.stale);
    to.add(
        "zones_held",
        "Zones whose new version or key step waits for the operator.",
        figures.held,
    );
    to.add("zones_failing_signing", "Zones that cannot be signed.", figures.signing_failures);
    to.add("zones_bogus", "Zones that validating resolvers reject.", figures.bogus);
    let help = "Zones whose signatures are about to expire, or have.";
    to.add("zones_signatures_expiring", help, figures.signatures_expiring);
    to.add("zones_refreshing", "Zones in a refresh, or waiting for their turn.", health.refreshing);
    to.add("zones_refresh_failing", "Zones whose last refresh failed.", health.refresh_failing);
    to.add("zones_expired", "Secondary zones that have expired.", figures.expired);
    to.add("zones_unavailable", "Zones that answer SERVFAIL.", figures.unavailable);
    let help = "Time until the first secondary zone expires.";
    to.add_optional("next_zone_expiry_seconds", help, health.next_zone_expiry);
    let help = "Time until the first served signature expires.";
    to.add_optional("next_signature_expiry_seconds", help, health.next_signature_expiry);
    to.add("overlay_bytes", "Memory held by changes not yet merged.", figures.overlay_bytes);
    to.add("journal_bytes", "Size of the journal.", figures.journal_bytes);
    to.add("disk_bytes", "Size of the images, history and journal.", figures.disk_bytes);
    to.add("disk_full", "1 if the last write found the disk full, else 0.", figures.disk_full);
    to.add("merges_total", "Merges of changes into images.", figures.merges);
    to.add_digest(figures.digest);
}

fn add_key_totals(health: &Health, to: &mut Reading) {
    let names = [
        ("keys_published", "Keys that are in a DNSKEY set and do not sign yet."),
        ("keys_active", "Keys that sign."),
        ("keys_retired", "Keys that stay until caches no longer need them."),
    ];
    for (at, (name, help)) in names.into_iter().enumerate() {
        to.add_by(name, help, "role", KEY_ROLES.iter().zip(health.keys.map(|counts| counts[at])));
    }
    to.add_optional(
        "next_key_step_seconds",
        "The least time until any key step.",
        health.next_key_step,
    );
    let help = "The longest that a key step has waited for a server, a parent or the operator.";
    to.add("key_step_overdue_seconds", help, health.key_step_overdue);
    let waiting =
        [("servers", health.zones_awaiting_servers), ("parent", health.zones_awaiting_parent)];
    to.add_by("zones_key_step_waiting", "Zones whose key step waits for others.", "for", waiting);
}
