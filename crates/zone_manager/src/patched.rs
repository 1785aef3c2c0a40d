//! A zone with a few names replaced, without a copy of the rest.

use wire::nsec3::Hash;
use wire::{Name, NameBuf, Record, Rtype};
use zone::{ChangeError, Changeset, Cursor, Node, NodeBuf, ZoneRead};

/// The denial chains are those of the zone under it, so a patch must not alter them.
pub(crate) struct Patched<'a> {
    zone: Box<dyn ZoneRead + 'a>,
    /// In canonical order. An empty one hides its name.
    patches: Vec<NodeBuf>,
    /// The places of those that are not empty.
    filled: Vec<usize>,
}

impl<'a> Patched<'a> {
    pub(crate) fn new(zone: &'a dyn ZoneRead, change: &Changeset) -> Result<Self, ChangeError> {
        Self::owning(Box::new(zone), change)
    }

    pub(crate) fn owning(
        zone: Box<dyn ZoneRead + 'a>,
        change: &Changeset,
    ) -> Result<Self, ChangeError> {
        let patches = Vec::from_iter(change.replacements(&&*zone)?.into_iter().map(|(_, new)| new));
        let filled = (0..patches.len()).filter(|&at| !patches[at].view().is_empty()).collect();
        Ok(Self { zone, patches, filled })
    }

    pub(crate) fn with_soa(zone: &'a dyn ZoneRead, soa: &Record) -> Self {
        Self::with_apex_set(zone, Rtype::SOA, std::slice::from_ref(soa))
    }

    pub(crate) fn with_apex_set(zone: &'a dyn ZoneRead, rtype: Rtype, set: &[Record]) -> Self {
        let old = zone.node(zone.apex()).unwrap_or_else(|| NodeBuf::new(zone.apex()));
        let others = old.view().records().filter(|record| record.rtype != rtype);
        let apex =
            NodeBuf::from_records(old.view().owner, others.chain(set.iter().map(Record::view)));
        let filled = Vec::from_iter((!apex.view().is_empty()).then_some(0));
        Self { zone: Box::new(zone), patches: vec![apex], filled }
    }

    fn patches_from(&self, name: &Name) -> &[NodeBuf] {
        let is_before = |patch: &NodeBuf| patch.view().owner.canonical_cmp(name).is_lt();
        &self.patches[self.patches.partition_point(is_before)..]
    }

    fn patch(&self, name: &Name) -> Option<&NodeBuf> {
        self.patches_from(name).first().filter(|patch| patch.view().owner == name)
    }

    /// The first node at or after `name`.
    fn first_from(&self, name: &Name) -> Option<NodeBuf> {
        let start = self.patches.len() - self.patches_from(name).len();
        let patch = self
            .filled
            .get(self.filled.partition_point(|&at| at < start))
            .map(|&at| &self.patches[at]);
        let is_first = |node: &Node<'_>| {
            patch.is_none_or(|patch| node.owner.canonical_cmp(patch.view().owner).is_lt())
        };
        let mut nodes = self.zone.nodes_from(name);
        while let Some(node) = nodes.next().filter(is_first) {
            if self.patch(node.owner).is_none() {
                return Some(node.to_buf());
            }
        }
        patch.cloned()
    }
}

impl ZoneRead for Patched<'_> {
    fn apex(&self) -> &Name {
        self.zone.apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        match self.patch(name) {
            Some(patch) => (!patch.view().is_empty()).then(|| patch.clone()),
            None => self.zone.node(name),
        }
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        let (patches, nodes) = (self.patches_from(start), self.zone.nodes_from(start));
        Box::new(PatchedNodes { patched: self, patches, nodes, replacement: None })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        self.zone.landmarks(every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        let node = self.zone.nsec_before(name)?;
        Some(self.patch(node.view().owner).cloned().unwrap_or(node))
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        self.zone.nsec3_before(hash)
    }
}

struct PatchedNodes<'a> {
    patched: &'a Patched<'a>,
    /// Those that are still to come.
    patches: &'a [NodeBuf],
    nodes: Box<dyn Cursor + 'a>,
    /// What the last call gave in place of the zone's own node. Both cursors go on after it.
    replacement: Option<NodeBuf>,
}

impl Cursor for PatchedNodes<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        if let Some(replacement) = self.replacement.take() {
            let (name, zone) = (replacement.view().owner, &self.patched.zone);
            let skipped = usize::from(self.patched.patch(name).is_some());
            self.patches = &self.patched.patches_from(name)[skipped..];
            self.nodes = zone.nodes_from(name);
            if zone.node(name).is_some() {
                self.nodes.next();
            }
        }
        let node = self.nodes.next();
        match self.patches.first().map(|patch| patch.view().owner) {
            Some(name) if node.is_none_or(|node| name.canonical_cmp(node.owner).is_le()) => {
                self.replacement = self.patched.first_from(name);
                self.replacement.as_ref().map(NodeBuf::view)
            }
            _ => node,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_the_zone_to_which_the_change_was_applied() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let [old, new] = [(); 2].map(|()| {
                let names = (0..8).map(|n| (n, random.u8(..3))).filter(|&(_, text)| text > 0);
                zonefile::zone(
                    "z",
                    &names.map(|(n, text)| format!("h{n} TXT {text}\n")).collect::<String>(),
                )
            });
            let patched = Patched::new(&old, &Changeset::between(&old, &new)).unwrap();
            assert_eq!(Changeset::between(&patched, &new), Changeset::default());
            for n in 0..9 {
                let name: NameBuf = format!("h{n}.z").parse().unwrap();
                let first = |zone: &dyn ZoneRead| zone.nodes_from(&name).next().map(Node::to_buf);
                assert!(first(&patched) == first(&new) && patched.node(&name) == new.node(&name));
            }
        }
    }
}
