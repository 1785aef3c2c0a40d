//! A zone's keys, and the times at which each plays its part.

mod dnskey;
mod ds;
mod duties;
mod files;
mod folder;
mod history;
mod imported;
mod listing;
mod new_files;
mod previous_signer;
mod private_text;
mod rollover;
mod secret;
mod state_file;
mod watcher;

use std::fmt;
use std::sync::Arc;

pub use dnskey::Dnskey;
pub(crate) use dnskey::rsa_public;
pub(crate) use duties::choose;
pub use duties::{Duties, KeyId, KeyIds, MissingSuccessor};
pub use folder::{ImportOutcome, KeyFolder};
pub use history::KeyHistory;
pub use imported::{ImportedKey, KeyMaterial};
pub use listing::ChangedZones;
pub use previous_signer::{Nsec3Chain, PreviousSigner};
use ring::signature::{Ed25519KeyPair, KeyPair};
pub use rollover::{Ttls, check_schedule};
pub(crate) use secret::Secret;
use serde::{Deserialize, Serialize};
pub use state_file::{Presence, StateFile};
pub use watcher::FolderWatcher;
use wire::{Name, NameBuf};

use crate::{Algorithm, Error, Time, Token, Tokens};

#[derive(Clone)]
pub struct Key {
    pub dnskey: Dnskey,
    pub role: Role,
    pub timing: Timing,
    pub state_file: Option<StateFile>,
    /// A key that cannot sign is no fault until it has to.
    secret: Result<Arc<Secret>, String>,
}

/// A key that is still to be stored.
#[derive(Clone)]
pub struct NewKey {
    pub zone: NameBuf,
    pub key: Key,
    fields: secret::Fields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Signs everything.
    Csk,
    /// Signs DNSKEY, CDS and CDNSKEY, and the rest while its algorithm has no active ZSK.
    Ksk,
    Zsk,
}

/// What kind of key to generate.
#[derive(Clone, Copy)]
pub struct KeySpec<'a> {
    pub algorithm: Algorithm,
    /// The size of an RSA key.
    pub bits: Option<usize>,
    pub role: Role,
    pub timing: Timing,
    /// Where the private half is made and stays, if not in a file.
    pub token: Option<&'a Arc<Token>>,
}

impl Key {
    /// A key that is held in no folder.
    pub fn generate(zone: &Name, spec: KeySpec<'_>) -> Result<Self, Error> {
        NewKey::generate(zone, spec, |_| false).map(|new| new.key)
    }

    /// A key whose files are gone, which can still be published.
    pub fn without_files(dnskey: Dnskey) -> Self {
        let role = if dnskey.is_entry_point() { Role::Ksk } else { Role::Zsk };
        let secret = Err("its files are gone".into());
        Self { dnskey, role, timing: Timing::default(), state_file: None, secret }
    }

    /// The Ed25519 key with this private seed (RFC 8032 §5.1.5). Ed25519 signs without randomness,
    /// so with such keys the same zone and time always give the same signatures.
    pub fn from_ed25519_seed(seed: [u8; 32], role: Role, timing: Timing) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        let dnskey = Dnskey::new(role != Role::Zsk, Algorithm::ED25519, pair.public_key().as_ref());
        Self { dnskey, role, timing, state_file: None, secret: Ok(Arc::new(Secret::Ed25519(pair))) }
    }

    /// The same key under another algorithm's number, so that no signature of it verifies. With it
    /// the simulation rolls algorithms repeatably, which ECDSA's random numbers would prevent.
    #[must_use]
    pub fn posing_as(self, algorithm: Algorithm) -> Self {
        Self {
            dnskey: Dnskey::new(self.role != Role::Zsk, algorithm, self.dnskey.public()),
            ..self
        }
    }

    /// Whether the key has the REVOKE flag (RFC 5011 §3).
    pub fn is_revoked(&self) -> bool {
        self.dnskey.is_revoked()
    }

    /// Why this key cannot sign.
    pub fn problem(&self) -> Option<&str> {
        self.unfollowed_revocation().or(self.secret.as_ref().err().map(String::as_str))
    }

    /// Revoking gives a key another tag and DS (RFC 5011 §2.1), which no key step follows.
    pub(crate) fn unfollowed_revocation(&self) -> Option<&'static str> {
        (self.timing.revoke.is_some() && !self.is_revoked()).then_some(
            "it has a `Revoke` time, and zonecast revokes no key by itself (RFC 5011); remove that \
             line from its files, and run BIND's `dnssec-revoke` on the key when the time comes",
        )
    }

    /// The tokens in which the private half is looked for. None for a key in a file.
    pub fn tokens(&self) -> &[Arc<Token>] {
        match self.secret.as_deref() {
            Ok(Secret::InToken(key)) => key.tokens(),
            _ => &[],
        }
    }

    /// Makes a signature that is thrown away.
    pub fn try_signing(&self) -> Result<(), Error> {
        self.secret()?.sign(&self.dnskey, b"zonecast tries this key", &mut Vec::new())
    }

    pub(crate) fn secret(&self) -> Result<&Secret, Error> {
        let unusable =
            |why: &String| Error::Unusable { tag: self.dnskey.tag(), problem: why.clone() };
        self.secret.as_deref().map_err(unusable)
    }
}

