//! The state folder: manifest, journal, merge and history.
//!
//! A [`Store`] keeps every zone's content, a note of its caller's, and its history. All calls
//! block. `docs/state-folder.md` has the formats and the crash argument.

mod backup;
mod changes;
mod checkpoint;
mod commit;
mod disk;
mod edit;
mod error;
mod history;
mod journal;
mod keeper;
mod loader;
mod manifest;
mod new_file;
mod packer;
mod record;
mod recover;
mod rewrite;
mod shared;
mod stage;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use edit::{Edit, Why};
pub use error::Error;
pub use history::Step;
pub use loader::Loader;
pub use record::Timers;
pub use recover::{Damage, LostZone};
pub use stage::Staged;
pub use store::{Entry, Figures, Store};
