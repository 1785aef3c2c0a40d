//! The one way in for a new version, whatever its source: plan it, vet it, store it, serve it.

use std::sync::Arc;

use diagnostic::{Diagnostic, Diagnostics};
use image::ZoneImage;
use snapshot::ZoneVersion;
use store::{Edit, Staged, Why};
use wire::{Name, Serial};
use zone::{Changeset, Finding, Severity, Zone, ZoneRead};

use super::catalog::{self, Touched};
use super::note::{Home, Note, Reading};
use super::plan::{Plan, Step};
use super::roster::Group;
use super::signing::Order;
use super::trouble::{Held, Trouble};
use super::turns::Turn;
use super::{Event, Manager, Timers, unix_time};
use config::CatalogRole;

/// Thousands of everyday changes, so that a secondary which was away for long still gets an IXFR.
const DEFAULT_HISTORY_SIZE: u64 = 16 << 20;

/// The records of a smaller zone are not worth giving back to the system at once.
const LARGE_IMAGE_LEN: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    File,
    Transfer,
    Update,
    Rollback,
    SetSerial,
    /// A produced catalog follows its members.
    Catalog,
    Signer,
}

#[derive(Debug)]
pub struct Committed {
    /// The serial that is served now.
    pub serial: Serial,
    pub changed: bool,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CommitError {
    #[error("{0}")]
    Held(String),
    #[error("there is no such zone")]
    Unknown,
    /// The source's changes do not fit what is served, so it must give the whole zone.
    #[error("the change does not start from the version that is served")]
    Diverged,
    #[error("{}", .0.one_line())]
    Refused(Box<Diagnostic>),
    #[error("{0}")]
    Store(#[from] store::Error),
}

/// A zone as it stands, while nobody else can change it.
pub(super) struct Draft<'a> {
    turn: Turn<'a>,
    pub(super) group: Arc<Group>,
    pub(super) current: Option<ZoneVersion>,
    pub(super) note: Note,
}

pub(super) struct Proposal {
    pub(super) cause: Cause,
    pub(super) revision: Revision,
    pub(super) file: Option<FileFacts>,
    /// Whether it passes `max-shrink`.
    pub(super) is_approved: bool,
}

pub(super) enum Revision {
    /// `staged` is the same content, if that is in the state folder already.
    Whole {
        content: Box<dyn ZoneRead + Send>,
        staged: Option<Staged>,
    },
    Changes(Vec<Changeset>),
    Signing(Order),
}

/// What is known of the file that a proposal was read from.
#[derive(Clone)]
pub(super) struct FileFacts {
    pub(super) home: Home,
    pub(super) reading: Reading,
    /// Whether it wins over a rollback, and over updates that conflict with it.
    pub(super) is_forced: bool,
}

/// All that can be refused is behind it.
pub(super) struct Prepared {
    /// Absent if the store has nothing to learn.
    pub(super) edit: Option<Edit>,
    pub(super) sequel: Sequel,
}

/// What is left to do once the store has the edit.
pub(super) struct Sequel {
    cause: Cause,
    note: Note,
    touched: Option<Touched>,
    committed: Committed,
}

impl Manager {
    /// Runs `work` in the zone's turn. If the zone is a catalog, its members then follow.
    pub(super) fn with_draft<T>(
        &self,
        apex: &Name,
        work: impl FnOnce(&Draft<'_>) -> Result<T, CommitError>,
    ) -> Result<T, CommitError> {
        let result = work(&self.draft(apex)?);
        self.follow(apex).logged();
        result
    }

    pub(super) fn draft(&self, apex: &Name) -> Result<Draft<'_>, CommitError> {
        self.draft_in(self.turns.take(apex))
    }

