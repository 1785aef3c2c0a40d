//! Zones and their record sets as the API shows them: without what the signer and ALIAS derive.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use config::{CatalogRole, Token, ZoneSettings};
use dnssec::KEY_TYPES;
use rayon::prelude::*;
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Name, NameBuf, Rtype, Serial, rdata};
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zone::{Node, ZoneRead};

use crate::alias::ADDRESS_TYPES;
use crate::annotations::{Annotation, Comment};
use crate::api_zone::{ApiZone, ZoneKind};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::manager::zones::decode;
use crate::metadata::StoredZone;
use crate::proposal::Cause;
use crate::zone_config::ZoneConfig;

/// Some milliseconds of work, and a megabyte.
const ZONES_PER_PART: usize = 4096;

/// A zone as last committed.
pub struct HostedZone {
    pub apex: ZoneName,
    pub settings: Arc<ZoneSettings>,
    pub(super) stored: StoredZone,
    resolves_aliases: bool,
    /// Of the last step that somebody asked for.
    sequence: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordSet {
    pub owner: NameBuf,
    pub rtype: Rtype,
    pub ttl: u32,
    pub records: Vec<SetRecord>,
    pub comments: Vec<Comment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SetRecord {
    pub rdata: Box<[u8]>,
    pub is_disabled: bool,
}

/// One version's record sets, as one token sees them.
pub struct ZoneContent {
    pub zone: HostedZone,
    token: Arc<Token>,
    pub(super) annotations: Vec<Annotation>,
}

impl ZoneManager {
    pub fn hosted_zone(&self, token: &Token, apex: &ZoneName) -> Result<HostedZone, ZoneError> {
        // Read first, so that an ETag is never newer than the content that it comes with.
        let sequence = self.store.last_sequence(apex, &Cause::automatic()).unwrap_or(0);
        let zone = self.as_hosted(token, apex.beside(&*apex.to_lowercase()), self.stored(apex)?);
        zone.map(|zone| HostedZone { sequence, ..zone }).ok_or(ZoneError::Unknown)
    }

    /// The same for what is not a record, and so is outside any `names` and `types`.
    pub fn hosted_settings(&self, token: &Token, apex: &ZoneName) -> Result<HostedZone, ZoneError> {
        let zone = Some(self.hosted_zone(token, apex)?).filter(|_| token.sees_all_records());
        zone.ok_or(ZoneError::forbidden(
            "the token may read only the sets in its `names` and `types`",
        ))
    }

    /// All that the token sees, in no order. They have no ETag.
    pub fn hosted_zones(&self, token: &Token) -> impl Iterator<Item = HostedZone> {
        let all = self.stored_zones().flatten().chain(self.unstored_zones());
        all.filter_map(|(apex, stored)| self.as_hosted(token, apex, stored))
    }

    /// What `describe` makes of those zones, on all cores, and in canonical order.
    pub fn list_hosted_zones<T: Send>(
        &self,
        token: &Token,
        describe: impl Fn(&HostedZone) -> Option<T> + Sync,
    ) -> Vec<(ZoneName, T)> {
        let line = |(apex, stored)| {
            let zone = self.as_hosted(token, apex, stored)?;
            let description = describe(&zone)?;
            Some((zone::sort_key(&zone.apex, Name::ROOT), zone.apex, description))
        };
        let (mut lines, mut entries) = (
            Vec::from_iter(self.unstored_zones().into_iter().filter_map(line)),
            self.zone_entries(),
        );
        let mut next_part = || Vec::from_iter(entries.by_ref().take(ZONES_PER_PART));
        let mut part = next_part();
        while !part.is_empty() {
            let described = part.into_par_iter().filter_map(|entry| line(decode(entry).ok()?));
            part = rayon::join(&mut next_part, || lines.par_extend(described)).0;
        }
        lines.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.canonical_cmp(&b.1)));
        lines.into_iter().map(|(_, apex, description)| (apex, description)).collect()
    }

    /// The store knows nothing of a zone of the config that has never loaded.
    fn unstored_zones(&self) -> Vec<(ZoneName, StoredZone)> {
        let configured =
            self.zones_where(ZoneConfig::is_configured).into_iter().map(|(apex, _)| apex);
        let unstored =
            configured.filter(|apex| self.served(apex).is_none() && self.store.get(apex).is_none());
        unstored.map(|apex| (apex, StoredZone::default())).collect()
    }

