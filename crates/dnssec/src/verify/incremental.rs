//! Verifies a change to a zone that was valid, by reading only the names that it touches.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use wire::nsec3::{Hash, Params};
use wire::{Name, NameBuf};
use zone::{Changeset, Node, NodeBuf, ZoneRead};

use super::nsec_nsec3::{Chain, Nsec3Fields, check_next, check_nsec, check_nsec3};
use super::rrsig::Keys;
use super::{NODES_PER_BATCH, Report, Verdict, Verifier, apex_of, check_zonemd};
use crate::walk::{
    Cuts, NodeKind, between, find_below, has_data, hashed_owner, hides_below, next_visible,
};

impl Verifier<'_> {
    /// Checks `new`, which `changes` made of the valid zone `old`.
    ///
    /// ZONEMD needs the whole zone read. So does a change whose effects reach beyond the names
    /// that it touches: a key withdrawn, an algorithm added, or another chain.
    pub fn verify_change(
        self,
        old: &dyn ZoneRead,
        new: &dyn ZoneRead,
        changes: &[Changeset],
    ) -> Verdict {
        let (before, apex) = (apex_of(old), apex_of(new));
        let (before, apex) = (before.view(), apex.view());
        let (old_keys, keys) = (Keys::at(before), Keys::at(apex));
        let params = zone::active_nsec3_params(apex);
        let is_local = keys.algorithms == old_keys.algorithms
            && keys.check(apex, &mut self.report())
            && old_keys.keys.iter().all(|key| keys.keys.contains(key))
            && params == zone::active_nsec3_params(before);
        if !is_local {
            return self.verify_zone(new);
        }

        let touched = touched(old, new, changes);
        let mut report = self.report();
        report.in_parallel(&Vec::from_iter(touched.chunks(NODES_PER_BATCH)), |report, nodes| {
            nodes.iter().for_each(|(node, kind)| keys.check_node(node.view(), *kind, report));
        });
        match params {
            _ if self.is_compact => {}
            None => check_nsec_near(new, &touched, &mut report),
            Some(params) => {
                let chain = |zone| IndexedChain { zone, params, claimed: RefCell::default() };
                if !check_nsec3_near(&chain(old), &chain(new), &touched, &mut report) {
                    return self.verify_zone(new);
                }
            }
        }
        check_zonemd(new, apex, &mut report);
        report.finish()
    }
}

type Touched = Vec<(NodeBuf, NodeKind)>;

/// The new nodes of the changed names, and of all names below a cut that came or went.
fn touched(old: &dyn ZoneRead, new: &dyn ZoneRead, changes: &[Changeset]) -> Touched {
    let apex = new.apex();
    let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
    let changed: HashSet<&Name> = records.map(|record| &*record.owner).chain([apex]).collect();
    let mut names: HashSet<NameBuf> = changed.iter().map(|&name| name.into()).collect();
    for name in changed {
        let hides = |zone: &dyn ZoneRead| {
            zone.node(name).is_some_and(|node| hides_below(node.view(), apex))
        };
        if hides(old) != hides(new) {
            find_below(new, name, |node| {
                names.insert(node.owner.into());
                None::<()>
            });
        }
    }
    names.iter().map(|name| look_up(new, name)).collect()
}

fn look_up(zone: &dyn ZoneRead, name: &Name) -> (NodeBuf, NodeKind) {
    let node = zone.node(name).unwrap_or_else(|| NodeBuf::new(name));
    let kind = NodeKind::of(node.view(), zone.apex(), |name| zone.node(name));
    (node, kind)
}

fn check_nsec_near(zone: &dyn ZoneRead, touched: &Touched, report: &mut Report<'_>) {
    let names = touched.iter().map(|(node, _)| node.view().owner);
    let before = names.clone().filter_map(|name| Some(zone.nsec_before(name)?.view().owner.into()));
    for name in names.map(NameBuf::from).chain(before).collect::<HashSet<_>>() {
        let (node, kind) = look_up(zone, &name);
        if let Some(claimed) = check_nsec(node.view(), kind, report) {
            check_next(&name, claimed, &next_visible(zone, &name), report);
        }
    }
}

