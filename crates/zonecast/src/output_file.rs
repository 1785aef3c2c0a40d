//! The one way in which a command replaces a file. What may be replaced is judged by the file's
//! content and inode, so links and other spellings of a path make no difference.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use image::Image;
use load::{Content, Options, Origin};
use wire::{Name, NameBuf, Rrsig, Rtype, Serial};
use zone::ZoneRead;

use crate::long_work;
use crate::sources::FilesRead;
use crate::terminal::{self, Failure};

/// Holds the apex of a signed zone as `sign` prints it, whatever its keys.
const START_LEN: u64 = 256 << 10;

/// What a command makes.
#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    /// An image of these zones.
    Image(&'a [Content]),
    /// An image if the file's name says so, and else zone text.
    SignedZone(&'a Name),
    ManPage,
}

/// A path at which nothing would be lost.
pub(crate) struct OutputFile<'a> {
    path: &'a Path,
    /// The SOA of the signed zone that is replaced.
    pub(crate) earlier: Option<SignedSoa>,
}

pub(crate) struct SignedSoa {
    pub(crate) serial: Serial,
    /// The tags of the keys that signed it.
    pub(crate) signers: Vec<u16>,
}

impl SignedSoa {
    fn of(zone: &dyn ZoneRead) -> Option<Self> {
        let signers = Some(soa_signers(zone)).filter(|signers| !signers.is_empty())?;
        Some(Self { serial: zone.serial()?, signers })
    }
}

impl<'a> OutputFile<'a> {
    /// Fails unless `path` is new, empty, a stream, or an earlier output of this `kind`.
    pub(crate) fn claim(path: &'a Path, kind: Kind<'_>, read: &FilesRead) -> Result<Self, Failure> {
        let refusal = |reason| {
            let path = path.display();
            Failure::Usage(format!("{path} is not replaced: {reason}; choose another file"))
        };
        Ok(Self { path, earlier: examine(path, kind, read).map_err(refusal)? })
    }

    pub(crate) fn replace<T>(
        self,
        write: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        long_work::clean_up_on_signal()?;
        terminal::with_log(|| load::replace_file(self.path, write))
    }
}

/// Gives the SOA of a signed zone at `path`, or why the file must stay.
fn examine(path: &Path, kind: Kind<'_>, read: &FilesRead) -> Result<Option<SignedSoa>, String> {
    let unsigned = Ok(None);
    match fs::metadata(path) {
        Ok(old) if old.file_type().is_block_device() => return Err("it is a disk".into()),
        Ok(old) if old.is_file() => {}
        _ => return unsigned,
    }
    let id = file_id(path);
    let is_among = |paths: &[PathBuf]| paths.iter().any(|other| file_id(other) == id);
    if is_among(&read.includes) {
        return Err("a zone includes it".into());
    }
    let start = start_of(path).map_err(|error| format!("it cannot be read ({error})"))?;
    let is_image = Image::has_magic(&start);
    if is_image && is_in_state_folder(path) {
        return Err("it belongs to a daemon's state folder".into());
    }
    let soa = match kind {
        _ if start.is_empty() => return unsigned,
        Kind::ManPage if is_our_man_page(&start) => return unsigned,
        Kind::ManPage => return Err("it is no manual page of zonecast".into()),
        _ if load::is_image(path) && !is_image => return Err("it is no zonecast image".into()),
        Kind::Image(zones) if is_among(&read.with_zones) => {
            return keeps_every_zone(path, zones.iter().map(ZoneRead::apex)).and(unsigned);
        }
        Kind::Image(_) => return unsigned,
        Kind::SignedZone(apex) if load::is_image(path) => {
            keeps_every_zone(path, [apex])?;
            let zone = open_image(path)?.and_then(|image| Some(image.zone(0)?.0));
            zone.and_then(|zone| SignedSoa::of(&zone))
        }
        Kind::SignedZone(apex) => signed_soa_in_text(path, &start, apex),
    };
    if soa.is_none() && is_among(&read.with_zones) {
        Err("it is the unsigned source".into())
    } else if soa.is_none() && !load::is_image(path) {
        Err("it is no signed version of this zone".into())
    } else {
        Ok(soa)
    }
}

/// The tags of the keys that have signed the zone's SOA.
pub(crate) fn soa_signers(zone: &dyn ZoneRead) -> Vec<u16> {
    let Some(apex) = zone.node(zone.apex()) else { return Vec::new() };
    let records = apex.view().records().filter(|record| record.rtype == Rtype::RRSIG);
    let signatures = records.filter_map(|record| Rrsig::parse(record.rdata));
    signatures.filter(|it| it.covered == Rtype::SOA).map(|it| it.key_tag).collect()
}

/// The zones of the image at `path` that are not among `kept`, if that is a sound image.
fn zones_missing_from<'a>(
    path: &Path,
    kept: impl IntoIterator<Item = &'a Name>,
) -> Result<HashSet<NameBuf>, String> {
    let (image, kept) = (open_image(path)?, HashSet::<&Name>::from_iter(kept));
    let missing =
        image.iter().flat_map(Image::zones).filter(|(zone, _)| !kept.contains(zone.apex()));
    Ok(missing.map(|(zone, _)| zone.apex().into()).collect())
}

/// Equal for all paths that lead to one file.
pub(crate) fn file_id(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

fn keeps_every_zone<'a>(
    path: &Path,
    kept: impl IntoIterator<Item = &'a Name>,
) -> Result<(), String> {
    let missing = zones_missing_from(path, kept)?;
    let first = missing.iter().min_by(|a, b| a.canonical_cmp(b));
    first.map_or(Ok(()), |zone| Err(format!("it holds the zone `{zone}`, which would be lost")))
}

/// Our own output starts with the apex, so only another signer's must be parsed to its end.
fn signed_soa_in_text(path: &Path, start: &[u8], apex: &Name) -> Option<SignedSoa> {
    let options = Options { origin: Origin::Given(apex), ..Options::default() };
    let owner = format!("{apex}\t");
    let is_at_apex = |line: &&[u8]| {
        line.get(..owner.len()).is_some_and(|it| it.eq_ignore_ascii_case(owner.as_bytes()))
    };
    let lines = start.split_inclusive(|&byte| byte == b'\n').take_while(is_at_apex);
    let apex_text = Vec::from_iter(lines.filter(|line| line.ends_with(b"\n"))).concat();
    let soa = |loaded: load::Loaded| SignedSoa::of(&loaded.zone.ok()?);
    soa(load::load_text(path, &apex_text, &options)).or_else(|| soa(load::load(path, &options)))
}

fn is_our_man_page(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let title = text.lines().find_map(|line| line.strip_prefix(".TH "));
    title.is_some_and(|title| title.trim_start_matches('"').starts_with("zonecast"))
}

/// The store numbers its images, and keeps them beside its manifest.
fn is_in_state_folder(path: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|path| {
        let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
        stem.iter().all(u8::is_ascii_hexdigit) && path.with_file_name("manifest").is_file()
    })
}

/// The image at `path`, if that is a sound one. An image that there is no room to read may be.
pub(crate) fn open_image(path: &Path) -> Result<Option<Image>, String> {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    match file.as_ref().map(Image::copy_of) {
        Some(Err(image::Error::Io(error))) => Err(format!("the old image cannot be read: {error}")),
        image => Ok(image.and_then(Result::ok)),
    }
}

fn start_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(START_LEN).read_to_end(&mut start)?;
    Ok(start)
}
