//! The one path that changes a zone, whatever the source of the change:
//! lock, authorize, plan (check, sign), gate, store, publish, and schedule what follows.
//!
//! Each zone prepares its change alone. Those of a batch then share one commit of the store, and
//! the store lets the batches of many threads share one sync.

mod alias;
mod catalog_check;
mod changes;
mod cut_file;
mod derive;
mod file_wins;
mod follow_up;
mod followers;
pub(crate) mod gate;
mod key_gate;
mod key_records;
mod key_steps;
pub(crate) mod merge;
mod offline_ksk;
pub(crate) mod plan;
pub(crate) mod serial;
mod served_ttl;
mod sign;
pub(crate) mod signature_expiry;
mod signing_failure;
pub(crate) mod signing_keys;
mod takeover;
mod verify_command;
mod views;
pub(crate) mod zonemd;

use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use budget::Phase;
use config::ZoneSettings;
use diagnostic::Diagnostic;
use rayon::prelude::*;
use snapshot::ZoneVersion;
use store::{BaseContent, Edit, HistoryOptions, Loader, Staged, Timers};
use wire::ZoneName;
use wire::{Rtype, Serial};
use zone::ZoneRead;

use crate::builds::{BuildTask, ListedBuild};
use crate::commit::follow_up::FollowUp;
use crate::commit::followers::Relations;
use crate::commit::plan::{Plan, Step};
use crate::error::{ZoneError, catch_panic};
use crate::lock::ZoneLock;
use crate::manager::ZoneManager;
use crate::metadata::{FileRead, NO_TIMERS, StoredZone, ZoneMetadata};
use crate::proposal::{Cause, Proposal, Revision, SigningOrder};
use crate::zone_config::ZoneConfig;

/// Thousands of everyday changes, so that a secondary which was away for long still gets an IXFR.
const DEFAULT_HISTORY_SIZE: u64 = 16 << 20;
/// The records of a smaller zone are not worth giving back to the system at once.
const LARGE_IMAGE_LEN: usize = 4 << 20;

/// Work on a zone of up to so many records ends before anybody could look at it.
const FEW_RECORDS: usize = 4096;

pub(crate) type CommitResult = Result<Committed, ZoneError>;

/// A zone as it stands, while nobody else can change it.
pub(crate) struct LockedZone<'a> {
    pub(crate) lock: ZoneLock<'a>,
    /// Absent if the zone is not in the registry.
    config: Option<Arc<ZoneConfig>>,
    pub(crate) stored: StoredZone,
}

/// All that can be done to a zone in the store.
pub(crate) enum Action {
    Nothing,
    NewVersion(Proposal),
    /// A new merge base in it is the current version.
    SetMetadata(ZoneMetadata),
    /// The same with the content of that base.
    SetMetadataAndBase(ZoneMetadata, Staged),
    /// Drops the content and the history, and keeps this.
    DeleteContent(ZoneMetadata),
    /// Brings back deleted content just as it was.
    Restore(ZoneVersion, ZoneMetadata),
    /// Leaves nothing of the zone.
    Forget,
}

#[derive(Debug, Default)]
pub(crate) struct Committed {
    /// The serial that is stored now.
    pub(crate) serial: Option<Serial>,
    pub(crate) changed: bool,
    pub(crate) warnings: Vec<Diagnostic>,
    /// The zones for which it has left work.
    pub(crate) followers: Vec<ZoneName>,
}

/// How the zones of a batch are prepared and stored.
pub(crate) enum BatchMode<'l, 's> {
    /// On the caller's thread, which a large compile cannot keep waiting.
    Serial,
    Parallel,
    /// At the start: in parallel and straight into packs, to be committed and published at the end.
    Bulk(&'l mut Loader<'s>),
}

/// A change that only the store can still refuse.
#[derive(Default)]
struct Prepared {
    /// Absent if the store has nothing to learn.
    edit: Option<Edit>,
    /// Those of the zone's layers, which must be in the same commit.
    layer_edits: Vec<Edit>,
    relations: Option<Box<Relations>>,
    committed: Committed,
    follow_up: Option<FollowUp>,
}

