//! Copies one zone, or compares it with the one that the target has.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};
use ureq::http::Method;
use wire::{Rtype, Serial};

use super::json::{Cryptokey, Kind, ListedZone, Metadata, Rrset, Zone, id_of, normal_name};
use super::metadata::{self, Kinds};
use super::new_zone::SourceZone;
use super::server_settings::ServerSettings;
use super::{Client, Notes, State};

/// With the keys and the metadata, this stays within the API's limit of 32 MiB.
const MAX_RECORDS_BYTES: usize = 31 << 20;
/// Marks a zone whose last part has not come, so that the next run does not take it for whole.
const INCOMPLETE: &str = "X-ZONECAST-INCOMPLETE";

pub(super) struct ZoneCopier<'a> {
    pub(super) from: &'a Client,
    pub(super) to: &'a Client,
    pub(super) server: &'a ServerSettings,
    /// Those that have one secret on both servers.
    pub(super) tsig_keys: HashSet<String>,
    pub(super) source_zones: BTreeMap<String, Kind>,
    pub(super) target_zones: HashSet<String>,
}

impl ZoneCopier<'_> {
    pub(super) fn copy(&self, listed: &ListedZone, notes: &mut Notes) -> Result<State, String> {
        let path = format!("/zones/{}", id_of(&listed.name));
        let catalog = Some(&listed.catalog).filter(|it| !it.is_empty());
        let catalog_kind = catalog.and_then(|it| self.source_zones.get(&normal_name(it)));
        let metadata: Vec<Metadata> = self.from.get(&format!("{path}/metadata"))?;
        let is_presigned = metadata.iter().any(|it| it.kind == "PRESIGNED" && it.metadata == ["1"]);
        if listed.kind == Kind::Slave && catalog_kind == Some(&Kind::Consumer) {
            let is_own = |kind: &&str| !["PRESIGNED", "NSEC3PARAM", "NSEC3NARROW"].contains(kind);
            for kind in metadata.iter().map(|it| &*it.kind).filter(is_own) {
                notes.warn(
                    format!("the metadata {kind} is left out"),
                    "a member has the settings of its catalog",
                );
            }
            return Ok(State::InCatalog);
        }
        let zone: Zone = self.from.get(&path)?;
        let keys: Vec<Cryptokey> = self.from.get(&format!("{path}/cryptokeys"))?;
        let is_presigned = is_presigned || zone.presigned;
        let mut source = SourceZone { listed, zone, keys, is_presigned };
        if self.target_zones.contains(&normal_name(&listed.name)) {
            let marks: Metadata = self.to.get(&format!("{path}/metadata/{INCOMPLETE}"))?;
            if marks.metadata.is_empty() {
                return self.compare(&path, &source, notes).map(|()| State::Exists);
            }
            self.to.change(&Method::DELETE, &path, &Value::Null)?;
        }
        for key in &mut source.keys {
            *key = self.from.get(&format!("{path}/cryptokeys/{}", key.id))?;
        }

        let mut request = source.settings(notes);
        let sets = source.take_rrsets(self.server, notes);
        let kinds = metadata::convert(metadata, self.server, &self.tsig_keys, notes);
        match (catalog, catalog_kind) {
            (Some(name), Some(Kind::Producer)) => request["catalog"] = json!(name),
            (Some(name), _) => notes.warn(
                format!("its catalog `{name}` is left out"),
                "the source has no such producer",
            ),
            (None, _) => {}
        }
        if notes.has_failed() {
            return Ok(State::Failed);
        }
        self.create(&path, request, kinds, &sets)?;
        if !listed.kind.has_records() {
            self.name_lower_serial(&path, &source, notes)?;
        }
        Ok(State::Created)
    }

    fn create(
        &self,
        path: &str,
        mut request: Value,
        mut kinds: Kinds,
        sets: &[Rrset],
    ) -> Result<(), String> {
        let parts = parts(sets);
        let (first, rest) =
            parts.split_first().map_or((sets, &[][..]), |(first, rest)| (*first, rest));
        // No secondary may be told of a part of a zone, or fetch one.
        let is_for_secondaries = |kind: &String, _: &mut Vec<String>| {
            !rest.is_empty()
                && ["ALSO-NOTIFY", "ALLOW-AXFR-FROM", "TSIG-ALLOW-AXFR"].contains(&&**kind)
        };
        let (held_back, mut catalog) =
            (Kinds::from_iter(kinds.extract_if(.., is_for_secondaries)), Value::Null);
        if !rest.is_empty() {
            kinds.insert(INCOMPLETE.into(), vec!["1".into()]);
            catalog = request["catalog"].take();
        }
        request["metadata"] =
            kinds.iter().map(|(kind, it)| json!({ "kind": kind, "metadata": it })).collect();
        request["rrsets"] = json!(first);
        self.to.change(&Method::POST, "/zones?rrsets=false", &request)?;
        if rest.is_empty() {
            return Ok(());
        }
        drop(request);
        self.complete(path, rest, &held_back, &catalog).map_err(|cause| {
            match self.to.change(&Method::DELETE, path, &Value::Null) {
                Ok(()) => cause,
                Err(_) => format!(
                    "{cause}; the target serves a part of the zone until the command runs again"
                ),
            }
        })
    }

    fn complete(
        &self,
        path: &str,
        parts: &[&[Rrset]],
        kinds: &Kinds,
        catalog: &Value,
    ) -> Result<(), String> {
        for part in parts {
            let mut patch = json!({ "rrsets": part });
            for set in patch["rrsets"].as_array_mut().into_iter().flatten() {
                set["changetype"] = json!("REPLACE");
            }
            self.to.change(&Method::PATCH, path, &patch)?;
        }
        for (kind, values) in kinds {
            self.to.change(
                &Method::PUT,
                &format!("{path}/metadata/{kind}"),
                &json!({ "metadata": values }),
            )?;
        }
        self.to.change(&Method::PUT, path, &json!({ "catalog": catalog }))?;
        self.to.change(&Method::DELETE, &format!("{path}/metadata/{INCOMPLETE}"), &Value::Null)
    }

    /// The API cannot set the serial of a catalog, or of a secondary that is signed here.
    fn name_lower_serial(
        &self,
        path: &str,
        source: &SourceZone<'_>,
        notes: &mut Notes,
    ) -> Result<(), String> {
        let is_producer = source.listed.kind == Kind::Producer;
        if is_producer {
            notes.warn(
                "its members get new labels",
                "consumers will transfer them afresh (RFC 9432 §5.6)",
            );
        } else if !source.is_signed_here() {
            return Ok(());
        }
        let (ours, theirs) =
            (self.to.get::<Zone>(&format!("{path}?rrsets=false"))?.serial, source.served_serial());
        if Serial(ours).partial_cmp(&theirs).is_none_or(|it| it.is_le()) || ours == 0 {
            let command =
                format!("zonecast ctl set-serial {} {}", source.listed.name, theirs.next());
            notes.warn(
                format!(
                    "its serial is not above the source's {theirs}, so secondaries would not follow"
                ),
                format!("run `{command}` before you switch"),
            );
        }
        Ok(())
    }

    fn compare(
        &self,
        path: &str,
        source: &SourceZone<'_>,
        notes: &mut Notes,
    ) -> Result<(), String> {
        const ADVICE: &str = "it is left as it is; to copy it again, delete it at the target first";
        let ours: Vec<Cryptokey> = self.to.get(&format!("{path}/cryptokeys"))?;
        let signers = |keys: &[Cryptokey]| {
            BTreeSet::from_iter(keys.iter().filter(|it| it.active).map(|it| it.dnskey.clone()))
        };
        if !source.is_presigned && signers(&ours) != signers(&source.keys) {
            notes.warn("it exists already, with other DNSSEC keys", ADVICE);
        }
        if source.listed.kind.has_records() {
            let ours: Zone = self.to.get(path)?;
            let [ours, theirs] =
                [&ours, &source.zone].map(|zone| records(zone, source.is_signed_here()));
            if let Some((name, rtype, ..)) = ours.symmetric_difference(&theirs).next() {
                notes.warn(
                    format!("it exists already, with other records, first at `{name} {rtype}`"),
                    ADVICE,
                );
            }
        }
        Ok(())
    }
}

