//! Plans each view's version of a zone together with the zone's own, under the same serial and keys.
//!
//! A view's layer holds its file, and each name at which its version differs from the zone's. The
//! view borrows the zone's signature for every set that the two have in common.

use std::collections::BTreeSet;

use dnssec::{KEY_TYPES, KeyIds, Time, signers_of, soa_signers};
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Record, RecordRef, Rrsig, Rtype, Soa, ViewName};
use zone::{Changeset, Node, NodeBuf, Rrset, SetKey, ZoneRead};

use crate::commit::plan::{Planned, Planner, Step, as_step, no_soa};
use crate::commit::signing_keys::SigningKeys;
use crate::error::ZoneError;
use crate::layer::{self, Entry, Layer, Part};
use crate::metadata::{FileRead, Signing, StoredView};
use crate::proposal::Cause;
use crate::rrsets::{owners_of, set};
use crate::view_file::is_displaced_by;

pub(crate) struct PlannedView {
    stored: StoredView,
    pub(super) layer: Layer,
    /// The served version at first, if that can be built on, and then the planned one.
    version: Option<ZoneVersion>,
    /// Whether the sets of its file are not the stored ones.
    pub(super) is_edited: bool,
}

impl PlannedView {
    pub(super) fn served(&self) -> Option<(ViewName, ZoneVersion)> {
        Some((
            self.stored.name.clone(),
            self.version.clone().filter(|_| self.stored.last_read.is_some())?,
        ))
    }

    fn records_in_file(&self) -> u64 {
        let owners = self.layer.owners(self.layer.name(), Part::ViewFile);
        owners
            .iter()
            .filter_map(|it| self.layer.get(it, Part::ViewFile))
            .map(|it| it.records.len() as u64)
            .sum()
    }

    fn replace_file(&mut self, file: Option<(zone::Zone, FileRead)>) -> Result<(), ZoneError> {
        let (zone, last_read) = file.unzip();
        let mut gone = self.layer.owners(self.layer.name(), Part::ViewFile);
        gone.retain(|owner| zone.as_ref().is_none_or(|it| it.node(owner).is_none()));
        let mut entries =
            Vec::from_iter(gone.into_iter().map(|owner| (owner, Part::ViewFile, None)));
        for node in zone.iter().flat_map(|zone| zone.iter()) {
            let entry = Some(entry_of(node));
            if entry != self.layer.get(node.owner, Part::ViewFile) {
                entries.push((node.owner.into(), Part::ViewFile, entry));
            }
        }
        self.is_edited |= !entries.is_empty();
        self.stored.last_read = last_read;
        self.layer.set(entries)
    }
}

