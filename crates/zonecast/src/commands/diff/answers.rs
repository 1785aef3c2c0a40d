//! Which of a list of queries two versions answer differently.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use diagnostic::{Diagnostic, Diagnostics};
use load::Content;
use serde::Serialize;
use server::local_query::{Answer, Question, parse_qtype};
use wire::{Name, NameArray, Record, Rtype, Serial, Soa};
use zone::{Finding, Findings, Place, SetKey};

use crate::offline_server::offline_server;
use crate::report::Report;
use crate::terminal;

/// Four times what the longest name needs when each of its bytes is escaped.
const MAX_LINE_LEN: u64 = 4096;
/// The length of `OPENPGPKEY` and `NSEC3PARAM`.
const MAX_TYPE_LEN: usize = 10;

/// Each distinct query in the order of the file, and how often it stands there.
pub(super) type Queries = Vec<(Question, u64)>;

#[derive(Serialize)]
struct Comparison<'a> {
    /// How many distinct queries were asked.
    queries: usize,
    changed: Vec<Changed<'a>>,
}

#[derive(Serialize)]
pub(super) struct Changed<'a> {
    #[serde(flatten)]
    pub(super) question: &'a Question,
    /// How often the file has the query.
    pub(super) count: u64,
    pub(super) old: Answer,
    pub(super) new: Answer,
}

pub(super) fn compare(
    old: Vec<Content>,
    new: Vec<Content>,
    queries: &Queries,
    dnssec: bool,
    report: &Report,
) -> anyhow::Result<()> {
    let (mut old, mut new) = (offline_server(old, dnssec)?, offline_server(new, dnssec)?);
    let bar = terminal::progress("asking", queries.len() as u64);
    let mut changed = Vec::new();
    for (question, count) in bar.wrap_iter(queries.iter()) {
        let (old, new) = (old.query(question, None)?, new.query(question, None)?);
        if without_serial_changes(&old) != without_serial_changes(&new) {
            changed.push(Changed { question, count: *count, old, new });
        }
    }
    drop(bar);
    let comparison = Comparison { queries: queries.len(), changed };
    report.finish(true, &comparison, |out| {
        comparison.changed.iter().try_for_each(|changed| changed.write(out))?;
        writeln!(out, "; {} of {} answers would change", comparison.changed.len(), queries.len())
    })
}

/// An answer without the serial of a negative answer's SOA and the signatures over it, which
/// differ between any two versions.
fn without_serial_changes(answer: &Answer) -> impl PartialEq {
    let without_serial = |record: &Record| match Soa::parse(&record.rdata) {
        Some(soa) if record.rtype == Rtype::SOA => {
            Record { rdata: Soa { serial: Serial(0), ..soa }.to_rdata(), ..record.clone() }
        }
        _ => record.clone(),
    };
    let authority = (answer.authority.iter())
        .filter(|record| SetKey::of(record.rtype, &record.rdata) != SetKey::signatures(Rtype::SOA));
    let authority: Vec<Record> = authority.map(without_serial).collect();
    (&answer.rcode, answer.authoritative, &answer.answer, authority, &answer.additional)
}

impl Changed<'_> {
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        writeln!(out, "{} {}{times}", self.question.name, self.question.qtype)?;
        for (sign, answer) in [('-', &self.old), ('+', &self.new)] {
            write!(out, "{sign}")?;
            answer.write_status(out)?;
            for record in answer.sections().into_iter().flat_map(|(_, records)| records) {
                writeln!(out, "{sign}{}", zonefile::to_text(record.view()))?;
            }
        }
        writeln!(out)
    }
}

pub(super) fn read_queries(path: &Path) -> Result<Queries, Diagnostics> {
    let unreadable =
        |error| Diagnostic::error(format!("cannot read it: {error}"), "").in_file(path);
    let mut reader = BufReader::new(File::open(path).map_err(unreadable)?);
    let mut queries: HashMap<Question, (u32, u64)> = HashMap::new();
    let mut findings = Findings::default();
    let mut text = Vec::new();
    for line in 1..=u32::MAX {
        text.clear();
        let len =
            (&mut reader).take(MAX_LINE_LEN).read_until(b'\n', &mut text).map_err(unreadable)?;
        let advice = "each line is a name and a type, such as `www.example.org A`";
        let mut refuse =
            |cause| findings.push(Finding::error(Place { file: 0, line }, cause, advice));
        if len as u64 == MAX_LINE_LEN {
            refuse(format!("the line is longer than {MAX_LINE_LEN} bytes"));
        }
        if len == 0 || len as u64 == MAX_LINE_LEN {
            break;
        }
        match parse_line(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)) {
            Ok(Some(question)) => queries.entry(question).or_insert((line, 0)).1 += 1,
            Ok(None) => {}
            Err(cause) => refuse(cause),
        }
    }
    if findings.has_errors() {
        return Err(Diagnostics::from_findings(&findings, &[path]));
    }
    let mut queries: Vec<_> = queries.into_iter().collect();
    queries.sort_unstable_by_key(|(_, (line, _))| *line);
    Ok(queries.into_iter().map(|(question, (_, count))| (question, count)).collect())
}

fn parse_line(text: &[u8]) -> Result<Option<Question>, String> {
    let mut words = (text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()))
        .take_while(|word| !matches!(word[0], b';' | b'#'));
    let Some(name) = words.next() else { return Ok(None) };
    let name = NameArray::from_text(name, Name::ROOT).map_err(|error| error.to_string())?;
    let qtype = String::from_utf8_lossy(words.next().ok_or("the name has no type after it")?);
    if words.next().is_some() {
        return Err("the line has more than two words".into());
    }
    // Such a word is not quoted, since the file may be a key file that was given by mistake.
    let is_mnemonic = qtype.len() <= MAX_TYPE_LEN && qtype.starts_with(char::is_alphabetic);
    if !is_mnemonic && parse_qtype(&qtype).is_err() {
        return Err("the second word is no type".into());
    }
    let qtype =
        parse_qtype(&qtype).map_err(|advice| format!("`{qtype}` cannot be asked; {advice}"))?;
    Ok(Some(Question { name: (*name).into(), qtype }))
}
