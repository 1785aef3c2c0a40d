//! Makes a zone that lives in the store alone, and deletes one.

use std::sync::Arc;

use config::{Config, Token, ZoneSettings};
use dnssec::KEY_TYPES;
use wire::ZoneName;
use wire::{Name, NameArray, Record, Rtype, Serial, Soa};
use zone::{Zone, ZoneRead};

use super::cryptokeys::{MAX_KEYS, NewCryptokey};
use super::edit::{EditedSets, SetEdit};
use super::patch::ensure_not_denied;
use super::{Caller, HostedZone};
use crate::annotations::Annotations;
use crate::api_metadata::SERIAL_POLICY;
use crate::api_zone::{ApiSigning, ApiZone, ZoneKind};
use crate::commit::{Action, LockedZone};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::ListedIn;
use crate::proposal::{Cause, Proposal, Revision};
use crate::registry::ZoneEntry;
use crate::zone_config::{ZoneConfig, base_of};

/// One reason for every case, so that it tells as little as it can of the zones of others.
const NOT_AVAILABLE: &str = "the token may not create a zone of this name";
/// Of the SOA that a zone gets if it brings none, as in PowerDNS.
const DEFAULT_TTL: u32 = 3600;

#[derive(Clone)]
pub struct NewApiZone {
    pub apex: ZoneName,
    /// Its `pattern` and `signing` are filled in here.
    pub settings: ApiZone,
    /// If absent, the zone is signed if its pattern has `dnssec`.
    pub is_signed: Option<bool>,
    pub sets: Vec<SetEdit>,
    pub keys: Vec<NewCryptokey>,
}

impl ZoneManager {
    /// It returns once the zone is synced, served and in its catalog.
    pub fn create_zone(&self, caller: &Caller, new: NewApiZone) -> Result<(), ZoneError> {
        caller.ensure_manager()?;
        let NewApiZone { apex, mut settings, is_signed, sets, keys } = new;
        if let Some(own) = caller.token.account.as_ref().filter(|_| settings.account.is_empty()) {
            settings.account.clone_from(own);
        }
        if self.config().alias.is_none()
            && sets.iter().any(|it| it.alias_targets().next().is_some())
        {
            return Err(ZoneError::no_resolver());
        }
        let content = first_content(&apex, settings.kind, sets)?;

        let is_unknown = keys.iter().any(|key| key.private_text.is_none());
        if is_unknown || keys.len() > MAX_KEYS {
            let what = format!("a new zone may bring {MAX_KEYS} keys, each with its `privatekey`");
            return Err(ZoneError::refused(what, "have others made once it exists"));
        }
        settings.pattern = self.config().api.as_ref().and_then(|api| api.pattern.clone());
        let folder = self.key_folder_of(&settings)?;
        let has_active_key = keys.iter().any(|key| key.is_active);
        let keys = keys
            .iter()
            .map(|key| folder.prepare(&apex, key, &[]))
            .collect::<Result<Vec<_>, _>>()?;

        let (naming, config) = (self.naming.lock(), self.config());
        fill_in(
            &config,
            &mut settings,
            is_signed.or((!keys.is_empty()).then_some(false)),
            has_active_key,
        )?;
        let unset = ApiZone {
            account: caller.token.account.clone().unwrap_or_default(),
            ..ApiZone::default()
        };
        self.check_settings(&caller.token, &apex, &unset, &settings)?;
        self.ensure_name_is_free(&caller.token, &apex, &settings.account)?;
        let zone_config = self.api_config(&config, &settings)?;
        content.iter().try_for_each(|(zone, _)| check_content(zone, &zone_config.settings))?;
        if caller.is_dry_run {
            return Ok(());
        }
        self.store.protect()?;
        // The name is taken in the registry, so that others can be created while this one syncs.
        let lock = self.zone_locks.lock(&apex);
        self.edit_registry(|registry| {
            registry.insert(&apex, &zone_config);
            registry.update(&apex, |zone| zone.is_hidden = true);
        });
        drop(naming);

        let mut locked = self.read_locked(lock);
        let created = (locked.as_mut().map_err(|error| error.clone())).and_then(|zone| {
            folder.with_only(&apex, &keys, || {
                self.commit_first_version(caller, zone, &settings, content)
            })
        });
        self.end_creation(&apex, &zone_config, created.is_ok());
        drop(locked);
        created?;
        if !Arc::ptr_eq(&config, &self.config()) {
            self.take_new_config(&apex);
        } else if zone_config.settings.dnssec.is_some() || !zone_config.settings.allows_api() {
            self.activate(std::slice::from_ref(&apex));
        }
        caller.log(&apex, "created");
        self.produce_catalogs().logged_failures();
        Ok(())
    }

