//! The entry points: a whole zone from a file or from memory, or some records from a string.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use budget::{Budget, Build};
use wire::{Name, NameBuf, Record};
use zone::{Batch, Finding, Findings, Place, Severity, Sorter, Zone, check};

use crate::parser::{Apex, Context, Parser, Sink};
use crate::reader::{Input, Reader};
use crate::{SourceFile, guessed_apex};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub origin: Origin<'a>,
    /// Where relative include paths start, in place of the including file's folder.
    pub include_base: Option<&'a Path>,
    /// If set, an included file must lie inside one of these folders. If the zone's own file is a
    /// symbolic link, it must lead into one of them too, or stay inside its own folder.
    pub include_dirs: Option<&'a [PathBuf]>,
    /// Whether the file was found by listing a folder. Then no pipe or device is read.
    pub is_in_folder: bool,
    /// The most that the records may take in a message without compression.
    pub max_size: Option<u64>,
    /// Told how many more bytes of text are done.
    pub progress: Option<&'a (dyn Fn(u64) + Sync)>,
    /// The budget for sorting, if not the process's, and who may interrupt the reading.
    pub build: Option<&'a Build>,
    /// Whether the text is a secondary's copy of a zone. Then data in the generic form may have the
    /// faults that a transfer may have, and every TTL stays as it is.
    pub is_transferred: bool,
    /// Whether the text is only some sets of a zone, and so needs no SOA.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// An SOA elsewhere is an error.
    Binding(&'a Name),
    /// Used unless the file makes the SOA's owner absolute.
    Fallback(Option<&'a Name>),
}

impl Default for Origin<'_> {
    fn default() -> Self {
        Self::Fallback(None)
    }
}

pub struct Parsed {
    pub zone: Result<Zone, Failure>,
    /// The sound records of an invalid zone that was read to its end, to look for more errors in.
    pub partial: Option<Zone>,
    pub origin_from_soa: bool,
    /// These hold an error just when `zone` is one.
    pub findings: Findings,
    /// The zone's own file and then the included ones, as [`Place::file`] numbers them.
    pub files: Vec<SourceFile>,
}

#[derive(Debug)]
pub enum Failure {
    Unreadable(io::Error),
    /// See [`Options::include_dirs`].
    LinkLeadsOutside,
    NotRegular,
    /// The file is some other text, or only a part of a zone.
    NoSoa,
    /// The SOA's owner is relative, and no origin was given.
    NoOrigin,
    /// A file changed while it was read.
    Changed,
    /// The budget or the spill folder had no room, or the work was interrupted.
    GivenUp(budget::Error),
    Invalid,
}

/// Reads and sorts the zone in the file at `path`. A large one takes all cores.
pub fn read(path: &Path, options: &Options<'_>) -> Parsed {
    load(Input::File(path), options, None, None)
}

/// Like [`read`], for text in memory. No file is opened: `$INCLUDE` is an error, and the result's
/// `files` is empty.
pub fn read_text(text: &[u8], options: &Options<'_>) -> Parsed {
    load(Input::Text(text), &Options { include_dirs: Some(&[]), ..*options }, None, None)
}

/// Like [`read`], but in bounded memory: `visit` gets the records in sorted parts, in the file's
/// order, and the result holds only the last part. The records of a name may lie in two parts.
pub fn scan(path: &Path, options: &Options<'_>, visit: &mut dyn FnMut(Zone)) -> Parsed {
    load(Input::File(path), options, Some(visit), None)
}

