//! Writes transferred and updated zones to their files.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use pipeline::Diagnostic;
use snapshot::ZoneVersion;
use store::Edit;
use wire::{Name, NameBuf};
use zone::ZoneRead;

use super::commit::{CommitError, Draft};
use super::note::{Note, Reading};
use super::read::Depth;
use super::roster::Group;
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
        let mut report = Report::default();
        for apex in zones {
            // Someone's edit of the file is taken in first, so that the write keeps it.
            if self.note(&apex).is_some_and(|note| note.has_updates()) {
                let reloaded = self.reload(vec![apex.clone()], Depth::Changes);
                let is_ok = reloaded.is_ok();
                report.outcomes.extend(reloaded.outcomes);
                if !is_ok {
                    self.group(&apex).inspect(|group| self.schedule_write(&apex, group));
                    continue;
                }
            }
            let Ok(draft) = self.draft(&apex) else {
                report
                    .outcomes
                    .extend(is_named.then(|| Outcome::failed(Some(&apex), CommitError::Unknown)));
                continue;
            };
            match self.write_one(&draft, is_named) {
                Ok(false) => report.unchanged += 1,
                Ok(true) => {
                    let serial = draft.current.as_ref().and_then(ZoneRead::serial);
                    report.push(Outcome { serial, ..Outcome::new(&apex, Verdict::Written) });
                }
                Err(error) => {
                    self.schedule_write(&apex, &draft.group);
                    report.push(Outcome::failed(Some(&apex), error));
                }
            }
        }
        report.logged()
    }

    /// Tells whether there was anything to write.
    fn write_one(&self, draft: &Draft<'_>, is_named: bool) -> Result<bool, CommitError> {
        let (apex, mut note) = (draft.apex(), draft.note.clone());
        let is_secondary = draft.group.settings.is_secondary();
        let is_wanted = is_named && is_secondary;
        if !is_wanted && (draft.current.is_none() || !is_behind(apex, &draft.group, &note)) {
            return Ok(false);
        }
        let path = (draft.group.file(apex, &note.home))
            .ok_or_else(|| CommitError::refused("the zone has no `file` to write", ""))?;
        let (source, mark) = (self.as_source(draft)?, fastrand::u64(..));
        let version = &source;
        if !is_secondary {
            note.bases.push(self.save_base(version, Some(mark))?);
        }
        let is_untouched = || is_secondary || draft.note.reading.is_fresh(&path);
        if let Err(error) = write_text(&path, version, mark, is_untouched) {
            self.remove_bases(&note.bases, &draft.note.bases);
            let error = Diagnostic::error(format!("cannot write the zone: {error}"), "");
            return Err(CommitError::Refused(Box::new(error.in_file(&path))));
        }

        if note.bases.len() > MAX_BASES {
            note.bases.remove(1);
        }
        if !is_secondary {
            note.reading = Reading::of_plain_file(&path, note.reading.settings);
            (note.source_serial, note.undone) = (version.serial(), None);
        }
        note.is_unwritten = false;
        self.store.commit(vec![Edit::new(apex).note(note.encode()).has_updates(false)])?;
        self.remove_bases(&draft.note.bases, &note.bases);
        Ok(true)
    }
}

fn is_behind(apex: &Name, group: &Group, note: &Note) -> bool {
    let Some(path) = group.file(apex, &note.home) else { return false };
    match group.settings.is_secondary() {
        true => note.is_unwritten || !path.exists(),
        false => note.has_updates(),
    }
}

fn write_text(
    path: &Path,
    version: &ZoneVersion,
    mark: u64,
    is_untouched: impl Fn() -> bool,
) -> io::Result<()> {
    if pipeline::is_image(path) {
        return Err(io::Error::other("its file is an image, and only text is written back"));
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    pipeline::replace_file(path, |file| {
        let mut out = BufWriter::new(&mut *file);
        writeln!(out, "{MARK_PREFIX}{mark:016x}")?;
        zonefile::write_zone(version, &mut out)?;
        out.flush()?;
        drop(out);
        // The sync comes first, so that little time passes between this look and the rename.
        file.sync_all()?;
        match is_untouched() {
            true => Ok(()),
            false => Err(io::Error::other("someone has just edited the file; try again")),
        }
    })
}
