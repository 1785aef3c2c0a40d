//! `zonecast check`: the errors and the classic mistakes of zones, or of a config and its zones.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use config::Config;
use diagnostic::{Diagnostic, Printable};
use load::{Content, Input, OriginFrom};
use serde::Serialize;
use wire::{NameBuf, Rtype, Serial};
use zone::ZoneRead;

use crate::audit::{Audit, Verification};
use crate::input::{Plan, Reading};
use crate::report::{Report, count};
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Zone files, folders of zone files, or .zdb images
    #[arg(required_unless_present = "config", value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Check this config, and every zone that it names
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["sources", "origin"])]
    config: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Verify every signature, the chain of denial records, and ZONEMD
    #[arg(long)]
    verify: bool,
    /// Judge signatures at this time, in UTC [default: now]
    #[arg(long, value_name = "YYYYMMDDHHMMSS", value_parser = parse_time)]
    at: Option<Serial>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Checked {
    zones: Vec<CheckedZone>,
    /// Remarks on a trade-off, which even `--strict` accepts.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct CheckedZone {
    zone: NameBuf,
    origin_from: OriginFrom,
    file: String,
    #[serde(flatten)]
    facts: Facts,
}

#[derive(Serialize)]
struct Facts {
    serial: Option<Serial>,
    records: u64,
    signed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    verification: Option<Verification>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let config = report.require(args.config.as_deref().map(Config::load).transpose())?;
    let now = args.at.unwrap_or_else(now);
    let plan = match &config {
        Some(config) => Plan::of_config(config, args.reading.include_base.as_deref()),
        None => args.reading.plan(&args.sources),
    };
    let plan = plan.thorough(now);

    config.iter().flat_map(shared_files).for_each(|warning| report.add(warning.into()));

    let mut checked = Checked::default();
    let mut unsigned = 0;
    let audit = Audit::new(config.as_ref(), args.verify, now);
    let read = |input: &Input<'_>| {
        input.read_and_examine(|zone| audit.examine(zone, plan.settings(input)), facts)
    };
    plan.read(&mut report, read, |input, found| {
        let will_be_signed = plan.settings(input).is_some_and(|zone| zone.dnssec.is_some());
        unsigned += usize::from(!found.value.signed && !will_be_signed);
        let (file, origin_from) = (input.path.display().to_string(), found.origin_from);
        checked.zones.push(CheckedZone { zone: found.apex, origin_from, file, facts: found.value });
    });
    let note = config.as_ref().and_then(|config| slip_note(config, unsigned, plan.unread()));
    checked.notes.extend(note);
    checked.notes.iter().for_each(|note| terminal::note(format_args!("note: {note}")));

    let (errors, warnings) = (report.diagnostics().errors, report.diagnostics().warnings);
    report.finish(errors == 0 && (warnings == 0 || !args.strict), &checked, |out| {
        checked.zones.iter().try_for_each(|zone| zone.write(config.is_some(), out))?;
        let zones = count(checked.zones.len(), "zone");
        writeln!(out, "{zones}, {}, {}", count(errors, "error"), count(warnings, "warning"))
    })
}

/// Primaries may read one file, but a secondary writes its own.
fn shared_files(config: &Config) -> Vec<Diagnostic> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for zone in &config.zones {
        if let Some(file) = &zone.settings.file {
            users.entry(file.path(&zone.name)).or_default().push(zone);
        }
    }
    let warnings = users.iter().filter_map(|(path, zones)| {
        let writer = &zones.iter().find(|zone| zone.settings.is_secondary())?.name;
        let other = &zones.iter().find(|zone| zone.name != *writer)?.name;
        let message = format!("the secondary `{writer}` shares its file with `{other}`");
        Some(Diagnostic::warning(message, "give each zone a `file` of its own").in_file(path))
    });
    warnings.collect()
}

fn facts(zone: Content, verification: Option<Verification>) -> Facts {
    let apex = zone.node(zone.apex());
    let signed = apex.is_some_and(|apex| apex.view().signatures(Rtype::SOA).is_some());
    Facts { serial: zone.serial(), records: zone.record_count(), signed, verification }
}

/// The `unread` zones, such as secondaries, may be unsigned too.
fn slip_note(config: &Config, unsigned: usize, unread: usize) -> Option<String> {
    let most = unsigned + unread;
    let slip = config.rrl.as_ref().filter(|rrl| rrl.slip != 1 && most > 0)?.slip;
    let unsigned = if unread == 0 { most.to_string() } else { format!("up to {most}") };
    Some(format!(
        "with slip = {slip}, rate limiting drops responses, which gives spoofed answers more time \
         to reach a resolver (CVE-2013-5661). That matters for unsigned zones, of which this \
         config has {unsigned}; slip = 1 closes the window, and reflects without amplifying"
    ))
}

impl CheckedZone {
    fn write(&self, has_config: bool, out: &mut dyn Write) -> io::Result<()> {
        let from = match self.origin_from {
            OriginFrom::Given if has_config => "the config",
            OriginFrom::Given => "--origin",
            OriginFrom::FileName => "the file's name",
            OriginFrom::Soa => "the SOA",
            OriginFrom::Image => "the image",
        };
        let Facts { serial, records, signed, .. } = self.facts;
        write!(out, "{} in {} (origin from {from}): ", self.zone, Printable(&self.file))?;
        serial.iter().try_for_each(|serial| write!(out, "serial {serial}, "))?;
        writeln!(out, "{}{}", count(records, "record"), if signed { ", signed" } else { "" })?;
        self.facts
            .verification
            .iter()
            .try_for_each(|verification| writeln!(out, "  {verification}"))
    }
}

fn now() -> Serial {
    Serial(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32)
}

fn parse_time(text: &str) -> Result<Serial, &'static str> {
    zonefile::parse_time(text.as_bytes())
        .map(|time| Serial(time as u32))
        .ok_or("write it like 20260131235959")
}
