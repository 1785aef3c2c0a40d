//! Sends a whole zone (RFC 5936).

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use transfer::{Frames, xfr_out};
use wire::Rcode;
use zone::{Span, ZoneRead};

use super::xfr_out::{SMALL_TRANSFER, Transfer};
use crate::request::Denial;
use crate::zones::{blocking, joined};

/// How many parts of one AXFR are written at once, ahead of the client. More are no faster.
const PARTS_AHEAD: usize = 3;

impl Transfer<'_, '_> {
    /// Sends all of an AXFR but its last part, which it gives.
    pub(super) async fn send_axfr(&mut self) -> Result<Frames, Denial> {
        if self.stream.sender.is_none() {
            return Err(Denial::new(Rcode::NOTIMP, "AXFR needs TCP"));
        }
        let last = if self.version.tally().bytes <= SMALL_TRANSFER {
            let all = Span { start: self.version.apex().into(), end: None };
            xfr_out::axfr(&self.version, all, &self.reply_writer, Vec::new())?.0
        } else {
            self.send_large_axfr().await?
        };
        let (zone, client) = (&self.zone.name, self.request.origin.address);
        let serial = self.version.serial().map(|serial| serial.0);
        tracing::info!(%zone, view = self.zone.view.as_deref(), %client, serial, "AXFR sent");
        self.shared.counters.axfr_out.raise();
        Ok(last)
    }

    async fn send_large_axfr(&mut self) -> Result<Frames, Denial> {
        let _slot = self.take_slot().await?;
        let (version, reply_writer) = (self.version.clone(), self.reply_writer.clone());
        let zone = version.clone();
        let mut parts = blocking(move || xfr_out::axfr_parts(&zone)).await.into_iter();
        let write = |part, buffer| {
            let (zone, reply_writer) = (version.clone(), reply_writer.clone());
            spawn_blocking(move || xfr_out::axfr(&zone, part, &reply_writer, buffer))
        };
        let mut ahead: VecDeque<_> =
            parts.by_ref().take(PARTS_AHEAD).map(|part| write(part, Vec::new())).collect();
        let mut sent = VecDeque::new();
        while let Some(task) = ahead.pop_front() {
            let (frames, rest) = joined(task).await?;
            // The allocator would give each buffer back to the kernel, and fault the next one in.
            let buffer = sent.pop_front_if(|part| Arc::strong_count(part) == 1);
            let buffer = buffer.and_then(Arc::into_inner).unwrap_or_default();
            match rest {
                Some(rest) => ahead.push_front(write(rest, buffer)),
                None => ahead.extend(parts.next().map(|part| write(part, buffer))),
            }
            if ahead.is_empty() {
                return self.check_access().map(|()| frames);
            }
            sent.push_back(self.send_part(frames).await?);
        }
        Ok(Frames::default())
    }
}
