//! What an outgoing IXFR sends (RFC 1995).

use wire::{Name, Record, Rtype, Serial};
use zone::Changeset;

use crate::manager::ZoneManager;

/// An IXFR of up to this many bytes is sent however small its zone is.
const SMALL_IXFR: u64 = 64 << 10;

impl ZoneManager {
    /// The newest SOA and the changes that lead to it from `since`, unless the history lacks them,
    /// or the whole zone would be far less to send. It reads from disk.
    pub fn ixfr_since(&self, apex: &Name, since: Serial) -> Option<(Record, Vec<Changeset>)> {
        let max_size = self.served(apex)?.tally().bytes.saturating_mul(2).max(SMALL_IXFR);
        let changes = (self.store.changes_since(apex, since))
            .inspect_err(|error| tracing::warn!(zone = %apex, "cannot read the history: {error}"))
            .ok()??;
        let soa = changes.last()?.added.iter().find(|record| record.rtype == Rtype::SOA)?.clone();
        let size: usize = changes.iter().map(Changeset::wire_len).sum();
        (size as u64 <= max_size).then_some((soa, changes))
    }
}
