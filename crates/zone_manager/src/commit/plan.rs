//! From what is proposed to what would be served: the difference, its checks and its serial.
//!
//! Every whole version passes through `stage`, and every change through `extend`.

use std::collections::HashSet;

use budget::{Budget, Build};
use config::ZoneSettings;
use diagnostic::Diagnostic;
use image::ZoneImage;
use snapshot::{SMALL_ZONE_LEN, ZoneVersion};
use store::Staged;
use wire::{Name, NameBuf, Record, Rtype, Serial};
use zone::{Changeset, NodeChange, SetKey, Tally, ZoneRead};

use crate::alias::without_addresses;
use crate::commit::patched::Patched;
use crate::commit::signing_keys::{SigningKeys, ZoneKeys};
use crate::commit::zonemd::{ZonemdOwner, name_served_zonemd};
use crate::commit::{LockedZone, serial};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::ZoneMetadata;
use crate::proposal::{Cause, FileVersion, Proposal, Revision, SigningOrder};
use crate::registry::keys::KeySummary;

/// A difference of up to an eighth of a zone is kept as a change, within these bounds. Below the
/// first, an IXFR is always worth having; above the second, the overlay would outweigh an image.
const CHANGE_RECORDS: (u64, u64) = (10_000, 200_000);
/// Such a difference cannot be spilled, so it may take only one part in so many of the budget.
const CHANGE_BUDGET_SHARE: u64 = 8;
/// The steps of an IXFR are kept apart while they rewrite no more records than this for each that
/// they change, and this many besides. The rest of them become one step.
const REWRITES_PER_RECORD: usize = 16;
const FREE_REWRITES: usize = 4096;

pub(super) struct Plan {
    pub(super) step: Step,
    pub(super) next: ZoneVersion,
    pub(super) metadata: ZoneMetadata,
    /// The content of the merge bases that are new in `metadata`, unless it is the served version.
    pub(super) new_bases: Vec<Staged>,
    pub(super) warnings: Vec<Diagnostic>,
    /// Why the source's version looks like a slip, and should wait for `approve`.
    pub(super) doubt: Option<String>,
    pub(super) is_serial_unknown: bool,
    pub(super) is_signing_order: bool,
}

/// The keys of a planned version, and a new summary of them if the last one no longer holds.
pub(super) type KeyFollowUp = (ZoneKeys, Option<KeySummary>);

pub(super) enum Step {
    Stay,
    /// Each is exact, and has its two SOAs first.
    Change(Vec<Changeset>),
    Replace(Staged),
}

/// A step, and the version that it leads to.
pub(super) type Planned = Result<(Step, ZoneVersion), ZoneError>;

pub(super) struct Planner<'a> {
    pub(super) manager: &'a ZoneManager,
    pub(super) zone: &'a LockedZone<'a>,
    pub(super) settings: &'a ZoneSettings,
    pub(super) current: Option<&'a ZoneVersion>,
    pub(super) cause: &'a Cause,
    pub(super) build: &'a Build,
    /// Present if we sign the zone.
    pub(super) keys: Option<&'a SigningKeys>,
    pub(super) serial_to_exceed: Option<Serial>,
    pub(super) zonemd: ZonemdOwner,
    /// Whether the planned version has been signed whole.
    pub(super) is_signed: bool,
    pub(super) metadata: ZoneMetadata,
    pub(super) new_bases: Vec<Staged>,
    pub(super) warnings: Vec<Diagnostic>,
    pub(super) doubt: Option<String>,
    pub(super) is_serial_unknown: bool,
    /// The names that have an ALIAS in the served version, or may have one in the next.
    pub(super) aliases: HashSet<NameBuf>,
}

