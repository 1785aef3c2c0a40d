//! Names, record types and DNS messages.

pub mod bitmap;
mod compressor;
pub mod edns;
mod excerpt;
mod header;
mod idna;
mod message;
mod name;
pub mod nsec3;
mod query;
pub mod rdata;
mod record;
mod reverse;
mod rrsig;
mod rtype;
mod serial;
mod serialize;
mod short;
mod soa;
pub mod tsig;
mod writer;
mod zone_name;

pub use compressor::Compressor;
pub use excerpt::Excerpt;
pub use header::{Class, Header, Opcode, Rcode, Section};
pub use message::{Entry, Message, MessageError, Records};
pub use name::{Label, Labels, Name, NameArray, NameBuf, NameError, unescape};
pub use query::{Query, Question};
pub use record::{Record, RecordRef};
pub use reverse::{AddressBlock, reverse_name};
pub use rrsig::Rrsig;
pub use rtype::{Layout, Rtype, UnknownType};
pub use serial::Serial;
pub use soa::Soa;
pub use writer::{Full, Mark, Owner, Writer};
pub use zone_name::{ViewName, ZoneName};
