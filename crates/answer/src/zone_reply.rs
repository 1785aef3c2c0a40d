//! Writes the record sets of one zone, with their RRSIGs, into a reply.

use arrayvec::ArrayVec;
use image::{Item, NodeRef};
use snapshot::Reader;
use wire::nsec3::Hash;
use wire::{Class, Full, Name, Owner, Rtype, Section, Writer};
use zone::SetKey;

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

pub(crate) struct ZoneReply<'a, 'w> {
    pub(crate) writer: &'a mut Writer<'w>,
    pub(crate) zone: &'a Reader<'a>,
    pub(crate) apex_node: &'a NodeRef<'a>,
    /// The question's name and the zone's apex within it, in lower case as they were written.
    pub(crate) qname: &'a Name,
    pub(crate) apex: &'a Name,
    /// The NSEC3 hash of the question's ancestor right below the apex, if it is known.
    pub(crate) top_hash: Option<&'a Hash>,
    pub(crate) qtype: Rtype,
    pub(crate) wants_dnssec: bool,
    /// Set if denials and wildcard answers are signed at query time.
    pub(crate) online: Option<Online<'a>>,
    /// The addresses of the DNAMEs and proofs written so far, since each may stand only once.
    pub(crate) written: ArrayVec<usize, { 2 * MAX_ALIASES + 4 }>,
    pub(crate) trace: Option<&'a mut Vec<Provenance>>,
}

impl<'a> ZoneReply<'a, '_> {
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
        self.set_capped(section, owner, node, rtype, u32::MAX).inspect(|_| self.explain(node, rule))
    }

    /// The same with no TTL above `max_ttl`, and nothing said of why.
    #[inline]
    pub(crate) fn set_capped(
        &mut self,
        section: Section,
        owner: &Name,
        node: &NodeRef<'_>,
        rtype: Rtype,
        max_ttl: u32,
    ) -> Result<bool, ReplyError> {
        let mut items = node.items();
        let wanted = SetKey::data(rtype);
        let Some(set) = items.find(|item| item.key() >= wanted).filter(|item| item.key() == wanted)
        else {
            return Ok(false);
        };
        let mut owner = self.owner(owner);
        self.item(section, &mut owner, set, max_ttl)?;
        if self.wants_dnssec {
            for signatures in items.take_while(|item| item.key().subject == rtype) {
                self.item(section, &mut owner, signatures, max_ttl)?;
            }
        }
        Ok(true)
    }

    #[inline]
    pub(crate) fn item(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        item: Item<'_>,
        max_ttl: u32,
    ) -> Result<(), Full> {
        match item {
            Item::Set(set) => set.rdatas().try_for_each(|rdata| {
                self.writer.record_of(section, owner, set.rtype(), set.ttl.min(max_ttl), rdata)
            }),
            Item::Signature(signature) => {
                let fields = (Rtype::RRSIG, Class::IN, signature.ttl.min(max_ttl));
                self.writer.raw_record(section, owner, fields, &signature.parts())
            }
        }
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
        name.suffix(node.relative.as_bytes().len() - 1 + self.apex.as_bytes().len())
    }

    /// Tells whether what is stored at this address is asked about for the first time.
    #[inline]
    pub(crate) fn is_new(&mut self, stored: &[u8]) -> bool {
        let address = stored.as_ptr().addr();
        !self.written.contains(&address) && self.written.try_push(address).is_ok()
    }

    /// Says that the records written since the last call came from `node`.
    #[inline]
    pub(crate) fn explain(&mut self, node: &NodeRef<'_>, rule: Rule) {
        if self.trace.is_some()
            && let Some(owner) = node.owner(self.zone.image.apex)
        {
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
