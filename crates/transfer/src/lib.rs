//! Zone transfers, NOTIFY, refresh and UPDATE as state machines. Nothing here does I/O or reads
//! a clock.

mod lanes;
mod notifier;
pub mod outgoing;
mod reply;
mod request;
pub mod schedule;
mod timing;
pub mod update;
mod xfr_in;

pub use notifier::{Delivery, Notifier};
pub use reply::{Envelope, Frames, Oversized};
pub use request::{Exchange, Failure, Request, serial_in};
pub use timing::Intervals;
pub use xfr_in::{Content, Incoming, Received};
