//! Loads many files on all cores, with one sync for each batch of zones.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs;

use diagnostic::Diagnostic;
use rayon::prelude::*;
use store::{Edit, Loader};
use wire::{Name, NameBuf};
use zone::Severity;

use super::commit::{Cause, CommitError, Draft, FileFacts, Prepared, Proposal, Sequel};
use super::note::Note;
use super::read::{Contents, Depth, Found, Job};
use super::turns::{BATCH_LEN, Turn};
use super::{Manager, Outcome, Report, Verdict};

/// A batch is committed once it stands for this much text, so that one large zone is freed
/// before the next is read.
const BATCH_BYTES: u64 = 8 << 20;

/// Decides what becomes of the zones of a file that may hold any.
pub(super) trait Claims {
    /// Keeps those that the file may serve.
    fn settle(&mut self, job: &Job, found: &mut Vec<Found>, report: &mut Report);
}

/// For jobs of zones that are on the roster already.
impl Claims for () {
    fn settle(&mut self, _: &Job, _: &mut Vec<Found>, _: &mut Report) {}
}

struct Load<'a> {
    manager: &'a Manager,
    depth: Depth,
    /// At the start, zones go straight into packs, and are committed together at the end.
    loader: Option<Loader<'a>>,
    report: Report,
}

/// One zone of a batch, ready for the store.
struct Pending<'a> {
    draft: Draft<'a>,
    edit: Option<Edit>,
    sequel: Result<Sequel, Outcome>,
    warnings: Vec<Diagnostic>,
}

impl Manager {
    pub(super) fn reload(&self, zones: Vec<NameBuf>, depth: Depth) -> Report {
        let (mut report, mut jobs, mut seen) = (Report::default(), Vec::new(), HashSet::new());
        for apex in zones.iter().filter(|&apex| seen.insert(apex)) {
            let Some(group) = self.group(apex) else {
                report.push(Outcome::failed(Some(apex), CommitError::Unknown));
                continue;
            };
            match Job::of(apex, &group, self.note(apex).unwrap_or_default().home) {
                Some(job) => jobs.push(job),
                None => report.unchanged += 1,
            }
        }
        report.append(self.load(jobs, depth, &mut ()));
        zones.iter().for_each(|apex| report.append(self.follow(apex)));
        report.logged()
    }

    /// Reads the files that are due, and serves what they hold.
    pub(super) fn load(&self, jobs: Vec<Job>, depth: Depth, claims: &mut dyn Claims) -> Report {
        let known: usize = jobs.iter().map(|job| job.known.len()).sum();
        let due: Vec<(Job, u64)> = (jobs.into_par_iter())
            .filter(|job| self.is_due(job, depth))
            .map(|job| {
                let len = fs::metadata(&job.path).map_or(0, |file| file.len());
                (job, len)
            })
            .collect();
        let unchanged = known - due.iter().map(|(job, _)| job.known.len()).sum::<usize>();
        let mut load = Load {
            manager: self,
            depth,
            loader: (depth == Depth::Start).then(|| self.store.loader()),
            report: Report { unchanged, ..Report::default() },
        };

        let (mut batch, mut bytes) = (Vec::new(), 0);
        let bar = (depth == Depth::Start && !due.is_empty())
            .then(|| load::progress("loading", Some(due.iter().map(|(_, len)| len).sum())));
        let advance = |bytes| bar.iter().for_each(|bar| bar.inc(bytes));
        let read = |(job, _): &(Job, u64)| self.read(job, &advance);
        let Ok(()) = load::in_order(
            &due,
            |&(_, len)| len,
            read,
            |(job, len), contents| {
                match contents {
                    Contents::Zones(mut found) => {
                        claims.settle(job, &mut found, &mut load.report);
                        batch.extend(found.into_iter().map(|found| (job, found)));
                    }
                    Contents::Nameless(why) => load.report.push(Outcome::failed(None, why)),
                    Contents::Skipped => load.report.push(Outcome {
                        verdict: Verdict::Skipped,
                        ..Outcome::failed(None, Diagnostic::skipped(&job.path))
                    }),
                }
                bytes += len;
                if batch.len() >= BATCH_LEN || bytes >= BATCH_BYTES {
                    load.commit(std::mem::take(&mut batch));
                    bytes = 0;
                }
                Ok::<_, Infallible>(())
            },
        );
        load.commit(batch);
        if due.iter().any(|&(_, len)| len >= BATCH_BYTES) {
            sys::trim_heap();
        }
        load.finish()
    }
}

