//! Key sets that an offline KSK has signed, which the signer passes on as they are.

use std::sync::Arc;

use wire::{Name, Rtype};
use zone::{Rrset, SetKey};

use super::{KEY_TYPES, Policy, Signer};
use crate::{Bundle, Duties, Error, Key, KeyHistory, Time, choose_zsks};

pub(super) struct OfflineSets {
    bundle: Arc<Bundle>,
    has_cds: bool,
}

impl Signer {
    /// Follows the times of the bundle's ZSKs.
    pub fn with_bundle(
        apex: &Name,
        keys: &[Key],
        bundle: &Arc<Bundle>,
        policy: Policy,
        now: Time,
    ) -> Result<Self, Error> {
        let data_signers = choose_zsks(keys, &bundle.keys.published, bundle, now);
        let duties = Duties { data_signers, ..Duties::default() };
        let mut signer =
            Self::with_duties(apex, keys, &duties, KeyHistory::default(), policy, now)?;
        signer.serve_bundle(bundle, true);
        Ok(signer)
    }

    /// Takes the key sets and their signatures from `bundle` alone, whatever the source has.
    pub fn serve_bundle(&mut self, bundle: &Arc<Bundle>, has_cds: bool) {
        (self.published, self.for_parent, self.key_signers) = Default::default();
        let has_cds = has_cds && self.policy.cds;
        self.offline = Some(OfflineSets { bundle: bundle.clone(), has_cds });
    }

    /// Whether the signatures of such a set are a bundle's, which we cannot renew.
    pub(super) fn is_signed_offline(&self, owner: &Name, rtype: Rtype) -> bool {
        self.offline.is_some() && KEY_TYPES.contains(&rtype) && owner == &*self.apex
    }

    /// The sets that are served of the bundle, and their signatures.
    pub(super) fn offline_sets(&self) -> impl Iterator<Item = Rrset<'_>> {
        self.offline.iter().flat_map(|OfflineSets { bundle, has_cds }| {
            bundle.sets().rrsets().filter(|set| *has_cds || set.key.subject == Rtype::DNSKEY)
        })
    }

    pub(super) fn offline_signatures(&self, rtype: Rtype) -> Option<Rrset<'_>> {
        self.offline_sets().find(|set| set.key == SetKey::signatures(rtype))
    }
}