impl ZoneManager {
    /// Does what `decide` makes of the zone under its lock. It returns once that is synced and served.
    pub(crate) fn commit(
        &self,
        apex: &ZoneName,
        decide: impl FnOnce(&LockedZone<'_>) -> Result<Action, ZoneError> + Send,
    ) -> CommitResult {
        let mut committed = self.commit_locked(&self.lock_zone(apex)?, decide)?;
        if !committed.followers.is_empty() {
            self.derive_quick(take(&mut committed.followers));
        }
        Ok(committed)
    }

    pub(crate) fn commit_locked(
        &self,
        zone: &LockedZone<'_>,
        decide: impl FnOnce(&LockedZone<'_>) -> Result<Action, ZoneError> + Send,
    ) -> CommitResult {
        let batch = vec![(zone, decide)];
        self.commit_batch(batch, &mut BatchMode::Serial, &|zone, decide| decide(zone)).remove(0)
    }

    /// The version that `proposal` would lead to. Nothing is stored, and no command is asked.
    pub(crate) fn rehearse(
        &self,
        zone: &LockedZone<'_>,
        mut proposal: Proposal,
    ) -> Result<ZoneVersion, ZoneError> {
        authorize(zone, &proposal.cause)?;
        self.ensure_not_behind(zone, &proposal)?;
        let build = self.begin_build(zone, &proposal);
        Ok(catch_panic(|| self.plan(zone, &mut proposal, &build))?.0.next)
    }

    /// Commits many zones, a batch at a time. The results are in the order of `zones`.
    pub(crate) fn commit_all<T: Send>(
        &self,
        zones: Vec<(ZoneName, T)>,
        mut mode: BatchMode<'_, '_>,
        decide: impl Fn(&LockedZone<'_>, T) -> Result<Action, ZoneError> + Sync,
    ) -> Vec<(ZoneName, CommitResult)> {
        let mut results = Vec::with_capacity(zones.len());
        let zones = zones.into_iter().enumerate().map(|(at, (apex, item))| (apex, (at, item)));
        self.zone_locks.in_batches(zones, |batch| {
            let (mut locked, mut items) = (Vec::new(), Vec::new());
            for (lock, (at, item)) in batch {
                let apex = lock.apex.clone();
                match self.read_locked(lock) {
                    Ok(zone) => {
                        locked.push((at, apex, zone));
                        items.push(item);
                    }
                    Err(error) => results.push((at, apex, Err(error))),
                }
            }
            let batch = locked.iter().map(|(.., zone)| zone).zip(items).collect();
            let done = locked.iter().zip(self.commit_batch(batch, &mut mode, &decide));
            results.extend(done.map(|((at, apex, _), result)| (*at, apex.clone(), result)));
        });
        results.sort_by_key(|&(at, ..)| at);
        results.into_iter().map(|(_, apex, result)| (apex, result)).collect()
    }

    /// Stores `metadata`, and lets the caller go on with the zone's lock.
    pub(crate) fn set_metadata(
        &self,
        zone: &mut LockedZone<'_>,
        metadata: ZoneMetadata,
    ) -> Result<(), ZoneError> {
        self.commit_locked(zone, |zone| Ok(zone.set_metadata(metadata.clone())))?;
        zone.stored.metadata = metadata;
        Ok(())
    }

    pub(crate) fn lock_zone(&self, apex: &ZoneName) -> Result<LockedZone<'_>, ZoneError> {
        self.read_locked(self.zone_locks.lock(apex))
    }

    pub(crate) fn read_locked<'a>(&self, lock: ZoneLock<'a>) -> Result<LockedZone<'a>, ZoneError> {
        Ok(LockedZone {
            config: self.zone_config(&lock.apex),
            stored: self.stored(&lock.apex)?,
            lock,
        })
    }

