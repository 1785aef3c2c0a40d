//! The lookups that answers are made of, over an image and its overlay alike.

use image::{LinkPlace, NodeRef, Nsec3Entry, Proof, View, name_hash};
use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray};

use crate::overlay::Overlay;

/// One version of a zone, opened for a query. Nothing here allocates.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub image: View<'a>,
    pub(crate) overlay: Option<&'a Overlay>,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn apex_node(&self) -> Option<NodeRef<'a>> {
        match self.overlay.and_then(|overlay| overlay.find(Name::ROOT, name_hash(Name::ROOT))) {
            Some(replacement) => replacement.visible_node(),
            None => self.image.apex_node(),
        }
    }

    /// The node of a relative name in lower case.
    #[inline]
    pub fn find(&self, relative: &Name) -> Option<NodeRef<'a>> {
        self.find_hashed(relative, name_hash(relative))
    }

    /// The same, given the name's [`name_hash`].
    #[inline(always)]
    pub fn find_hashed(&self, relative: &Name, hash: u64) -> Option<NodeRef<'a>> {
        match self.overlay.and_then(|overlay| overlay.find(relative, hash)) {
            Some(replacement) => replacement.visible_node(),
            None => self.image.find(relative, hash),
        }
    }

    /// The nearest node with an NSEC before a relative name, wrapping round.
    pub fn nsec_before(&self, relative: &Name) -> Option<NodeRef<'a>> {
        self.last_nsec_before(Some(relative)).or_else(|| self.last_nsec_before(None))
    }

    /// The parameters of the NSEC3 chain that proofs come from.
    #[inline]
    pub fn nsec3_params(&self) -> Option<Params<'a>> {
        self.image.nsec3_params()
    }

    /// Whether that chain has any link. If not, proofs are made of NSECs.
    #[inline]
    pub fn has_nsec3_chain(&self) -> bool {
        let removed = self.overlay.map_or(0, |overlay| overlay.totals.removed_links);
        self.image.link_count() as u64 > removed || self.proof(&Hash([0; 20])).is_some()
    }

    /// The NSEC3 that matches or covers `name`, whose node this is, if it has one.
    #[inline]
    pub fn proof_of_name(&self, name: &Name, node: Option<&NodeRef<'_>>) -> Option<Proof<'a>> {
        let linked = node.and_then(|node| self.image.linked_proof(node));
        self.trusted(linked).or_else(|| self.proof(&self.nsec3_params()?.hash(name)))
    }

    /// The NSEC3 that matches or covers the wildcard right below `encloser`.
    #[inline]
    pub fn proof_of_wildcard(&self, encloser: &Name) -> Option<Proof<'a>> {
        let is_apex = encloser.as_bytes().len() == self.image.apex.as_bytes().len();
        let linked = if is_apex { self.image.apex_wildcard_proof() } else { None };
        self.trusted(linked)
            .or_else(|| self.proof_of_name(&NameArray::child(b"*", encloser).ok()?, None))
    }

    #[inline]
    pub fn proof(&self, hash: &Hash) -> Option<Proof<'a>> {
        self.proof_at(self.image.find_link(hash), hash)
    }

    /// The same, given what [`View::find_link`] found.
    #[inline]
    pub fn proof_at(&self, place: Option<LinkPlace>, hash: &Hash) -> Option<Proof<'a>> {
        self.trusted(place.and_then(|place| self.image.proof_at(place, hash))).or_else(|| {
            let overlay = self.overlay?;
            let link = (self.last_link(overlay, hash))
                .or_else(|| self.last_link(overlay, &Hash([255; 20])))?;
            Some(Proof { link, matches: *link.hash == hash.0 })
        })
    }

    #[inline]
    fn trusted(&self, proof: Option<Proof<'a>>) -> Option<Proof<'a>> {
        proof
            .filter(|proof| self.overlay.is_none_or(|overlay| overlay.trusts_link(proof.link.hash)))
    }

    /// The last link at or before `hash`.
    fn last_link(&self, overlay: &'a Overlay, hash: &Hash) -> Option<Nsec3Entry<'a>> {
        let ours = overlay.last_link(hash).and_then(|it| it.entry().link);
        (self.image.links_back_from(hash))
            .take_while(|link| ours.is_none_or(|ours| link.hash > ours.hash))
            .find(|link| overlay.trusts_link(link.hash) || overlay.get(&link.relative()).is_none())
            .or(ours)
    }

    fn last_nsec_before(&self, relative: Option<&Name>) -> Option<NodeRef<'a>> {
        let mut compiled = self.image.nsec_owners_before(relative);
        let Some(overlay) = self.overlay else { return compiled.next() };
        let ours = overlay.last_nsec_before(relative).and_then(|it| it.entry().node);
        compiled
            .take_while(|node| {
                ours.is_none_or(|ours| node.relative.canonical_cmp(ours.relative).is_gt())
            })
            .find(|node| overlay.get(node.relative).is_none())
            .or(ours)
    }
}
