//! The additional section of a reply that is not minimal (RFC 1034 §4.3.2, step 6).

use arrayvec::ArrayVec;
use wire::{Name, Rtype, Section};

use crate::Rule;
use crate::batch::Top;
use crate::locate::{Found, locate, lookup_name};
use crate::resolve::first_name;
use crate::zone_reply::ZoneReply;

/// Each costs a lookup, whether or not it has addresses.
const MAX_TARGETS: usize = 32;

impl ZoneReply<'_, '_, '_> {
    /// For the set at `owner`, which ends the answer. What does not fit is left out (RFC 2181 §9).
    #[cold]
    pub(crate) fn add_target_addresses(&mut self, owner: &Name, relative: &Name) {
        let offset = match self.qtype {
            Rtype::NS => 0,
            Rtype::MX | Rtype::SVCB | Rtype::HTTPS => 2,
            Rtype::SRV => 6,
            _ => return,
        };
        let (Found::Exact(node) | Found::Wildcard { wildcard: node, .. }) =
            locate(self.zone, relative, &Top::Unknown, self.qtype)
        else {
            return;
        };
        let mut seen = ArrayVec::<&Name, MAX_TARGETS>::new();
        for rdata in node.rrset(self.qtype).iter().flat_map(|set| set.rdatas()).take(MAX_TARGETS) {
            let is_service =
                matches!(self.qtype, Rtype::SVCB | Rtype::HTTPS) && !rdata.starts_with(&[0, 0]);
            let target = match rdata.get(offset..).and_then(first_name) {
                // RFC 9460 §2.5.2. Anywhere else the root stands for "no such service".
                Some(target) if target.is_root() && is_service => owner,
                Some(target) if !target.is_root() => target,
                _ => continue,
            };
            if !seen.contains(&target) {
                seen.push(target);
                self.add_addresses_of(target);
            }
        }
    }

    /// Only a name server's address may come from below a cut.
    fn add_addresses_of(&mut self, target: &Name) {
        let Some(relative) = lookup_name(target, self.apex) else { return };
        let node = match locate(self.zone, &relative, &Top::Unknown, Rtype::A) {
            Found::Exact(node) => Some(node),
            Found::Cut(_) if self.qtype == Rtype::NS => self.zone.reader.find(&relative),
            _ => None,
        };
        for (node, rtype) in node.iter().flat_map(|node| [(node, Rtype::A), (node, Rtype::AAAA)]) {
            let mark = self.writer.mark();
            if self.set(Section::Additional, target, node, rtype, Rule::TargetAddress).is_err() {
                self.writer.rewind(mark);
            }
        }
    }
}
