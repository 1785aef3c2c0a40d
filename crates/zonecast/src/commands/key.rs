//! `zonecast key`.

use super::zone_key;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    #[command(flatten)]
    Zone(zone_key::Verb),
}

pub(crate) fn run(verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::Zone(verb) => zone_key::run(verb),
    }
}
