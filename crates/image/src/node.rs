//! One name of a compiled zone: `flags, relative name, [apex], [link], sized items`.

use wire::nsec3::{Hash, Nsec3, Params};
use wire::{Name, NameArray, Rtype};
use zone::{Node, Rrset, chain_link};

use crate::bytes::{Bytes, Section, push_sized};
use crate::item::{Encoder, Items};
use crate::pool::Share;

/// Only an NSEC3 outside the active chain is here, so no lookup finds the name (RFC 5155 §7.2.8).
const HIDDEN: u8 = 1;
/// The owner spells the apex in another letter case, which follows.
const OWN_APEX: u8 = 2;
const LINKED: u8 = 4;
const LINK_MATCHES: u8 = 8;
const HAS_NS: u8 = 16;
const HAS_DNAME: u8 = 32;

/// A reference to the link that matches or covers a name.
#[derive(Clone, Copy)]
pub(crate) struct Nsec3Ref {
    pub(crate) reference: u32,
    pub(crate) matches: bool,
}

/// Where an encoded node waits for its link.
pub(crate) struct Nsec3RefSlot {
    flags_at: usize,
    reference_at: usize,
}

impl Nsec3RefSlot {
    #[inline]
    pub(crate) fn fill(&self, link: Nsec3Ref, out: &mut [u8]) {
        out[self.flags_at] |= LINK_MATCHES * u8::from(link.matches);
        out[self.reference_at..][..4].copy_from_slice(&link.reference.to_le_bytes());
    }
}

/// A node without items is an empty non-terminal.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    pub relative: &'a Name,
    flags: u8,
    link: u32,
    own_apex: Option<&'a Name>,
    pub(crate) items: Items<'a>,
}

impl<'a> NodeRef<'a> {
    #[inline(always)]
    pub(crate) fn read(rest: &mut Bytes<'a>, pool: Section<'a>) -> Option<Self> {
        let flags = rest.u8()?;
        let relative = rest.name()?;
        let own_apex = if flags & OWN_APEX != 0 { Some(rest.name()?) } else { None };
        let link = if flags & LINKED != 0 { rest.u32()? } else { 0 };
        Some(Self {
            relative,
            flags,
            link,
            own_apex,
            items: Items { rest: Bytes(rest.sized()?), pool },
        })
    }

    #[inline]
    pub fn items(&self) -> Items<'a> {
        self.items
    }

    #[inline]
    pub fn rrset(&self, rtype: Rtype) -> Option<Rrset<'a>> {
        self.items().seek(rtype)
    }

    #[inline]
    pub fn has_ns(&self) -> bool {
        self.flags & HAS_NS != 0
    }

    #[inline]
    pub fn has_dname(&self) -> bool {
        self.flags & HAS_DNAME != 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.rest.0.is_empty()
    }

    #[inline]
    pub fn is_hidden(&self) -> bool {
        self.flags & HIDDEN != 0
    }

    /// The whole name, in the letter case in which it came.
    #[inline]
    pub fn owner(&self, apex: &'a Name) -> Option<NameArray> {
        self.relative.under(self.spelled(apex)).ok()
    }

    /// The apex as the owner spells it.
    #[inline]
    pub(crate) fn spelled(&self, apex: &'a Name) -> &'a Name {
        self.own_apex.unwrap_or(apex)
    }

    #[inline]
    pub(crate) fn link(&self) -> Option<Nsec3Ref> {
        let matches = self.flags & LINK_MATCHES != 0;
        (self.flags & LINKED != 0).then_some(Nsec3Ref { reference: self.link, matches })
    }
}

/// The records of one name, sorted into a link of the active chain and the rest.
#[derive(Clone, Copy)]
pub(crate) struct SplitNode<'a> {
    pub(crate) node: Node<'a>,
    /// The owner's labels below the apex, and the apex as the owner spells it.
    pub(crate) labels: &'a [u8],
    pub(crate) spelled_apex: &'a [u8],
    pub(crate) link: Option<(Hash, Nsec3<'a>)>,
    /// Whether lookups can find the name.
    pub(crate) is_visible: bool,
}

impl<'a> SplitNode<'a> {
    /// The node must be within `apex`.
    #[inline]
    pub(crate) fn new(node: Node<'a>, apex: &Name, params: Option<Params<'_>>) -> Self {
        let owner = node.owner.as_bytes();
        let (labels, spelled_apex) =
            owner.split_at(owner.len().saturating_sub(apex.as_bytes().len()));
        let mut split = Self { node, labels, spelled_apex, link: None, is_visible: true };
        if labels.len() == 33 && !node.is_empty() {
            split.link = params.and_then(|params| chain_link(node, apex, params));
            split.is_visible = node.rrsets().any(|set| set.key.subject != Rtype::NSEC3)
                || (split.link.is_none() && Hash::of_owner(node.owner, apex).is_none());
        }
        split
    }

    /// Whether anything is left for a node once the link is taken out.
    #[inline]
    pub(crate) fn needs_node(&self) -> bool {
        self.is_visible || self.link.is_none()
    }

    #[inline]
    pub(crate) fn node_sets(&self) -> impl Iterator<Item = Rrset<'a>> + use<'a> {
        let has_link = self.link.is_some();
        self.node.rrsets().filter(move |set| !has_link || set.key.subject != Rtype::NSEC3)
    }
}

impl<P: Share> Encoder<P> {
    /// If the node `is_linked`, gives the place that is left for its link.
    #[inline]
    pub(crate) fn encode_node(
        &mut self,
        split: &SplitNode<'_>,
        apex: &Name,
        is_linked: bool,
        out: &mut Vec<u8>,
    ) -> Option<Nsec3RefSlot> {
        let flags_at = out.len();
        let own_apex = split.spelled_apex != apex.as_bytes();
        let flags = [
            (HIDDEN, !split.is_visible),
            (OWN_APEX, own_apex),
            (LINKED, is_linked),
            (HAS_NS, split.node.has(Rtype::NS)),
            (HAS_DNAME, split.node.has(Rtype::DNAME)),
        ];
        out.push(flags.iter().map(|&(flag, is_set)| flag * u8::from(is_set)).sum());
        out.extend_from_slice(split.labels);
        out.push(0);
        if own_apex {
            out.extend_from_slice(split.spelled_apex);
        }
        let place = is_linked.then_some(Nsec3RefSlot { flags_at, reference_at: out.len() });
        if is_linked {
            out.extend_from_slice(&[0; 4]);
        }
        self.encode_items(split.node.owner, split.node_sets());
        push_sized(out, &[&self.items]);
        place
    }
}
