//! The DNSKEY, CDS and CDNSKEY sets of a span of time, with the signatures of an offline KSK.

use std::collections::BTreeMap;

use wire::{Name, Record, Rrsig, Rtype};
use zone::{Node, NodeBuf, Rrset};

use super::text::Section;
use crate::sign::KEY_TYPES;
use crate::survey::signers_of;
use crate::walk::signed_labels;
use crate::{Dnskey, Key, KeyId, KeyIds, KeySet, Role, Time};

#[derive(Debug)]
pub struct Bundle {
    /// From when it is meant to be served.
    pub start: Time,
    /// When the first of its signatures expires.
    pub expires: Time,
    pub ttl: u32,
    /// Here `cds` also has the keys of the CDNSKEY set.
    pub keys: KeySet,
    sets: NodeBuf,
}

impl Bundle {
    /// The signed key sets of a served version, unverified. They count as begun long ago.
    pub fn served(apex: Node<'_>, now: Time) -> Option<Self> {
        let mut sets = NodeBuf::new(apex.owner);
        let key_sets = apex.rrsets().filter(|set| KEY_TYPES.contains(&set.key.subject));
        key_sets.for_each(|set| sets.push_set(set));
        Some(Self { start: Time(0), ..Self::of_sets(sets, now)? })
    }

    pub(super) fn of_sets(sets: NodeBuf, start: Time) -> Option<Self> {
        let node = sets.view();
        let rrsigs = || {
            let signatures = node.rrsets().filter(|set| set.key.is_signatures);
            signatures.flat_map(|set| set.rdatas()).filter_map(Rrsig::parse)
        };
        let cds = rdatas(node, Rtype::CDS).filter_map(KeyId::of_ds);
        let cdnskeys = rdatas(node, Rtype::CDNSKEY).filter_map(Dnskey::parse).map(|it| it.id());
        let keys = KeySet {
            published: Dnskey::all_at(node).iter().map(Dnskey::id).collect(),
            signers: signers_of(node.signatures(Rtype::DNSKEY)?).collect(),
            cds: Some(KeyIds::from_iter(cds.chain(cdnskeys))).filter(|it| !it.is_empty()),
        };
        let (ttl, expires) = (
            node.rrset(Rtype::DNSKEY)?.ttl,
            rrsigs().map(|it| start.resolve(it.expiration)).min()?,
        );
        let start = rrsigs().map(|it| start.resolve(it.inception)).fold(start, Time::max);
        Some(Self { start, expires, ttl, keys, sets })
    }

    pub(super) fn verified(zone: &Name, section: &Section) -> Result<Self, String> {
        let sets = NodeBuf::from_records(zone, section.records.iter().map(Record::view));
        let bundle = Self::of_sets(sets, section.start);
        let bundle = bundle.ok_or_else(|| section.fault("there is no signed DNSKEY set"))?;
        bundle.verify().and_then(|()| bundle.check_keys()).map_err(|it| section.fault(&it))?;
        Ok(bundle)
    }

    pub fn sets(&self) -> Node<'_> {
        self.sets.view()
    }

    pub fn dnskeys(&self) -> Vec<Dnskey> {
        Dnskey::all_at(self.sets())
    }

    pub fn ksks(&self) -> impl Iterator<Item = Dnskey> {
        self.dnskeys().into_iter().filter(|key| self.is_ksk(key))
    }

    pub fn zsks(&self) -> impl Iterator<Item = Dnskey> {
        self.dnskeys().into_iter().filter(|key| !self.is_ksk(key))
    }

    pub fn is_valid(&self, now: Time) -> bool {
        (self.start..self.expires).contains(&now)
    }

    fn is_ksk(&self, key: &Dnskey) -> bool {
        key.is_entry_point() || self.keys.signers.contains(&key.id())
    }

    fn verify(&self) -> Result<(), String> {
        let (node, keys) = (self.sets(), self.dnskeys());
        for set in node.rrsets() {
            let rtype = set.key.subject;
            let (Some(data), Some(_)) = (node.rrset(rtype), node.signatures(rtype)) else {
                return Err(format!("the {rtype} set or its signature is missing"));
            };
            if !set.key.is_signatures {
                continue;
            }
            for rdata in set.rdatas() {
                let rrsig = Rrsig::parse(rdata).ok_or("an RRSIG record is malformed")?;
                if !is_good(&rrsig, node.owner, data, &keys) || set.ttl != data.ttl {
                    return Err(format!(
                        "the signature of key {} does not fit the {rtype} set, so the file was \
                         altered; copy it again",
                        rrsig.key_tag
                    ));
                }
            }
        }
        match self.start < self.expires {
            true => Ok(()),
            false => Err("the signatures expire before the bundle begins".into()),
        }
    }

    fn check_keys(&self) -> Result<(), String> {
        let (node, keys) = (self.sets(), self.dnskeys());
        if self.keys.published.len() != rdatas(node, Rtype::DNSKEY).count() {
            return Err("two keys have the same tag, or one is no zone key".into());
        }
        // Every published algorithm signs everything (RFC 4035 §2.2).
        for algorithm in keys.iter().map(Dnskey::algorithm) {
            if self.zsks().all(|key| key.algorithm() != algorithm) {
                return Err(format!("there is no ZSK of {algorithm}"));
            }
            if self.keys.signers.iter().all(|key| key.algorithm() != algorithm) {
                return Err(format!("no KSK of {algorithm} signs"));
            }
        }
        let is_known_ds = |ds| self.ksks().any(|key| key.matches_ds(node.owner, ds));
        let is_known_key = |rdata| self.ksks().any(|key| key.rdata() == rdata);
        match rdatas(node, Rtype::CDS).all(is_known_ds)
            && rdatas(node, Rtype::CDNSKEY).all(is_known_key)
        {
            true => Ok(()),
            false => Err("a CDS or CDNSKEY record is of no KSK in the DNSKEY set".into()),
        }
    }
}

/// For each algorithm, the one of the `published` ZSKs that should sign: if possible one that the
/// bundle `due` still has, and of those the last to be activated. So a ZSK outlasts its own times
/// until a successor is there.
pub fn choose_zsks(files: &[Key], published: &KeyIds, due: &Bundle, now: Time) -> KeyIds {
    let is_zsk = |key: &&Key| key.role == Role::Zsk && published.contains(&key.dnskey.id());
    let mut zsks = Vec::from_iter(files.iter().filter(is_zsk));
    zsks.sort_by_key(|key| {
        let (id, start) = (key.dnskey.id(), key.timing.activated_from());
        let begun = start.filter(|&time| time <= now);
        let soonest = start.map(std::cmp::Reverse);
        (key.problem().is_none(), due.keys.published.contains(&id), begun, soonest, id)
    });
    let best = zsks.iter().map(|key| (key.dnskey.algorithm(), key.dnskey.id()));
    let mut chosen = BTreeMap::new();
    chosen.extend(best);
    chosen.into_values().collect()
}

fn is_good(rrsig: &Rrsig<'_>, zone: &Name, set: Rrset<'_>, keys: &[Dnskey]) -> bool {
    let key = keys.iter().find(|key| key.is_named_by(rrsig));
    (rrsig.signer, rrsig.labels, rrsig.original_ttl) == (zone, signed_labels(zone), set.ttl)
        && key.is_some_and(|key| key.made(rrsig, zone, set))
}

fn rdatas(node: Node<'_>, rtype: Rtype) -> impl Iterator<Item = &[u8]> {
    node.rrset(rtype).into_iter().flat_map(|set| set.rdatas())
}
