//! Resolves a name within the zones that one view serves, to tell whether a plan would break it.

use std::collections::BTreeSet;

use answer::ServedZones;
use wire::{Name, NameBuf, Rtype, rdata};
use zone::NodeBuf;
use zone::check::{Lookup, look_up};

/// Resolvers give up at about as many.
const MAX_ALIASES: usize = 16;

enum Resolution {
    Types(BTreeSet<Rtype>),
    /// Another server has the answer.
    Elsewhere,
    /// With the reason, which completes "the name …".
    Nothing(&'static str),
}

/// One view's zones, without a plan and with it.
#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    pub(super) before: &'a ServedZones,
    pub(super) after: &'a ServedZones,
}

impl Comparison<'_> {
    /// What `name` would lose of the types that are `wanted`, as "the name …" goes on. If `needs_one`,
    /// any of them will do.
    pub(super) fn loss(
        &self,
        name: &Name,
        wanted: &dyn Fn(Rtype) -> bool,
        needs_one: bool,
    ) -> Option<String> {
        let ((_, old), (end, new)) = (resolve(self.before, name), resolve(self.after, name));
        let problem = match (old, new) {
            (Resolution::Nothing(_), _) => return None,
            (Resolution::Types(old), _) if !old.iter().any(|&it| wanted(it)) => return None,
            (_, Resolution::Nothing(why)) => why.into(),
            (_, Resolution::Elsewhere) => {
                let (_, apex) =
                    self.before.closest(&end.to_lowercase()).map(|it| (it.0, it.1.to_owned()))?;
                self.after
                    .get(&apex)
                    .is_none()
                    .then(|| format!("is in the zone {apex}, which is no longer served"))?
            }
            (Resolution::Elsewhere, Resolution::Types(_)) => return None,
            (Resolution::Types(_), Resolution::Types(new))
                if needs_one && new.iter().any(|&it| wanted(it)) =>
            {
                return None;
            }
            (Resolution::Types(old), Resolution::Types(new)) => {
                let lost = Vec::from_iter(
                    old.difference(&new).filter(|&&it| wanted(it)).map(Rtype::to_string),
                );
                (!lost.is_empty()).then(|| format!("has no {} record", lost.join(" or ")))?
            }
        };
        Some(if *end == *name { problem } else { format!("leads to {end}, which {problem}") })
    }
}

/// Also gives the name at which the aliases end.
fn resolve(zones: &ServedZones, name: &Name) -> (NameBuf, Resolution) {
    let mut name = NameBuf::from(name);
    for _ in 0..MAX_ALIASES {
        let Some(zone) = zones.closest(&name.to_lowercase()).map(|it| it.0) else {
            return (name, Resolution::Elsewhere);
        };
        let Some(version) = zone.version() else {
            return (name, Resolution::Nothing("is in a zone without content"));
        };
        let next = match look_up(version, &name) {
            Lookup::Missing => return (name, Resolution::Nothing("does not exist")),
            Lookup::Empty => return (name, Resolution::Nothing("has no records")),
            Lookup::Delegated => return (name, Resolution::Elsewhere),
            Lookup::Records(node) if !node.view().has(Rtype::CNAME) => {
                return (name, Resolution::Types(types(&node)));
            }
            Lookup::Records(node) => target(&node, Rtype::CNAME).map(NameBuf::from),
            Lookup::Redirected(node) => {
                let renamed = name.without(node.view().owner).zip(target(&node, Rtype::DNAME));
                renamed
                    .and_then(|(labels, target)| Some(NameBuf::from(&*labels.under(target).ok()?)))
            }
        };
        let Some(next) = next else { break };
        name = next;
    }
    (name, Resolution::Nothing("is in a chain of aliases that does not end"))
}

fn target(node: &NodeBuf, rtype: Rtype) -> Option<&Name> {
    rdata::names(rtype, node.view().rrset(rtype)?.first()?).next()
}

/// Those that clients ask for. An ALIAS stands for addresses that may not be known yet.
fn types(node: &NodeBuf) -> BTreeSet<Rtype> {
    let of_signer =
        [Rtype::RRSIG, Rtype::NSEC, Rtype::NSEC3, Rtype::NSEC3PARAM, Rtype::ZONEMD, Rtype::ALIAS];
    let own = node.view().rrsets().map(|set| set.rtype());
    let own = own.filter(|it| !of_signer.contains(it) && !dnssec::KEY_TYPES.contains(it));
    own.chain([Rtype::A, Rtype::AAAA].into_iter().filter(|_| node.view().has(Rtype::ALIAS)))
        .collect()
}
