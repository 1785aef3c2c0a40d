//! Signs a change, in time that follows the change and not the zone.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use wire::nsec3::{Hash, Params};
use wire::{Name, NameBuf, Record, RecordRef, Rtype};
use zone::{Changeset, Node, NodeBuf, ZoneRead};

use super::apex::{KEY_TYPES, denial_ttl};
use super::draft::{Canonical, Draft};
use super::relink::{Link, Wanted, relink};
use super::scribe::{Job, Scribe};
use super::{Denial, Previous, Signer};
use crate::walk::{
    Cuts, Standing, between, data_sets, find_below, has_data, hashed_owner, hides_below, is_proof,
    share,
};
use crate::{Error, Time};

/// Fewer names than this are signed sooner than threads are woken.
const NAMES_A_TURN: usize = 64;

impl Signer {
    /// What takes the signed zone `old` to its signed state after `change`, which brings the new
    /// SOA. Signatures and denial records in `change` are left out.
    ///
    /// The result is `None` if the zone must be signed whole: it does not
    /// [continue](Signer::continues), or the change gives every denial record another TTL.
    pub fn sign_change(
        &self,
        old: &impl ZoneRead,
        change: &Changeset,
        now: Time,
    ) -> Result<Option<Changeset>, Error> {
        self.sign_names(old, change, &[], now + self.policy.refresh, now)
    }

    /// `change` without what only the signer may add to `old`, or remove from it.
    pub fn own_part(&self, old: &dyn ZoneRead, change: &Changeset) -> Changeset {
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
        if !self.continues(old, now) {
            return Ok(None);
        }
        let mut draft = Draft::new(old);
        let ttl = denial_ttl(draft.node(&self.apex).view())?;
        stale.iter().for_each(|name| draft.put(draft.node(name)));
        for (before, after) in self.own_part(old, change).replacements(old)? {
            let (before, owner) = (before.view(), before.view().owner);
            if hides_below(before, &self.apex) != hides_below(after.view(), &self.apex) {
                // Ancestors come first, so no node that the change has edited is put back.
                find_below(old, owner, |node| {
                    draft.put(node.to_buf());
                    None::<()>
                });
            }
            draft.put(after);
        }
        let apex = self.apex_data(draft.node(&self.apex).view())?;
        if denial_ttl(apex.view())? != ttl && self.policy.denial != Denial::Compact {
            return Ok(None);
        }
        draft.put(apex);

        let mut job = Job::new(self, Some(Previous { zone: old, is_trusted: true }), ttl, now);
        job.horizon = horizon;
        let tasks = Vec::from_iter(self.plan(&draft)?);
        let sign = |(scribe, nodes): &mut (Scribe<'_>, Vec<_>), tasks: &[(Canonical, Task)]| {
            sign_tasks(tasks, &draft, scribe).map(|signed| nodes.extend(signed))
        };
        let turns = tasks.chunks(NAMES_A_TURN.min(self.nodes_a_turn()));
        let signed = share(turns, || (job.scribe(), Vec::new()), sign)?;
        signed.into_iter().flat_map(|(_, nodes)| nodes).for_each(|node| draft.put(node));

        let read_zone = |visit: &mut dyn FnMut(Node<'_>)| {
            let _ = draft.visit_from(&self.apex, |node| {
                visit(node);
                ControlFlow::<()>::Continue(())
            });
        };
        if let Some(sealed) = job.scribe().seal(draft.node(&self.apex).view(), read_zone)? {
            draft.put(sealed);
        }
        Ok(Some(draft.to_change()))
    }

