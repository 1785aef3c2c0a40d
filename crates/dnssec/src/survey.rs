//! Which keys a version of a zone publishes and is signed with: what a cache can keep of it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wire::{Name, Rrsig, Rtype};
use zone::{Changeset, Node, Rrset, Span, ZoneRead};

use crate::sign::KEY_TYPES;
use crate::{Dnskey, KeyId, KeyIds};

/// The DNSKEY and CDS sets of one version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySet {
    pub published: KeyIds,
    pub signers: KeyIds,
    /// Empty if it asks for the removal of every DS.
    pub cds: Option<KeyIds>,
}

/// RRsets that the same keys have signed, and whose TTLs are within a factor of two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedRrsets {
    pub keys: KeyIds,
    /// The longest.
    pub ttl: u32,
    pub count: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub key_set: KeySet,
    pub dnskey_ttl: u32,
    pub soa_signers: KeyIds,
    /// All RRsets but the key sets.
    pub data: Vec<SignedRrsets>,
    /// Whether the counts are the zone's, and not what a change adds to them.
    pub is_whole: bool,
}

impl Survey {
    pub fn of_zone(zone: &dyn ZoneRead) -> Self {
        let (mut survey, mut keys) = (Self::of_apex(zone), Vec::new());
        Span { start: zone.apex().into(), end: None }
            .for_each(zone, |node| survey.count(node, zone.apex(), 1, &mut keys));
        Self { is_whole: true, ..survey }
    }

    /// Reads only the names whose signatures `changes` touch on the way from `old` to `new`.
    pub fn of_change(old: &dyn ZoneRead, new: &dyn ZoneRead, changes: &[Changeset]) -> Self {
        let (mut survey, mut keys) = (Self::of_apex(new), Vec::new());
        let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
        let signatures = records.filter(|record| record.rtype == Rtype::RRSIG);
        for owner in HashSet::<&Name>::from_iter(signatures.map(|record| &*record.owner)) {
            for (node, step) in [(old.node(owner), -1), (new.node(owner), 1)] {
                node.inspect(|node| survey.count(node.view(), new.apex(), step, &mut keys));
            }
        }
        // The stored counts must not depend on the order of a hash table.
        survey.data.sort_by(|a, b| (&a.keys, a.ttl).cmp(&(&b.keys, b.ttl)));
        survey
    }

    fn of_apex(zone: &dyn ZoneRead) -> Self {
        let Some(apex) = zone.node(zone.apex()) else { return Self::default() };
        let apex = apex.view();
        let signers = |rtype| apex.signatures(rtype).into_iter().flat_map(signers_of).collect();
        let cds = apex.rrset(Rtype::CDS).map(|set| {
            set.rdatas().filter_map(KeyId::of_ds).filter(|key| key.algorithm != 0).collect()
        });
        let published = Dnskey::all_at(apex).iter().map(Dnskey::id).collect();
        Self {
            key_set: KeySet { published, signers: signers(Rtype::DNSKEY), cds },
            dnskey_ttl: apex.rrset(Rtype::DNSKEY).map_or(0, |set| set.ttl),
            soa_signers: signers(Rtype::SOA),
            ..Self::default()
        }
    }

    /// `keys` is scratch space.
    fn count(&mut self, node: Node<'_>, apex: &Name, step: i64, keys: &mut Vec<KeyId>) {
        for set in node.rrsets().filter(|set| set.key.is_signatures) {
            if KEY_TYPES.contains(&set.key.subject) && node.owner == apex {
                continue;
            }
            keys.clear();
            keys.extend(signers_of(set));
            keys.sort_unstable();
            keys.dedup();
            self.count_rrset(keys, set.ttl, step);
        }
    }

    /// `keys` are in ascending order.
    #[inline]
    pub fn count_rrset(&mut self, keys: &[KeyId], ttl: u32, step: i64) {
        let is_alike = |group: &&mut SignedRrsets| {
            SignedRrsets::are_ttls_alike(group.ttl, ttl) && group.keys.iter().eq(keys)
        };
        match self.data.iter_mut().find(is_alike) {
            Some(group) => (group.ttl, group.count) = (group.ttl.max(ttl), group.count + step),
            None => self.data.push(SignedRrsets {
                keys: keys.iter().copied().collect(),
                ttl,
                count: step,
            }),
        }
    }
}

impl SignedRrsets {
    /// Grouping TTLs so bounds what is stored, and still shows when a long TTL has been lowered.
    pub fn are_ttls_alike(a: u32, b: u32) -> bool {
        a.leading_zeros() == b.leading_zeros()
    }
}

/// The longest TTL of any RRset, signed or not.
pub fn longest_ttl(zone: &dyn ZoneRead) -> u32 {
    let mut longest = 0;
    Span { start: zone.apex().into(), end: None }
        .for_each(zone, |node| longest = node.rrsets().map(|set| set.ttl).fold(longest, u32::max));
    longest
}

pub fn soa_signers(zone: &dyn ZoneRead) -> KeyIds {
    let apex = zone.node(zone.apex());
    apex.iter().flat_map(|it| it.view().signatures(Rtype::SOA)).flat_map(signers_of).collect()
}

pub fn signers_of(signatures: Rrset<'_>) -> impl Iterator<Item = KeyId> {
    signatures.rdatas().filter_map(Rrsig::parse).map(|rrsig| KeyId::of_rrsig(&rrsig))
}
