//! One version of one zone: an image, and what changed since it was compiled.

use std::cmp::Ordering;
use std::fmt;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use budget::Build;
use image::{Entries, Entry, Item, View, ZoneImage};
use wire::nsec3::Hash;
use wire::{Name, NameBuf, Record, RecordRef, Rtype};
use zone::{
    ChangeError, Changeset, Cursor, Node, NodeBuf, NodeChange, SetKey, Tally, ZoneRead,
    active_nsec3_params,
};

use crate::overlay::Overlay;
use crate::replacement::Replacement;
use crate::{Delta, HasApex, Reader};

/// A zone up to this size is compiled again for each change. That takes some microseconds, and
/// less memory than an overlay's maps.
pub const SMALL_ZONE_LEN: usize = 4096;

/// Immutable, and cheap to clone.
#[derive(Clone)]
pub struct ZoneVersion {
    image: ZoneImage,
    overlay: Option<Arc<Overlay>>,
}

impl From<ZoneImage> for ZoneVersion {
    fn from(image: ZoneImage) -> Self {
        Self { image, overlay: None }
    }
}

impl ZoneVersion {
    /// The version after `change`, in time proportional to the change. Only a switch to another
    /// NSEC3 chain costs as much as the zone is large.
    pub fn apply(&self, change: &Changeset) -> Result<Self, ChangeError> {
        self.clone().into_applied(change)
    }

    /// The same, but copies only those parts of the overlay that another version shares.
    pub fn into_applied(self, change: &Changeset) -> Result<Self, ChangeError> {
        let replacements = change.replacements(&self)?;
        self.into_replaced(&replacements)
    }

    /// The same, given the change's [replacements](Changeset::replacements) in this version.
    pub fn into_replaced(mut self, replacements: &[NodeChange]) -> Result<Self, ChangeError> {
        self.overlay_with(replacements);
        let apex = self.node(self.image.apex());
        let params = apex.as_ref().and_then(|apex| active_nsec3_params(apex.view()));
        if self.image.as_bytes().len() > SMALL_ZONE_LEN
            && params == self.image.view().nsec3_params()
        {
            return Ok(self);
        }
        ZoneImage::compile(&self)
            .map(Self::from)
            .map_err(|it| ChangeError::NotCompiled(it.to_string()))
    }

    /// Writes all that changed since the image, or since the first `kept` deltas, as one delta.
    pub fn write_delta(&self, kept: usize, out: &mut dyn Write, build: &Build) -> io::Result<()> {
        let overlay = self.overlay.clone().unwrap_or_else(|| Overlay::new(&self.image).into());
        overlay.write_delta(kept, &self.image.view(), out, build)
    }

    /// The version that wrote `delta`, if this one has its image and the same first `kept` deltas.
    pub fn into_delta_version(mut self, kept: usize, delta: Delta) -> Self {
        Arc::make_mut(self.overlay.get_or_insert_with(|| Overlay::new(&self.image).into()))
            .push_delta(kept, delta);
        self
    }

    /// Whether one is a clone of the other.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.image.as_bytes(), other.image.as_bytes())
            && self.overlay.as_ref().map(Arc::as_ptr) == other.overlay.as_ref().map(Arc::as_ptr)
    }

    #[inline(always)]
    pub fn reader(&self) -> Reader<'_> {
        Reader { image: self.image.view(), overlay: self.overlay.as_deref() }
    }

    /// The image under the overlay. It is the whole version unless [`Self::has_overlay`].
    #[inline]
    pub fn image(&self) -> &ZoneImage {
        &self.image
    }

    /// Whether the SOA has a signature.
    pub fn is_signed(&self) -> bool {
        let is_it = |item: Item<'_>| item.key() == SetKey::signatures(Rtype::SOA);
        self.reader().apex_node().is_some_and(|apex| apex.items().any(is_it))
    }

    pub fn has_overlay(&self) -> bool {
        self.overlay.is_some()
    }

    /// About how much heap a merge into a mapped image would free.
    pub fn heap_bytes(&self) -> usize {
        self.image_heap_bytes() + self.overlay.as_ref().map_or(0, |overlay| overlay.heap_bytes())
    }

    /// The same without the overlay's filter, which grows with the zone, and which the first change
    /// after a merge brings back.
    pub fn unmerged_bytes(&self) -> usize {
        self.image_heap_bytes() + self.overlay.as_ref().map_or(0, |overlay| overlay.recent_bytes())
    }

    fn image_heap_bytes(&self) -> usize {
        if self.image.is_mapped() { 0 } else { self.image.as_bytes().len() }
    }

    pub fn tally(&self) -> Tally {
        self.overlay.as_ref().map_or_else(|| self.image.tally(), |overlay| overlay.totals.tally)
    }

    /// Visits the names that have records, from `start` on in canonical order, without decoding them.
    #[inline(always)]
    pub fn try_for_each_entry<'a, B>(
        &'a self,
        start: &Name,
        mut visit: impl FnMut(&Entry<'a>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut entries = self.entries_from(start);
        while let Some(entry) = entries.next_entry() {
            visit(&entry)?;
        }
        ControlFlow::Continue(())
    }

    fn entries_from(
        &self,
        start: &Name,
    ) -> Merged<'_, impl Iterator<Item = Replacement<'_>> + Send + use<'_>> {
        let start = start.without(self.apex()).unwrap_or_else(|| Name::ROOT.into());
        let replacements = self.overlay.as_ref().map(|overlay| overlay.iter_from(&start));
        let mut replacements = replacements.into_iter().flatten();
        let compiled = self.image.view().entries_from(&start);
        Merged { compiled, replacement: replacements.next(), replacements }
    }

    fn overlay_with(&mut self, replacements: &[NodeChange]) {
        let overlay =
            Arc::make_mut(self.overlay.get_or_insert_with(|| Overlay::new(&self.image).into()));
        for (old, new) in replacements {
            overlay.totals.tally -= Tally::of(old.view());
            overlay.totals.tally += Tally::of(new.view());
        }
        overlay.replace(&self.image.view(), replacements.iter().map(|(_, new)| new.view()));
    }
}

