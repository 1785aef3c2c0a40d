//! A delta: the replacements of many changes, in a mapped file between the overlay and the image.
//!
//! `docs/state-folder.md` has the format.

use std::io::{self, Write};
use std::iter;
use std::ops::{Deref, Range};

use budget::{Build, Phase, Table, TableWriter};
use image::{View, name_hash};
use wire::Name;
use wire::nsec3::Hash;
use zerocopy::little_endian::{U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};
use zone::Tally;

use crate::filter::link_filter_hash;
use crate::overlay::Totals;
use crate::replacement::{Canonical, Replacement};

/// One name in so many is a landmark.
const LANDMARK_EVERY: u64 = 16;
/// The hash table has one spare slot for so many names.
const NAMES_PER_SPARE_SLOT: u64 = 4;

pub struct Delta {
    file: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    sections: [Range<usize>; SECTIONS],
    pub(crate) totals: Totals,
    pub(crate) names: u64,
}

#[derive(Clone, Copy)]
enum Section {
    Replacements,
    HashTable,
    Landmarks,
    NsecOwners,
    Links,
    /// The hashes that the filter needs for those of the image's links that are out of date.
    StaleLinks,
}

const SECTIONS: usize = Section::StaleLinks as usize + 1;

/// Where a replacement starts, under the key that its index is sorted by.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Slot {
    key: U64,
    start: U64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Footer {
    section_lens: [U64; SECTIONS],
    names: U64,
    removed_links: U64,
    records: U64,
    record_bytes: U64,
    digest: U128,
}

impl Delta {
    /// Reads the delta that lies at `range`. Damage within its sections gives wrong names and no
    /// panic, so the caller must have checked it.
    pub fn new(
        file: Box<dyn Deref<Target = [u8]> + Send + Sync>,
        range: Range<usize>,
    ) -> Option<Self> {
        let (body, footer) = Footer::ref_from_suffix(file.get(range.clone())?).ok()?;
        let mut end = range.start;
        let sections = footer.section_lens.map(|len| {
            let start = end;
            end = end.saturating_add(len.get() as usize);
            start..end
        });
        let (records, bytes) = (footer.records.get(), footer.record_bytes.get());
        let tally = Tally { records, bytes, digest: footer.digest.get() };
        let totals = Totals { tally, removed_links: footer.removed_links.get() };
        let (names, is_whole) = (footer.names.get(), end == range.start + body.len());
        (is_whole && names <= body.len() as u64).then_some(Self { file, sections, totals, names })
    }

    /// Writes `replacements`, which are in canonical order, and at most `count`.
    pub(crate) fn write<'a>(
        (replacements, count): (impl Iterator<Item = Replacement<'a>>, u64),
        Totals { tally, removed_links }: Totals,
        image: &View<'_>,
        out: &mut dyn Write,
        build: &Build,
    ) -> io::Result<()> {
        let [mut hashes, mut landmarks, mut nsec_owners, mut links] =
            [(); 4].map(|()| TableWriter::new(build.budget()));
        let (mut stale_links, mut len) = (TableWriter::new(build.budget()), 0);
        let step = build.step(Phase::Writing, Some(count));
        for (index, replacement @ Replacement { relative, bytes }) in (0..).zip(replacements) {
            let slot = |key: u64| Slot { key: key.into(), start: len.into() };
            hashes.push(slot(name_hash(relative)))?;
            if index % LANDMARK_EVERY == 0 {
                build.ensure_not_interrupted()?;
                step.advance(LANDMARK_EVERY);
                landmarks.push(slot(Canonical::new(relative).order))?;
            }
            if replacement.has_nsec() {
                nsec_owners.push(slot(Canonical::new(relative).order))?;
            }
            if let Some(hash) = Hash::of_owner(relative, Name::ROOT) {
                if let Some(proof) = image.proof(&hash) {
                    stale_links.push(U64::new(link_filter_hash(proof.link.hash)))?;
                }
                if replacement.entry().link.is_some() {
                    links.push(slot(link_key(&hash.0)))?;
                }
            }
            out.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
            out.write_all(bytes)?;
            len += (size_of::<u32>() + bytes.len()) as u64;
        }
        let names = hashes.len() as u64;
        let section_lens = [
            len,
            write_hash_table(hashes.finish()?, out)?,
            write_table(landmarks, out)?,
            write_table(nsec_owners, out)?,
            write_table(links, out)?,
            write_table(stale_links, out)?,
        ];
        let footer = Footer {
            section_lens: section_lens.map(U64::new),
            names: names.into(),
            removed_links: removed_links.into(),
            records: tally.records.into(),
            record_bytes: tally.bytes.into(),
            digest: tally.digest.into(),
        };
        out.write_all(footer.as_bytes())
    }

