//! Compact denial of existence: one NSEC, made and signed at query time (RFC 9824).

use image::Item;
use wire::{Name, NameArray, Owner, Rtype, Section, bitmap};
use zone::{Rrset, SetKey};

use crate::Rule;
use crate::locate::Found;
use crate::zone_reply::{ReplyError, Written, ZoneReply};

impl<'z> ZoneReply<'_, 'z, '_> {
    /// Writes an NSEC at `name` that lists its types and covers no other name (RFC 9824 §3).
    pub(crate) fn compact_nsec(
        &mut self,
        section: Section,
        name: &Name,
        found: Found<'z>,
    ) -> Written {
        let body = self.compact_nsec_body(name, found);
        self.sign_online(section, name, self.nsec_set(&body)?)?;
        self.explain_name(name, Rule::CompactDenial);
        Ok(())
    }

    /// Whether an RRSIG query is answered by [`Self::compact_nsec_signatures`].
    ///
    /// Every NSEC lists RRSIG, so none can deny that type. A wildcard's stored signatures would
    /// need a proof that the name is missing, which compact denial never gives.
    pub(crate) fn needs_online_rrsig(&self, found: Found<'z>) -> bool {
        self.online.as_ref().is_some_and(|online| match found {
            Found::Missing { .. } => !online.client_knows_nxname,
            Found::Exact(node) => !node.items().any(|item| item.key().is_signatures),
            Found::Wildcard { .. } => true,
            Found::Cut(_) | Found::Dname(_) => false,
        })
    }

    /// Answers with the signatures of the NSEC at `name`, without the NSEC.
    pub(crate) fn compact_nsec_signatures(&mut self, name: &Name, found: Found<'z>) -> Written {
        let body = self.compact_nsec_body(name, found);
        let mut owner = self.owner(name);
        self.online_signatures(Section::Answer, &mut owner, name, self.nsec_set(&body)?)?;
        self.explain_name(name, Rule::CompactDenial);
        Ok(())
    }

    fn nsec_set<'b>(&self, body: &'b [u8]) -> Result<Rrset<'b>, ReplyError> {
        Ok(Rrset { key: SetKey::data(Rtype::NSEC), ttl: self.negative_ttl()?, body })
    }

    fn compact_nsec_body(&self, name: &Name, found: Found<'z>) -> Vec<u8> {
        let mut types = vec![Rtype::RRSIG, Rtype::NSEC];
        let mut is_cut = false;
        match found {
            Found::Missing { .. } => types.push(Rtype::NXNAME),
            Found::Exact(node)
            | Found::Cut(node)
            | Found::Dname(node)
            | Found::Wildcard { wildcard: node, .. } => {
                is_cut = node.has_ns() && !node.relative.is_root();
                // Of a cut's records, only these are the parent's (RFC 4035 §2.3).
                let is_ours = |rtype: &Rtype| !is_cut || matches!(*rtype, Rtype::NS | Rtype::DS);
                types.extend(node.items().map(|item| item.key().rtype()).filter(is_ours));
            }
        }
        types.sort_unstable();
        let lowercase = name.to_lowercase();
        let first_child = NameArray::child(&[0], &lowercase).ok().filter(|_| !is_cut);
        let next = first_child.unwrap_or_else(|| after_descendants(&lowercase, self.apex));

        let mut rdata = next.as_bytes().to_vec();
        bitmap::write(types, &mut rdata);
        [&(rdata.len() as u16).to_be_bytes()[..], &rdata].concat()
    }

    /// Writes `set` at `name`, with signatures made for that very name.
    pub(crate) fn sign_online(&mut self, section: Section, name: &Name, set: Rrset<'_>) -> Written {
        let mut owner = self.owner(name);
        // What cannot fit is not worth signing.
        self.item(section, &mut owner, Item::Set(set), u32::MAX)?;
        self.online_signatures(section, &mut owner, name, set)
    }

    fn online_signatures(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        name: &Name,
        set: Rrset<'_>,
    ) -> Written {
        let signatures = self.online.as_mut().ok_or(ReplyError::Broken)?.signatures(name, set)?;
        for rdata in signatures.rdatas() {
            self.writer.record_of(section, owner, Rtype::RRSIG, set.ttl, rdata)?;
        }
        Ok(())
    }
}

/// The first possible name after `name` and all below it, or the apex (RFC 4471 §3.1.2).
/// `name` is in lower case.
fn after_descendants(name: &Name, apex: &Name) -> NameArray {
    let next_sibling = |name: &Name| {
        let (mut label, parent) = (name.labels().next()?.to_vec(), name.parent()?);
        label.push(0);
        NameArray::child(&label, parent).ok().or_else(|| {
            label.pop();
            label.truncate(label.iter().rposition(|&byte| byte != u8::MAX)? + 1);
            let last = label.last_mut()?;
            // Upper case sorts as lower case does, so it is passed over.
            *last = if *last == b'A' - 1 { b'Z' + 1 } else { *last + 1 };
            NameArray::child(&label, parent).ok()
        })
    };
    let mut below_apex = name.ancestors().take_while(|ancestor| ancestor.is_below(apex));
    below_apex.find_map(next_sibling).unwrap_or_else(|| apex.into())
}

#[cfg(test)]
mod tests {
    use wire::NameBuf;

    use super::*;

    #[test]
    fn the_next_name_skips_descendants_and_nothing_else() {
        let name = |text: &str| text.parse::<NameBuf>().unwrap();
        let after = |text: &str| after_descendants(&name(text), &name("org")).to_string();
        let (a, top) = (|count| "a".repeat(count), |count| r"\255".repeat(count));
        assert_eq!(after("kid.org"), r"kid\000.org.");
        assert_eq!(after(&format!("{}.org", a(63))), format!("{}b.org.", a(62)));
        assert_eq!(after(&format!(r"{}\@{}.org", a(60), top(2))), format!("{}[.org.", a(60)));
        assert_eq!(after(&format!("{}.kid.org", top(63))), r"kid\000.org.");
        assert_eq!(after(&format!("{}.org", top(63))), "org.");
    }
}
