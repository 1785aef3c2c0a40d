//! Resolvers that have asked every server at every moment, and keep all that TTLs allow. It reads
//! the served records, and shares no code with the signer's own account of the caches.

use std::collections::BTreeSet;

use dnssec::{Dnskey, Time, Verifier};
use snapshot::ZoneVersion;
use wire::{Rrsig, Rtype};
use zone::{Severity, ZoneRead};

use super::apex;
use super::parent::{DsSet, Parent};
use crate::environment::START;

/// Checking every signature would be most of a run.
const VERIFIED_SHARE: u128 = 16;

/// An algorithm and a tag.
type KeyName = (u8, u16);

#[derive(Default)]
pub(super) struct Caches {
    now: u64,
    ds_sets: Vec<Entry<DsSet>>,
    versions: Vec<Entry<Version>>,
}

struct Entry<T> {
    what: T,
    is_served: bool,
    last_served: u64,
}

struct Version {
    digest: u128,
    dnskeys: BTreeSet<KeyName>,
    /// The DS of each key that has signed the DNSKEY set.
    entry_points: DsSet,
    /// For an unsigned zone, that of the denial.
    dnskey_ttl: u32,
    /// Who has signed each other set, with its TTL.
    data: BTreeSet<(BTreeSet<KeyName>, u32)>,
    /// When all its signatures are valid.
    validity: (u64, u64),
}

impl Caches {
    pub(super) fn pass_to(&mut self, now: u64) {
        self.now = now;
        self.ds_sets.iter_mut().filter(|it| it.is_served).for_each(|it| it.last_served = now);
        self.versions.iter_mut().filter(|it| it.is_served).for_each(|it| it.last_served = now);
    }

    pub(super) fn is_published(&self, tag: u16) -> bool {
        self.versions
            .iter()
            .any(|it| it.is_served && it.what.dnskeys.iter().any(|key| key.1 == tag))
    }

    /// Takes in what all servers have now, and validates every mixture of it with what is cached.
    pub(super) fn observe(
        &mut self,
        served: [Option<&ZoneVersion>; 3],
        parent: &Parent,
    ) -> Result<(), String> {
        let (now, mut has_news) = (self.now, false);
        let digests = served.map(|it| it.map(|it| it.tally().digest));
        for zone in served.into_iter().flatten() {
            if self.versions.iter().all(|it| it.what.digest != zone.tally().digest) {
                self.versions.push(Entry {
                    what: Version::of(zone, now)?,
                    is_served: true,
                    last_served: now,
                });
                has_news = true;
            }
        }
        for (set, _) in &parent.servers {
            if self.ds_sets.iter().all(|it| it.what != *set) {
                self.ds_sets.push(Entry { what: set.clone(), is_served: true, last_served: now });
                has_news = true;
            }
        }
        for entry in &mut self.versions {
            has_news |= entry.set_served(digests.contains(&Some(entry.what.digest)), now);
            if entry.is_served
                && !(entry.what.validity.0..=entry.what.validity.1).contains(&(START + now))
            {
                return Err("a served signature has expired, or is not valid yet".into());
            }
        }
        for entry in &mut self.ds_sets {
            has_news |=
                entry.set_served(parent.servers.iter().any(|(set, _)| *set == entry.what), now);
        }
        if !has_news {
            return Ok(());
        }
        self.ds_sets.retain(|it| it.is_cached(parent.ds_ttl, now));
        self.versions.retain(|it| {
            it.is_cached(
                it.what.data.iter().map(|set| set.1).fold(it.what.dnskey_ttl, u32::max),
                now,
            )
        });
        self.validate()
    }