/// As few parts as fit into requests. A name's sets stay together, since some need each other.
fn parts(sets: &[Rrset]) -> Vec<&[Rrset]> {
    const CHANGETYPE_LEN: usize = r#","changetype":"REPLACE","#.len();
    let len = |set: &Rrset| serde_json::to_vec(set).map_or(0, |it| it.len()) + CHANGETYPE_LEN;
    let (mut parts, mut start, mut end, mut bytes) = (Vec::new(), 0, 0, 0);
    for of_name in sets.chunk_by(|a, b| a.name.eq_ignore_ascii_case(&b.name)) {
        let more: usize = of_name.iter().map(len).sum();
        if bytes + more > MAX_RECORDS_BYTES && end > start {
            parts.push(&sets[start..end]);
            (start, bytes) = (end, 0);
        }
        (end, bytes) = (end + of_name.len(), bytes + more);
    }
    parts.push(&sets[start..]);
    parts
}

/// What a copy has in common with its source, however each server spells it.
fn records(zone: &Zone, is_signed: bool) -> BTreeSet<(String, &str, u32, bool, Vec<u8>)> {
    let is_copied = |set: &&Rrset| match &*set.rtype {
        "SOA" => false,
        "DNSKEY" | "CDS" | "CDNSKEY" => !is_signed,
        _ => true,
    };
    let records = zone.rrsets.iter().filter(is_copied).flat_map(|set| {
        let rtype = set.rtype.parse::<Rtype>().ok();
        set.records.iter().map(move |it| {
            let rdata = rtype.and_then(|rtype| zonefile::parse_rdata(rtype, &it.content).ok());
            let rdata = rdata.map_or_else(|| it.content.clone().into(), Vec::from);
            (normal_name(&set.name), &*set.rtype, set.ttl, it.disabled, rdata)
        })
    });
    records.collect()
}
