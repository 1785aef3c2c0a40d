//! Tests of the real binary, one module a topic.
mod monitoring;
mod overload;
mod rate_limiting;
mod serving;
mod tls;
