//! Loads many files on all cores, with one sync for each batch of zones.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::mem::take;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};

use budget::Phase;
use diagnostic::Diagnostic;
use rayon::prelude::*;
use store::Loader;
use wire::ZoneName;
use zone::{Severity, ZoneRead};

use crate::builds::BuildTask;
use crate::commit::{Action, BatchMode, LockedZone};
use crate::error::ZoneError;
use crate::files::Rescan;
use crate::files::read::{FileContents, FoundZone, ZoneFile};
use crate::lock::BATCH_LEN;
use crate::manager::ZoneManager;
use crate::metadata::{ListedIn, ZoneMetadata};
use crate::proposal::{Cause, FileVersion};
use crate::report::{Outcome, Report, Verdict};

/// The zones of a batch stay locked until all are compiled. This much text takes some 20 ms.
const BATCH_BYTES: u64 = 1 << 20;
/// Loading this much text frees enough heap to be worth returning to the system.
const LARGE_FILE: u64 = 8 << 20;
/// Of more files than this, only those that fill a batch show their own progress.
const FEW_FILES: usize = 256;

/// Keeps, of the zones that a file holds, those that it may serve.
pub(crate) type Claim<'a> = dyn FnMut(&ZoneFile, &mut Vec<FoundZone>) + 'a;
type Batch<'a> = Vec<(&'a ZoneFile, FoundZone)>;

struct Load<'a> {
    manager: &'a ZoneManager,
    rescan: Rescan,
    /// At the start, zones go straight into packs, and are committed together at the end.
    loader: Option<Loader<'a>>,
    report: Report,
}

impl ZoneManager {
    /// Reads the files that are due, whose zones are known, and serves what they hold.
    pub(crate) fn load_files(&self, files: Vec<ZoneFile>, rescan: Rescan) -> Report {
        let (mut report, verified) = self.load_and_claim(files, rescan, &mut |_, _| {});
        report.append(self.load_verified_files(verified, rescan));
        report
    }

    /// The same for any files. It gives back those whose zones have a `verify-command`, unloaded.
    pub(crate) fn load_and_claim(
        &self,
        files: Vec<ZoneFile>,
        rescan: Rescan,
        claim: &mut Claim<'_>,
    ) -> (Report, Vec<ZoneFile>) {
        let known: usize = files.iter().map(|file| file.known.len()).sum();
        let due = files
            .into_par_iter()
            .filter_map(|mut file| Some((self.size_if_due(&mut file, rescan)?, file)));
        let mut due: Vec<_> = due.collect();
        self.list_bind_files(due.iter_mut().map(|(_, file)| file));
        let unchanged = known - due.iter().map(|(_, file)| file.known.len()).sum::<usize>();
        // A link may lead to another file now.
        self.registry.write().generation += u64::from(!due.is_empty());
        let verified =
            due.extract_if(.., |(_, file)| file.config.has_verify_command() && !file.is_open);
        let mut verified = Vec::from_iter(verified.map(|(_, file)| file));
        let mut claimed = Vec::new();
        let load = |loader| Load { manager: self, rescan, loader, report: Report::default() };
        // Storing and publishing a batch takes one core and a sync, so the next is prepared meanwhile.
        let mut idle = match rescan {
            Rescan::Start => vec![load(Some(self.store.loader()))],
            _ => vec![load(None), load(None)],
        };

        let all_files = self.environment.builds.begin_if(due.len() > 1, None, BuildTask::Load);
        let reading = all_files.step(Phase::Reading, Some(due.iter().map(|(len, _)| len).sum()));
        let read = |(len, file): &(u64, ZoneFile)| {
            if let Err(error) = all_files.ensure_not_interrupted() {
                return file.failed(
                    Diagnostic::error(error.to_string(), "").in_file(&file.path).into(),
                    None,
                );
            }
            let watched_len = Some(*len).filter(|&len| due.len() <= FEW_FILES || len > BATCH_BYTES);
            self.read(file, watched_len, &|bytes| reading.advance(bytes))
        };
        let mut report = Report { unchanged, ..Report::default() };
        thread::scope(|scope| {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let mut busy = VecDeque::new();
            let mut commit = |batch: Vec<_>, bytes: u64| {
                let mut load = idle
                    .pop()
                    .or_else(|| busy.pop_front().map(join))
                    .expect("a load is idle or busy");
                if batch.len() >= BATCH_LEN / 2 && bytes < LARGE_FILE {
                    busy.push_back(scope.spawn(move || {
                        load.commit(batch);
                        load
                    }));
                } else {
                    load.commit(batch);
                    idle.push(load);
                }
            };
            let Ok(()) = ::load::in_order(
                &due,
                |&(len, _)| len,
                read,
                |(len, file), contents| {
                    let len = contents.size().max(*len);
                    if bytes + len > BATCH_BYTES {
                        commit(take(&mut batch), take(&mut bytes));
                    }
                    match contents {
                        FileContents::Zones(mut found) => {
                            claim(file, &mut found);
                            if file.config.has_verify_command() {
                                // Even to record a failure would be to wait for a zone's command.
                                let waits = |it: &mut FoundZone| {
                                    it.revision.is_some() || file.known.contains(&it.apex)
                                };
                                let known =
                                    Vec::from_iter(found.extract_if(.., waits).map(|it| it.apex));
                                claimed.extend(known.iter().map(|apex| (apex.clone(), file)));
                                let file = ZoneFile { known, is_open: false, ..file.as_new() };
                                verified.extend(Some(file).filter(|it| !it.known.is_empty()));
                            }
                            batch.extend(found.into_iter().map(|found| (file, found)));
                        }
                        FileContents::Nameless(why) => report.push(Outcome::failed(None, why)),
                        FileContents::Skipped => report.push(Outcome {
                            verdict: Verdict::Skipped,
                            ..Outcome::failed(None, Diagnostic::skipped(&file.path))
                        }),
                    }
                    bytes += len;
                    if batch.len() >= BATCH_LEN || bytes >= BATCH_BYTES {
                        commit(take(&mut batch), take(&mut bytes));
                    }
                    Ok::<_, Infallible>(())
                },
            );
            commit(batch, bytes);
            idle.extend(busy.into_iter().map(join));
        });
        if due.iter().any(|&(len, _)| len >= LARGE_FILE) {
            sys::trim_heap();
        }
        idle.into_iter().for_each(|load| report.append(load.finish()));
        // Whoever loads such a zone later finds its file by its listing.
        claimed.retain(|(apex, file)| {
            let metadata = self.metadata(apex);
            metadata.listed_in != file.listed_in || metadata.provenance.removed_at.is_some()
        });
        let listed = self.commit_all(claimed, BatchMode::Serial, |zone, file| {
            let listed_in = listing_of(zone, file).ok_or(ZoneError::Unknown)?;
            Ok(zone.set_metadata(zone.stored.metadata.clone().listed(listed_in)))
        });
        let failures = listed.into_iter().filter_map(|(apex, it)| Some((apex, it.err()?)));
        failures.for_each(|(apex, error)| report.push(Outcome::failed(Some(&apex), error)));
        (report, verified)
    }

