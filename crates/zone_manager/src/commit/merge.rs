//! Keeps updates and a zone file's edits from discarding each other, by a three-way merge.
//!
//! From a zone's first update on, what its file held is kept as a *merge base*. The sets in which
//! the served version differs from the base are the updates, and they are applied again to each
//! later version of the file. So the work in memory grows with the updates, not with the edit.

use std::collections::HashSet;

use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use store::Staged;
use wire::ZoneName;
use wire::{Name, Record, Rtype};
use zone::{Changeset, SetKey, ZoneRead};

use crate::alias::without_addresses;
use crate::commit::plan::{Planned, Planner, change_limit, difference, digest, has_signed_soa};
use crate::commit::{LockedZone, file_of, serial};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::MergeBase;
use crate::patched::Patched;
use crate::proposal::{Cause, FileVersion};
use crate::rrsets::{SetName, name_sets, set, sets_of};

impl Planner<'_> {
    pub(super) fn record_update(&mut self) -> Result<(), ZoneError> {
        if self.metadata.bases.is_empty() {
            self.metadata.provenance.is_ahead_of_file = self.metadata.is_unwritten;
            let current = self.zone.version()?;
            let digest = match self.zone.stored.metadata.extras.has_derived_sets {
                true => self.save_base(&*self.stored_source(current))?,
                false => current.tally().digest,
            };
            self.metadata.bases.push(MergeBase { digest, mark: None });
        }
        self.metadata.is_unwritten = true;
        Ok(())
    }

    /// What a rollback undoes of the file's own sets is undone in the bases too, so that the
    /// file's next version is no conflict. An update that it brings back is an update again.
    pub(super) fn record_rollback(&mut self, next: &ZoneVersion) -> Result<(), ZoneError> {
        let current = self.zone.version()?;
        let mut source = match self.zone.stored.metadata.extras.has_derived_sets {
            true => self.manager.store.stage(&&*self.stored_source(current))?.version(),
            false => current.clone(),
        };
        let updated = self.updated_records()?;
        let (current, next) = (&*self.stored_source(current), &*self.served_source(next));
        let is_merged = self.metadata.has_bases() || !updated.is_empty();
        let change =
            if is_merged { Changeset::between(&current, &next) } else { Changeset::default() };
        let restored = sets_of(restored_updates(&change, &updated));
        if !restored.is_empty() {
            self.record_update()?;
        }
        if !self.metadata.bases.is_empty() {
            let (mut undone, restored) = (sets_of(change), HashSet::<_>::from_iter(restored));
            undone.retain(|name| !restored.contains(name));
            let mark = self.manager.mark_of_zone_file(self.zone);
            source = self.open_base(self.base_with(mark).unwrap_or(self.metadata.bases[0]))?;
            // A crash or an error came between the file's write-back and the record of that.
            if mark.is_some() && source.serial() > self.metadata.source_serial {
                (self.metadata.source_serial, self.metadata.undone) = (source.serial(), None);
            }
            for at in 0..self.metadata.bases.len() {
                let stored = self.open_base(self.metadata.bases[at])?;
                let (base, mut change) = (&*self.base_form(&stored), Changeset::default());
                for (owner, key) in &undone {
                    let held = set(base, owner, *key);
                    if held == set(current, owner, *key) {
                        change.removed.extend(held);
                        change.added.extend(set(next, owner, *key));
                    }
                }
                if !change.is_empty() {
                    self.metadata.bases[at].digest =
                        self.save_base(&Patched::new(base, &change)?)?;
                }
            }
            self.metadata.is_unwritten = true;
        }
        if let (None, Some(soa), Some(own)) =
            (self.metadata.undone, source.soa(), self.metadata.source_serial)
        {
            let source = Patched::with_soa(&source, &serial::set(&soa, own));
            self.metadata.undone = Some(digest(&*self.source_form(&source)));
        }
        Ok(())
    }

    /// All that the updates in a primary's history have removed and added.
    fn updated_records(&self) -> Result<Changeset, ZoneError> {
        let mut all = Changeset::default();
        if !self.settings.is_secondary() {
            let updates =
                self.manager.store.changes_by(self.zone.apex(), Cause::Update.word(), 0)?;
            for mut update in updates.into_iter().flatten() {
                all.removed.append(&mut update.removed);
                all.added.append(&mut update.added);
            }
        }
        Ok(all)
    }

    /// Applies the updates to the file. A set that both have changed, to different ends, is a
    /// conflict.
    pub(super) fn merge_with_updates(
        &mut self,
        current: &ZoneVersion,
        file: &dyn ZoneRead,
        &FileVersion { mark, is_forced, .. }: &FileVersion,
    ) -> Planned {
        let (known, was_written) = (self.base_with(mark), self.metadata.bases.len() > 1);
        // What was written back after a backup was made has all the updates that the backup has.
        let is_restored =
            self.manager.store.may_lack_commits() || self.metadata.provenance.is_serial_unknown;
        let is_newer =
            is_restored && mark.is_some() && known.is_none() && file.serial() >= current.serial();
        // So old a copy may hold what updates have undone since, which cannot be told from an edit.
        let is_forgotten = was_written && mark.is_some() && known.is_none() && !is_newer;
        let (base, is_usable) = match self.open_base(known.unwrap_or(self.metadata.bases[0])) {
            _ if is_newer => (current.clone(), false),
            Ok(base) => (base, true),
            Err(error) if !is_forced => return Err(error),
            Err(_) => (current.clone(), false),
        };
        let base = if is_usable {
            self.base_form(&base)
        } else {
            self.derived.remove_from(self.base_form(&base))
        };
        let (base, served) = (&*base, &*self.served_source(current));
        self.look_for_cut(base, file);
        let (mut updates, mut conflicts) = reapply_updates(base, served, file, is_forced);
        if is_forgotten {
            let edited = difference(base, file, change_limit(current)).map(sets_of);
            let edited =
                edited.unwrap_or_else(|| vec![(file.apex().into(), SetKey::data(Rtype::SOA))]);
            let is_not_updated =
                |(owner, key): &SetName| set(served, owner, *key) == set(base, owner, *key);
            conflicts.extend(edited.into_iter().filter(is_not_updated));
        }
        let is_edited = !is_usable || !is_same_but_for_serial(base, file);
        if let (Some(old), Some(ours), Some(theirs)) = (base.soa(), current.soa(), file.soa())
            && serial::differ_otherwise(&ours, &old)
            && serial::differ_otherwise(&ours, &theirs)
        {
            let is_unedited = !is_forced && !serial::differ_otherwise(&old, &theirs);
            match serial::of(&theirs).filter(|_| is_unedited) {
                Some(offered) => {
                    updates.added.push(serial::set(&ours, offered));
                    updates.removed.push(theirs);
                }
                None => conflicts.push((ours.owner, SetKey::data(Rtype::SOA))),
            }
        }
        self.report_conflicts(&conflicts, is_forced || self.file_wins())?;
        zone::check::change(&file, &updates)?;
        let planned = self.change_or_stage(current, &Patched::new(file, &updates)?, None)?;

        let lacks_updates = !updates.is_empty();
        let is_own_copy = mark.is_none() && (was_written || !self.metadata.is_unwritten);
        if lacks_updates && (is_forgotten || is_own_copy) {
            self.warnings.push(Diagnostic::warning(
                "the file is no edit of the one that was written back, so the updates that it lacks stay",
                "to remove them, run `zonecast ctl write`, and edit that file below its first line",
            ));
        }
        self.metadata.is_unwritten = lacks_updates;
        if is_edited {
            self.metadata.bases.clear();
            if lacks_updates {
                let digest = self.save_base(file)?;
                self.metadata.bases.push(MergeBase { digest, mark });
            }
        }
        Ok(planned)
    }

    /// For a message: the sets in which `current` differs from the operator's own last file.
    pub(super) fn name_updated_sets(&self, current: &ZoneVersion) -> String {
        let base = self.metadata.bases.first().and_then(|&base| self.open_base(base).ok());
        let updated = base.map(|base| {
            sets_of(Changeset::between(&&*self.base_form(&base), &&*self.base_form(current)))
        });
        updated.map_or_else(|| "sets that cannot be named".into(), |sets| name_sets(&sets))
    }

    fn report_conflicts(&mut self, sets: &[SetName], is_forced: bool) -> Result<(), ZoneError> {
        if sets.is_empty() {
            return Ok(());
        }
        if !is_forced {
            let what = format!("conflict: the file and an update both changed {}", name_sets(sets));
            let advice =
                "make the file agree with `zonecast ctl dump`, or let it win with `reload --force`";
            return Err(ZoneError::refused(what, advice));
        }
        let what =
            format!("in a conflict, the file's records replace the updates to {}", name_sets(sets));
        self.warnings.push(Diagnostic::warning(what, "`zonecast ctl revert` takes that back"));
        Ok(())
    }

    fn base_with(&self, mark: Option<u64>) -> Option<MergeBase> {
        self.metadata.bases.iter().rfind(|base| base.mark == mark).copied()
    }

    fn open_base(&self, base: MergeBase) -> Result<ZoneVersion, ZoneError> {
        // The base that this very commit makes is not in the store yet.
        let current = self.current.filter(|_| !self.zone.stored.metadata.has_bases()).cloned();
        let mut new = current.into_iter().chain(self.new_bases.iter().map(Staged::version));
        let new = new.find(|it| it.tally().digest == base.digest);
        new.map_or_else(|| self.manager.open_merge_base(base), Ok)
    }

    /// The stored version as its source gave it, whatever this commit does to the derived sets.
    fn stored_source<'z>(&self, current: &'z ZoneVersion) -> Box<dyn ZoneRead + 'z> {
        self.manager.derived_sets(self.zone).remove_from(self.source_form(current))
    }

    /// A base may be a version that we served signed, before the zone was unsigned.
    pub(super) fn base_form<'z>(&self, base: &'z ZoneVersion) -> Box<dyn ZoneRead + 'z> {
        match self.keys {
            None if has_signed_soa(base) => without_addresses(
                Box::new(dnssec::without_dnssec(base)),
                self.has_alias_addresses(),
            ),
            _ => self.source_form(base),
        }
    }

    /// Gives the digest under which the store will keep `zone`.
    fn save_base(&mut self, zone: &dyn ZoneRead) -> Result<u128, ZoneError> {
        let staged = self.manager.store.stage_within(&zone, self.build)?;
        let digest = staged.version().tally().digest;
        self.new_bases.push(staged);
        Ok(digest)
    }
}