impl fmt::Debug for ZoneVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ZoneVersion({}, serial {:?})", self.image.apex(), self.serial())
    }
}

impl HasApex for ZoneVersion {
    fn zone_apex(&self) -> &Name {
        self.image.apex()
    }
}

impl ZoneRead for ZoneVersion {
    #[inline]
    fn apex(&self) -> &Name {
        self.image.apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        let relative = name.without(self.apex())?;
        match self.overlay.as_ref().and_then(|overlay| overlay.get(&relative)) {
            Some(replacement) => replacement.entry().to_buf(&self.image.view()),
            None => self.image.node(name),
        }
    }

    /// Without decoding the apex's other records.
    fn soa(&self) -> Option<Record> {
        let apex = self.reader().apex_node()?;
        let owner = apex.owner(self.apex())?;
        apex.rrset(Rtype::SOA)?.records(&owner).next().map(RecordRef::to_record)
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        if self.overlay.is_none() {
            return self.image.nodes_from(start);
        }
        let (image, node) = (self.image.view(), NodeBuf::new(Name::ROOT));
        Box::new(MergedCursor { image, entries: self.entries_from(start), node })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        self.image.landmarks(every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        let node = self.reader().nsec_before(&name.without(self.apex())?)?;
        self.node(&node.owner(self.apex())?)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        self.node(&self.reader().proof(&hash.preceding())?.link.owner(self.apex())?)
    }
}

/// The image's entries, with the overlay's in their places.
struct Merged<'a, R> {
    compiled: Entries<'a>,
    /// The next one, and those after it.
    replacement: Option<Replacement<'a>>,
    replacements: R,
}

impl<'a, R: Iterator<Item = Replacement<'a>>> Merged<'a, R> {
    #[inline(always)]
    fn next_entry(&mut self) -> Option<Entry<'a>> {
        while let Some(replacement) = self.replacement {
            match self.compiled.next_cmp(replacement.relative) {
                Some(Ordering::Less) => break,
                Some(Ordering::Equal) => _ = self.compiled.next(),
                _ => {}
            }
            self.replacement = self.replacements.next();
            if let Some(entry) = Some(replacement.entry()).filter(|entry| !entry.is_empty()) {
                return Some(entry);
            }
        }
        self.compiled.next()
    }
}

struct MergedCursor<'a, R> {
    image: View<'a>,
    entries: Merged<'a, R>,
    node: NodeBuf,
}

impl<'a, R: Iterator<Item = Replacement<'a>> + Send> Cursor for MergedCursor<'a, R> {
    fn next(&mut self) -> Option<Node<'_>> {
        self.entries.next_entry()?.decode(&self.image, &mut self.node)
    }
}

#[cfg(test)]
mod tests {
    use wire::{Record, Rtype};
    use zone::Zone;

    use super::*;

    #[test]
    fn a_change_weighs_the_same_in_any_zone() {
        let record = |n: usize| {
            let owner = format!("n{n}").parse().unwrap();
            Record { owner, rtype: Rtype::A, ttl: 1, rdata: [0; 4].into() }
        };
        let [small, large] = [1000, 10_000].map(|names| {
            let records = Vec::from_iter((1..names).map(record));
            let zone = Zone::from_records(Name::ROOT, records.iter().map(Record::view));
            let old = ZoneVersion::from(ZoneImage::compile(&zone).unwrap());
            let new = old.apply(&Changeset { removed: Vec::new(), added: vec![record(0)] });
            new.unwrap().unmerged_bytes() - old.unmerged_bytes()
        });
        assert!(small > 0 && small == large);
    }

    #[test]
    fn a_false_count_of_records_does_not_size_the_overlay() {
        let mut bytes =
            ZoneImage::compile(&Zone::from_records(Name::ROOT, [])).unwrap().as_bytes().to_vec();
        let count_at = bytes.len() - 32;
        bytes[count_at..][..8].fill(0x7f);
        let version = ZoneVersion::from(ZoneImage::from_bytes(bytes).unwrap());
        assert!(version.tally().records > 1 << 60);

        let record =
            Record { owner: Name::ROOT.into(), rtype: Rtype::A, ttl: 1, rdata: [0; 4].into() };
        let changed = version.apply(&Changeset { removed: Vec::new(), added: vec![record] });
        assert_eq!(changed.unwrap().tally().records, 1);
    }
}
