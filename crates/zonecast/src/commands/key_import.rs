//! `zonecast key import`: moves zones' keys in from another signer.

mod output;
mod policy;
mod warnings;

use std::net::{AddrParseError, IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use config::Config;
use diagnostic::Diagnostic;
use dnssec::{Duties, ImportOutcome, Key, PreviousSigner, Role, State, StateFile, Time, Token};
use import::signer::{self, KaspCopy, Request, SignerState};
use load::SignedZone;
use wire::{Name, NameBuf, Serial};
use zone_manager::DsRecord;

use self::output::{Imported, KeyRow};
use self::policy::MatchingPolicy;
use self::warnings::{compare_keys, missing_facts};
use crate::terminal::{self, Failure, Format};
use crate::zone_keys::{KeyArgs, ZoneKeys};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The zone's name
    zone: NameBuf,
    /// The signer that has the keys
    #[arg(long, value_name = "SIGNER")]
    from: Source,
    /// BIND's key directory, Knot's KASP database folder, or the zone's signconf file. Further
    /// zones may stand before it
    #[arg(required = true, value_name = "PATH")]
    zones_and_path: Vec<PathBuf>,
    /// The saved output of Knot's `keymgr ZONE list` [default: run keymgr]
    #[arg(long, value_name = "FILE")]
    listing: Option<PathBuf>,
    /// The signed zone, as text or in BIND's raw format; once for each zone, in their order
    /// [default: look in the usual places]
    #[arg(long, value_name = "FILE")]
    signed: Vec<PathBuf>,
    /// Ask this server for the signed zone's serial, denial and TTLs
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address, conflicts_with = "signed")]
    server: Option<SocketAddr>,
    /// The last serial that the signer has served
    #[arg(long, value_name = "N")]
    serial: Option<u32>,
    #[command(flatten)]
    key_args: KeyArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Source {
    Bind,
    Knot,
    Opendnssec,
}

/// What all zones of a call use.
struct Shared<'a> {
    path: &'a Path,
    has_many_zones: bool,
    config: Config,
    tokens: Vec<Arc<Token>>,
    kasp_copy: KaspCopy,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (zones, path) = args.zones_and_path()?;
    let config = args.key_args.read_config()?;
    let (tokens, has_many_zones) = (config.tokens(), zones.len() > 1);
    let shared = Shared { path, has_many_zones, config, tokens, kasp_copy: KaspCopy::default() };
    let mut failed = Vec::new();
    for (index, zone) in zones.iter().enumerate() {
        match import(zone, args.signed.get(index), &args, &shared) {
            Err(error) if has_many_zones => {
                terminal::note(format_args!("`{zone}` is not imported:"));
                terminal::fail(&error);
                failed.push(zone.to_string());
            }
            result => result?,
        }
    }
    if !failed.is_empty() {
        let (number, names) = (failed.len(), failed.join(" "));
        let message = format!("the import failed for {number} of {} zones: {names}", zones.len());
        bail!(Diagnostic::error(message, "mend the errors above, and import again"));
    }
    Ok(())
}

