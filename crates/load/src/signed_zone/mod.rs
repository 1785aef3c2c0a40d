//! What another signer has served, from the zone that it has left in files.

mod bind_journal;
mod bind_raw;

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use diagnostic::Diagnostic;
use dnssec::{Dnskey, Nsec3Chain, PreviousSigner, Time};
use wire::nsec3::{self, Params};
use wire::{Name, NameBuf, Record, RecordRef, Rrsig, Rtype, Serial, Soa};
use zone::{Zone, ZoneRead};

use self::bind_journal::Journal;
use crate::file_names::{BIND_ENDINGS, is_bind_raw};

/// Bounds the memory that a malformed file can take.
const MAX_APEX_RECORDS: usize = 1000;

/// As much of a zone as its next signer needs. It takes little memory, whatever the zone's size.
pub struct SignedZone {
    apex: NameBuf,
    seen: Time,
    serial: Option<Serial>,
    /// DNSKEY, NSEC3PARAM, and the SOA's signatures.
    apex_records: Vec<Record>,
    links_with_opt_out: i64,
    longest_ttl: u32,
}

/// What BIND's files beside a zone file mean for its first load.
#[derive(Default)]
pub struct BindFiles {
    pub previous_signer: Option<PreviousSigner>,
    pub warnings: Vec<Diagnostic>,
}

impl BindFiles {
    /// `zone` is what the file at `path` holds.
    pub fn beside(path: &Path, zone: &dyn ZoneRead, is_signed_here: bool) -> Self {
        let [journal, signed_journal, signed] = BIND_ENDINGS.map(|it| with_ending(path, it));
        let mut found = Self::default();
        let mut warn = |what: String, advice: &str| {
            found.warnings.push(Diagnostic::warning(what, advice).in_file(path));
        };
        let (mut previous, serial) = (None, zone.serial());
        match journal.is_file().then(|| Journal::open(&journal)) {
            Some(Ok(Journal { end_serial, .. })) if Some(end_serial) > serial => {
                warn(
                    format!(
                        "BIND's journal {} goes on to serial {end_serial}, and the file lacks its changes",
                        journal.display()
                    ),
                    "run `rndc sync`, or `named-compilezone -j`, and reload; if the changes are \
                     not wanted, remove the journal",
                );
                let seen = modified(&journal).unwrap_or(Time(0));
                let nsec3 = Nsec3Chain::of_zone(zone);
                let unknown = PreviousSigner::unknown(seen);
                let is_signed = dnssec::Survey::of_zone(zone).dnskey_ttl > 0;
                previous = Some(PreviousSigner { serial: Some(end_serial), nsec3, ..unknown })
                    .filter(|_| is_signed);
            }
            Some(Err(error)) => warn(
                format!("{} may have changes that the file lacks: {error}", journal.display()),
                "run `rndc sync -clean`, or remove the journal",
            ),
            _ => {}
        }
        let is_inline_signed = || signed_journal.is_file() || is_bind_raw(&signed);
        if is_signed_here && (signed.is_file() || signed_journal.is_file()) {
            match SignedZone::read(&signed, zone.apex()) {
                Ok(it) if it.is_signed() => {
                    let all = previous.into_iter().chain([it.previous_signer()]);
                    previous = all.reduce(PreviousSigner::merge);
                }
                Ok(_) => {}
                Err(error) => warn(
                    format!(
                        "the previous signer's serial and denial do not carry on: {}",
                        error.one_line()
                    ),
                    "give them with `zonecast key import --server` or `--serial`",
                ),
            }
        } else if !is_signed_here && is_inline_signed() {
            warn(
                format!(
                    "BIND has served this zone signed, from {}, and here it has no `dnssec` table",
                    signed.display()
                ),
                "run `zonecast key import`, and add the table; if the zone is to be unsigned, \
                 remove BIND's files, and raise the serial above BIND's",
            );
        }
        found.previous_signer = previous.filter(|_| is_signed_here);
        found
    }
}

impl SignedZone {
    pub fn new(apex: &Name, seen: Time) -> Self {
        let (apex, apex_records) = (apex.into(), Vec::new());
        Self { apex, seen, serial: None, apex_records, links_with_opt_out: 0, longest_ttl: 0 }
    }

    /// Reads zone text or BIND's raw format, and then BIND's journal of it. One of them must exist.
    pub fn read(path: &Path, apex: &Name) -> Result<Self, Diagnostic> {
        let journal = with_ending(path, ".jnl");
        let failed =
            |path: &Path, error: io::Error| Diagnostic::error(error.to_string(), "").in_file(path);
        let seen = modified(path).max(modified(&journal));
        let mut zone = Self::new(apex, seen.unwrap_or(Time(0)));
        if is_bind_raw(path) {
            bind_raw::read(path, &mut |record| zone.add(record)).map_err(|it| failed(path, it))?;
        } else if path.exists() || !journal.is_file() {
            zone.read_text(path)?;
        }
        if journal.is_file() {
            zone.apply_journal(&journal).map_err(|error| failed(&journal, error))?;
        }
        let no_soa = || Diagnostic::error(format!("it has no SOA of `{apex}`"), "").in_file(path);
        zone.serial.is_some().then_some(zone).ok_or_else(no_soa)
    }

