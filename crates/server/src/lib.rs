//! The daemon.

pub mod control;
pub mod daemon;
mod listen;
mod log;
pub mod metrics;
pub mod online;
mod service;
mod tls;
pub mod transfers;
pub mod zones;
