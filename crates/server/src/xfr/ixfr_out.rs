//! Sends a zone's changes since the client's serial (RFC 1995).

use transfer::{Frames, serial_in, xfr_out};
use wire::{Rcode, Section, Serial, edns};
use zone::ZoneRead;
use zone_manager::{IxfrError, OutgoingIxfr};

use super::xfr_out::{SMALL_TRANSFER, Transfer};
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
            self.shared.zones.note_higher_serial(&self.zone.name, since);
        }
        if self.version.serial() <= Some(since) {
            return Ok(xfr_out::soa_alone(&soa, &self.reply_writer)?);
        }
        if let Some(last) = self.send_changes(since).await? {
            self.check_access()?;
            let (zone, client) = (&self.zone.name, self.request.origin.address);
            tracing::info!(%zone, view = self.zone.view.as_deref(), %client, since = since.0, "IXFR sent");
            self.shared.counters.ixfr_out.raise();
            return Ok(last);
        }
        if self.stream.sender.is_some() {
            return self.send_axfr().await;
        }
        // RFC 1995 §2: the SOA alone sends the client to TCP.
        let alone = xfr_out::soa_alone(&soa, &self.reply_writer)?;
        Ok(if self.fits(&alone) { alone } else { self.reply_writer.truncated() })
    }

    /// Sends all of the IXFR from `since` but its last part, which it gives. It sends nothing if the
    /// history lacks the changes, the transport cannot carry them, or the zone is far less to send.
    async fn send_changes(&mut self, since: Serial) -> Result<Option<Frames>, Denial> {
        let (zones, asked) = (self.shared.zones.clone(), self.zone.clone());
        let (reply_writer, zone) = (self.reply_writer.clone(), self.request.apex);
        let unreadable = |error: IxfrError| tracing::warn!(%zone, "{error}");
        let found = self.read_history(move || {
            let mut ixfr = zones.ixfr_since(&asked.name, asked.view.as_ref(), since)?;
            let whole = (ixfr.wire_len() <= SMALL_TRANSFER).then(|| ixfr.next_part(&reply_writer));
            Some((ixfr, whole))
        });
        let ixfr = match found.await {
            Some((_, Some(whole))) => {
                return Ok(whole
                    .map_err(unreadable)
                    .ok()
                    .map(|it| it.0)
                    .filter(|it| self.fits(it)));
            }
            Some((ixfr, None)) if self.stream.sender.is_some() => ixfr,
            _ => return Ok(None),
        };
        let _slot = self.take_slot().await?;
        match self.read_history(move || ixfr.check().map(|()| ixfr)).await.map_err(unreadable) {
            Ok(ixfr) => self.send_parts(ixfr).await.map(Some),
            Err(()) => Ok(None),
        }
    }

    async fn send_parts(&mut self, mut ixfr: OutgoingIxfr) -> Result<Frames, Denial> {
        loop {
            let part;
            let reply_writer = self.reply_writer.clone();
            (part, ixfr) = self.read_history(move || (ixfr.next_part(&reply_writer), ixfr)).await;
            match part.map_err(|error| Denial::new(Rcode::SERVFAIL, error))? {
                (frames, true) => return Ok(frames),
                (frames, false) => _ = self.send_part(frames).await?,
            }
        }
    }

    async fn read_history<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _reading = self.shared.history_readers.acquire().await;
        blocking(read).await
    }

    /// Whether the client's transport can carry `frames`.
    fn fits(&self, frames: &Frames) -> bool {
        let theirs = self.request.message.edns.map_or(0, |opt| opt.udp_size);
        let ours = self.shared.service.load().settings.edns_size;
        let room = theirs.min(ours).min(self.request.origin.max_datagram).max(edns::MIN_UDP_SIZE);
        self.stream.sender.is_some() || frames.size() + self.stream.tsig_len() <= room.into()
    }
}