/// Whether the touched names account for all that changed in the chain. A hash does not tell
/// its name, so only the whole zone can show whether anything else is right.
fn check_nsec3_near(
    old: &IndexedChain<'_>,
    new: &IndexedChain<'_>,
    touched: &Touched,
    report: &mut Report<'_>,
) -> bool {
    let (zone, apex) = (new.zone, new.zone.apex());
    // The names without visible data, and whether one that needs a link is known to lie below.
    let mut empty = HashMap::<&Name, bool>::new();
    // The names that no longer exist.
    let mut gone = HashSet::new();
    for (node, kind) in touched {
        let (node, is_needed) = (node.view(), kind.is_secure(node.view()));
        if *kind != NodeKind::Hidden {
            check_nsec3(new, node, *kind, is_needed, report);
        } else if has_data(node)
            || old.zone.node(node.owner).is_some_and(|old| has_data(old.view()))
        {
            empty.entry(node.owner).or_default();
        }
        between(node.owner, apex).for_each(|above| *empty.entry(above).or_default() |= is_needed);
    }
    for (name, is_needed) in empty {
        let hash = new.params.hash(name);
        if look_up(zone, name).1 != NodeKind::Hidden {
            continue;
        }
        if is_needed || has_below(zone, name, |_, kind| kind != NodeKind::Hidden) {
            let lost_link = || new.link(hash).is_none() && old.link(hash).is_some();
            let is_needed = is_needed
                || (lost_link() && has_below(zone, name, |node, kind| kind.is_secure(node)));
            check_nsec3(new, Node::empty(name), NodeKind::Hidden, is_needed, report);
        } else if new.link(hash).is_some() {
            return false;
        } else {
            gone.insert(hash);
        }
    }

    touched.iter().filter_map(|(node, _)| Hash::of_owner(node.view().owner, apex)).all(|hash| {
        let (was, is) = (old.link(hash), new.link(hash));
        for link in is.iter().chain(&new.before(hash)) {
            let leads_on = new.link(link.next).and(new.before(link.next));
            let next = leads_on.filter(|before| before.hash == link.hash).map(|_| link.next);
            link.check_next(next, apex, report);
        }
        let is_explained = was.as_ref().map(|link| &link.bitmap)
            == is.as_ref().map(|link| &link.bitmap)
            || new.claimed.borrow().contains(&hash)
            || gone.contains(&hash);
        // A span that stops opting out may leave untouched names uncovered.
        let opts_out = |link: Option<Nsec3Fields>, chain: &IndexedChain<'_>| {
            link.or_else(|| chain.before(hash)).is_some_and(|link| link.opts_out)
        };
        is_explained && opts_out(was, old) <= opts_out(is, new)
    })
}

fn has_below(
    zone: &dyn ZoneRead,
    name: &Name,
    is_sought: impl Fn(Node<'_>, NodeKind) -> bool,
) -> bool {
    let above = |name: &Name| zone.node(name);
    let is_cut =
        |name: &Name| above(name).is_some_and(|node| hides_below(node.view(), zone.apex()));
    let mut cuts = Cuts::above(name, zone.apex(), above);
    // Below a cut there is nothing to find, however many names there are.
    !name.ancestors().take_while(|name| name.is_within(zone.apex())).any(is_cut)
        && find_below(zone, name, |node| is_sought(node, cuts.kind(node)).then_some(())).is_some()
}

/// A chain that is read through the zone's own indexes.
struct IndexedChain<'a> {
    zone: &'a dyn ZoneRead,
    params: Params<'a>,
    /// The hashes of the names that were checked.
    claimed: RefCell<HashSet<Hash>>,
}

impl IndexedChain<'_> {
    fn link(&self, hash: Hash) -> Option<Nsec3Fields> {
        self.read(self.zone.node(&hashed_owner(hash, self.zone.apex()))?)
    }

    fn before(&self, hash: Hash) -> Option<Nsec3Fields> {
        self.read(self.zone.nsec3_before(hash)?)
    }

    fn read(&self, node: NodeBuf) -> Option<Nsec3Fields> {
        Nsec3Fields::at(node.view(), self.zone.apex(), self.params)
    }
}

impl Chain for IndexedChain<'_> {
    fn claim(&self, name: &Name) -> Option<Box<[u8]>> {
        let hash = self.params.hash(name);
        self.claimed.borrow_mut().insert(hash);
        self.link(hash).map(|link| link.bitmap)
    }

    fn lists(&self, name: &Name) -> bool {
        self.link(self.params.hash(name)).is_some()
    }

    fn is_opted_out(&self, name: &Name) -> bool {
        self.before(self.params.hash(name)).is_some_and(|link| link.opts_out)
    }
}
