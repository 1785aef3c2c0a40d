//! The daemon.

pub mod control;
pub mod daemon;
mod log;
pub mod metrics;
mod net;
pub mod online;
pub mod transfers;
pub mod zones;
