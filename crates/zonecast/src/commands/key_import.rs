//! `zonecast key import`: moves a zone's keys in from another signer.

mod policy;

use std::net::{AddrParseError, IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::bail;
use diagnostic::{Diagnostic, Printable};
use dnssec::{Duties, ImportOutcome, Key, PreviousSigner, Role, State, StateFile, Time};
use import::signer::{self, Request, SignerState};
use load::SignedZone;
use serde::Serialize;
use wire::{Name, NameBuf, Serial};
use zone_manager::DsRecord;

use self::policy::MatchingPolicy;
use crate::terminal::{self, Failure, Format};
use crate::zone_keys::{KeyArgs, ZoneKeys};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The zone's name
    zone: NameBuf,
    /// The signer that has the keys
    #[arg(long, value_name = "SIGNER")]
    from: Source,
    /// BIND's key directory, Knot's KASP database folder, or the zone's signconf file
    path: PathBuf,
    /// The saved output of Knot's `keymgr ZONE list` [default: run keymgr]
    #[arg(long, value_name = "FILE")]
    listing: Option<PathBuf>,
    /// The signed zone, as text or in BIND's raw format [default: look in the usual places]
    #[arg(long, value_name = "FILE")]
    signed: Option<PathBuf>,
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

#[derive(Serialize)]
struct Imported<'a> {
    zone: &'a Name,
    folder: String,
    keys: Vec<KeyRow>,
    ds: Vec<DsRecord>,
    serial: Option<Serial>,
    /// The file or the server that showed the signed zone.
    signed_zone: Option<String>,
    denial: Option<String>,
    /// A table for the config.
    policy: String,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct KeyRow {
    tag: u16,
    role: Role,
    algorithm: String,
    bits: usize,
    state: String,
    superseded: bool,
    outcome: ImportOutcome,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (zone, now) = (&*args.zone, Time::now());
    if args.listing.is_some() && args.from != Source::Knot {
        bail!(Failure::Usage("--listing goes with --from knot".into()));
    }
    let target = args.key_args.open(zone)?;
    let request = Request { zone, path: &args.path, tokens: &target.tokens, now };
    let mut state = match args.from {
        Source::Bind => signer::from_bind(&request),
        Source::Knot => signer::from_knot(&request, args.listing.as_deref()),
        Source::Opendnssec => signer::from_opendnssec(&request),
    }?;
    let is_offline = target.table.rules.policy.as_ref().is_some_and(|it| it.has_offline_ksk);
    state.check(&request, is_offline)?;
    let mut warnings = std::mem::take(&mut state.warnings);
    let keys = Vec::from_iter(state.keys.iter().map(|it| it.key.clone()));
    let served = args.signed_zone(&target, now, &mut warnings)?;
    let previous = args.previous_signer(&state, served.as_ref().map(|it| &it.1), now);
    let is_denial_known = served.is_some() || state.nsec3.is_some();
    warnings.extend(served.iter().flat_map(|(at, it)| compare_keys(&keys, it, at, now)));
    warnings.extend(missing_facts(&previous, is_denial_known));

    let outcomes = store(zone, &target, &state, &previous, now, &mut warnings)?;
    let policy = MatchingPolicy::of(&keys, &state, &previous, is_denial_known, is_offline, now);
    if target.key_log.is_some() {
        warnings.extend(policy.differences(zone, &target.settings, now));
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
    args.format.print(&imported, |out| imported.write(out))
}

impl Args {
    /// The zone as the other signer has it, and where that was found.
    fn signed_zone(
        &self,
        target: &ZoneKeys,
        now: Time,
        warnings: &mut Vec<Diagnostic>,
    ) -> anyhow::Result<Option<(String, SignedZone)>> {
        if let Some(server) = self.server {
            return Ok(Some((server.to_string(), signer::ask_server(server, &self.zone, now)?)));
        }
        if let Some(path) = &self.signed {
            let zone = SignedZone::read(path, &self.zone)?;
            if !zone.is_signed() {
                let advice = "give the file that the signer has written";
                bail!(Diagnostic::error("the zone in it is not signed", advice).in_file(path));
            }
            return Ok(Some((path.display().to_string(), zone)));
        }
        let folders = match self.from {
            Source::Bind => vec![self.path.clone(), self.path.join("..")],
            Source::Knot => vec![self.path.join("..")],
            Source::Opendnssec => vec![self.path.with_file_name("..").join("signed")],
        };
        let file = target.settings.file.as_ref().map(|file| file.path(&self.zone));
        let found = signer::find_signed_zone(&self.zone, file, &folders, warnings);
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

/// The keys and the signed zone may be of different moments.
fn compare_keys(keys: &[Key], served: &SignedZone, place: &str, now: Time) -> Vec<Diagnostic> {
    let dnskeys = served.dnskeys();
    let unknown = dnskeys.iter().filter(|dnskey| keys.iter().all(|key| key.dnskey != **dnskey));
    let unknown =
        unknown.map(|key| format!("{place} has key {}, which is not imported", key.tag()));
    let unserved =
        keys.iter().filter(|it| is_published(it, keys, now) && !dnskeys.contains(&it.dnskey));
    let unserved = unserved.map(|key| format!("{place} lacks key {}", key.dnskey.tag()));
    let advice = "if it is out of date, so is its serial: have the signer write the zone, or use \
                  --server, and import again";
    unknown.chain(unserved).map(|what| Diagnostic::warning(what, advice)).collect()
}

fn missing_facts(previous: &PreviousSigner, is_denial_known: bool) -> Option<Diagnostic> {
    let (what, advice) = match (previous.serial, is_denial_known) {
        (Some(_), true) => return None,
        (Some(_), false) => (
            "the signed zone was not found, so its denial and its TTLs are not known",
            "import again with --signed FILE or --server ADDRESS, or set `denial` and `dnskey-ttl`",
        ),
        (None, _) => (
            "the signed zone was not found, so its serial is not known, and secondaries may not follow",
            "import again with --signed FILE, --server ADDRESS or --serial N",
        ),
    };
    Some(Diagnostic::warning(what, advice))
}

impl KeyRow {
    fn of(key: &Key, outcome: ImportOutcome, now: Time) -> Self {
        Self {
            tag: key.dnskey.tag(),
            role: key.role,
            algorithm: key.dnskey.algorithm().to_string().to_lowercase(),
            bits: key.dnskey.bits(),
            state: key.timing.state(now).to_string(),
            superseded: key.state_file.is_some_and(|state| state.is_superseded),
            outcome,
        }
    }
}

impl Imported<'_> {
    fn write(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        writeln!(
            out,
            "tag    role  algorithm        bits  state      in {}",
            Printable(&self.folder)
        )?;
        for KeyRow { tag, role, algorithm, bits, state, superseded, outcome } in &self.keys {
            let outcome = format!("{outcome:?}").to_lowercase();
            let remark = if *superseded { " (being replaced)" } else { "" };
            writeln!(
                out,
                "{tag:<5}  {role:4}  {algorithm:15}  {bits:<4}  {state:9}  {outcome}{remark}"
            )?;
        }
        writeln!(out)?;
        self.ds.iter().try_for_each(|ds| writeln!(out, "{}", ds.line(self.zone)))?;
        writeln!(out)?;
        self.signed_zone
            .iter()
            .try_for_each(|it| writeln!(out, "signed zone: {}", Printable(it)))?;
        self.serial.iter().try_for_each(|serial| writeln!(out, "last serial: {serial}"))?;
        self.denial.iter().try_for_each(|denial| writeln!(out, "denial: {denial}"))?;
        write!(out, "\n{}", self.policy)
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, AddrParseError> {
    text.parse().or_else(|_| text.parse().map(|address: IpAddr| (address, 53).into()))
}
