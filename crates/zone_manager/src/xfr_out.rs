//! What an outgoing AXFR or IXFR sends (RFC 5936, RFC 1995).

use std::mem;
use std::ops::ControlFlow;

use snapshot::ZoneVersion;
use store::ChangeStream;
use transfer::{Frames, Oversized, ReplyWriter, xfr_out};
use wire::Serial;
use wire::ZoneName;
use wire::{Record, ViewName};

use crate::manager::ZoneManager;
use crate::proposal::Cause;

/// An IXFR of up to this many bytes is sent however small its zone is.
const SMALL_IXFR: u64 = 64 << 10;

/// An IXFR that is read from the history as it is sent.
pub struct OutgoingIxfr {
    changes: Changes,
    /// The one that the changes lead to.
    soa: Record,
    wire_len: u64,
    has_begun: bool,
}

enum Changes {
    Stored(Box<ChangeStream>),
    OfView(std::vec::IntoIter<Record>),
}

#[derive(Debug, thiserror::Error)]
pub enum IxfrError {
    #[error("cannot read the history: {0}")]
    History(#[from] store::Error),
    #[error(transparent)]
    Oversized(#[from] Oversized),
}

impl OutgoingIxfr {
    /// About its size without compression.
    pub fn wire_len(&self) -> u64 {
        self.wire_len
    }

    /// Reads all of it from disk, so that damage shows while the whole zone can still be sent.
    pub fn check(&self) -> Result<(), IxfrError> {
        let Changes::Stored(changes) = &self.changes else { return Ok(()) };
        Ok(changes.clone().read(&mut |_| ControlFlow::Continue(())).map(drop)?)
    }

    /// Reads the next part from disk, and tells whether it is the last.
    pub fn next_part(&mut self, reply_writer: &ReplyWriter) -> Result<(Frames, bool), IxfrError> {
        let Self { changes, soa, has_begun, .. } = self;
        let (frames, is_last) = xfr_out::ixfr(reply_writer, |push| {
            if !mem::replace(has_begun, true) {
                _ = push(soa.view());
            }
            let is_last = match changes {
                Changes::Stored(changes) => changes.read(push),
                Changes::OfView(records) => {
                    Ok(records.try_for_each(|it| push(it.view())).is_continue())
                }
            };
            is_last.inspect(|is_last| _ = is_last.then(|| push(soa.view())))
        })?;
        Ok((frames, is_last?))
    }
}

impl ZoneManager {
    /// The served version, if there is one. A client would take a serial that a secondary has made
    /// up for the primary's, and apply the primary's later changes to the wrong records.
    pub fn version_to_transfer(
        &self,
        apex: &ZoneName,
        view: Option<&ViewName>,
    ) -> Result<Option<ZoneVersion>, &'static str> {
        if self.activity(apex, |zone| zone.divergence().map(drop)).is_some() {
            return Err("this signer is behind a server that it watches, and is held");
        }
        let served = self.served_in(apex, view);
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

    /// The changes from `since` to the newest version, unless the history lacks them, or the whole
    /// zone would be far less to send.
    pub fn ixfr_since(
        &self,
        apex: &ZoneName,
        view: Option<&ViewName>,
        since: Serial,
    ) -> Option<OutgoingIxfr> {
        let max_size = self.served(apex)?.tally().bytes.saturating_mul(2).max(SMALL_IXFR);
        if let Some(view) =
            view.filter(|&view| self.metadata(apex).extras.views.iter().any(|it| it.name == *view))
        {
            let change = self.change_in_view(apex, view, since)?;
            let (soa, wire_len) = (change.added.first()?.clone(), change.wire_len() as u64);
            let changes = Changes::OfView([change.removed, change.added].concat().into_iter());
            return (wire_len <= max_size).then_some(OutgoingIxfr {
                changes,
                soa,
                wire_len,
                has_begun: false,
            });
        }
        let changes = self.store.stream_changes(apex, since)?;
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
        let (soa, wire_len, changes) =
            (changes.soa.clone(), changes.wire_len, Changes::Stored(changes.into()));
        (wire_len <= max_size).then_some(OutgoingIxfr { changes, soa, wire_len, has_begun: false })
    }

    fn relays_serials(&self, apex: &ZoneName) -> bool {
        self.settings(apex).is_some_and(|settings| settings.relays_serials())
    }
}
