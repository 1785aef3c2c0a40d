//! One zone file, read and checked.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use budget::Build;
use serde::Serialize;
use wire::{Name, Rtype, Serial};
use zone::check::{self, Subject};
use zone::{Finding, Findings, Place, SetKey, Zone, ZoneRead};
use zonefile::{Failure, Parsed, SourceFile, Stamp};

use crate::file_names::{can_name, is_hidden, name_of_file};
use diagnostic::Diagnostics;

/// A file that is still changing at the third reading is being written slowly, and is refused.
const READ_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub origin: Origin<'a>,
    /// Where relative `$INCLUDE` paths start, if not at the including file.
    pub include_base: Option<&'a Path>,
    /// If set, included files must lie in these folders. If the zone's file is a symbolic link, it
    /// must lead into one of them too, or stay inside its own folder.
    pub include_dirs: Option<&'a [PathBuf]>,
    /// Whether the file was found by listing a folder. Then a hidden file, or an entry that is no
    /// regular file, is refused as one with no SOA is.
    pub is_in_folder: bool,
    /// The most bytes of records, in wire form.
    pub max_size: Option<u64>,
    /// A callback for each further number of bytes that have been parsed.
    pub progress: Option<&'a (dyn Fn(u64) + Sync)>,
    /// Who watches the sorting and the checks, and may interrupt them.
    pub build: Option<&'a Build>,
    /// If set, the costly warnings are looked for too, and signatures are judged at this time.
    pub thorough: Option<Serial>,
    /// Whether the file is a secondary's copy, which may hold whatever a transfer may.
    pub is_transferred: bool,
    /// Whether the file is a view's, which has only some sets of a zone.
    pub is_partial: bool,
}

impl<'a> Options<'a> {
    pub(crate) fn build(&self) -> &'a Build {
        self.build.unwrap_or(Build::unwatched())
    }
}

/// What decides the zone's name.
#[derive(Clone, Copy, Default)]
pub enum Origin<'a> {
    /// An SOA elsewhere is an error.
    Given(&'a Name),
    /// The file's name. Where that can be read in several ways, the SOA chooses among them. An SOA
    /// elsewhere is an error.
    FileName,
    /// The SOA's owner if the file makes that absolute, else the file's name.
    #[default]
    Soa,
}

/// Where a zone's name came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OriginFrom {
    Given,
    FileName,
    Soa,
    Image,
}

pub struct Loaded<T = Zone> {
    /// Each refusal has an error among the diagnostics.
    pub zone: Result<T, Refusal>,
    pub origin_from: OriginFrom,
    /// Every file that was read, also on failure.
    pub files: Vec<SourceFile>,
    pub diagnostics: Diagnostics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Missing,
    NoSoa,
    /// The file kept changing while it was read.
    Changed,
    Invalid,
}

pub fn load(path: &Path, options: &Options<'_>) -> Loaded {
    let read = || with_parser_options(path, options, |reading| zonefile::read(path, reading));
    let mut parsed = read();
    for _ in 1..READ_ATTEMPTS {
        // Standard input would go on from where it is.
        if matches!(parsed.zone, Err(Failure::Changed)) && path != zonefile::STANDARD_INPUT {
            parsed = read();
        }
    }
    check_and_describe(path, options, parsed, true)
}

/// Like [`load`], as if the file at `path` held `text`. No file is opened, so `$INCLUDE` is an error.
pub fn load_text(path: &Path, text: &[u8], options: &Options<'_>) -> Loaded {
    let mut parsed =
        with_parser_options(path, options, |reading| zonefile::read_text(text, reading));
    parsed.files.push(SourceFile { path: path.into(), stamp: Stamp::default() });
    check_parsed(path, options, parsed, true, |found, _| Diagnostics::from_text(found, path, text))
}

