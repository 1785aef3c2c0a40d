//! The record sets of a node or a link, as a run of tagged items.

use wire::{Name, Rtype};
use zone::{NodeBuf, Rrset, SetKey, USUAL_NODE_LEN};

use crate::bytes::{Bytes, Section, push_sized};
use crate::pool::Share;

/// `type, TTL, sized body`.
const DATA: u8 = 0;
/// The same, with the covered type.
const SIGNATURES: u8 = 1;
/// A reference to a `DATA` item in the pool.
const SHARED_NS: u8 = 2;
/// A reference to `TTL, head, sized tail` in the pool, then `sized times and signature`.
const SIGNATURE: u8 = 3;

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Set(Rrset<'a>),
    Signature(Signature<'a>),
}

/// One RRSIG, in the pieces in which it is stored.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    pub ttl: u32,
    /// Covered type, algorithm, labels and original TTL.
    head: &'a [u8; 8],
    /// Key tag and signer.
    tail: &'a [u8],
    times: &'a [u8; 8],
    signature: &'a [u8],
}

impl<'a> Signature<'a> {
    /// The record's data, when joined.
    #[inline]
    pub fn parts(&self) -> [&'a [u8]; 4] {
        [self.head, self.times, self.tail, self.signature]
    }

    #[inline]
    fn split(ttl: u32, rdata: &'a [u8]) -> Option<Self> {
        let mut rest = Bytes(rdata);
        let (head, times) = (rest.array()?, rest.array()?);
        let signature = Name::split(rest.0.get(2..)?).ok()?.1;
        Some(Self { ttl, head, times, tail: rest.take(rest.0.len() - signature.len())?, signature })
    }
}

impl Item<'_> {
    #[inline]
    pub fn key(&self) -> SetKey {
        match self {
            Self::Set(set) => set.key,
            Self::Signature(signature) => SetKey::of(Rtype::RRSIG, signature.head),
        }
    }

    #[inline]
    pub(crate) fn push_to(&self, node: &mut NodeBuf) {
        match self {
            Self::Set(set) => node.push_set(*set),
            Self::Signature(signature) => node.push(self.key(), signature.ttl, &signature.parts()),
        }
    }
}

/// The items in the order of their keys.
#[derive(Clone, Copy, Default)]
pub struct Items<'a> {
    pub(crate) rest: Bytes<'a>,
    pub(crate) pool: Section<'a>,
}

impl<'a> Items<'a> {
    /// Goes past the set of this type, and gives it. Its signatures come next. What stands before it
    /// is not read from the pool.
    #[inline(always)]
    pub fn seek(&mut self, rtype: Rtype) -> Option<Rrset<'a>> {
        loop {
            match self.rest.u8()? {
                SHARED_NS => {
                    let reference = self.rest.u32()?;
                    if rtype == Rtype::NS {
                        let mut shared = self.pool.at(reference)?;
                        return read_set(shared.u8()?, &mut shared);
                    }
                }
                SIGNATURE => _ = (self.rest.u32()?, self.rest.sized()?),
                tag => {
                    let set = read_set(tag, &mut self.rest)?;
                    if set.key.subject >= rtype {
                        return Some(set).filter(|set| set.key == SetKey::data(rtype));
                    }
                }
            }
        }
    }

    /// Takes the next item if it holds signatures of this type.
    #[inline(always)]
    pub fn next_signatures(&mut self, covered: Rtype) -> Option<Item<'a>> {
        matches!(self.rest.0, [SIGNATURE | SIGNATURES, ..]).then_some(())?;
        self.next().filter(|item| item.key().subject == covered)
    }

    /// Starts loading the NS set, if it is the first item and is in the pool.
    #[inline]
    pub(crate) fn prefetch_shared(mut self) -> Option<()> {
        self.rest.u8().filter(|&tag| tag == SHARED_NS)?;
        self.pool.at(self.rest.u32()?)?.prefetch::<2>();
        Some(())
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Item<'a>> {
        match self.rest.u8()? {
            SHARED_NS => {
                let mut shared = self.pool.at(self.rest.u32()?)?;
                read_set(shared.u8()?, &mut shared).map(Item::Set)
            }
            SIGNATURE => {
                let mut shared = self.pool.at(self.rest.u32()?)?;
                let (ttl, head, tail) = (shared.u32()?, shared.array()?, shared.sized()?);
                let (times, signature) = self.rest.sized()?.split_first_chunk()?;
                Some(Item::Signature(Signature { ttl, head, tail, times, signature }))
            }
            tag => read_set(tag, &mut self.rest).map(Item::Set),
        }
    }
}

#[inline(always)]
fn read_set<'a>(tag: u8, rest: &mut Bytes<'a>) -> Option<Rrset<'a>> {
    let key = SetKey { subject: Rtype(rest.u16()?), is_signatures: tag == SIGNATURES };
    Some(Rrset { key, ttl: rest.u32()?, body: rest.sized()? })
}

/// Turns sets into items. It keeps its buffers from one node to the next.
pub(crate) struct Encoder<P> {
    pub(crate) pool: P,
    pub(crate) items: Vec<u8>,
    pub(crate) template: Vec<u8>,
}

impl<P: Share> Encoder<P> {
    pub(crate) fn new(pool: P) -> Self {
        Self { pool, items: Vec::with_capacity(USUAL_NODE_LEN), template: Vec::new() }
    }

    /// Leaves the items for `sets` of `owner` in `self.items`.
    #[inline]
    pub(crate) fn encode_items<'a>(&mut self, owner: &Name, sets: impl Iterator<Item = Rrset<'a>>) {
        self.items.clear();
        for set in sets {
            let start = self.items.len();
            if set.key.is_signatures && self.push_signatures(set).is_some() {
                continue;
            }
            self.items.truncate(start);
            self.items.push(if set.key.is_signatures { SIGNATURES } else { DATA });
            self.items.extend_from_slice(&set.key.subject.0.to_le_bytes());
            self.items.extend_from_slice(&set.ttl.to_le_bytes());
            push_sized(&mut self.items, &[set.body]);
            // Servers named within their own domain serve no other.
            let may_repeat = set.rtype() == Rtype::NS && !set.body.ends_with(owner.as_bytes());
            if may_repeat && let Some(reference) = self.pool.share_servers(&self.items[start..]) {
                self.items.truncate(start);
                self.push_reference(SHARED_NS, reference);
            }
        }
    }

    #[inline]
    fn push_signatures(&mut self, set: Rrset<'_>) -> Option<()> {
        for rdata in set.rdatas() {
            let signature = Signature::split(set.ttl, rdata)?;
            self.template.clear();
            self.template.extend_from_slice(&set.ttl.to_le_bytes());
            self.template.extend_from_slice(signature.head);
            push_sized(&mut self.template, &[signature.tail]);
            let reference = self.pool.share(&self.template)?;
            self.push_reference(SIGNATURE, reference);
            push_sized(&mut self.items, &[signature.times, signature.signature]);
        }
        Some(())
    }

    #[inline]
    fn push_reference(&mut self, tag: u8, reference: u32) {
        self.items.push(tag);
        self.items.extend_from_slice(&reference.to_le_bytes());
    }
}
