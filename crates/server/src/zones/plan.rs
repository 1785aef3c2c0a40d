//! From what is proposed to what would be served: the difference, its checks and its serial.
//!
//! Every whole version passes through `stage`, and every change through `extend`.

use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use store::Staged;
use wire::{Record, Rtype, Serial};
use zone::{Changeset, SetKey, Tally, ZoneRead};

use super::commit::{Cause, CommitError, Draft, Proposal, Revision};
use super::note::Note;
use super::signing::Pen;
use super::with_soa::WithSoa;
use super::{Manager, serial, unix_time};
use config::SerialPolicy;

/// A difference of up to an eighth of a zone is kept as a change, within these bounds. Below the
/// first, an IXFR is always worth having; above the second, the overlay would outweigh an image.
const CHANGE_RECORDS: (u64, u64) = (10_000, 200_000);

pub(super) struct Plan {
    pub(super) step: Step,
    pub(super) next: ZoneVersion,
    pub(super) note: Note,
    pub(super) warnings: Vec<Diagnostic>,
}

pub(super) enum Step {
    Stay,
    /// Each is exact, and has its two SOAs first.
    Change(Vec<Changeset>),
    Replace(Staged),
}

/// A plan in the making.
pub(super) struct Planner<'a> {
    pub(super) manager: &'a Manager,
    pub(super) draft: &'a Draft<'a>,
    pub(super) cause: Cause,
    /// Present if we sign the zone.
    pub(super) pen: Option<&'a Pen>,
    /// Whether the planned version has been signed whole.
    pub(super) is_signed: bool,
    pub(super) note: Note,
    pub(super) warnings: Vec<Diagnostic>,
}

impl Manager {
    pub(super) fn plan(
        &self,
        draft: &Draft<'_>,
        proposal: &mut Proposal,
    ) -> Result<Plan, CommitError> {
        let (cause, note) = (proposal.cause, draft.note.clone());
        let pen = self.pen_for(draft, &proposal.revision, cause)?;
        let mut planner = Planner {
            manager: self,
            draft,
            cause,
            note,
            pen: pen.as_ref(),
            is_signed: false,
            warnings: Vec::new(),
        };
        let is_forced = proposal.file.as_ref().is_some_and(|file| file.is_forced);
        let (step, next) = match &mut proposal.revision {
            Revision::Whole { content, staged } => {
                let (step, next) = planner.whole(&**content, staged.take(), is_forced)?;
                planner.sign(step, next, false)?
            }
            Revision::Changes(changes) => {
                let (step, next) = planner.changes(changes)?;
                planner.sign(step, next, false)?
            }
            Revision::Signing(order) => planner.obey(*order)?,
        };
        planner.verify(&step, &next)?;
        if !matches!(step, Step::Stay) {
            planner.account_for(&next)?;
        }
        Ok(Plan { step, next, note: planner.note, warnings: planner.warnings })
    }
}

