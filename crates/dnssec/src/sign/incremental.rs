//! Signs a change, in time that follows the change and not the zone.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use wire::nsec3::{Hash, Params};
use wire::{Name, NameBuf, Record, RecordRef, Rtype};
use zone::{Changeset, Node, NodeBuf, ZoneRead};

use super::apex::{KEY_TYPES, denial_ttl};
use super::edited_zone::{Canonical, EditedZone};
use super::nsec_nsec3::{ChainEntry, Wanted, update_chain};
use super::rrsig::{RrsetSigner, SigningJob};
use super::{Denial, Previous, Signer};
use crate::walk::{
    Cuts, NodeKind, between, data_sets, find_below, fold_in_parallel, has_data, hashed_owner,
    hides_below, is_proof,
};
use crate::{Error, Time};

/// Fewer names than this are signed sooner than threads are woken.
const NAMES_PER_BATCH: usize = 64;

impl Signer {
    /// What takes the signed zone `old` to its signed state after `change`, which brings the new
    /// SOA. Signatures and denial records in `change` are left out.
    ///
    /// The result is `None` if the zone must be signed whole: [`Signer::can_sign_incrementally`]
    /// says so, or the change gives every denial record another TTL.
    pub fn sign_change(
        &self,
        old: &impl ZoneRead,
        change: &Changeset,
        now: Time,
    ) -> Result<Option<Changeset>, Error> {
        self.sign_names(old, change, &[], now + self.policy.refresh, now)
    }

    /// `change` without what only the signer may add to `old`, or remove from it.
    pub fn without_signer_records(&self, old: &dyn ZoneRead, change: &Changeset) -> Changeset {
        let apex = old.node(&self.apex).unwrap_or_else(|| NodeBuf::new(&self.apex));
        let is_data = |record: &&Record| {
            let is_parameters = record.rtype == Rtype::NSEC3PARAM && record.owner == self.apex;
            !is_proof(record.rtype) && !is_parameters
        };
        let mut own = Changeset::default();
        own.added.extend(change.added.iter().filter(is_data).cloned());
        for record in change.removed.iter().filter(is_data) {
            let held = apex.view().rrset(record.rtype).into_iter().flat_map(|set| set.rdatas());
            match record.rtype {
                _ if record.owner != self.apex => own.removed.push(record.clone()),
                // The source knows its ZONEMD by a digest that the signer has replaced.
                Rtype::ZONEMD => {
                    let same_kind = held.filter(|held| held.get(4..6) == record.rdata.get(4..6));
                    own.removed.extend(
                        same_kind.map(|held| Record { rdata: held.into(), ..record.clone() }),
                    );
                }
                rtype
                    if KEY_TYPES.contains(&rtype)
                        && held.clone().all(|held| *held != *record.rdata) => {}
                _ => own.removed.push(record.clone()),
            }
        }
        own
    }

