//! A zone's NSEC3 chain as a table within the memory budget, for checks that look up every name.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use budget::{Build, Error, Phase, Table, TableWriter};
use foldhash::HashMap;
use wire::nsec3::{Hash, Nsec3, Params};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{ZoneRead, chain_link};

/// Their links fill about a part of the budget.
const NODES_PER_SPAN: usize = 4096;

/// In the order of the hashes.
pub struct Nsec3Chain {
    links: Table<Link>,
    bitmaps: TypeBitmaps,
    /// A bit for each link, which says that a name has been found for it.
    claimed: Vec<AtomicU64>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Link {
    pub hash: Hash,
    pub next: Hash,
    pub flags: u8,
    bitmap: U32,
}

/// A zone has few distinct type bitmaps, so links hold a number in their place.
#[derive(Default)]
pub struct TypeBitmaps {
    numbers: HashMap<Box<[u8]>, u32>,
    list: Vec<Box<[u8]>>,
}

impl TypeBitmaps {
    pub fn number_of(&mut self, bitmap: &[u8]) -> u32 {
        self.numbers.get(bitmap).copied().unwrap_or_else(|| {
            self.list.push(bitmap.into());
            *self.numbers.entry(bitmap.into()).or_insert(self.list.len() as u32 - 1)
        })
    }

    pub fn get(&self, number: u32) -> &[u8] {
        &self.list[number as usize]
    }

    /// Takes in those of `part`, and gives the new number for each of its own.
    pub fn absorb(&mut self, part: Self) -> Vec<u32> {
        part.list.iter().map(|bitmap| self.number_of(bitmap)).collect()
    }
}

impl Nsec3Chain {
    /// The links with `params` that `is_wanted`.
    pub fn gather(
        zone: &dyn ZoneRead,
        params: Params<'_>,
        is_wanted: fn(&Nsec3<'_>) -> bool,
        (build, phase): (&Build, Phase),
    ) -> Result<Self, Error> {
        let spans = zone.spans(NODES_PER_SPAN);
        let (mut links, mut bitmaps) = (TableWriter::new(build.budget()), TypeBitmaps::default());
        let gather = |span: usize, (links, bitmaps): &mut (Vec<Link>, TypeBitmaps)| {
            spans[span].for_each(zone, |node| {
                if let Some((hash, nsec3)) = chain_link(node, zone.apex(), params)
                    && let (Ok(next), true) = (nsec3.next.try_into(), is_wanted(&nsec3))
                {
                    let bitmap = bitmaps.number_of(nsec3.bitmap).into();
                    links.push(Link { hash, next: Hash(next), flags: nsec3.flags, bitmap });
                }
            });
        };
        build.step_of(phase, spans.len()).in_order(spans.len(), 1, gather, |(some, theirs)| {
            let numbers = bitmaps.absorb(std::mem::take(theirs));
            let renumbered =
                |link: Link| Link { bitmap: numbers[link.bitmap.get() as usize].into(), ..link };
            some.drain(..).try_for_each(|link| links.push(renumbered(link)))
        })?;
        let claimed = (0..links.len().div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { links: links.finish()?, bitmaps, claimed })
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    pub fn bitmap(&self, link: &Link) -> &[u8] {
        self.bitmaps.get(link.bitmap.get())
    }

    /// The link that matches `hash`, or else the one that covers it, if there is any.
    pub fn find(&self, hash: Hash) -> Result<&Link, Option<&Link>> {
        self.search(hash).map(|index| &self.links[index])
    }

    /// The same, and a link that matches is no longer [unclaimed](Self::unclaimed).
    pub fn claim(&self, hash: Hash) -> Result<&Link, Option<&Link>> {
        let index = self.search(hash)?;
        self.claimed[index / 64].fetch_or(1 << (index % 64), Relaxed);
        Ok(&self.links[index])
    }

    pub fn unclaimed(&self) -> impl Iterator<Item = &Link> {
        let is_claimed = |index: usize| self.claimed[index / 64].load(Relaxed) >> (index % 64) & 1;
        (0..self.links.len()).filter(move |&it| is_claimed(it) == 0).map(|it| &self.links[it])
    }

    /// Each link whose next hash is not that of the following link, with that link.
    pub fn breaks(&self) -> impl Iterator<Item = (&Link, &Link)> {
        let pairs = self.links.iter().zip(self.links.iter().cycle().skip(1));
        pairs.filter(|(link, successor)| link.next != successor.hash)
    }

    fn search(&self, hash: Hash) -> Result<usize, Option<&Link>> {
        let cover = |index: usize| self.links[..index].last().or(self.links.last());
        self.links.binary_search_by_key(&hash, |link| link.hash).map_err(cover)
    }
}
