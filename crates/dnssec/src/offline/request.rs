//! A key signing request: which ZSKs are to be published when, and how KSKs sign that.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use wire::{Name, NameBuf, Record, RecordRef, Rrsig, Rtype};
use zone::NodeBuf;

use super::text::{self, Kind, Section};
use super::{Bundle, KeyResponse};
use crate::walk::{signed_labels, write_canonical};
use crate::{Dnskey, Error, INCEPTION_OFFSET, Key, Policy, Role, State, Time};

pub struct KeyRequest {
    zone: NameBuf,
    /// One at least.
    bundles: Vec<RequestedKeys>,
}

struct RequestedKeys {
    start: Time,
    ttl: u32,
    zsks: Vec<Dnskey>,
}

/// What a bundle of the response is going to hold.
pub struct UnsignedBundle<'a> {
    pub start: Time,
    pub expires: Time,
    pub ttl: u32,
    pub zsks: &'a [Dnskey],
    pub ksks: Vec<&'a Key>,
    pub signers: Vec<&'a Key>,
    pub for_parent: Vec<&'a Key>,
}

impl KeyRequest {
    /// Follows the times of the ZSKs among `keys`. The format has no field for the end of the
    /// period, so a last bundle begins at `until`.
    pub fn of_keys(zone: &Name, keys: &[Key], ttl: u32, from: Time, until: Time) -> Self {
        let zsks = || keys.iter().filter(|key| key.role == Role::Zsk);
        let changes = zsks().flat_map(|key| [key.timing.explicit().publish, key.timing.delete]);
        let changes = changes.flatten().filter(|time| (from..until).contains(time));
        let bundles = BTreeSet::from_iter(changes.chain([from, until])).into_iter().map(|start| {
            let published = zsks().filter(|key| key.timing.state(start).is_published());
            RequestedKeys { start, ttl, zsks: published.map(|key| key.dnskey.clone()).collect() }
        });
        Self { zone: zone.into(), bundles: bundles.collect() }
    }

    pub fn read(zone: &Name, path: &Path) -> Result<Self, Error> {
        text::read_file(path, |text| {
            let sections = text::parse(Kind::Request, zone, text)?;
            let bundles = sections.iter().map(RequestedKeys::of).collect::<Result<_, _>>()?;
            Ok(Self { zone: zone.into(), bundles })
        })
    }

    pub fn to_text(&self, now: Time) -> Result<String, String> {
        let bundles = self.bundles.iter().map(|RequestedKeys { start, ttl, zsks }| {
            let (owner, rtype, ttl) = (&*self.zone, Rtype::DNSKEY, *ttl);
            (
                *start,
                zsks.iter().map(move |key| RecordRef { owner, rtype, ttl, rdata: key.rdata() }),
            )
        });
        text::print(Kind::Request, bundles, now)
    }

    pub fn last_start(&self) -> Time {
        self.bundles.last().map_or(Time(0), |it| it.start)
    }

    /// The bundles that begin from `now` to `until`: one for each change of a ZSK or a KSK, and one
    /// whenever the one before has only the refresh time left.
    pub fn plan<'a>(
        &'a self,
        keys: &'a [Key],
        policy: &Policy,
        delay: u32,
        now: Time,
        until: Time,
    ) -> Result<Vec<UnsignedBundle<'a>>, String> {
        let ksks = Vec::from_iter(keys.iter().filter(|key| key.role != Role::Zsk));
        let ttl = self.bundles.iter().map(|it| it.ttl).max().unwrap_or(0);
        // Twice what caches need, so that the CDS is seldom due before they have the key.
        let lead = ttl.saturating_add(delay).saturating_mul(2);
        let cds_spans = Vec::from_iter(ksks.iter().map(|key| cds_span(key, &ksks, lead)));
        let mut start = self.bundles.first().map_or(now, |it| it.start.max(now));
        let mut planned = Vec::new();
        while let Some(requested) =
            self.bundles.iter().rfind(|it| it.start <= start).filter(|_| start <= until)
        {
            let state = |key: &Key| key.timing.state(start);
            let published = ksks.iter().copied().filter(|key| state(key).is_published());
            // A revoked key signs the set that says so (RFC 5011 §2.1).
            let signs = |key: &&Key| state(key) == State::Active || key.is_revoked();
            let for_parent = ksks.iter().zip(&cds_spans).filter(|(key, (from, to))| {
                (policy.cds && state(key).is_published() && !key.is_revoked())
                    && (from.is_some_and(|it| it <= start) && to.is_none_or(|it| start < it))
            });
            let bundle = UnsignedBundle {
                start,
                expires: start + policy.lifetime,
                ttl: requested.ttl,
                zsks: &requested.zsks,
                signers: published.clone().filter(signs).collect(),
                ksks: published.collect(),
                for_parent: for_parent.map(|(key, _)| *key).collect(),
            };
            bundle.check().map_err(|problem| format!("at {start}, {problem}"))?;
            planned.push(bundle);
            text::check_count(planned.len())?;
            let changes = (self.bundles.iter().map(|it| it.start))
                .chain(ksks.iter().filter_map(|key| key.timing.next_event(start)))
                .chain(cds_spans.iter().flat_map(|&(from, to)| [from, to]).flatten());
            let renewal = start + policy.lifetime.saturating_sub(policy.refresh).max(1);
            start = changes.filter(|&time| time > start).fold(renewal, Time::min);
        }
        match planned.is_empty() {
            true => Err(format!(
                "the period ends at {until}, which is before {start}; make a new request, or give \
                 a later --until"
            )),
            false => Ok(planned),
        }
    }

    pub fn sign(&self, planned: &[UnsignedBundle<'_>]) -> Result<KeyResponse, Error> {
        let bundles = planned.iter().map(|it| it.sign(&self.zone).map(Arc::new));
        Ok(KeyResponse { bundles: bundles.collect::<Result<_, _>>()? })
    }
}