    /// Loads a file whose zones are known on the caller's thread, with one zone locked at a time.
    pub(super) fn load_alone(&self, mut file: ZoneFile, rescan: Rescan) -> Report {
        let Some(len) = self.size_if_due(&mut file, rescan) else {
            return Report { unchanged: file.known.len(), ..Report::default() };
        };
        let mut load = Load { manager: self, rescan, loader: None, report: Report::default() };
        if let FileContents::Zones(found) = self.read(&file, Some(len), &|_| {}) {
            found.into_iter().for_each(|it| load.commit_together(vec![(&file, it)], false));
        }
        load.finish()
    }

    /// Proposes what was read, unless the zone has got other settings or later content meanwhile.
    fn propose_file(
        &self,
        zone: &LockedZone<'_>,
        (file, found): (&ZoneFile, FoundZone),
        is_forced: bool,
    ) -> Action {
        let (FoundZone { revision, read, mark, previous_signer, .. }, last) =
            (found, &zone.stored.metadata.last_read);
        let is_outdated = match file.config.settings.is_secondary() {
            true => !zone.stored.takes_seed(),
            false if file.stamps_before == Some(last.stamps) => false,
            false => {
                let has_later_read =
                    || file.stamps_before.is_some() && !self.is_fresh(&read, &file.path);
                last.stamps != read.stamps
                    && read.stamps.is_some()
                    && (self.is_fresh(last, &file.path) || has_later_read())
            }
        };
        let Some(listed_in) = listing_of(zone, file).filter(|_| !is_outdated) else {
            return Action::Nothing;
        };
        match revision {
            Some(revision) => Action::propose(
                Cause::File(FileVersion { listed_in, read, mark, is_forced, previous_signer }),
                revision,
            ),
            None => Action::Nothing,
        }
    }
}

