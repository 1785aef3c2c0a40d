//! The signer: one choice of keys and policy, for whole zones, changes and single sets.

mod apex;
mod edited_zone;
mod incremental;
mod nsec_nsec3;
mod policy;
mod resign;
mod rrsig;
mod signed_zone;
mod size_model;
mod token_queue;
mod whole_zone;

use std::sync::Arc;

pub use apex::without_dnssec;
pub use policy::{Denial, Policy};
pub use resign::Renewal;
pub use rrsig::{Counts, Previous};
pub use signed_zone::Signed;
pub use size_model::SigningSizeModel;
use wire::{Name, NameArray, NameBuf, Rrsig, Rtype};
use zone::Rrset;

use crate::key::Secret;
use crate::walk::{signed_labels, write_canonical};
use crate::{Algorithm, Dnskey, Error, Key, KeyHistory, Role, State, Time};

/// How many nodes a thread takes at a time. Threads of a slow token must end close together.
const NODES_PER_BATCH: usize = 512;
const NODES_PER_TOKEN_BATCH: usize = 16;

/// The keys of a zone as they stand at one time. It holds until [`Signer::next_event`].
pub struct Signer {
    /// In lower case.
    apex: NameBuf,
    policy: Policy,
    known: Vec<Dnskey>,
    history: KeyHistory,
    published: Vec<Dnskey>,
    for_parent: Vec<Dnskey>,
    key_signers: Vec<ActiveKey>,
    data_signers: Vec<ActiveKey>,
    next_event: Option<Time>,
}

struct ActiveKey {
    dnskey: Dnskey,
    secret: Arc<Secret>,
}

impl Signer {
    pub fn new(apex: &Name, keys: &[Key], policy: Policy, now: Time) -> Result<Self, Error> {
        Self::with_history(apex, keys, KeyHistory::default(), policy, now)
    }

