//! All the records of one name, packed into one run of bytes.
//!
//! The sets stand in the order of their [`SetKey`], each as `key, TTL, body length,
//! body`. A body is `length, data` for each record, in canonical order and without duplicates.

use wire::{Name, NameArray, RecordRef, Rtype, rdata};

/// Names a set within its node. Signatures form one set for each type that they cover, with its
/// own TTL (RFC 4034 §3), which sorts right after that type's set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetKey {
    /// The type of the records, or the type that they sign.
    pub subject: Rtype,
    pub is_signatures: bool,
}

impl SetKey {
    #[inline]
    pub const fn data(rtype: Rtype) -> Self {
        Self { subject: rtype, is_signatures: false }
    }

    #[inline]
    pub const fn signatures(covered: Rtype) -> Self {
        Self { subject: covered, is_signatures: true }
    }

    /// The set to which a record belongs.
    #[inline]
    pub fn of(rtype: Rtype, rdata: &[u8]) -> Self {
        match (rtype, rdata.first_chunk()) {
            (Rtype::RRSIG, Some(&covered)) => Self::signatures(Rtype(u16::from_be_bytes(covered))),
            _ => Self::data(rtype),
        }
    }

    #[inline]
    pub fn rtype(self) -> Rtype {
        if self.is_signatures { Rtype::RRSIG } else { self.subject }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rrset<'a> {
    pub key: SetKey,
    pub ttl: u32,
    /// Each record's data behind its big-endian length, as in a message.
    pub body: &'a [u8],
}

impl<'a> Rrset<'a> {
    #[inline]
    pub fn rtype(&self) -> Rtype {
        self.key.rtype()
    }

    #[inline]
    pub fn rdatas(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let mut rest = self.body;
        std::iter::from_fn(move || {
            let (&len, after) = rest.split_first_chunk()?;
            let rdata;
            (rdata, rest) = after.split_at_checked(u16::from_be_bytes(len).into())?;
            Some(rdata)
        })
    }

    #[inline]
    pub fn first(&self) -> Option<&'a [u8]> {
        self.rdatas().next()
    }

    #[inline]
    pub fn records(self, owner: &'a Name) -> impl Iterator<Item = RecordRef<'a>> {
        let (rtype, ttl) = (self.rtype(), self.ttl);
        self.rdatas().map(move |rdata| RecordRef { owner, rtype, ttl, rdata })
    }
}

/// A name with its records. Without any, it stands for a name that was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node<'a> {
    pub owner: &'a Name,
    pub(crate) sets: &'a [u8],
}

const SET_HEADER_LEN: usize = 11;

impl<'a> Node<'a> {
    /// The most bytes that one name may hold: a thousand full messages.
    pub const MAX_LEN: usize = 64 << 20;

    #[inline]
    pub fn empty(owner: &'a Name) -> Self {
        Self { owner, sets: &[] }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Unlike `==`, this minds the owner's letter case.
    pub fn is_identical(&self, other: Node<'_>) -> bool {
        self.owner.is_identical(other.owner) && self.sets == other.sets
    }

    #[inline]
    pub fn rrsets(&self) -> impl Iterator<Item = Rrset<'a>> + Clone + use<'a> {
        let mut rest = self.sets;
        std::iter::from_fn(move || {
            let (&subject, after) = rest.split_first_chunk()?;
            let (&is_signatures, after) = after.split_first()?;
            let (&ttl, after) = after.split_first_chunk()?;
            let (&len, after) = after.split_first_chunk()?;
            let body;
            (body, rest) = after.split_at_checked(u32::from_le_bytes(len) as usize)?;
            let subject = Rtype(u16::from_le_bytes(subject));
            let key = SetKey { subject, is_signatures: is_signatures != 0 };
            Some(Rrset { key, ttl: u32::from_le_bytes(ttl), body })
        })
    }

    #[inline]
    pub fn rrset(&self, rtype: Rtype) -> Option<Rrset<'a>> {
        self.rrsets().find(|set| set.key == SetKey::data(rtype))
    }

