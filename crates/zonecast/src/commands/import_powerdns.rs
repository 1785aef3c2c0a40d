//! `zonecast import-powerdns`: zones, keys and settings, from one server's API to ours.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use diagnostic::Printable;
use import::powerdns::{self, Client, Outcome, State};

use crate::report::{Report, count};
use crate::terminal::{Failure, Format};

/// Far more than any key, and an end to a file that has none.
const MAX_KEY_BYTES: u64 = 4096;
const STATES: [(State, &str); 4] = [
    (State::Created, "created"),
    (State::Exists, "there already"),
    (State::InCatalog, "left to a catalog"),
    (State::Failed, "failed"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// PowerDNS's API, such as http://127.0.0.1:8081. It is only read
    #[arg(long, value_name = "URL")]
    from: String,
    /// zonecast's API
    #[arg(long, value_name = "URL")]
    to: String,
    /// A file with PowerDNS's API key [default: the variable ZONECAST_FROM_KEY]
    #[arg(long, value_name = "FILE")]
    from_key_file: Option<PathBuf>,
    /// A file with the secret of a token with no scope [default: the variable ZONECAST_TO_KEY]
    #[arg(long, value_name = "FILE")]
    to_key_file: Option<PathBuf>,
    /// Copy only this zone, its catalog and the TSIG keys. May be repeated
    #[arg(long, value_name = "ZONE")]
    zone: Vec<String>,
    /// Copy so many zones at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=64))]
    jobs: u8,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let from = client("--from", &args.from, args.from_key_file.as_deref(), "ZONECAST_FROM_KEY")?;
    let to = client("--to", &args.to, args.to_key_file.as_deref(), "ZONECAST_TO_KEY")?;
    let mut report = Report::new(args.format);
    let mut copied = report.require(powerdns::copy(&from, &to, &args.zone, args.jobs.into()))?;
    report.add(std::mem::take(&mut copied.diagnostics));
    report.finish(!report.diagnostics().has_errors(), &copied, |out| {
        write_outcomes(out, "TSIG key", &copied.tsig_keys)?;
        write_outcomes(out, "zone", &copied.zones)
    })
}

/// A key is never an argument, since every user of the machine can read those.
fn client(flag: &str, url: &str, file: Option<&Path>, variable: &str) -> anyhow::Result<Client> {
    let key = match file {
        Some(path) => File::open(path)
            .and_then(|file| io::read_to_string(file.take(MAX_KEY_BYTES)))
            .with_context(|| format!("cannot read the file of {flag}-key-file"))?,
        None => env::var(variable).map_err(|_| {
            Failure::Usage(format!(
                "{flag} needs an API key; set {variable}, or give {flag}-key-file"
            ))
        })?,
    };
    Ok(Client::new(url, key.trim()).map_err(|why| Failure::Usage(format!("{flag}: {why}")))?)
}

fn write_outcomes(out: &mut dyn Write, noun: &str, outcomes: &[Outcome]) -> io::Result<()> {
    let mut totals = vec![count(outcomes.len(), noun)];
    for (state, words) in STATES {
        let names = Vec::from_iter(outcomes.iter().filter(|it| it.state == state));
        names.iter().try_for_each(|it| writeln!(out, "{noun} {}: {words}", Printable(&it.name)))?;
        totals.extend((!names.is_empty()).then(|| format!("{} {words}", names.len())));
    }
    writeln!(out, "{}", totals.join(", "))
}
