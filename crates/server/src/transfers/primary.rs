//! Answers AXFR and IXFR requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use answer::Transport;
use snapshot::ZoneVersion;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::Sender;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use transfer::{Envelope, Frames, Oversized, outgoing, serial_in};
use wire::{Rcode, Record, Rtype, Section, Serial, edns};
use zone::{Changeset, Span, ZoneRead};

use super::request::{Denial, Request};
use super::{Engine, blocking, joined};

/// A zone of up to this many bytes is written on the spot, and counts against no limit.
const SMALL: u64 = 32 << 10;
/// How many parts of one AXFR are written at once, ahead of the client.
const PARTS_AHEAD: usize = 3;
/// How long a request waits for a slot under `max-transfers-out`: less than secondaries wait.
const SLOT_PATIENCE: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) async fn send_zone(
        self: &Arc<Self>,
        request: &mut Request<'_>,
    ) -> Result<Frames, Denial> {
        let settings = self.settings_for(request, &[Rtype::AXFR, Rtype::IXFR])?;
        if !settings.allow_transfer.allows(request.address, request.key()) {
            return Err(Denial::prohibited("allow-transfer does not list the client"));
        }
        if settings.transfer_tls_only && request.transport != Transport::Tls {
            return Err(Denial::prohibited("the zone has transfer-tls-only"));
        }
        let snapshot = self.zones.snapshot();
        if snapshot.load().get(request.apex).is_some_and(|zone| zone.policy.online_signer.is_some())
        {
            return Err(Denial::prohibited(
                "the zone has compact denial, so a copy could not prove that a name is missing",
            ));
        }
        let version = self.zones.version(request.apex).ok_or_else(Denial::not_ready)?;
        let soa = version.soa().ok_or_else(Denial::not_ready)?;
        let mut envelope = request.envelope.clone().authoritative();
        if let Some(seconds) = self.lifetime(request.apex) {
            envelope = envelope.expiring_in(seconds);
        }

        if request.message.question.is_some_and(|question| question.qtype == Rtype::IXFR) {
            let since = serial_in(&request.message, Section::Authority)
                .ok_or_else(|| Denial::new(Rcode::FORMERR, "the IXFR request has no SOA"))?;
            if version.serial() <= Some(since) {
                return Ok(outgoing::ixfr(&soa, &[], &envelope)?);
            }
            let frames = self.differences(request, since, &version, &envelope).await;
            if let Some(frames) = frames.filter(|frames| self.fits(request, frames)) {
                let (zone, client) = (request.apex, request.address);
                tracing::info!(%zone, %client, since = since.0, "IXFR sent");
                self.counters.ixfr_out.raise();
                return Ok(frames);
            }
            if request.stream.is_none() {
                // RFC 1995 §2: the SOA alone sends the client to TCP.
                let alone = outgoing::ixfr(&soa, &[], &envelope)?;
                return Ok(if self.fits(request, &alone) { alone } else { envelope.truncated() });
            }
        }

        let stream = request.stream.ok_or_else(|| Denial::new(Rcode::NOTIMP, "AXFR needs TCP"))?;
        let whole = self.whole(request, stream, &version, &envelope);
        let last = timeout(settings.max_transfer_time, whole).await.map_err(|_| {
            Denial::new(Rcode::SERVFAIL, "it takes longer than max-transfer-time")
        })??;
        let serial = version.serial().map(|serial| serial.0);
        tracing::info!(zone = %request.apex, client = %request.address, serial, "AXFR sent");
        self.counters.axfr_out.raise();
        Ok(last)
    }

    /// The IXFR from `since`, unless the history lacks it, or the zone would be far less to send.
    async fn differences(
        self: &Arc<Self>,
        request: &Request<'_>,
        since: Serial,
        version: &ZoneVersion,
        envelope: &Envelope,
    ) -> Option<Frames> {
        let (zones, apex, envelope) =
            (self.zones.clone(), request.apex.to_owned(), envelope.clone());
        let worthwhile = version.tally().bytes.max(SMALL) * 2;
        blocking(move || {
            let changes = zones.history_since(&apex, since)?;
            // The zone may have moved on since `version`, so the SOA must come from the history.
            let is_soa = |record: &&Record| record.rtype == Rtype::SOA;
            let soa = changes.last()?.added.iter().find(is_soa)?;
            let size: usize = changes.iter().map(Changeset::wire_len).sum();
            (size as u64 <= worthwhile).then(|| outgoing::ixfr(soa, &changes, &envelope).ok())?
        })
        .await
    }

    /// Sends all of an AXFR but its last part, which it gives.
    async fn whole(
        &self,
        request: &mut Request<'_>,
        stream: &Sender<Vec<u8>>,
        version: &ZoneVersion,
        envelope: &Envelope,
    ) -> Result<Frames, Denial> {
        if version.tally().bytes <= SMALL {
            let all = Span { start: version.apex().into(), end: None };
            return Ok(outgoing::axfr(version, all, envelope)?.0);
        }
        let _slot = self.outgoing_slot().await?;
        let zone = version.clone();
        let mut parts = blocking(move || outgoing::axfr_parts(&zone)).await.into_iter();
        let write = |part| {
            let (zone, envelope) = (version.clone(), envelope.clone());
            spawn_blocking(move || outgoing::axfr(&zone, part, &envelope))
        };
        let mut ahead: VecDeque<_> = parts.by_ref().take(PARTS_AHEAD).map(write).collect();
        while let Some(task) = ahead.pop_front() {
            let (frames, rest) = joined(task).await?;
            match rest {
                Some(rest) => ahead.push_front(write(rest)),
                None => ahead.extend(parts.next().map(write)),
            }
            if ahead.is_empty() {
                return Ok(frames);
            }
            // Signing waits for room, so that a deadline leaves no gap in the chain of MACs.
            let room = (stream.reserve().await)
                .map_err(|_| Denial::new(Rcode::SERVFAIL, "the connection has closed"))?;
            room.send(request.sign(frames).into_bytes());
        }
        Ok(Frames::default())
    }

    async fn outgoing_slot(&self) -> Result<OwnedSemaphorePermit, Denial> {
        let slot = timeout(SLOT_PATIENCE, self.outgoing.load_full().acquire_owned()).await;
        (slot.ok().and_then(Result::ok))
            .ok_or_else(|| Denial::new(Rcode::SERVFAIL, "max-transfers-out are under way"))
    }

    /// Whether the client's transport can carry `frames`.
    fn fits(&self, request: &Request<'_>, frames: &Frames) -> bool {
        let theirs = request.message.edns.map_or(0, |opt| opt.udp_size);
        let room = theirs.min(self.config.load().server.edns_size).max(edns::MIN_UDP_SIZE);
        let size: usize = frames.messages().map(<[u8]>::len).sum();
        request.stream.is_some() || size + request.tsig_len() <= room.into()
    }
}

impl From<Oversized> for Denial {
    fn from(error: Oversized) -> Self {
        Self::new(Rcode::SERVFAIL, error)
    }
}
