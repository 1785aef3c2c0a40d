//! ALIAS records in a zone. The A and AAAA records at such a name are derived from its target.

use diagnostic::Diagnostic;
use rayon::prelude::*;
use wire::nsec3::Hash;
use wire::{Name, NameBuf, Record, RecordRef, Rtype};
use zone::{Cursor, Node, NodeBuf, Span, ZoneRead};

pub(crate) const ADDRESS_TYPES: [Rtype; 2] = [Rtype::A, Rtype::AAAA];
/// About a millisecond of work.
const SPAN_NODES: usize = 65_536;

/// A target's addresses of one family, of which there may be none.
#[derive(Clone, PartialEq)]
pub(crate) struct AddressSet {
    /// Sorted.
    pub(crate) rdatas: Vec<Box<[u8]>>,
    pub(crate) ttl: u32,
}

impl AddressSet {
    /// A cache counts a TTL down, so one that is a little lower than before is no news.
    pub(crate) fn is_news_after(&self, old: &Self) -> bool {
        let is_close = self.rdatas.is_empty() || (old.ttl / 2 + 1..=old.ttl).contains(&self.ttl);
        self.rdatas != old.rdatas || !is_close
    }
}

pub(crate) fn alias_at(node: Node<'_>) -> Option<RecordRef<'_>> {
    node.rrset(Rtype::ALIAS)?.records(node.owner).next()
}

pub(crate) fn target_of(alias: RecordRef<'_>) -> Option<&Name> {
    Some(Name::split(alias.rdata).ok()?.0)
}

pub(crate) fn addresses_at(node: Node<'_>) -> impl Iterator<Item = Record> {
    let sets = ADDRESS_TYPES.into_iter().filter_map(move |rtype| node.rrset(rtype));
    sets.flat_map(move |set| set.records(node.owner)).map(RecordRef::to_record)
}

/// The names that have an ALIAS, in no order.
pub fn find_aliases(zone: &dyn ZoneRead) -> Vec<NameBuf> {
    let search = |span: &Span| {
        let mut found = Vec::new();
        span.for_each(zone, |node| {
            found.extend(node.has(Rtype::ALIAS).then(|| node.owner.to_owned()))
        });
        found
    };
    zone.spans(SPAN_NODES).par_iter().flat_map_iter(search).collect()
}

/// For a file, which is served without the addresses that it has at `owners`.
pub fn warn_of_own_addresses(file: &dyn ZoneRead, owners: &[NameBuf]) -> Option<Diagnostic> {
    let has_any = |owner: &&NameBuf| {
        file.node(owner).is_some_and(|it| addresses_at(it.view()).next().is_some())
    };
    let what = format!(
        "`{}` has an ALIAS, whose target's addresses replace its own",
        owners.iter().find(has_any)?
    );
    Some(Diagnostic::warning(what, "remove the A and AAAA records, or the ALIAS"))
}

/// A zone as its source would give it: without the addresses at the names that have an ALIAS.
struct WithoutAliasAddresses<'z>(Box<dyn ZoneRead + 'z>);

struct Nodes<'z> {
    nodes: Box<dyn Cursor + 'z>,
    stripped: Option<NodeBuf>,
}

fn strip(node: Node<'_>) -> Option<NodeBuf> {
    node.has(Rtype::ALIAS).then(|| {
        let kept = node.records().filter(|record| !ADDRESS_TYPES.contains(&record.rtype));
        NodeBuf::from_records(node.owner, kept)
    })
}

impl Cursor for Nodes<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        let node = self.nodes.next()?;
        self.stripped = strip(node);
        Some(self.stripped.as_ref().map_or(node, NodeBuf::view))
    }
}

impl ZoneRead for WithoutAliasAddresses<'_> {
    fn apex(&self) -> &Name {
        self.0.apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        self.0.node(name).map(|node| strip(node.view()).unwrap_or(node))
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        Box::new(Nodes { nodes: self.0.nodes_from(start), stripped: None })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        self.0.landmarks(every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        self.0.nsec_before(name)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        self.0.nsec3_before(hash)
    }
}

/// `zone` without derived addresses, if it `has_any`.
pub(crate) fn without_addresses<'z>(
    zone: Box<dyn ZoneRead + 'z>,
    has_any: bool,
) -> Box<dyn ZoneRead + 'z> {
    if has_any { Box::new(WithoutAliasAddresses(zone)) } else { zone }
}