pub(crate) fn with_parser_options(
    path: &Path,
    options: &Options<'_>,
    read: impl FnOnce(&zonefile::Options<'_>) -> Parsed,
) -> Parsed {
    if options.is_in_folder && is_hidden(path) {
        let mut findings = Findings::default();
        findings.push(Finding::error(
            Place::NOWHERE,
            "the file is hidden by its name",
            "rename it",
        ));
        let (zone, files) = (Err(Failure::NoSoa), Vec::new());
        return Parsed { zone, partial: None, origin_from_soa: false, findings, files };
    }
    let guess = name_of_file(path).filter(|name| name.label_count() > 1);
    let origin = match options.origin {
        Origin::Given(name) => zonefile::Origin::Binding(name),
        Origin::FileName | Origin::Soa => zonefile::Origin::Fallback(guess.as_deref()),
    };
    let Options {
        include_base,
        include_dirs,
        is_in_folder,
        max_size,
        progress,
        build,
        is_transferred,
        is_partial,
        ..
    } = *options;
    read(&zonefile::Options {
        origin,
        include_base,
        include_dirs,
        is_in_folder,
        max_size,
        progress,
        build,
        is_transferred,
        is_partial,
    })
}

/// Checks a parsed zone, and turns the findings into diagnostics. Unless it `is_whole`, the checks
/// that need all of the zone's records are left out.
pub(crate) fn check_and_describe(
    path: &Path,
    options: &Options<'_>,
    parsed: Parsed,
    is_whole: bool,
) -> Loaded {
    check_parsed(path, options, parsed, is_whole, |found, files| describe(found, path, files))
}

fn check_parsed(
    path: &Path,
    options: &Options<'_>,
    parsed: Parsed,
    is_whole: bool,
    describe: impl FnOnce(&Findings, &[SourceFile]) -> Diagnostics,
) -> Loaded {
    let Parsed { zone, partial, origin_from_soa, mut findings, files } = parsed;
    if let (Origin::FileName, Some(zone)) =
        (options.origin, zone.as_ref().ok().or(partial.as_ref()))
        && !can_name(path, zone.apex())
    {
        findings.push(misnamed(zone));
    }
    // If the NS records are missing from what could be read, they may stand on a bad line.
    let partial = partial.filter(|zone| zone.iter().take(1).any(|apex| apex.has(Rtype::NS)));
    if let Some(zone) = zone.as_ref().ok().or(partial.as_ref()).filter(|_| is_whole) {
        let check = match options {
            Options { is_partial: true, .. } => check::part,
            Options { is_transferred: true, .. } => check::zone,
            _ => check::file,
        };
        findings.append(check(zone, options.build()));
    }
    if let (Ok(zone), Some(now), true) = (&zone, options.thorough, is_whole && !options.is_partial)
    {
        findings.append(Subject::from(zone).within(options.build()).warnings(now));
    }
    let origin_from = match options.origin {
        Origin::Given(_) => OriginFrom::Given,
        Origin::Soa if origin_from_soa => OriginFrom::Soa,
        Origin::Soa | Origin::FileName => OriginFrom::FileName,
    };
    let zone = match zone {
        Ok(zone) if !findings.has_errors() => Ok(zone),
        Err(Failure::Unreadable(error)) if error.kind() == ErrorKind::NotFound => {
            Err(Refusal::Missing)
        }
        Err(Failure::NoSoa) => Err(Refusal::NoSoa),
        Err(Failure::NotRegular) if options.is_in_folder => Err(Refusal::NoSoa),
        Err(Failure::Changed) => Err(Refusal::Changed),
        _ => Err(Refusal::Invalid),
    };
    Loaded { zone, origin_from, diagnostics: describe(&findings, &files), files }
}

pub fn describe(findings: &Findings, path: &Path, files: &[SourceFile]) -> Diagnostics {
    let included = files.iter().skip(1).map(|file| &*file.path);
    let paths: Vec<&Path> = [path].into_iter().chain(included).collect();
    Diagnostics::from_files(findings, &paths, |number| files.get(number)?.reopen())
}

fn misnamed(zone: &Zone) -> Finding {
    let apex = zone.apex();
    let message = format!("the file holds the zone `{apex}`, but has another name");
    let advice = "in this folder a file's name must be its zone's; \
        rename the file, give it a [[zone]], or set `origin = \"soa\"` for the source";
    Finding::error(zone.place(apex, SetKey::data(Rtype::SOA), None), message, advice)
}
