//! Sends a NOTIFY, and waits for its answer (RFC 1996).

use std::time::Duration;

use tokio::time::timeout;
use wire::edns;
use zone_manager::Notification;

use super::XfrClient;
use super::udp::connect;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An answer holds a question and a TSIG, and at most the SOA that we sent.
const MAX_ANSWER_LEN: usize = 4 * edns::MIN_UDP_SIZE as usize;

impl XfrClient {
    pub(crate) async fn notify(&self, mut notification: Box<Notification>) {
        if let Ok(Err(error)) = timeout(ANSWER_TIMEOUT, self.exchange(&mut notification)).await {
            notification.fail(format!("{error:#}"));
        }
        match notification.is_accepted() {
            true => self.counters.notifies_answered.raise(),
            false => self.counters.notifies_failed.raise(),
        }
    }

    async fn exchange(&self, notification: &mut Notification) -> anyhow::Result<()> {
        if notification.peer.tls.is_some() {
            let mut connection = self.connections.connect(&notification.peer).await?;
            connection.send(&notification.request).await?;
            while !notification.receive(connection.receive().await?) {}
            return Ok(());
        }
        let (socket, mut buffer) = (connect(&notification.peer)?, [0; MAX_ANSWER_LEN]);
        socket.send(&notification.request).await?;
        loop {
            let len = socket.recv(&mut buffer).await?;
            if notification.receive(&buffer[..len]) {
                return Ok(());
            }
        }
    }
}