impl Planner<'_> {
    /// Only the cause `views` fails for a bad file, or is held for a cut one. Any other keeps what the view had.
    pub(super) fn read_views(&mut self) -> Result<(), ZoneError> {
        let (manager, apex, files) = (self.manager, self.zone.apex(), &self.settings.view_files);
        let stored = &self.zone.stored.metadata.extras.views;
        if files.is_empty() && stored.is_empty() {
            return Ok(());
        }
        let is_asked = matches!(self.cause, Cause::Views);
        let reads_files =
            is_asked || self.current.is_none() || matches!(self.cause, Cause::File(_));
        let served =
            self.current.map(|it| manager.view_versions(apex, it, stored)).unwrap_or_default();
        let new = files.keys().filter(|_| reads_files);
        for name in BTreeSet::from_iter(stored.iter().map(|it| &it.name).chain(new)) {
            let layer = Layer::open(&manager.store, layer::of_view(apex, name));
            let known =
                stored.iter().find(|it| it.name == *name).filter(|_| layer.serial().is_some());
            let is_edited =
                known.is_none() || layer.serial() != self.current.and_then(ZoneRead::serial);
            let stored =
                known.cloned().unwrap_or(StoredView { name: name.clone(), ..Default::default() });
            let version = served.iter().find(|it| it.0 == *name).map(|it| it.1.clone());
            let mut view = PlannedView { stored, layer, version, is_edited };
            match files.get(name) {
                Some(file) if reads_files => {
                    match manager.read_view_file(apex, self.zone.config()?, file) {
                        Ok((zone, read, mut warnings)) => {
                            if view.stored.last_read.as_ref() != Some(&read) {
                                self.warnings.append(&mut warnings);
                            }
                            let doubt = self.doubt_of_size(|| view.records_in_file(), &zone);
                            if is_asked || doubt.is_none() {
                                self.doubt =
                                    self.doubt.take().or(doubt
                                        .map(|it| format!("in the file of the view {name}, {it}")));
                                view.replace_file(Some((zone, read)))?;
                            }
                        }
                        Err(error) if is_asked => return Err(error),
                        Err(_) => {}
                    }
                }
                None if reads_files && !manager.has_view(name) => continue,
                None if reads_files => view.replace_file(None)?,
                _ => {}
            }
            self.views.extend((known.is_some() || view.stored.last_read.is_some()).then_some(view));
        }
        Ok(())
    }

    pub(super) fn raise_serial_for_views(&mut self, step: Step, next: ZoneVersion) -> Planned {
        if self.keys.is_none() && next.is_signed() {
            // Its records would not validate.
            self.views.retain(|it| it.stored.last_read.is_none());
            if matches!(self.cause, Cause::Views) && !self.settings.view_files.is_empty() {
                let what = "the zone is signed elsewhere, so no view can change it";
                return Err(ZoneError::refused(
                    what,
                    "sign it here with `dnssec`, or give the view a zone of its own",
                ));
            }
        }
        let is_dropped =
            self.keys.is_some() && self.views.len() < self.zone.stored.metadata.extras.views.len();
        let is_changed = is_dropped
            || self
                .views
                .iter()
                .any(|it| it.is_edited && !(self.keys.is_none() && next.is_signed()));
        match step {
            Step::Stay if is_changed => {
                let soa = self.next_soa(&next)?;
                as_step(&next, Changeset::default(), Some(soa))
            }
            _ => Ok((step, next)),
        }
    }

    /// `next` is signed, if the zone is.
    pub(super) fn follow_in_views(
        &mut self,
        step: &Step,
        next: &ZoneVersion,
    ) -> Result<(), ZoneError> {
        if self.views.is_empty() {
            self.metadata.extras.views.clear();
            return Ok(());
        }
        let keys = self.keys.filter(|_| next.is_signed());
        let builder = ViewBuilder { zone: next, keys, signers: soa_signers(next) };
        let touched = match (step, self.current) {
            (Step::Change(changes), Some(current))
                if !self.is_signed && has_same_frame(current, next) =>
            {
                Some(owners_of(changes))
            }
            _ => None,
        };
        for view in self.views.iter_mut().filter(|_| !matches!(step, Step::Stay)) {
            let is_due = |it: &SigningKeys| {
                view.stored.first_expiry.is_some_and(|at| at - it.signer.policy().refresh <= it.now)
            };
            let start = touched
                .as_ref()
                .zip(view.version.clone())
                .filter(|_| !view.is_edited && !keys.is_some_and(is_due));
            let is_done = match start {
                Some((touched, version)) => {
                    builder.follow(view, version, touched.clone(), Vec::new())?
                }
                None => false,
            };
            if !is_done {
                let [in_file, differing] =
                    [Part::ViewFile, Part::ViewNode].map(|it| view.layer.owners(next.apex(), it));
                (view.stored.first_expiry, view.stored.longest_ttl) = (None, 0);
                builder.follow(view, next.clone(), in_file, differing)?;
            }
            view.layer.set_serial(next.serial().ok_or_else(no_soa)?)?;
        }
        if let Signing::On(renewal) = &mut self.metadata.signing {
            self.views
                .iter()
                .filter_map(|it| it.stored.first_expiry)
                .for_each(|it| renewal.record_expiry(it));
        }
        self.metadata.extras.views = self.views.iter().map(|it| it.stored.clone()).collect();
        Ok(())
    }
}

/// Whether the zone's keys stay, and no digest covers all of it, so that its views can take over its change.
fn has_same_frame(old: &ZoneVersion, new: &ZoneVersion) -> bool {
    let is_same = |key| set(old, old.apex(), key) == set(new, new.apex(), key);
    [old, new].iter().all(|it| set(*it, it.apex(), SetKey::data(Rtype::ZONEMD)).is_empty())
        && soa_signers(old) == soa_signers(new)
        && KEY_TYPES
            .into_iter()
            .all(|it| is_same(SetKey::data(it)) && is_same(SetKey::signatures(it)))
}

struct ViewBuilder<'a> {
    zone: &'a ZoneVersion,
    keys: Option<&'a SigningKeys>,
    /// Those of the zone's SOA, which is signed with each version.
    signers: KeyIds,
}

