//! A handle on one compiled zone, in a mapped file or on the heap.

use std::fmt;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use budget::{Build, Table, TableWriter};
use wire::nsec3::Hash;
use wire::{Name, NameBuf};
use zerocopy::little_endian::U32;
use zone::{Cursor, Node, NodeBuf, Tally, ZoneRead, nodes_per_span};

use crate::compile::Plan;
use crate::layout::{CACHE_LINE, Trailer};
use crate::names::LANDMARK_EVERY;
use crate::{Entries, Entry, Error, Sections, View};

pub(crate) enum Backing {
    Mapped(sys::Map),
    Heap(Box<[u8]>),
    /// On the heap or in a spill file.
    Budgeted(Box<Table<u8>>),
}

impl From<Table<u8>> for Backing {
    fn from(bytes: Table<u8>) -> Self {
        bytes
            .into_uncounted()
            .map_or_else(|it| Self::Budgeted(it.into()), |it| Self::Heap(it.into()))
    }
}

impl Backing {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Heap(bytes) => bytes,
            Self::Budgeted(bytes) => bytes,
        }
    }
}

/// Cheap to clone. It keeps the whole file that it lies in mapped.
#[derive(Clone)]
pub struct ZoneImage {
    backing: Arc<Backing>,
    range: Range<usize>,
}

const CHECKED: &str = "the layout was checked when the zone was opened";

impl ZoneImage {
    /// Compiles a zone on the heap, or into a spill file if the budget has no room for it.
    pub fn compile(zone: &impl ZoneRead) -> io::Result<Self> {
        Self::compile_within(zone, Build::unwatched())
    }

    pub fn compile_within(zone: &impl ZoneRead, build: &Build) -> io::Result<Self> {
        let mut bytes = TableWriter::with_capacity(build.budget(), 2 * zone::USUAL_NODE_LEN);
        Plan::new(zone, build)?.write(&mut bytes)?;
        let range = 0..bytes.len();
        let image = Self::within(Arc::new(bytes.finish()?.into()), range);
        image.ok_or_else(|| io::Error::other(Error::BAD_LAYOUT))
    }

    /// Takes back what [`ZoneImage::as_bytes`] gave. Those bytes carry no checksum or version.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        let range = 0..bytes.len();
        Self::within(Arc::new(Backing::Heap(bytes.into())), range).ok_or(Error::BAD_LAYOUT)
    }

    pub(crate) fn within(backing: Arc<Backing>, range: Range<usize>) -> Option<Self> {
        View::parse(backing.bytes().get(range.clone())?)?;
        Some(Self { backing, range })
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.backing.bytes()[self.range.clone()]
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        View::parse(self.as_bytes()).expect(CHECKED)
    }

    /// The file that the zone lies in.
    pub fn map(&self) -> Option<&sys::Map> {
        if let Backing::Mapped(map) = &*self.backing { Some(map) } else { None }
    }

    /// Whether it lies in a file that lasts, and not on the heap or in a spill file.
    pub fn is_mapped(&self) -> bool {
        matches!(*self.backing, Backing::Mapped(_))
    }

    /// Whether it lies on the heap, and is too small for the memory budget to count it.
    pub fn is_uncounted(&self) -> bool {
        matches!(*self.backing, Backing::Heap(_))
    }

    pub fn tally(&self) -> Tally {
        self.view().trailer.tally()
    }

    pub fn sections(&self) -> Sections {
        let view = self.view();
        let [nodes, shared, nsec3] =
            [view.nodes, view.pool, view.chain].map(|s| s.bytes.len() as u64);
        Sections { nodes, shared, nsec3, indexes: self.range.len() as u64 - nodes - shared - nsec3 }
    }

    /// Starts loading a small zone whole.
    #[inline]
    pub fn prefetch_if_small(&self) {
        const LINES: usize = 12;
        let bytes = self.as_bytes();
        if bytes.len() <= LINES * CACHE_LINE {
            bytes.chunks(CACHE_LINE).for_each(sys::prefetch);
        }
        bytes.last().map(sys::prefetch);
    }
}

impl fmt::Debug for ZoneImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ZoneImage({}, {} bytes)", self.apex(), self.range.len())
    }
}

impl ZoneRead for ZoneImage {
    #[inline]
    fn apex(&self) -> &Name {
        Trailer::split(self.as_bytes()).expect(CHECKED).1
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        let view = self.view();
        view.entry(name)?.to_buf(&view)
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        let zone = self.view();
        let entries = zone.entries_from(start.without(zone.apex).as_deref().unwrap_or(Name::ROOT));
        Box::new(ImageCursor { zone, entries, node: NodeBuf::new(Name::ROOT) })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        let view = self.view();
        let nodes = (view.landmarks.len() + 1) * LANDMARK_EVERY;
        let step = nodes_per_span(every, nodes, view.nodes.bytes.len()).div_ceil(LANDMARK_EVERY);
        let node_owner =
            |at: &U32| Some(NameBuf::from(&*view.node_at(at.get())?.owner(view.apex)?));
        let mut names = Vec::from_iter(
            view.landmarks.iter().skip(step - 1).step_by(step).filter_map(node_owner),
        );
        // Where the names are alike, the whole NSEC3 chain would lie between two of them.
        let links =
            view.chain_index.iter().step_by(every).skip(1).filter_map(|slot| view.link_in(slot));
        names.extend(links.filter_map(|link| Some(NameBuf::from(&*link.owner(view.apex)?))));
        names.sort_by(|a, b| a.canonical_cmp(b));
        names.dedup();
        names
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        let view = self.view();
        let relative = name.without(view.apex)?;
        let node =
            view.nsec_owners_before(Some(&relative)).chain(view.nsec_owners_before(None)).next()?;
        self.node(&node.owner(view.apex)?)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        let link = self.view().proof(&hash.preceding())?.link;
        self.node(&link.owner(self.apex())?)
    }
}

struct ImageCursor<'a> {
    zone: View<'a>,
    entries: Entries<'a>,
    node: NodeBuf,
}

impl Cursor for ImageCursor<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        let entry: Entry<'_> = self.entries.next()?;
        entry.decode(&self.zone, &mut self.node)
    }
}