    /// `restore` brings the zone back, until its name is used again.
    pub fn delete_hosted_zone(&self, caller: &Caller, apex: &ZoneName) -> Result<(), ZoneError> {
        let (naming, locked, zone) = self.lock_with_name(caller, apex)?;
        caller.ensure_manager()?;
        zone.ensure_made_by_api()?;
        if caller.is_dry_run {
            return Ok(());
        }
        // No change may slip in between the check of the ETag and the deletion.
        self.registry.write().update(apex, |zone| zone.is_hidden = true);
        drop(locked);
        let report = self.delete_named(vec![apex.into()], naming);
        let own = report.failures().find(|it| it.zone.as_deref() == Some(apex));
        if let Some(failure) = own.and_then(|it| it.diagnostics.first()) {
            self.registry.write().update(apex, |zone| zone.is_hidden = false);
            return Err(ZoneError::GivenUp(failure.one_line()));
        }
        caller.log(apex, "deleted");
        Ok(())
    }

    fn commit_first_version(
        &self,
        caller: &Caller,
        zone: &mut LockedZone<'_>,
        settings: &ApiZone,
        content: Option<(Zone, Annotations)>,
    ) -> Result<(), ZoneError> {
        let mut metadata =
            zone.stored.metadata.clone().listed(ListedIn::Api(settings.clone().into()));
        zone.config()?.record_privacy(&mut metadata);
        let action = match content {
            None => {
                // `restore` would bring it back without its keys.
                metadata.provenance.deleted = None;
                Action::SetMetadata(metadata)
            }
            Some((content, annotations)) => {
                zone.stored.metadata = metadata;
                Action::NewVersion(Proposal {
                    author: caller.author(),
                    annotations: Some(annotations),
                    ..Proposal::new(Cause::Update, Revision::whole(content))
                })
            }
        };
        self.commit_locked(zone, |_| Ok(action)).map(drop)
    }

    fn end_creation(&self, apex: &ZoneName, config: &Arc<ZoneConfig>, has_worked: bool) {
        let now = self.steady_time();
        self.edit_registry(|registry| {
            registry.update(apex, |zone| zone.is_hidden = false);
            // A `[[zone]]` may have taken the name meanwhile.
            if !has_worked && registry.get(apex).is_some_and(|it| Arc::ptr_eq(&it.config, config)) {
                registry.remove(apex);
            }
            registry.tell_producers(apex, now);
        });
    }

    /// For a zone that a `reconfig` may have missed, since it was not stored yet.
    fn take_new_config(&self, apex: &ZoneName) {
        let naming = self.naming.lock();
        let metadata = self.metadata(apex);
        let settings = metadata.listed_in.api().filter(|_| self.zone_config(apex).is_some());
        if let Some(Ok(config)) = settings.map(|it| self.api_config(&self.config(), it)) {
            self.edit_registry(|registry| registry.insert(apex, &config));
        }
        drop(naming);
        self.activate(&[apex.into()]);
    }

    /// A token with a scope must also leave the zones of others alone, above the name and below it.
    fn ensure_name_is_free(
        &self,
        token: &Token,
        apex: &ZoneName,
        account: &str,
    ) -> Result<(), ZoneError> {
        if self.hosted_zone(token, apex).is_ok() {
            return Err(ZoneError::Exists("the zone exists already"));
        }
        let (is_served, is_kept) =
            (self.zone_config(apex).is_some(), self.stored(apex)?.version.is_some());
        if token.sees_all_zones() {
            return match (is_served, is_kept) {
                (true, _) => Err(ZoneError::Exists("the zone exists already")),
                (_, true) => Err(ZoneError::Exists(
                    "a zone of this name has left the config, and is kept; `zonecast ctl purge` drops it",
                )),
                _ => Ok(()),
            };
        }
        // The operator's own zone may lie above the names that the operator has listed for the token.
        let is_others = |zone: &ZoneEntry, is_above: bool| {
            let metadata = self.metadata(&zone.apex);
            let owner = metadata.listed_in.api().map_or("", |it| &it.account);
            let is_granted = is_above && owner.is_empty() && token.has_zone_list();
            zone.is_hidden()
                || !(owner == account && token.covers_zone(&zone.apex, owner) || is_granted)
        };
        let above = apex.ancestors().map(|name| self.zones_named(name)).find(|it| !it.is_empty());
        let mut registry = self.registry.write();
        let above = above.and_then(|zones| registry.get(&zones[0]).cloned());
        let below = registry.zones_below(apex);
        drop(registry);
        let is_taken = is_served
            || is_kept
            // It would keep every other account out of a whole top-level domain.
            || (apex.label_count() < 2 && !token.has_zone_list())
            || !token.covers_zone(apex, account)
            || above.is_some_and(|zone| is_others(&zone, true))
            || below.iter().any(|zone| is_others(zone, false));
        if is_taken { Err(ZoneError::forbidden(NOT_AVAILABLE)) } else { Ok(()) }
    }
}

