//! How the compiler, signer, verifier and transfers read a zone, wherever it is held.

use wire::nsec3::{Hash, Nsec3, Params};
use wire::{Name, NameBuf, Record, RecordRef, Rtype, Serial, Soa};

use crate::{Node, NodeBuf, SetKey};

/// Lends nodes one at a time, in canonical order.
pub trait Cursor: Send {
    fn next(&mut self) -> Option<Node<'_>>;
}

/// A zone as its records: glue, hidden data and NSEC3 owners are nodes like any other, and an
/// empty non-terminal is none.
pub trait ZoneRead: Sync {
    fn apex(&self) -> &Name;

    fn node(&self, name: &Name) -> Option<NodeBuf>;

    /// The nodes at and after `start`, which is within the zone.
    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_>;

    /// Ascending names below the apex, with about `every` nodes between each two, or with fewer if
    /// the nodes are large.
    fn landmarks(&self, every: usize) -> Vec<NameBuf>;

    /// The nearest node before `name` that has an NSEC, wrapping round.
    fn nsec_before(&self, name: &Name) -> Option<NodeBuf>;

    /// The nearest link of the active NSEC3 chain before `hash`, wrapping round.
    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf>;

    fn nodes(&self) -> Box<dyn Cursor + '_> {
        self.nodes_from(self.apex())
    }

    /// Splits the zone into parts of about `nodes` nodes, for threads to share.
    fn spans(&self, nodes: usize) -> Vec<Span> {
        let landmarks = self.landmarks(nodes);
        let starts = std::iter::once(self.apex().to_owned()).chain(landmarks.clone());
        let ends = landmarks.into_iter().map(Some).chain([None]);
        starts.zip(ends).map(|(start, end)| Span { start, end }).collect()
    }

    fn soa(&self) -> Option<Record> {
        let apex = self.node(self.apex())?;
        let apex = apex.view();
        apex.rrset(Rtype::SOA)?.records(apex.owner).next().map(RecordRef::to_record)
    }

    fn serial(&self) -> Option<Serial> {
        Soa::parse(&self.soa()?.rdata).map(|soa| soa.serial)
    }

    /// Every record once, the SOA first: the order of a dump and of an AXFR.
    fn try_for_each_record<E>(
        &self,
        mut visit: impl FnMut(RecordRef<'_>) -> Result<(), E>,
    ) -> Result<(), E>
    where
        Self: Sized,
    {
        self.soa().iter().try_for_each(|soa| visit(soa.view()))?;
        let mut nodes = self.nodes();
        while let Some(node) = nodes.next() {
            (node.rrsets())
                .filter(|set| set.key != SetKey::data(Rtype::SOA) || node.owner != self.apex())
                .flat_map(|set| set.records(node.owner))
                .try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

/// Lets a `&dyn ZoneRead` go where a sized zone is asked for.
impl<Z: ZoneRead + ?Sized> ZoneRead for &Z {
    fn apex(&self) -> &Name {
        Z::apex(self)
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        Z::node(self, name)
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        Z::nodes_from(self, start)
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        Z::landmarks(self, every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        Z::nsec_before(self, name)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        Z::nsec3_before(self, hash)
    }
}

/// The names from `start` up to, but without, `end`. Neither need have a node.
#[derive(Clone, Debug)]
pub struct Span {
    pub start: NameBuf,
    pub end: Option<NameBuf>,
}

impl Span {
    #[inline]
    pub fn for_each(&self, zone: &(impl ZoneRead + ?Sized), mut visit: impl FnMut(Node<'_>)) {
        // Equality is far cheaper than order, so look for the first node that is not ours.
        let stop = (self.end.as_ref())
            .and_then(|end| zone.nodes_from(end).next().map(|node| node.owner.to_owned()));
        let mut nodes = zone.nodes_from(&self.start);
        while let Some(node) = nodes.next().filter(|node| Some(node.owner) != stop.as_deref()) {
            visit(node);
        }
    }
}

/// How many nodes are as much work and memory as `usual` ordinary ones, in a zone whose `nodes`
/// take `len` bytes.
#[inline]
pub fn nodes_per_span(usual: usize, nodes: usize, len: usize) -> usize {
    const ORDINARY_LEN: usize = 256;
    (usual.saturating_mul(ORDINARY_LEN) / (len / nodes.max(1)).max(ORDINARY_LEN)).max(1)
}

/// The parameters of the NSEC3 chain that a zone with this apex node is served from.
pub fn active_nsec3_params(apex: Node<'_>) -> Option<Params<'_>> {
    Params::active(apex.rrset(Rtype::NSEC3PARAM)?.rdatas())
}

/// The hash and the NSEC3 of `node`, if it is a link of the chain with `params`.
#[inline]
pub fn chain_link<'a>(
    node: Node<'a>,
    apex: &Name,
    params: Params<'_>,
) -> Option<(Hash, Nsec3<'a>)> {
    let mut rdatas = node.rrset(Rtype::NSEC3)?.rdatas();
    let nsec3 = Nsec3::parse(rdatas.next()?)?;
    let fits = rdatas.next().is_none() && nsec3.params == params && nsec3.next.len() == 20;
    Some((Hash::of_owner(node.owner, apex).filter(|_| fits)?, nsec3))
}