    /// Signs `change`, and renews the signatures at `stale` names that expire by `horizon`.
    pub(super) fn sign_names(
        &self,
        old: &impl ZoneRead,
        change: &Changeset,
        stale: &[NameBuf],
        horizon: Time,
        now: Time,
    ) -> Result<Option<Changeset>, Error> {
        if !self.can_sign_incrementally(old, now) {
            return Ok(None);
        }
        let mut edited = EditedZone::new(old);
        let ttl = denial_ttl(edited.node(&self.apex).view())?;
        stale.iter().for_each(|name| edited.put(edited.node(name)));
        for (before, after) in self.without_signer_records(old, change).replacements(old)? {
            let (before, owner) = (before.view(), before.view().owner);
            if hides_below(before, &self.apex) != hides_below(after.view(), &self.apex) {
                // Ancestors come first, so no node that the change has edited is put back.
                find_below(old, owner, |node| {
                    edited.put(node.to_buf());
                    None::<()>
                });
            }
            edited.put(after);
        }
        let apex = self.apex_data(edited.node(&self.apex).view())?;
        if denial_ttl(apex.view())? != ttl && self.policy.denial != Denial::Compact {
            return Ok(None);
        }
        edited.put(apex);

        let mut job =
            SigningJob::new(self, Some(Previous { zone: old, is_trusted: true }), ttl, now);
        job.horizon = horizon;
        let tasks = Vec::from_iter(self.plan(&edited)?);
        let sign = |(rrset_signer, nodes): &mut (RrsetSigner<'_>, Vec<_>),
                    tasks: &[(Canonical, Task)]| {
            sign_tasks(tasks, &edited, rrset_signer).map(|signed| nodes.extend(signed))
        };
        let batches = tasks.chunks(NAMES_PER_BATCH.min(self.nodes_per_batch()));
        let signed = fold_in_parallel(batches, || (job.rrset_signer(), Vec::new()), sign)?;
        signed.into_iter().flat_map(|(_, nodes)| nodes).for_each(|node| edited.put(node));

        let read_zone = |visit: &mut dyn FnMut(Node<'_>)| {
            let _ = edited.visit_from(&self.apex, |node| {
                visit(node);
                ControlFlow::<()>::Continue(())
            });
        };
        if let Some(sealed) =
            job.rrset_signer().add_zonemd(edited.node(&self.apex).view(), read_zone)?
        {
            edited.put(sealed);
        }
        Ok(Some(edited.to_change()))
    }

    /// The names to write again: those replaced, and those whose denial record changes.
    fn plan(&self, edited: &EditedZone<'_>) -> Result<BTreeMap<Canonical, Task>, Error> {
        let name = |name: &Name| Canonical(name.into());
        let mut tasks: BTreeMap<_, _> =
            edited.replaced().map(|node| (name(node.owner), Task::Data)).collect();
        if self.policy.denial == Denial::Nsec {
            for link in update_nsec_chain(edited).ok_or(Error::BrokenChain("NSEC"))? {
                tasks.insert(link.key.clone(), Task::Nsec(link));
            }
        } else if let Some(params) = self.policy.nsec3() {
            let read = |node: NodeBuf| {
                let (key, nsec3) = zone::chain_link(node.view(), &self.apex, params)?;
                Some(ChainEntry {
                    key,
                    next: Hash(nsec3.next.try_into().ok()?),
                    bitmap: nsec3.bitmap.into(),
                })
            };
            let at = |&hash: &Hash| read(edited.old.node(&hashed_owner(hash, &self.apex))?);
            let mut wanted = self.wanted_nsec3(edited, params, |hash| at(&hash).is_some());
            // A replaced node may itself hold a link, which then is written again as it was.
            for link in
                edited.replaced().filter_map(|node| at(&Hash::of_owner(node.owner, &self.apex)?))
            {
                wanted.entry(link.key).or_insert(Some(link.bitmap));
            }
            let links = update_chain(&wanted, at, |&hash| read(edited.old.nsec3_before(hash)?));
            let owner = |hash| name(&hashed_owner(hash, &self.apex));
            tasks.extend(wanted.into_keys().map(|hash| (owner(hash), Task::Data)));
            for link in links.ok_or(Error::BrokenChain("NSEC3"))? {
                tasks.insert(owner(link.key), Task::Nsec3(link));
            }
        }
        Ok(tasks)
    }

    /// The links of the replaced names, and of the empty non-terminals that they make or end.
    fn wanted_nsec3(
        &self,
        edited: &EditedZone<'_>,
        params: Params<'_>,
        had_link: impl Fn(Hash) -> bool,
    ) -> Wanted<Hash> {
        let is_listed = |node: Node<'_>, kind: NodeKind| match self.policy.denial {
            Denial::Nsec3OptOut => kind.is_secure(node),
            _ => kind != NodeKind::Hidden,
        };
        let has_listed_below = |name: &Name| {
            let mut cuts = Cuts::above(name, &self.apex, |name| Some(edited.node(name)));
            let found = edited.visit_from(name, |node| match node.owner.is_within(name) {
                true if !is_listed(node, cuts.kind(node)) => ControlFlow::Continue(()),
                is_within => ControlFlow::Break(is_within),
            });
            found == ControlFlow::Break(true)
        };
        let mut wanted = Wanted::new();
        // Names without data, and whether a listed name is known to lie below.
        let mut empty = HashMap::<&Name, bool>::new();
        for node in edited.replaced() {
            let (kind, hash) = (edited.kind(node), params.hash(node.owner));
            let is_listed = is_listed(node, kind);
            if has_data(node) {
                wanted.insert(hash, is_listed.then(|| bitmap(node, kind, false)));
            } else if edited.old.node(node.owner).is_some_and(|old| has_data(old.view())) {
                empty.entry(node.owner).or_default();
            }
            if is_listed || had_link(hash) {
                for above in between(node.owner, &self.apex) {
                    *empty.entry(above).or_default() |= is_listed;
                }
            }
        }
        for (name, is_needed) in empty {
            if !has_data(edited.node(name).view()) {
                wanted.insert(
                    params.hash(name),
                    (is_needed || has_listed_below(name)).then(Vec::new),
                );
            }
        }
        wanted
    }
}