fn import(
    zone: &Name,
    signed: Option<&PathBuf>,
    args: &Args,
    shared: &Shared<'_>,
) -> anyhow::Result<()> {
    let now = Time::now();
    let target = args.key_args.open_in(&shared.config, shared.tokens.clone(), zone)?;
    let request = Request { zone, path: shared.path, tokens: &target.tokens, now };
    let mut state = match args.from {
        Source::Bind => signer::from_bind(&request),
        Source::Knot => signer::from_knot(&request, args.listing.as_deref(), &shared.kasp_copy),
        Source::Opendnssec => signer::from_opendnssec(&request),
    }?;
    let is_offline = target.table.rules.policy.as_ref().is_some_and(|it| it.has_offline_ksk);
    state.check(&request, is_offline)?;
    let mut warnings = std::mem::take(&mut state.warnings);
    let keys = Vec::from_iter(state.keys.iter().map(|it| it.key.clone()));
    let served = args.signed_zone(&request, signed, &target, &mut warnings)?;
    let previous = args.previous_signer(&state, served.as_ref().map(|it| &it.1), now);
    let is_denial_known = served.is_some() || state.nsec3.is_some();
    warnings.extend(served.iter().flat_map(|(at, it)| compare_keys(&keys, it, at, now)));
    warnings.extend(missing_facts(&previous, is_denial_known));

    let outcomes = store(zone, &target, &state, &previous, now, &mut warnings)?;
    let policy = MatchingPolicy::of(&keys, &state, &previous, is_denial_known, is_offline, now);
    if target.key_log.is_some() {
        warnings.extend(policy.differences(zone, &target.settings, now));
    }
    if shared.has_many_zones && !warnings.is_empty() {
        terminal::note(format_args!("`{zone}` is imported, with warnings:"));
    }
    warnings.iter().for_each(terminal::note);
    let may_have_ds =
        |key: &&Key| key.role != Role::Zsk && !key.is_revoked() && is_published(key, &keys, now);
    let chain = previous.nsec3.as_ref().map_or("NSEC".into(), ToString::to_string);
    let imported = Imported {
        zone,
        folder: target.folder.path().display().to_string(),
        keys: keys.iter().zip(outcomes).map(|(key, it)| KeyRow::of(key, it, now)).collect(),
        ds: keys.iter().filter(may_have_ds).map(|key| DsRecord::of(zone, &key.dnskey)).collect(),
        serial: previous.serial,
        signed_zone: served.map(|(place, _)| place),
        denial: is_denial_known.then_some(chain),
        policy: policy.to_toml(),
        warnings: warnings.iter().map(Diagnostic::one_line).collect(),
    };
    args.format.print(&imported, |out| {
        if shared.has_many_zones {
            writeln!(out, "\nzone: {zone}")?;
        }
        imported.write(out)
    })
}

impl Args {
    fn zones_and_path(&self) -> Result<(Vec<NameBuf>, &Path), Failure> {
        let usage = |text: &str| Failure::Usage(text.into());
        let (path, others) =
            self.zones_and_path.split_last().ok_or_else(|| usage("give a PATH"))?;
        let mut zones = vec![self.zone.clone()];
        for text in others {
            let zone = text.to_str().and_then(|text| text.parse().ok());
            zones.push(zone.ok_or_else(|| usage(&format!("{text:?} is no zone's name")))?);
        }
        let is_for_one =
            self.listing.is_some() || self.serial.is_some() || self.from == Source::Opendnssec;
        if self.listing.is_some() && self.from != Source::Knot {
            Err(usage("--listing goes with --from knot"))
        } else if is_for_one && zones.len() > 1 {
            Err(usage("--listing, --serial and --from opendnssec take one zone"))
        } else if ![0, zones.len()].contains(&self.signed.len()) {
            Err(usage("give --signed once for each zone, or not at all"))
        } else {
            Ok((zones, path))
        }
    }

    /// The zone as the other signer has it, and where that was found.
    fn signed_zone(
        &self,
        &Request { zone, path, now, .. }: &Request<'_>,
        signed: Option<&PathBuf>,
        target: &ZoneKeys,
        warnings: &mut Vec<Diagnostic>,
    ) -> anyhow::Result<Option<(String, SignedZone)>> {
        if let Some(server) = self.server {
            return Ok(Some((server.to_string(), signer::ask_server(server, zone, now)?)));
        }
        if let Some(path) = signed {
            let zone = SignedZone::read(path, zone)?;
            if !zone.is_signed() {
                let advice = "give the file that the signer has written";
                bail!(Diagnostic::error("the zone in it is not signed", advice).in_file(path));
            }
            return Ok(Some((path.display().to_string(), zone)));
        }
        let folders = match self.from {
            Source::Bind => vec![path.into(), path.join("..")],
            Source::Knot => vec![path.join("..")],
            Source::Opendnssec => vec![path.with_file_name("..").join("signed")],
        };
        let file = target.settings.file.as_ref().map(|file| file.path(zone));
        let found = signer::find_signed_zone(zone, file, &folders, warnings);
        Ok(found.map(|(path, zone)| (path.display().to_string(), zone)))
    }

