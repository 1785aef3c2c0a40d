//! Turns the configs of NSD, BIND and Knot into ours. What cannot be carried over is reported and
//! kept as a comment, and where access is concerned the result allows less, never more. [`signer`]
//! reads other signers' keys.

mod addresses;
mod bind;
mod clients;
mod files;
mod key_imports;
mod knot;
mod nsd;
mod origin;
mod output;
mod peer;
mod policy;
pub mod powerdns;
mod server_tables;
pub mod signer;
mod steps;
mod tsig_keys;
mod update_rules;
mod zone_tables;

use diagnostic::Diagnostics;

pub use self::bind::bind;
pub use self::knot::knot;
pub use self::nsd::nsd;
pub use self::steps::{Step, When};

pub struct Imported {
    pub toml: String,
    /// A warning for each option that was not carried over as it stands, and for each step.
    pub diagnostics: Diagnostics,
    pub zones: usize,
    pub steps: Vec<Step>,
}