fn load(
    input: Input<'_>,
    options: &Options<'_>,
    mut visit: Option<&mut dyn FnMut(Zone)>,
    conflicts: Option<Arc<HashSet<NameBuf>>>,
) -> Parsed {
    let (context, fallback) = match options.origin {
        Origin::Binding(apex) => (Context::new(apex, Apex::Given), Some(apex)),
        Origin::Fallback(apex) => (Context::new(apex.unwrap_or(Name::ROOT), Apex::Guessed), apex),
    };
    let context = Context { is_transferred: options.is_transferred, conflicts, ..context };
    let build = options.build.unwrap_or(Build::unwatched());
    let (mut sorter, mut has_drained) = (Sorter::new(build.budget()), false);
    let mut drain = |apex: Option<&Name>, batches: Vec<Batch>| {
        build.ensure_not_interrupted()?;
        batches.into_iter().for_each(|batch| sorter.push(batch));
        let Some((visit, apex)) = visit.as_mut().zip(apex) else {
            return sorter.spill_if_full(apex, build);
        };
        has_drained = true;
        let part = std::mem::replace(&mut sorter, Sorter::new(build.budget()));
        part.finish(apex, build).map(|(part, _)| visit(part))
    };
    let mut reader = Reader::<Batch>::new(options, context);
    reader.sinks.drain = Some(&mut drain);
    let result = reader.read_first(input);
    let batches = reader.take_sinks();
    let guessed_wrong = reader.sinks.guessed_wrong(&reader.parser);
    let result = reader.sinks.failure.take().map_or(result, |error| Err(Failure::GivenUp(error)));
    let Reader { parser: Parser { context, notes, .. }, files, other_texts, has_changed, .. } =
        reader;
    batches.into_iter().for_each(|batch| sorter.push(batch));
    let origin_from_soa = context.apex_is == Apex::FromSoa;
    let mut findings = without_lines_of(&other_texts, notes.findings);
    // A stray text has errors and nothing else. A zone with errors may have lost its SOA to one.
    let is_other_text = notes.size == 0 && !notes.has_directive && !notes.is_stopped;

    let can_read_again = matches!(result, Ok(true)) && !has_drained;
    let failure = match result {
        Err(failure) => Some(failure),
        Ok(_) if has_changed => Some(Failure::Changed),
        Ok(true) if guessed_wrong => {
            drop(sorter);
            let origin = Origin::Binding(&context.apex);
            let again = load(
                input,
                &Options { origin, progress: None, ..*options },
                visit,
                context.conflicts.clone(),
            );
            return Parsed { origin_from_soa, ..again };
        }
        Ok(false) if guessed_wrong => Some(Failure::NoOrigin),
        Ok(_) if context.apex_is == Apex::Given && fallback.is_none() => Some(Failure::NoOrigin),
        Ok(_)
            if !notes.has_soa
                && !options.is_partial
                && (is_other_text || !findings.has_errors()) =>
        {
            Some(Failure::NoSoa)
        }
        Ok(_) => findings.has_errors().then_some(Failure::Invalid),
    };
    let is_all_read = notes.has_soa && context.apex_is != Apex::Guessed && !notes.is_stopped;
    let sorted = match failure {
        Some(failure) if !(is_all_read && matches!(failure, Failure::Invalid)) => Err(failure),
        _ => sorter.finish(&context.apex, build).map_err(Failure::GivenUp),
    };
    let (zone, partial) = match sorted {
        Err(failure) => {
            failure.explain(&mut findings);
            (Err(failure), None)
        }
        Ok((zone, sorting)) => {
            findings.append(sorting);
            if let (Input::File(path), Origin::Fallback(_)) = (input, options.origin)
                && !origin_from_soa
                && let Some(warning) = guessed_apex::warning(path, &context.apex)
            {
                findings.push(warning);
            }
            // The targets may lie in the parts that are gone.
            if !has_drained && !options.is_partial {
                notes.dotless_names.report_missing(&zone, &mut findings);
            }
            if findings.has_errors() {
                (Err(Failure::Invalid), Some(zone))
            } else {
                (Ok(zone), None)
            }
        }
    };
    if let Ok(zone) = &zone
        && (notes.has_mended_owner && context.conflicts.is_none() && can_read_again)
        && let Some(parsed) = load_without_conflicts(input, options, zone)
    {
        return parsed;
    }
    Parsed { zone, partial, origin_from_soa, findings, files }
}

/// A mended owner can put a record beside a CNAME, in a file that is valid as RFC 1035 reads it.
/// Then the text is read again, and only the owners that lead to such names are left as written.
fn load_without_conflicts(
    input: Input<'_>,
    options: &Options<'_>,
    mended: &Zone,
) -> Option<Parsed> {
    let conflicts = Some(check::names_with_errors(mended)).filter(|names| !names.is_empty())?;
    let options = Options { progress: None, ..*options };
    let parsed = load(input, &options, None, Some(Arc::new(conflicts)));
    let build = options.build.unwrap_or(Build::unwatched());
    parsed.zone.as_ref().is_ok_and(|zone| !check::file(zone, build).has_errors()).then_some(parsed)
}