    fn as_hosted(&self, token: &Token, apex: ZoneName, stored: StoredZone) -> Option<HostedZone> {
        let account = stored.metadata.listed_in.api().map_or("", |it| &it.account);
        if !token.covers_zone(&apex, account) || apex.view().is_some() {
            return None;
        }
        let registry = self.registry.read();
        let settings = registry.get(&apex).filter(|it| !it.is_hidden())?.config.settings.clone();
        drop(registry);
        let resolves_aliases = self.resolves_aliases(&settings);
        Some(HostedZone { apex, settings, stored, resolves_aliases, sequence: 0 })
    }
}

impl HostedZone {
    /// Absent unless the API has made the zone.
    pub fn api(&self) -> Option<&ApiZone> {
        self.stored.metadata.listed_in.api()
    }

    pub fn account(&self) -> &str {
        self.api().map_or("", |it| &it.account)
    }

    pub fn kind(&self) -> ZoneKind {
        let role = self.settings.catalog.as_ref().map(|it| it.role);
        self.api().map(|it| it.kind).unwrap_or(match role {
            Some(CatalogRole::Producer) => ZoneKind::Producer,
            Some(CatalogRole::Consumer) => ZoneKind::Consumer,
            _ if self.settings.is_secondary() => ZoneKind::Secondary,
            _ => ZoneKind::Primary,
        })
    }

    pub fn version(&self) -> Option<&ZoneVersion> {
        self.stored.version.as_ref()
    }

    pub fn serial(&self) -> Option<Serial> {
        self.version()?.serial()
    }

    /// Whether this server has signed the stored version.
    pub fn is_signed_here(&self) -> bool {
        self.stored.metadata.signing.renewal().is_some()
    }

    pub fn is_signed_elsewhere(&self) -> bool {
        !self.is_signed_here() && self.version().is_some_and(ZoneVersion::is_signed)
    }

    /// Signing an unsigned primary would replace its own key records.
    pub(super) fn ensure_signable(&self) -> Result<(), ZoneError> {
        let version =
            self.version().filter(|_| !self.is_signed_here() && !self.settings.is_secondary());
        let apex = version.and_then(|it| it.node(&self.apex));
        match KEY_TYPES.into_iter().find(|&rtype| apex.iter().any(|it| it.view().has(rtype))) {
            Some(rtype) => Err(ZoneError::refused(
                format!("the signer would replace `{} {rtype}`", self.apex),
                "delete it first",
            )),
            None => Ok(()),
        }
    }

    /// When a secondary last heard from a primary, in seconds since 1970.
    pub fn refreshed_at(&self) -> Option<u64> {
        self.stored.timers.filter(|_| self.settings.is_secondary()).map(|it| it.refreshed_at)
    }

    /// Changes with the records, comments and settings, and not with signatures or derived addresses.
    pub fn etag(&self) -> u64 {
        let metadata = &self.stored.metadata;
        let settings = self.api().map(|it| [it.settings_id(), it.account.clone().into()].concat());
        let seed = xxh3_64_with_seed(&settings.unwrap_or_default(), self.sequence);
        xxh3_64_with_seed(metadata.extras.annotations.as_bytes(), seed)
    }

    pub fn into_content(self, token: Arc<Token>) -> ZoneContent {
        ZoneContent {
            annotations: self.stored.metadata.extras.annotations.to_vec(),
            zone: self,
            token,
        }
    }

    /// Whether sets of this type at `owner` are made by our signer.
    pub(super) fn is_signers(&self, owner: &Name, rtype: Rtype) -> bool {
        match rtype {
            Rtype::RRSIG | Rtype::NSEC | Rtype::NSEC3 | Rtype::NSEC3PARAM => self.is_signed_here(),
            _ if KEY_TYPES.contains(&rtype) => self.is_signed_here() && *owner == *self.apex,
            Rtype::ZONEMD => {
                self.stored.metadata.provenance.has_generated_zonemd && *owner == *self.apex
            }
            _ => false,
        }
    }

    pub(super) fn is_derived(&self, owner: &Name, rtype: Rtype, has_alias: bool) -> bool {
        self.is_signers(owner, rtype)
            || (has_alias && self.resolves_aliases && ADDRESS_TYPES.contains(&rtype))
    }
}

