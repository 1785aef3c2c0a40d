//! Re-signs before signatures expire: one pass over the zone, a small batch at a time.

use serde::{Deserialize, Serialize};
use wire::{NameBuf, Record, Rrsig, Rtype};
use zone::{Changeset, Node, Rrset, Span, ZoneRead};

use super::{KEY_TYPES, Policy, Signer};
use crate::survey::signers_of;
use crate::{Error, Time};

/// A batch holds up the zone's other changes for some tens of milliseconds, and its IXFR
/// takes a few messages.
pub const SIGNATURES_PER_BATCH: usize = 1000;
const NODES_PER_BATCH: usize = 100_000;

/// Where the renewal of one zone stands. Stored with the zone, it saves reading that at a start.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Renewal {
    /// No signature that we can renew expires before this.
    earliest: Time,
    pass: Option<Box<Pass>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Pass {
    resume: NameBuf,
    /// What expires by then is renewed. It spans the jitter, so that passes are rare.
    horizon: Time,
    /// The first expiry among the signatures that the pass has left or made.
    earliest: Time,
}

const NEVER: Time = Time(i64::MAX);

impl Renewal {
    /// Reads the whole zone once.
    pub fn new(signer: &Signer, zone: &dyn ZoneRead, now: Time) -> Self {
        let mut earliest = NEVER;
        Span { start: zone.apex().into(), end: None }.for_each(zone, |node| {
            earliest = signer.expiries(node, now).fold(earliest, Time::min);
        });
        Self { earliest, pass: None }
    }

    /// Takes account of the served key sets, which were not ours to renew if the KSK was offline.
    pub fn record_key_sets(&mut self, signer: &Signer, apex: Node<'_>, now: Time) {
        let sets = signer.own_signatures(apex).filter(|set| KEY_TYPES.contains(&set.key.subject));
        self.record_expiry(sets.flat_map(|set| expiries(set, now)).fold(NEVER, Time::min));
    }

    /// No signature of the zone expires before this, but for those of an offline KSK.
    pub fn earliest_expiry(&self) -> Option<Time> {
        Some(self.earliest).filter(|&time| time != NEVER)
    }

    pub fn is_between_passes(&self) -> bool {
        self.pass.is_none()
    }

    /// From when [`Renewal::batch`] has work.
    pub fn due(&self, policy: &Policy) -> Time {
        self.earliest - policy.refresh
    }

    /// Whether half of the margin is gone, as after downtime, so that batches would be too slow.
    pub fn is_late(&self, policy: &Policy, now: Time) -> bool {
        self.earliest - policy.refresh / 2 <= now
    }

    /// Takes account of the signatures that a change adds.
    pub fn record_change(&mut self, signer: &Signer, change: &Changeset, now: Time) {
        let added = change.added.iter().filter(|record| record.rtype == Rtype::RRSIG);
        let expiry = |record: &Record| {
            let rrsig = Rrsig::parse(&record.rdata)?;
            let is_own = !signer.is_signed_offline(&record.owner, rrsig.covered);
            is_own.then(|| now.resolve(rrsig.expiration))
        };
        self.record_expiry(added.filter_map(expiry).fold(NEVER, Time::min));
    }

    /// Takes account of a signature that is not in the zone itself.
    pub fn record_expiry(&mut self, first: Time) {
        self.earliest = self.earliest.min(first);
        if let Some(pass) = &mut self.pass {
            pass.earliest = pass.earliest.min(first);
        }
    }

    /// Signs the next batch together with `change`, as [`Signer::sign_change`] does. Gives also
    /// the renewal to go on with, once the result is part of the zone.
    pub fn batch(
        &self,
        signer: &Signer,
        zone: &impl ZoneRead,
        change: &Changeset,
        now: Time,
    ) -> Result<Option<(Changeset, Self)>, Error> {
        let horizon = now + signer.policy.refresh + signer.policy.jitter();
        let start = || Box::new(Pass { resume: zone.apex().into(), horizon, earliest: NEVER });
        let mut pass = self.pass.clone().unwrap_or_else(start);
        let (mut stale, mut signatures, mut seen) = (Vec::new(), 0, 0);
        let mut nodes = zone.nodes_from(&pass.resume);
        let is_done = loop {
            let Some(node) = nodes.next() else { break true };
            if signatures >= SIGNATURES_PER_BATCH || seen == NODES_PER_BATCH {
                pass.resume = node.owner.into();
                break false;
            }
            let due = signer.expiries(node, now).filter(|&time| time <= pass.horizon).count();
            // A new key takes over at the pace of a renewal.
            let due = due.max(signer.count_sets_of_other_keys(node));
            let left = signer.expiries(node, now).filter(|&time| time > pass.horizon);
            pass.earliest = left.fold(pass.earliest, Time::min);
            stale.extend((due > 0).then(|| node.owner.to_owned()));
            (signatures, seen) = (signatures + due, seen + 1);
        };
        let signed = signer.sign_names(zone, change, &stale, pass.horizon, now)?;
        Ok(signed.map(|signed| {
            let mut next = match is_done {
                true => Self { earliest: pass.earliest, pass: None },
                false => Self { earliest: self.earliest, pass: Some(pass) },
            };
            next.record_change(signer, &signed, now);
            (signed, next)
        }))
    }
}

impl Signer {
    /// How many of the node's sets are not signed by just the keys that should.
    fn count_sets_of_other_keys(&self, node: Node<'_>) -> usize {
        let has_other_keys = |set: &Rrset<'_>| {
            let keys = self.signers_of(node.owner, set.key.subject);
            signers_of(*set).count() != keys.len()
                || signers_of(*set).any(|id| keys.iter().all(|key| key.dnskey.id() != id))
        };
        self.own_signatures(node).filter(has_other_keys).count()
    }

    /// The node's signatures, but for those of an offline KSK.
    fn own_signatures<'a>(&self, node: Node<'a>) -> impl Iterator<Item = Rrset<'a>> {
        let signatures = node.rrsets().filter(|set| set.key.is_signatures);
        signatures.filter(move |set| !self.is_signed_offline(node.owner, set.key.subject))
    }

    fn expiries(&self, node: Node<'_>, now: Time) -> impl Iterator<Item = Time> {
        self.own_signatures(node).flat_map(move |set| expiries(set, now))
    }
}

fn expiries(signatures: Rrset<'_>, now: Time) -> impl Iterator<Item = Time> {
    signatures.rdatas().filter_map(Rrsig::parse).map(move |rrsig| now.resolve(rrsig.expiration))
}
