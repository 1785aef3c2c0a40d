//! Writes transferred and updated zones to their files.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use store::Edit;
use wire::{Name, NameBuf, Serial};
use zone::ZoneRead;

use super::commit::{CommitError, Draft};
use super::note::{Home, Note, Reading};
use super::read::Depth;
use super::roster::{Group, Kind};
use super::updates::{MARK_PREFIX, MAX_BASES};
use super::{Manager, Outcome, Report, Verdict};

/// How long after a transfer a secondary's file is written, unless `write-interval` says. A
/// primary's file is the operator's, and is written unasked only under that key.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(3600);

impl Manager {
    /// Writes the files of `zones`, or all that are out of date.
    pub(crate) fn write(&self, zones: Vec<NameBuf>) -> Report {
        if !zones.is_empty() {
            return self.write_each(zones, true);
        }
        let zones = self.zones_where(|_| true).into_iter();
        let behind = zones.filter(|(apex, group)| {
            self.note(apex).is_some_and(|note| is_behind(apex, group, &note))
        });
        self.write_each(behind.map(|(apex, _)| apex).collect(), false)
    }

    pub(super) fn write_due(&self) {
        let now = Instant::now();
        let mut waiting = self.writes_due.lock();
        let due: Vec<_> = waiting.extract_if(|_, at| *at <= now).map(|(apex, _)| apex).collect();
        drop(waiting);
        if !due.is_empty() {
            self.write_each(due, false);
        }
    }

    /// For a zone whose file has fallen behind.
    pub(super) fn schedule_write(&self, apex: &Name, group: &Group) {
        let settings = &group.settings;
        let interval = match settings.is_secondary() {
            true => settings.file.as_ref().and(settings.write_interval.or(Some(DEFAULT_INTERVAL))),
            false => settings.write_interval,
        };
        if let Some(at) = interval.and_then(|interval| Instant::now().checked_add(interval)) {
            let mut waiting = self.writes_due.lock();
            let due = waiting.entry(apex.into()).or_insert(at);
            *due = at.min(*due);
        }
    }

    fn write_each(&self, zones: Vec<NameBuf>, is_named: bool) -> Report {
        let (mut report, users) = (Report::default(), LazyCell::new(|| self.users_of_files()));
        for apex in zones {
            let Some(group) = self.group(&apex) else {
                report
                    .outcomes
                    .extend(is_named.then(|| Outcome::failed(Some(&apex), CommitError::Unknown)));
                continue;
            };
            let may_share = group.settings.file.as_ref().filter(|file| !file.names_the_zone());
            let may_write = group.settings.is_secondary()
                || self.note(&apex).is_some_and(|note| note.has_updates());
            if let Some(path) = may_share.filter(|_| may_write).map(|file| file.path(&apex))
                && let Some(other) = users.get(&path).into_iter().flatten().find(|z| **z != apex)
            {
                let what = format!("cannot write the zone: this is also the file of `{other}`");
                let error = Diagnostic::error(what, "give each zone a `file` of its own");
                report.push(Outcome::failed(Some(&apex), error.in_file(&path)));
                continue;
            }
            let written = if group.settings.is_secondary() {
                self.write_copy(&apex, is_named)
            } else if self.take_in_edits(&apex, &mut report) {
                self.write_updates(&apex)
            } else {
                self.schedule_write(&apex, &group);
                continue;
            };
            match written {
                Ok(None) => report.unchanged += 1,
                Ok(serial) => {
                    report.push(Outcome { serial, ..Outcome::new(&apex, Verdict::Written) })
                }
                Err(error) => {
                    if self.note(&apex).is_some_and(|note| note.is_unwritten) {
                        self.schedule_write(&apex, &group);
                    }
                    report.push(Outcome::failed(Some(&apex), error));
                }
            }
        }
        report.logged()
    }

    /// The zones of each file. This takes time in proportion to the number of zones.
    fn users_of_files(&self) -> HashMap<PathBuf, Vec<NameBuf>> {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (apex, group) in self.zones_where(|_| true) {
            let home = match group.kind {
                Kind::Source(_) => self.note(&apex).unwrap_or_default().home,
                _ => Home::Config,
            };
            if let Some(path) = group.file(&apex, &home) {
                users.entry(path).or_default().push(apex);
            }
        }
        users
    }

