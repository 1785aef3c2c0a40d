//! The compiled zone format: compiler and reader. `docs/image-format.md` describes the bytes.
//!
//! Names inside an image are *relative*: the labels below the apex, as a name under the root.

mod bytes;
mod chain;
mod compile;
mod cursor;
mod file;
mod item;
mod layout;
mod link;
mod names;
mod node;
mod pool;
mod zone_image;

pub use chain::Proof;
pub use compile::{Estimate, Estimator};
pub use cursor::{Entries, Entry, LooseEntry};
pub use file::{Error, FORMAT_VERSION, Image, ImageWriter};
pub use item::{Item, Signature};
pub use layout::{Sections, View};
pub use link::Link;
pub use names::name_hash;
pub use node::NodeRef;
pub use zone_image::ZoneImage;
