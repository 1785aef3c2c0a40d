//! Zones that come from files and images: finding them, telling when they have changed, and loading
//! them.

mod bind_files;
mod load;
pub(crate) mod read;
mod source_rules;
mod verified;

/// Which files are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rescan {
    /// Those that changed, before anything is served.
    Start,
    /// Those that are new, or whose settings changed.
    NewSettings,
    Changes,
    Forced,
}
