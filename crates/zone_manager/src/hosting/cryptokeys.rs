//! A zone's DNSSEC keys through the API. It sets the keys' times, and the gate paces what follows.

use std::path::PathBuf;
use std::sync::Arc;

use config::{Config, Dnssec, Token};
use dnssec::{Algorithm, Dnskey, Key, KeySpec, NewKey, Role, State, Time, Timing};
use wire::ZoneName;
use zone::ZoneRead;

use super::{Caller, HostedZone};
use crate::api_zone::{ApiSigning, ApiZone};
use crate::commit::signing_keys::{location, location_of_keys};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::zone_config::base_of;

/// The files of deleted keys count too, since every commit reads them.
pub(super) const MAX_KEYS: usize = 64;
const MANAGED: &str =
    "the zone's policy manages its keys; set the zone's `dnssec`, or run `zonecast ctl rollover`";

pub struct Cryptokey {
    pub id: u32,
    pub role: Role,
    pub dnskey: Dnskey,
    pub is_active: bool,
    pub is_published: bool,
    /// In BIND's format.
    pub private_text: Option<String>,
}

/// It has no `Debug`, so that the secret cannot be printed.
#[derive(Clone)]
pub struct NewCryptokey {
    pub role: Role,
    pub is_active: bool,
    pub is_published: bool,
    pub algorithm: Option<Algorithm>,
    pub bits: Option<usize>,
    /// In BIND's format. Without it, a key is made.
    pub private_text: Option<String>,
}

/// Where the keys of zones with certain settings are, and how they are made.
pub(super) struct ZoneKeyFolder<'a> {
    manager: &'a ZoneManager,
    config: Arc<Config>,
    table: Dnssec,
    path: PathBuf,
}

impl ZoneManager {
    pub fn cryptokeys(&self, token: &Token, apex: &ZoneName) -> Result<Vec<Cryptokey>, ZoneError> {
        let zone = self.hosted_zone(token, apex)?;
        Ok(self.listed_keys(&zone)?.into_iter().map(|(_, shown)| shown).collect())
    }

    /// Only a token with no scope gets the secret.
    pub fn cryptokey(
        &self,
        token: &Token,
        apex: &ZoneName,
        id: u32,
    ) -> Result<Cryptokey, ZoneError> {
        let zone = self.hosted_zone(token, apex)?;
        let (key, mut shown) = find(self.listed_keys(&zone)?, id)?;
        if let Some(folder) = self.key_folder(&zone)?.filter(|_| !token.has_scope()) {
            let at = location_of_keys(apex, &folder.path, &folder.config, &folder.table);
            shown.private_text = self.environment.keys.private_text(&at, &key)?;
        }
        Ok(shown)
    }

    /// Gives the new key's id. An active key starts the zone's signing.
    pub fn add_cryptokey(
        &self,
        caller: &Caller,
        apex: &ZoneName,
        new: NewCryptokey,
    ) -> Result<u32, ZoneError> {
        // Nothing is locked while the key is made, and so the checks come before and after.
        let is_by_policy = |settings: &ApiZone, zone: &HostedZone| {
            let is_plain = new.is_active && new.algorithm.is_none() && new.private_text.is_none();
            if self.has_own_policy(settings)? && !zone.is_signed_here() && is_plain {
                return Ok(true);
            }
            // A key that comes from elsewhere may start a zone's signing under any pattern.
            if settings.signing == ApiSigning::Policy || new.private_text.is_none() {
                self.ensure_unmanaged(settings)?;
            }
            Ok::<_, ZoneError>(false)
        };
        let zone = self.hosted_zone(&caller.token, apex)?;
        caller.ensure_manager()?;
        let folder = self.key_folder_of(zone.ensure_made_by_api()?)?;
        let make = || folder.prepare(apex, &new, &folder.taken_tags(apex)?);
        let key = (!is_by_policy(zone.ensure_made_by_api()?, &zone)?).then(make).transpose()?;
        let id = self.configure_zone(caller, apex, |settings, zone| {
            let is_by_policy = is_by_policy(settings, zone)?;
            let node = zone.version().and_then(|it| it.node(apex));
            let is_served = |new: &NewKey| {
                node.iter().any(|it| Dnskey::all_at(it.view()).contains(&new.key.dnskey))
            };
            if zone.is_signed_elsewhere() && !key.as_ref().is_some_and(is_served) {
                return Err(ZoneError::refused(
                    "the zone is signed with other keys",
                    "import those first",
                ));
            }
            let Some(key) = key.filter(|_| !is_by_policy) else {
                settings.signing = ApiSigning::Policy;
                return Ok(None);
            };
            if new.is_active || settings.signing == ApiSigning::Policy {
                settings.signing = ApiSigning::OwnKeys;
                zone.ensure_signable()?;
            }
            self.key_folder_of(settings)?.add(&key).map(|()| Some(id_of(&key.key.dnskey)))
        })?;
        let of_policy = || {
            self.cryptokeys(&caller.token, apex)
                .ok()?
                .iter()
                .find(|it| it.role != Role::Zsk)
                .map(|it| it.id)
        };
        id.or_else(of_policy)
            .ok_or_else(|| ZoneError::Unfinished("the zone is not signed yet".into()))
    }