impl ViewBuilder<'_> {
    /// Brings `start` up to date at `owners`, and the layer there and at `others`. Tells whether
    /// every signature of the view's own is by the present keys.
    fn follow(
        &self,
        view: &mut PlannedView,
        start: ZoneVersion,
        owners: Vec<NameBuf>,
        others: Vec<NameBuf>,
    ) -> Result<bool, ZoneError> {
        let mut change = Changeset::default();
        for owner in &owners {
            let file = view.layer.get(owner, Part::ViewFile).unwrap_or_default().records;
            view.stored.longest_ttl =
                file.iter().map(|it| it.ttl).fold(view.stored.longest_ttl, u32::max);
            let [old, new] = [(&start, &[][..]), (self.zone, &file)]
                .map(|(zone, file)| self.data_at(zone, owner, file));
            change.push_difference(old.view(), new.view());
        }
        let change = self.complete(&start, change)?;
        let version = start.into_applied(&change)?;

        let mut owners = [owners, others, owners_of(&[change])].concat();
        owners.sort_unstable_by(|a, b| a.canonical_cmp(b));
        owners.dedup();
        let (mut replacements, mut entries, mut has_present_keys) = (Vec::new(), Vec::new(), true);
        for owner in owners {
            let [made, shared] = [&version, self.zone]
                .map(|it| it.node(&owner).unwrap_or_else(|| NodeBuf::new(&owner)));
            let node = with_shared_signatures(made.view(), shared.view());
            let is_own = |it: &Rrset<'_>| {
                it.key.is_signatures && shared.view().signatures(it.key.subject) != Some(*it)
            };
            for (set, keys) in
                node.view().rrsets().filter(is_own).filter_map(|set| Some((set, self.keys?)))
            {
                let expiries =
                    set.rdatas().filter_map(Rrsig::parse).map(|it| keys.now.resolve(it.expiration));
                view.stored.first_expiry =
                    expiries.chain(view.stored.first_expiry).reduce(Time::min);
                view.stored.longest_ttl = view.stored.longest_ttl.max(set.ttl);
                has_present_keys &= KeyIds::from_iter(signers_of(set)) == self.signers;
            }
            let differs = node != shared && !(node.view().is_empty() && shared.view().is_empty());
            entries.push((owner, Part::ViewNode, differs.then(|| entry_of(node.view()))));
            replacements.extend((node != made).then_some((made, node)));
        }
        view.layer.set(entries)?;
        view.version = Some(if replacements.is_empty() {
            version
        } else {
            version.into_replaced(&replacements)?
        });
        Ok(has_present_keys)
    }

    /// `change` with the signatures, proofs and digests that it calls for.
    fn complete(&self, start: &ZoneVersion, mut change: Changeset) -> Result<Changeset, ZoneError> {
        let Some(keys) = self.keys else {
            let old = set(start, start.apex(), SetKey::data(Rtype::ZONEMD));
            if !old.is_empty() && !change.is_empty() {
                let new = dnssec::zonemd::records(&start.apply(&change)?);
                change.added.extend(new);
                change.removed.extend(old);
            }
            return Ok(change);
        };
        let signed = keys.run(|signer| signer.sign_change(start, &change, keys.now))?;
        signed.ok_or_else(|| {
            ZoneError::refused(
                "a view cannot be signed before the zone is",
                "run `zonecast ctl resign`",
            )
        })
    }

    /// What `zone` has at `owner`, with the sets of a view's `file`.
    fn data_at(&self, zone: &ZoneVersion, owner: &Name, file: &[Record]) -> NodeBuf {
        let types = BTreeSet::from_iter(file.iter().map(|it| it.rtype));
        let is_kept = |it: &RecordRef<'_>| {
            let is_made = self.keys.is_some()
                && matches!(it.rtype, Rtype::RRSIG | Rtype::NSEC | Rtype::NSEC3);
            !is_made && types.iter().all(|&other| !is_displaced_by(it.rtype, other))
        };
        let (node, file) =
            (zone.node(owner), Vec::from_iter(file.iter().map(|it| self.with_zones_serial(it))));
        let kept = node.iter().flat_map(|it| it.view().records()).filter(is_kept);
        let spelled = node.as_ref().map(|it| it.view().owner).or(file.first().map(|it| &*it.owner));
        NodeBuf::from_records(spelled.unwrap_or(owner), kept.chain(file.iter().map(Record::view)))
    }

    /// The proofs that a signed view shares with the zone take their TTL from the SOA (RFC 9077).
    fn with_zones_serial(&self, record: &Record) -> Record {
        let ours = (record.rtype == Rtype::SOA).then(|| self.zone.soa()).flatten();
        let fields = ours
            .as_ref()
            .and_then(|it| Some((it.ttl, Soa::parse(&it.rdata)?, Soa::parse(&record.rdata)?)));
        let Some((ttl, Soa { serial, minimum, .. }, own)) = fields else { return record.clone() };
        let (ttl, minimum) =
            if self.keys.is_some() { (ttl, minimum) } else { (record.ttl, own.minimum) };
        Record { ttl, rdata: Soa { serial, minimum, ..own }.to_rdata(), ..record.clone() }
    }
}

fn with_shared_signatures(own: Node<'_>, shared: Node<'_>) -> NodeBuf {
    let mut node = NodeBuf::new(own.owner);
    for set in own.rrsets() {
        let covered = set.key.subject;
        let is_shared = set.key.is_signatures && own.rrset(covered) == shared.rrset(covered);
        node.push_set(shared.signatures(covered).filter(|_| is_shared).unwrap_or(set));
    }
    node
}

/// In the order in which a layer gives the records back.
fn entry_of(node: Node<'_>) -> Entry {
    let mut records = Vec::from_iter(node.records().map(RecordRef::to_record));
    records
        .sort_unstable_by(|a, b| (a.rtype.0, a.ttl, &a.rdata).cmp(&(b.rtype.0, b.ttl, &b.rdata)));
    records.into()
}