impl ZoneManager {
    pub(super) fn plan(
        &self,
        zone: &LockedZone<'_>,
        proposal: &mut Proposal,
        build: &Build,
    ) -> Result<(Plan, Option<Box<KeyFollowUp>>), ZoneError> {
        let Proposal { cause, revision, annotations, .. } = proposal;
        let keys = self.zone_keys(zone, revision, cause)?;
        let signing = keys.as_ref().and_then(|it| it.signing.as_ref());
        let mut planner = Planner {
            manager: self,
            zone,
            settings: zone.settings()?,
            current: zone.stored.version.as_ref(),
            cause,
            build,
            keys: signing,
            zonemd: ZonemdOwner::of(zone, cause, revision, signing.is_some())?,
            serial_to_exceed: keys.as_ref().and_then(|it| it.serial_to_exceed),
            is_signed: false,
            metadata: zone.stored.metadata.clone(),
            new_bases: Vec::new(),
            warnings: Vec::new(),
            doubt: None,
            is_serial_unknown: false,
            aliases: zone.stored.metadata.extras.aliases.iter().cloned().collect(),
        };
        let (step, next) = match revision {
            Revision::Whole { content, staged } => {
                planner.check_source_zonemd(&**content)?;
                planner.find_aliases_in(&**content);
                let (step, next) = planner.whole(&**content, staged.take())?;
                let (step, next) = planner.place_zonemd(step, next)?;
                planner.sign(step, next, false)?
            }
            Revision::Changes(changes) => {
                let (step, next) = planner.changes(changes)?;
                planner.protect_file(&step, &next)?;
                planner.check_source_zonemd(&next)?;
                let (step, next) = planner.place_zonemd(step, next)?;
                planner.sign(step, next, false)?
            }
            Revision::Signing(_) if keys.is_some() && planner.keys.is_none() => planner.unsign()?,
            Revision::Signing(order) => planner.carry_out(*order)?,
        };
        let (step, next) = planner.renew_zonemd(step, next)?;
        planner.gate(&step, &next)?;
        planner.list_aliases(&step, &next)?;
        if let Some(annotations) = annotations {
            planner.metadata.extras.annotations.clone_from(annotations);
        }
        if !matches!(step, Step::Stay) {
            planner.record_change(&next)?;
        }
        // The watched servers have shown the serial.
        planner.metadata.provenance.is_serial_unknown &=
            !matches!(revision, Revision::Signing(SigningOrder::Resume));
        let Planner { metadata, new_bases, warnings, doubt, is_serial_unknown, .. } = planner;
        let is_signing_order = matches!(revision, Revision::Signing(_));
        let mut plan = Plan {
            step,
            next,
            metadata,
            new_bases,
            warnings,
            doubt,
            is_serial_unknown,
            is_signing_order,
        };
        let Some((mut keys, table)) = keys.zip(zone.settings()?.dnssec.as_ref()) else {
            return Ok((plan, None));
        };
        let summary = keys.pass_gate(zone, table, &mut plan)?;
        Ok((plan, Some(Box::new((keys, summary)))))
    }
}

impl Plan {
    /// What changes, unless the version must be taken as a whole.
    pub(super) fn changes(&self, is_whole: bool) -> Option<&[Changeset]> {
        match &self.step {
            Step::Stay if !is_whole => Some(&[]),
            Step::Change(changes) if !is_whole => Some(changes),
            _ => None,
        }
    }
}