    /// As the strictest resolver does, it wants every algorithm of the DS set to work.
    fn validate(&self) -> Result<(), String> {
        let key_sets = self.versions.iter().filter(|it| it.is_cached(it.what.dnskey_ttl, self.now));
        let data = self
            .versions
            .iter()
            .flat_map(|it| it.what.data.iter().filter(|set| it.is_cached(set.1, self.now)));
        for Entry { what: ds_set, .. } in &self.ds_sets {
            for (algorithm, keys) in
                ds_set.iter().flat_map(|ds| key_sets.clone().map(|it| (ds[2], &it.what)))
            {
                if !ds_set.intersection(&keys.entry_points).any(|ds| ds[2] == algorithm) {
                    return Err(format!(
                        "a DS set leads to no key that signs the DNSKEY set {:?}",
                        keys.dnskeys
                    ));
                }
                let is_valid = |signers: &BTreeSet<KeyName>| {
                    signers.intersection(&keys.dnskeys).any(|key| key.0 == algorithm)
                };
                if let Some((signers, _)) = data.clone().find(|set| !is_valid(&set.0)) {
                    return Err(format!(
                        "data signed by {signers:?} meets the DNSKEY set {:?}",
                        keys.dnskeys
                    ));
                }
            }
        }
        Ok(())
    }
}

impl<T> Entry<T> {
    /// Tells whether it has come back.
    fn set_served(&mut self, is_served: bool, now: u64) -> bool {
        self.last_served = if is_served { now } else { self.last_served };
        !std::mem::replace(&mut self.is_served, is_served) && is_served
    }

    fn is_cached(&self, ttl: u32, now: u64) -> bool {
        self.is_served || now <= self.last_served + u64::from(ttl)
    }
}

impl Version {
    fn of(zone: &ZoneVersion, now: u64) -> Result<Self, String> {
        let (dnskeys, entry_points, data) = Default::default();
        let digest = zone.tally().digest;
        let mut version =
            Self { digest, dnskeys, entry_points, dnskey_ttl: 0, data, validity: (0, u64::MAX) };
        let mut nodes = zone.nodes();
        while let Some(node) = nodes.next() {
            let keys = Dnskey::all_at(node);
            version.dnskeys.extend(keys.iter().map(|key| (key.algorithm().0, key.tag())));
            for set in node.rrsets().filter(|set| !set.key.is_signatures) {
                let rrsigs = node.signatures(set.rtype()).into_iter().flat_map(|it| it.rdatas());
                let rrsigs = Vec::from_iter(rrsigs.filter_map(Rrsig::parse));
                for Rrsig { inception, expiration, .. } in &rrsigs {
                    let (from, until) = version.validity;
                    version.validity =
                        (from.max(inception.0.into()), until.min(expiration.0.into()));
                }
                match set.rtype() {
                    Rtype::DNSKEY => {
                        let signers =
                            keys.iter().filter(|key| rrsigs.iter().any(|it| key.is_named_by(it)));
                        (version.entry_points, version.dnskey_ttl) =
                            (signers.map(|key| key.ds(apex())).collect(), set.ttl);
                    }
                    // These come with the DNSKEY set's signers, and are for the parent alone.
                    Rtype::CDS | Rtype::CDNSKEY => {}
                    rtype => {
                        if rtype == Rtype::SOA && keys.is_empty() {
                            version.dnskey_ttl = set.ttl;
                        }
                        version.data.insert((
                            rrsigs.iter().map(|it| (it.algorithm, it.key_tag)).collect(),
                            set.ttl,
                        ));
                    }
                }
            }
        }
        // The keys of the other algorithms only carry their numbers.
        let is_real = !version.dnskeys.is_empty() && version.dnskeys.iter().all(|key| key.0 == 15);
        if is_real && digest.is_multiple_of(VERIFIED_SHARE) {
            let findings =
                Verifier::at(Time((START + now).cast_signed())).verify_zone(zone).findings;
            if let Some(error) = findings.kept().iter().find(|it| it.severity == Severity::Error) {
                return Err(format!("a version does not verify: {}", error.message));
            }
        }
        Ok(version)
    }
}
