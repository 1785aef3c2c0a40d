//! From query bytes to reply bytes.

mod access;

pub use access::{AccessList, AccessRule};
