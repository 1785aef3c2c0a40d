//! The states of keys that we have no record of: what another signer, or an earlier release, may
//! have left in caches.

use dnssec::{Duties, Key, KeyId, KeyIds, KeySet, Presence, Role, StateFile, Survey, Time};

use crate::KeyStates;
use crate::caches::Cached;
use crate::parent::Ds;
use crate::states::{Fate, KeyState};

/// What is known of the version that was served before.
#[derive(Clone, Copy)]
pub enum Earlier<'a> {
    Unsigned,
    Signed(&'a Survey),
    /// The key files must tell. The zone may never have been signed with them.
    Unknown,
}

impl KeyStates {
    /// Resolvers may keep a DNSKEY set for `dnskey_ttl`, and other data for `longest_ttl`.
    pub fn adopt(
        keys: &[Key],
        earlier: Earlier<'_>,
        dnskey_ttl: u32,
        longest_ttl: u32,
        now: Time,
    ) -> Self {
        let mut states = Self::default();
        let has_state_files = keys.iter().any(|key| key.state_file.is_some());
        let with = |has: fn(&StateFile) -> bool| {
            let keys = keys.iter().filter(|key| key.state_file.as_ref().is_some_and(has));
            KeyIds::from_iter(keys.map(|key| key.dnskey.id()))
        };
        let own = KeyIds::from_iter(keys.iter().map(|key| key.dnskey.id()));
        let duties = match earlier {
            Earlier::Unsigned => Duties::default(),
            Earlier::Signed(Survey { key_set, soa_signers, .. }) => Duties {
                published: &key_set.published & &own,
                key_signers: &key_set.signers & &own,
                data_signers: soa_signers & &own,
                ds: key_set.cds.as_ref().map(|cds| cds & &own).filter(|cds| !cds.is_empty()),
            },
            Earlier::Unknown if has_state_files => Duties {
                published: with(|it| it.dnskey.is_served()),
                key_signers: with(|it| it.dnskey.is_served() && it.key_signature.is_served()),
                data_signers: with(|it| it.dnskey.is_served() && it.data_signatures.is_served()),
                ds: Some(with(|it| it.dnskey.is_served() && it.ds.is_served()))
                    .filter(|it| !it.is_empty()),
            },
            Earlier::Unknown => {
                let has_begun =
                    |key: &Key| key.timing.activated_from().is_some_and(|time| time <= now);
                let duties = Duties::by_dates(keys, now);
                let had_cds =
                    keys.iter().any(|key| key.timing.sync_publish.is_some_and(|time| time <= now));
                match keys.iter().any(has_begun) {
                    true => Duties { ds: duties.ds.clone().filter(|_| had_cds), ..duties },
                    false => Duties::default(),
                }
            }
        };
        for key in keys.iter().filter(|key| duties.published.contains(&key.dnskey.id())) {
            if states.key(key.dnskey.id()).is_none() {
                states.keys.push(state_of(key, &duties, now));
            }
        }
        let was_secure = matches!(earlier, Earlier::Signed(_)) || duties.ds.is_some();
        let is_rolling = states.keys.iter().filter(|key| key.role != Role::Zsk).count() > 1;
        states.duties = duties;
        // The other signer may have stopped before it told the parent.
        if is_rolling && states.duties.ds.is_some() {
            states.record_request(now);
        }
        let dnskey_ttl = match earlier {
            Earlier::Signed(survey) => survey.dnskey_ttl,
            _ => dnskey_ttl,
        };
        states.assume_key_sets(keys, dnskey_ttl);
        states.assume_signatures(keys, was_secure, longest_ttl);
        if let Earlier::Signed(survey) = earlier {
            let data = survey.data.iter().map(|it| Cached::served(it.keys.clone(), it.ttl));
            states.caches.data.extend(data);
            states.caches.key_sets.push(Cached::served(survey.key_set.clone(), dnskey_ttl));
        }
        states
    }

