//! The NOTIFY messages that wait, and those who wait for their answers.

use std::collections::HashMap;

use config::{Peer, ZoneSettings};
use tokio::sync::oneshot;
use transfer::{NotifyQueue, Recipient};
use wire::ZoneName;

/// Hears what went wrong with the next try, if anything.
pub(crate) type NotifyWaiter = oneshot::Sender<Option<String>>;

#[derive(Default)]
pub(crate) struct Notifies {
    pub(crate) queue: NotifyQueue,
    pub(crate) waiters: HashMap<(Recipient, ZoneName), Vec<NotifyWaiter>>,
}

impl Notifies {
    pub(crate) fn announce(&mut self, apex: &ZoneName, settings: &ZoneSettings, is_urgent: bool) {
        recipients(settings).for_each(|(peer, _)| self.queue.announce(peer, apex, is_urgent));
    }

    pub(crate) fn take_waiters(&mut self, peer: Recipient, apex: &ZoneName) -> Vec<NotifyWaiter> {
        self.waiters.remove(&(peer, apex.into())).unwrap_or_default()
    }
}

pub(crate) fn recipients(settings: &ZoneSettings) -> impl Iterator<Item = (Recipient, &Peer)> {
    settings.notify.iter().enumerate().map(|(at, peer)| {
        let earlier = settings.notify[..at].iter().filter(|it| it.address == peer.address);
        (Recipient { address: peer.address, nth: earlier.count() as u16 }, peer)
    })
}