impl RequestedKeys {
    fn of(section: &Section) -> Result<Self, String> {
        let is_zsk = |key: &Dnskey| key.is_zone_key() && !key.is_entry_point() && !key.is_revoked();
        let zsks = section.records.iter().map(|it| Dnskey::parse(&it.rdata).filter(is_zsk));
        let zsks = zsks.collect::<Option<_>>().ok_or_else(|| {
            section.fault("a key is no ZSK; a request may hold only keys with the flags 256")
        })?;
        let ttl = section.records.iter().map(|it| it.ttl).min();
        let ttl = ttl.ok_or_else(|| section.fault("there is no key"))?;
        Ok(Self { start: section.start, ttl, zsks })
    }
}

impl UnsignedBundle<'_> {
    fn check(&self) -> Result<(), String> {
        let signers = || self.signers.iter().filter(|key| !key.is_revoked());
        let keys = Vec::from_iter(self.zsks.iter().chain(self.ksks.iter().map(|key| &key.dnskey)));
        for algorithm in keys.iter().map(|key| key.algorithm()) {
            if signers().all(|key| key.dnskey.algorithm() != algorithm) {
                return Err(format!(
                    "no KSK of {algorithm} is active; see `zonecast key list`, and `key set` or \
                     `key generate --role ksk`"
                ));
            }
            if self.zsks.iter().all(|key| key.algorithm() != algorithm) {
                return Err(format!(
                    "a KSK of {algorithm} is published, and the request has no such ZSK; change \
                     the KSK's times with `zonecast key set`"
                ));
            }
        }
        if BTreeSet::from_iter(keys.iter().map(|key| key.id())).len() < keys.len() {
            return Err("two keys have the same tag; replace the one that is not in use yet".into());
        }
        let records = keys.len() + 2 * self.for_parent.len() + 3 * self.signers.len();
        if records > text::MAX_RECORDS {
            return Err(format!("a bundle would have over {} records", text::MAX_RECORDS));
        }
        self.signers.iter().try_for_each(|key| key.secret().map(drop).map_err(|it| it.to_string()))
    }

    fn sign(&self, zone: &Name) -> Result<Bundle, Error> {
        let (zone, ttl) = (&*zone.to_lowercase(), self.ttl);
        let record =
            |rtype, rdata: &[u8]| Record { owner: zone.into(), rtype, ttl, rdata: rdata.into() };
        let keys = self.zsks.iter().chain(self.ksks.iter().map(|key| &key.dnskey));
        let mut records = Vec::from_iter(keys.map(|key| record(Rtype::DNSKEY, key.rdata())));
        for Key { dnskey, .. } in &self.for_parent {
            records.push(record(Rtype::CDS, &dnskey.ds(zone)));
            records.push(record(Rtype::CDNSKEY, dnskey.rdata()));
        }
        let unsigned = NodeBuf::from_records(zone, records.iter().map(Record::view));
        for set in unsigned.view().rrsets() {
            for key in &self.signers {
                let mut rdata = Vec::new();
                Rrsig {
                    covered: set.rtype(),
                    algorithm: key.dnskey.algorithm().0,
                    labels: signed_labels(zone),
                    original_ttl: ttl,
                    expiration: self.expires.field(),
                    inception: (self.start - INCEPTION_OFFSET).field(),
                    key_tag: key.dnskey.tag(),
                    signer: zone,
                    signature: &[],
                }
                .write(&mut rdata);
                let mut message = rdata.clone();
                write_canonical(zone, set, &mut message);
                key.secret()?.sign(&key.dnskey, &message, &mut rdata)?;
                records.push(record(Rtype::RRSIG, &rdata));
            }
        }
        let sets = NodeBuf::from_records(zone, records.iter().map(Record::view));
        Bundle::of_sets(sets, self.start)
            .ok_or_else(|| Error::NoActiveKey { zone: zone.into(), now: self.start })
    }
}

/// From when to when a KSK is in CDS and CDNSKEY. Unless its files say, a successor takes the place
/// of a key that is set to end, `lead` after it begins to sign. The parent then has the rest of the
/// old key's time to change the DS (RFC 7583 §3.3.1).
fn cds_span(key: &Key, ksks: &[&Key], lead: u32) -> (Option<Time>, Option<Time>) {
    let end = |key: &Key| key.timing.inactive.or(key.timing.delete);
    let follows = |new: &Key, old: &Key| {
        let starts = old.timing.activated_from().zip(new.timing.activated_from());
        starts.is_some_and(|(old, new)| old < new) && end(old).is_some() && !new.is_revoked()
    };
    let begin = |key: &Key| {
        let is_successor = ksks.iter().any(|old| follows(key, old));
        let usual = key.timing.activated_from().map(|it| it + if is_successor { lead } else { 0 });
        key.timing.sync_publish.or(usual)
    };
    let successors = ksks.iter().filter(|new| follows(new, key)).filter_map(|new| begin(new));
    (begin(key), key.timing.sync_delete.or(successors.chain(end(key)).min()))
}