impl NewKey {
    /// Makes a key whose tag is not taken.
    pub fn generate(
        zone: &Name,
        spec: KeySpec<'_>,
        is_taken: impl Fn(u16) -> bool,
    ) -> Result<Self, Error> {
        /// A new tag clashes with one of even a thousand keys only one time in sixty.
        const ATTEMPTS: usize = 50;
        let KeySpec { role, timing, .. } = spec;
        for _ in 0..ATTEMPTS {
            let (public, fields) = secret::generate(zone, spec)?;
            let dnskey = Dnskey::new(role != Role::Zsk, spec.algorithm, &public);
            if !is_taken(dnskey.tag()) {
                let tokens = Tokens::new(spec.token.cloned(), spec.token.map(|token| token.name()));
                let secret = Secret::from_fields(&dnskey, &fields, &tokens);
                let secret = Ok(Arc::new(secret.map_err(Error::Generate)?));
                let key = Key { dnskey, role, timing, state_file: None, secret };
                return Ok(Self { zone: zone.into(), key, fields });
            }
        }
        Err(Error::Generate("the zone's keys leave no tag free; remove those long deleted".into()))
    }

    /// For a store that keeps its keys in memory.
    pub fn in_memory(zone: &Name, key: Key) -> Self {
        Self { zone: zone.into(), key, fields: Vec::new() }
    }
}

/// BIND's timing fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub created: Option<Time>,
    pub publish: Option<Time>,
    pub activate: Option<Time>,
    pub inactive: Option<Time>,
    pub delete: Option<Time>,
    /// When the key enters CDS and CDNSKEY, if not at `activate`.
    pub sync_publish: Option<Time>,
    /// When it leaves them, if not at `inactive`.
    pub sync_delete: Option<Time>,
    /// When BIND would set the REVOKE flag.
    pub revoke: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    Published,
    Active,
    Retired,
    Deleted,
}

impl Timing {
    pub fn active_from(now: Time) -> Self {
        Self { created: Some(now), publish: Some(now), activate: Some(now), ..Self::default() }
    }

    pub fn state(&self, now: Time) -> State {
        let has_come = |time: Option<Time>| time.is_some_and(|time| time <= now);
        match self {
            _ if has_come(self.delete) => State::Deleted,
            _ if !has_come(self.published_from()) => State::Waiting,
            _ if has_come(self.inactive) => State::Retired,
            _ if has_come(self.activated_from()) => State::Active,
            _ => State::Published,
        }
    }

    /// The same with the activation written out, which a key without times needs before it gets any.
    #[must_use]
    pub fn explicit(self) -> Self {
        Self {
            publish: self.publish.or(self.activated_from()),
            activate: self.activated_from(),
            ..self
        }
    }

    /// The first time after `now` at which the key's part changes.
    pub fn next_event(&self, now: Time) -> Option<Time> {
        let Self { publish, activate, inactive, delete, sync_publish, sync_delete, .. } = *self;
        let times = [publish, activate, inactive, delete, sync_publish, sync_delete];
        times.into_iter().flatten().filter(|&time| time > now).min()
    }

    /// Whether the parent should hold a DS for this key, if it signs keys (RFC 7344).
    pub(crate) fn wants_ds(&self, now: Time) -> bool {
        let has_come = |time: Option<Time>| time.is_some_and(|time| time <= now);
        has_come(self.sync_publish.or(self.activated_from()))
            && !has_come(self.sync_delete.or(self.inactive))
    }

    fn published_from(&self) -> Option<Time> {
        self.publish.into_iter().chain(self.activated_from()).min()
    }

    /// ldns writes no times, and its keys are simply in use.
    pub fn activated_from(&self) -> Option<Time> {
        let has_no_times = self.created.is_none() && self.publish.is_none();
        self.activate.or(has_no_times.then_some(Time(0)))
    }
}

impl State {
    pub fn is_published(self) -> bool {
        !matches!(self, Self::Waiting | Self::Deleted)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Published => "published",
            Self::Active => "active",
            Self::Retired => "retired",
            Self::Deleted => "deleted",
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Csk => "csk",
            Self::Ksk => "ksk",
            Self::Zsk => "zsk",
        })
    }
}

impl std::str::FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut roles = [Self::Csk, Self::Ksk, Self::Zsk].into_iter();
        roles.find(|role| role.to_string().eq_ignore_ascii_case(text)).ok_or("use csk, ksk or zsk")
    }
}
