//! Tests of the real binary, one module a topic.

mod import_nsd;
mod monitoring;
mod offline;
mod overload;
mod packaging;
mod rate_limiting;
mod serving;
mod size;
mod state_folder;
mod tls;
mod transfers;
mod zones;
