//! One NSEC3 of the active chain: `hash, flags, template, sized items, [next hash]`.
//!
//! The template, in the pool or in place, is `TTL, letter case, NSEC3 flags, sized apex, sized
//! bitmap`. The apex is empty unless the owner spells it in a letter case of its own.

use std::ops::Deref;

use wire::nsec3::{Hash, Nsec3, SHA1};
use wire::{Name, NameArray, Rtype};

use crate::bytes::{Bytes, Section, push_sized};
use crate::item::{Encoder, Items};
use crate::node::SplitNode;
use crate::pool::Share;

const SHARED_TEMPLATE: u8 = 1;
/// The next hash is not that of the link that follows in the image.
const OWN_NEXT: u8 = 2;

#[derive(Clone, Copy)]
pub struct Nsec3Entry<'a> {
    pub hash: &'a [u8; 20],
    pub ttl: u32,
    /// A bit for each character of the owner's first label that is in upper case, if it is a letter.
    upper_case: u32,
    flags: &'a [u8; 1],
    own_apex: &'a [u8],
    bitmap: &'a [u8],
    next: &'a [u8; 20],
    signatures: Items<'a>,
}

/// An NSEC3's owner below the apex. It is far cheaper to move than a [`NameArray`].
#[derive(Clone, Copy)]
pub struct HashedName([u8; 34]);

impl Deref for HashedName {
    type Target = Name;

    #[inline]
    fn deref(&self) -> &Name {
        Name::split(&self.0).map_or(Name::ROOT, |(name, _)| name)
    }
}

impl<'a> Nsec3Entry<'a> {
    /// Leaves `rest` at the start of the next link of `chain`.
    #[inline(always)]
    pub(crate) fn read(
        rest: &mut Bytes<'a>,
        chain: Section<'a>,
        pool: Section<'a>,
    ) -> Option<Self> {
        let (hash, flags) = (rest.array()?, rest.u8()?);
        let mut template =
            if flags & SHARED_TEMPLATE != 0 { pool.at(rest.u32()?)? } else { Bytes(rest.sized()?) };
        let signatures = Items { rest: Bytes(rest.sized()?), pool };
        let own_next = if flags & OWN_NEXT != 0 { Some(rest.array()?) } else { None };
        *rest = chain.next(*rest);
        Some(Self {
            hash,
            ttl: template.u32()?,
            upper_case: template.u32()?,
            flags: template.array()?,
            own_apex: template.sized()?,
            bitmap: template.sized()?,
            next: own_next.or(rest.0.first_chunk())?,
            signatures,
        })
    }

    /// The owner's first label, in the letter case in which it came.
    #[inline(always)]
    pub fn label(&self) -> [u8; 32] {
        let mask = self.upper_case;
        let mut label = Hash(*self.hash).label_from(if mask == u32::MAX { b'A' } else { b'a' });
        if !matches!(mask, 0 | u32::MAX) {
            (0..32)
                .filter(|at| mask >> at & 1 != 0)
                .for_each(|at| label[at].make_ascii_uppercase());
        }
        label
    }

    #[inline]
    pub fn relative(&self) -> HashedName {
        let mut name = [0; 34];
        name[0] = 32;
        name[1..33].copy_from_slice(&self.label());
        HashedName(name)
    }

    /// The apex as the owner spells it.
    #[inline]
    pub(crate) fn spelled(&self, apex: &'a Name) -> &'a Name {
        Bytes(self.own_apex).name().unwrap_or(apex)
    }

    pub fn owner(&self, apex: &'a Name) -> Option<NameArray> {
        self.relative().under(self.spelled(apex)).ok()
    }

    /// The record's data, when joined. `params` are the fields that the whole chain shares.
    #[inline]
    pub(crate) fn parts(&self, params: &'a [u8]) -> [&'a [u8]; 6] {
        // Only a chain with SHA-1 is ever active.
        [&[SHA1], self.flags, params.get(2..).unwrap_or_default(), &[20], self.next, self.bitmap]
    }

    #[inline]
    pub fn signatures(&self) -> Items<'a> {
        self.signatures
    }
}

impl<P: Share> Encoder<P> {
    /// `next_hash` is the hash of the link that will be written right after this one.
    #[inline]
    pub(crate) fn encode_link(
        &mut self,
        split: &SplitNode<'_>,
        (hash, nsec3): (Hash, Nsec3<'_>),
        apex: &Name,
        next_hash: Option<&Hash>,
        out: &mut Vec<u8>,
    ) {
        let node = split.node;
        self.encode_items(node.owner, node.signatures(Rtype::NSEC3).into_iter());
        let ttl = node.rrset(Rtype::NSEC3).map_or(0, |set| set.ttl);
        let own_apex = if split.spelled_apex == apex.as_bytes() { &[] } else { split.spelled_apex };
        self.template.clear();
        self.template.extend_from_slice(&ttl.to_le_bytes());
        self.template.extend_from_slice(&upper_case_mask(&split.labels[1..]).to_le_bytes());
        self.template.push(nsec3.flags);
        push_sized(&mut self.template, &[own_apex]);
        push_sized(&mut self.template, &[nsec3.bitmap]);

        let reference = self.pool.share(&self.template);
        let own_next = next_hash.is_none_or(|next_hash| next_hash.0 != nsec3.next);
        out.extend_from_slice(&hash.0);
        out.push(SHARED_TEMPLATE * u8::from(reference.is_some()) + OWN_NEXT * u8::from(own_next));
        match reference {
            Some(reference) => out.extend_from_slice(&reference.to_le_bytes()),
            None => push_sized(out, &[&self.template]),
        }
        push_sized(out, &[&self.items]);
        if own_next {
            out.extend_from_slice(nsec3.next);
        }
    }
}

/// All ones for a label in upper case, so that a signer's labels share one template.
#[inline]
fn upper_case_mask(label: &[u8]) -> u32 {
    let any = |test: fn(&u8) -> bool| label.iter().fold(false, |any, byte| any | test(byte));
    match (any(u8::is_ascii_lowercase), any(u8::is_ascii_uppercase)) {
        (false, _) => u32::MAX,
        (_, false) => 0,
        _ => label.iter().rfold(0, |mask, byte| mask << 1 | u32::from(byte.is_ascii_uppercase())),
    }
}
