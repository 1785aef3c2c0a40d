//! Sends a zone's changes since the client's serial (RFC 1995).

use std::mem;

use transfer::{Frames, serial_in, xfr_out};
use wire::{Rcode, Section, Serial, edns};
use zone::ZoneRead;

use super::xfr_out::{SMALL_TRANSFER, Transfer, no_free_slot};
use crate::request::Denial;
use crate::zones::blocking;

impl Transfer<'_, '_> {
    /// Sends all of the reply but its last part, which it gives. Without the changes, the reply is
    /// the whole zone (RFC 1995 §4).
    pub(super) async fn send_ixfr(&mut self) -> Result<Frames, Denial> {
        let soa = self.version.soa().ok_or_else(Denial::not_ready)?;
        let since = serial_in(&self.request.message, Section::Authority)
            .ok_or_else(|| Denial::new(Rcode::FORMERR, "the IXFR request has no SOA"))?;
        if self.version.serial() < Some(since) {
            self.shared.zones.note_higher_serial(self.request.apex, since);
        }
        if self.version.serial() <= Some(since) {
            return Ok(xfr_out::ixfr(&soa, &[], &self.reply_writer)?);
        }
        if let Some(frames) = self.read_changes(since).await.filter(|frames| self.fits(frames)) {
            let last = self.send_changes(frames).await?;
            self.check_access()?;
            let (zone, client) = (self.request.apex, self.request.origin.address);
            tracing::info!(%zone, %client, since = since.0, "IXFR sent");
            self.shared.counters.ixfr_out.raise();
            return Ok(last);
        }
        if self.stream.sender.is_some() {
            return self.send_axfr().await;
        }
        // RFC 1995 §2: the SOA alone sends the client to TCP.
        let alone = xfr_out::ixfr(&soa, &[], &self.reply_writer)?;
        Ok(if self.fits(&alone) { alone } else { self.reply_writer.truncated() })
    }

    /// The IXFR from `since`, unless the history lacks it, or the zone would be far less to send.
    async fn read_changes(&self, since: Serial) -> Option<Frames> {
        let (zones, reply_writer) = (self.shared.zones.clone(), self.reply_writer.clone());
        let apex = self.request.apex.to_owned();
        let _reading = self.shared.history_readers.acquire().await;
        blocking(move || {
            // The zone may have changed since the request came, so the SOA comes from the history.
            let (soa, changes) = zones.ixfr_since(&apex, since)?;
            xfr_out::ixfr(&soa, &changes, &reply_writer).ok()
        })
        .await
    }

    /// Sends all of a large IXFR but its last message, which it gives. The IXFR is in memory whole,
    /// so it does not wait for a slot.
    async fn send_changes(&mut self, frames: Frames) -> Result<Frames, Denial> {
        if frames.size() as u64 <= SMALL_TRANSFER {
            return Ok(frames);
        }
        let slots = self.shared.service.load().transfer_slots.clone();
        let _slot = slots.try_acquire().map_err(|_| no_free_slot())?;
        let mut messages = frames.messages().map(Frames::of);
        let mut last = messages.next().unwrap_or_default();
        for message in messages {
            self.send_part(mem::replace(&mut last, message)).await?;
        }
        Ok(last)
    }

    /// Whether the client's transport can carry `frames`.
    fn fits(&self, frames: &Frames) -> bool {
        let theirs = self.request.message.edns.map_or(0, |opt| opt.udp_size);
        let ours = self.shared.service.load().settings.edns_size;
        let room = theirs.min(ours).min(self.request.origin.max_datagram).max(edns::MIN_UDP_SIZE);
        self.stream.sender.is_some() || frames.size() + self.stream.tsig_len() <= room.into()
    }
}
