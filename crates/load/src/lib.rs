//! Loads and checks zones from files, folders and images, for the command line and the daemon alike.

mod content;
mod file_names;
mod input;
mod parallel;
mod progress;
mod replace;
mod size_estimate;
mod zone_file;

pub use content::Content;
pub use file_names::{
    FileNameForm, file_name_of, is_image, list_folder, name_of_file, warn_if_overridden,
};
pub use input::{FileZones, Input, InputKind, LoadedZone, read_all};
pub use parallel::in_order;
pub use progress::progress;
pub use replace::replace_file;
pub use size_estimate::SizeEstimate;
pub use zone_file::{Loaded, Options, Origin, OriginFrom, Refusal, load, load_text};