impl ZoneManager {
    /// Reports the merge bases that are unusable, and drops those that no zone names.
    pub(crate) fn check_bases(&self, bases: Vec<(u128, ZoneName)>) {
        let named: HashSet<_> = bases.iter().map(|(id, _)| *id).collect();
        if let Err(error) = self.store.retain_bases(|id| named.contains(&id)) {
            tracing::warn!("cannot remove unused merge bases: {error}");
        }
        for (digest, zone) in
            bases.into_iter().filter(|(_, apex)| self.metadata(apex).has_updates())
        {
            if let Err(error) = self.open_merge_base(MergeBase { digest, mark: None }) {
                tracing::error!(%zone, "{error}");
            }
        }
    }

    pub(crate) fn open_merge_base(&self, base: MergeBase) -> Result<ZoneVersion, ZoneError> {
        self.store.base(base.digest).map_err(|error| {
            ZoneError::refused(
                format!("the record of what the file held before its updates is unusable: {error}"),
                "save the updates with `zonecast ctl dump`; `reload --force` then serves the file as it is",
            )
        })
    }
}

/// The part of an undo that brings back what updates once had, or removes what they removed.
fn restored_updates(undo: &Changeset, updated: &Changeset) -> Changeset {
    fn identity(record: &Record) -> (&Name, Rtype, &[u8]) {
        (&record.owner, record.rtype, &record.rdata)
    }
    let [removed, added] = [&updated.removed, &updated.added]
        .map(|records| HashSet::<_>::from_iter(records.iter().map(identity)));
    let was_removed = |record: &&Record| removed.contains(&identity(record));
    let was_updated = |record: &&Record| was_removed(record) || added.contains(&identity(record));
    Changeset {
        removed: undo.removed.iter().filter(was_removed).cloned().collect(),
        added: undo.added.iter().filter(was_updated).cloned().collect(),
    }
}

