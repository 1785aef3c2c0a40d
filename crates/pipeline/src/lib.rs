//! The way in for zone files, folders and images, the same for the command line and the daemon.

mod content;
mod diagnostic;
mod excerpt;
mod file_names;
mod footprint;
mod load;
mod progress;
mod replace;
mod source;
mod window;

pub use content::Content;
pub use diagnostic::{Diagnostic, Diagnostics, Printable};
pub use file_names::{file_name_of, is_image, list_folder, name_of_file};
pub use footprint::Footprint;
pub use load::{Loaded, Options, Origin, OriginFrom, Refusal, load};
pub use progress::progress;
pub use replace::replace_file;
pub use source::{Found, Input, Role, Yield, gather};
pub use window::in_order;
