//! The daemon.

mod admin;
mod api;
pub mod control;
pub mod daemon;
mod dnstap;
mod http;
mod listen;
pub mod local_query;
mod log;
mod metrics;
mod query;
mod quic_runtime;
mod request;
mod service;
mod tls;
mod update;
mod xfr;
mod zones;

pub use self::tls::check_tls_files;
