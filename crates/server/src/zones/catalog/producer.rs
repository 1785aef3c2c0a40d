//! Keeps a catalog in step with the zones that it is to list.

use wire::nsec3::Params;
use wire::{Name, NameArray, NameBuf, Record, RecordRef, Rtype, Serial, Soa};
use zone::{Changeset, Zone, ZoneRead};

use super::listing::VERSION;
use crate::zones::commit::{Cause, CommitError, Committed, Draft, Proposal, Revision};
use crate::zones::roster::Group;
use crate::zones::{Manager, Outcome, Report, Verdict, unix_time};
use config::{Catalog, CatalogRole};

/// RFC 9432 §4 recommends this name for the NS, since nobody resolves a catalog.
const INVALID: &[u8] = b"\x07invalid\0";

impl Manager {
    /// Finds the producers on the roster, and makes each list just its members.
    pub(in crate::zones) fn produce_all(&self) -> Report {
        let producers = self.zones_where(|group| group.catalog(CatalogRole::Producer).is_some());
        *self.producers.lock() = producers.into_iter().map(|(apex, _)| apex).collect();
        self.produce_with(|draft, catalog| {
            let apex = draft.apex();
            let mut records = frame(apex, draft.current.as_ref().and_then(ZoneRead::serial))?;
            for (zone, group) in self.zones_where(|_| true) {
                records.extend(entry(apex, catalog, &zone, Some(&group))?);
            }
            Ok(Revision::whole(Zone::from_records(apex, records.iter().map(Record::view))))
        })
    }

    /// Lists or unlists just these zones, which have come, gone or changed.
    pub(in crate::zones) fn produce(&self, zones: &[&Name]) -> Report {
        if zones.is_empty() {
            return Report::default();
        }
        self.produce_with(|draft, catalog| {
            let (version, mut change) = (draft.version()?, Changeset::default());
            for zone in zones {
                for owner in owners(draft.apex(), zone)? {
                    let node = version.node(&owner);
                    let held = node.iter().flat_map(|node| node.view().records());
                    let ours =
                        held.filter(|record| matches!(record.rtype, Rtype::PTR | Rtype::TXT));
                    change.removed.extend(ours.map(RecordRef::to_record));
                }
                change.added.extend(entry(
                    draft.apex(),
                    catalog,
                    zone,
                    self.group(zone).as_deref(),
                )?);
            }
            Ok(Revision::Changes(vec![change]))
        })
    }

    fn produce_with(
        &self,
        revise: impl Fn(&Draft<'_>, &Catalog) -> Result<Revision, CommitError>,
    ) -> Report {
        let producers = self.producers.lock().clone();
        let outcomes = producers.iter().filter_map(|apex| {
            let draft = self.draft(apex).ok()?;
            let revision = revise(&draft, draft.group.catalog(CatalogRole::Producer)?);
            match revision
                .and_then(|revision| self.commit(&draft, Proposal::new(Cause::Catalog, revision)))
            {
                Ok(Committed { changed: false, .. }) => None,
                result => Some(Outcome::of(apex, Verdict::Loaded, result)),
            }
        });
        outcomes.collect()
    }
}

/// The records of an empty catalog. Its first serial is the time, so that consumers still follow
/// a producer that has lost its state folder.
fn frame(apex: &Name, serial: Option<Serial>) -> Result<Vec<Record>, CommitError> {
    let (invalid, _) = Name::split(INVALID).expect("the constant is a name");
    let soa = Soa {
        primary: invalid,
        mailbox: invalid,
        serial: serial.unwrap_or(Serial(unix_time() as u32)),
        refresh: 3600,
        retry: 600,
        expire: 28 * 24 * 3600,
        minimum: 0,
    };
    Ok(vec![
        record(apex, Rtype::SOA, &soa.to_rdata()),
        record(apex, Rtype::NS, INVALID),
        record(&child(b"version", apex)?, Rtype::TXT, VERSION),
    ])
}

/// The records that list `zone`, if it is a member: by its own `catalog` key, or by its pattern.
fn entry(
    apex: &Name,
    catalog: &Catalog,
    zone: &Name,
    group: Option<&Group>,
) -> Result<Vec<Record>, CommitError> {
    let Some(group) = group.filter(|_| zone != apex) else { return Ok(Vec::new()) };
    let own = group
        .catalog(CatalogRole::Member)
        .filter(|own| own.zone.as_deref().is_none_or(|of| of == apex));
    let pattern = group.settings.pattern.as_ref();
    let by_pattern =
        catalog.groups.iter().find(|(_, name)| Some(*name) == pattern).map(|(group, _)| group);
    let is_listed = own.is_some()
        || by_pattern.is_some()
        || (pattern.is_some() && pattern == catalog.pattern.as_ref());
    if !is_listed {
        return Ok(Vec::new());
    }
    let [node, of_group] = owners(apex, zone)?;
    let mut records = vec![record(&node, Rtype::PTR, zone.to_lowercase().as_bytes())];
    if let Some(name) =
        own.and_then(|own| own.group.as_ref()).or(by_pattern).filter(|name| !name.is_empty())
    {
        let strings = name.as_bytes().chunks(255).map(|part| [&[part.len() as u8], part].concat());
        records.push(record(&of_group, Rtype::TXT, &strings.collect::<Vec<_>>().concat()));
    }
    Ok(records)
}

/// Where a member and its group stand. The label is a hash of its name, so every producer gives
/// it the same, and a change of producer resets no consumer.
fn owners(apex: &Name, zone: &Name) -> Result<[NameBuf; 2], CommitError> {
    let label = Params { algorithm: 1, iterations: 0, salt: &[] }.hash(zone).label();
    let node = child(&label, &child(b"zones", apex)?)?;
    Ok([node.clone(), child(b"group", &node)?])
}

fn child(label: &[u8], parent: &Name) -> Result<NameBuf, CommitError> {
    let name = NameArray::child(label, parent);
    name.map(|name| NameBuf::from(&*name))
        .map_err(|_| CommitError::refused("the catalog's name is too long to have members", ""))
}

fn record(owner: &Name, rtype: Rtype, rdata: &[u8]) -> Record {
    Record { owner: owner.into(), rtype, ttl: 0, rdata: rdata.into() }
}
