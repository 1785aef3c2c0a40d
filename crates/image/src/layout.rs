//! The sections of one compiled zone, and the trailer that locates them.

use wire::Name;
use wire::nsec3::Params;
use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};
use zone::Tally;

use crate::bytes::{Bytes, Section};
use crate::names::Bucket;
use crate::nsec3_index::ChainSlot;

/// Units of 64 bytes reach 256 GiB.
pub(crate) const MAX_SHIFT: u8 = 6;
pub(crate) const CACHE_LINE: usize = 64;

#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Trailer {
    pub(crate) apex_len: u8,
    pub(crate) shift: u8,
    pub(crate) params_len: U16,
    /// The sizes of three sections, in units.
    pub(crate) pool: U32,
    pub(crate) chain: U32,
    pub(crate) nodes: U32,
    /// How many elements five sections have.
    pub(crate) landmarks: U32,
    pub(crate) nsec_owners: U32,
    pub(crate) chain_index: U32,
    pub(crate) chain_ranges: U32,
    pub(crate) buckets: U32,
    /// The link that matches or covers the wildcard at the apex.
    pub(crate) wildcard_link: U32,
    pub(crate) wildcard_matches: u8,
    pub(crate) records: U64,
    pub(crate) wire_bytes: U64,
    pub(crate) digest: U128,
}

impl Trailer {
    /// Splits a compiled zone into what precedes the apex, the apex and the trailer.
    #[inline]
    pub(crate) fn split(zone: &[u8]) -> Option<(&[u8], &Name, &Self)> {
        let (rest, trailer) = Self::ref_from_suffix(zone).ok()?;
        let (rest, apex) = rest.split_at(rest.len().checked_sub(trailer.apex_len.into())?);
        Some((rest, Name::split(apex).ok()?.0, trailer))
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally {
            records: self.records.get(),
            bytes: self.wire_bytes.get(),
            digest: self.digest.get(),
        }
    }
}

/// A compiled zone, split into its sections and ready for lookups.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub apex: &'a Name,
    pub(crate) trailer: &'a Trailer,
    /// The fields that all NSEC3s of the active chain share. Empty if there is none.
    pub(crate) params: &'a [u8],
    pub(crate) pool: Section<'a>,
    pub(crate) chain: Section<'a>,
    pub(crate) nodes: Section<'a>,
    pub(crate) landmarks: &'a [U32],
    pub(crate) nsec_owners: &'a [U32],
    pub(crate) chain_index: &'a [ChainSlot],
    pub(crate) chain_ranges: &'a [U32],
    pub(crate) buckets: &'a [Bucket],
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(crate) fn parse(zone: &'a [u8]) -> Option<Self> {
        let (rest, apex, trailer) = Trailer::split(zone)?;
        let (rest, params) = rest.split_at(rest.len().checked_sub(trailer.params_len.into())?);
        let (rest, buckets) = rest.split_at(
            rest.len().checked_sub(trailer.buckets.get() as usize * size_of::<Bucket>())?,
        );
        let shift = Some(trailer.shift).filter(|&shift| shift <= MAX_SHIFT)?;
        let mut rest = Bytes(rest);
        let mut section = |units: U32| {
            Some(Section { bytes: rest.take((units.get() as usize) << shift)?, shift })
        };
        Some(Self {
            apex,
            trailer,
            params,
            pool: section(trailer.pool)?,
            chain: section(trailer.chain)?,
            nodes: section(trailer.nodes)?,
            landmarks: elements(&mut rest, trailer.landmarks)?,
            nsec_owners: elements(&mut rest, trailer.nsec_owners)?,
            chain_index: elements(&mut rest, trailer.chain_index)?,
            chain_ranges: elements(&mut rest, trailer.chain_ranges)?,
            buckets: elements(&mut Bytes(buckets), trailer.buckets)?,
        })
    }

    /// The parameters of the NSEC3 chain that the zone is served from.
    #[inline]
    pub fn nsec3_params(&self) -> Option<Params<'a>> {
        Params::split(self.params).map(|(params, ..)| params).filter(Params::is_usable)
    }
}

#[inline]
fn elements<'a, T: FromBytes + Immutable>(rest: &mut Bytes<'a>, count: U32) -> Option<&'a [T]> {
    let elements;
    (elements, rest.0) = <[T]>::ref_from_prefix_with_elems(rest.0, count.get() as usize).ok()?;
    Some(elements)
}

/// What the bytes of a compiled zone are spent on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sections {
    /// Names with their records and signatures.
    pub nodes: u64,
    /// NS sets, and the parts of RRSIGs and NSEC3s, that are stored once.
    pub shared: u64,
    /// The active NSEC3 chain with its signatures.
    pub nsec3: u64,
    /// Indexes and the trailer.
    pub indexes: u64,
}

impl Sections {
    pub fn total(&self) -> u64 {
        self.nodes + self.shared + self.nsec3 + self.indexes
    }
}

impl std::ops::AddAssign for Sections {
    fn add_assign(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.shared += other.shared;
        self.nsec3 += other.nsec3;
        self.indexes += other.indexes;
    }
}
