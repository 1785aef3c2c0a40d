//! The network side of zone transfers and NOTIFY. The `transfer` crate writes and reads their
//! messages, and the zone manager decides which are sent.

mod axfr_out;
mod connection;
mod forward;
mod ixfr_out;
mod notify;
mod old_images;
mod probe;
mod quic;
mod tls;
mod udp;
mod xfr_in;
mod xfr_out;

use std::sync::Arc;

use self::connection::ConnectionPool;
pub(crate) use self::forward::UpdateForwarder;
use self::xfr_in::SmallCommits;
pub(crate) use self::xfr_out::{OutgoingTransfers, Part, ReplyStream};
use crate::metrics::TransferCounters;
use crate::zones::Zones;

/// Makes our requests to other servers.
pub(crate) struct XfrClient {
    zones: Zones,
    counters: Arc<TransferCounters>,
    connections: ConnectionPool,
    small_commits: SmallCommits,
}

impl XfrClient {
    pub(crate) fn new(zones: Zones, counters: Arc<TransferCounters>) -> Self {
        Self { zones, counters, connections: Default::default(), small_commits: Default::default() }
    }

    /// Has certificates read again.
    pub(crate) fn reconfigure(&self) {
        self.connections.clear();
    }
}