impl HostedZone {
    pub(super) fn ensure_made_by_api(&self) -> Result<&ApiZone, ZoneError> {
        self.api().ok_or(ZoneError::NotAllowed(
            "the API did not make this zone, so its settings and keys are the config's",
        ))
    }
}

fn fill_in(
    config: &Config,
    zone: &mut ApiZone,
    is_signed: Option<bool>,
    has_active_key: bool,
) -> Result<(), ZoneError> {
    let base = base_of(config, zone)?;
    let is_plain_primary = !zone.kind.is_secondary() && !zone.kind.is_catalog();
    zone.signing = match is_signed.unwrap_or(is_plain_primary && base.dnssec.is_some()) {
        _ if has_active_key => ApiSigning::OwnKeys,
        true => ApiSigning::Policy,
        false => ApiSigning::Off,
    };
    if base.serial.is_none() {
        zone.metadata.entry(SERIAL_POLICY.into()).or_insert_with(|| vec!["DEFAULT".into()]);
    }
    zone.metadata.retain(|_, values| !values.is_empty());
    Ok(())
}

/// Nothing for a zone whose records come from its primary or its members.
fn first_content(
    apex: &ZoneName,
    kind: ZoneKind,
    sets: Vec<SetEdit>,
) -> Result<Option<(Zone, Annotations)>, ZoneError> {
    if kind.is_secondary() || kind.is_catalog() {
        // A producer's SOA and NS are fixed (RFC 9432 §4), and PowerDNS's users give them anyway.
        let is_fixed = |it: &&SetEdit| {
            kind == ZoneKind::Producer
                && *it.owner == *apex.name()
                && matches!(it.rtype, Rtype::SOA | Rtype::NS)
        };
        let other = sets.iter().find(|it| !is_fixed(it));
        return other.map_or(Ok(None), |it| {
            Err(it.refusal("cannot be given to a secondary or a catalog", ""))
        });
    }
    let sets = EditedSets::new(apex, sets, |_| Vec::new())?;
    let mut records = sets.changeset().added;
    if records.iter().all(|it| it.rtype != Rtype::SOA) {
        records.push(default_soa(apex, &records));
    }
    let zone = Zone::from_records(apex, records.iter().map(Record::view));
    let findings = zone::check::zone(&zone, budget::Build::unwatched());
    findings.kept().first().map_or(Ok(()), |finding| Err(finding.clone()))?;
    let has_both = |node: &zone::Node<'_>| {
        node.has(Rtype::ALIAS) && (node.has(Rtype::A) || node.has(Rtype::AAAA))
    };
    if let Some(node) = zone.iter().find(has_both) {
        let what = format!("`{}` would have both an ALIAS and addresses of its own", node.owner);
        return Err(ZoneError::refused(what, "remove one of the two"));
    }
    Ok(Some((zone, sets.annotations(&[])?)))
}

/// What a PATCH could not add, a new zone cannot bring, but for its SOA and NS.
fn check_content(zone: &Zone, settings: &ZoneSettings) -> Result<(), ZoneError> {
    for (owner, rtype) in
        zone.iter().flat_map(|node| node.rrsets().map(move |set| (node.owner, set.rtype())))
    {
        let is_apex = owner == zone.apex();
        if is_apex && settings.dnssec.is_some() && KEY_TYPES.contains(&rtype) {
            return Err(ZoneError::refused(format!("`{owner} {rtype}` is left to the signer"), ""));
        } else if !(is_apex && matches!(rtype, Rtype::SOA | Rtype::NS)) {
            ensure_not_denied(settings, zone.apex(), owner, rtype)?;
        }
    }
    Ok(())
}

/// Its serial of 0 leaves the choice to the zone's policy.
fn default_soa(apex: &ZoneName, records: &[Record]) -> Record {
    let first_ns = records.iter().find(|it| it.rtype == Rtype::NS && *it.owner == *apex.name());
    let primary =
        first_ns.and_then(|it| Name::split(&it.rdata).ok()).map_or(apex.name(), |it| it.0);
    let mailbox = NameArray::child(b"hostmaster", apex);
    let mailbox = mailbox.as_deref().unwrap_or(apex);
    let soa = Soa {
        primary,
        mailbox,
        serial: Serial(0),
        refresh: 10_800,
        retry: 3600,
        expire: 604_800,
        minimum: DEFAULT_TTL,
    };
    Record { owner: apex.name().into(), rtype: Rtype::SOA, ttl: DEFAULT_TTL, rdata: soa.to_rdata() }
}
