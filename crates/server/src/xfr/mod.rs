//! The network side of zone transfers and NOTIFY.

pub(crate) mod connection;
mod tls;
