//! From query bytes to reply bytes.

mod access;
mod cookie;
pub mod rrl;

pub use access::{AccessList, AccessRule};
pub use cookie::{Cookie, CookieSecrets, Standing};
