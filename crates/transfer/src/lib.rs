//! Zone transfers, NOTIFY, refresh and UPDATE as state machines. Nothing here does I/O, reads a
//! clock or keeps a timer.

mod fair_queue;
mod notify_queue;
pub mod refresh_queue;
mod reply;
mod request;
mod timing;
pub mod update;
mod xfr_in;
pub mod xfr_out;

pub use fair_queue::FairQueue;
pub use notify_queue::{Delivery, NextTry, NotifyQueue, Recipient};
pub use reply::{Frames, Oversized, ReplyWriter};
pub use request::{Exchange, Failure, Request, serial_in};
pub use timing::{Intervals, back_off};
pub use xfr_in::{Content, Received, XfrReader, change_cost};
