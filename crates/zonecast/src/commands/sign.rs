//! `zonecast sign`: a zone and its keys to a signed zone.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use config::{Dnssec, Salt};
use diagnostic::{Diagnostic, Diagnostics, Printable};
use dnssec::{
    Counts, Denial, Key, KeyResponse, MissingSuccessor, Policy, Previous, ResponseEnd, Role,
    Signed, Signer, State, Time,
};
use image::ImageWriter;
use load::Content;
use serde::Serialize;
use wire::{Name, NameBuf};
use zone::ZoneRead;
use zone_manager::with_zonemd_placeholder;

use super::check::check_zonemd;
use crate::commands::zone_key::offline::stored_response;
use crate::long_work::{build, show_progress};
use crate::output_file::{Kind, OutputFile, soa_signers};
use crate::report::{Report, count};
use crate::sources::{FilesRead, ReadArgs};
use crate::terminal::{self, Failure, Format};
use crate::zone_keys::KeyArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A zone file, a folder or .zdb image with one zone, or - for standard input
    source: PathBuf,
    /// The signed zone: an image if it ends in .zdb, else zone text. It may replace only a
    /// signed version of the same zone
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    key_args: KeyArgs,
    /// How missing names are proved [default: nsec]
    #[arg(long, value_parser = PossibleValuesParser::new(DENIALS.map(|(name, _)| name)).map(denial))]
    denial: Option<Denial>,
    /// NSEC3's salt [default: none, as RFC 9276 asks]
    #[arg(long, value_name = "HEX", allow_hyphen_values = true)]
    salt: Option<Salt>,
    /// NSEC3's further iterations [default: 0, as RFC 9276 asks]
    #[arg(long, value_name = "N")]
    iterations: Option<u16>,
    /// Signing threads [default: one a core, or the HSM's threads]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// An earlier signed version, whose signatures are kept where they are still good
    #[arg(long, value_name = "SIGNED")]
    previous: Option<PathBuf>,
    /// Do not verify the signatures that are kept: the previous version is as it was written
    #[arg(long, requires = "previous")]
    trust_previous: bool,
    /// How long a signature is valid [default: 14d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    signature_lifetime: Option<Duration>,
    /// Replace a signature that has less than this left [default: half the lifetime]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    signature_refresh: Option<Duration>,
    /// The TTL of DNSKEY, CDS and CDNSKEY [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    dnskey_ttl: Option<Duration>,
    /// Publish no CDS and CDNSKEY
    #[arg(long)]
    no_cds: bool,
    /// Sign as if at this time, in UTC [default: now]
    #[arg(long, value_name = "YYYYMMDDHHMMSS", value_parser = |text: &str| Time::parse(text, Time::now()))]
    at: Option<Time>,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

const DENIALS: [(&str, Denial); 3] =
    [("nsec", Denial::Nsec), ("nsec3", Denial::Nsec3), ("nsec3-opt-out", Denial::Nsec3OptOut)];

#[derive(Serialize)]
struct Summary {
    zone: NameBuf,
    output: String,
    denial: Denial,
    threads: usize,
    records_read: u64,
    #[serde(flatten)]
    counts: Counts,
    signatures_per_second: f64,
    seconds: Phases,
}