    /// Writes a secondary's file, while transfers go on. Gives the serial, if it wrote anything.
    fn write_copy(&self, apex: &Name, is_named: bool) -> Result<Option<Serial>, CommitError> {
        let _writing = self.writing.take(apex);
        let draft = self.draft(apex)?;
        if !is_named && (draft.current.is_none() || !is_behind(apex, &draft.group, &draft.note)) {
            return Ok(None);
        }
        let (path, version, tally) =
            (file_of(&draft)?, self.as_source(&draft)?, draft.version()?.tally());
        drop(draft);
        write_text(&path, &version, fastrand::u64(..), || true)?;

        let draft = self.draft(apex)?;
        if draft.note.is_unwritten && draft.version()?.tally() == tally {
            self.note_written(apex, draft.note.clone())?;
        }
        Ok(version.serial())
    }

    /// Loads what someone has changed in the file, so that a write keeps it. Tells if that worked.
    fn take_in_edits(&self, apex: &Name, report: &mut Report) -> bool {
        if self.note(apex).is_none_or(|note| !note.has_updates()) {
            return true;
        }
        let reloaded = self.reload(vec![apex.into()], Depth::Changes);
        let is_ok = reloaded.is_ok();
        report.outcomes.extend(reloaded.outcomes);
        is_ok
    }

    /// Writes a primary's file, if it lacks updates.
    fn write_updates(&self, apex: &Name) -> Result<Option<Serial>, CommitError> {
        let draft = self.draft(apex)?;
        if !is_behind(apex, &draft.group, &draft.note) {
            return Ok(None);
        }
        let (path, version, mark) = (file_of(&draft)?, self.as_source(&draft)?, fastrand::u64(..));
        let mut note = draft.note.clone();
        note.bases.push(self.save_base(&version, Some(mark))?);
        let modified = write_text(&path, &version, mark, || draft.note.reading.is_fresh(&path))
            .inspect_err(|_| self.remove_bases(&note.bases, &draft.note.bases))?;

        if note.bases.len() > MAX_BASES {
            note.bases.remove(1);
        }
        note.reading = Reading::of_plain_file(&path, note.reading.settings);
        // An edit just after the rename must not pass for our own text.
        if fs::metadata(&path).and_then(|file| file.modified()).ok() != Some(modified) {
            note.reading = note.reading.as_failed();
        }
        (note.source_serial, note.undone) = (version.serial(), None);
        let bases = note.bases.clone();
        self.note_written(apex, note)?;
        self.remove_bases(&draft.note.bases, &bases);
        Ok(version.serial())
    }

    fn note_written(&self, apex: &Name, note: Note) -> Result<(), store::Error> {
        let note = Note { is_unwritten: false, ..note };
        self.store.commit(vec![Edit::new(apex).metadata(note.encode()).has_updates(false)])
    }
}

fn file_of(draft: &Draft<'_>) -> Result<PathBuf, CommitError> {
    (draft.group.file(draft.apex(), &draft.note.home))
        .ok_or_else(|| CommitError::refused("the zone has no `file` to write", ""))
}

fn is_behind(apex: &Name, group: &Group, note: &Note) -> bool {
    let Some(path) = group.file(apex, &note.home) else { return false };
    match group.settings.is_secondary() {
        true => note.is_unwritten || !path.exists(),
        false => note.has_updates(),
    }
}

/// Gives the new file's time of modification.
fn write_text(
    path: &Path,
    version: &ZoneVersion,
    mark: u64,
    is_untouched: impl Fn() -> bool,
) -> Result<SystemTime, CommitError> {
    let fill = |file: &mut File| {
        let mut out = BufWriter::new(&*file);
        writeln!(out, "{MARK_PREFIX}{mark:016x}")?;
        zonefile::write_zone(version, &mut out)?;
        out.flush()?;
        // The sync comes first, so that little time passes between this look and the rename.
        file.sync_all()?;
        match is_untouched() {
            true => file.metadata()?.modified(),
            false => Err(io::Error::other("someone has just edited the file; try again")),
        }
    };
    let written = match load::is_image(path) {
        true => Err(io::Error::other("its file is an image, and only text is written back")),
        false => path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| load::replace_file(path, fill)),
    };
    written.map_err(|error| {
        let error = Diagnostic::error(format!("cannot write the zone: {error}"), "");
        CommitError::Refused(Box::new(error.in_file(path)))
    })
}
