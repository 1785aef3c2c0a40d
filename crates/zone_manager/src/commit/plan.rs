//! From what is proposed to what would be served: the difference, its checks and its serial.
//!
//! Every whole version passes through `stage`, and every change through `changes.rs`.

use std::collections::HashSet;

use budget::{Budget, Build};
use config::ZoneSettings;
use diagnostic::Diagnostic;
use image::ZoneImage;
use snapshot::{SMALL_ZONE_LEN, ZoneVersion};
use store::Staged;
use wire::{NameBuf, Record, Rtype, Serial};
use zone::{Changeset, Tally, ZoneRead};

use crate::alias::without_addresses;
use crate::commit::signing_keys::{SigningKeys, ZoneKeys};
use crate::commit::views::PlannedView;
use crate::commit::zonemd::{ZonemdOwner, name_served_zonemd};
use crate::commit::{LockedZone, serial};
use crate::derived_sets::DerivedSets;
use crate::error::ZoneError;
use crate::layer::Layer;
use crate::manager::ZoneManager;
use crate::metadata::ZoneMetadata;
use crate::patched::Patched;
use crate::proposal::{Cause, FileVersion, Proposal, Revision, SigningOrder};
use crate::registry::keys::KeySummary;

/// A difference of up to an eighth of a zone is kept as a change, within these bounds. Below the
/// first, an IXFR is always worth having; above the second, the overlay would outweigh an image.
const CHANGE_RECORDS: (u64, u64) = (10_000, 200_000);
/// Such a difference cannot be spilled, so it may take only one part in so many of the budget.
const CHANGE_BUDGET_SHARE: u64 = 8;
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
    pub(super) views: Vec<PlannedView>,
    pub(super) derived: Option<Layer>,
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
    pub(super) derived: DerivedSets,
    pub(super) views: Vec<PlannedView>,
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
            derived: self.derived_sets(zone),
            views: Vec::new(),
        };
        planner.read_views()?;
        let (step, next) = match revision {
            Revision::Whole { content, staged } => {
                planner.check_source_zonemd(&**content)?;
                planner.find_aliases_in(&**content);
                let (step, next) = planner.whole(&**content, staged.take())?;
                planner.finish_data(step, next)?
            }
            Revision::Changes(changes) => {
                let (step, next) = planner.changes(changes)?;
                planner.protect_file(&step, &next)?;
                planner.check_source_zonemd(&next)?;
                planner.finish_data(step, next)?
            }
            Revision::Derived(sets) => {
                let current = zone.version()?;
                let change = planner.derived.follow_wanted(current, std::mem::take(sets))?;
                let (step, next) = planner.apply(current, &[change])?;
                planner.finish_data(step, next)?
            }
            Revision::Signing(_) if keys.is_some() && planner.keys.is_none() => planner.unsign()?,
            Revision::Signing(order) => planner.carry_out(*order)?,
        };
        let (step, next) = planner.renew_zonemd(step, next)?;
        planner.gate(&step, &next)?;
        planner.list_aliases(&step, &next)?;
        planner.follow_in_views(&step, &next)?;
        if let Some(annotations) = annotations {
            planner.metadata.extras.annotations.clone_from(annotations);
        }
        if !matches!(step, Step::Stay) {
            planner.record_change(&next)?;
        }
        // The watched servers have shown the serial.
        planner.metadata.provenance.is_serial_unknown &=
            !matches!(revision, Revision::Signing(SigningOrder::Resume));
        let Planner {
            mut metadata,
            new_bases,
            warnings,
            doubt,
            is_serial_unknown,
            views,
            derived,
            ..
        } = planner;
        let derived = derived.into_layer();
        metadata.extras.has_derived_sets = derived.is_some();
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
            views,
            derived,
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
    /// Adds to a version's data what follows from it.
    fn finish_data(&mut self, step: Step, next: ZoneVersion) -> Planned {
        let (step, next) = self.raise_serial_for_views(step, next)?;
        let (step, next) = self.place_zonemd(step, next)?;
        self.sign(step, next, false)
    }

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
        let staged = staged.filter(|_| !self.derived.is_in_use());
        let content = self.derived.add_to(content, None)?;
        self.stage(&*content, staged)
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
        let staged = staged.filter(|_| !self.derived.is_in_use());
        let content = &*self.derived.add_to(content, self.cause.is_undo().then_some(current))?;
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

    /// `zone` as its source would give it: without what our signer makes or a ZONEMD that we
    /// generate or the addresses of an ALIAS, and with a placeholder for a ZONEMD that we compute.
    pub(super) fn source_form<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        without_addresses(self.without_signing(zone), self.has_alias_addresses())
    }

    /// The same for a served version, which is also without its derived sets.
    pub(super) fn served_source<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        self.derived.remove_from(self.source_form(zone))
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
            Cause::File(_)
            | Cause::SetSerial
            | Cause::Catalog
            | Cause::Signer
            | Cause::Alias
            | Cause::Derived
            | Cause::Views => {}
        }
        Ok(())
    }

    pub(super) fn is_forced(&self) -> bool {
        matches!(self.cause, Cause::File(FileVersion { is_forced: true, .. }))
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

pub(super) fn is_soa(record: &Record, zone: &ZoneVersion) -> bool {
    record.rtype == Rtype::SOA && *record.owner == *zone.apex()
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
    Tally::of_zone(zone).digest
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