#[derive(Serialize)]
struct Phases {
    read: f64,
    sign: f64,
    write: f64,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    args.read_args.budget.apply(Some(&args.output))?;
    let mut report = Report::new(args.format);
    let mut started = Instant::now();
    let mut lap = || std::mem::replace(&mut started, Instant::now()).elapsed().as_secs_f64();
    let (source, files) = only_zone(&args.read_args, &args.source, &mut report)?;
    let output = OutputFile::claim(&args.output, Kind::SignedZone(source.apex()), &files)?;
    let (apex, now) = (source.apex(), args.at.unwrap_or_else(Time::now));
    let zone_keys = args.key_args.open(apex)?;
    let table = args.apply_to(zone_keys.table.clone())?;
    if zone_keys.settings.requires_zonemd() {
        let findings = check_zonemd(&source, &zone_keys.settings, now);
        report.add(Diagnostics::from_findings(&findings, &[&args.source]));
        report.stop_on_errors()?;
    }
    let mut keys = zone_keys.keys(apex)?;
    let earlier = ReadArgs { origin: Some(apex.into()), ..args.read_args.clone() };
    let previous =
        args.previous.as_ref().map(|path| only_zone(&earlier, path, &mut report)).transpose()?;
    let previous = previous.map(|(zone, _)| zone);
    let versions = previous.iter().chain([&source]).map(|zone| soa_signers(zone));
    let replaced = output.earlier.iter().map(|soa| soa.signers.clone());
    let signers = Vec::from_iter(versions.chain(replaced).flatten());
    prepublish_new_keys(&mut keys, &signers, table.policy().dnskey_ttl, now);
    let signer = match stored_response(apex, &zone_keys.folder, &table.rules, &keys)? {
        Some(response) => offline_signer(apex, &keys, &response, table.policy(), now)?,
        None => {
            if let Some(node) = source.node(apex) {
                dnssec::check_source_signers(node.view().records(), &keys)?;
            }
            Signer::new(apex, &keys, table.policy(), now)?
        }
    };
    if let Some(missing) = MissingSuccessor::among(&keys) {
        terminal::note(Diagnostic::warning(missing.to_string(), ""));
    }
    warn(&signer, &source, &mut report);
    if let Some(earlier) = output.earlier.as_ref().filter(|it| source.serial() <= Some(it.serial)) {
        let message = format!(
            "the replaced version has serial {}, so secondaries will not follow",
            earlier.serial
        );
        terminal::note(Diagnostic::warning(message, "raise the serial in the source"));
    }
    let records_read = source.record_count();
    let read = lap();

    let threads = args.threads.map(usize::from).or(zone_keys.token_threads(&signer));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build()?;
    let spinner = show_progress();
    let reused = previous.as_ref().map(|zone| Previous { zone, is_trusted: args.trust_previous });
    let with_zonemd =
        zone_keys.settings.generates_zonemd().then(|| with_zonemd_placeholder(&source));
    let unsigned = with_zonemd.as_ref().map_or(&source as &dyn ZoneRead, |it| it);
    let (signed, counts) = pool.install(|| signer.sign_zone(unsigned, reused, now, build()))?;
    drop(previous);
    let sign = lap();

    let written = output.replace(|file| write(&signed, &args.output, file));
    drop(spinner);
    report.require(written.map_err(|error| {
        Diagnostic::error(format!("cannot write the signed zone: {error}"), "")
            .in_file(&args.output)
    }))?;

    let summary = Summary {
        zone: apex.into(),
        output: args.output.display().to_string(),
        denial: table.denial,
        threads: pool.current_num_threads(),
        records_read,
        counts,
        signatures_per_second: (counts.signatures_new as f64 / sign).round(),
        seconds: Phases { read, sign, write: lap() },
    };
    report.finish(true, &summary, |out| summary.write(out))
}

impl Args {
    fn apply_to(&self, table: Dnssec) -> Result<Dnssec, Failure> {
        let table = Dnssec {
            denial: self.denial.unwrap_or(table.denial),
            salt: self.salt.clone().unwrap_or(table.salt),
            iterations: self.iterations.unwrap_or(table.iterations),
            signature_lifetime: self.signature_lifetime.or(table.signature_lifetime),
            signature_refresh: self.signature_refresh.or(table.signature_refresh),
            dnskey_ttl: self.dnskey_ttl.or(table.dnskey_ttl),
            cds: table.cds && !self.no_cds,
            ..table
        };
        if table.denial == Denial::Compact {
            let problem =
                "the config's denial is compact, which only the daemon can sign; give --denial";
            return Err(Failure::Usage(problem.into()));
        }
        table.check().map(|()| table).map_err(Failure::Usage)
    }
}