    #[inline]
    pub fn signatures(&self, covered: Rtype) -> Option<Rrset<'a>> {
        self.rrsets().find(|set| set.key == SetKey::signatures(covered))
    }

    #[inline]
    pub fn has(&self, rtype: Rtype) -> bool {
        self.rrset(rtype).is_some()
    }

    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'a>> + use<'a> {
        let owner = self.owner;
        self.rrsets().flat_map(move |set| set.records(owner))
    }

    pub fn to_buf(self) -> NodeBuf {
        NodeBuf { owner: self.owner.into(), sets: RrsetPacker::from(self.sets.to_vec()) }
    }
}

/// Room for most nodes. Growing a buffer from nothing costs a small zone more than filling it.
pub const USUAL_NODE_LEN: usize = 512;

/// An owned [`Node`], which can be filled again without allocating.
#[derive(Clone, Debug)]
pub struct NodeBuf {
    owner: NameArray,
    sets: RrsetPacker,
}

impl NodeBuf {
    pub fn new(owner: &Name) -> Self {
        Node::empty(owner).to_buf()
    }

    /// For a node that is about to be filled.
    pub fn with_room() -> Self {
        Self { owner: Name::ROOT.into(), sets: Vec::with_capacity(USUAL_NODE_LEN).into() }
    }

    /// Sorts `records` and drops duplicates. A set takes the TTL of its first record, and the
    /// records' own owners are not looked at.
    pub fn from_records<'a>(
        owner: &Name,
        records: impl IntoIterator<Item = RecordRef<'a>>,
    ) -> Self {
        let key = |record: &RecordRef<'_>| SetKey::of(record.rtype, record.rdata);
        let mut records: Vec<RecordRef<'a>> = records.into_iter().collect();
        records.sort_by_key(key);
        let mut node = Self::new(owner);
        for set in records.chunk_by_mut(|a, b| key(a) == key(b)) {
            let RecordRef { rtype, ttl, .. } = set[0];
            set.sort_by(|a, b| rdata::canonical_cmp(rtype, a.rdata, b.rdata));
            for same in set.chunk_by(|a, b| rdata::canonical_cmp(rtype, a.rdata, b.rdata).is_eq()) {
                node.push(key(&same[0]), ttl, &[same[0].rdata]);
            }
        }
        node
    }

    #[inline]
    pub fn view(&self) -> Node<'_> {
        Node { owner: &self.owner, sets: &self.sets.bytes }
    }

    /// Empties the node, and gives it another owner.
    #[inline]
    pub fn reset(&mut self, owner: &Name) {
        self.owner = owner.into();
        self.sets.bytes.clear();
        self.sets.close();
    }

    /// Appends a record whose data is `parts`. Records must come in the node's order.
    #[inline]
    pub fn push(&mut self, key: SetKey, ttl: u32, parts: &[&[u8]]) {
        self.sets.push(key, ttl, parts);
    }

    /// Appends a whole set. Sets must come in the node's order.
    #[inline]
    pub fn push_set(&mut self, set: Rrset<'_>) {
        self.sets.extend_set(set.key, set.ttl, |bytes| bytes.extend_from_slice(set.body));
    }
}

impl PartialEq for NodeBuf {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for NodeBuf {}

/// Appends sets to a run of bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct RrsetPacker {
    pub(crate) bytes: Vec<u8>,
    /// The last set, and where its body starts.
    open: Option<(SetKey, usize)>,
}

impl From<Vec<u8>> for RrsetPacker {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, open: None }
    }
}

impl RrsetPacker {
    #[inline]
    pub(crate) fn push(&mut self, key: SetKey, ttl: u32, parts: &[&[u8]]) {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        self.extend_set(key, ttl, |bytes| {
            bytes.extend_from_slice(&(len as u16).to_be_bytes());
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
        });
    }

    #[inline]
    pub(crate) fn close(&mut self) {
        self.open = None;
    }

    #[inline]
    fn extend_set(&mut self, key: SetKey, ttl: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = match self.open {
            Some((open, start)) if open == key => start,
            _ => {
                let mut header = [0; SET_HEADER_LEN];
                header[..2].copy_from_slice(&key.subject.0.to_le_bytes());
                header[2] = key.is_signatures.into();
                header[3..7].copy_from_slice(&ttl.to_le_bytes());
                self.bytes.extend_from_slice(&header);
                self.bytes.len()
            }
        };
        self.open = Some((key, start));
        write(&mut self.bytes);
        let len = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
    }
}
