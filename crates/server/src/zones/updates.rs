//! Keeps updates and a zone file's edits from discarding each other.
//!
//! From a zone's first update on, what its file held is kept as a *base*. A later version of the
//! file is compared with that, and only the sets in which they differ are taken from it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read};
use std::path::{Path, PathBuf};

use diagnostic::Diagnostic;
use image::{Image, ImageWriter, ZoneImage};
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Record, RecordRef, Rtype};
use zone::{Changeset, SetKey, ZoneRead};

use super::commit::CommitError;
use super::note::{Base, Note};
use super::plan::{self, Planner, Step};
use super::with_soa::WithSoa;
use super::{Manager, serial};

/// Begins the first line of a written file, and is followed by its mark. An edit of that file
/// carries the line along, while an edit of an older copy does not.
pub(super) const MARK_PREFIX: &str = "; written by zonecast, version ";
/// The operator's own last version and our three latest, one of which an editor may have open.
pub(super) const MAX_BASES: usize = 4;
/// How many conflicts are named.
const MAX_NAMED: usize = 10;

impl Planner<'_> {
    pub(super) fn remember_update(&mut self) -> Result<(), CommitError> {
        if self.note.bases.is_empty() {
            let base = self.manager.save_base(&*self.plain(self.draft.version()?), None)?;
            self.note.bases.push(base);
        }
        self.note.is_unwritten = true;
        Ok(())
    }

    /// What a rollback undoes of the file's own sets is undone in the bases too, so that the
    /// file's next version is no conflict.
    pub(super) fn remember_rollback(&mut self, next: &ZoneVersion) -> Result<(), CommitError> {
        let current = self.draft.version()?;
        let mut source = current.clone();
        if !self.note.bases.is_empty() {
            let (current, next) = (&*self.plain(current), &*self.plain(next));
            let undone = changed_sets(current, next);
            for base in &mut self.note.bases {
                source = self.manager.open_base(*base)?.into();
                let mut change = Changeset::default();
                for (owner, key) in &undone {
                    let held = set(&source, owner, *key);
                    if held == set(current, owner, *key) {
                        change.removed.extend(held);
                        change.added.extend(set(next, owner, *key));
                    }
                }
                let rebased = source.apply(&change).map_err(|error| unusable(&error))?;
                *base = self.manager.save_base(&rebased, base.mark)?;
            }
            self.note.is_unwritten = true;
        }
        if let (None, Some(soa), Some(own)) =
            (self.note.undone, source.soa(), self.note.source_serial)
        {
            let digest =
                plan::digest(&*self.plain(&WithSoa::new(&source, &serial::set(&soa, own))));
            self.note.undone = Some(digest);
        }
        Ok(())
    }

    /// Applies the file's own changes on top of what is served. A set that both have changed, to
    /// different ends, is a conflict.
    pub(super) fn merge_with_updates(
        &mut self,
        current: &ZoneVersion,
        file: &dyn ZoneRead,
        is_forced: bool,
    ) -> Result<(Step, ZoneVersion), CommitError> {
        let path = self.draft.group.file(self.draft.apex(), &self.note.home);
        let mark = path.as_deref().and_then(mark_of);
        let bases = &self.note.bases;
        let base = bases.iter().rfind(|base| base.mark == mark);
        let was_written = bases.len() > 1;
        // So old a copy may hold what updates have undone since, which cannot be told from an edit.
        let is_forgotten = was_written && mark.is_some() && base.is_none();
        let base: ZoneVersion = match self.manager.open_base(*base.unwrap_or(&bases[0])) {
            Ok(base) => base.into(),
            Err(error) if !is_forced => return Err(error),
            Err(_) => current.clone(),
        };

        let (mut change, mut conflicts) = (Changeset::default(), Vec::new());
        let (base, served) = (&*self.plain(&base), &*self.plain(current));
        let mut edited = changed_sets(base, file);
        edited.extend(displaced_sets(&edited, served, file));
        for (owner, key) in &edited {
            let (ours, theirs) = (set(served, owner, *key), set(file, owner, *key));
            if ours != theirs && (is_forgotten || ours != set(base, owner, *key)) {
                conflicts.push(format!("`{owner} {}`", key.rtype()));
            }
            change.removed.extend(ours);
            change.added.extend(theirs);
        }
        let mut is_edited = !edited.is_empty();
        if let (Some(old), Some(ours), Some(theirs)) = (base.soa(), current.soa(), file.soa()) {
            let offered = serial::of(&theirs).filter(|_| !serial::differ_otherwise(&old, &theirs));
            is_edited |= offered.is_none();
            if offered.is_none()
                && serial::differ_otherwise(&ours, &theirs)
                && serial::differ_otherwise(&ours, &old)
            {
                conflicts.push(format!("`{} SOA`", ours.owner));
            }
            change.added.push(offered.map_or(theirs, |offered| serial::set(&ours, offered)));
        }
        self.report_conflicts(conflicts, path.as_deref(), is_forced)?;

        let (step, next) = self.apply(current, [&change])?;
        // Two SOAs may differ in their serials.
        let has_all =
            plan::difference(&*self.plain(&next), file, 2).is_some_and(|rest| match &rest {
                Changeset { removed, added } if removed.len() == 1 && added.len() == 1 => {
                    added[0].rtype == Rtype::SOA
                        && !serial::differ_otherwise(&removed[0], &added[0])
                }
                rest => rest.is_empty(),
            });
        if !has_all && (is_forgotten || mark.is_none() && (was_written || !self.note.is_unwritten))
        {
            self.warnings.push(Diagnostic::warning("the file is no edit of the one that was written back, so the updates that it lacks stay",
"to remove them, run `zonecast ctl write`, and edit that file below its first line"));
        }
        self.note.is_unwritten = !has_all;
        if is_edited {
            self.note.bases.clear();
            if !has_all {
                self.note.bases.push(self.manager.save_base(file, mark)?);
            }
        }
        Ok((step, next))
    }

    fn report_conflicts(
        &mut self,
        mut sets: Vec<String>,
        path: Option<&Path>,
        is_forced: bool,
    ) -> Result<(), CommitError> {
        if sets.is_empty() {
            return Ok(());
        }
        if sets.len() > MAX_NAMED {
            let more = sets.len() - MAX_NAMED;
            sets.splice(MAX_NAMED.., [format!("{more} more")]);
        }
        let what = format!("conflict: the file and an update both changed {}", sets.join(", "));
        let mut diagnostic = if is_forced {
            Diagnostic::warning(what, "the file's records replace the update's")
        } else {
            let advice =
                "make the file agree with `zonecast ctl dump`, or let it win with `reload --force`";
            Diagnostic::error(what, advice)
        };
        if let Some(path) = path {
            diagnostic = diagnostic.in_file(path);
        }
        if !is_forced {
            return Err(CommitError::Refused(Box::new(diagnostic)));
        }
        self.warnings.push(diagnostic);
        Ok(())
    }
}