    /// The replacement for a name with this [`name_hash`].
    pub(crate) fn find(&self, relative: &Name, hash: u64) -> Option<Replacement<'_>> {
        let slots =
            self.array::<Slot>(Section::HashTable).get(home(hash, self.names) as usize..)?;
        // It is all but always among the first few. Names chosen to collide cost a logarithm.
        let mut near = 4;
        while slots.get(near - 1).is_some_and(|slot| slot.key.get() < hash) {
            near *= 2;
        }
        let first = slots[..near.min(slots.len())].partition_point(|slot| slot.key.get() < hash);
        let candidates = slots[first..].iter().take_while(|slot| slot.key.get() == hash);
        candidates.filter_map(|slot| self.at(slot)).find(|found| found.relative == relative)
    }

    /// The replacements at and after `start`, in canonical order.
    pub(crate) fn iter_from(&self, start: Canonical<'_>) -> Replacements<'_> {
        let landmark = self.before(Section::Landmarks, Some(start)).last();
        let offset = landmark.map_or(0, |slot| slot.start.get() as usize);
        let mut rest =
            Replacements(self.section(Section::Replacements).get(offset..).unwrap_or_default());
        while rest.clone().next().is_some_and(|it| it.relative.canonical_cmp(start.name).is_lt()) {
            rest.next();
        }
        rest
    }

    /// The names with an NSEC, backwards from before `end`, or from the last.
    pub(crate) fn nsec_owners_before(
        &self,
        end: Option<Canonical<'_>>,
    ) -> impl Iterator<Item = Replacement<'_>> + use<'_> {
        self.before(Section::NsecOwners, end).iter().rev().filter_map(|slot| self.at(slot))
    }

    /// The names with a link, backwards from `hash`.
    pub(crate) fn links_back_from(
        &self,
        hash: &Hash,
    ) -> impl Iterator<Item = Replacement<'_>> + use<'_> {
        let is_early = |slot: &Slot| {
            let whole = || self.at(slot).and_then(|it| it.entry().link).map(|link| *link.hash);
            slot.key.get().cmp(&link_key(&hash.0)).then_with(|| whole().cmp(&Some(hash.0))).is_le()
        };
        let slots = self.array(Section::Links);
        slots[..slots.partition_point(is_early)].iter().rev().filter_map(|slot| self.at(slot))
    }

    /// All that a filter must hold for this delta.
    pub(crate) fn filter_hashes(&self) -> impl Iterator<Item = u64> {
        let names = self.array::<Slot>(Section::HashTable).iter().map(|slot| &slot.key);
        names.chain(self.array(Section::StaleLinks)).map(|hash| hash.get())
    }

    fn before(&self, index: Section, end: Option<Canonical<'_>>) -> &[Slot] {
        let slots = self.array::<Slot>(index);
        let Some(Canonical { order, name }) = end else { return slots };
        let is_early = |slot: &Slot| {
            let by_name = || self.at(slot).map_or(Name::ROOT, |it| it.relative).canonical_cmp(name);
            slot.key.get().cmp(&order).then_with(by_name).is_lt()
        };
        &slots[..slots.partition_point(is_early)]
    }

    fn at(&self, slot: &Slot) -> Option<Replacement<'_>> {
        Replacements(self.section(Section::Replacements).get(slot.start.get() as usize..)?).next()
    }

    fn section(&self, section: Section) -> &[u8] {
        &self.file[self.sections[section as usize].clone()]
    }

    fn array<T: FromBytes + Immutable + Unaligned>(&self, section: Section) -> &[T] {
        <[T]>::ref_from_bytes(self.section(section)).unwrap_or_default()
    }
}

/// Replacements, each behind its length.
#[derive(Clone)]
pub(crate) struct Replacements<'a>(&'a [u8]);

impl<'a> Iterator for Replacements<'a> {
    type Item = Replacement<'a>;

    fn next(&mut self) -> Option<Replacement<'a>> {
        let (len, rest) = self.0.split_first_chunk()?;
        let bytes;
        (bytes, self.0) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        Some(Replacement::read(bytes))
    }
}

fn link_key(hash: &[u8; 20]) -> u64 {
    u64::from_be_bytes(hash.as_chunks().0[0])
}

/// The first slot in which a hash may be.
fn home(hash: u64, names: u64) -> u64 {
    ((u128::from(hash) * u128::from(names + names / NAMES_PER_SPARE_SLOT)) >> 64) as u64
}

/// The slots are sorted, and one is repeated until it has reached its home. Gives the length.
fn write_hash_table(slots: Table<Slot>, out: &mut dyn Write) -> io::Result<u64> {
    let order = |slot: &Slot| (slot.key.get(), slot.start.get());
    let top = |slot: &Slot| (slot.key.get() >> 32) as u32;
    let slots = slots.into_set(top, |a, b| order(a).cmp(&order(b)), |_, _| false)?;
    let mut written = 0;
    for slot in slots.parts().flatten() {
        let copies = home(slot.key.get(), slots.len() as u64).saturating_sub(written) + 1;
        iter::repeat_n(slot.as_bytes(), copies as usize).try_for_each(|it| out.write_all(it))?;
        written += copies;
    }
    Ok(written * size_of::<Slot>() as u64)
}

fn write_table<T: budget::Element>(table: TableWriter<T>, out: &mut dyn Write) -> io::Result<u64> {
    let table = table.finish()?;
    table.parts().try_for_each(|part| out.write_all(part.as_bytes()))?;
    Ok(size_of_val(&*table) as u64)
}
