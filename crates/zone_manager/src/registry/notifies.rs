//! The NOTIFY messages that wait, and those who wait for their answers.

use std::collections::HashMap;
use std::net::SocketAddr;

use config::ZoneSettings;
use tokio::sync::oneshot;
use transfer::NotifyQueue;
use wire::{Name, NameBuf};

/// Hears what went wrong with the next try, if anything.
pub(crate) type NotifyWaiter = oneshot::Sender<Option<String>>;

#[derive(Default)]
pub(crate) struct Notifies {
    pub(crate) queue: NotifyQueue,
    pub(crate) waiters: HashMap<(SocketAddr, NameBuf), Vec<NotifyWaiter>>,
}

impl Notifies {
    pub(crate) fn announce(&mut self, apex: &Name, settings: &ZoneSettings, is_urgent: bool) {
        settings.notify.iter().for_each(|peer| self.queue.announce(peer.address, apex, is_urgent));
    }

    pub(crate) fn take_waiters(&mut self, peer: SocketAddr, apex: &Name) -> Vec<NotifyWaiter> {
        self.waiters.remove(&(peer, apex.into())).unwrap_or_default()
    }
}
