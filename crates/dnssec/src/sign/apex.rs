//! What the signer keeps at the apex: keys, NSEC3PARAM and ZONEMD.

use std::collections::BTreeSet;

use wire::nsec3::Nsec3;
use wire::{Record, RecordRef, Rrsig, Rtype, Soa};
use zone::{Node, NodeBuf, Rrset, ZoneRead};

use super::rrsig::{RrsetSigner, SigningJob};
use super::{Denial, Previous, Signed, Signer};
use crate::walk::{data_sets, hashed_owner, is_proof};
use crate::zonemd::{Digester, Zonemd};
use crate::{Dnskey, Error, Time};

pub const KEY_TYPES: [Rtype; 3] = [Rtype::DNSKEY, Rtype::CDS, Rtype::CDNSKEY];
/// `0 0 0 00` and `0 3 0 AA==` (RFC 8078 §4, with erratum 5049).
const REMOVAL_CDS: [u8; 5] = [0; 5];
const REMOVAL_CDNSKEY: [u8; 5] = [0, 0, 3, 0, 0];

impl Signer {
    /// Whether `zone` has this signer's chain and algorithms, and no signature from the future, so
    /// that changes to it can be signed one by one. If not, it must be signed whole.
    pub fn can_sign_incrementally(&self, zone: &dyn ZoneRead, now: Time) -> bool {
        let Some(apex) = zone.node(&self.apex) else { return false };
        let apex = apex.view();
        let first_link = match self.policy.nsec3() {
            Some(params) => zone.node(&hashed_owner(params.hash(&self.apex), &self.apex)),
            None => None,
        };
        let nsec3 = first_link.as_ref().and_then(|node| node.view().rrset(Rtype::NSEC3));
        let flags = nsec3.and_then(|set| Nsec3::parse(set.first()?)).map(|nsec3| nsec3.flags);
        let link = match self.policy.denial {
            Denial::Nsec | Denial::Compact => apex.rrset(Rtype::NSEC),
            _ => {
                nsec3.filter(|_| flags == Some(self.policy.nsec3_flags()) && !apex.has(Rtype::NSEC))
            }
        };
        let ttl = denial_ttl(apex).ok().filter(|_| self.policy.denial != Denial::Compact);
        // Every version has a new signature on its SOA, so that shows how the latest was signed.
        let soa_signatures = apex.signatures(Rtype::SOA).into_iter().flat_map(|set| set.rdatas());
        let soa_signatures = soa_signatures.filter_map(Rrsig::parse);
        let algorithms = BTreeSet::from_iter(soa_signatures.clone().map(|rrsig| rrsig.algorithm));
        zone::active_nsec3_params(apex) == self.policy.nsec3()
            && link.map(|set| set.ttl) == ttl
            && algorithms == self.data_keys().map(|key| key.algorithm().0).collect()
            && soa_signatures.into_iter().all(|rrsig| now.resolve(rrsig.inception) <= now)
    }

    /// Whether just the keys that now sign data have signed the SOA of `zone`.
    pub fn has_signed_soa(&self, zone: &dyn ZoneRead, now: Time) -> bool {
        zone.node(&self.apex)
            .is_some_and(|apex| self.has_signed(zone, apex.view(), Rtype::SOA, now))
    }

    /// Whether `zone` [can be signed incrementally](Signer::can_sign_incrementally), and also shows the keys as they now stand.
    pub fn is_current(&self, zone: &dyn ZoneRead, now: Time) -> bool {
        zone.node(&self.apex).is_some_and(|apex| {
            let apex = apex.view();
            let is_keyed = |set: &Rrset<'_>| set.rtype() != Rtype::ZONEMD;
            let is_shown = |wanted: NodeBuf| {
                data_sets(wanted.view()).filter(is_keyed).eq(data_sets(apex).filter(is_keyed))
            };
            self.apex_data(apex).is_ok_and(is_shown)
                && self.has_signed(zone, apex, Rtype::DNSKEY, now)
                && self.has_signed(zone, apex, Rtype::SOA, now)
                && self.can_sign_incrementally(zone, now)
        })
    }

    /// The keys in a source's DNSKEY set that the signed zone leaves out.
    pub fn dropped_keys(&self, apex: Node<'_>) -> Vec<Dnskey> {
        let mut keys = Dnskey::all_at(apex);
        keys.retain(|key| {
            self.offline.is_none() && !self.known.contains(key) && !self.signs_with(key)
        });
        keys
    }