/// The change that puts the updates into `file`, and the sets in which the file has its way instead.
/// A forced file has its way in every set that it defines.
fn reapply_updates(
    base: &dyn ZoneRead,
    served: &dyn ZoneRead,
    file: &dyn ZoneRead,
    is_forced: bool,
) -> (Changeset, Vec<SetName>) {
    let (mut updates, mut conflicts) = (Changeset::default(), Vec::new());
    for (owner, key) in sets_of(Changeset::between(&base, &served)) {
        let [old, ours, theirs] = [base, served, file].map(|zone| set(zone, &owner, key));
        if ours == theirs {
            continue;
        }
        let clashes = match ours.is_empty() {
            true => key == SetKey::data(Rtype::NS) && has_new_ds(&owner, base, file),
            false => {
                is_displaced(&owner, key, (!is_forced).then_some(base), file)
                    || has_lost_cut(&owner, key, base, file)
            }
        };
        if theirs != old || clashes || (is_forced && !theirs.is_empty()) {
            conflicts.push((owner, key));
        } else {
            updates.removed.extend(theirs);
            updates.added.extend(ours);
        }
    }
    (updates, conflicts)
}

/// Whether the file has a set, and one that `base` lacks, that cannot stand beside this one, since just one of the two
/// is a CNAME (RFC 1034 §3.6.2; RFC 4035 §2.5 has the exceptions).
fn is_displaced(
    owner: &Name,
    key: SetKey,
    base: Option<&dyn ZoneRead>,
    file: &dyn ZoneRead,
) -> bool {
    let displaces = |other: &SetKey| {
        let types = [key.rtype(), other.rtype()];
        (types[0] == Rtype::CNAME) != (types[1] == Rtype::CNAME)
            && !types.iter().any(|rtype| rtype.may_accompany_cname())
            && base.is_none_or(|base| set(file, owner, *other) != set(base, owner, *other))
    };
    file.node(owner).is_some_and(|node| node.view().rrsets().any(|set| displaces(&set.key)))
}

