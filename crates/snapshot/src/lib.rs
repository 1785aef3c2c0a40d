//! Immutable views of zones: an image with its overlay, and the table of zones.

mod delta;
mod filter;
mod overlay;
mod reader;
mod replacement;
mod table;
mod version;

pub use delta::Delta;
pub use reader::Reader;
pub use table::{HasApex, Key, ZoneTable};
pub use version::{SMALL_ZONE_LEN, ZoneVersion};
