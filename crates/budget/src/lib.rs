//! The memory budget for building zones, the spill files that take what exceeds it, and the
//! progress of long work. No DNS.

mod build;
mod error;
mod memory;
mod spill_file;
mod table;

pub use build::{Build, Phase, Progress, Step};
pub use error::Error;
pub use memory::{Budget, Reservation};
pub use table::{Element, Table, TableWriter};
