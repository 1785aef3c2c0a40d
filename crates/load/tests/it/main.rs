//! Tests that read zone files.

mod checks;
mod file_names;
mod private_files;
mod spelling;
