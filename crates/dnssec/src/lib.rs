//! Keys, signer, verifier, denial chains and ZONEMD. The time is always an argument.

mod algorithm;
mod ed448;
mod error;
mod key;
mod pkcs11;
mod sign;
mod time;
mod verify;
mod walk;
pub mod zonemd;

pub use algorithm::Algorithm;
pub use error::Error;
pub use key::{
    Dnskey, Key, KeyFolder, KeyHistory, KeySpec, Role, State, Timing, Ttls, check_schedule,
};
pub use pkcs11::Token;
pub use sign::{
    Counts, Denial, Policy, Previous, Renewal, Signed, Signer, SigningSizeModel, without_dnssec,
};
pub use time::Time;
pub use verify::{Verdict, Verifier};