impl Planner<'_> {
    fn whole(
        &mut self,
        content: &dyn ZoneRead,
        staged: Option<Staged>,
        is_forced: bool,
    ) -> Result<(Step, ZoneVersion), CommitError> {
        let Some(current) = &self.draft.current else {
            if self.note.has_updates() && !is_forced {
                return Err(CommitError::refused(
                    "the zone's image was damaged, and its file lacks its updates",
                    "restore a backup, or serve the file as it is with `reload --force`",
                ));
            }
            self.note = Note {
                home: self.note.home.clone(),
                signing: self.note.signing.clone(),
                ..Note::default()
            };
            return self.stage(content, staged);
        };
        let content = &*self.plain(content);
        if self.cause == Cause::File {
            if !is_forced && self.note.undone.is_some_and(|undone| undone == digest(content)) {
                return Ok((Step::Stay, current.clone()));
            }
            if !self.note.bases.is_empty() {
                return self.merge_with_updates(current, content, is_forced);
            }
            // Without updates, only a zone that was a secondary is ahead of its file.
            let was_ahead = std::mem::take(&mut self.note.is_unwritten);
            if was_ahead && !is_forced && content.serial() < self.note.source_serial {
                return Err(CommitError::refused(
                    "the file is older than the zone's last transfer",
                    "save `zonecast ctl dump` as the file, or serve it as it is with `reload --force`",
                ));
            }
        }
        let change = difference(&*self.plain(current), content, change_limit(current));
        match change {
            Some(change) => self.apply(current, [&change]),
            None => self.stage(content, staged),
        }
    }

    fn changes(&mut self, changes: &[Changeset]) -> Result<(Step, ZoneVersion), CommitError> {
        if self.cause != Cause::Transfer {
            return self.apply(self.draft.version()?, changes);
        }
        let start = changes.first().and_then(|first| first.removed.iter().find_map(serial::of));
        let follows = start == self.note.source_serial && self.note.undone.is_none();
        match &self.draft.current {
            Some(current) if follows => self.apply(current, changes),
            _ => Err(CommitError::Diverged),
        }
    }

    /// Compiles a whole version under its serial.
    fn stage(
        &mut self,
        content: &dyn ZoneRead,
        staged: Option<Staged>,
    ) -> Result<(Step, ZoneVersion), CommitError> {
        let offered = content.soa().ok_or_else(no_soa)?;
        let served = self.draft.current.as_ref().and_then(ZoneRead::serial);
        let soa = self.stamp(served, &offered, has_signed_soa(content), true)?;
        if let Some(pen) = self.pen {
            return self.sign_reusing(pen, &WithSoa::new(content, &soa));
        }
        let staged = match staged.filter(|_| soa == offered) {
            Some(staged) => staged,
            None if soa == offered => self.manager.store.stage(&content)?,
            None => self.manager.store.stage(&WithSoa::new(content, &soa))?,
        };
        let next = staged.version();
        Ok((Step::Replace(staged), next))
    }

    pub(super) fn apply<'c>(
        &mut self,
        current: &ZoneVersion,
        changes: impl IntoIterator<Item = &'c Changeset>,
    ) -> Result<(Step, ZoneVersion), CommitError> {
        let (mut version, mut made) = (current.clone(), Vec::new());
        for change in changes {
            if let Some(change) = self.extend(&version, change)? {
                version = version.into_applied(&change).map_err(|error| self.misfit(&error))?;
                made.push(change);
            }
        }
        Ok((if made.is_empty() { Step::Stay } else { Step::Change(made) }, version))
    }

    /// Makes `change` exact, puts it between the served SOA and the next, and checks it. Its own
    /// new SOA, if it has one, only offers a serial. Nothing comes of a change that does nothing.
    fn extend(
        &mut self,
        version: &ZoneVersion,
        change: &Changeset,
    ) -> Result<Option<Changeset>, CommitError> {
        let old_soa = version.soa().ok_or_else(no_soa)?;
        let is_soa = |record: &&Record| record.rtype == Rtype::SOA && record.owner == old_soa.owner;
        let others = |records: &[Record]| records.iter().filter(|r| !is_soa(r)).cloned().collect();
        let offered = change.added.iter().rfind(is_soa).unwrap_or(&old_soa);
        let rest = Changeset { removed: others(&change.removed), added: others(&change.added) };
        let rest = self.pen.map(|pen| pen.signer.own_part(version, &rest)).unwrap_or(rest);
        let mut exact = rest.exact(version).map_err(|error| self.misfit(&error))?;

        let signs_soa =
            |r: &Record| SetKey::of(r.rtype, &r.rdata) == SetKey::signatures(Rtype::SOA);
        let is_signed = exact.added.iter().any(signs_soa)
            || (has_signed_soa(version)
                && !(self.cause.is_source() && exact.removed.iter().any(signs_soa)));
        let differs = !exact.is_empty() || serial::differ_otherwise(&old_soa, offered);
        let soa = self.stamp(serial::of(&old_soa), offered, is_signed, differs)?;
        if exact.is_empty() && soa == old_soa {
            return Ok(None);
        }
        exact.removed.insert(0, old_soa);
        exact.added.insert(0, soa);
        zone::check::change(version, &exact)?;
        Ok(Some(exact))
    }

    /// Gives the `offered` SOA the serial to serve it under. `differs` tells whether anything
    /// but the serial changes.
    fn stamp(
        &mut self,
        served: Option<Serial>,
        offered: &Record,
        is_signed: bool,
        differs: bool,
    ) -> Result<Record, CommitError> {
        let settings = &self.draft.group.settings;
        let own = serial::of(offered).ok_or_else(no_soa)?;
        let is_signed_elsewhere = is_signed && self.pen.is_none();
        let is_managed = settings.serial.is_some_and(|policy| policy != SerialPolicy::File);
        if is_signed_elsewhere && (is_managed || !self.cause.is_source()) {
            return Err(signed_elsewhere(self.cause));
        }
        let policy = settings.serial_policy();
        let is_altered = self.note.is_altered || !self.cause.is_source();
        let follows_source = policy == SerialPolicy::File && !is_altered;
        let chosen = match served {
            _ if is_signed_elsewhere || follows_source || self.cause == Cause::SetSerial => own,
            Some(served) if self.cause == Cause::Rollback => {
                serial::choose(policy, Some(served), own.next(), unix_time())
            }
            Some(served) if !differs => {
                if own > served {
                    own
                } else {
                    served
                }
            }
            _ => serial::choose(policy, served, own, unix_time()),
        };
        if self.cause.is_source() {
            (self.note.source_serial, self.note.undone) = (Some(own), None);
        }
        self.note.is_altered = chosen != own || !self.cause.is_source();
        Ok(serial::set(offered, chosen))
    }

    /// Notes what follows from serving `next` in place of something else.
    fn account_for(&mut self, next: &ZoneVersion) -> Result<(), CommitError> {
        if let Some(before) = self.draft.current.as_ref().and_then(ZoneRead::serial)
            && let Some(after) = next.serial()
            && after.partial_cmp(&before).is_none_or(|order| order.is_le())
        {
            self.warnings.push(Diagnostic::warning(
                format!(
                    "serial {after} is not higher than {before}, so secondaries will not follow"
                ),
                r#"raise the serial with each change, or set serial = "increment""#,
            ));
        }
        match self.cause {
            Cause::Transfer => self.note.is_unwritten = true,
            Cause::Update => self.remember_update()?,
            Cause::Rollback => self.remember_rollback(next)?,
            Cause::File | Cause::SetSerial | Cause::Catalog | Cause::Signer => {}
        }
        Ok(())
    }

    fn misfit(&self, error: &zone::ChangeError) -> CommitError {
        match self.cause {
            Cause::Transfer => CommitError::Diverged,
            _ => CommitError::refused(error.to_string(), ""),
        }
    }
}