/// What to write at a name, beside its data and the signatures of that.
enum Task {
    Data,
    Nsec(ChainEntry<Canonical>),
    Nsec3(ChainEntry<Hash>),
}

/// The node of each task's name, with its signatures and its denial record.
fn sign_tasks(
    tasks: &[(Canonical, Task)],
    edited: &EditedZone<'_>,
    rrset_signer: &mut RrsetSigner<'_>,
) -> Result<Vec<NodeBuf>, Error> {
    let mut nodes: Vec<NodeBuf> = tasks.iter().map(|(name, _)| edited.node(&name.0)).collect();
    let mut made = Vec::new();
    let emit = &mut |record: RecordRef<'_>| made.push(record.to_record());
    for (node, (_, task)) in nodes.iter().map(NodeBuf::view).zip(tasks) {
        rrset_signer.sign_data(node, edited.kind(node), emit)?;
        match task {
            Task::Data => {}
            Task::Nsec(link) => rrset_signer.nsec(node.owner, &link.next.0, &link.bitmap, emit)?,
            Task::Nsec3(link) => rrset_signer.nsec3(link.key, link.next, &link.bitmap, emit)?,
        }
    }
    rrset_signer.flush(emit)?;
    let mut made = made.iter().map(Record::view).peekable();
    for node in &mut nodes {
        let owner = node.view().owner;
        let data = data_sets(node.view()).flat_map(|set| set.records(owner));
        let own = std::iter::from_fn(|| made.next_if(|record| record.owner == owner));
        let own = own.map(|record| RecordRef { owner, ..record });
        *node = NodeBuf::from_records(owner, data.chain(own));
    }
    Ok(nodes)
}

fn update_nsec_chain(edited: &EditedZone<'_>) -> Option<Vec<ChainEntry<Canonical>>> {
    let want = |node: Node<'_>| {
        let kind = edited.kind(node);
        let bitmap = (kind != NodeKind::Hidden).then(|| bitmap(node, kind, true));
        (Canonical(node.owner.into()), bitmap)
    };
    let read = |node: NodeBuf| {
        let node = node.view();
        let (next, bitmap) = Name::split(node.rrset(Rtype::NSEC)?.first()?).ok()?;
        Some(ChainEntry {
            key: Canonical(node.owner.into()),
            next: Canonical(next.into()),
            bitmap: bitmap.into(),
        })
    };
    let wanted = edited.replaced().map(want).collect();
    update_chain(
        &wanted,
        |name| read(edited.old.node(&name.0)?),
        |name| read(edited.old.nsec_before(&name.0)?),
    )
}

fn bitmap(node: Node<'_>, kind: NodeKind, is_nsec: bool) -> Vec<u8> {
    let mut bitmap = Vec::new();
    kind.write_bitmap(node, is_nsec, &mut bitmap);
    bitmap
}