/// Whether this is a DS whose delegation the file has removed (RFC 4035 §2.4).
fn has_lost_cut(owner: &Name, key: SetKey, base: &dyn ZoneRead, file: &dyn ZoneRead) -> bool {
    let [old, new] = [base, file].map(|zone| set(zone, owner, SetKey::data(Rtype::NS)));
    key == SetKey::data(Rtype::DS) && !old.is_empty() && new.is_empty()
}

fn has_new_ds(owner: &Name, base: &dyn ZoneRead, file: &dyn ZoneRead) -> bool {
    let [old, new] = [base, file].map(|zone| set(zone, owner, SetKey::data(Rtype::DS)));
    !new.is_empty() && new != old
}

pub(crate) fn is_same_but_for_serial(a: &dyn ZoneRead, b: &dyn ZoneRead) -> bool {
    difference(a, b, 2).is_some_and(|change| match (&change.removed[..], &change.added[..]) {
        ([old], [new]) => new.rtype == Rtype::SOA && !serial::differ_otherwise(old, new),
        _ => change.is_empty(),
    })
}

impl ZoneManager {
    pub(crate) fn mark_of_zone_file(&self, zone: &LockedZone<'_>) -> Option<u64> {
        self.mark_of(&file_of(zone).ok()?)
    }
}
