//! What an outgoing AXFR or IXFR sends (RFC 5936, RFC 1995).

use snapshot::ZoneVersion;
use wire::{Name, Record, Rtype, Serial};
use zone::Changeset;

use crate::manager::ZoneManager;
use crate::proposal::Cause;

/// An IXFR of up to this many bytes is sent however small its zone is.
const SMALL_IXFR: u64 = 64 << 10;

impl ZoneManager {
    /// The served version, if there is one. A client would take a serial that a secondary has made
    /// up for the primary's, and apply the primary's later changes to the wrong records.
    pub fn version_to_transfer(&self, apex: &Name) -> Result<Option<ZoneVersion>, &'static str> {
        if self.activity(apex, |zone| zone.divergence().map(drop)).is_some() {
            return Err("this signer is behind a server that it watches, and is held");
        }
        let served = self.served(apex);
        if served.is_none() || !self.relays_serials(apex) {
            return Ok(served);
        }
        // The store gives the version and what is known of it at one moment.
        let zone = self.stored(apex).unwrap_or_default();
        match zone.metadata.provenance.is_local {
            true => Err("this secondary serves a version of its own, which its primary never had"),
            false => Ok(zone.version),
        }
    }

    /// The newest SOA and the changes that lead to it from `since`, unless the history lacks them,
    /// or the whole zone would be far less to send. It reads from disk.
    pub fn ixfr_since(&self, apex: &Name, since: Serial) -> Option<(Record, Vec<Changeset>)> {
        let max_size = self.served(apex)?.tally().bytes.saturating_mul(2).max(SMALL_IXFR);
        let changes = (self.store.changes_since(apex, since))
            .inspect_err(|error| tracing::warn!(zone = %apex, "cannot read the history: {error}"))
            .ok()??;
        // Under a serial that we once made up, the client has the primary's records, not ours.
        let is_own = |cause: String| {
            [Cause::Rollback, Cause::Revert, Cause::SetSerial].iter().any(|it| it.word() == cause)
        };
        if self.relays_serials(apex)
            && (self.metadata(apex).provenance.is_local
                || self.store.cause_of(apex, since).is_some_and(is_own))
        {
            return None;
        }
        let soa = changes.last()?.added.iter().find(|record| record.rtype == Rtype::SOA)?.clone();
        let size: usize = changes.iter().map(Changeset::wire_len).sum();
        (size as u64 <= max_size).then_some((soa, changes))
    }

    fn relays_serials(&self, apex: &Name) -> bool {
        self.settings(apex).is_some_and(|settings| settings.relays_serials())
    }
}
