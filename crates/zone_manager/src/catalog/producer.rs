//! Keeps a catalog in step with the zones that it is to list.

use config::{Catalog, CatalogRole};
use wire::ZoneName;
use wire::nsec3::Params;
use wire::{Name, NameArray, NameBuf, Record, RecordRef, Rtype, Serial, Soa};
use zone::{Changeset, Zone, ZoneRead};

use crate::catalog_members::VERSION;
use crate::commit::{Action, Committed, LockedZone};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Revision};
use crate::registry::catalog_work::CatalogChanges;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::ZoneConfig;

/// RFC 9432 §4 recommends this name for the NS, since nobody resolves a catalog.
const INVALID: &[u8] = b"\x07invalid\0";

impl ZoneManager {
    /// Lists or unlists the zones that have come, gone or changed.
    pub(super) fn produce(&self, apex: &ZoneName) -> Report {
        let mut has_work = false;
        let committed = self.commit(apex, |zone| {
            let work =
                self.take_catalog_work(apex).zip(zone.config()?.catalog(CatalogRole::Producer));
            let Some((changes, catalog)) = work else { return Ok(Action::Nothing) };
            has_work = true;
            let revision = match (changes, &zone.stored.version) {
                (CatalogChanges::Some { zones, .. }, Some(version)) => {
                    Revision::Changes(vec![self.change_of_catalog(apex, version, catalog, &zones)?])
                }
                // Consumers would drop the zones that it lacks.
                (_, None) if self.awaits_first_transfers(apex, catalog) => {
                    let now = self.steady_time();
                    self.edit_registry(|it| {
                        it.add_catalog_work(apex, CatalogChanges::All, now + 1)
                    });
                    return Ok(Action::Nothing);
                }
                _ => Revision::whole(self.whole_catalog(zone, catalog)?),
            };
            Ok(Action::propose(Cause::Catalog, revision))
        });
        if has_work {
            let failure = committed.as_ref().err().filter(|it| !matches!(it, ZoneError::Held(_)));
            self.conclude_catalog_work(apex, failure.map(ToString::to_string));
        }
        match committed {
            Ok(Committed { changed: false, .. }) => Report::default(),
            committed => Outcome::of(apex, Verdict::Loaded, committed).into(),
        }
    }

    pub(crate) fn catalog_as_it_stands(
        &self,
        zone: &LockedZone<'_>,
    ) -> Result<Revision, ZoneError> {
        let catalog = zone.config()?.catalog(CatalogRole::Producer);
        let catalog =
            catalog.ok_or(ZoneError::NotAllowed("the zone is no produced catalog now"))?;
        Ok(Revision::whole(self.whole_catalog(zone, catalog)?))
    }

    fn whole_catalog(&self, zone: &LockedZone<'_>, catalog: &Catalog) -> Result<Zone, ZoneError> {
        // Its first serial is the time, so that consumers still follow a producer that has lost its
        // state folder.
        let serial = zone.stored.version.as_ref().and_then(ZoneRead::serial);
        let mut records =
            fixed_records(zone.apex(), serial.unwrap_or(Serial(self.unix_time() as u32)))?;
        for (member, config) in
            self.zones_where(|config| group_in(zone.apex(), catalog, config).is_some())
        {
            records.extend(self.entry(zone.apex(), catalog, &member, &config)?);
        }
        // A zone whose settings are unknown stays listed if it was.
        if let Some(version) = &zone.stored.version {
            let unknown = self.zones_where(|config| !config.can_serve());
            for (member, _) in unknown.iter().filter(|(it, _)| it.view() == zone.apex().view()) {
                records.extend(listed_entry(version, member)?);
            }
        }
        Ok(Zone::from_records(zone.apex(), records.iter().map(Record::view)))
    }

    fn change_of_catalog(
        &self,
        apex: &ZoneName,
        version: &dyn ZoneRead,
        catalog: &Catalog,
        zones: &[ZoneName],
    ) -> Result<Changeset, ZoneError> {
        let (mut change, mut seen) = (Changeset::default(), std::collections::HashSet::new());
        for zone in zones.iter().filter(|&zone| zone.view() == apex.view() && seen.insert(zone)) {
            let config = self.zone_config(zone);
            if config.as_ref().is_none_or(|config| config.can_serve()) {
                change.removed.extend(listed_entry(version, zone)?);
            }
            if let Some(config) = config {
                change.added.extend(self.entry(apex, catalog, zone, &config)?);
            }
        }
        Ok(change)
    }

