//! What requests and responses share: a comment with a time opens each bundle of records, and a
//! last comment shows that the file is whole.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use wire::{Name, Record, RecordRef, Rtype};

use crate::{Error, Time};

/// Ten years of weekly bundles with two RSA KSKs of 4096 bits.
pub(crate) const MAX_KSR_FILE_LEN: usize = 4 << 20;
const MAX_KSR_BUNDLES: usize = 2000;
/// Bounds the work of verifying a bundle.
pub(super) const MAX_RECORDS: usize = 64;
const VERSION: &str = "1.0";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Request,
    Response,
}

pub(super) struct Section {
    pub(super) line: usize,
    pub(super) start: Time,
    pub(super) records: Vec<Record>,
}

impl Kind {
    fn word(self) -> &'static str {
        match self {
            Self::Request => "KeySigningRequest",
            Self::Response => "SignedKeyResponse",
        }
    }

    fn allows(self, rtype: Rtype) -> bool {
        rtype == Rtype::DNSKEY
            || (self == Self::Response
                && matches!(rtype, Rtype::CDS | Rtype::CDNSKEY | Rtype::RRSIG))
    }
}

impl Section {
    pub(super) fn fault(&self, problem: &str) -> String {
        format!("line {}: in the bundle of {}, {problem}", self.line, self.start)
    }
}

/// Gives `parse` the text of a file, and names the file in any error.
pub(super) fn read_file<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Error> {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(MAX_KSR_FILE_LEN as u64 + 1).read_to_end(&mut bytes);
    File::open(path).and_then(read).map_err(Error::io(path))?;
    check_len(bytes.len())
        .and_then(|()| parse(&crate::text::decode(&bytes).map_err(|it| it.to_string())?))
        .map_err(|problem| Error::io(path)(io::Error::other(problem)))
}

fn check_len(len: usize) -> Result<(), String> {
    match len > MAX_KSR_FILE_LEN {
        true => Err(format!("it is over {} MiB; use a shorter period", MAX_KSR_FILE_LEN >> 20)),
        false => Ok(()),
    }
}

pub(super) fn check_count(bundles: usize) -> Result<(), String> {
    match bundles > MAX_KSR_BUNDLES {
        true => Err(format!("that is over {MAX_KSR_BUNDLES} bundles; use a shorter period")),
        false => Ok(()),
    }
}

/// One section at least, in the order of their times.
pub(super) fn parse(kind: Kind, zone: &Name, text: &str) -> Result<Vec<Section>, String> {
    let (word, mut is_whole) = (kind.word(), false);
    let mut parts = Vec::<(usize, Time, String)>::new();
    for (number, line) in (1..).zip(text.lines()) {
        let words = Vec::from_iter(line.split_whitespace().take(4));
        match (&words[..], parts.last_mut()) {
            (&[";;", found, VERSION, "generated"], _) if found == word => is_whole = true,
            (&[";;", found, VERSION, time], last) if found == word => {
                let start = Time::from_digits(time).filter(|it| it.0 >= 0);
                let start = start
                    .ok_or_else(|| format!("line {number}: the time is not YYYYMMDDHHMMSS"))?;
                if last.is_some_and(|last| last.1 > start) {
                    return Err(format!("line {number}: the bundle of {start} is out of order"));
                }
                parts.push((number, start, String::new()));
                check_count(parts.len())?;
                is_whole = false;
            }
            ([], None) => {}
            ([first, ..], Some(_)) if first.starts_with('$') => {
                return Err(format!("line {number}: a bundle holds only records"));
            }
            (_, Some((.., body))) if !is_whole => body.extend([line, "\n"]),
            ([], _) => {}
            _ => {
                let advice = match kind {
                    Kind::Request => "`zonecast key ksr` or `dnssec-ksr request`",
                    Kind::Response => "`zonecast key sign-ksr` or `dnssec-ksr sign`",
                };
                return Err(format!(
                    "line {number}: expected `;; {word} {VERSION}` and a time; give what {advice} \
                     has printed"
                ));
            }
        }
    }
    if !is_whole || parts.is_empty() {
        return Err(format!(
            "it is cut short, since it does not end with a bundle and `;; {word} {VERSION} \
             generated …`; copy it again"
        ));
    }
    parts.iter().map(|(line, start, body)| section(kind, zone, *line, *start, body)).collect()
}

fn section(
    kind: Kind,
    zone: &Name,
    line: usize,
    start: Time,
    body: &str,
) -> Result<Section, String> {
    let records = zonefile::parse_records(zone, body.as_bytes())
        .map_err(|error| format!("line {}: {}", line + error.place.line as usize, error.message))?;
    let section = Section { line, start, records };
    if let Some(record) = section.records.iter().find(|record| *record.owner != *zone) {
        let owner = &record.owner;
        return Err(section.fault(&format!(
            "the keys are those of `{owner}`, not of `{zone}`; give this zone's file"
        )));
    }
    if let Some(record) = section.records.iter().find(|record| !kind.allows(record.rtype)) {
        return Err(section.fault(&format!("a {} record has no place", record.rtype)));
    }
    match section.records.len() > MAX_RECORDS {
        true => Err(section.fault(&format!("there are over {MAX_RECORDS} records"))),
        false => Ok(section),
    }
}

pub(super) fn print<'a, R: Iterator<Item = RecordRef<'a>>>(
    kind: Kind,
    bundles: impl ExactSizeIterator<Item = (Time, R)>,
    now: Time,
) -> Result<String, String> {
    check_count(bundles.len())?;
    let (mut text, word) = (String::new(), kind.word());
    let date = |time: Time| {
        let time = jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX);
        time.strftime("%a %b %e %H:%M:%S %Y").to_string()
    };
    for (start, records) in bundles {
        _ = writeln!(text, ";; {word} {VERSION} {start} ({})", date(start));
        records.for_each(|record| text.extend([&zonefile::to_text(record), "\n"]));
    }
    let release = env!("CARGO_PKG_VERSION");
    _ = writeln!(text, ";; {word} {VERSION} generated at {} by zonecast {release}", date(now));
    check_len(text.len()).map(|()| text)
}
