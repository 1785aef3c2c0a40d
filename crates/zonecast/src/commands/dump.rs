//! `zonecast dump`: zones as text, one record a line.

use std::path::PathBuf;
use std::slice;

use load::Content;
use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};
use server::local_query::json::JsonRecord;
use wire::{Name, NameBuf};
use zone::ZoneRead;

use crate::report::Report;
use crate::sources::{ReadArgs, choose};
use crate::terminal::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A zone file, a folder of zone files, or a .zdb image
    source: PathBuf,
    /// Print only this zone
    #[arg(long, value_name = "NAME")]
    zone: Option<NameBuf>,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Dump<'a> {
    zones: Vec<DumpedZone<'a>>,
}

#[derive(Serialize)]
struct DumpedZone<'a> {
    zone: &'a Name,
    #[serde(serialize_with = "stream_records")]
    records: &'a Content,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let mut zones = args.read_args.zones(slice::from_ref(&args.source), &mut report)?;
    if let Some(name) = &args.zone {
        zones = vec![report.require(choose(zones, name, &args.source))?];
    }
    let dumped = zones.iter().map(|zone| DumpedZone { zone: zone.apex(), records: zone });
    report.finish(true, Dump { zones: dumped.collect() }, |out| {
        zones.iter().try_for_each(|zone| zonefile::write_zone(zone, &mut *out))
    })
}

fn stream_records<S: Serializer>(zone: &Content, to: S) -> Result<S::Ok, S::Error> {
    let mut list = to.serialize_seq(None)?;
    zone.try_for_each_record(|record| list.serialize_element(&JsonRecord::from(record)))?;
    list.end()
}
