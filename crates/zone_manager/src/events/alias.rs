//! Asks the resolvers for an ALIAS's target, and commits its addresses to the zones that name it.

use std::sync::Arc;

use tokio::sync::oneshot;
use wire::ZoneName;
use wire::{Name, NameBuf, Record};
use zone::{Changeset, NodeBuf, ZoneRead};

use crate::alias::{ADDRESS_TYPES, AddressSet, alias_at, target_of};
use crate::commit::{Action, BatchMode, LockedZone};
use crate::error::ZoneError;
use crate::events::question::Question;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Revision};
use crate::registry::event::Event;

/// After a failure, unless `min-ttl` is shorter.
const RETRY_SECONDS: u32 = 30;
/// Resolvers cap what they cache at about this.
const MAX_TTL: u32 = 86_400;
const NO_RESOLVER: &str = "the config has no [alias] table to name a resolver";

/// The A and AAAA questions for one target. Its result takes effect when it is dropped.
pub struct Resolution {
    manager: Arc<ZoneManager>,
    target: NameBuf,
    /// How many resolvers have been asked.
    asked: usize,
    sets: [Option<AddressSet>; 2],
    failure: String,
}

impl Resolution {
    pub(super) fn new(manager: Arc<ZoneManager>, target: NameBuf) -> Self {
        Self { manager, target, asked: 0, sets: [None, None], failure: NO_RESOLVER.into() }
    }

    /// What is still open, for the next resolver. There is nothing once all is known or all have failed.
    pub fn next_questions(&mut self) -> Vec<Question> {
        let config = self.manager.config();
        let Some(resolver) = config.alias.as_ref().and_then(|it| it.resolvers().get(self.asked))
        else {
            return Vec::new();
        };
        self.asked += 1;
        let open = ADDRESS_TYPES.into_iter().zip(&self.sets).filter(|(_, set)| set.is_none());
        open.filter_map(|(rtype, _)| {
            Question::recursive(&self.manager, &self.target, resolver, rtype)
        })
        .collect()
    }

    pub fn take_answers(&mut self, questions: Vec<Question>) {
        for question in questions {
            let records = match question.answer() {
                Ok(records) => records,
                Err(cause) => {
                    self.failure = format!("{}: {cause}", question.peer.address);
                    continue;
                }
            };
            let addresses = records.iter().filter(|it| it.rtype == question.rtype);
            let mut rdatas = Vec::from_iter(addresses.map(|it| it.rdata.clone()));
            rdatas.sort_unstable();
            rdatas.dedup();
            let ttl =
                records.iter().map(|it| it.ttl).min().unwrap_or(0).min(MAX_TTL).max(self.min_ttl());
            self.sets[usize::from(question.rtype != ADDRESS_TYPES[0])] =
                Some(AddressSet { rdatas, ttl });
        }
    }

    fn min_ttl(&self) -> u32 {
        let config = self.manager.config.load();
        config
            .alias
            .as_ref()
            .map_or(RETRY_SECONDS, |it| it.min_ttl.as_secs().clamp(1, MAX_TTL.into()) as u32)
    }
}

impl Drop for Resolution {
    fn drop(&mut self) {
        let failure = self.sets.contains(&None).then(|| self.failure.clone());
        let retry = self.min_ttl().min(RETRY_SECONDS);
        let wait = self.sets.iter().map(|set| set.as_ref().map_or(retry, |it| it.ttl)).min();
        // One second more, so that the resolver's copy has expired, and it gives the whole TTL.
        let due = self.manager.steady_time() + wait.unwrap_or(retry) + 1;
        self.manager.edit_registry(|registry| {
            let mut zones = registry.aliases.finish(&self.target, due, |target| {
                let mut is_news = target.failure != failure;
                if let Some(cause) = failure.as_ref().filter(|_| is_news && self.manager.may_warn())
                {
                    tracing::warn!(
                        "the ALIAS target `{}` cannot be resolved: {cause}",
                        self.target
                    );
                }
                target.failure = failure;
                for (old, new) in target.sets.iter_mut().zip(&mut self.sets) {
                    if let Some(new) =
                        new.take_if(|new| old.as_ref().is_none_or(|old| new.is_news_after(old)))
                    {
                        (*old, is_news) = (Some(new), true);
                    }
                }
                target.waiters.clear();
                Vec::from_iter(target.zones.iter().filter(|_| is_news).cloned())
            });
            zones.sort_unstable_by(ZoneName::bytes_cmp);
            zones.iter().for_each(|apex| registry.schedule(apex, Event::Alias, 0));
        });
    }
}

impl ZoneManager {
    /// Returns once each target has been asked for, so that a commit can have its addresses at once.
    pub async fn resolve_targets(&self, targets: &[NameBuf]) {
        let wait = |name: &NameBuf| {
            let (waiter, ended) = oneshot::channel();
            self.edit_registry(|registry| {
                let target = registry.aliases.add(name);
                target.waiters.extend(target.is_new().then_some(waiter));
            });
            ended
        };
        for ended in Vec::from_iter(targets.iter().map(wait)) {
            _ = ended.await;
        }
    }

    pub(super) fn follow_targets(&self, zones: &[ZoneName]) {
        let zones = zones.iter().map(|apex| (apex.clone(), ())).collect();
        let results =
            self.commit_all(zones, BatchMode::Serial, |zone, ()| self.new_addresses(zone));
        let due = self.steady_time() + RETRY_SECONDS;
        for (apex, error) in results.into_iter().filter_map(|(apex, it)| Some((apex, it.err()?))) {
            let problem = format!("the addresses of an ALIAS cannot be renewed: {error}");
            self.may_warn().then(|| tracing::warn!(zone = %apex, "{problem}"));
            self.edit_registry(|registry| {
                registry.update(&apex, |zone| zone.alias_problem = Some(Arc::new(problem)));
                registry.schedule(&apex, Event::Alias, due);
            });
        }
    }

    fn new_addresses(&self, zone: &LockedZone<'_>) -> Result<Action, ZoneError> {
        let (Ok(version), Ok(settings)) = (zone.version(), zone.settings()) else {
            return Ok(Action::Nothing);
        };
        let (mut change, mut targets) = (Changeset::default(), Vec::new());
        let owners =
            zone.stored.metadata.extras.aliases.iter().filter(|_| !settings.is_secondary());
        for node in owners.filter_map(|owner| version.node(owner)) {
            let Some(alias) = alias_at(node.view()) else { continue };
            targets.extend(target_of(alias).map(Name::to_owned));
            if self.resolves_aliases(settings) {
                let (old, addresses) = (node.view(), self.alias_addresses(alias, node.view()));
                let others = old.records().filter(|it| !ADDRESS_TYPES.contains(&it.rtype));
                let new = NodeBuf::from_records(
                    old.owner,
                    others.chain(addresses.iter().map(Record::view)),
                );
                change.push_difference(old, new.view());
            }
        }
        let mut registry = self.registry.write();
        let has_problem = registry.update(zone.apex(), |it| it.alias_problem.is_some());
        registry.report_aliases(zone.apex(), &targets, has_problem == Some(true));
        Ok(match change.is_empty() {
            true => Action::Nothing,
            false => Action::propose(Cause::Alias, Revision::Changes(vec![change])),
        })
    }
}
