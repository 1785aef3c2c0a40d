//! What is counted about transfers, NOTIFY, UPDATE and TSIG.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Transfers;
use crate::metrics::Sheet;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) axfr_in: Counter,
    pub(super) ixfr_in: Counter,
    pub(super) axfr_out: Counter,
    pub(super) ixfr_out: Counter,
    pub(super) transfers_denied: Counter,
    pub(super) refreshes_failed: Counter,
    pub(super) notifies_accepted: Counter,
    pub(super) notifies_denied: Counter,
    pub(super) notifies_answered: Counter,
    pub(super) notifies_failed: Counter,
    pub(super) updates_applied: Counter,
    pub(super) updates_denied: Counter,
    pub(super) tsig_failures: Counter,
    pub(super) dropped: Counter,
}

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub(super) fn raise(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn read(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Transfers {
    pub(crate) fn add_metrics(&self, sheet: &mut Sheet) {
        let all = &self.0.counters;
        let mut add_by = |name, help, label, counters: [(&str, &Counter); 2]| {
            sheet.add_by(name, help, label, counters.map(|(key, counter)| (key, counter.read())));
        };
        let types = [("axfr", &all.axfr_in), ("ixfr", &all.ixfr_in)];
        add_by("transfers_in_total", "Transfers that brought a new version.", "type", types);
        let types = [("axfr", &all.axfr_out), ("ixfr", &all.ixfr_out)];
        add_by("transfers_out_total", "Transfers that were sent whole.", "type", types);
        let results = [("accepted", &all.notifies_accepted), ("denied", &all.notifies_denied)];
        add_by("notifies_in_total", "NOTIFY messages received.", "result", results);
        let results = [("answered", &all.notifies_answered), ("failed", &all.notifies_failed)];
        add_by("notifies_out_total", "NOTIFY messages sent.", "result", results);
        let results = [("applied", &all.updates_applied), ("denied", &all.updates_denied)];
        add_by("updates_total", "UPDATE requests.", "result", results);

        for (name, help, counter) in [
            (
                "transfers_denied_total",
                "Transfer requests that got an error.",
                &all.transfers_denied,
            ),
            ("refresh_failures_total", "Failed attempts at one primary.", &all.refreshes_failed),
            ("tsig_failures_total", "Requests whose TSIG was not accepted.", &all.tsig_failures),
            (
                "requests_shed_total",
                "Signed or control datagrams dropped under load.",
                &all.dropped,
            ),
        ] {
            sheet.add(name, help, counter.read());
        }
        let (refreshing, failing) = self.0.secondary.load();
        sheet.add("zones_refreshing", "Zones in a refresh, or waiting for their turn.", refreshing);
        sheet.add("zones_refresh_failing", "Zones whose last refresh failed.", failing);
    }
}