    /// Without `flags`, which say whether it is active and published, the key is deleted. A zone
    /// that loses its last active KSK or CSK becomes unsigned.
    pub fn set_cryptokey(
        &self,
        caller: &Caller,
        apex: &ZoneName,
        id: u32,
        flags: Option<(bool, bool)>,
    ) -> Result<(), ZoneError> {
        let (folder, key, timing) = self.configure_zone(caller, apex, |settings, zone| {
            let keys = self.listed_keys(zone)?;
            let is_zsk = keys.iter().any(|(_, it)| it.id == id && it.role == Role::Zsk);
            let stands_in =
                |it: &Cryptokey| it.id != id && it.is_active && (is_zsk || it.role != Role::Zsk);
            let has_other = keys.iter().any(|(_, other)| stands_in(other));
            let (key, shown) = find(keys, id)?;
            let (now, folder) = (self.signer_time().now, self.key_folder_of(settings)?);
            if flags == Some((shown.is_active, shown.is_published)) {
                return Ok((folder, key, None));
            }
            let timing = match flags {
                Some(flags) => timing_for(flags, key.timing.explicit(), now)?,
                None => Timing { inactive: Some(now), delete: Some(now), ..key.timing.explicit() },
            };
            if settings.signing == ApiSigning::Policy {
                self.ensure_unmanaged(settings)?;
            }
            if shown.is_active && !has_other && timing.state(now) != State::Active {
                // Its times change only once the zone is unsigned, which may yet be refused.
                settings.signing = ApiSigning::Off;
                return Ok((folder, key, Some(timing)));
            }
            if timing.state(now) == State::Active || settings.signing != ApiSigning::Off {
                settings.signing = ApiSigning::OwnKeys;
                zone.ensure_signable()?;
            }
            folder.set_timing(apex, &key, timing)?;
            Ok((folder, key, None))
        })?;
        timing.map_or(Ok(()), |timing| folder.set_timing(apex, &key, timing))
    }