    pub fn add(&mut self, record: RecordRef<'_>) {
        self.longest_ttl = self.longest_ttl.max(record.ttl);
        self.links_with_opt_out += i64::from(opts_out(record));
        let is_kept = match record.rtype {
            _ if *record.owner != *self.apex => false,
            Rtype::SOA => {
                self.serial = Soa::parse(record.rdata).map(|soa| soa.serial);
                false
            }
            Rtype::RRSIG => Rrsig::parse(record.rdata).is_some_and(|it| it.covered == Rtype::SOA),
            rtype => matches!(rtype, Rtype::DNSKEY | Rtype::NSEC3PARAM),
        };
        if is_kept && self.apex_records.len() < MAX_APEX_RECORDS {
            self.apex_records.push(record.to_record());
        }
    }

    pub fn is_signed(&self) -> bool {
        self.records_of(Rtype::RRSIG).next().is_some()
    }

    pub fn dnskeys(&self) -> Vec<Dnskey> {
        self.records_of(Rtype::DNSKEY).filter_map(|it| Dnskey::parse(&it.rdata)).collect()
    }

    pub fn previous_signer(&self) -> PreviousSigner {
        let params = Params::active(self.records_of(Rtype::NSEC3PARAM).map(|it| &*it.rdata));
        PreviousSigner {
            seen: self.seen,
            serial: self.serial,
            nsec3: params.map(|params| Nsec3Chain::new(params, self.links_with_opt_out > 0)),
            dnskey_ttl: self.records_of(Rtype::DNSKEY).map(|it| it.ttl).max().unwrap_or(0),
            longest_ttl: self.longest_ttl,
        }
    }

    fn remove(&mut self, record: RecordRef<'_>) {
        self.links_with_opt_out -= i64::from(opts_out(record));
        if *record.owner == *self.apex {
            self.apex_records.retain(|it| (it.rtype, &*it.rdata) != (record.rtype, record.rdata));
        }
    }

    fn records_of(&self, rtype: Rtype) -> impl Iterator<Item = &Record> {
        self.apex_records.iter().filter(move |record| record.rtype == rtype)
    }

    fn read_text(&mut self, path: &Path) -> Result<(), Diagnostic> {
        let apex = self.apex.clone();
        let origin = zonefile::Origin::Binding(&apex);
        let options = zonefile::Options { origin, is_in_folder: true, ..Default::default() };
        let mut add_all = |part: Zone| {
            part.iter().flat_map(|node| node.records()).for_each(|record| self.add(record));
        };
        let parsed = zonefile::scan(path, &options, &mut add_all);
        let described = || crate::zone_file::describe(&parsed.findings, path, &parsed.files);
        let error = parsed.zone.is_err().then(|| described().first_error().cloned()).flatten();
        parsed.zone.map(add_all).map_err(|_| {
            error.unwrap_or_else(|| Diagnostic::error("it is no zone file", "").in_file(path))
        })
    }

    fn apply_journal(&mut self, path: &Path) -> io::Result<()> {
        let journal = Journal::open(path)?;
        let (before, end) = (self.serial, Some(journal.end_serial));
        if end > before {
            journal.replay(before, &mut |is_added, record| match is_added {
                true => self.add(record),
                false => self.remove(record),
            })?;
        }
        Ok(())
    }
}

pub fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn opts_out(record: RecordRef<'_>) -> bool {
    record.rtype == Rtype::NSEC3
        && Params::split(record.rdata).is_some_and(|(_, flags, _)| flags & nsec3::OPT_OUT != 0)
}

fn modified(path: &Path) -> Option<Time> {
    fs::metadata(path).ok().map(|file| Time(file.mtime()))
}

/// Opening a pipe would wait for a writer.
fn open(path: &Path) -> io::Result<BufReader<File>> {
    match fs::metadata(path)?.is_file() {
        true => File::open(path).map(BufReader::new),
        false => Err(io::Error::other("it is no regular file")),
    }
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map_err(cut_short)?;
    Ok(bytes)
}

fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    read_array(input).map(u32::from_be_bytes)
}

fn read_u16(input: &mut impl Read) -> io::Result<u16> {
    read_array(input).map(u16::from_be_bytes)
}

fn read_exactly(input: &mut impl Read, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.resize(len, 0);
    input.read_exact(buffer).map_err(cut_short)
}

fn cut_short(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it is cut short"),
        _ => error,
    }
}

fn malformed() -> io::Error {
    io::Error::other("it is malformed")
}