    /// For a zone that has been unsigned by force, and is signed again.
    pub fn forget_duties(&mut self, longest_ttl: u32) {
        self.duties = Duties::default();
        self.is_going_insecure = false;
        self.caches.data.push(Cached::served(KeyIds::new(), longest_ttl));
    }

    /// These entries count as served, so that the first version of ours replaces them.
    fn assume_key_sets(&mut self, files: &[Key], ttl: u32) {
        let Duties { published, key_signers, data_signers, ds } = &self.duties;
        let signing = self.keys.iter().filter(|key| key_signers.contains(&key.id));
        let oldest =
            signing.min_by_key(|key| (key.role == Role::Zsk, key.created)).map(|key| key.id);
        let is_settled = |&id: &KeyId| match state_file(files, id) {
            Some(state) => state.dnskey == Presence::Omnipresent,
            None => Some(id) == oldest || data_signers.contains(&id),
        };
        let mut settled = KeyIds::from_iter(published.iter().copied().filter(is_settled));
        let mut signers = key_signers & &settled;
        if signers.is_empty() {
            (settled, signers) = (published.clone(), key_signers.clone());
        }
        for (published, signers) in [(settled, signers), (published.clone(), key_signers.clone())] {
            if !signers.is_empty() {
                let set = KeySet { published, signers, cds: ds.clone() };
                self.caches.key_sets.push(Cached::served(set, ttl));
            }
        }
    }

    fn assume_signatures(&mut self, files: &[Key], was_secure: bool, ttl: u32) {
        let signers = &self.duties.data_signers;
        let mut data = vec![signers.clone()];
        for key in self.keys.iter().filter(|key| key.role != Role::Ksk) {
            let may_be_cached = match state_file(files, key.id) {
                Some(state) => state.data_signatures != Presence::Hidden,
                None => true,
            };
            // A key may have signed alone until lately: before its successor, or another algorithm.
            let others = signers.iter().filter(|it| it.algorithm != key.id.algorithm);
            let is_older =
                |other: &KeyId| self.key(*other).is_some_and(|it| it.created < key.created);
            let alone = others.copied().filter(is_older).chain([key.id]).collect();
            data.extend(may_be_cached.then_some(alone));
        }
        data.extend((!was_secure).then(KeyIds::new));
        self.caches.data.extend(data.into_iter().map(|keys| Cached::served(keys, ttl)));
    }
}

fn state_file(files: &[Key], id: KeyId) -> Option<StateFile> {
    files.iter().find(|key| key.dnskey.id() == id)?.state_file
}

fn state_of(key: &Key, duties: &Duties, now: Time) -> KeyState {
    let (mut state, timing) = (KeyState::of(key), key.timing);
    let has_come = |time: Option<Time>| time.is_some_and(|time| time <= now);
    let has_duty = duties.signers().any(|id| id == state.id);
    state.active_since = timing.activate.filter(|&time| time <= now).or(has_duty.then_some(now));
    let is_ending = match key.state_file {
        Some(file) => file.is_superseded,
        None => has_come(timing.inactive) || has_come(timing.sync_delete),
    };
    // The last key of a role is still needed, whatever its times say.
    if (is_ending || key.problem().is_some()) && !has_duty {
        state.fate = Fate::Superseded;
    } else if key.state_file.is_some_and(|file| file.is_superseded) {
        state.fate = Fate::NeedsSuccessor;
    }
    state.ds = match key.state_file.filter(|_| key.role != Role::Zsk) {
        Some(StateFile { ds: Presence::Omnipresent, .. }) => Ds::Seen,
        Some(StateFile { ds: Presence::Rumoured | Presence::Unretentive, .. }) => Ds::Possible,
        Some(StateFile { ds: Presence::Hidden, is_superseded: true, .. }) => Ds::Hidden,
        _ => Ds::Unknown,
    };
    state
}