    pub(super) fn draft_in<'a>(&self, turn: Turn<'a>) -> Result<Draft<'a>, CommitError> {
        let group = self.group(&turn.apex).ok_or(CommitError::Unknown)?;
        let entry = self.store.get(&turn.apex);
        let note = entry.as_ref().map(|entry| Note::decode(&entry.metadata)).unwrap_or_default();
        Ok(Draft { turn, group, note, current: entry.and_then(|entry| entry.version) })
    }

    /// Proposes a zone that no file's checks have seen.
    pub(super) fn checked(
        &self,
        draft: &Draft<'_>,
        zone: Zone,
        cause: Cause,
    ) -> Result<Proposal, CommitError> {
        match zone::check::zone(&zone).kept().iter().find(|found| found.severity == Severity::Error)
        {
            Some(error) => Err(self.fail(draft.apex(), cause, error.clone().into())),
            None => Ok(Proposal::new(cause, Revision::whole(zone))),
        }
    }

    pub(super) fn commit(
        &self,
        draft: &Draft<'_>,
        proposal: Proposal,
    ) -> Result<Committed, CommitError> {
        let cause = proposal.cause;
        let Prepared { edit, sequel } = self.prepare(draft, proposal)?;
        if let Some(edit) = edit {
            (self.store.commit(vec![edit]))
                .map_err(|error| self.fail(draft.apex(), cause, error.into()))?;
            self.publish([draft.apex()]);
        }
        Ok(self.conclude(draft, sequel))
    }

    /// The half of a commit before the store, which zones that share a sync do side by side.
    pub(super) fn prepare(
        &self,
        draft: &Draft<'_>,
        mut proposal: Proposal,
    ) -> Result<Prepared, CommitError> {
        let cause = proposal.cause;
        let is_whole = matches!(proposal.revision, Revision::Whole { .. });
        let (touched, plan) = (self.plan(draft, &mut proposal))
            .and_then(|plan| vet(draft, &plan).map(|()| plan))
            .and_then(|plan| Ok((catalog::check(self, draft, &plan, is_whole)?, plan)))
            .map_err(|error| self.fail(draft.apex(), cause, error))?;
        if let Some(reason) = shrinkage(draft, &plan, &proposal) {
            return Err(self.hold(draft, proposal, &plan, reason));
        }

        let Plan { step, next, mut note, warnings } = plan;
        let changed = !matches!(step, Step::Stay);
        // The store is about to make the new image resident, so its source must leave first.
        drop(proposal.revision);
        if is_whole && next.image().as_bytes().len() >= LARGE_IMAGE_LEN {
            sys::trim_heap();
        }
        if let Some(FileFacts { home, reading, .. }) = proposal.file {
            (note.home, note.reading) = (home, reading);
        }
        let settings = &draft.group.settings;
        let why = Why {
            cause: cause.word(),
            time: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            history_size: settings.history_size.unwrap_or(DEFAULT_HISTORY_SIZE),
        };
        let mut edit =
            Edit::new(draft.apex()).metadata(note.encode()).has_updates(note.has_updates());
        if cause == Cause::File && settings.is_secondary() {
            edit = edit.timers(seed_timers(&next));
        }
        let edit = match step {
            Step::Stay => (note != draft.note).then_some(edit),
            // An SOA that stays is listed as both removed and added, which is not exact.
            Step::Change(changes)
                if changes.iter().any(|c| c.removed.first() == c.added.first()) =>
            {
                Some(edit.change(changes, why))
            }
            Step::Change(changes) => {
                Some(edit.change(changes, why).foreseeing(draft.version()?.clone(), next.clone()))
            }
            Step::Replace(staged) => Some(edit.replace(staged, why)),
        };
        let serial = next.serial().expect("a planned version has an SOA");
        let committed = Committed { serial, changed, warnings };
        Ok(Prepared { edit, sequel: Sequel { cause, note, touched, committed } })
    }

    /// The half of a commit after the new version is stored and published.
    pub(super) fn conclude(&self, draft: &Draft<'_>, sequel: Sequel) -> Committed {
        let (apex, Sequel { cause, note, touched, committed }) = (draft.apex(), sequel);
        // A held change does not fit the version that a rollback brings.
        if cause.is_source() || (cause == Cause::Rollback && self.held_serial(apex).is_some()) {
            self.troubles.lock().remove(apex);
        }
        self.remove_bases(&draft.note.bases, &note.bases);
        if draft.group.settings.dnssec.is_some() || note.signing != draft.note.signing {
            self.watches.follow(apex, &note.signing, &draft.group.settings);
        }
        if note.is_unwritten {
            self.schedule_write(apex, &draft.group);
        }
        if let Some(touched) = touched {
            self.remember_touched(apex, touched);
        }
        if committed.changed {
            self.announce(&Event::Changed(apex.to_owned()));
        }
        committed
    }

    /// Marks the zone stale, if the version that failed is the one that it ought to serve.
    pub(super) fn fail(&self, apex: &Name, cause: Cause, error: CommitError) -> CommitError {
        if cause.is_source() && !matches!(error, CommitError::Diverged) {
            self.mark_stale(apex, error.to_string());
        }
        error
    }

    fn hold(
        &self,
        draft: &Draft<'_>,
        mut proposal: Proposal,
        plan: &Plan,
        reason: String,
    ) -> CommitError {
        // A parsed zone takes several times the memory of its image.
        if let Revision::Whole { content, .. } = &mut proposal.revision
            && let Ok(image) = ZoneImage::compile(&&**content)
        {
            *content = Box::new(image);
        }
        let held = Held { proposal, serial: plan.note.source_serial, reason: reason.clone() };
        self.troubles.lock().insert(draft.apex().to_owned(), Trouble::Held(Box::new(held)));
        CommitError::Held(reason)
    }
}

