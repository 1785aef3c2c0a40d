//! The network side of zone transfers and NOTIFY. The `transfer` crate writes their messages.

mod axfr_out;
pub(crate) mod connection;
mod ixfr_out;
mod outgoing;
mod tls;

pub(crate) use self::outgoing::{OutgoingTransfers, ReplyStream};
