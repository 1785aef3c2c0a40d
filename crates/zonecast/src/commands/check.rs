//! `zonecast check`: the errors and the classic mistakes of zones, or of a config and its zones.

mod across_zones;
mod aliases;
mod bind_files;
mod keys;
mod programs;
mod settings;
mod verify;
mod views;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use config::{Config, Flags, SecretFiles};
use diagnostic::{Diagnostic, Diagnostics, Printable};
use dnssec::Time;
use load::{Content, Input, OriginFrom};
use rustix::process::geteuid;
use serde::Serialize;
use wire::{Serial, ZoneName};
use zone::ZoneRead;

use self::across_zones::ReadZones;
use self::settings::{SettingsCheck, has_signed_soa};
pub(super) use self::settings::{check_size, check_zonemd};
use self::verify::{Verification, is_verifiable, verify};
use crate::long_work;
use crate::report::{Report, count};
use crate::sources::{ReadArgs, Sources};
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Zone files, folders of zone files, .zdb images, or - for standard input
    #[arg(required_unless_present = "config", value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Check this config, and every zone that it names
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sources", "origin"])]
    config: Option<PathBuf>,
    /// Read no secret file, TLS file or private key of the config, as for a CI that lacks them
    #[arg(long, requires = "config", conflicts_with = "sources")]
    no_secrets: bool,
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
    read_args: ReadArgs,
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
    zone: ZoneName,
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
    args.read_args.budget.apply(None)?;
    let mut report = Report::new(args.format);
    let secret_files = if args.no_secrets { SecretFiles::Skip } else { SecretFiles::Read };
    let flags = Flags { config: args.config.clone(), ..Flags::default() };
    let config = flags.config.is_some().then(|| Config::from_flags_with(&flags, secret_files));
    let config = report.require(config.transpose())?;
    let now = args.at.unwrap_or_else(now);
    let time = Time(now.0.into());
    let mut checked = Checked::default();
    // The daemon reads these files before it gives up root.
    config
        .iter()
        .filter(|_| !args.no_secrets)
        .flat_map(|config| tls_faults(config, now))
        .for_each(|fault| report.add(fault.into()));
    let settings_check = config
        .as_ref()
        .map(|config| start_as_daemon(config, time, secret_files, &mut checked.notes))
        .transpose()?;
    let sources = match &config {
        Some(config) => Sources::of_config(config, args.read_args.include_base.as_deref()),
        None => args.read_args.to_sources(&args.sources),
    };
    let sources = sources.thorough(now);

    config.iter().flat_map(shared_files).for_each(|warning| report.add(warning.into()));
    config.iter().flat_map(Config::warnings).for_each(|it| report.add(it.into()));
    config.iter().flat_map(programs::faults).for_each(|error| report.add(error.into()));
    if let Some((check, path)) = settings_check.as_ref().zip(args.config.as_deref()) {
        for zone in sources.without_file() {
            let findings = check.check_without_file(&zone.name, &zone.settings);
            report.add(Diagnostics::from_findings(&findings, &[path]));
        }
    }

    let examine = |zone: &Content, input: &Input<'_>| {
        let settings = sources.settings(input);
        let check = settings_check.as_ref().zip(settings);
        let beside = settings.map(|given| bind_files::check(&input.path, zone, given, time));
        let (mut findings, was_signed) = beside.unwrap_or_default();
        check.inspect(|(check, given)| findings.append(check.check(zone, given, was_signed)));
        // A config may well mix signed zones with others. A source that is named must be signed.
        let is_wanted = settings.map_or(args.verify, |given| {
            given.dnssec.is_none()
                && !given.generates_zonemd()
                && (given.verify || (args.verify && is_verifiable(zone)))
        });
        let (faults, verification) = is_wanted.then(|| verify(zone, time)).unzip();
        findings.append(faults.unwrap_or_default());
        (findings, verification)
    };
    let mut read_zones = config.as_ref().and_then(ReadZones::of);
    let keeps_zones = read_zones.is_some();
    let summarize = |zone: Content, verification| {
        let facts = facts(&zone, verification);
        (facts, keeps_zones.then(|| zone.into_image(long_work::build()).map(Content::Compiled)))
    };
    let read = |input: &Input<'_>| input.read_and_check(|zone| examine(zone, input), summarize);
    let mut unsigned = 0;
    sources.read(&mut report, read, |input, found| {
        let ((facts, image), settings) = (found.value, sources.settings(input));
        unsigned += usize::from(!facts.signed && settings.is_none_or(|it| it.dnssec.is_none()));
        let zone = sources.zone_name(input, found.apex);
        if let (Some(zones), Some(settings), Some(image)) = (&mut read_zones, settings, image) {
            zones.add(zone.clone(), input, settings, image);
        }
        let (file, origin_from) = (input.path.display().to_string(), found.origin_from);
        checked.zones.push(CheckedZone { zone, origin_from, file, facts });
    });
    if let (Some(zones), Some(config), Some(check)) = (read_zones, &config, &settings_check) {
        zones.check(config, &sources, check, &mut report)?;
    }
    checked.notes.extend(
        args.no_secrets.then(|| "secret files, TLS files and signing were not checked".into()),
    );
    let note = config
        .as_ref()
        .and_then(|config| slip_note(config, unsigned, sources.without_file().len()));
    checked.notes.extend(note);
    checked.notes.iter().for_each(|note| terminal::note(format_args!("note: {note}")));

    let (errors, warnings) = (report.diagnostics().errors, report.diagnostics().warnings);
    report.finish(errors == 0 && (warnings == 0 || !args.strict), &checked, |out| {
        checked.zones.iter().try_for_each(|zone| zone.write(config.is_some(), out))?;
        let zones = count(checked.zones.len(), "zone");
        writeln!(out, "{zones}, {}, {}", count(errors, "error"), count(warnings, "warning"))
    })
}

/// A `user` that is missing is only noted, since a config is often checked on another machine.
fn start_as_daemon<'a>(
    config: &'a Config,
    now: Time,
    secret_files: SecretFiles,
    notes: &mut Vec<String>,
) -> anyhow::Result<SettingsCheck<'a>> {
    let name = config.server.user.as_deref();
    let user = name.map(sys::User::named).transpose().context("cannot read the user database")?;
    if let (Some(name), Some(None)) = (name, &user) {
        notes.push(format!("this machine has no user {name:?}, which the daemon needs to start"));
    }
    SettingsCheck::new(config, user.flatten(), now, secret_files)
        .context("cannot become the config's `user`")
}

fn tls_faults(config: &Config, now: Serial) -> impl Iterator<Item = Diagnostic> {
    let (errors, warnings) = server::check_tls_files(config, now.0.into());
    let errors = errors.into_iter().map(|error| {
        let text = format!("{error:#}");
        let is_denied = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
        let is_daemons_user = || {
            let user = config.server.user.as_deref().map(sys::User::named);
            matches!(user, Some(Ok(Some(user))) if user.uid == geteuid().as_raw())
        };
        if error.downcast_ref().is_some_and(is_denied) && !is_daemons_user() {
            return Diagnostic::warning(text, "run the check as root, or as the daemon's user");
        }
        let (message, advice) = text.split_once("; ").unwrap_or((&text, ""));
        Diagnostic::error(message, advice)
    });
    errors.chain(warnings)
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

fn facts(zone: &Content, verification: Option<Verification>) -> Facts {
    let signed = has_signed_soa(zone);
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