impl Manager {
    pub(super) fn save_base(
        &self,
        zone: &dyn ZoneRead,
        mark: Option<u64>,
    ) -> Result<Base, CommitError> {
        let base = Base { digest: plan::digest(zone), mark };
        let saved = fs::create_dir_all(&self.bases_dir).and_then(|()| {
            load::replace_file(&self.base_path(base), |file| {
                let mut writer = ImageWriter::new(BufWriter::new(file));
                writer.add(&zone, &[])?;
                writer.finish()?.into_inner().map(drop).map_err(io::Error::from)
            })
        });
        saved.map(|()| base).map_err(|error| {
            let what = format!("cannot write to {}: {error}", self.bases_dir.display());
            CommitError::refused(what, "")
        })
    }

    pub(super) fn remove_bases(&self, old: &[Base], kept: &[Base]) {
        // Rather than wait for a backup, leave the files to the sweep at the next start.
        let Some(_alone) = (!old.is_empty()).then(|| self.copying.try_write()).flatten() else {
            return;
        };
        for base in old.iter().filter(|old| kept.iter().all(|kept| kept.digest != old.digest)) {
            // A file that stays costs only its space.
            let _ = fs::remove_file(self.base_path(*base));
        }
    }

    /// Removes the files that a crash or a backup left, and no note names.
    pub(super) fn sweep_bases(&self) {
        let Ok(files) = fs::read_dir(&self.bases_dir) else { return };
        let bases = self.store.entries().flat_map(|entry| Note::decode(&entry.metadata).bases);
        let named: HashSet<_> = bases.map(|base| self.base_path(base)).collect();
        for path in files.flatten().map(|file| file.path()).filter(|path| !named.contains(path)) {
            let _ = fs::remove_file(path);
        }
    }