    fn previous_signer(
        &self,
        state: &SignerState,
        served: Option<&SignedZone>,
        now: Time,
    ) -> PreviousSigner {
        let served = served.map_or(PreviousSigner::unknown(now), SignedZone::previous_signer);
        let told = PreviousSigner {
            serial: [state.serial, self.serial.map(Serial)].into_iter().fold(None, later),
            nsec3: state.nsec3.clone().unwrap_or(served.nsec3.clone()),
            dnskey_ttl: state.dnskey_ttl.unwrap_or(0),
            longest_ttl: state.longest_ttl.unwrap_or(0),
            seen: now,
        };
        told.merge(served)
    }
}

fn later(a: Option<Serial>, b: Option<Serial>) -> Option<Serial> {
    if b > a { b } else { a }
}

fn store(
    zone: &Name,
    target: &ZoneKeys,
    state: &SignerState,
    previous: &PreviousSigner,
    now: Time,
    warnings: &mut Vec<Diagnostic>,
) -> anyhow::Result<Vec<ImportOutcome>> {
    let (folder, mut others) = (&target.folder, target.load(zone)?);
    let is_imported = |key: &Key| state.keys.iter().any(|it| it.key.dnskey == key.dnskey);
    if folder.has_adopted(zone)? {
        if others.iter().filter(|key| is_imported(key)).count() < state.keys.len() {
            bail!(Diagnostic::error(
                format!(
                    "the daemon has taken `{zone}` over, and the other signer has made keys since"
                ),
                "make sure that only one of them signs; to start again, remove the zone's key \
                 files, and purge the zone",
            ));
        }
        warnings.push(Diagnostic::warning(
            format!("the daemon has taken `{zone}` over already, so nothing is changed"),
            "`zonecast ctl set-serial` raises its serial",
        ));
        return Ok(vec![ImportOutcome::Unchanged; state.keys.len()]);
    }
    let has_ended = |key: &Key| match key.state_file {
        Some(state) => state.is_superseded && !state.dnskey.is_served(),
        None => key.timing.state(now) == State::Deleted,
    };
    others.retain(|key| !is_imported(key) && !has_ended(key));
    let is_repeated = !matches!(folder.previous_signer(zone), Ok(None));
    let (ended, unknown): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|key| is_repeated && key.state_file.is_some());
    for key in &ended {
        let tag = key.dnskey.tag();
        let is_needed = |state: StateFile| state.dnskey.is_served() && !state.is_superseded;
        if key.role != Role::Zsk && key.state_file.is_some_and(is_needed) {
            bail!(Diagnostic::error(
                format!(
                    "{} {tag} came with the last import, and is missing from this one",
                    key.role
                ),
                "give all keys of this zone; if the signer has replaced that key since, remove its \
                 files from the key folder, and import again",
            ));
        }
        warnings.push(Diagnostic::warning(
            format!("key {tag} came with the last import, and now counts as removed"),
            "if the signer still has it, import all of its keys again",
        ));
    }
    warnings.extend(unknown.iter().map(|key| {
        Diagnostic::warning(
            format!("the key folder also has key {}, which the signer lacks", key.dnskey.tag()),
            "it may start a rollover; remove its files, unless that is meant",
        )
    }));
    target.make_folder()?;
    Ok(folder.take_over(zone, &state.keys, &ended, previous, now)?)
}

fn is_published(key: &Key, all: &[Key], now: Time) -> bool {
    match key.state_file {
        Some(state) => state.dnskey.is_served(),
        None => Duties::by_dates(all, now).published.contains(&key.dnskey.id()),
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, AddrParseError> {
    text.parse().or_else(|_| text.parse().map(|address: IpAddr| (address, 53).into()))
}
