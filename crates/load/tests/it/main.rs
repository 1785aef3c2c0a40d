//! Tests that read zone files.

mod checks;