impl Planner<'_> {
    fn whole(&mut self, content: &dyn ZoneRead, staged: Option<Staged>) -> Planned {
        let Some(current) = self.current else { return self.first_version(content, staged) };
        if matches!(self.cause, Cause::Transfer(_))
            && self.zone.stored.has_other_source(self.settings)
        {
            self.leave_old_source(current);
        }
        let staged = staged.filter(|_| !self.replaces_zonemd(content));
        let content = &*self.source_form(content);
        if let Cause::File(file) = self.cause {
            if self.keeps_rollback(file, content) {
                return Ok((Step::Stay, current.clone()));
            }
            // Only a zone that was a secondary is ahead of its file other than by updates.
            let was_ahead = match self.metadata.has_bases() {
                true => self.metadata.provenance.is_ahead_of_file,
                false => std::mem::take(&mut self.metadata.is_unwritten),
            };
            if was_ahead && !file.is_forced && content.serial() < self.metadata.source_serial {
                return Err(ZoneError::refused(
                    "the file is older than the zone's last transfer",
                    "save `zonecast ctl dump` as the file, or serve it as it is with `reload --force`",
                ));
            }
            if self.metadata.has_bases() {
                return self.merge_with_updates(current, content, file);
            }
            self.compare_with_served(current, content);
        }
        self.change_or_stage(current, content, staged)
    }

    fn first_version(&mut self, content: &dyn ZoneRead, staged: Option<Staged>) -> Planned {
        let is_from_file = matches!(self.cause, Cause::File(_));
        if self.metadata.has_updates() && is_from_file && !self.is_forced() {
            return Err(ZoneError::refused(
                "the zone's image was damaged, and its file lacks its updates",
                "restore a backup, or serve the file as it is with `reload --force`",
            ));
        }
        let (last_serial, is_altered) = self.serial_before_first_version(content);
        let ZoneMetadata { listed_in, signing, mut provenance, extras, .. } =
            std::mem::take(&mut self.metadata);
        if provenance.deleted.as_ref().is_some_and(|deleted| deleted.1.has_updates()) {
            let what = "this replaces a deleted zone of the same name, and the updates that its file lacked";
            self.warnings.push(Diagnostic::warning(what, ""));
        }
        (provenance.last_serial, provenance.is_local) = (last_serial, false);
        self.metadata = ZoneMetadata {
            listed_in,
            signing,
            provenance,
            extras,
            is_altered,
            ..ZoneMetadata::default()
        };
        self.stage(content, staged)
    }

    /// A zone that has a new role or new primaries starts afresh under their serial.
    fn leave_old_source(&mut self, current: &ZoneVersion) {
        let serial = current.serial().map(|serial| serial.to_string()).unwrap_or_default();
        let mut what = format!("the new primary's zone replaces serial {serial} whole");
        if self.metadata.has_bases() {
            what += &format!(", and drops the updates to {}", self.name_updated_sets(current));
        }
        self.warnings.push(Diagnostic::warning(what, "`zonecast ctl history` still lists it"));
        (self.metadata.is_altered, self.metadata.bases) = (false, Vec::new());
        self.metadata.provenance.is_local = false;
        if self.metadata.provenance.primaries.is_empty() {
            self.metadata.provenance.serial_as_primary = current.serial();
        }
    }

    /// A rollback holds until the file gives other records.
    fn keeps_rollback(&self, file: &FileVersion, content: &dyn ZoneRead) -> bool {
        let is_same_file =
            || file.read.stamps.is_some() && file.read.stamps == self.metadata.last_read.stamps;
        !file.is_forced
            && self.metadata.undone.is_some_and(|it| is_same_file() || it == digest(content))
    }

    /// Plans a whole version as a change if that is small enough, so that secondaries get an IXFR.
    pub(super) fn change_or_stage(
        &mut self,
        current: &ZoneVersion,
        content: &dyn ZoneRead,
        staged: Option<Staged>,
    ) -> Planned {
        let change = difference(&*self.source_form(current), content, change_limit(current));
        match change {
            Some(change)
                if self.keys.is_none()
                    && is_tiny(current, &change)
                    && !self.has_alias_addresses()
                    && !self.replaces_zonemd(current) =>
            {
                self.recompile(current, content, change)
            }
            Some(mut change) => {
                if self.keys.is_none() && self.replaces_zonemd(current) {
                    name_served_zonemd(current, &mut change);
                }
                self.apply(current, &[change])
            }
            None => self.stage(content, staged),
        }
    }

    /// Applying a change would compile so small a zone anyway, and `content` is checked already.
    fn recompile(
        &mut self,
        current: &ZoneVersion,
        content: &dyn ZoneRead,
        mut change: Changeset,
    ) -> Planned {
        let (old_soa, offered) = current.soa().zip(content.soa()).ok_or_else(no_soa)?;
        for records in [&mut change.removed, &mut change.added] {
            records.retain(|record| record.rtype != Rtype::SOA);
        }
        let differs = !change.is_empty() || serial::differ_otherwise(&old_soa, &offered);
        let is_signed = has_signed_soa(content);
        let soa = self.choose_soa(serial::of(&old_soa), &offered, is_signed, differs)?;
        if change.is_empty() && soa == old_soa {
            return Ok((Step::Stay, current.clone()));
        }
        let next = match soa == offered {
            true => ZoneImage::compile(&content),
            false => ZoneImage::compile(&Patched::with_soa(content, &soa)),
        };
        let next = next.map_err(|error| ZoneError::refused(error.to_string(), ""))?;
        change.removed.insert(0, old_soa);
        change.added.insert(0, soa);
        Ok((Step::Change(vec![change]), next.into()))
    }

    fn changes(&mut self, changes: &[Changeset]) -> Planned {
        if !matches!(self.cause, Cause::Transfer(_)) {
            return self.apply(self.zone.version()?, changes);
        }
        let start = changes.first().and_then(|first| first.removed.iter().find_map(serial::of));
        let follows = start == self.metadata.source_serial
            && self.metadata.undone.is_none()
            && !self.zone.stored.has_other_source(self.settings);
        match self.current {
            Some(current) if follows => self.apply(current, changes),
            _ => Err(ZoneError::Diverged),
        }
    }

    /// Compiles a whole version under its serial.
    fn stage(&mut self, content: &dyn ZoneRead, staged: Option<Staged>) -> Planned {
        let staged = staged.filter(|_| !self.owns_zonemd() && !self.has_alias_addresses());
        let content = &*self.with_alias_addresses(content)?;
        let content = &*self.with_own_zonemd(content);
        let offered = content.soa().ok_or_else(no_soa)?;
        let served =
            self.current.and_then(ZoneRead::serial).or(self.metadata.provenance.last_serial);
        let soa = self.choose_soa(served, &offered, has_signed_soa(content), true)?;
        if let Some(keys) = self.keys {
            return self.sign_reusing(keys, &Patched::with_soa(content, &soa));
        }
        let staged = match staged.filter(|_| soa == offered) {
            Some(staged) => staged,
            None if soa == offered => self.manager.store.stage_within(&content, self.build)?,
            None => {
                self.manager.store.stage_within(&Patched::with_soa(content, &soa), self.build)?
            }
        };
        Ok((Step::Replace(staged.clone()), staged.version()))
    }

    fn apply(&mut self, current: &ZoneVersion, mut changes: &[Changeset]) -> Planned {
        let (mut version, mut made, mut credit) = (current.clone(), Vec::new(), FREE_REWRITES);
        while let Some(first) = changes.split_off_first() {
            let mut change = self.without_own_records(&version, first)?;
            let mut offered = offered_soa(first, &version);
            // Each step rewrites its names whole, which is quadratic for one set that keeps growing.
            if credit == 0 && self.can_join(first) {
                let joined = changes.iter().take_while(|later| self.can_join(later)).count();
                let mut steps = vec![change];
                for later in changes.split_off(..joined).unwrap_or_default() {
                    steps.push(self.without_own_records(&version, later)?);
                    offered = offered_soa(later, &version).or(offered);
                }
                change =
                    Changeset::joined(&version, &steps).map_err(|error| self.mismatch(error))?;
            }
            if let Some((change, names)) = self.extend(&version, &change, offered)? {
                let rewritten = names.iter().map(|(old, _)| old.view().records().count()).sum();
                credit = (credit + REWRITES_PER_RECORD * change.record_count())
                    .saturating_sub(rewritten);
                version = version.into_replaced(&names).map_err(|error| self.mismatch(error))?;
                made.push(change);
            }
        }
        Ok((if made.is_empty() { Step::Stay } else { Step::Change(made) }, version))
    }

    /// What our signer keeps of a change to the key sets or the ZONEMD depends on the step before.
    fn can_join(&self, change: &Changeset) -> bool {
        let is_shared = |it: &Record| {
            matches!(it.rtype, Rtype::DNSKEY | Rtype::CDS | Rtype::CDNSKEY | Rtype::ZONEMD)
        };
        self.keys.is_none() || !change.removed.iter().chain(&change.added).any(is_shared)
    }

    /// `change` without the SOA, and without what our signer and our ZONEMD put in its place.
    fn without_own_records(
        &mut self,
        version: &ZoneVersion,
        change: &Changeset,
    ) -> Result<Changeset, ZoneError> {
        let others =
            |records: &[Record]| records.iter().filter(|r| !is_soa(r, version)).cloned().collect();
        let mut rest = Changeset { removed: others(&change.removed), added: others(&change.added) };
        self.leave_out_zonemd(&mut rest)?;
        self.follow_aliases(version, &mut rest)?;
        Ok(self.keys.map(|keys| keys.signer.without_signer_records(version, &rest)).unwrap_or(rest))
    }

    /// Makes `change` exact, puts it between the served SOA and the next, and checks it. The
    /// source's new SOA, if it has one, only offers a serial. Nothing comes of a change that does nothing.
    fn extend(
        &mut self,
        version: &ZoneVersion,
        change: &Changeset,
        offered: Option<&Record>,
    ) -> Result<Option<(Changeset, Vec<NodeChange>)>, ZoneError> {
        let old_soa = version.soa().ok_or_else(no_soa)?;
        let offered = offered.unwrap_or(&old_soa);
        let mut names = change.replacements(version).map_err(|error| self.mismatch(error))?;
        let mut exact = Changeset::of(&names);

        let signs_soa =
            |r: &Record| SetKey::of(r.rtype, &r.rdata) == SetKey::signatures(Rtype::SOA);
        let is_signed = exact.added.iter().any(signs_soa)
            || (has_signed_soa(version)
                && !(self.cause.is_source() && exact.removed.iter().any(signs_soa)));
        let differs = !exact.is_empty() || serial::differ_otherwise(&old_soa, offered);
        let soa = self.choose_soa(serial::of(&old_soa), offered, is_signed, differs)?;
        if exact.is_empty() && soa == old_soa {
            return Ok(None);
        }
        exact.removed.insert(0, old_soa);
        exact.added.insert(0, soa);
        // Only the apex has to be worked out again, with its SOA.
        let is_apex = |owner: &Name| owner == version.apex();
        let at_apex = |records: &[Record]| {
            records.iter().take_while(|record| is_apex(&record.owner)).cloned().collect()
        };
        let apex = Changeset { removed: at_apex(&exact.removed), added: at_apex(&exact.added) };
        names.retain(|(old, new)| {
            !old.view().is_identical(new.view()) && !is_apex(old.view().owner)
        });
        names.splice(..0, apex.replacements(version)?);
        debug_assert!(exact.replacements(version).is_ok_and(|again| again == names));
        zone::check::replaced(version, &names)?;
        Ok(Some((exact, names)))
    }

    /// `zone` as its source would give it: without what our signer makes or a ZONEMD that we
    /// generate or the addresses of an ALIAS, and with a placeholder for a ZONEMD that we compute.
    pub(super) fn source_form<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        without_addresses(self.without_signing(zone), self.has_alias_addresses())
    }

    fn without_signing<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        match (self.keys, self.replaces_zonemd(zone).then(|| zone.node(zone.apex())).flatten()) {
            (Some(keys), _) if self.owns_zonemd() => {
                Box::new(keys.signer.unsigned(zone).without_zonemd())
            }
            (Some(keys), _) => Box::new(keys.signer.unsigned(zone)),
            (None, _) if self.owns_zonemd() => {
                Box::new(Patched::with_apex_set(zone, Rtype::ZONEMD, &[]))
            }
            (None, Some(apex)) => {
                let placeholders = dnssec::zonemd::placeholders(apex.view());
                Box::new(Patched::with_apex_set(zone, Rtype::ZONEMD, &placeholders))
            }
            (None, None) => Box::new(zone),
        }
    }

    /// Plans a finished version, as a change if that is small enough.
    pub(super) fn install(&self, zone: &dyn ZoneRead) -> Planned {
        if let Some(current) = self.current
            && let Some(change) = difference(current, zone, change_limit(current))
        {
            return as_step(current, change, zone.soa());
        }
        let staged = self.manager.store.stage_within(&zone, self.build)?;
        Ok((Step::Replace(staged.clone()), staged.version()))
    }

    /// Notes what follows from serving `next` in place of something else.
    fn record_change(&mut self, next: &ZoneVersion) -> Result<(), ZoneError> {
        self.report_serial(next);
        match self.cause {
            Cause::Transfer(_) => self.metadata.is_unwritten = true,
            // A zone of the API has no file that could lack the change.
            Cause::Update | Cause::Rollback | Cause::Revert
                if self.metadata.listed_in.api().is_some() && !self.settings.is_secondary() => {}
            Cause::Update => self.record_update()?,
            Cause::Rollback | Cause::Revert => self.record_rollback(next)?,
            Cause::File(_) | Cause::SetSerial | Cause::Catalog | Cause::Signer | Cause::Alias => {}
        }
        Ok(())
    }

    pub(super) fn is_forced(&self) -> bool {
        matches!(self.cause, Cause::File(FileVersion { is_forced: true, .. }))
    }

    fn mismatch(&self, error: zone::ChangeError) -> ZoneError {
        match (self.cause, error.into()) {
            (Cause::Transfer(_), ZoneError::Refused(_)) => ZoneError::Diverged,
            (_, error) => error,
        }
    }
}