impl ZoneContent {
    /// The sets of the names after `after`, in canonical order. It stops at the end of the name that
    /// brings the number to `limit`, so fewer than that means that the zone has ended.
    pub fn sets_after(&self, after: Option<&Name>, limit: usize) -> Vec<RecordSet> {
        let Some(version) = self.zone.version() else { return Vec::new() };
        let after = after.filter(|it| it.is_within(&self.zone.apex));
        let is_past = |owner: &Name| after.is_none_or(|it| owner.canonical_cmp(it).is_gt());
        let mut annotations =
            &self.annotations[self.annotations.partition_point(|it| !is_past(&it.owner))..];
        let (mut sets, mut nodes) =
            (Vec::new(), version.nodes_from(after.unwrap_or(&self.zone.apex)));
        loop {
            let node = nodes.next();
            let is_before = |it: &&Annotation| {
                node.is_none_or(|node| it.owner.canonical_cmp(node.owner).is_lt())
            };
            while let Some(first) =
                annotations.first().filter(is_before).filter(|_| sets.len() < limit)
            {
                self.add_sets(Node::empty(&first.owner), &mut annotations, &mut sets);
            }
            match node.filter(|_| sets.len() < limit) {
                Some(node) if is_past(node.owner) => {
                    self.add_sets(node, &mut annotations, &mut sets)
                }
                Some(_) => {}
                None => return sets,
            }
        }
    }

    /// In the order of their types.
    pub fn sets_at(&self, owner: &Name) -> Vec<RecordSet> {
        let version = self.zone.version().filter(|_| owner.is_within(&self.zone.apex));
        let (node, mut sets) = (version.and_then(|it| it.node(owner)), Vec::new());
        let start = self.annotations.partition_point(|it| it.owner.canonical_cmp(owner).is_lt());
        let node = node.as_ref().map_or(Node::empty(owner), |it| it.view());
        self.add_sets(node, &mut &self.annotations[start..], &mut sets);
        sets
    }

    /// Takes the node's own annotations from the start of `annotations`.
    fn add_sets(&self, node: Node<'_>, annotations: &mut &[Annotation], sets: &mut Vec<RecordSet>) {
        let is_shown = |rtype| self.token.covers_set(&self.zone.apex, node.owner, rtype);
        let (mut by_type, has_alias) = (BTreeMap::new(), node.has(Rtype::ALIAS));
        let is_derived = |rtype| self.zone.is_derived(node.owner, rtype, has_alias);
        for set in node.rrsets().filter(|set| is_shown(set.rtype()) && !is_derived(set.rtype())) {
            let shown = by_type
                .entry(set.rtype())
                .or_insert_with(|| RecordSet::empty(node.owner, set.rtype(), set.ttl));
            shown
                .records
                .extend(set.rdatas().map(|it| SetRecord { rdata: it.into(), is_disabled: false }));
        }
        let own = annotations.iter().take_while(|it| *it.owner == *node.owner).count();
        for Annotation { rtype, ttl, disabled, comments, .. } in
            annotations.split_off(..own).unwrap_or_default()
        {
            if is_shown(*rtype) {
                let set = by_type
                    .entry(*rtype)
                    .or_insert_with(|| RecordSet::empty(node.owner, *rtype, *ttl));
                set.comments.clone_from(comments);
                // An UPDATE or a rollback may have brought a disabled record back.
                let enabled = set.canonical_rdatas();
                let disabled =
                    disabled.iter().filter(|it| !enabled.contains(&*rdata::canonical(*rtype, it)));
                set.records
                    .extend(disabled.map(|it| SetRecord { rdata: it.clone(), is_disabled: true }));
            }
        }
        sets.extend(by_type.into_values());
    }
}

impl RecordSet {
    pub(super) fn empty(owner: &Name, rtype: Rtype, ttl: u32) -> Self {
        Self {
            owner: NameBuf::from(&*owner.to_lowercase()),
            rtype,
            ttl,
            records: Vec::new(),
            comments: Vec::new(),
        }
    }

    pub(super) fn canonical_rdatas(&self) -> HashSet<Box<[u8]>> {
        self.records.iter().map(|it| rdata::canonical(self.rtype, &it.rdata).into()).collect()
    }
}
