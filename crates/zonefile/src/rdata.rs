//! The text form of record data, driven by the table of types.

mod advice;
mod location;
mod mnemonics;
mod parse;
mod print;
mod rare;
mod scalar;
mod svcb;

pub(crate) use self::parse::{Buffers, parse};
pub use self::print::print_rdata;
pub(crate) use self::print::{print_name, print_number, print_type};
pub use self::scalar::parse_time;
pub(crate) use self::scalar::{number, period, unescape_into};
