//! The state folder: manifest, journal, merge and history.
//!
//! A [`Store`] keeps every zone's content, its caller's metadata, and its history. All calls
//! block. `docs/state-folder.md` has the formats and the crash argument.

mod backup;
mod bases;
mod change_stream;
mod changes;
mod checkpoint;
mod clean_stop;
mod commit;
mod compaction;
mod delta;
mod disk;
mod edit;
mod error;
mod history;
mod journal;
mod loader;
mod maintenance;
mod manifest;
mod merge;
mod new_file;
mod packer;
mod record;
mod recover;
mod shared;
#[cfg(any(test, feature = "simulated"))]
pub mod simulated;
mod stage;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod transaction;
mod tuning;

pub use bases::BaseContent;
pub use change_stream::ChangeStream;
pub use disk::{Appender, Disk, Folder};
pub use edit::{Edit, HistoryOptions};
pub use error::Error;
pub use history::Step;
pub use loader::Loader;
pub use maintenance::Watch;
pub use manifest::NAME as MANIFEST;
pub use record::Timers;
pub use recover::{Damage, LostZone};
pub use stage::Staged;
pub use store::{Entry, Figures, Store};
pub use tuning::Tuning;
