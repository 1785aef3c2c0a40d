//! `zonecast key`.

use super::{tsig_key, zone_key};

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a run has just one")]
pub(crate) enum Verb {
    #[command(flatten)]
    Zone(zone_key::Verb),
    /// Print a new TSIG key, as a table for the configuration
    Tsig(tsig_key::Args),
}

pub(crate) fn run(verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::Zone(verb) => zone_key::run(verb),
        Verb::Tsig(args) => tsig_key::run(args),
    }
}
