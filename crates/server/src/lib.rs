//! The daemon.

mod admin;
pub mod control;
pub mod daemon;
mod http;
#[cfg(test)]
mod layers;
mod listen;
mod log;
mod metrics;
pub mod online;
mod query;
mod request;
mod service;
mod tls;
pub mod transfers;
mod xfr;
pub mod zones;
