//! The daemon.

pub mod config;
#[allow(dead_code)]
pub mod zones;
