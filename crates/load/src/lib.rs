//! Loads and checks zones from files, folders and images, for the command line and the daemon alike.

mod content;
mod emptied_file;
mod file_names;
mod input;
mod parallel;
mod private_files;
mod progress;
mod replace;
mod signed_zone;
mod size_estimate;
mod zone_file;
mod zone_list;

pub use content::Content;
pub use emptied_file::{emptied_zone_file, has_no_records, is_named_like_zone_file};
pub use file_names::{
    BIND_ENDINGS, FileNameForm, Listing, file_name_of, is_copy, is_image, list_folder,
    name_of_file, warn_if_overridden,
};
pub use input::{FileZones, Input, InputKind, LoadedZone, read_all};
pub use parallel::in_order;
pub use private_files::PrivateFiles;
pub use progress::{phases, progress};
pub use replace::{remove_unfinished_files, replace_file};
pub use signed_zone::{BindFiles, SignedZone, with_ending};
pub use size_estimate::SizeEstimate;
pub use zone_file::{Loaded, Options, Origin, OriginFrom, Refusal, describe, load, load_text};
pub use zone_list::ZoneList;
