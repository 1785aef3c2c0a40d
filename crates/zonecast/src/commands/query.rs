//! `zonecast query`: the daemon's answer, without a daemon.

use std::path::PathBuf;
use std::slice;

use answer::Explanation;
use server::local_query::{QueryResult, Question, parse_qtype};
use wire::{NameBuf, Rtype};

use crate::offline_server::offline_server;
use crate::report::Report;
use crate::sources::ReadArgs;
use crate::terminal::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A zone file, a folder of zone files, or a .zdb image
    source: PathBuf,
    /// The name to ask for
    name: NameBuf,
    /// The type to ask for
    #[arg(value_name = "TYPE", default_value = "A", value_parser = parse_qtype)]
    qtype: Rtype,
    /// Set the DO bit, to get signatures and proofs
    #[arg(long)]
    dnssec: bool,
    /// Say which zone, node and rule gave each record
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let zones = args.read_args.zones(slice::from_ref(&args.source), &mut report)?;
    let question = Question { name: args.name, qtype: args.qtype };
    let mut why = Explanation::default();
    let answer = offline_server(zones, args.dnssec)?.query(&question, Some(&mut why))?;
    let result = QueryResult::new(question, answer, &why, args.explain);
    report.finish(true, &result, |out| result.write(out))
}