/// Makes the change exact, and puts the two SOAs first, as the store and IXFR want them.
pub(super) fn as_step(
    current: &ZoneVersion,
    mut change: Changeset,
    soa: Option<Record>,
) -> Planned {
    for records in [&mut change.removed, &mut change.added] {
        records.retain(|record| !is_soa(record, current));
    }
    let mut change = change.exact(current)?;
    change.removed.splice(..0, current.soa());
    change.added.splice(..0, soa);
    let next = current.apply(&change)?;
    Ok((Step::Change(vec![change]), next))
}

fn is_soa(record: &Record, zone: &ZoneVersion) -> bool {
    record.rtype == Rtype::SOA && *record.owner == *zone.apex()
}

fn offered_soa<'a>(change: &'a Changeset, zone: &ZoneVersion) -> Option<&'a Record> {
    change.added.iter().rfind(|record| is_soa(record, zone))
}

fn is_tiny(current: &ZoneVersion, change: &Changeset) -> bool {
    !current.is_signed() && current.image().as_bytes().len() + change.wire_len() <= SMALL_ZONE_LEN
}

pub(super) fn change_limit(current: &ZoneVersion) -> usize {
    let Tally { records, bytes, .. } = current.tally();
    let cost = transfer::change_cost(1, bytes / records.max(1));
    let affordable = Budget::of_process().limit() / CHANGE_BUDGET_SHARE / cost;
    break_even_records(current).min(CHANGE_RECORDS.1.min(affordable) as usize)
}