impl Load<'_> {
    /// Zones that are signed by a token go apart and off the pool, so that it can hold up no other.
    fn commit(&mut self, batch: Batch<'_>) {
        if self.manager.config().hsms.is_empty() {
            return self.commit_together(batch, true);
        }
        let mut by_token = BTreeMap::<_, Batch<'_>>::new();
        for (file, found) in batch {
            let tokens = self.manager.find_token_group(&found.apex, &file.config);
            by_token.entry(tokens).or_default().push((file, found));
        }
        by_token
            .into_iter()
            .for_each(|(token, batch)| self.commit_together(batch, token.is_none()));
    }

    fn commit_together(&mut self, batch: Batch<'_>, is_parallel: bool) {
        let (manager, is_forced) = (self.manager, self.rescan == Rescan::Forced);
        let mut notes = Vec::with_capacity(batch.len());
        let zones = Vec::from_iter(batch.into_iter().map(|(file, mut found)| {
            notes.push((file, found.revision.is_some(), take(&mut found.diagnostics)));
            (found.apex.clone(), (file, found))
        }));
        let mode = match &mut self.loader {
            Some(loader) if is_parallel => BatchMode::Bulk(loader),
            _ if is_parallel && zones.len() > 1 => BatchMode::Parallel,
            _ => BatchMode::Serial,
        };
        let results = manager
            .commit_all(zones, mode, |zone, it| Ok(manager.propose_file(zone, it, is_forced)));
        let mut failures = Vec::new();
        for ((apex, result), (file, was_read, mut diagnostics)) in results.into_iter().zip(notes) {
            let mut outcome = match result {
                Ok(_) if !was_read => Outcome::new(&apex, Verdict::Failed),
                result => Outcome::of(&apex, Verdict::Loaded, result),
            };
            let is_ok = outcome.verdict.is_ok();
            for diagnostic in outcome.diagnostics.iter_mut().filter(|_| !is_ok) {
                diagnostic.file.get_or_insert_with(|| file.path.display().to_string());
            }
            if !is_ok {
                outcome.serial = manager.content(&apex).ok().and_then(|version| version.serial());
                let error = diagnostics.iter().find(|found| found.severity == Severity::Error);
                failures.push((apex, (file, error.map(Diagnostic::one_line))));
            }
            outcome.diagnostics.append(&mut diagnostics);
            match outcome.verdict == Verdict::Unchanged && outcome.diagnostics.is_empty() {
                true => self.report.unchanged += 1,
                false => self.report.push(outcome),
            }
        }
        self.record_failures(failures);
    }

    /// Marks the zones stale whose text was bad. The metadata of each that failed still says where
    /// its file is, for a later `reload ZONE`; the zone is read again even if that is not stored.
    fn record_failures(&mut self, zones: Vec<(ZoneName, (&ZoneFile, Option<String>))>) {
        let manager = self.manager;
        let mode = self.loader.as_mut().map_or(BatchMode::Serial, BatchMode::Bulk);
        manager.commit_all(zones, mode, |zone, (file, error)| {
            let listed_in = listing_of(zone, file).ok_or(ZoneError::Unknown)?;
            error.into_iter().for_each(|error| manager.mark_stale(zone.apex(), error));
            let metadata = zone.stored.metadata.clone().listed(listed_in);
            Ok(zone.set_metadata(ZoneMetadata { last_read: file.failed_read(), ..metadata }))
        });
    }

    fn finish(mut self) -> Report {
        if let Some(Err(error)) = self.loader.map(Loader::finish) {
            for outcome in
                self.report.outcomes.iter_mut().filter(|it| it.verdict == Verdict::Loaded)
            {
                let Some(apex) = outcome.zone.take() else { continue };
                self.manager.registry.write().update(&apex, |zone| zone.signatures = None);
                self.manager.mark_stale(&apex, error.to_string());
                *outcome = Outcome::failed(Some(&apex), ZoneError::from(error.clone()));
            }
        }
        self.report
    }
}

/// Why the zone exists, unless `file` is no longer its file, or would now be read otherwise.
fn listing_of(zone: &LockedZone<'_>, file: &ZoneFile) -> Option<ListedIn> {
    let config = zone.config().ok()?;
    let is_same = Arc::ptr_eq(config, &file.config)
        || (config.file(zone.apex(), &file.listed_in).as_ref() == Some(&file.path)
            && config.read_hash(&file.path) == file.config.read_hash(&file.path));
    let listed_in =
        if config.is_configured() { &file.listed_in } else { &zone.stored.metadata.listed_in };
    is_same.then(|| listed_in.clone())
}

pub(super) fn join<T>(busy: ScopedJoinHandle<'_, T>) -> T {
    busy.join().unwrap_or_else(|panic| resume_unwind(panic))
}
