//! The NSEC and NSEC3 records that prove a negative (RFC 4035 §3.1.3, RFC 5155 §7.2).

use image::{NodeRef, Proof};
use wire::{Class, Name, NameArray, Owner, Rtype, Section};

use crate::Rule;
use crate::apex_records::{ApexRecords, Saved};
use crate::batch::Top;
use crate::locate::{Found, lookup_name};
use crate::zone_reply::{ReplyError, Written, ZoneReply};

impl<'a, 'z> ZoneReply<'a, 'z, '_> {
    /// Proves that `name` does not exist, or has nothing of the type asked for.
    #[inline(always)]
    pub(crate) fn prove_denial(&mut self, name: &Name, found: &Found<'z>) -> Written {
        if !self.wants_dnssec {
            Ok(())
        } else if self.online.is_some() {
            self.compact_nsec(Section::Authority, name, *found)
        } else if self.zone.reader.has_nsec3_chain() {
            self.deny_with_nsec3(name, found)
        } else {
            self.deny_with_nsec(name, *found)
        }
    }

    /// Proves that nothing closer than the wildcard matches `name`.
    pub(crate) fn prove_expansion(&mut self, name: &Name, encloser: &NodeRef<'z>) -> Written {
        if !self.wants_dnssec || self.online.is_some() {
            Ok(())
        } else if self.zone.reader.has_nsec3_chain() {
            let proof = self.cover_of_next_closer(name, self.name_of(encloser, name));
            self.nsec3(proof.as_ref(), Rule::ProofOfAbsence)
        } else {
            self.nsec(name, None, Rule::ProofOfAbsence)
        }
    }

    fn deny_with_nsec(&mut self, name: &Name, found: Found<'z>) -> Written {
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
    fn nsec(&mut self, name: &Name, node: Option<NodeRef<'z>>, rule: Rule) -> Written {
        let before = || self.zone.reader.nsec_before(&lookup_name(name, self.apex)?);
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

    #[inline(always)]
    fn deny_with_nsec3(&mut self, name: &Name, found: &Found<'z>) -> Written {
        match found {
            Found::Exact(node) | Found::Cut(node) | Found::Dname(node) => {
                self.prove_encloser(name, node).map(drop)
            }
            Found::Wildcard { encloser, wildcard } => {
                self.prove_encloser(name, encloser)?;
                let Ok(owner) = wildcard.relative.under(self.apex) else { return Ok(()) };
                // For a DS, an opt-out span says all that a missing NSEC3 can (RFC 5155 §7.2.4).
                let proof = (self.zone.reader.proof_of_name(&owner, Some(wildcard)))
                    .filter(|proof| proof.matches || self.qtype != Rtype::DS);
                self.nsec3(proof.as_ref(), Rule::ProofOfWildcard)
            }
            Found::Missing { encloser } => {
                let proven = self.prove_encloser(name, encloser)?;
                let saved = self.saved_for(proven).map(|saved| &saved.wildcard_proof);
                if let Some(Some(proof)) = saved.and_then(Saved::get) {
                    return self.repeat_proof(proof);
                }
                let proof = self.zone.reader.proof_of_wildcard(proven);
                self.nsec3_and_save(proof.as_ref(), Rule::ProofOfWildcard, saved)
            }
        }
    }

    /// Writes the NSEC3 of the nearest name at or above `node` that has one, as under opt-out not
    /// all do. Unless that is `name` itself, the NSEC3 that covers the next closer name follows.
    #[inline]
    fn prove_encloser<'n>(
        &mut self,
        name: &'n Name,
        node: &NodeRef<'z>,
    ) -> Result<&'n Name, ReplyError> {
        let mut encloser = self.name_of(node, name);
        let (mut node, mut cover) = (Some(node), None);
        let mut found;
        let apex_len = self.apex.as_bytes().len();
        loop {
            let saved = self.saved_for(encloser).map(|saved| &saved.encloser_proof);
            if let Some(Some(proof)) = saved.and_then(Saved::get) {
                self.repeat_proof(proof)?;
                break;
            }
            let proof = self.zone.reader.proof_of_name(encloser, node);
            if proof.as_ref().is_none_or(|proof| proof.matches)
                || encloser.as_bytes().len() <= apex_len
            {
                let is_name = encloser.as_bytes().len() == name.as_bytes().len();
                let rule = if is_name { Rule::ProofOfTypes } else { Rule::ProofOfEncloser };
                self.nsec3_and_save(proof.as_ref(), rule, saved)?;
                break;
            }
            cover = proof;
            encloser = encloser.parent().unwrap_or(Name::ROOT);
            node = if encloser.as_bytes().len() == apex_len {
                Some(&self.zone.apex_node)
            } else {
                found =
                    lookup_name(encloser, self.apex).and_then(|name| self.zone.reader.find(&name));
                found.as_ref()
            };
        }
        if encloser.as_bytes().len() < name.as_bytes().len() {
            if cover.is_none() {
                cover = self.cover_of_next_closer(name, encloser);
            }
            self.nsec3(cover.as_ref(), Rule::ProofOfAbsence)?;
        }
        Ok(encloser)
    }

    #[inline]
    fn saved_for(&self, encloser: &Name) -> Option<&'a ApexRecords<'z>> {
        let is_apex = encloser.as_bytes().len() == self.apex.as_bytes().len();
        self.apex_records.filter(|_| is_apex && self.writer.can_repeat())
    }

    #[inline]
    fn nsec3_and_save(
        &mut self,
        proof: Option<&Proof<'z>>,
        rule: Rule,
        saved: Option<&Saved<&'z [u8; 20]>>,
    ) -> Written {
        match saved.filter(|saved| saved.get().is_none()) {
            Some(saved) => self
                .save(saved, proof.map(|proof| proof.link.hash), |reply| reply.nsec3(proof, rule)),
            None => self.nsec3(proof, rule),
        }
    }

    #[inline]
    fn cover_of_next_closer(&self, name: &Name, encloser: &Name) -> Option<Proof<'z>> {
        let is_top = encloser.as_bytes().len() == self.apex.as_bytes().len();
        match self.top {
            Top::Missing(Some((hash, place))) if is_top && self.is_from_question(name) => {
                self.zone.reader.proof_at(*place, hash)
            }
            _ => self.zone.reader.proof_of_name(next_closer(name, encloser), None),
        }
    }

    #[inline]
    fn nsec3(&mut self, proof: Option<&Proof<'z>>, rule: Rule) -> Written {
        let Some(Proof { link, .. }) = proof.filter(|proof| self.is_new(proof.link.hash)) else {
            return Ok(());
        };
        let label = link.label();
        let mut owner = Owner::hashed(&label, self.apex, self.qname);
        let (fields, rdata) =
            ((Rtype::NSEC3, Class::IN, link.ttl), self.zone.reader.image.nsec3_parts(link));
        self.writer.raw_record(Section::Authority, &mut owner, fields, &rdata)?;
        self.signatures_of(
            Section::Authority,
            &mut owner,
            Rtype::NSEC3,
            link.signatures(),
            u32::MAX,
        )?;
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
fn next_closer<'n>(name: &'n Name, encloser: &Name) -> &'n Name {
    name.ancestor_longer_than(encloser.as_bytes().len())
}
