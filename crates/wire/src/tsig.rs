//! Transaction signatures (RFC 8945).
//!
//! A client calls [`sign_request`] and checks the replies with the [`Verifier`] it gets. A server
//! calls [`verify_request`] and signs the replies with the [`Signer`] it gets. Times are seconds
//! since 1970.

mod client;
mod digest;
mod key;
mod record;
mod server;
#[cfg(test)]
mod tests;

pub use client::{ReplyError, Verifier, sign_request};
pub use key::{Algorithm, Key, UnknownAlgorithm};
pub use record::Fault;
pub use server::{Rejection, Signer, verify_request};