    /// A key signs data only once resolvers have it, whatever its times say (RFC 7583 §3.2.1). A
    /// former key is left out of the zone, even if the source has it.
    pub fn with_history(
        apex: &Name,
        keys: &[Key],
        history: KeyHistory,
        policy: Policy,
        now: Time,
    ) -> Result<Self, Error> {
        policy.check().map_err(Error::Policy)?;
        if policy.nsec3().is_some() && NameArray::child(&[0; 32], apex).is_err() {
            return Err(Error::Policy(format!(
                "`{apex}` leaves no room for NSEC3's label; use nsec"
            )));
        }
        let published = keys.iter().filter(|key| key.timing.state(now).is_published());
        let (revoked, usable): (Vec<&Key>, Vec<&Key>) =
            published.clone().partition(|key| key.dnskey.is_revoked());
        if !usable.iter().any(|key| key.timing.state(now) == State::Active) {
            return Err(Error::NoActiveKey { zone: apex.into(), now });
        }
        let mut algorithms: Vec<Algorithm> =
            usable.iter().map(|key| key.dnskey.algorithm()).collect();
        algorithms.sort();
        algorithms.dedup();
        // A revoked key signs the set that says so (RFC 5011 §2.1).
        let (mut key_signers, mut data_signers) = (revoked, Vec::new());
        let times = usable.iter().map(|key| (&key.dnskey, history.cached_at(apex, &key.dnskey)));
        let uncached: Vec<_> = times.filter(|&(_, time)| time > now).collect();
        let is_cached = |key: &Key| uncached.iter().all(|(other, _)| **other != key.dnskey);
        for algorithm in algorithms {
            let mut family = usable.clone();
            family.retain(|key| key.dnskey.algorithm() == algorithm);
            key_signers.extend(choose(&family, Role::Ksk, now));
            data_signers.extend(choose_for_data(&family, is_cached, now));
        }
        let activate = |keys: Vec<&Key>| -> Result<Vec<_>, Error> {
            let active =
                |key: &Key| Ok(ActiveKey { dnskey: key.dnskey.clone(), secret: key.secret()? });
            keys.into_iter().map(active).collect()
        };
        let for_parent = (usable.iter())
            .filter(|key| policy.cds && key.role != Role::Zsk && key.timing.wants_ds(now));
        Ok(Self {
            apex: NameBuf::from(&*apex.to_lowercase()),
            known: keys.iter().map(|key| key.dnskey.clone()).collect(),
            published: published.map(|key| key.dnskey.clone()).collect(),
            for_parent: for_parent.map(|key| key.dnskey.clone()).collect(),
            key_signers: activate(key_signers)?,
            data_signers: activate(data_signers)?,
            next_event: (keys.iter().filter_map(|key| key.timing.next_event(now)))
                .chain(uncached.iter().map(|&(_, time)| time))
                .min(),
            history,
            policy,
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn history(&self) -> &KeyHistory {
        &self.history
    }

    /// When a key is next published, cached, activated, retired or deleted.
    pub fn next_event(&self) -> Option<Time> {
        self.next_event
    }

    /// The keys that sign ordinary sets.
    pub fn data_keys(&self) -> impl Iterator<Item = &Dnskey> {
        self.data_signers.iter().map(|key| &key.dnskey)
    }

    /// Whether ordinary sets are signed by a token.
    pub fn uses_token(&self) -> bool {
        self.data_signers.iter().any(|key| matches!(*key.secret, Secret::InToken(_)))
    }

    /// Gives `emit` the data of one RRSIG for each key that signs such a set.
    pub fn sign_rrset(
        &self,
        owner: &Name,
        set: Rrset<'_>,
        now: Time,
        mut emit: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let (mut message, mut rdata) = (Vec::with_capacity(512), Vec::with_capacity(256));
        for key in self.signers_of(owner, set.rtype()) {
            self.start_rrsig(key, owner, set, now, &mut message, &mut rdata);
            key.secret.sign(&key.dnskey, &message, &mut rdata)?;
            emit(&rdata);
        }
        Ok(())
    }

    fn signers_of(&self, owner: &Name, rtype: Rtype) -> &[ActiveKey] {
        // CDS and CDNSKEY must be signed by a key that the DS names (RFC 7344 §4.1).
        let is_key_set = apex::KEY_TYPES.contains(&rtype) && owner == &*self.apex;
        if is_key_set { &self.key_signers } else { &self.data_signers }
    }

    /// Leaves in `rdata` an RRSIG that lacks only its signature, and in `message` what is to be
    /// signed (RFC 4034 §3.1.8.1).
    fn start_rrsig(
        &self,
        key: &ActiveKey,
        owner: &Name,
        set: Rrset<'_>,
        now: Time,
        message: &mut Vec<u8>,
        rdata: &mut Vec<u8>,
    ) {
        let (inception, expiration) = self.policy.validity(owner, set.rtype(), now);
        let rrsig = Rrsig {
            covered: set.rtype(),
            algorithm: key.dnskey.algorithm().0,
            labels: signed_labels(owner),
            original_ttl: set.ttl,
            expiration: expiration.field(),
            inception: inception.field(),
            key_tag: key.dnskey.tag(),
            signer: &self.apex,
            signature: &[],
        };
        message.clear();
        rrsig.write(message);
        rdata.clone_from(message);
        write_canonical(owner, set, message);
    }

    fn nodes_per_batch(&self) -> usize {
        if self.uses_token() { NODES_PER_TOKEN_BATCH } else { NODES_PER_BATCH }
    }
}

/// The keys that sign data. While resolvers may lack those that should, their predecessors go on.
fn choose_for_data<'a>(
    family: &[&'a Key],
    is_cached: impl Fn(&Key) -> bool,
    now: Time,
) -> Vec<&'a Key> {
    let chosen = choose(family, Role::Zsk, now);
    let cached = |keys: &[&'a Key]| Vec::from_iter(keys.iter().copied().filter(|it| is_cached(it)));
    let (ready, others) = (cached(&chosen), cached(family));
    if !ready.is_empty() {
        return ready;
    }
    let mut predecessors = others.clone();
    predecessors.retain(|key| key.role != Role::Ksk && key.timing.state(now) == State::Retired);
    let last = predecessors.into_iter().max_by_key(|key| key.timing.inactive);
    match last {
        Some(key) => vec![key],
        None if others.is_empty() => chosen,
        None => choose(&others, Role::Zsk, now),
    }
}

/// The keys among the published ones of an algorithm that do the work of `role`.
///
/// Every published algorithm must sign everything (RFC 4035 §2.2). So where no key of the role
/// is active, another active key stands in, and failing that, one that is only published.
fn choose<'a>(family: &[&'a Key], role: Role, now: Time) -> Vec<&'a Key> {
    let rank = |key: &Key| {
        let is_active = key.timing.state(now) == State::Active;
        let fits = key.role == role || key.role == Role::Csk;
        // Only a key with a DS can vouch for the others, so there the role counts first.
        if role == Role::Ksk { (fits, is_active) } else { (is_active, fits) }
    };
    let best = family.iter().map(|key| rank(key)).max();
    family.iter().copied().filter(|key| Some(rank(key)) == best).collect()
}