/// A change of more records takes more memory to apply than a whole version takes to compile.
pub(crate) fn break_even_records(current: &ZoneVersion) -> usize {
    (current.tally().records / 8).max(CHANGE_RECORDS.0) as usize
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

pub(crate) fn has_signed_soa(zone: &dyn ZoneRead) -> bool {
    zone.node(zone.apex()).is_some_and(|apex| apex.view().signatures(Rtype::SOA).is_some())
}

pub(super) fn no_soa() -> ZoneError {
    ZoneError::refused("the zone has no SOA record", "")
}

impl LockedZone<'_> {
    /// Refuses a change of our own to a zone that is signed elsewhere.
    pub(crate) fn ensure_alterable(&self, cause: &Cause) -> Result<(), ZoneError> {
        let is_signed_elsewhere =
            self.settings()?.dnssec.is_none() && has_signed_soa(self.version()?);
        if is_signed_elsewhere { Err(signed_elsewhere(cause)) } else { Ok(()) }
    }
}

pub(super) fn signed_elsewhere(cause: &Cause) -> ZoneError {
    let (what, advice) = match cause.is_source() {
        true => ("a managed serial", r#"set serial = "file""#),
        false => (cause.word(), "make the change where the zone is signed"),
    };
    let why = "the zone is signed elsewhere, and a new serial would break the SOA's signature";
    ZoneError::refused(format!("{what} is refused: {why}"), advice)
}