    /// The names to write again: those replaced, and those whose denial record changes.
    fn plan(&self, draft: &Draft<'_>) -> Result<BTreeMap<Canonical, Task>, Error> {
        let name = |name: &Name| Canonical(name.into());
        let mut tasks: BTreeMap<_, _> =
            draft.replaced().map(|node| (name(node.owner), Task::Data)).collect();
        if self.policy.denial == Denial::Nsec {
            for link in relink_nsec(draft).ok_or(Error::BrokenChain("NSEC"))? {
                tasks.insert(link.key.clone(), Task::Nsec(link));
            }
        } else if let Some(params) = self.policy.nsec3() {
            let read = |node: NodeBuf| {
                let (key, nsec3) = zone::chain_link(node.view(), &self.apex, params)?;
                Some(Link {
                    key,
                    next: Hash(nsec3.next.try_into().ok()?),
                    bitmap: nsec3.bitmap.into(),
                })
            };
            let at = |&hash: &Hash| read(draft.old.node(&hashed_owner(hash, &self.apex))?);
            let mut wanted = self.wanted_nsec3(draft, params, |hash| at(&hash).is_some());
            // A replaced node may itself hold a link, which then is written again as it was.
            for link in
                draft.replaced().filter_map(|node| at(&Hash::of_owner(node.owner, &self.apex)?))
            {
                wanted.entry(link.key).or_insert(Some(link.bitmap));
            }
            let links = relink(&wanted, at, |&hash| read(draft.old.nsec3_before(hash)?));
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
        draft: &Draft<'_>,
        params: Params<'_>,
        had_link: impl Fn(Hash) -> bool,
    ) -> Wanted<Hash> {
        let is_listed = |node: Node<'_>, standing: Standing| match self.policy.denial {
            Denial::Nsec3OptOut => standing.is_secure(node),
            _ => standing != Standing::Hidden,
        };
        let has_listed_below = |name: &Name| {
            let mut cuts = Cuts::above(name, &self.apex, |name| Some(draft.node(name)));
            let found = draft.visit_from(name, |node| match node.owner.is_within(name) {
                true if !is_listed(node, cuts.standing(node)) => ControlFlow::Continue(()),
                is_within => ControlFlow::Break(is_within),
            });
            found == ControlFlow::Break(true)
        };
        let mut wanted = Wanted::new();
        // Names without data, and whether a listed name is known to lie below.
        let mut empty = HashMap::<&Name, bool>::new();
        for node in draft.replaced() {
            let (standing, hash) = (draft.standing(node), params.hash(node.owner));
            let is_listed = is_listed(node, standing);
            if has_data(node) {
                wanted.insert(hash, is_listed.then(|| bitmap(node, standing, false)));
            } else if draft.old.node(node.owner).is_some_and(|old| has_data(old.view())) {
                empty.entry(node.owner).or_default();
            }
            if is_listed || had_link(hash) {
                for above in between(node.owner, &self.apex) {
                    *empty.entry(above).or_default() |= is_listed;
                }
            }
        }
        for (name, is_needed) in empty {
            if !has_data(draft.node(name).view()) {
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
    Nsec(Link<Canonical>),
    Nsec3(Link<Hash>),
}

/// The node of each task's name, with its signatures and its denial record.
fn sign_tasks(
    tasks: &[(Canonical, Task)],
    draft: &Draft<'_>,
    scribe: &mut Scribe<'_>,
) -> Result<Vec<NodeBuf>, Error> {
    let mut nodes: Vec<NodeBuf> = tasks.iter().map(|(name, _)| draft.node(&name.0)).collect();
    let mut made = Vec::new();
    let emit = &mut |record: RecordRef<'_>| made.push(record.to_record());
    for (node, (_, task)) in nodes.iter().map(NodeBuf::view).zip(tasks) {
        scribe.sign_data(node, draft.standing(node), emit)?;
        match task {
            Task::Data => {}
            Task::Nsec(link) => scribe.nsec(node.owner, &link.next.0, &link.bitmap, emit)?,
            Task::Nsec3(link) => scribe.nsec3(link.key, link.next, &link.bitmap, emit)?,
        }
    }
    scribe.flush(emit)?;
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

fn relink_nsec(draft: &Draft<'_>) -> Option<Vec<Link<Canonical>>> {
    let want = |node: Node<'_>| {
        let standing = draft.standing(node);
        let bitmap = (standing != Standing::Hidden).then(|| bitmap(node, standing, true));
        (Canonical(node.owner.into()), bitmap)
    };
    let read = |node: NodeBuf| {
        let node = node.view();
        let (next, bitmap) = Name::split(node.rrset(Rtype::NSEC)?.first()?).ok()?;
        Some(Link {
            key: Canonical(node.owner.into()),
            next: Canonical(next.into()),
            bitmap: bitmap.into(),
        })
    };
    let wanted = draft.replaced().map(want).collect();
    relink(
        &wanted,
        |name| read(draft.old.node(&name.0)?),
        |name| read(draft.old.nsec_before(&name.0)?),
    )
}

fn bitmap(node: Node<'_>, standing: Standing, is_nsec: bool) -> Vec<u8> {
    let mut bitmap = Vec::new();
    standing.write_bitmap(node, is_nsec, &mut bitmap);
    bitmap
}
