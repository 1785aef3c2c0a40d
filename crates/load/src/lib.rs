//! The way in for zone files, folders and images, the same for the command line and the daemon.

mod content;
mod file_names;
mod footprint;
mod progress;
mod replace;
mod source;
mod window;
mod zone_file;

pub use content::Content;
pub use file_names::{file_name_of, is_image, list_folder, name_of_file};
pub use footprint::Footprint;
pub use progress::progress;
pub use replace::replace_file;
pub use source::{Found, Input, Role, Yield, gather};
pub use window::in_order;
pub use zone_file::{Loaded, Options, Origin, OriginFrom, Refusal, load, load_text};