    fn open_base(&self, base: Base) -> Result<ZoneImage, CommitError> {
        let file = File::open(self.base_path(base)).map_err(|error| unusable(&error))?;
        let image = Image::open(&file).map_err(|error| unusable(&error))?;
        let first = image.zones().next().map(|(zone, _)| zone);
        first.ok_or_else(|| unusable(&"it is empty"))
    }

    fn base_path(&self, base: Base) -> PathBuf {
        self.bases_dir.join(format!("{:032x}.zdb", base.digest))
    }
}

/// The sets, but for the SOA, in which two versions differ.
fn changed_sets(old: &dyn ZoneRead, new: &dyn ZoneRead) -> Vec<(NameBuf, SetKey)> {
    let change = plan::difference(old, new, usize::MAX).unwrap_or_default();
    let mut seen = HashSet::new();
    (change.removed.into_iter().chain(change.added))
        .filter(|record| record.rtype != Rtype::SOA)
        .map(|record| (record.owner, SetKey::of(record.rtype, &record.rdata)))
        .filter(|set| seen.insert(set.clone()))
        .collect()
}

/// The sets that updates have added and that cannot stand beside an edited one, since just one of
/// the two is a CNAME.
fn displaced_sets(
    edited: &[(NameBuf, SetKey)],
    served: &dyn ZoneRead,
    file: &dyn ZoneRead,
) -> Vec<(NameBuf, SetKey)> {
    let is_alias = |key: SetKey| key.rtype() == Rtype::CNAME;
    let mut seen: HashSet<_> = edited.iter().map(|(owner, key)| (owner, *key)).collect();
    let mut displaced = Vec::new();
    for (owner, key) in edited.iter().filter(|(owner, key)| !set(file, owner, *key).is_empty()) {
        let Some(node) = served.node(owner) else { continue };
        for other in node.view().rrsets().map(|set| set.key) {
            let clashes = is_alias(other) != is_alias(*key) && set(file, owner, other).is_empty();
            if clashes && seen.insert((owner, other)) {
                displaced.push((owner.clone(), other));
            }
        }
    }
    displaced
}

fn set(zone: &dyn ZoneRead, owner: &Name, key: SetKey) -> Vec<Record> {
    let Some(node) = zone.node(owner) else { return Vec::new() };
    let sets = node.view().rrsets().filter(|set| set.key == key);
    sets.flat_map(|set| set.records(node.view().owner)).map(RecordRef::to_record).collect()
}

fn mark_of(path: &Path) -> Option<u64> {
    let first = BufReader::new(File::open(path).ok()?.take(200)).lines().next()?.ok()?;
    u64::from_str_radix(first.split_once(MARK_PREFIX)?.1.trim(), 16).ok()
}

fn unusable(error: &dyn std::fmt::Display) -> CommitError {
    CommitError::refused(
        format!("the record of what the file held before its updates is unusable: {error}"),
        "save the updates with `zonecast ctl dump`; `reload --force` then serves the file as it is",
    )
}
