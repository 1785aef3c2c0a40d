//! What a zone's ALIAS records stand for, by the last answers of the resolvers.

use std::sync::Arc;

use config::ZoneSettings;
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{NameBuf, Record, RecordRef};
use zone::{Node, ZoneRead};

use crate::alias::{ADDRESS_TYPES, AddressSet, addresses_at, alias_at, target_of};
use crate::manager::ZoneManager;
use crate::registry::Registry;
use crate::registry::event::Event;

impl ZoneManager {
    pub(crate) fn resolves_aliases(&self, settings: &ZoneSettings) -> bool {
        !settings.is_secondary() && self.config.load().alias.is_some()
    }

    /// The addresses for the name of `alias`. It keeps those that it has in `served` while the
    /// target's are not known.
    pub(crate) fn alias_addresses(&self, alias: RecordRef<'_>, served: Node<'_>) -> Vec<Record> {
        let known = target_of(alias)
            .and_then(|it| Some(self.registry.read().aliases.target(it)?.sets.clone()));
        let of_family = |(rtype, known): (_, Option<AddressSet>)| {
            let held = Vec::from_iter(addresses_at(served).filter(|it| it.rtype == rtype));
            let ttl = held.first().map_or(0, |it| it.ttl).min(alias.ttl);
            let held = AddressSet { rdatas: held.into_iter().map(|it| it.rdata).collect(), ttl };
            let known = known.map(|set| AddressSet { ttl: set.ttl.min(alias.ttl), ..set });
            let AddressSet { rdatas, ttl } =
                known.filter(|it| it.is_news_after(&held)).unwrap_or(held);
            rdatas.into_iter().map(move |rdata| Record {
                owner: alias.owner.into(),
                rtype,
                ttl,
                rdata,
            })
        };
        ADDRESS_TYPES.into_iter().zip(known.unwrap_or_default()).flat_map(of_family).collect()
    }

    /// Follows the targets that `version` names at `owners`, and no others for this zone. A zone
    /// that `has_changed` is stale until each new target is resolved.
    pub(crate) fn watch_aliases(
        &self,
        apex: &ZoneName,
        owners: &[NameBuf],
        version: Option<&ZoneVersion>,
        has_changed: bool,
    ) {
        if owners.is_empty() && !self.registry.read().aliases.has_zone(apex) {
            return;
        }
        let is_primary = self.settings(apex).is_some_and(|it| !it.is_secondary());
        let nodes = owners.iter().filter(|_| is_primary).filter_map(|owner| version?.node(owner));
        let targets = Vec::from_iter(
            nodes.filter_map(|node| Some(target_of(alias_at(node.view())?)?.to_owned())),
        );
        self.edit_registry(|registry| {
            registry.aliases.set_targets(apex, targets.clone());
            registry.report_aliases(apex, &targets, has_changed);
            if !targets.is_empty() {
                registry.schedule(apex, Event::Alias, 0);
            }
        });
    }
}

impl Registry {
    /// Has the zone's state name the first of its `targets` that has a problem.
    pub(crate) fn report_aliases(
        &mut self,
        apex: &ZoneName,
        targets: &[NameBuf],
        is_waiting: bool,
    ) {
        let problem = targets.iter().find_map(|name| {
            let target = self.aliases.target(name)?;
            let has_none =
                target.sets.iter().all(|set| set.as_ref().is_some_and(|it| it.rdatas.is_empty()));
            let what = match &target.failure {
                Some(cause) => format!("cannot be resolved, so its last addresses stay: {cause}"),
                None if has_none => "has no address".into(),
                None if is_waiting && target.is_new() => "is not resolved yet".into(),
                None => return None,
            };
            Some(Arc::new(format!("the ALIAS target `{name}` {what}")))
        });
        self.update(apex, |zone| zone.alias_problem = problem);
    }
}
