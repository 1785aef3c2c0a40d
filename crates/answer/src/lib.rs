//! From query bytes to reply bytes.