impl<'a> Load<'a> {
    fn commit(&mut self, zones: Vec<(&Job, Found)>) {
        let manager = self.manager;
        manager.turns.in_batches(
            zones,
            |(_, found)| &found.apex,
            |batch| {
                let mut pending: Vec<_> = (batch.into_par_iter())
                    .filter_map(|(turn, (job, found))| self.prepare(turn, job, found))
                    .collect();
                if let Some(loader) = &mut self.loader {
                    // A base may be removed only after its zone's commit, which the loader puts off.
                    for zone in pending.iter_mut().filter(|zone| zone.draft.note.bases.is_empty()) {
                        // `finish` reports a failure again.
                        let _ = zone.edit.take().map(|edit| loader.add(edit));
                    }
                }
                let edits: Vec<_> =
                    pending.iter_mut().filter_map(|zone| zone.edit.take()).collect();
                let stored = if edits.is_empty() { Ok(()) } else { manager.store.commit(edits) };
                if self.loader.is_none() {
                    manager.publish(pending.iter().map(|zone| zone.draft.apex()));
                }
                for Pending { draft, sequel, mut warnings, .. } in pending {
                    let mut outcome = sequel.map_or_else(
                        |failure| failure,
                        |sequel| {
                            let result = match &stored {
                                Ok(()) => Ok(manager.conclude(&draft, sequel)),
                                Err(error) => Err(manager.fail(
                                    draft.apex(),
                                    Cause::File,
                                    error.clone().into(),
                                )),
                            };
                            Outcome::of(draft.apex(), Verdict::Loaded, result)
                        },
                    );
                    outcome.diagnostics.append(&mut warnings);
                    if outcome.verdict == Verdict::Unchanged && outcome.diagnostics.is_empty() {
                        self.report.unchanged += 1;
                    } else {
                        self.report.push(outcome);
                    }
                }
            },
        );
    }

    /// Gives nothing if somebody else has removed the zone since, or given it later content.
    fn prepare(&self, turn: Turn<'a>, job: &Job, found: Found) -> Option<Pending<'a>> {
        let Found { apex, revision, reading, mut diagnostics } = found;
        let draft = self.manager.draft_in(turn).ok()?;
        let held = &draft.note.reading;
        let is_overtaken = match draft.group.settings.is_secondary() {
            true => draft.current.is_some(),
            false => reading
                .stamps
                .is_some_and(|_| held.stamps != reading.stamps && held.is_fresh(&job.path)),
        };
        if is_overtaken {
            return None;
        }

        let home = job.home.clone();
        let unread =
            Note { home: home.clone(), reading: reading.as_failed(), ..draft.note.clone() };
        let prepared = match revision {
            Some(revision) => {
                let file =
                    Some(FileFacts { home, reading, is_forced: self.depth == Depth::Forced });
                let proposal = Proposal { file, ..Proposal::new(Cause::File, revision) };
                let prepared = self.manager.prepare(&draft, proposal);
                prepared.map_err(|error| refusal(&apex, job, error))
            }
            None => {
                let error = diagnostics.iter().find(|found| found.severity == Severity::Error);
                self.manager.mark_stale(&apex, error.map(Diagnostic::one_line).unwrap_or_default());
                let diagnostics = std::mem::take(&mut diagnostics);
                Err(Outcome { diagnostics, ..Outcome::new(&apex, Verdict::Failed) })
            }
        };
        let (edit, sequel) = match prepared {
            Ok(Prepared { edit, sequel }) => (edit, Ok(sequel)),
            // The note still says where the zone's file is, for a later `reload ZONE`.
            Err(mut failure) => {
                failure.serial = draft.current.as_ref().and_then(zone::ZoneRead::serial);
                (
                    (unread != draft.note).then(|| Edit::new(&apex).metadata(unread.encode())),
                    Err(failure),
                )
            }
        };
        Some(Pending { draft, edit, sequel, warnings: diagnostics })
    }

    fn finish(mut self) -> Report {
        if let Some(Err(error)) = self.loader.map(Loader::finish) {
            let loaded =
                self.report.outcomes.iter_mut().filter(|zone| zone.verdict == Verdict::Loaded);
            for outcome in loaded {
                let Some(apex) = outcome.zone.take() else { continue };
                let error = self.manager.fail(&apex, Cause::File, error.clone().into());
                *outcome = Outcome::failed(Some(&apex), error);
            }
        }
        self.report
    }
}

fn refusal(apex: &Name, job: &Job, error: CommitError) -> Outcome {
    let mut outcome = Outcome::of(apex, Verdict::Loaded, Err(error));
    for diagnostic in &mut outcome.diagnostics {
        diagnostic.file.get_or_insert_with(|| job.path.display().to_string());
    }
    outcome
}