fn offline_signer(
    apex: &Name,
    keys: &[Key],
    response: &KeyResponse,
    policy: Policy,
    now: Time,
) -> anyhow::Result<Signer> {
    let bundle = response.require_current(now)?;
    terminal::note(format_args!(
        "note: the key sets are those of the offline KSK's bundle of {}; sign again before {}",
        bundle.start, bundle.expires
    ));
    if let Some(notice) =
        ResponseEnd::of(&response.bundles, &policy, now).and_then(|it| it.notice(now))
    {
        terminal::note(Diagnostic::warning(notice, ""));
    }
    Ok(Signer::with_bundle(apex, keys, bundle, policy, now)?)
}

fn denial(name: String) -> Denial {
    DENIALS
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, denial)| denial)
        .unwrap_or_default()
}

fn only_zone(
    read_args: &ReadArgs,
    source: &Path,
    report: &mut Report,
) -> anyhow::Result<(Content, FilesRead)> {
    let (zones, files) = read_args.zones_and_files(&[source.into()], report)?;
    let zones = <[Content; 1]>::try_from(zones);
    let [zone] = report.require(zones.map_err(|zones| {
        let advice = "sign one at a time: name its file, or choose it from an image with --origin";
        Diagnostic::error(format!("there are {} here", count(zones.len(), "zone")), advice)
            .in_file(source)
    }))?;
    Ok((zone, files))
}

/// Keeps a key from signing that is younger than the DNSKEY TTL, while a key that signed an earlier
/// version still can. Resolvers may hold that version's DNSKEY set (RFC 6781 §4.1.1.1).
fn prepublish_new_keys(keys: &mut [Key], earlier_signers: &[u16], dnskey_ttl: u32, now: Time) {
    let is_active = |key: &Key| key.timing.state(now) == State::Active;
    let has_signed = |key: &Key| earlier_signers.contains(&key.dnskey.tag());
    let old = keys.iter().filter(|key| is_active(key) && has_signed(key));
    let algorithms = Vec::from_iter(old.map(|key| key.dnskey.algorithm()));
    for key in keys.iter_mut().filter(|key| key.role != Role::Ksk) {
        let known_from = key.timing.publish.map(|time| time + dnskey_ttl).filter(|&it| it > now);
        if let Some(time) = known_from
            && is_active(key)
            && !has_signed(key)
            && algorithms.contains(&key.dnskey.algorithm())
        {
            key.timing.activate = Some(time);
            terminal::note(format_args!(
                "note: key {} is published, and signs from {time}, when resolvers know it",
                key.dnskey.tag()
            ));
        }
    }
}

fn warn(signer: &Signer, source: &Content, report: &mut Report) {
    for key in source.node(source.apex()).iter().flat_map(|apex| signer.dropped_keys(apex.view())) {
        let message = format!("the source's DNSKEY {} is left out", key.tag());
        let advice = format!(
            "every published algorithm must sign the zone, and no key here is of {}",
            key.algorithm()
        );
        report.add(Diagnostic::warning(message, advice).into());
    }
    for finding in
        signer.policy().check_ttls(source).into_iter().chain(signer.policy().check_iterations())
    {
        report.add(Diagnostic::warning(finding.message, finding.advice).into());
    }
}

fn write(zone: &Signed<'_>, path: &Path, file: &mut File) -> io::Result<()> {
    if !load::is_image(path) {
        return zonefile::write_zone_within(zone, sys::WriteBack(file), build());
    }
    let mut writer = ImageWriter::new(sys::WriteBack(file));
    writer.add(zone, &[], build())?;
    writer.finish()?.flush()
}

impl Summary {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Counts { denial_records, signatures_new, signatures_reused } = self.counts;
        let Phases { read, sign, write } = self.seconds;
        writeln!(
            out,
            "{} signed with {} into {}",
            self.zone,
            self.denial,
            Printable(&self.output)
        )?;
        writeln!(out, "records read         {}", self.records_read)?;
        writeln!(out, "denial records made  {denial_records}")?;
        writeln!(out, "signatures           {signatures_new} new, {signatures_reused} reused")?;
        writeln!(
            out,
            "signatures a second  {} on {}",
            self.signatures_per_second,
            count(self.threads, "thread")
        )?;
        writeln!(
            out,
            "seconds              {read:.3} reading, {sign:.3} signing, {write:.3} writing"
        )
    }
}
