//! Sends NOTIFY (RFC 1996).

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;
use transfer::{Delivery, Exchange, Failure, Notifier, Request};
use wire::{Name, NameBuf, Record, edns};
use zone::ZoneRead;

use super::{Engine, message_id};
use crate::zones::unix_time;
use config::Peer;

/// How long one try waits for its answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// An answer holds a question and a TSIG, and at most the SOA that we sent.
const MAX_ANSWER_LEN: usize = 4 * edns::MIN_UDP_SIZE as usize;

/// Hears what went wrong with the next try, if anything.
type Waiter = oneshot::Sender<Option<String>>;

#[derive(Default)]
pub(super) struct Notices {
    notifier: Mutex<Notifier>,
    waiters: Mutex<HashMap<(SocketAddr, NameBuf), Vec<Waiter>>>,
    alarm: Notify,
}

impl Engine {
    /// A change may have been stored and never announced, before the daemon stopped.
    pub(super) fn announce_all(self: &Arc<Self>) {
        self.zones.notifying().iter().for_each(|apex| self.announce(apex, false));
    }

    pub(super) fn announce(self: &Arc<Self>, apex: &Name, is_urgent: bool) {
        for peer in self.zones.settings(apex).iter().flat_map(|settings| &settings.notify) {
            self.with_notifier(|notifier| notifier.announce(peer.address, apex, is_urgent));
        }
    }

    /// Announces a zone to one peer for an operator.
    pub(super) fn announce_to(
        self: &Arc<Self>,
        peer: &Peer,
        apex: &Name,
    ) -> oneshot::Receiver<Option<String>> {
        let (waiter, answer) = oneshot::channel();
        self.notices.waiters.lock().entry((peer.address, apex.into())).or_default().push(waiter);
        self.with_notifier(|notifier| notifier.announce(peer.address, apex, false));
        answer
    }

    pub(super) async fn run_notify_timers(self: Arc<Self>) {
        loop {
            self.with_notifier(|_| ());
            let due = self.notices.notifier.lock().next_due();
            self.clock.sleep(due, &self.notices.alarm).await;
        }
    }

    /// Changes the notifier, and then sends all that it asks for.
    fn with_notifier<T>(self: &Arc<Self>, change: impl FnOnce(&mut Notifier) -> T) -> T {
        let mut notifier = self.notices.notifier.lock();
        let due = notifier.next_due();
        let result = change(&mut notifier);
        while let Some(notice) = notifier.start(self.clock.now()) {
            self.runtime.spawn(self.clone().deliver(notice));
        }
        if notifier.next_due() != due {
            self.notices.alarm.notify_one();
        }
        result
    }

    async fn deliver(self: Arc<Self>, notice: (SocketAddr, NameBuf)) {
        let waiters = self.notices.waiters.lock().remove(&notice).unwrap_or_default();
        let (address, apex) = notice.clone();
        let settings = self.zones.settings(&apex);
        let peer = settings.iter().flat_map(|s| &s.notify).find(|peer| peer.address == address);
        let soa = self.zones.version(&apex).and_then(|version| version.soa());
        let Some((peer, soa)) = peer.zip(soa) else {
            self.with_notifier(|notifier| notifier.finish(notice, Delivery::Answered, 0));
            return;
        };
        let (delivery, error) = match self.exchange(peer, &soa).await {
            Ok(verdict) => (Delivery::Answered, verdict.err().map(|failure| failure.to_string())),
            Err(error) => (Delivery::Lost, Some(format!("{error:#}"))),
        };
        let goes_on = self.with_notifier(|n| n.finish(notice, delivery, self.clock.now()));
        let counters = &self.counters;
        if error.is_some() { &counters.notifies_failed } else { &counters.notifies_answered }
            .raise();
        if let Some(error) = error.as_ref().filter(|_| !goes_on && self.warnings.allows()) {
            tracing::warn!(zone = %apex, secondary = %address, "NOTIFY failed: {error}");
        }
        for waiter in waiters {
            waiter.send(error.clone()).ok();
        }
    }

    /// Fails if no answer comes, and otherwise says what the answer is worth.
    async fn exchange(&self, peer: &Peer, soa: &Record) -> anyhow::Result<Result<(), Failure>> {
        let (key, request) = (self.key_for(peer)?, Request::Notify(soa.view()));
        let (mut exchange, bytes) =
            Exchange::start(&soa.owner, request, message_id(), key.as_deref(), unix_time());
        let answer = async {
            if peer.tls.is_some() {
                let mut link = self.links.connect(peer).await?;
                link.send(&bytes).await?;
                return Ok(exchange.accept(link.receive().await?, unix_time()).map(drop));
            }
            let (socket, mut buffer) = (connect(peer)?, [0; MAX_ANSWER_LEN]);
            socket.send(&bytes).await?;
            loop {
                let len = socket.recv(&mut buffer).await?;
                match exchange.accept(&buffer[..len], unix_time()) {
                    Err(Failure::Stray | Failure::Message(_)) => {}
                    verdict => return Ok(verdict.map(drop)),
                }
            }
        };
        timeout(PATIENCE, answer).await.unwrap_or_else(|_| Err(anyhow!("no answer")))
    }
}

fn connect(peer: &Peer) -> anyhow::Result<UdpSocket> {
    let any = if peer.address.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let source = peer.source.unwrap_or(SocketAddr::new(any, 0));
    let socket =
        std::net::UdpSocket::bind(source).with_context(|| format!("from {}", source.ip()))?;
    socket.connect(peer.address)?;
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket)?)
}