    /// Whether some member is a secondary that has not asked its primaries yet, or waits for its
    /// `verify-command`.
    fn awaits_first_transfers(&self, apex: &ZoneName, catalog: &Catalog) -> bool {
        let members = self.zones_where(|it| {
            (it.settings.is_secondary() || it.has_verify_command())
                && group_in(apex, catalog, it).is_some()
        });
        members.iter().any(|(zone, config)| {
            let has_problem = || self.activity(zone, |it| it.problem.as_ref().map(drop)).is_some();
            !self.has_loaded(zone)
                && (config.settings.is_secondary() || !has_problem())
                && self.activity(zone, |it| it.refresh_failure.as_ref().map(drop)).is_none()
        })
    }

    /// The records that list `zone`, if it is a member that has ever loaded.
    fn entry(
        &self,
        apex: &ZoneName,
        catalog: &Catalog,
        zone: &ZoneName,
        config: &ZoneConfig,
    ) -> Result<Vec<Record>, ZoneError> {
        let Some(group) =
            group_in(apex, catalog, config).filter(|_| zone != apex && self.has_loaded(zone))
        else {
            return Ok(Vec::new());
        };
        let [node, of_group] = owners(apex, zone)?;
        let mut records = vec![record(&node, Rtype::PTR, zone.to_lowercase().as_bytes())];
        if !group.is_empty() {
            let strings =
                group.as_bytes().chunks(255).map(|part| [&[part.len() as u8], part].concat());
            records.push(record(&of_group, Rtype::TXT, &strings.collect::<Vec<_>>().concat()));
        }
        Ok(records)
    }
}

/// The records with which `catalog` lists `zone` now.
fn listed_entry(catalog: &dyn ZoneRead, zone: &ZoneName) -> Result<Vec<Record>, ZoneError> {
    let mut records = Vec::new();
    for node in owners(catalog.apex(), zone)?.iter().filter_map(|owner| catalog.node(owner)) {
        let ours = node.view().records().filter(|it| matches!(it.rtype, Rtype::PTR | Rtype::TXT));
        records.extend(ours.map(RecordRef::to_record));
    }
    Ok(records)
}

/// The group, perhaps empty, of a zone that is a member: by its own `catalog` key, or by its pattern.
/// A catalog lists only zones of its own view.
fn group_in<'a>(apex: &ZoneName, catalog: &'a Catalog, zone: &'a ZoneConfig) -> Option<&'a str> {
    let own = zone
        .catalog(CatalogRole::Member)
        .filter(|own| own.zone.as_deref().is_none_or(|of| of == apex.name()));
    let pattern = zone.settings.pattern.as_ref();
    let by_pattern =
        catalog.groups.iter().find(|(_, name)| Some(*name) == pattern).map(|(group, _)| group);
    let is_listed = own.is_some() || (pattern.is_some() && pattern == catalog.pattern.as_ref());
    own.and_then(|own| own.group.as_ref())
        .or(by_pattern)
        .map(String::as_str)
        .or(is_listed.then_some(""))
        .filter(|_| zone.settings.only_in.first() == apex.view())
}

/// The records of an empty catalog.
fn fixed_records(apex: &ZoneName, serial: Serial) -> Result<Vec<Record>, ZoneError> {
    let (invalid, _) = Name::split(INVALID).expect("the constant is a name");
    let (primary, mailbox, expire) = (invalid, invalid, 28 * 24 * 3600);
    let soa = Soa { primary, mailbox, serial, refresh: 3600, retry: 600, expire, minimum: 0 };
    Ok(vec![
        record(apex, Rtype::SOA, &soa.to_rdata()),
        record(apex, Rtype::NS, INVALID),
        record(&child(b"version", apex)?, Rtype::TXT, VERSION),
    ])
}

/// Where a member and its group stand. The label is a hash of its name, so every producer gives
/// it the same, and a change of producer resets no consumer.
fn owners(apex: &Name, zone: &Name) -> Result<[NameBuf; 2], ZoneError> {
    let label = Params { algorithm: 1, iterations: 0, salt: &[] }.hash(zone).label();
    let node = child(&label, &child(b"zones", apex)?)?;
    Ok([node.clone(), child(b"group", &node)?])
}

fn child(label: &[u8], parent: &Name) -> Result<NameBuf, ZoneError> {
    (NameArray::child(label, parent).map(|name| NameBuf::from(&*name)))
        .map_err(|_| ZoneError::refused("the catalog's name is too long to have members", ""))
}

fn record(owner: &Name, rtype: Rtype, rdata: &[u8]) -> Record {
    Record { owner: owner.into(), rtype, ttl: 0, rdata: rdata.into() }
}
