//! The compiled zone format: compiler and reader. `docs/image-format.md` describes the bytes.
//!
//! Names inside an image are *relative*: the labels below the apex, as a name under the root.

mod bytes;
mod compile;
mod cursor;
mod file;
mod item;
mod layout;
mod names;
mod node;
mod nsec3_entry;
mod nsec3_index;
mod pool;
mod zone_image;

pub use compile::{Estimate, Estimator};
pub use cursor::{Entries, Entry, Stored};
pub use file::{Error, FORMAT_VERSION, Image, ImageWriter};
pub use item::{Item, Items, Signature};
pub use layout::{Sections, View};
pub use names::name_hash;
pub use node::NodeRef;
pub use nsec3_entry::Nsec3Entry;
pub use nsec3_index::{LinkPlace, Proof};
pub use zone_image::ZoneImage;
