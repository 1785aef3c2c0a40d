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
mod query;
mod request;
mod service;
mod tls;
mod update;
mod xfr;
mod zones;