    /// `zone` without what this signer makes, so that a source and its signed form compare equal.
    pub fn unsigned<'a>(&self, zone: &'a dyn ZoneRead) -> Signed<'a> {
        let apex = zone.node(&self.apex).unwrap_or_else(|| NodeBuf::new(&self.apex));
        Signed::bare(zone, self.source_apex(apex.view()).view())
    }

    /// Says that a request for the DS's removal in the served version is not the source's.
    pub fn withdraw_removal(&mut self) {
        self.has_asked_for_removal = true;
    }

    /// The apex records that the source decides. Of a ZONEMD, only the scheme and hash count.
    ///
    /// Records of other parties' keys stay, as several signers of one zone need (RFC 8901).
    fn source_apex(&self, apex: Node<'_>) -> NodeBuf {
        let owner = apex.owner;
        let asks_for_removal = self.for_parent.as_ref().is_some_and(Vec::is_empty);
        let is_kept = |record: &RecordRef<'_>| match record.rtype {
            rtype if self.is_signed_offline(owner, rtype) => false,
            // Algorithm 0 must stand alone (RFC 8078 §4).
            Rtype::CDS | Rtype::CDNSKEY if asks_for_removal => false,
            _ if self.has_asked_for_removal && is_removal(record) => false,
            Rtype::DNSKEY => Dnskey::parse(record.rdata)
                .is_some_and(|key| !self.is_own(&key) && self.signs_with(&key)),
            Rtype::CDNSKEY => Dnskey::parse(record.rdata).is_none_or(|key| !self.is_own(&key)),
            Rtype::CDS => {
                !self.history.has_ds(record.rdata)
                    && self.known.iter().all(|key| key.ds(owner) != record.rdata)
            }
            Rtype::ZONEMD => Zonemd::parse(record.rdata).is_some(),
            rtype => rtype != Rtype::NSEC3PARAM && !is_proof(rtype),
        };
        let mut kept: Vec<Record> =
            apex.records().filter(is_kept).map(RecordRef::to_record).collect();
        for record in &mut kept {
            if KEY_TYPES.contains(&record.rtype) {
                record.ttl = self.policy.dnskey_ttl;
            } else if let (Rtype::ZONEMD, Some(zonemd)) =
                (record.rtype, Zonemd::parse(&record.rdata))
            {
                record.rdata = zonemd.placeholder().into();
            }
        }
        NodeBuf::from_records(owner, kept.iter().map(Record::view))
    }

    /// The apex of the signed zone without signatures, denial records and digests.
    pub(super) fn apex_data(&self, source: Node<'_>) -> Result<NodeBuf, Error> {
        let (owner, kept) = (source.owner, self.source_apex(source));
        let kept = kept.view();
        // Algorithm 0 asks the parent to remove the DS, and must stand alone (RFC 8078 §4).
        let asks_for_removal = kept.records().any(|record| is_removal(&record));

        let mut made = Vec::new();
        let mut add = |rtype, ttl, rdata: &[u8]| {
            made.push(Record { owner: owner.into(), rtype, ttl, rdata: rdata.into() });
        };
        let ttl = self.policy.dnskey_ttl;
        self.published.iter().for_each(|key| add(Rtype::DNSKEY, ttl, key.rdata()));
        if self.for_parent.as_ref().is_some_and(Vec::is_empty) {
            add(Rtype::CDS, ttl, &REMOVAL_CDS);
            add(Rtype::CDNSKEY, ttl, &REMOVAL_CDNSKEY);
        }
        for key in self.for_parent.iter().flatten().filter(|_| !asks_for_removal) {
            add(Rtype::CDS, ttl, &key.ds(owner));
            add(Rtype::CDNSKEY, ttl, key.rdata());
        }
        for set in self.offline_sets().filter(|set| !set.key.is_signatures) {
            set.rdatas().for_each(|rdata| add(set.rtype(), set.ttl, rdata));
        }
        if let Some(params) = self.policy.nsec3() {
            let mut rdata = Vec::new();
            params.write(0, &mut rdata);
            add(Rtype::NSEC3PARAM, denial_ttl(source)?, &rdata);
        }
        Ok(NodeBuf::from_records(owner, made.iter().map(Record::view).chain(kept.records())))
    }

    /// Whether the set has one signature of each key that should sign it, and no other.
    fn has_signed(&self, zone: &dyn ZoneRead, apex: Node<'_>, rtype: Rtype, now: Time) -> bool {
        if self.is_signed_offline(apex.owner, rtype) {
            return apex.signatures(rtype) == self.offline_signatures(rtype);
        }
        let job = SigningJob::new(self, Some(Previous { zone, is_trusted: true }), 0, now);
        let keys = self.signers_of(apex.owner, rtype);
        apex.rrset(rtype).zip(apex.signatures(rtype)).is_some_and(|(set, signatures)| {
            signatures.rdatas().filter_map(Rrsig::parse).count() == keys.len()
                && keys.iter().all(|key| job.signatures_by(key, set, apex).next().is_some())
        })
    }

    fn is_own(&self, key: &Dnskey) -> bool {
        self.known.contains(key) || self.history.has_ds(&key.ds(&self.apex))
    }

    fn signs_with(&self, key: &Dnskey) -> bool {
        self.data_signers.iter().any(|ours| ours.dnskey.algorithm() == key.algorithm())
    }
}

