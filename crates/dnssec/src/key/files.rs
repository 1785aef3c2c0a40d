//! The text of BIND's `K*.key` and `K*.private` files, which ldns writes too.

use std::fmt::Write;

use data_encoding::BASE64;
use wire::{Name, NameBuf};

use super::secret::{self, Fields};
use crate::{Algorithm, Dnskey, Key, Role, Time, Timing};

const FORMAT: &str = "Private-key-format";
/// The first version with timing fields.
const VERSION: &str = "v1.3";
/// Flags cannot tell a CSK from a KSK, so the first comment of the `.key` file does.
const COMBINED: &str = "combined signing key";

/// The name of a key's files, without `.key` or `.private`.
pub(super) fn stem(zone: &Name, dnskey: &Dnskey) -> String {
    format!("K{}+{:03}+{:05}", zone_part(zone), dnskey.algorithm().0, dnskey.tag())
}

/// The zone as BIND spells it in a file's name.
pub(super) fn zone_part(zone: &Name) -> String {
    let spell = |&byte: &u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let zone = zone.to_lowercase();
    let labels: Vec<String> =
        zone.labels().map(|label| label.iter().map(spell).collect()).collect();
    labels.join(".") + "."
}

/// The zone that a key file belongs to, by the file's name.
pub(super) fn zone_of(file_name: &str) -> Option<NameBuf> {
    let (zone, _) = file_name.strip_prefix(['K', 'k'])?.split_once('+')?;
    let mut parts = zone.split('%');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        let _ = write!(text, "\\{:03}{rest}", u8::from_str_radix(hex, 16).ok()?);
    }
    text.parse().ok()
}

/// The name of a file without its extension, if that is one of a file that a zone is signed by.
pub(super) fn stem_of_name(file_name: &str) -> Option<&str> {
    let (stem, extension) = file_name.rsplit_once('.')?;
    matches!(extension, "key" | "private" | "state" | "skr").then_some(stem)
}

/// Gives none for a KEY record, as which BIND stores SIG(0) and TSIG keys under the same names.
pub(super) fn read_public(text: &str) -> Result<Option<(Dnskey, Role)>, String> {
    let unescaped = without_escapes(text);
    let mut words = (unescaped.lines().filter_map(|line| line.split(';').next()))
        .flat_map(|line| line.split([' ', '\t', '(', ')']))
        .filter(|word| !word.is_empty());
    let is = |word: &str, rtype| word.eq_ignore_ascii_case(rtype);
    if words.find(|word| is(word, "DNSKEY") || is(word, "KEY")).is_some_and(|word| is(word, "KEY"))
    {
        return Ok(None);
    }
    let mut record = || {
        let flags: u16 = words.next()?.parse().ok()?;
        let fields = [words.next()?.parse().ok()?, Algorithm::named(words.next()?)?.0];
        let public = BASE64.decode(words.by_ref().collect::<String>().as_bytes()).ok()?;
        Dnskey::parse(&[&flags.to_be_bytes(), &fields, &*public].concat())
    };
    let dnskey = record().ok_or("it does not hold one well-formed DNSKEY record")?;
    let role = match dnskey.is_entry_point() {
        _ if !dnskey.is_zone_key() => return Err("its flags do not mark a zone key".into()),
        true if text.contains(COMBINED) => Role::Csk,
        true => Role::Ksk,
        false => Role::Zsk,
    };
    Ok(Some((dnskey, role)))
}

/// An escaped character of the owner name, such as `\;`, starts no comment and ends no word.
fn without_escapes(text: &str) -> String {
    let mut is_escaped = false;
    let plain = |character| {
        let was_escaped = is_escaped;
        is_escaped = character == '\\' && !was_escaped;
        if was_escaped && character != '\n' { '_' } else { character }
    };
    text.chars().map(plain).collect()
}

pub(super) fn read_fields(text: &str) -> Result<Fields, String> {
    let decode = |name| {
        let value = BASE64.decode(value_of(text, name)?.as_bytes());
        Some(value.map(|value| (name, value)).map_err(|_| format!("`{name}` is not base64")))
    };
    secret::field_names().filter_map(decode).collect()
}

/// Reads the times from a `.private` file, or from the comments of a `.key` file.
pub(super) fn read_timing(text: &str) -> Result<Timing, String> {
    let mut timing = Timing::default();
    for (name, time) in timing_fields(&mut timing) {
        if let Some(value) = text.lines().find_map(|line| after_name(line, name)) {
            let digits = value.split_whitespace().next().and_then(Time::from_digits);
            *time = Some(digits.ok_or_else(|| format!("`{name}` is not YYYYMMDDHHMMSS"))?);
        }
    }
    Ok(timing)
}

pub(super) fn write_public(zone: &Name, key: &Key) -> String {
    let Key { dnskey, role, timing, .. } = key;
    let kind = match role {
        Role::Csk => COMBINED,
        Role::Ksk => "key-signing key",
        Role::Zsk => "zone-signing key",
    };
    let (tag, flags, algorithm) = (dnskey.tag(), dnskey.flags(), dnskey.algorithm().0);
    let (times, public) = (timing_lines("; ", *timing), BASE64.encode(dnskey.public()));
    format!(
        "; This is a {kind}, keyid {tag}, for {zone}\n{times}{zone} IN DNSKEY {flags} 3 {algorithm} {public}\n"
    )
}

pub(super) fn write_private(key: &Key, fields: &Fields) -> String {
    let algorithm = key.dnskey.algorithm();
    let mut text = format!("Algorithm: {} ({algorithm})\n", algorithm.0);
    for (name, value) in fields {
        let _ = writeln!(text, "{name}: {}", BASE64.encode(value));
    }
    with_timing(&text, key.timing)
}

/// The text of a `.private` file with other times, and all else as it was.
pub(super) fn with_timing(private: &str, mut timing: Timing) -> String {
    let replaced = timing_fields(&mut timing).map(|(name, _)| name);
    let is_kept =
        |line: &&str| replaced.iter().chain([&FORMAT]).all(|name| after_name(line, name).is_none());
    let kept: String = private.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect();
    format!("{FORMAT}: {VERSION}\n{kept}{}", timing_lines("", timing))
}

fn timing_lines(prefix: &str, mut timing: Timing) -> String {
    let line =
        |(name, time): (_, &mut Option<Time>)| Some(format!("{prefix}{name}: {}\n", (*time)?));
    timing_fields(&mut timing).into_iter().filter_map(line).collect()
}

fn timing_fields(timing: &mut Timing) -> [(&'static str, &mut Option<Time>); 8] {
    [
        ("Created", &mut timing.created),
        ("Publish", &mut timing.publish),
        ("Activate", &mut timing.activate),
        ("Revoke", &mut timing.revoke),
        ("Inactive", &mut timing.inactive),
        ("Delete", &mut timing.delete),
        ("SyncPublish", &mut timing.sync_publish),
        ("SyncDelete", &mut timing.sync_delete),
    ]
}

/// A field's value without spaces. It runs on until the next field or comment.
fn value_of(text: &str, name: &str) -> Option<String> {
    let mut lines = text.lines().filter_map(|line| line.split(';').next());
    let first = lines.find_map(|line| after_name(line, name))?;
    let lines = std::iter::once(first).chain(lines.take_while(|line| !line.contains(':')));
    Some(lines.flat_map(str::split_whitespace).collect())
}

pub(super) fn after_name<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.trim_start_matches([';', ' ', '\t']).strip_prefix(name)?.strip_prefix(':')
}
