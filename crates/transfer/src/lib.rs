//! Zone transfers, NOTIFY, refresh and UPDATE as state machines. Nothing here does I/O or reads
//! a clock.

mod envelope;
mod exchange;
mod incoming;
mod lanes;
mod notifier;
pub mod outgoing;
pub mod schedule;
mod timing;
pub mod update;

pub use envelope::{Envelope, Frames, Oversized};
pub use exchange::{Exchange, Failure, Request, serial_in};
pub use incoming::{Content, Incoming, Received};
pub use notifier::{Delivery, Notifier};
pub use timing::Intervals;
