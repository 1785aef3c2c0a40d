//! Tests that read zone files.

mod checks;
mod private_files;
mod spelling;
