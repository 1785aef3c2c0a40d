//! The sets in which updates have made a zone differ from its file.

use serde::{Deserialize, Serialize};
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{NameBuf, Record, Rtype};
use zone::{Changeset, SetKey, ZoneRead};

use crate::alias::without_addresses;
use crate::commit::serial;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::rrsets::{set, sets_of};

#[derive(Serialize, Deserialize)]
pub struct Drift {
    pub zone: ZoneName,
    pub sets: Vec<DriftedSet>,
}

/// The records are lines of zone text.
#[derive(Serialize, Deserialize)]
pub struct DriftedSet {
    pub name: NameBuf,
    #[serde(rename = "type")]
    pub rtype: Rtype,
    pub file: Vec<String>,
    pub served: Vec<String>,
}

impl ZoneManager {
    /// The zones that differ from their files as those were last read or written.
    pub fn drift(&self, zone: Option<&ZoneName>) -> Result<Vec<Drift>, ZoneError> {
        let zones = match zone {
            Some(apex) => self.content(apex).map(|_| vec![apex.into()])?,
            None => self.sorted_zones(),
        };
        let mut drifts = Vec::new();
        for zone in zones.into_iter().filter(|apex| self.metadata(apex).has_updates()) {
            let sets = self.drifted_sets(&zone)?;
            drifts.extend((!sets.is_empty()).then_some(Drift { zone, sets }));
        }
        Ok(drifts)
    }

    fn drifted_sets(&self, apex: &ZoneName) -> Result<Vec<DriftedSet>, ZoneError> {
        let zone = self.lock_zone(apex)?;
        let (bases, mark) = (&zone.stored.metadata.bases, self.mark_of_zone_file(&zone));
        let base = bases.iter().rfind(|base| base.mark == mark).or(bases.first());
        let (Some(&base), Ok(settings), Ok(served)) = (base, zone.settings(), zone.version())
        else {
            return Ok(Vec::new());
        };
        let has_aliases = self.resolves_aliases(settings);
        let versions = [self.open_merge_base(base)?, served.clone()];
        let derived = self.derived_sets(&zone);
        drop(zone);
        let [file, served] = versions.each_ref().map(|it| plain(it, has_aliases));
        let served = derived.remove_from(served);
        let mut sets = sets_of(Changeset::between(&&*file, &&*served));
        if file.soa().zip(served.soa()).is_some_and(|(a, b)| serial::differ_otherwise(&a, &b)) {
            sets.push((apex.name().into(), SetKey::data(Rtype::SOA)));
        }
        sets.sort_unstable_by(|a, b| a.0.canonical_cmp(&b.0).then(a.1.cmp(&b.1)));
        let lines =
            |records: Vec<Record>| records.iter().map(|it| zonefile::to_text(it.view())).collect();
        let describe = |(name, key): (NameBuf, SetKey)| {
            let [file, served] = [&file, &served].map(|zone| lines(set(&**zone, &name, key)));
            DriftedSet { name, rtype: key.rtype(), file, served }
        };
        Ok(sets.into_iter().map(describe).collect())
    }
}

/// Without what the signer and ALIAS records add.
fn plain(version: &ZoneVersion, has_aliases: bool) -> Box<dyn ZoneRead + '_> {
    without_addresses(Box::new(dnssec::without_dnssec(version)), has_aliases)
}
