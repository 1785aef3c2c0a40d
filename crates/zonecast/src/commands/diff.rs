//! `zonecast diff`: the records, or the answers, that differ between two versions.

mod agreement;
mod answers;
mod live;
mod live_server;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::slice;

use anyhow::bail;
use diagnostic::Diagnostic;
use load::Content;
use rayon::prelude::*;
use serde::Serialize;
use server::local_query::json;
use wire::{Name, NameBuf, Record};
use zone::{Changeset, Zone, ZoneRead};

use crate::report::{Report, count};
use crate::sources::ReadArgs;
use crate::terminal::{Failure, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A zone file, a folder of zone files, a .zdb image, or a running server as @ADDRESS[:PORT]
    old: PathBuf,
    /// Likewise
    new: PathBuf,
    /// List the answers that would change, for this file of `NAME TYPE` lines (dnsperf's format)
    #[arg(long, value_name = "FILE")]
    queries: Option<PathBuf>,
    /// Ask the queries with the DO bit, and so compare signatures and proofs too
    #[arg(long)]
    dnssec: bool,
    #[command(flatten)]
    live_args: live::Args,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Difference {
    removed: usize,
    added: usize,
    zones: Vec<ChangedZone>,
}

#[derive(Serialize)]
struct ChangedZone {
    zone: NameBuf,
    #[serde(serialize_with = "json::records")]
    removed: Vec<Record>,
    #[serde(serialize_with = "json::records")]
    added: Vec<Record>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let servers = [live::address(&args.old)?, live::address(&args.new)?];
    let is_live = servers != [None, None];
    if !is_live && args.live_args.is_given() {
        bail!(Failure::Usage("--names, --rate and --time-limit need a server, as @ADDRESS".into()));
    } else if !is_live && args.dnssec && args.queries.is_none() {
        bail!(Failure::Usage("--dnssec needs --queries, or a server as @ADDRESS".into()));
    }
    let queries = report.require(args.queries.as_deref().map(answers::read_queries).transpose())?;
    if is_live {
        return live::compare(&args, servers, queries, report);
    }
    let old = args.read_args.zones(slice::from_ref(&args.old), &mut report)?;
    let new = args.read_args.zones(slice::from_ref(&args.new), &mut report)?;
    if let ([old], [new]) = (&old[..], &new[..])
        && old.apex() != new.apex()
    {
        let message = format!("these are two zones, `{}` and `{}`", old.apex(), new.apex());
        let advice = "if they are versions of one, give its name with --origin";
        report.add(Diagnostic::warning(message, advice).into());
    }
    if let Some(queries) = queries {
        return answers::compare(old, new, &queries, args.dnssec, &report);
    }

    let zones = changed_zones(&old, &new);
    let removed = zones.iter().map(|zone| zone.removed.len()).sum();
    let added = zones.iter().map(|zone| zone.added.len()).sum();
    let difference = Difference { removed, added, zones };
    report.finish(true, &difference, |out| {
        difference.zones.iter().try_for_each(|zone| zone.write(out))
    })
}

fn changed_zones(old: &[Content], new: &[Content]) -> Vec<ChangedZone> {
    let mut pairs: HashMap<&Name, [Option<&Content>; 2]> = HashMap::new();
    for (side, zones) in [old, new].into_iter().enumerate() {
        zones.iter().for_each(|zone| pairs.entry(zone.apex()).or_default()[side] = Some(zone));
    }
    let compare = |(apex, sides): (&Name, [Option<&Content>; 2])| {
        let nothing = Content::Parsed(Zone::from_records(apex, []));
        let [old, new] = sides.map(|side| side.unwrap_or(&nothing));
        let change = Some(Changeset::between(old, new)).filter(|change| !change.is_empty())?;
        Some(ChangedZone { zone: apex.into(), removed: change.removed, added: change.added })
    };
    let mut zones: Vec<ChangedZone> = pairs.into_par_iter().filter_map(compare).collect();
    zones.sort_unstable_by(|a, b| a.zone.canonical_cmp(&b.zone));
    zones
}

impl ChangedZone {
    /// Name by name, what goes and then what comes.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let removed = count(self.removed.len(), "record");
        writeln!(out, "; {}: {removed} removed, {} added", self.zone, self.added.len())?;
        let removed = self.removed.iter().map(|record| ('-', record));
        let mut lines: Vec<_> =
            removed.chain(self.added.iter().map(|added| ('+', added))).collect();
        lines.sort_by(|(_, a), (_, b)| a.owner.canonical_cmp(&b.owner));
        (lines.into_iter()).try_for_each(|(sign, record)| {
            writeln!(out, "{sign}{}", zonefile::to_text(record.view()))
        })
    }
}
