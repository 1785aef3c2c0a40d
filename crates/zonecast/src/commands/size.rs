//! `zonecast size`: the memory and disk that zones will need, before anything is served.

mod model;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use bytesize::ByteSize;
use config::{Config, Dnssec};
use diagnostic::Diagnostic;
use dnssec::{KeyFolder, SigningSizeModel, Time};
use load::{Input, SizeEstimate};
use serde::Serialize;
use wire::{Name, NameBuf};

use self::model::{Budgets, Peak, Requirements, Totals};
use crate::report::{Report, count};
use crate::sources::{ReadArgs, Sources};
use crate::terminal::Format;

/// How many of the largest zones are listed.
const LISTED: usize = 10;
/// What this command takes itself, since it is run to find out whether there is more.
const OWN_BUDGET: u64 = 64 << 20;
/// Far past any growth, and low enough for every product to fit 64 bits.
const MAX_SCALE: f64 = 1e6;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Zone files, folders of zone files, or .zdb images
    #[arg(required_unless_present = "config", value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Size the zones of this config, as they will be once signed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sources", "origin"])]
    config: Option<PathBuf>,
    /// Project growth to so many times the present size, such as 1.5 or 10
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_scale)]
    scale: f64,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Sizing {
    scale: f64,
    #[serde(flatten)]
    needs: Requirements,
    largest_zones: Vec<SizedZone>,
}

#[derive(Serialize)]
struct SizedZone {
    zone: NameBuf,
    records: u64,
    image_bytes: u64,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    args.read_args.budget.apply_up_to(OWN_BUDGET, None)?;
    let mut report = Report::new(args.format);
    let config = report.require(args.config.as_deref().map(Config::read).transpose())?;
    let sources = match &config {
        Some(config) => Sources::of_config(config, args.read_args.include_base.as_deref()),
        None => args.read_args.to_sources(&args.sources),
    };
    let keys = config.as_ref().map(KeyFolders::of);
    let measure = |input: &Input<'_>| {
        let dnssec = sources.settings(input).and_then(|zone| zone.dnssec.as_deref());
        input.measure(|apex| Some(keys.as_ref()?.size_model(apex, dnssec?)))
    };
    let mut totals = Totals::new(args.scale);
    let mut largest: Vec<(NameBuf, SizeEstimate)> = Vec::new();
    sources.read(&mut report, measure, |input, found| {
        totals.add(&found.value, input.size);
        largest.push((found.apex, found.value));
        largest.sort_by_key(|(_, estimate)| Reverse(estimate.image.sections.total()));
        largest.truncate(LISTED);
    });
    if let Some(unread) = sources.warn_of_zones_without_file() {
        report.add(unread.into());
    }
    report.stop_on_errors()?;

    let sized = |(zone, estimate): (NameBuf, SizeEstimate)| {
        let grow = |number: u64| (number as f64 * totals.growth_of(&estimate)) as u64;
        let SizeEstimate { image, .. } = estimate;
        SizedZone { zone, records: grow(image.records), image_bytes: grow(image.sections.total()) }
    };
    let largest_zones = largest.into_iter().map(sized).collect();
    let configured = config.as_ref().and_then(|config| config.server.compile_memory);
    let needs = totals.needs(config.as_ref(), args.read_args.budget.memory.or(configured));
    if let Budgets { given_bytes: Some(given), least_bytes, .. } = needs.budget
        && given < least_bytes
    {
        let too_small = budget::Error::TooSmall { limit: given, needed: least_bytes };
        report.add(Diagnostic::warning(too_small.to_string(), "").into());
    }
    let sizing = Sizing { scale: args.scale, needs, largest_zones };
    report.finish(true, &sizing, |out| sizing.write(out))
}

/// The key folders of a config, each of which is listed only once.
struct KeyFolders<'a> {
    config: &'a Config,
    folders: HashMap<PathBuf, KeyFolder>,
}

impl<'a> KeyFolders<'a> {
    fn of(config: &'a Config) -> Self {
        let zones = config.zones.iter().map(|zone| &zone.settings);
        let settings = zones.chain(config.sources.iter().map(|source| &source.settings));
        let paths = settings.filter_map(|zone| Some(config.key_dir(zone.dnssec.as_ref()?)));
        Self { config, folders: paths.map(|path| (path.clone(), KeyFolder::new(path))).collect() }
    }

