//! Tests of the real binary, one module a topic.

mod absent_address;
mod check_config;
mod conformance;
mod control_clients;
mod file_owner;
mod format_1;
mod import_nsd;
mod layers;
mod monitoring;
mod offline;
mod overload;
mod packaging;
mod rate_limiting;
mod released;
mod rfc_examples;
mod serving;
mod signing;
mod signing_daemon;
mod signing_peers;
mod signing_token;
mod size;
mod state_folder;
mod tls;
mod transfers;
mod upgrading;
mod zones;
