//! Answers AXFR and IXFR requests.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use answer::Transport;
use snapshot::ZoneVersion;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use transfer::{Envelope, Frames, Oversized, outgoing, serial_in};
use wire::{Rcode, Record, Rtype, Section, Serial, edns};
use zone::{Changeset, Span, ZoneRead};

use super::request::{Denial, Request};
use super::{Engine, blocking, joined};

/// A transfer of up to this many bytes goes in one piece, and counts against no limit.
const SMALL: u64 = 32 << 10;
/// How many parts of one AXFR are written at once, ahead of the client.
const PARTS_AHEAD: usize = 3;
/// How long a request waits for a slot under `max-transfers-out`: less than secondaries wait.
const SLOT_PATIENCE: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) async fn send_zone(&self, request: &mut Request<'_>) -> Result<Frames, Denial> {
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
        (timeout(settings.max_transfer_time, self.transfer(request)).await)
            .map_err(|_| Denial::new(Rcode::SERVFAIL, "it takes longer than max-transfer-time"))?
    }

    async fn transfer(&self, request: &mut Request<'_>) -> Result<Frames, Denial> {
        let (zone, client) = (request.apex, request.address);
        let version = self.zones.version(zone).ok_or_else(Denial::not_ready)?;
        let soa = version.soa().ok_or_else(Denial::not_ready)?;
        let mut envelope = request.envelope.clone().authoritative();
        if let Some(seconds) = self.lifetime(zone) {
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
                let last = self.pace(request, frames).await?;
                tracing::info!(%zone, %client, since = since.0, "IXFR sent");
                self.counters.ixfr_out.raise();
                return Ok(last);
            }
            if request.stream.is_none() {
                // RFC 1995 §2: the SOA alone sends the client to TCP.
                let alone = outgoing::ixfr(&soa, &[], &envelope)?;
                return Ok(if self.fits(request, &alone) { alone } else { envelope.truncated() });
            }
        }

        if request.stream.is_none() {
            return Err(Denial::new(Rcode::NOTIMP, "AXFR needs TCP"));
        }
        let last = self.whole(request, &version, &envelope).await?;
        tracing::info!(%zone, %client, serial = version.serial().map(|serial| serial.0), "AXFR sent");
        self.counters.axfr_out.raise();
        Ok(last)
    }

    /// The IXFR from `since`, unless the history lacks it, or the zone would be far less to send.
    async fn differences(
        &self,
        request: &Request<'_>,
        since: Serial,
        version: &ZoneVersion,
        envelope: &Envelope,
    ) -> Option<Frames> {
        let (zones, apex, envelope) =
            (self.zones.clone(), request.apex.to_owned(), envelope.clone());
        let _reading = self.history_readers.acquire().await;
        let worthwhile = version.tally().bytes.max(SMALL).saturating_mul(2);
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

    /// Sends all of a large IXFR but its last message, which it gives. It is in memory whole, so
    /// it does not wait for a slot.
    async fn pace(&self, request: &mut Request<'_>, frames: Frames) -> Result<Frames, Denial> {
        if frames.size() as u64 <= SMALL {
            return Ok(frames);
        }
        let _slot = self.outgoing.load_full().try_acquire_owned().map_err(|_| busy())?;
        let mut messages = frames.messages().map(Frames::of);
        let mut last = messages.next().unwrap_or_default();
        for message in messages {
            request.send(mem::replace(&mut last, message)).await?;
        }
        Ok(last)
    }

    /// Sends all of an AXFR but its last part, which it gives.
    async fn whole(
        &self,
        request: &mut Request<'_>,
        version: &ZoneVersion,
        envelope: &Envelope,
    ) -> Result<Frames, Denial> {
        if version.tally().bytes <= SMALL {
            let all = Span { start: version.apex().into(), end: None };
            return Ok(outgoing::axfr(version, all, envelope)?.0);
        }
        let waiting = self.waiting.clone();
        let slot = timeout(SLOT_PATIENCE, self.outgoing.load_full().acquire_owned()).await;
        drop(waiting);
        let _slot = slot.map_err(|_| busy())?;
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
            request.send(frames).await?;
        }
        Ok(Frames::default())
    }

    /// Whether the client's transport can carry `frames`.
    fn fits(&self, request: &Request<'_>, frames: &Frames) -> bool {
        let theirs = request.message.edns.map_or(0, |opt| opt.udp_size);
        let room = theirs.min(self.config.load().server.edns_size).max(edns::MIN_UDP_SIZE);
        request.stream.is_some() || frames.size() + request.tsig_len() <= room.into()
    }
}

fn busy() -> Denial {
    Denial::new(Rcode::SERVFAIL, "max-transfers-out are under way")
}

impl From<Oversized> for Denial {
    fn from(error: Oversized) -> Self {
        Self::new(Rcode::SERVFAIL, error)
    }
}
