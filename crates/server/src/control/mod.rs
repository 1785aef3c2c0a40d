//! The control socket: one JSON object a line, in each direction.

mod connection;
mod long_work;
mod request;
mod socket;
mod verbs;

pub use request::{Addition, Request, Verb};
pub(crate) use socket::Socket;
