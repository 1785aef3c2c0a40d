//! UDP datagrams through AF_XDP: the filter that picks them, and their frames. It knows no DNS.

mod error;
mod filter;
mod frame;
mod interface;
mod network;
mod reach;

pub use error::Error;
pub use frame::{Datagram, Endpoint, MAX_HEADERS_LEN, write_frame};
pub use interface::{Interface, Mode};
pub use network::{Network, NetworkChanges};
pub use reach::{Reach, covers};
