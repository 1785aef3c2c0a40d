//! Tells secondaries of a change (RFC 1996).

use std::sync::Arc;

use config::Peer;
use diagnostic::Diagnostic;
use tokio::sync::oneshot;
use transfer::{Delivery, Exchange, Failure, NextTry, Recipient, Request};
use wire::ZoneName;
use zone::ZoneRead;

use crate::manager::ZoneManager;
use crate::registry::Activity;
use crate::registry::event::Event;
use crate::registry::notifies::{NotifyWaiter, recipients};
use crate::report::{Report, Verdict};

/// One try at one NOTIFY. The caller sends [`Notification::request`] to the peer, and passes on
/// what comes back.
pub struct Notification {
    manager: Arc<ZoneManager>,
    apex: ZoneName,
    recipient: Recipient,
    pub peer: Peer,
    pub request: Vec<u8>,
    exchange: Exchange,
    waiters: Vec<NotifyWaiter>,
    delivery: Delivery,
    error: Option<String>,
}

impl ZoneManager {
    /// Sends NOTIFY for `zones`, or for every zone that names someone, and reports on the first try.
    pub async fn notify(&self, mut zones: Vec<ZoneName>) -> Report {
        if zones.is_empty() {
            zones = self.zones_with(|settings| !settings.notify.is_empty());
        }
        let announce = |apex: &ZoneName, peer: Recipient| {
            let (waiter, answer) = oneshot::channel();
            self.edit_registry(|registry| {
                registry.notifies.waiters.entry((peer, apex.into())).or_default().push(waiter);
                registry.notifies.queue.announce(peer, apex, false);
            });
            (peer.address, answer)
        };
        let begin = |apex: ZoneName| {
            let settings = self.settings(&apex);
            let peers = settings.iter().flat_map(|settings| recipients(settings));
            (peers.map(|(peer, _)| announce(&apex, peer)).collect(), apex)
        };
        let mut report = Report::default();
        for (answers, apex) in zones.into_iter().map(begin).collect::<Vec<(Vec<_>, _)>>() {
            let mut outcome = match answers[..] {
                [] => self.refusal(&apex, "the zone has nobody to notify", "list them in `notify`"),
                _ => self.outcome(&apex, Verdict::Notified),
            };
            for (address, answer) in answers {
                if let Some(error) = answer.await.unwrap_or(Some("nothing is served".into())) {
                    outcome.verdict = Verdict::Failed;
                    let what = format!("NOTIFY to {address}: {error}");
                    outcome.diagnostics.push(Diagnostic::error(what, ""));
                }
            }
            report.push(outcome);
        }
        report
    }
}

impl Notification {
    /// Gives nothing if the zone is no longer served, or no longer names this peer.
    pub(super) fn new(
        manager: Arc<ZoneManager>,
        recipient: Recipient,
        apex: ZoneName,
        waiters: Vec<NotifyWaiter>,
    ) -> Option<Self> {
        let start = || {
            let (settings, soa) = (manager.settings(&apex)?, manager.served(&apex)?.soa()?);
            // A signer that may be behind its secondaries tells them once it knows that it is not.
            let is_held =
                |zone: &Activity| Some(zone.signing.as_ref()?.watch.needs_check(&settings));
            if waiters.is_empty() && manager.activity(&apex, is_held) == Some(true) {
                return None;
            }
            let peer = recipients(&settings).find(|it| it.0 == recipient)?.1.clone();
            let (key, request) = (manager.key_of(&peer).ok()?, Request::Notify(soa.view()));
            let (id, now) = (manager.message_id(), manager.unix_time());
            Some((peer, Exchange::start(&apex, request, id, key.as_deref(), now)))
        };
        let Some((peer, (exchange, request))) = start() else {
            manager.registry.write().notifies.queue.finish(recipient, &apex, Delivery::Answered, 0);
            return None;
        };
        let (delivery, error) = (Delivery::Lost, Some("no answer".into()));
        Some(Self { manager, apex, recipient, peer, request, exchange, waiters, delivery, error })
    }

    /// Takes a message from the peer, and tells whether it is the answer.
    pub fn receive(&mut self, message: &[u8]) -> bool {
        match self.exchange.accept(message, self.manager.unix_time()) {
            Err(Failure::Stray | Failure::Message(_)) => return false,
            verdict => self.error = verdict.err().map(|failure| failure.to_string()),
        }
        self.delivery = Delivery::Answered;
        true
    }

    /// Says why no answer can come.
    pub fn fail(&mut self, cause: String) {
        self.error = Some(cause);
    }

    pub fn is_accepted(&self) -> bool {
        self.error.is_none()
    }
}

impl Drop for Notification {
    fn drop(&mut self) {
        let Self { manager, apex, peer, error, .. } = &*self;
        let next = manager.edit_registry(|registry| {
            let is_gone = registry.get(apex).is_none();
            let delivery = if is_gone { Delivery::Answered } else { self.delivery };
            let next = registry.notifies.queue.finish(
                self.recipient,
                apex,
                delivery,
                manager.steady_time(),
            );
            if let NextTry::At(due) = next {
                registry.schedule(apex, Event::Notify, due);
            }
            next
        });
        if let Some(error) = error.as_ref().filter(|_| next == NextTry::Never && manager.may_warn())
        {
            tracing::warn!(zone = %apex, secondary = %peer.address, "NOTIFY failed: {error}");
        }
        self.waiters.drain(..).for_each(|waiter| _ = waiter.send(self.error.clone()));
    }
}