impl RrsetSigner<'_> {
    /// The signed `apex` with its ZONEMD records computed and signed, if it has any.
    /// `read_zone` shows every node of the signed zone, in order.
    pub(super) fn add_zonemd(
        &mut self,
        apex: Node<'_>,
        read_zone: impl Fn(&mut dyn FnMut(Node<'_>)),
    ) -> Result<Option<NodeBuf>, Error> {
        let Some(placeholders) = apex.rrset(Rtype::ZONEMD) else { return Ok(None) };
        let serial = soa(apex)?.1.serial;
        let mut rdatas = Vec::new();
        for record in Zonemd::all_at(apex) {
            let unknown = Error::Zonemd(record.scheme, record.hash);
            let mut digester = Digester::like(&record, apex.owner, &[]).ok_or(unknown)?;
            read_zone(&mut |node| digester.add(node));
            rdatas.push(Zonemd { serial, digest: &digester.finish(), ..record }.to_rdata());
        }
        let (owner, ttl) = (apex.owner, placeholders.ttl);
        let records =
            rdatas.iter().map(|rdata| RecordRef { owner, rtype: Rtype::ZONEMD, ttl, rdata });
        let digests = NodeBuf::from_records(owner, records);
        let mut made: Vec<Record> = digests.view().records().map(RecordRef::to_record).collect();
        let emit = &mut |record: RecordRef<'_>| made.push(record.to_record());
        digests.view().rrsets().try_for_each(|set| self.sign_set(owner, set, None, emit))?;
        self.flush(emit)?;
        let others = apex.rrsets().filter(|set| set.key.subject != Rtype::ZONEMD);
        let records =
            others.flat_map(|set| set.records(owner)).chain(made.iter().map(Record::view));
        Ok(Some(NodeBuf::from_records(owner, records)))
    }
}

/// `zone` without signatures, chains, keys and digests, whoever made them.
pub fn without_dnssec(zone: &dyn ZoneRead) -> Signed<'_> {
    let apex = zone.node(zone.apex()).unwrap_or_else(|| NodeBuf::new(zone.apex()));
    let is_plain =
        |rtype| !KEY_TYPES.contains(&rtype) && !matches!(rtype, Rtype::NSEC3PARAM | Rtype::ZONEMD);
    let mut plain = NodeBuf::new(apex.view().owner);
    data_sets(apex.view()).filter(|set| is_plain(set.rtype())).for_each(|set| plain.push_set(set));
    Signed::bare(zone, plain.view())
}

pub(crate) fn is_removal(record: &RecordRef<'_>) -> bool {
    matches!(
        (record.rtype, record.rdata),
        (Rtype::CDS, [_, _, 0, ..]) | (Rtype::CDNSKEY, [_, _, _, 0, ..])
    )
}

/// RFC 9077 §3.
pub(super) fn denial_ttl(apex: Node<'_>) -> Result<u32, Error> {
    soa(apex).map(|(ttl, soa)| ttl.min(soa.minimum))
}

fn soa(apex: Node<'_>) -> Result<(u32, Soa<'_>), Error> {
    let soa = apex.rrset(Rtype::SOA).and_then(|set| Some((set.ttl, Soa::parse(set.first()?)?)));
    soa.ok_or_else(|| Error::NoSoa(apex.owner.into()))
}
