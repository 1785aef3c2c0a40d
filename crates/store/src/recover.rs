//! Opens the folder: reads the manifest, replays the journal, and deals with damage.
//!
//! Nothing is written until everything has been read, so a refusal leaves the folder untouched.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use image::Image;
use wire::ZoneName;

use crate::bases::{self, BaseFiles, is_base};
use crate::clean_stop::CleanStop;
use crate::disk::{Disk, FileId, Kind};
use crate::error::{Error, Result};
use crate::journal::{HEADER_LEN, Journal, Position, SegmentEnd};
use crate::manifest::{self, Manifest, ManifestWriter, VERSION};
use crate::new_file::{self, Output, PendingFiles};
use crate::record::{Base, Content, Key, apex_of};
use crate::shared::{RESTORED, Writer};
use crate::state::State;
use crate::{changes, delta};

/// An empty file, whose presence says that the sources cannot give back all that is stored.
pub(crate) const MARKER: &str = "irreplaceable";

/// An empty file in a backup, which the first start on that backup deletes.
pub(crate) const BACKUP_MARKER: &str = "backup";

/// A file that could not be trusted, and the zones that lost their content with it.
#[derive(Clone, Debug)]
pub struct Damage {
    pub file: PathBuf,
    pub cause: String,
    /// Empty if the file held only bases, or if it was the manifest or the journal, without which
    /// the zones cannot be told.
    pub zones: Vec<LostZone>,
}

#[derive(Clone, Debug)]
pub struct LostZone {
    pub apex: ZoneName,
    pub had_updates: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged: {}", self.file.display(), self.cause)
    }
}

pub(crate) struct Recovered {
    pub(crate) state: State,
    pub(crate) writer: Writer,
    pub(crate) base_files: BaseFiles,
    pub(crate) is_protected: bool,
    pub(crate) may_lack_commits: bool,
    pub(crate) damage: Vec<Damage>,
}

pub(crate) fn open(pending_files: &Arc<PendingFiles>) -> Result<Recovered> {
    let disk = &*pending_files.disk;
    if !disk.lock().map_err(|cause| Error::io("lock", disk.folder(), cause))? {
        return Err(Error::Locked(disk.folder().into()));
    }
    let opened = Recovery::new(pending_files).and_then(Recovery::run);
    match opened {
        Ok(_) => pending_files.open(),
        Err(_) => _ = disk.unlock(),
    }
    opened
}

struct Recovery<'a> {
    pending_files: &'a Arc<PendingFiles>,
    disk: &'a dyn Disk,
    names: BTreeSet<String>,
    files: Vec<(FileId, u64)>,
    damage: BTreeMap<PathBuf, Damage>,
    /// The files to set aside.
    aside: BTreeSet<String>,
    has_lost_commits: bool,
}

impl<'a> Recovery<'a> {
    fn new(pending_files: &'a Arc<PendingFiles>) -> Result<Self> {
        let disk = &*pending_files.disk;
        let listings = [disk.listing("")?, disk.listing(bases::FOLDER)?];
        let names = listings.into_iter().flatten().map(|(name, _)| name).collect();
        let (files, damage, aside) = (disk.files()?, BTreeMap::new(), BTreeSet::new());
        Ok(Self { pending_files, disk, names, files, damage, aside, has_lost_commits: false })
    }

    fn run(mut self) -> Result<Recovered> {
        let files =
            self.names.iter().filter_map(|name| FileId::parse(name.trim_end_matches(".damaged")));
        files.for_each(|file| self.pending_files.skip_numbers_to(file.number));
        self.last_stop().inspect(|stop| self.pending_files.skip_numbers_to(stop.segment.number));
        let base_files = self.check_base_files()?;
        let (state, journal) = match self.read_manifest()? {
            Some(manifest) => self.resume(State::new(manifest))?,
            None => self.start_afresh()?,
        };
        for name in [manifest::TEMPORARY_NAME, RESTORED, BACKUP_MARKER] {
            _ = self.has(name).then(|| self.disk.remove(name));
        }
        let writer = Writer { journal, is_manifest_uncertain: false, last_stop: self.last_stop() };
        let is_protected = self.has(MARKER);
        Ok(Recovered {
            state,
            writer,
            base_files,
            is_protected,
            may_lack_commits: self.has_lost_commits || self.has(BACKUP_MARKER),
            damage: self.damage.into_values().collect(),
        })
    }

