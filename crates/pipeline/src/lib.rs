//! The two ways in, a whole zone and a change.

mod diagnostic;

pub use diagnostic::{Diagnostic, Diagnostics, Printable};
