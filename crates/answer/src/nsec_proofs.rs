//! The NSEC and NSEC3 records that prove a negative (RFC 4035 §3.1.3, RFC 5155 §7.2).

use image::{NodeRef, Proof};
use wire::{Class, Name, NameArray, Owner, Rtype, Section};

use crate::Rule;
use crate::locate::{Found, lookup_name};
use crate::zone_reply::{ReplyError, Written, ZoneReply};

impl<'a> ZoneReply<'a, '_> {
    /// Proves that `name` does not exist, or has nothing of the type asked for.
    #[inline]
    pub(crate) fn prove_denial(&mut self, name: &Name, found: Found<'a>) -> Written {
        if !self.wants_dnssec {
            Ok(())
        } else if self.online.is_some() {
            self.compact_nsec(Section::Authority, name, found)
        } else if self.zone.has_nsec3_chain() {
            self.deny_with_nsec3(name, found)
        } else {
            self.deny_with_nsec(name, found)
        }
    }

    /// Proves that nothing closer than the wildcard matches `name`.
    pub(crate) fn prove_expansion(&mut self, name: &Name, encloser: &NodeRef<'a>) -> Written {
        if !self.wants_dnssec || self.online.is_some() {
            Ok(())
        } else if self.zone.has_nsec3_chain() {
            let proof = self.cover_of_next_closer(name, self.name_of(encloser, name));
            self.nsec3(proof, Rule::ProofOfAbsence)
        } else {
            self.nsec(name, None, Rule::ProofOfAbsence)
        }
    }

    fn deny_with_nsec(&mut self, name: &Name, found: Found<'a>) -> Written {
        let (encloser, wildcard) = match found {
            Found::Exact(node) | Found::Cut(node) | Found::Dname(node) => {
                return self.nsec(name, Some(node), Rule::ProofOfTypes);
            }
            Found::Wildcard { encloser, wildcard } => (encloser, Some(wildcard)),
            Found::Missing { encloser } => (encloser, None),
        };
        self.nsec(name, None, Rule::ProofOfAbsence)?;
        let Ok(wildcard_name) = NameArray::child(b"*", self.name_of(&encloser, name)) else {
            return Ok(());
        };
        self.nsec(&wildcard_name, wildcard, Rule::ProofOfWildcard)
    }

    /// Writes the NSEC of `node`. A missing name and an empty non-terminal get the one before.
    fn nsec(&mut self, name: &Name, node: Option<NodeRef<'a>>, rule: Rule) -> Written {
        let before = || self.zone.nsec_before(&lookup_name(name, self.apex)?);
        let Some(node) = node.filter(|node| !node.is_empty()).or_else(before) else {
            return Ok(());
        };
        if self.is_new(node.relative.as_bytes())
            && let Ok(owner) = node.relative.under(self.apex)
        {
            self.set(Section::Authority, &owner, &node, Rtype::NSEC, rule)?;
        }
        Ok(())
    }

    #[inline]
    fn deny_with_nsec3(&mut self, name: &Name, found: Found<'a>) -> Written {
        match found {
            Found::Exact(node) | Found::Cut(node) | Found::Dname(node) => {
                self.prove_encloser(name, &node).map(drop)
            }
            Found::Wildcard { encloser, wildcard } => {
                self.prove_encloser(name, &encloser)?;
                let Ok(owner) = wildcard.relative.under(self.apex) else { return Ok(()) };
                // For a DS, an opt-out span says all that a missing NSEC3 can (RFC 5155 §7.2.4).
                let proof = (self.zone.proof_of_name(&owner, Some(&wildcard)))
                    .filter(|proof| proof.matches || self.qtype != Rtype::DS);
                self.nsec3(proof, Rule::ProofOfWildcard)
            }
            Found::Missing { encloser } => {
                let proven = self.prove_encloser(name, &encloser)?;
                self.nsec3(self.zone.proof_of_wildcard(proven), Rule::ProofOfWildcard)
            }
        }
    }

    /// Writes the NSEC3 of the nearest name at or above `node` that has one, as under opt-out not
    /// all do. Unless that is `name` itself, the NSEC3 that covers the next closer name follows.
    #[inline]
    fn prove_encloser<'n>(
        &mut self,
        name: &'n Name,
        node: &NodeRef<'a>,
    ) -> Result<&'n Name, ReplyError> {
        let mut encloser = self.name_of(node, name);
        let mut proof = self.zone.proof_of_name(encloser, Some(node));
        let mut cover = None;
        let apex_len = self.apex.as_bytes().len();
        while proof.is_some_and(|proof| !proof.matches) && encloser.as_bytes().len() > apex_len {
            cover = proof;
            encloser = encloser.parent().unwrap_or(Name::ROOT);
            let node = match encloser.as_bytes().len() == apex_len {
                true => Some(*self.apex_node),
                false => lookup_name(encloser, self.apex).and_then(|name| self.zone.find(&name)),
            };
            proof = self.zone.proof_of_name(encloser, node.as_ref());
        }
        if encloser.as_bytes().len() == name.as_bytes().len() {
            self.nsec3(proof, Rule::ProofOfTypes)?;
        } else {
            self.nsec3(proof, Rule::ProofOfEncloser)?;
            let cover = cover.or_else(|| self.cover_of_next_closer(name, encloser));
            self.nsec3(cover, Rule::ProofOfAbsence)?;
        }
        Ok(encloser)
    }

    #[inline]
    fn cover_of_next_closer(&self, name: &Name, encloser: &Name) -> Option<Proof<'a>> {
        let is_top = encloser.as_bytes().len() == self.apex.as_bytes().len();
        match self.top_hash.filter(|_| is_top && self.is_from_question(name)) {
            Some(hash) => self.zone.proof(hash),
            None => self.zone.proof_of_name(next_closer(name, encloser), None),
        }
    }

    #[inline]
    fn nsec3(&mut self, proof: Option<Proof<'a>>, rule: Rule) -> Written {
        let Some(Proof { link, .. }) = proof.filter(|proof| self.is_new(proof.link.hash)) else {
            return Ok(());
        };
        let label = link.label();
        let mut owner = Owner::hashed(&label, self.apex, self.qname);
        let (fields, rdata) =
            ((Rtype::NSEC3, Class::IN, link.ttl), self.zone.image.nsec3_parts(&link));
        self.writer.raw_record(Section::Authority, &mut owner, fields, &rdata)?;
        for signature in link.signatures() {
            self.item(Section::Authority, &mut owner, signature, u32::MAX)?;
        }
        if self.trace.is_some()
            && let Ok(name) = NameArray::child(&label, self.apex)
        {
            self.explain_name(&name, rule);
        }
        Ok(())
    }
}

/// The ancestor of `name` that is one label longer than `encloser` (RFC 5155 §1.3).
#[inline]
pub(crate) fn next_closer<'n>(name: &'n Name, encloser: &Name) -> &'n Name {
    let is_below = |ancestor: &&Name| ancestor.as_bytes().len() > encloser.as_bytes().len();
    name.ancestors().take_while(is_below).last().unwrap_or(name)
}