    fn read_manifest(&mut self) -> Result<Option<Manifest>> {
        let is_blank =
            |&(file, len): &(FileId, u64)| file.kind == Kind::Journal && len <= HEADER_LEN;
        if !self.has(manifest::NAME) && !self.has(MARKER) && self.files.iter().all(is_blank) {
            return Ok(None);
        }
        Manifest::open(self.disk, manifest::NAME).map(Some).or_else(|error| {
            self.lose_unknown_zones(error)?;
            self.aside.extend(self.files.iter().map(|(file, _)| file.to_string()));
            self.aside.insert(manifest::NAME.into());
            Ok(None)
        })
    }

    fn start_afresh(&mut self) -> Result<(State, Journal)> {
        self.set_aside()?;
        let journal = Journal::create(self.pending_files, 0)?;
        let output = Output::named(self.pending_files, manifest::TEMPORARY_NAME)?;
        let output = ManifestWriter::new(output, VERSION, journal.end).finish();
        output.map_err(new_file::unwrap)?.finish()?.rename(manifest::NAME)?;
        Ok((State::new(Manifest::open(self.disk, manifest::NAME)?), journal))
    }

    fn resume(&mut self, mut state: State) -> Result<(State, Journal)> {
        let summary = &state.manifest.clone().summary;
        let mut frame = summary.frame;
        let end = self.replay(&mut state, &mut frame)?;
        self.map_images(&mut state)?;
        for (key, error) in state.build(self.disk) {
            self.lose_zones(&mut state, error, vec![key])?;
        }
        self.check_bases(&mut state)?;
        let known = summary.files.keys().chain(&state.named).chain([&summary.journal]);
        known.for_each(|file| self.pending_files.skip_numbers_to(file.number));

        // What a killed process left unsynced must be durable before it is served.
        self.disk.sync_names()?;
        let journal = match end {
            Some(end) => {
                if let Some(torn @ 1..) = self.len_of(end.file).checked_sub(end.offset) {
                    tracing::warn!(
                        "dropping the last {torn} bytes of {}, which hold no whole commit. After \
                         a crash, this is a commit that was never acknowledged; otherwise, check the disk",
                        self.disk.path(end.file).display()
                    );
                }
                Journal::resume(self.disk, end)?
            }
            None => Journal::create(self.pending_files, frame)?,
        };
        if end.is_none() {
            state = self.leave_journal_behind(state, &journal)?;
        }
        self.set_aside()?;
        Ok((state, journal))
    }

    /// Returns the journal's end, or `None` if damage came before it.
    fn replay(&mut self, state: &mut State, frame: &mut u64) -> Result<Option<Position>> {
        let first = state.manifest.summary.journal;
        // A later segment that has no frames may never have been taken into use.
        let later = self.files.iter().filter(|&&(file, len)| {
            file.kind == Kind::Journal && file.number > first.number && len > HEADER_LEN
        });
        let segments: Vec<_> =
            [(first, self.len_of(first))].into_iter().chain(later.copied()).collect();
        let mut end = None;
        for (index, &(file, len)) in segments.iter().enumerate() {
            let replayed = Position::start_of(self.disk, file, *frame).and_then(|mut position| {
                let ending = position.advance(self.disk, len, |op| state.apply(op, None))?;
                state.journal_bytes += position.offset - HEADER_LEN;
                *frame = position.frame;
                let is_last = index + 1 == segments.len();
                if ending == SegmentEnd::Damaged || (ending == SegmentEnd::Torn && !is_last) {
                    let cause = format!("the frame at byte {} is bad", position.offset);
                    return Err(self.disk.damaged(file, cause));
                }
                Ok(position)
            });
            match replayed {
                Ok(position) => end = Some(position),
                Err(error) => {
                    self.lose_unknown_zones(error)?;
                    self.aside
                        .extend(segments[index + 1..].iter().map(|(file, _)| file.to_string()));
                    return Ok(None);
                }
            }
        }
        if let Some(stop) =
            self.last_stop().filter(|stop| stop.segment >= first && stop.frame > *frame)
        {
            let cause = format!(
                "it is cut short: {} of the frames that it had at the last clean stop are gone",
                stop.frame - *frame
            );
            // The last segment with frames is at fault, unless a later one has lost all of its own.
            let is_later_blank = self.len_of(stop.segment) == HEADER_LEN;
            let file = end.filter(|_| is_later_blank).map_or(stop.segment, |end| end.file);
            self.lose_unknown_zones(self.disk.damaged(file, cause))?;
            return Ok(None);
        }
        Ok(end)
    }

    fn last_stop(&self) -> Option<CleanStop> {
        self.names.iter().filter_map(|name| CleanStop::parse(name)).max()
    }

    fn len_of(&self, file: FileId) -> u64 {
        self.files.iter().find(|(other, _)| *other == file).map_or(0, |&(_, len)| len)
    }

