//! `ctl upgrade`: the running process starts the binary on disk, and hands it everything.
//!
//! ```text
//! old                                     new
//!                         <- Hello        it has read the config
//! Offer, each Socket, Offered ->
//!                         <- Prepared
//! unlocks the state folder
//!                      Go ->
//!                         <- Serving      both answer from the same sockets
//! stops answering
//! each Connection, Refresh ->
//! ```
//!
//! An AF_XDP queue can have only one worker. The new one waits for a lock that the old one holds.
//!
//! Until `Serving` the old process answers every query, and if anything fails it takes the state
//! folder back. Releases must understand each other here, so messages and fields are only added.

mod channel;
mod predecessor;
mod successor;

pub(super) use self::predecessor::{Successor, program};
pub(super) use self::successor::Predecessor;

/// Set for the new process, whose standard input is then the channel.
const UPGRADE_VARIABLE: &str = "ZONECAST_UPGRADE";