    /// Puts the keys of a zone that is no longer signed aside, so that new ones sign it next time.
    pub fn retire_cryptokeys(&self, caller: &Caller, apex: &ZoneName) -> Result<(), ZoneError> {
        let caller = Caller { if_match: None, ..caller.clone() };
        let (_locked, zone) = self.lock_for(&caller, apex)?;
        caller.ensure_manager()?;
        match zone.ensure_made_by_api()? {
            settings if settings.signing == ApiSigning::Off => {
                self.key_folder_of(settings)?.with_only(apex, &[], || Ok(()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn key_folder_of(&self, zone: &ApiZone) -> Result<ZoneKeyFolder<'_>, ZoneError> {
        let config = self.config();
        Ok(self.key_folder_for(zone.dnssec(&config, &*base_of(&config, zone)?)))
    }

    fn key_folder(&self, zone: &HostedZone) -> Result<Option<ZoneKeyFolder<'_>>, ZoneError> {
        match &zone.settings.dnssec {
            Some(table) => Ok(Some(self.key_folder_for((**table).clone()))),
            None => zone.api().map(|settings| self.key_folder_of(settings)).transpose(),
        }
    }

    fn key_folder_for(&self, table: Dnssec) -> ZoneKeyFolder<'_> {
        let config = self.config();
        ZoneKeyFolder { manager: self, path: config.key_dir(&table), config, table }
    }

    /// Whether the operator has chosen a policy for the zone, which its owner must not end.
    fn has_own_policy(&self, zone: &ApiZone) -> Result<bool, ZoneError> {
        Ok(base_of(&self.config(), zone)?
            .dnssec
            .as_ref()
            .is_some_and(|it| it.rules.policy.is_some()))
    }

    fn ensure_unmanaged(&self, zone: &ApiZone) -> Result<(), ZoneError> {
        let is_managed = zone.signing != ApiSigning::OwnKeys && self.has_own_policy(zone)?;
        if is_managed { Err(ZoneError::NotAllowed(MANAGED)) } else { Ok(()) }
    }

    /// Under a policy, the keys as they are served. Otherwise, as their times ask.
    fn listed_keys(&self, zone: &HostedZone) -> Result<Vec<(Key, Cryptokey)>, ZoneError> {
        let Some(folder) = self.key_folder(zone)? else { return Ok(Vec::new()) };
        let has_policy = zone.is_signed_here() && folder.table.rules.policy.is_some();
        let states = zone.stored.metadata.provenance.key_states.as_ref().filter(|_| has_policy);
        let now = self.signer_time().now;
        let listed = folder.load(&zone.apex)?.into_iter().filter_map(|key| {
            let (id, state) = (key.dnskey.id(), key.timing.state(now));
            let (is_active, is_published) = match states.map(|it| it.duties()) {
                Some(duties) if !duties.published.contains(&id) => return None,
                Some(duties) => (duties.signers().any(|it| it == id), true),
                None if state == State::Deleted => return None,
                None => (state == State::Active, state.is_published()),
            };
            let (role, dnskey) = (key.role, key.dnskey.clone());
            Some((
                key,
                Cryptokey {
                    id: id_of(&dnskey),
                    role,
                    dnskey,
                    is_active,
                    is_published,
                    private_text: None,
                },
            ))
        });
        Ok(listed.collect())
    }
}

impl ZoneKeyFolder<'_> {
    /// Runs `work` with `keys` in place of those that the name has had. If it fails, those return.
    pub(super) fn with_only(
        &self,
        apex: &ZoneName,
        keys: &[NewKey],
        work: impl FnOnce() -> Result<(), ZoneError>,
    ) -> Result<(), ZoneError> {
        let (store, at) =
            (&self.manager.environment.keys, location(apex, &self.path, &self.config, None));
        let retired = store.retire_all(&at)?;
        let result = keys.iter().try_for_each(|key| self.add(key)).and_then(|()| work());
        if let Some(folder) = retired.first().and_then(|it| it.parent()) {
            match result
                .is_err()
                .then(|| store.retire_all(&at).and_then(|_| store.reinstate(&at, &retired)))
            {
                Some(Ok(())) => {}
                _ => {
                    tracing::info!(zone = %apex, "the keys that the name had are in {}", folder.display())
                }
            }
        }
        result
    }

    /// Reads or makes a key, which may take seconds. Nothing is stored.
    pub(super) fn prepare(
        &self,
        apex: &ZoneName,
        new: &NewCryptokey,
        taken: &[u16],
    ) -> Result<NewKey, ZoneError> {
        let (role, now) = (new.role, self.manager.signer_time().now);
        let created = Timing { created: Some(now), ..Timing::default() };
        let timing = timing_for((new.is_active, new.is_published), created, now)?;
        if let Some(text) = &new.private_text {
            let unusable =
                |why| ZoneError::refused(format!("the private key cannot be used: {why}"), "");
            return NewKey::from_private_text(apex, text, role, timing).map_err(unusable);
        }
        let algorithm = new.algorithm.unwrap_or(self.table.algorithm);
        let bits = new.bits.or(self.table.bits_for(role)).filter(|_| algorithm.is_rsa());
        let at = location(apex, &self.path, &self.config, self.table.hsm_for(role));
        self.manager.environment.keys.generate(
            &at,
            KeySpec { algorithm, bits, role, timing, token: None },
            taken,
        )
    }

    /// The tags of a zone that has room for another key.
    fn taken_tags(&self, apex: &ZoneName) -> Result<Vec<u16>, ZoneError> {
        let tags = Vec::from_iter(self.load(apex)?.iter().map(|key| key.dnskey.tag()));
        let what = || format!("a zone may have {MAX_KEYS} keys, the deleted ones included");
        match tags.len() < MAX_KEYS {
            true => Ok(tags),
            false => {
                Err(ZoneError::refused(what(), "the operator must move some of their files away"))
            }
        }
    }

    fn add(&self, new: &NewKey) -> Result<(), ZoneError> {
        if self.taken_tags(&ZoneName::plain(&*new.zone))?.contains(&new.key.dnskey.tag()) {
            return Err(ZoneError::Exists("the zone has had a key with this tag already"));
        }
        self.manager.environment.keys.store(&self.path, &[new])
    }

    fn load(&self, apex: &ZoneName) -> Result<Vec<Key>, ZoneError> {
        self.manager.environment.keys.load(&location_of_keys(
            apex,
            &self.path,
            &self.config,
            &self.table,
        ))
    }

    fn set_timing(&self, apex: &ZoneName, key: &Key, timing: Timing) -> Result<(), ZoneError> {
        self.manager.environment.keys.set_timing(
            &location(apex, &self.path, &self.config, None),
            key,
            timing,
        )
    }
}

fn id_of(dnskey: &Dnskey) -> u32 {
    u32::from(dnskey.algorithm().0) * 100_000 + u32::from(dnskey.tag())
}

fn find(keys: Vec<(Key, Cryptokey)>, id: u32) -> Result<(Key, Cryptokey), ZoneError> {
    keys.into_iter().find(|(_, shown)| shown.id == id).ok_or(ZoneError::Missing("key"))
}

fn timing_for(
    (is_active, is_published): (bool, bool),
    old: Timing,
    now: Time,
) -> Result<Timing, ZoneError> {
    let (created, publish) = (old.created.or(Some(now)), old.publish.or(Some(now)));
    let base = Timing { created, ..Timing::default() };
    match (is_active, is_published) {
        (true, true) => Ok(Timing { publish, activate: old.activate.or(Some(now)), ..base }),
        (false, true) => Ok(Timing {
            publish,
            activate: old.activate,
            inactive: old.activate.map(|_| now),
            ..base
        }),
        (false, false) => Ok(base),
        (true, false) => Err(ZoneError::refused("a key that signs must be published", "")),
    }
}