    /// Publishes a manifest with all that could be replayed, so that the damage is not met again.
    fn leave_journal_behind(&self, state: State, journal: &Journal) -> Result<State> {
        let output = Output::named(self.pending_files, manifest::TEMPORARY_NAME)?;
        let mut writer = ManifestWriter::new(output, state.manifest.version, journal.end);
        writer.summary.sequence = state.sequence;
        for (key, slot) in state.iter() {
            writer.push(key, &state.record(slot)).map_err(new_file::unwrap)?;
        }
        writer.finish().map_err(new_file::unwrap)?.finish()?.rename(manifest::NAME)?;
        let mut next = State::new(Manifest::open(self.disk, manifest::NAME)?);
        next.borrow_versions(&state);
        next.images = state.images;
        Ok(next)
    }

    fn map_images(&mut self, state: &mut State) -> Result<()> {
        for file in state.needed_images() {
            match self.disk.image(file) {
                Ok(image) => _ = state.images.insert(file, image),
                Err(error) => {
                    let is_in_file = |(key, _): &(&[u8], _)| {
                        state.current(key).0.is_some_and(|id| id.base.file() == file)
                    };
                    let keys = state.iter().filter(is_in_file).map(|(key, _)| key.into()).collect();
                    self.lose_zones(state, error, keys)?;
                    self.aside.insert(file.to_string());
                }
            }
        }
        Ok(())
    }

    fn check_bases(&mut self, state: &mut State) -> Result<()> {
        let mut bases: Vec<(Key, Content)> = (state.bases())
            .filter_map(|(key, slot)| Some((key.into(), state.record(slot).head.content.clone()?)))
            .collect();
        // An image is verified once, and unmapped before the next is opened.
        bases.sort_by_key(|(_, content)| content.base.file());
        for bases in bases.chunk_by(|a, b| a.1.base.file() == b.1.base.file()) {
            let file = bases[0].1.base.file();
            let image = match (bases[0].1.base, state.images.get(&file)) {
                (Base::Image { .. }, None) => self.disk.image(file).map(Some),
                (_, mapped) => Ok(mapped.cloned()),
            };
            if image.is_err() {
                self.aside.insert(file.to_string());
            }
            for (key, content) in bases {
                if let Err(error) = image.clone().and_then(|image| self.check(content, image)) {
                    self.lose_zones(state, error, vec![key.clone()])?;
                }
            }
        }
        Ok(())
    }

    fn check(&self, content: &Content, image: Option<Image>) -> Result<()> {
        changes::read_base(self.disk, content.base, image.as_ref())?;
        content.changes.iter().try_for_each(|&(_, blob)| match blob.is_delta() {
            true => delta::open(self.disk, blob).map(drop),
            false => blob.read(self.disk).map(drop),
        })
    }

    fn check_base_files(&mut self) -> Result<BaseFiles> {
        let mut files = BaseFiles::default();
        for id in self.names.iter().filter_map(|name| bases::id_of_file(name)) {
            match bases::read_file(self.disk, id) {
                Ok(_) => _ = files.ids.insert(id),
                Err(Error::Damaged { file, cause }) => {
                    self.damage.insert(file.clone(), Damage { file, cause, zones: Vec::new() });
                    self.aside.insert(bases::file_name(id));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(files)
    }

    /// Any error but damage is passed on.
    fn lose_zones(&mut self, state: &mut State, error: Error, keys: Vec<Key>) -> Result<()> {
        let Error::Damaged { file, cause } = error else { return Err(error) };
        let damage = Damage { file: file.clone(), cause, zones: Vec::new() };
        let zones = &mut self.damage.entry(file).or_insert(damage).zones;
        for key in keys {
            let has_updates = |slot| state.view(slot, |head, _| head.has_updates);
            let had_updates = state.slot(&key).is_some_and(has_updates);
            if !is_base(&key) {
                zones.push(LostZone { apex: apex_of(&key), had_updates });
            }
            state.mark_damaged(&key);
        }
        Ok(())
    }

    fn lose_unknown_zones(&mut self, error: Error) -> Result<()> {
        let Error::Damaged { file, cause } = error else { return Err(error) };
        if self.has(MARKER) {
            return Err(Error::Irreplaceable { file, cause, marker: self.disk.path(MARKER) });
        }
        self.damage.insert(file.clone(), Damage { file, cause, zones: Vec::new() });
        self.has_lost_commits = true;
        Ok(())
    }

    fn set_aside(&self) -> Result<()> {
        self.aside.iter().filter(|name| self.has(name)).try_for_each(|name| {
            (self.disk.rename(name, &format!("{name}.damaged")))
                .map_err(|cause| Error::io("set aside", self.disk.path(name), cause))
        })
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }
}
