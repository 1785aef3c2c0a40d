//! What is counted about transfers, NOTIFY, UPDATE and TSIG.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Reading;

#[derive(Default)]
pub(crate) struct TransferCounters {
    pub(crate) axfr_in: Counter,
    pub(crate) ixfr_in: Counter,
    pub(crate) axfr_out: Counter,
    pub(crate) ixfr_out: Counter,
    pub(crate) transfers_denied: Counter,
    pub(crate) refreshes_failed: Counter,
    pub(crate) notifies_accepted: Counter,
    pub(crate) notifies_denied: Counter,
    pub(crate) notifies_answered: Counter,
    pub(crate) notifies_failed: Counter,
    pub(crate) updates_applied: Counter,
    pub(crate) updates_forwarded: Counter,
    pub(crate) updates_denied: Counter,
    pub(crate) tsig_failures: Counter,
    pub(crate) dropped: Counter,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn raise(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn read(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl TransferCounters {
    pub(crate) fn add_to(&self, to: &mut Reading) {
        let mut add_by = |name, help, label, counters: [(&str, &Counter); 2]| {
            to.add_by(name, help, label, counters.map(|(key, counter)| (key, counter.read())));
        };
        let types = [("axfr", &self.axfr_in), ("ixfr", &self.ixfr_in)];
        add_by("transfers_in_total", "Transfers that brought a new version.", "type", types);
        let types = [("axfr", &self.axfr_out), ("ixfr", &self.ixfr_out)];
        add_by("transfers_out_total", "Transfers that were sent whole.", "type", types);
        let results = [("accepted", &self.notifies_accepted), ("denied", &self.notifies_denied)];
        add_by("notifies_in_total", "NOTIFY messages received.", "result", results);
        let results = [("answered", &self.notifies_answered), ("failed", &self.notifies_failed)];
        add_by("notifies_out_total", "NOTIFY messages sent.", "result", results);
        let results = [
            ("applied", &self.updates_applied),
            ("denied", &self.updates_denied),
            ("forwarded", &self.updates_forwarded),
        ];
        to.add_by(
            "updates_total",
            "UPDATE requests.",
            "result",
            results.map(|(key, it)| (key, it.read())),
        );
        let help = "Transfer requests that got an error.";
        to.add("transfers_denied_total", help, self.transfers_denied.read());
        let help = "Failed attempts at one primary.";
        to.add("refresh_failures_total", help, self.refreshes_failed.read());
        let help = "Requests whose TSIG was not accepted.";
        to.add("tsig_failures_total", help, self.tsig_failures.read());
        let help = "Signed or control datagrams dropped under load.";
        to.add("requests_shed_total", help, self.dropped.read());
    }
}
