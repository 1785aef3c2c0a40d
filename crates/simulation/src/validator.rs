//! A validating resolver that asks every server at every moment, and keeps all that TTLs allow. If
//! it finds no answer bogus, no real resolver could.

use std::collections::{BTreeSet, HashMap};

use dnssec::{Dnskey, Time, Verifier};
use snapshot::ZoneVersion;
use wire::{Rrsig, Rtype};
use zone::{Changeset, Severity, ZoneRead};

use crate::environment::START;
use crate::faults::MAX_SKEW;
use crate::server::{DNSKEY_TTL, Host, SIGNATURE_REFRESH};
use crate::world::MAX_STEP;
use crate::zones::{EXPIRE, TTL};

/// For how long in all the signer may be unable to sign, before any server has an excuse for an
/// expired signature. A secondary may lag until it expires.
const TOLERATED_OUTAGE: u64 =
    SIGNATURE_REFRESH - EXPIRE - MAX_SKEW.unsigned_abs() - TTL as u64 - 2 * MAX_STEP;

pub(crate) struct Validator {
    /// The tag of the key that the parent's DS names.
    anchor: u16,
    now: u64,
    outage: u64,
    /// By digest.
    versions: HashMap<u128, SignedVersion>,
    served: [Option<u128>; Host::ALL.len()],
    last_verified: Option<ZoneVersion>,
}

struct SignedVersion {
    keys: BTreeSet<u16>,
    /// For each set but the DNSKEY set, the keys that have signed it.
    signers: BTreeSet<BTreeSet<u16>>,
    expiry: u64,
    last_served: u64,
}

impl Validator {
    pub(crate) fn new(anchor: u16) -> Self {
        let (versions, served, last_verified) = Default::default();
        Self { anchor, now: START, outage: 0, versions, served, last_verified }
    }

    pub(crate) fn pass(&mut self, seconds: u64, can_sign: bool) {
        self.now += seconds;
        self.outage += if can_sign { 0 } else { seconds };
        for digest in self.served.iter().flatten() {
            self.versions.entry(*digest).and_modify(|version| version.last_served = self.now);
        }
    }

    /// For a server that gives no answer.
    pub(crate) fn withdraw(&mut self, host: Host) {
        self.served[host as usize] = None;
    }

    /// Validates what `host` serves, and gives the time at which its first signature expires.
    pub(crate) fn ask(&mut self, host: Host, zone: &ZoneVersion) -> Result<u64, String> {
        let digest = zone.tally().digest;
        if self.served[host as usize].replace(digest) != Some(digest) {
            let mut version =
                self.versions.remove(&digest).map_or_else(|| self.verify(zone), Ok)?;
            version.last_served = self.now;
            self.check_with_cache(&version)?;
            self.versions.insert(digest, version);
        }
        match self.versions[&digest].expiry {
            expiry if expiry < self.now + u64::from(TTL) && self.outage <= TOLERATED_OUTAGE => {
                Err(format!("has a signature that expires at {} s", expiry - START))
            }
            expiry => Ok(expiry),
        }
    }

    fn check_with_cache(&self, new: &SignedVersion) -> Result<(), String> {
        let fits = |data: &SignedVersion, keys: &SignedVersion| {
            data.signers.iter().all(|signers| !signers.is_disjoint(&keys.keys))
        };
        let is_cached = |old: &SignedVersion, ttl: u64| self.now < old.last_served + ttl;
        if self.versions.values().any(|old| is_cached(old, DNSKEY_TTL) && !fits(new, old)) {
            return Err("is signed by a key that a cached DNSKEY set lacks".into());
        }
        if self.versions.values().any(|old| is_cached(old, TTL.into()) && !fits(old, new)) {
            return Err("lacks a key that has signed cached records".into());
        }
        Ok(())
    }

    fn verify(&mut self, zone: &ZoneVersion) -> Result<SignedVersion, String> {
        let (mut keys, mut signers, mut expiry) = (BTreeSet::new(), BTreeSet::new(), u64::MAX);
        let (mut nodes, mut is_anchored) = (zone.nodes(), false);
        while let Some(node) = nodes.next() {
            keys.extend(Dnskey::all_at(node).iter().map(Dnskey::tag));
            for set in node.rrsets().filter(|set| set.key.is_signatures) {
                let rrsigs = || set.rdatas().filter_map(Rrsig::parse);
                expiry = expiry.min(rrsigs().map(|it| it.expiration.0.into()).max().unwrap_or(0));
                let tags: BTreeSet<_> = rrsigs().map(|rrsig| rrsig.key_tag).collect();
                match set.key.subject {
                    Rtype::DNSKEY => is_anchored = tags.contains(&self.anchor),
                    _ => _ = signers.insert(tags),
                }
            }
        }
        let verifier = Verifier::at(Time(self.now.min(expiry).cast_signed()));
        // Checking the same signatures again would be a fifth of each run.
        let verdict = match self.last_verified.replace(zone.clone()) {
            Some(last) => verifier.verify_change(&last, zone, &[Changeset::between(&last, zone)]),
            None => verifier.verify_zone(zone),
        };
        match verdict.findings.kept().iter().find(|found| found.severity == Severity::Error) {
            Some(error) => Err(format!("does not verify: {}", error.message)),
            None if !is_anchored => Err("is not signed by the key that its DS names".into()),
            None => Ok(SignedVersion { keys, signers, expiry, last_served: self.now }),
        }
    }
}
