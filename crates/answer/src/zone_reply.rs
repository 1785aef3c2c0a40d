//! Writes the record sets of one zone, with their RRSIGs, into a reply.

use arrayvec::ArrayVec;
use image::{Item, Items, NodeRef};
use wire::{Class, Full, Name, Owner, Rtype, Section, Writer};
use zone::Rrset;

use crate::apex_records::ApexRecords;
use crate::batch::{OpenZone, Top};
use crate::resolve::MAX_ALIASES;
use crate::signature_cache::Online;
use crate::{Provenance, Rule};

/// Why a reply could not be completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyError {
    Full,
    /// It needs a signature that may not be made now.
    Unsigned,
    /// The zone lacks its SOA, or its signer failed.
    Broken,
}

impl From<Full> for ReplyError {
    fn from(_: Full) -> Self {
        Self::Full
    }
}

pub(crate) type Written = Result<(), ReplyError>;

pub(crate) struct ZoneReply<'a, 'z, 'w> {
    pub(crate) writer: &'a mut Writer<'w>,
    pub(crate) zone: &'a OpenZone<'z>,
    /// The question's name and the zone's apex within it, in lower case as they were written.
    pub(crate) qname: &'a Name,
    pub(crate) apex: &'a Name,
    /// Of the question's name.
    pub(crate) top: &'a Top<'z>,
    /// Set if they are this zone's, and may be used.
    pub(crate) apex_records: Option<&'a ApexRecords<'z>>,
    pub(crate) qtype: Rtype,
    pub(crate) wants_dnssec: bool,
    pub(crate) adds_addresses: bool,
    /// Set if denials and wildcard answers are signed at query time.
    pub(crate) online: Option<Online<'a>>,
    /// The addresses of the DNAMEs and proofs written so far, since each may stand only once.
    pub(crate) written: ArrayVec<usize, { 2 * MAX_ALIASES + 4 }>,
    pub(crate) trace: Option<&'a mut Vec<Provenance>>,
}

impl ZoneReply<'_, '_, '_> {
    /// Writes a set of `node` with its signatures, and tells whether the node has that set.
    #[inline]
    pub(crate) fn set(
        &mut self,
        section: Section,
        owner: &Name,
        node: &NodeRef<'_>,
        rtype: Rtype,
        rule: Rule,
    ) -> Result<bool, ReplyError> {
        let mut items = node.items();
        let Some(set) = items.seek(rtype) else { return Ok(false) };
        self.signed_set(section, owner, set, &items, u32::MAX)?;
        self.explain(node, rule);
        Ok(true)
    }

    /// Writes `set` and the signatures that `items` starts with, with no TTL above `max_ttl`.
    #[inline(never)]
    pub(crate) fn signed_set(
        &mut self,
        section: Section,
        owner: &Name,
        set: Rrset<'_>,
        items: &Items<'_>,
        max_ttl: u32,
    ) -> Result<(), Full> {
        let (mut owner, rtype, ttl) = (self.owner(owner), set.key.subject, set.ttl.min(max_ttl));
        for rdata in set.rdatas() {
            self.writer.record_of(section, &mut owner, rtype, ttl, rdata)?;
        }
        match self.wants_dnssec {
            true => self.signatures_of(section, &mut owner, rtype, *items, max_ttl),
            false => Ok(()),
        }
    }

    #[inline(always)]
    pub(crate) fn signatures_of(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        covered: Rtype,
        mut items: Items<'_>,
        max_ttl: u32,
    ) -> Result<(), Full> {
        while let Some(item) = items.next_signatures(covered) {
            self.item(section, owner, item, max_ttl)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn item(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        item: Item<'_>,
        max_ttl: u32,
    ) -> Result<(), Full> {
        match item {
            Item::Set(set) => {
                *owner =
                    self.records(section, *owner, Rrset { ttl: set.ttl.min(max_ttl), ..set })?;
                Ok(())
            }
            Item::Signature(signature) => {
                let fields = (Rtype::RRSIG, Class::IN, signature.ttl.min(max_ttl));
                self.writer.raw_record(section, owner, fields, &signature.parts())
            }
        }
    }

    /// Gives the owner back, so that the callers can keep theirs in registers.
    #[inline(never)]
    fn records<'o>(
        &mut self,
        section: Section,
        mut owner: Owner<'o>,
        set: Rrset<'_>,
    ) -> Result<Owner<'o>, Full> {
        for rdata in set.rdatas() {
            self.writer.record_of(section, &mut owner, set.rtype(), set.ttl, rdata)?;
        }
        Ok(owner)
    }

    /// A name that was cut from the question needs no search.
    #[inline]
    pub(crate) fn owner<'n>(&self, name: &'n Name) -> Owner<'n> {
        if self.is_from_question(name) {
            Owner::in_question(name, self.qname)
        } else {
            Owner::new(name)
        }
    }

    #[inline]
    pub(crate) fn is_from_question(&self, name: &Name) -> bool {
        self.qname.as_bytes().as_ptr_range().end == name.as_bytes().as_ptr_range().end
    }

    /// The ancestor of `name` whose node this is.
    #[inline]
    pub(crate) fn name_of<'n>(&self, node: &NodeRef<'_>, name: &'n Name) -> &'n Name {
        name.ancestor_of_len(node.relative.as_bytes().len() - 1 + self.apex.as_bytes().len())
    }

    /// Tells whether what is stored at this address is asked about for the first time.
    #[inline]
    pub(crate) fn is_new(&mut self, stored: &[u8]) -> bool {
        let address = stored.as_ptr().addr();
        !self.written.contains(&address) && self.written.try_push(address).is_ok()
    }

    /// Says that the records written since the last call came from `node`.
    #[inline(always)]
    pub(crate) fn explain(&mut self, node: &NodeRef<'_>, rule: Rule) {
        if self.trace.is_some() {
            self.explain_node(node, rule);
        }
    }

    #[cold]
    fn explain_node(&mut self, node: &NodeRef<'_>, rule: Rule) {
        if let Some(owner) = node.owner(self.zone.reader.image.apex) {
            self.explain_name(&owner, rule);
        }
    }

    #[inline]
    pub(crate) fn explain_name(&mut self, node: &Name, rule: Rule) {
        if let Some(trace) = &mut self.trace {
            let records = self.writer.header.counts[1..].iter().copied().map(usize::from).sum();
            trace.resize(records, Provenance { node: node.into(), rule });
        }
    }
}
