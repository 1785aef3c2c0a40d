//! The signer: one choice of keys and policy, for whole zones, changes and single sets.

mod apex;
mod edited_zone;
mod incremental;
mod nsec_nsec3;
mod offline;
mod policy;
mod resign;
mod rrsig;
mod signed_zone;
mod size_model;
mod token_queue;
mod whole_zone;

pub(crate) use apex::is_removal;
pub use apex::{KEY_TYPES, without_dnssec};
pub use policy::{Denial, INCEPTION_OFFSET, Policy};
pub use resign::{Renewal, SIGNATURES_PER_BATCH};
pub use rrsig::{Counts, Previous};
pub use signed_zone::Signed;
pub use size_model::SigningSizeModel;
use wire::{Name, NameArray, NameBuf, Rrsig, Rtype};
use zone::Rrset;

use crate::key::choose;
use crate::walk::{signed_labels, write_canonical};
use crate::{Dnskey, Duties, Error, Key, KeyHistory, KeyIds, State, Time, Token};

/// How many nodes a thread takes at a time. Threads of a slow token must end close together.
const NODES_PER_BATCH: usize = 512;
const NODES_PER_TOKEN_BATCH: usize = 16;

/// The keys of a zone, with what each does in one version.
pub struct Signer {
    /// In lower case.
    apex: NameBuf,
    policy: Policy,
    known: Vec<Dnskey>,
    history: KeyHistory,
    published: Vec<Dnskey>,
    /// As [`Duties::ds`].
    for_parent: Option<Vec<Dnskey>>,
    has_asked_for_removal: bool,
    key_signers: Vec<Key>,
    data_signers: Vec<Key>,
    offline: Option<offline::OfflineSets>,
}

impl Signer {
    /// Follows the keys' times.
    pub fn new(apex: &Name, keys: &[Key], policy: Policy, now: Time) -> Result<Self, Error> {
        if !keys.iter().any(|key| key.timing.state(now) == State::Active && !key.is_revoked()) {
            return Err(Error::NoActiveKey { zone: apex.into(), now });
        }
        let duties = Duties::by_dates(keys, now);
        let signer = Self::with_duties(apex, keys, &duties, KeyHistory::default(), policy, now)?;
        signer.key_signers.iter().try_for_each(|key| key.secret().map(drop))?;
        Ok(signer)
    }

    /// A key of `history` without a duty is left out of the zone, even if the source has it. A key
    /// that signs only the key sets needs its secret only once they must be signed anew.
    pub fn with_duties(
        apex: &Name,
        keys: &[Key],
        duties: &Duties,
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
        // Of keys with one tag, those count that their times publish.
        let is_published = |key: &Key| key.timing.state(now).is_published();
        let is_outdone = |key: &Key| {
            !is_published(key)
                && keys
                    .iter()
                    .any(|other| other.dnskey.id() == key.dnskey.id() && is_published(other))
        };
        let find = |ids: &KeyIds| {
            let found =
                keys.iter().filter(|key| ids.contains(&key.dnskey.id()) && !is_outdone(key));
            Vec::from_iter(found.cloned())
        };
        let dnskeys = |ids| find(ids).into_iter().map(|key| key.dnskey).collect();
        for key in keys.iter().filter(|key| duties.published.contains(&key.dnskey.id())) {
            if let Some(problem) = key.unfollowed_revocation().filter(|_| !is_outdone(key)) {
                return Err(Error::Unusable { tag: key.dnskey.tag(), problem: problem.into() });
            }
        }
        let data_signers = find(&duties.data_signers);
        if data_signers.is_empty() {
            return Err(Error::NoActiveKey { zone: apex.into(), now });
        }
        data_signers.iter().try_for_each(|key| key.secret().map(drop))?;
        let in_token = data_signers.iter().find(|key| !key.tokens().is_empty());
        if let Some(key) = in_token.filter(|_| policy.denial == Denial::Compact) {
            return Err(Error::Policy(format!(
                "compact denial signs while a query waits, which is too slow with key {} in an HSM; use file keys, or another denial",
                key.dnskey.tag()
            )));
        }
        Ok(Self {
            apex: NameBuf::from(&*apex.to_lowercase()),
            known: keys.iter().map(|key| key.dnskey.clone()).collect(),
            published: dnskeys(&duties.published),
            for_parent: duties.ds.as_ref().filter(|_| policy.cds).map(dnskeys),
            has_asked_for_removal: false,
            key_signers: find(&duties.key_signers),
            data_signers,
            offline: None,
            history,
            policy,
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The keys that sign ordinary sets.
    pub fn data_keys(&self) -> impl Iterator<Item = &Dnskey> {
        self.data_signers.iter().map(|key| &key.dnskey)
    }

    /// Whether ordinary sets are signed by a token.
    pub fn uses_token(&self) -> bool {
        self.data_token().is_some()
    }

    /// The token that signs ordinary sets, or the first if there are several.
    pub fn data_token(&self) -> Option<&Token> {
        self.data_signers.iter().flat_map(Key::tokens).next().map(|token| &**token)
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
            key.secret()?.sign(&key.dnskey, &message, &mut rdata)?;
            emit(&rdata);
        }
        Ok(())
    }

    fn signers_of(&self, owner: &Name, rtype: Rtype) -> &[Key] {
        // CDS and CDNSKEY must be signed by a key that the DS names (RFC 7344 §4.1).
        let is_key_set = KEY_TYPES.contains(&rtype) && owner == &*self.apex;
        if is_key_set { &self.key_signers } else { &self.data_signers }
    }

    /// Leaves in `rdata` an RRSIG that lacks only its signature, and in `message` what is to be
    /// signed (RFC 4034 §3.1.8.1).
    fn start_rrsig(
        &self,
        key: &Key,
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
