//! `zonecast key`.

use super::zone_key::offline::{import, request, sign};
use super::{key_import, token_key, tsig_key, zone_key};

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    #[command(flatten)]
    Zone(zone_key::Verb),
    /// Make the ZSKs of a period, and print a key signing request for an offline KSK
    Ksr(request::Args),
    /// Sign such a request with the KSKs, and print the signed key response
    SignKsr(sign::Args),
    /// Check a signed key response, and store it for the daemon
    ImportSkr(import::Args),
    /// Copy a zone's keys from BIND, Knot or OpenDNSSEC, with their states and its serial
    Import(key_import::Args),
    /// Print a new TSIG key, as a table for the configuration
    Tsig(tsig_key::Args),
    /// Print a new token for the HTTP API, as a table for the configuration
    Token(token_key::Args),
}

pub(crate) fn run(verb: Verb) -> anyhow::Result<()> {
    match verb {
        Verb::Zone(verb) => zone_key::run(verb),
        Verb::Ksr(args) => request::run(&args),
        Verb::SignKsr(args) => sign::run(&args),
        Verb::ImportSkr(args) => import::run(&args),
        Verb::Import(args) => key_import::run(args),
        Verb::Tsig(args) => tsig_key::run(args),
        Verb::Token(args) => token_key::run(args),
    }
}