/// Refuses a commit of our own to a zone that is signed elsewhere.
pub(super) fn ensure_alterable(draft: &Draft<'_>, cause: Cause) -> Result<(), CommitError> {
    let is_signed_elsewhere =
        draft.group.settings.dnssec.is_none() && has_signed_soa(draft.version()?);
    if is_signed_elsewhere { Err(signed_elsewhere(cause)) } else { Ok(()) }
}

pub(super) fn change_limit(current: &ZoneVersion) -> usize {
    (current.tally().records / 8).clamp(CHANGE_RECORDS.0, CHANGE_RECORDS.1) as usize
}

/// What turns one version into another, unless more than `limit` records differ.
pub(super) fn difference(
    old: &dyn ZoneRead,
    new: &dyn ZoneRead,
    limit: usize,
) -> Option<Changeset> {
    Changeset::between_within(&old, &new, limit)
}

pub(super) fn digest(zone: &dyn ZoneRead) -> u128 {
    let (mut tally, mut nodes) = (Tally::default(), zone.nodes());
    while let Some(node) = nodes.next() {
        tally += Tally::of(node);
    }
    tally.digest
}

pub(super) fn has_signed_soa(zone: &dyn ZoneRead) -> bool {
    zone.node(zone.apex()).is_some_and(|apex| apex.view().signatures(Rtype::SOA).is_some())
}

fn no_soa() -> CommitError {
    CommitError::refused("the zone has no SOA record", "")
}

fn signed_elsewhere(cause: Cause) -> CommitError {
    let (what, advice) = match cause {
        Cause::File | Cause::Transfer => ("a managed serial", r#"set serial = "file""#),
        other => (other.word(), "make the change where the zone is signed"),
    };
    let why = "the zone is signed elsewhere, and a new serial would break the SOA's signature";
    CommitError::refused(format!("{what} is refused: {why}"), advice)
}
