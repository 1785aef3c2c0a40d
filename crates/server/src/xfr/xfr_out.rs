//! What outgoing AXFR and IXFR share: access, limits, and sending a reply in parts.

use std::sync::Arc;
use std::time::Duration;

use answer::Transport;
use arc_swap::ArcSwap;
use snapshot::ZoneVersion;
use tokio::sync::mpsc::Sender;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use transfer::{Frames, Oversized, ReplyWriter};
use wire::tsig::Signer;
use wire::{Rcode, Rtype};

use super::old_images::ImagesInTransfer;
use crate::metrics::TransferCounters;
use crate::request::{Denial, Request, RequestedZone};
use crate::service::{Service, unix_now};
use crate::zones::Zones;

/// A transfer of up to this many bytes goes in one part, and counts against no limit.
pub(super) const SMALL_TRANSFER: u64 = 32 << 10;
/// Each IXFR that reads a zone's history takes a thread.
const MAX_HISTORY_READERS: usize = 8;
/// How long a request waits for a slot under `max-transfers-out`: less than secondaries wait.
const SLOT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct OutgoingTransfers {
    pub(super) zones: Zones,
    pub(super) counters: Arc<TransferCounters>,
    pub(super) service: Arc<ArcSwap<Service>>,
    pub(super) history_readers: Semaphore,
    /// Each transfer that waits for a slot under `max-transfers-out` holds a clone.
    waiting: Arc<()>,
    images: ImagesInTransfer,
}

/// Whole messages, behind their lengths. The sender may use the buffer again once it is written.
pub(crate) type Part = Arc<Vec<u8>>;

/// Where the parts of a reply go, and what signs them.
pub(crate) struct ReplyStream<'a> {
    /// Absent over UDP.
    pub(crate) sender: Option<&'a Sender<Part>>,
    pub(crate) signer: Option<Signer>,
}

/// One transfer that is under way.
pub(super) struct Transfer<'a, 's> {
    pub(super) shared: &'a OutgoingTransfers,
    pub(super) request: &'a Request<'a>,
    pub(super) zone: RequestedZone,
    pub(super) stream: &'a mut ReplyStream<'s>,
    pub(super) version: ZoneVersion,
    pub(super) reply_writer: ReplyWriter,
}

impl OutgoingTransfers {
    pub(crate) fn new(
        zones: Zones,
        counters: Arc<TransferCounters>,
        service: Arc<ArcSwap<Service>>,
    ) -> Self {
        let history_readers = Semaphore::new(MAX_HISTORY_READERS);
        Self {
            zones,
            counters,
            service,
            history_readers,
            waiting: Arc::default(),
            images: Default::default(),
        }
    }

    pub(crate) fn is_short_of_slots(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    /// Gives the zone if its settings let the client have the zone now.
    pub(crate) fn authorize(&self, request: &Request<'_>) -> Result<RequestedZone, Denial> {
        let (zones, origin) = (&self.zones, request.origin);
        let zone = request.zone(zones)?;
        let settings = &zone.settings;
        let reason = if !settings.allow_transfer.allows(origin.address, request.key) {
            "allow-transfer does not list the client"
        } else if settings.transfer_tls_only && !origin.transport.is_encrypted() {
            "the zone has transfer-tls-only"
        } else if origin.transport == Transport::Tls && !origin.is_xot {
            "a transfer needs TLS 1.3 and the ALPN token `dot` (RFC 9103 §7.1, §7.2)"
        } else if zone.signs_online {
            "the zone has compact denial, so a copy could not prove that a name is missing"
        } else {
            return Ok(zone);
        };
        Err(Denial::prohibited(reason))
    }

    /// Answers an AXFR or IXFR request. Gives the last part, and sends the others to `stream`.
    pub(crate) async fn send_zone(
        &self,
        request: &Request<'_>,
        stream: &mut ReplyStream<'_>,
    ) -> Result<Frames, Denial> {
        let zone = self.authorize(request)?;
        let settings = zone.settings.clone();
        let version = self
            .zones
            .version_to_transfer(&zone.name, zone.view.as_ref())
            .map_err(Denial::prohibited)?;
        let version = version.ok_or_else(Denial::not_ready)?;
        let mut reply_writer = request.reply_writer.clone().authoritative();
        if let Some(seconds) = self.zones.lifetime(&zone.name) {
            reply_writer = reply_writer.expiring_in(seconds);
        }
        let image = self.images.hold(&version);
        let mut transfer = Transfer { shared: self, request, zone, stream, version, reply_writer };
        let sending = async {
            match request.message.question.map(|question| question.qtype) {
                Some(Rtype::IXFR) => transfer.send_ixfr().await,
                _ => transfer.send_axfr().await,
            }
        };
        let failure = tokio::select! {
            biased;
            sent = timeout(settings.max_transfer_time, sending) => match sent {
                Ok(sent) => return sent,
                Err(_) => "it takes longer than max-transfer-time",
            },
            () = image.outdated() => "the zone has been replaced several times since it began",
        };
        Err(Denial::new(Rcode::SERVFAIL, failure))
    }
}

impl Transfer<'_, '_> {
    pub(super) async fn take_slot(&self) -> Result<OwnedSemaphorePermit, Denial> {
        let slots = self.shared.service.load().transfer_slots.clone();
        let _waiting = self.shared.waiting.clone();
        let slot = timeout(SLOT_TIMEOUT, slots.acquire_owned()).await.ok().and_then(Result::ok);
        slot.ok_or_else(|| Denial::new(Rcode::SERVFAIL, "max-transfers-out are under way"))
    }

    /// Sends a part of the reply that is not its last.
    pub(super) async fn send_part(&mut self, frames: Frames) -> Result<Part, Denial> {
        let closed = || Denial::new(Rcode::SERVFAIL, "the connection has closed");
        // Signing waits for room, so that a deadline leaves no gap in the chain of MACs.
        let room = self.stream.sender.ok_or_else(closed)?.reserve().await.map_err(|_| closed())?;
        self.check_access()?;
        let part =
            Part::new(frames.signed(self.stream.signer.as_mut(), unix_now().into()).into_bytes());
        room.send(part.clone());
        Ok(part)
    }

    /// Fails once a reconfig has removed the zone, the client's access or the client's key.
    pub(super) fn check_access(&self) -> Result<(), Denial> {
        let zone = self.shared.authorize(self.request)?;
        if (&zone.name, &zone.view) != (&self.zone.name, &self.zone.view) {
            return Err(Denial::prohibited("the client has got another view"));
        }
        let Some(key) = self.stream.signer.as_ref().map(Signer::key) else { return Ok(()) };
        match self.shared.zones.tsig_key(key.name()) {
            Some(current) if *current == *key => Ok(()),
            _ => Err(Denial::prohibited("the client's key was removed or replaced")),
        }
    }
}

impl ReplyStream<'_> {
    /// The bytes that signing adds to each message.
    pub(crate) fn tsig_len(&self) -> usize {
        self.signer.as_ref().map_or(0, Signer::wire_len)
    }
}

impl From<Oversized> for Denial {
    fn from(error: Oversized) -> Self {
        Self::new(Rcode::SERVFAIL, error)
    }
}
