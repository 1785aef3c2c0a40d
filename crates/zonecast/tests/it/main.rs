//! Tests of the real binary, one module a topic.

mod monitoring;
mod offline;
mod overload;
mod rate_limiting;
mod serving;
mod size;
mod tls;