/// A file that is no zone text may be a key that was named by mistake. So one error takes the place
/// of all those that would quote it.
fn without_lines_of(other_texts: &HashSet<u32>, findings: Findings) -> Findings {
    if other_texts.is_empty() {
        return findings;
    }
    let (mut rest, mut named) = (Findings::default(), HashSet::new());
    for finding in findings.kept() {
        let Place { file, line } = finding.place;
        if !other_texts.contains(&file) {
            rest.push(finding.clone());
        } else if finding.severity == Severity::Error && named.insert(file) {
            let message =
                format!("the file is not zone text: line {line} is no record, nor is any other");
            let advice =
                "check that this is the right file; it is not quoted, since it may hold a secret";
            rest.push(Finding::error(Place { file, line: 0 }, message, advice));
        }
    }
    rest
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error)
    }
}

impl Failure {
    fn explain(&self, findings: &mut Findings) {
        let (message, advice) = match self {
            Self::Invalid => return,
            Self::GivenUp(error) => return findings.push(error.into()),
            Self::Unreadable(error) => {
                (format!("cannot read the file: {error}"), "check the path and its permissions")
            }
            Self::LinkLeadsOutside => (
                "the file is a symbolic link that leads to no file in its folder or in `include-dirs`".into(),
                "check the link; put the file itself here, or add the target's folder to `include-dirs`",
            ),
            Self::NotRegular => ("this is not a regular file".into(), "a zone is one file of text"),
            Self::NoSoa => ("the file has no SOA record".into(), "a zone needs one, at its apex"),
            Self::NoOrigin => (
                "the file does not say which zone it holds".into(),
                "give `--origin`, or start the file with a line like `$ORIGIN example.org.`",
            ),
            Self::Changed => (
                "the file, or one that it includes, changed while it was read".into(),
                "write a new file and rename it into place, then try again",
            ),
        };
        // What was found in half a file, or under the wrong origin, would only mislead.
        if matches!(self, Self::Changed | Self::NoOrigin) {
            *findings = Findings::default();
        }
        findings.push(Finding::error(Place::NOWHERE, message, advice));
    }
}

/// The records of a text that need be no whole zone, in its order, or its first error.
/// A record with no TTL gets an hour, and `$INCLUDE` is refused.
pub fn parse_records(origin: &Name, text: &[u8]) -> Result<Vec<Record>, Finding> {
    let sinks = parse_part::<Vec<(Record, Place)>>(origin, text)?;
    Ok(sinks.into_iter().flatten().map(|(record, _)| record).collect())
}

fn parse_part<S: Sink>(origin: &Name, text: &[u8]) -> Result<Vec<S>, Finding> {
    let options = Options { include_dirs: Some(&[]), ..Options::default() };
    let context = Context { default_ttl: Some(3600), ..Context::new(origin, Apex::Irrelevant) };
    let mut reader = Reader::new(&options, context);
    reader.read_text(text, text.len() as u64).expect("reading from memory cannot fail");
    let mut findings = reader.parser.notes.findings.kept().iter();
    match findings.find(|finding| finding.severity == Severity::Error) {
        Some(error) => Err(error.clone()),
        None => Ok(reader.take_sinks()),
    }
}

/// For tests: [`parse_records`], which panics on an error.
#[track_caller]
pub fn records(origin: &str, text: &str) -> Vec<Record> {
    let origin: NameBuf = origin.parse().expect("a valid origin");
    parse_records(&origin, text.as_bytes()).expect("valid zone text")
}

/// For tests: the zone of these [`records`].
#[track_caller]
pub fn zone(origin: &str, text: &str) -> Zone {
    let origin: NameBuf = origin.parse().expect("a valid origin");
    let mut sorter = Sorter::new(Budget::of_process());
    let batches = parse_part(&origin, text.as_bytes()).expect("valid zone text");
    batches.into_iter().for_each(|batch| sorter.push(batch));
    sorter.finish(&origin, Build::unwatched()).expect("room for a test's zone").0
}