fn vet(draft: &Draft<'_>, plan: &Plan) -> Result<(), CommitError> {
    let size = plan.next.tally().bytes;
    // A zone that is over the limit already may still be mended a step at a time.
    let has_grown = draft.current.as_ref().is_none_or(|current| size > current.tally().bytes);
    match draft.group.settings.max_zone_size {
        Some(limit) if size > limit && has_grown => Err(CommitError::refused(
            format!("the zone would take {size} bytes, over its max-zone-size of {limit}"),
            "raise `max-zone-size`, or make the zone smaller",
        )),
        _ => Ok(()),
    }
}

/// Why `max-shrink` holds this version back, if it does.
fn shrinkage(draft: &Draft<'_>, plan: &Plan, proposal: &Proposal) -> Option<String> {
    let limit = draft.group.settings.max_shrink?;
    let fixed = draft.group.catalog(CatalogRole::Consumer).map_or(0, |_| catalog::FIXED_RECORDS);
    let [before, after] = [draft.current.as_ref()?, &plan.next]
        .map(|version| version.tally().records.saturating_sub(fixed));
    let is_too_much = limit.is_reached_by(before.checked_sub(after).filter(|&n| n > 0)?, before);
    (is_too_much && proposal.cause.is_source() && !proposal.is_approved).then(|| {
        format!("the new version has {after} of {before} records, and max-shrink is {limit}")
    })
}

/// A file that seeds a secondary is of unknown age, so the primary is asked at once.
fn seed_timers(version: &ZoneVersion) -> Timers {
    let expire = version.soa().and_then(|soa| Some(wire::Soa::parse(&soa.rdata)?.expire));
    Timers { refreshed_at: 0, expires_at: unix_time() + u64::from(expire.unwrap_or(0)) }
}

impl Cause {
    /// Whether the version comes from the zone's file or primary, and not from ourselves.
    pub(super) fn is_source(self) -> bool {
        matches!(self, Self::File | Self::Transfer)
    }

    /// As `history` shows it.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Transfer => "transfer",
            Self::Update => "update",
            Self::Rollback => "rollback",
            Self::SetSerial => "set-serial",
            Self::Catalog => "catalog",
            Self::Signer => "signer",
        }
    }
}

impl Draft<'_> {
    pub(super) fn apex(&self) -> &Name {
        &self.turn.apex
    }

    pub(super) fn version(&self) -> Result<&ZoneVersion, CommitError> {
        self.current.as_ref().ok_or_else(CommitError::no_content)
    }
}

impl Proposal {
    pub(super) fn new(cause: Cause, revision: Revision) -> Self {
        Self { cause, revision, file: None, is_approved: false }
    }
}

impl Revision {
    pub(super) fn whole(content: impl ZoneRead + Send + 'static) -> Self {
        Self::Whole { content: Box::new(content), staged: None }
    }
}

impl CommitError {
    pub(super) fn refused(what: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Refused(Box::new(Diagnostic::error(what, advice)))
    }

    pub(super) fn no_content() -> Self {
        Self::refused("the zone has no content yet", "`zonecast ctl zonestatus` says why")
    }
}

impl From<Finding> for CommitError {
    fn from(finding: Finding) -> Self {
        Self::refused(finding.message, finding.advice)
    }
}

impl From<CommitError> for Diagnostics {
    fn from(error: CommitError) -> Self {
        let advice = match error {
            CommitError::Refused(diagnostic) => return (*diagnostic).into(),
            CommitError::Held(_) => "if that is meant, run `zonecast ctl approve`",
            CommitError::Unknown => "`zonecast ctl reload` looks for new files in the sources",
            CommitError::Diverged | CommitError::Store(_) => "",
        };
        Diagnostic::error(error.to_string(), advice).into()
    }
}