    /// Keys that do not exist yet, or that only the daemon may read, are taken to be one CSK.
    fn size_model(&self, apex: &Name, dnssec: &Dnssec) -> SigningSizeModel {
        let keys = self.folders[&self.config.key_dir(dnssec)].load(apex, None).unwrap_or_default();
        SigningSizeModel::new(&keys, dnssec.algorithm, dnssec.policy(), Time::now())
    }
}

fn parse_scale(text: &str) -> Result<f64, String> {
    let scale = text.parse().ok().filter(|scale| *scale > 0.0 && *scale <= MAX_SCALE);
    scale.ok_or_else(|| format!("give a number above 0 and up to {MAX_SCALE}"))
}

impl Sizing {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { scale, needs, largest_zones } = self;
        let Requirements { image, serving, budget, peaks, partly_resident, .. } = needs;
        let scaled = if *scale == 1.0 { String::new() } else { format!(" (scaled by {scale})") };
        writeln!(
            out,
            "{}, {}{scaled}",
            count(needs.zones, "zone"),
            count(needs.records, "record")
        )?;

        if needs.zones == 0 {
            return Ok(());
        }

        writeln!(out)?;
        row(out, "image on disk", &[needs.image_bytes])?;
        row(out, "  names, records and signatures", &[image.nodes_bytes])?;
        row(out, "  NSEC3 chains", &[image.nsec3_bytes])?;
        row(out, "  NS sets and templates, stored once", &[image.shared_bytes])?;
        row(out, "  indexes", &[image.indexes_bytes])?;

        writeln!(out)?;
        row(out, "memory while serving", &[needs.serving_bytes])?;
        row(out, "  mapped images", &[serving.image_bytes])?;
        row(out, "  tables of zones", &[serving.tables_bytes])?;
        row(out, "  program and buffers", &[serving.process_bytes])?;

        writeln!(out)?;
        row(out, "memory budget that spills nothing", &[budget.unspilled_bytes])?;
        row(out, "  least that works", &[budget.least_bytes])?;
        budget.given_bytes.iter().try_for_each(|&given| row(out, "  given", &[given]))?;

        write!(out, "\n{:LABEL_WIDTH$}", "peaks")?;
        ["memory", "disk", "heap", "spill"].iter().try_for_each(|it| write!(out, " {it:>11}"))?;
        writeln!(out)?;
        for (label, peak) in [
            ("  `zonecast compile`", Some(peaks.compile)),
            ("  first start", Some(peaks.start)),
            ("  full reload or AXFR", Some(peaks.reload)),
            ("  merge of changes", Some(peaks.merge)),
            ("  signing a zone anew", peaks.resign),
        ] {
            if let Some(Peak { memory_bytes, heap_bytes, spill_bytes, disk_bytes }) = peak {
                row(out, label, &[memory_bytes, disk_bytes, heap_bytes, spill_bytes])?;
            }
        }
        row(out, "  highest", &[needs.peak_bytes, needs.peak_disk_bytes])?;

        writeln!(out)?;
        row(out, "least memory, images partly resident", &[partly_resident.serving_bytes])?;
        row(out, "  during a full reload or AXFR", &[partly_resident.reload_bytes])?;
        let reads = partly_resident.disk_reads_a_query;
        writeln!(out, "  Each query for a name not asked lately then waits for up to")?;
        writeln!(out, "  {} from the disk, and so does its worker.", count(reads, "read"))?;

        writeln!(out, "\n{:LABEL_WIDTH$} {:>11} {:>11}", "largest zones", "image", "records")?;
        largest_zones.iter().try_for_each(|SizedZone { zone, records, image_bytes }| {
            let (zone, image) = (format!("  {zone}"), ByteSize(*image_bytes).to_string());
            writeln!(out, "{zone:LABEL_WIDTH$} {image:>11} {records:>11}")
        })
    }
}

const LABEL_WIDTH: usize = 38;

fn row(out: &mut dyn Write, label: &str, sizes: &[u64]) -> io::Result<()> {
    write!(out, "{label:LABEL_WIDTH$}")?;
    sizes.iter().try_for_each(|&size| write!(out, " {:>11}", ByteSize(size).to_string()))?;
    writeln!(out)
}