    fn commit_batch<T: Send>(
        &self,
        batch: Vec<(&LockedZone<'_>, T)>,
        mode: &mut BatchMode<'_, '_>,
        decide: &(impl Fn(&LockedZone<'_>, T) -> Result<Action, ZoneError> + Sync),
    ) -> Vec<CommitResult> {
        let reverse_zones: Vec<_>;
        let (mut zones, len) = (Vec::from_iter(batch.iter().map(|&(zone, _)| zone)), batch.len());
        let prepare = |(zone, item)| self.prepare(zone, catch_panic(|| decide(zone, item))?);
        let mut prepared: Vec<_> = match mode {
            BatchMode::Serial => batch.into_iter().map(prepare).collect(),
            _ => batch.into_par_iter().map(prepare).collect(),
        };
        if let ([zone], [Ok(Prepared { relations: Some(relations), .. })], BatchMode::Serial) =
            (&zones[..], &mut prepared[..], &*mode)
        {
            let more: Vec<_>;
            (reverse_zones, more) =
                self.prepare_reverse_zones(zone.apex(), relations).into_iter().unzip();
            zones.extend(&reverse_zones);
            prepared.extend(more.into_iter().map(Ok));
        }
        let keys =
            prepared.iter().map(|it| Some(&it.as_ref().ok()?.follow_up.as_ref()?.keys.as_ref()?.0));
        let are_keys_stored = self.store_new_keys(&Vec::from_iter(keys));
        for ((zone, prepared), stored) in zones.iter().zip(&mut prepared).zip(are_keys_stored) {
            if let (Err(error), Ok(Prepared { follow_up: Some(it), .. })) = (stored, &*prepared) {
                self.record_signing_failure(zone.apex(), &error);
                *prepared = Err(self.fail(zone, &it.cause, error));
            }
        }
        let stored = self.store_batch(prepared.iter_mut().flatten(), mode);
        for (zone, prepared) in zones.iter().zip(&mut prepared).filter(|_| stored.is_ok()) {
            if let Ok(Prepared { relations: Some(relations), committed, .. }) = prepared {
                committed.followers = self.pass_on(zone, relations);
            }
        }
        if stored.is_ok() && !matches!(mode, BatchMode::Bulk(_)) {
            let is_new = |prepared: &Result<Prepared, _>| {
                prepared.as_ref().is_ok_and(|prepared| prepared.committed.changed)
            };
            let changed = zones.iter().zip(&prepared).filter(|(_, prepared)| is_new(prepared));
            self.publish(changed.map(|(zone, _)| zone.apex()));
        }
        let conclude = |(zone, prepared): (&LockedZone<'_>, Result<Prepared, ZoneError>)| {
            let Prepared { committed, follow_up, .. } = prepared?;
            match (&stored, follow_up) {
                (Ok(()), Some(follow_up)) => self.follow_up(zone, follow_up, committed.changed),
                (Ok(()), None) => {}
                (Err(error), Some(it)) => {
                    return Err(self.fail(zone, &it.cause, error.clone().into()));
                }
                (Err(error), None) => return Err(error.clone().into()),
            }
            Ok(committed)
        };
        let mut results = Vec::from_iter(zones.into_iter().zip(prepared).map(conclude));
        results.truncate(len);
        results
    }

    fn store_batch<'p>(
        &self,
        batch: impl Iterator<Item = &'p mut Prepared>,
        mode: &mut BatchMode<'_, '_>,
    ) -> Result<(), store::Error> {
        let mut edits = Vec::new();
        for Prepared { edit, layer_edits, .. } in batch {
            match (edit.take(), &mut *mode) {
                // A loader makes two commits of what it is given.
                (Some(edit), BatchMode::Bulk(loader)) if layer_edits.is_empty() => {
                    loader.add(edit)?
                }
                (edit, _) => edits.extend(edit.into_iter().chain(take(layer_edits))),
            }
        }
        if edits.is_empty() { Ok(()) } else { self.store.commit(edits) }
    }

    fn prepare(&self, zone: &LockedZone<'_>, action: Action) -> Result<Prepared, ZoneError> {
        let layer_edits = match &action {
            Action::SetMetadata(metadata) | Action::DeleteContent(metadata) => {
                zone.drop_layers(metadata)
            }
            Action::Forget => zone.drop_layers(&ZoneMetadata::default()),
            _ => Vec::new(),
        };
        let edit = match action {
            Action::NewVersion(proposal) => {
                let cause = proposal.cause.clone();
                authorize(zone, &cause)?;
                let prepared = catch_panic(|| self.prepare_version(zone, proposal));
                return prepared.map_err(|error| self.fail(zone, &cause, error));
            }
            Action::SetMetadata(metadata) => Some(zone.edit_metadata(&metadata, Vec::new())),
            Action::SetMetadataAndBase(metadata, base) => {
                Some(zone.edit_metadata(&metadata, vec![base]))
            }
            Action::DeleteContent(metadata) => {
                Some(zone.edit_metadata(&metadata, Vec::new()).clear().timers(NO_TIMERS))
            }
            Action::Restore(version, metadata) => {
                let why = HistoryOptions {
                    cause: "restore",
                    author: None,
                    history_size: 0,
                    time: self.unix_time(),
                };
                Some(
                    zone.edit_metadata(&metadata, Vec::new())
                        .replace(self.store.stage(&version)?, why),
                )
            }
            Action::Forget => Some(Edit::delete(zone.apex())),
            Action::Nothing => None,
        };
        let serial = zone.stored.version.as_ref().and_then(ZoneRead::serial);
        Ok(Prepared {
            edit,
            layer_edits,
            committed: Committed { serial, ..Committed::default() },
            ..Prepared::default()
        })
    }

    fn prepare_version(
        &self,
        zone: &LockedZone<'_>,
        mut proposal: Proposal,
    ) -> Result<Prepared, ZoneError> {
        self.ensure_not_behind(zone, &proposal)?;
        self.ensure_not_rejected(zone, &proposal)?;
        let build = self.begin_build(zone, &proposal);
        let checking = build.step(Phase::Checking, None);
        let planned = self.plan(zone, &mut proposal, &build);
        build.ensure_not_interrupted()?;
        let (plan, keys) = planned?;
        drop(checking);
        let is_whole = matches!(proposal.revision, Revision::Whole { .. });
        let catalog_changes =
            self.check_catalog_version(zone, &plan.next, plan.changes(is_whole))?;
        if let Some(reason) = self.reason_to_hold(zone, &plan, &proposal) {
            return Err(self.hold(zone, proposal, &plan, reason));
        }
        if let Some(reason) = self.run_verify_command(zone, &plan, &proposal)? {
            return Err(self.hold(zone, Proposal { is_rejected: true, ..proposal }, &plan, reason));
        }
        let is_renewal = proposal.is_renewal();
        let changes_aliases = plan.changes(false).is_none_or(|changes| {
            changes.iter().flat_map(|it| &it.added).any(|it| it.rtype == Rtype::ALIAS)
        });
        let signatures =
            self.survey_signatures(zone.apex(), &plan.next, &plan.metadata, plan.changes(false));
        let relations = self.relations(zone, &plan);
        let (
            Plan {
                step,
                next,
                mut metadata,
                new_bases,
                warnings,
                is_serial_unknown,
                views,
                derived,
                ..
            },
            settings,
        ) = (plan, zone.settings()?);
        // The store is about to make the new image resident, so its source must leave first.
        drop(proposal.revision);
        if is_whole && next.image().as_bytes().len() >= LARGE_IMAGE_LEN {
            sys::trim_heap();
        }

        let cause = proposal.cause;
        let timers = self.record_source(zone, &cause, &next, &mut metadata)?;
        let mut edit = zone.edit_metadata(&metadata, new_bases);
        if let Some(timers) = timers {
            edit = edit.timers(timers);
        }
        let history_size = settings.history_size.unwrap_or(DEFAULT_HISTORY_SIZE);
        let why = HistoryOptions {
            cause: cause.word(),
            author: proposal.author.as_deref(),
            history_size,
            time: self.unix_time(),
        };
        let mut layer_edits = zone.drop_layers(&metadata);
        let of_views = views.into_iter().map(|view| (view.layer, why));
        for (layer, why) in
            of_views.chain(derived.map(|it| (it, HistoryOptions { history_size: 0, ..why })))
        {
            layer_edits.extend(layer.into_edit(&self.store, why)?);
        }
        let changed = !matches!(step, Step::Stay);
        let edit = match step {
            Step::Stay => (metadata != zone.stored.metadata || timers.is_some()).then_some(edit),
            // An SOA that stays is listed as both removed and added, which is not exact.
            Step::Change(changes)
                if changes.iter().any(|c| c.removed.first() == c.added.first()) =>
            {
                Some(edit.change(changes, why))
            }
            Step::Change(changes) => {
                Some(edit.change(changes, why).with_versions(zone.version()?.clone(), next.clone()))
            }
            Step::Replace(staged) => Some(edit.replace(staged, why)),
        };
        let has_new_aliases = metadata.extras.aliases != zone.stored.metadata.extras.aliases
            || (!metadata.extras.aliases.is_empty() && changes_aliases);
        let follow_up = FollowUp {
            with_new_aliases: has_new_aliases.then(|| next.clone()),
            cause,
            is_whole,
            is_renewal,
            is_serial_unknown,
            metadata,
            signatures,
            catalog_changes,
            keys,
        };
        let committed =
            Committed { serial: next.serial(), changed, warnings, followers: Vec::new() };
        Ok(Prepared { edit, layer_edits, relations, committed, follow_up: Some(follow_up) })
    }

    /// Lists the work on a version, if that may go through a whole zone which is large.
    fn begin_build(&self, zone: &LockedZone<'_>, proposal: &Proposal) -> ListedBuild {
        let is_large = match &proposal.revision {
            Revision::Whole { content, .. } => !content.landmarks(FEW_RECORDS).is_empty(),
            _ => zone
                .stored
                .version
                .as_ref()
                .is_some_and(|it| it.tally().records > FEW_RECORDS as u64),
        };
        let task = match proposal.cause {
            Cause::File(_) => BuildTask::Load,
            Cause::Transfer(_) => BuildTask::Transfer,
            _ => BuildTask::Change,
        };
        self.environment.builds.begin_if(is_large, Some(zone.apex()), task)
    }

    /// A signer that is behind its secondaries must not work its way past their serial.
    fn ensure_not_behind(
        &self,
        zone: &LockedZone<'_>,
        proposal: &Proposal,
    ) -> Result<(), ZoneError> {
        use SigningOrder::{RenewSignatures, Resign, Resume};
        let is_allowed = matches!(proposal.cause, Cause::SetSerial)
            || matches!(
                proposal.revision,
                Revision::Signing(RenewSignatures | Resume | Resign { is_forced: true })
            );
        let reason = self.activity(zone.apex(), |it| Some(it.divergence()?.reason.clone()));
        reason.filter(|_| !is_allowed).map_or(Ok(()), |reason| Err(ZoneError::refused(reason, "")))
    }

    /// Notes where the version came from, and gives the refresh timers that go with it.
    fn record_source(
        &self,
        zone: &LockedZone<'_>,
        cause: &Cause,
        next: &ZoneVersion,
        metadata: &mut ZoneMetadata,
    ) -> Result<Option<Timers>, ZoneError> {
        let settings = zone.settings()?;
        let provenance = &mut metadata.provenance;
        (provenance.removed_at, provenance.deleted) = (None, None);
        provenance.is_ahead_of_file &= !cause.is_source();
        provenance.is_serial_unknown &= !matches!(cause, Cause::SetSerial);
        // The metadata outlives a damaged image.
        provenance.last_serial = metadata.is_altered.then(|| next.serial()).flatten();
        zone.config()?.record_privacy(metadata);
        if cause.is_source() || !settings.is_secondary() {
            metadata.record_primaries(settings);
        }
        Ok(match cause {
            Cause::Transfer(source) => {
                // Should the zone become a primary, its file must be read.
                metadata.last_read = FileRead::default();
                Some(source.timers)
            }
            Cause::File(file) => {
                metadata.provenance.is_file_unedited &=
                    file.read.stamps == metadata.last_read.stamps;
                (metadata.listed_in, metadata.last_read) =
                    (file.listed_in.clone(), file.read.clone());
                let path = settings
                    .is_secondary()
                    .then(|| zone.config().ok()?.file(zone.apex(), &file.listed_in));
                path.flatten().map(|path| self.start_timers_from_file(zone.apex(), &path, next))
            }
            _ => None,
        }
        .or(zone.stored.timers.filter(|_| !settings.is_secondary()).map(|_| NO_TIMERS)))
    }
}

/// Checks the change against the zone's role as it is now, which may differ from when it began.
fn authorize(zone: &LockedZone<'_>, cause: &Cause) -> Result<(), ZoneError> {
    let settings = zone.settings()?;
    Err(ZoneError::NotAllowed(match cause {
        Cause::Transfer(source) if !settings.primaries.contains(&source.primary) => {
            "the zone no longer has this primary"
        }
        Cause::File(_) if settings.is_secondary() && zone.stored.version.is_some() => {
            "the zone is a secondary, whose file is read only while it has no content"
        }
        Cause::Update | Cause::Alias | Cause::Derived if settings.is_secondary() => {
            "the zone is a secondary here; update its primary"
        }
        _ => return Ok(()),
    }))
}

impl LockedZone<'_> {
    pub(crate) fn apex(&self) -> &ZoneName {
        &self.lock.apex
    }

    pub(crate) fn config(&self) -> Result<&Arc<ZoneConfig>, ZoneError> {
        self.config.as_ref().ok_or(ZoneError::Unknown)
    }

    pub(crate) fn settings(&self) -> Result<&ZoneSettings, ZoneError> {
        Ok(&self.config()?.settings)
    }

    /// The content of a zone that is in the registry.
    pub(crate) fn version(&self) -> Result<&ZoneVersion, ZoneError> {
        self.config()?;
        self.stored.version.as_ref().ok_or_else(ZoneError::no_content)
    }

    pub(crate) fn set_metadata(&self, metadata: ZoneMetadata) -> Action {
        if metadata == self.stored.metadata {
            Action::Nothing
        } else {
            Action::SetMetadata(metadata)
        }
    }

    /// Deletes the layers that `metadata` no longer names.
    fn drop_layers(&self, metadata: &ZoneMetadata) -> Vec<Edit> {
        let is_gone = |layer: &ZoneName| metadata.layers(self.apex()).all(|it| it != *layer);
        self.stored
            .metadata
            .layers(self.apex())
            .filter(is_gone)
            .map(|it| Edit::delete(&it))
            .collect()
    }

    /// Stores `metadata`, and keeps just the merge bases that it names. A new one that is not among
    /// the `staged` is the current version.
    fn edit_metadata(&self, metadata: &ZoneMetadata, mut staged: Vec<Staged>) -> Edit {
        let is_only_copy = metadata.has_updates()
            || metadata.listed_in.api().is_some_and(|it| !it.kind.is_secondary());
        let mut edit = Edit::new(self.apex()).metadata(metadata.encode()).has_updates(is_only_copy);
        let [old, new] = [&self.stored.metadata, metadata]
            .map(|metadata| metadata.base_ids().collect::<Vec<_>>());
        for (at, &digest) in new.iter().enumerate() {
            if !old.contains(&digest) && !new[..at].contains(&digest) {
                let found = staged.iter().position(|zone| zone.version().tally().digest == digest);
                let content = found.map(|at| BaseContent::Staged(staged.swap_remove(at)));
                edit = edit.keep_base(digest, content.unwrap_or(BaseContent::Current));
            }
        }
        old.into_iter().filter(|digest| !new.contains(digest)).fold(edit, Edit::drop_base)
    }
}

impl Action {
    pub(crate) fn propose(cause: Cause, revision: Revision) -> Self {
        Self::NewVersion(Proposal::new(cause, revision))
    }
}

pub(crate) fn file_of(zone: &LockedZone<'_>) -> Result<PathBuf, ZoneError> {
    (zone.config()?.file(zone.apex(), &zone.stored.metadata.listed_in))
        .ok_or_else(|| ZoneError::refused("the zone has no `file` to write", ""))
}
