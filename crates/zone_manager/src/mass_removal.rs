//! Holds the removal of many zones at once, or one that would publish a private zone. Either is more
//! often a slip than meant.

use config::{Config, MaxShrink};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use wire::ZoneName;

use crate::commit::gate::{MIN_LOST, is_mass_removal};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::{ListedIn, source_id};
use crate::report::{Outcome, Verdict};
use crate::zone_config::{ConfigKind, ZoneConfig};

pub(crate) const HELD_REMOVAL: &str = "it has left its source or the config; put it back and run \
    `zonecast ctl reconfig --reload`, or confirm that with `zonecast ctl approve`";

/// What a scan knows of the zones that are leaving.
pub(crate) struct Departures<'a> {
    pub(crate) approved: &'a HashSet<ZoneName>,
    /// Private zones that a source without `allow-query` would take over.
    pub(crate) exposed: &'a HashSet<ZoneName>,
    /// Whether a zone that is not in the registry may be held.
    pub(crate) holds_absent: bool,
}

/// What lists a zone.
#[derive(Clone, PartialEq, Eq, Hash)]
enum List {
    Config,
    Source(u64),
    Catalog(ZoneName),
}

impl ZoneManager {
    pub(crate) fn held_removals(&self) -> HashSet<ZoneName> {
        self.zones_whose(|_, zone| zone.is_removal_held).into_iter().collect()
    }

    /// Takes out of `leaving` the zones that must wait for `approve`, and describes each hold.
    pub(crate) fn hold_removals(
        &self,
        leaving: &mut Vec<ZoneName>,
        Departures { approved, exposed, holds_absent }: Departures<'_>,
        is_new: impl Fn(&ZoneName) -> bool,
    ) -> Vec<Outcome> {
        let (was_held, mut groups) = (self.held_removals(), Vec::<(List, Vec<&ZoneName>)>::new());
        let (mut places, mut held, mut outcomes) = (HashMap::new(), HashSet::new(), Vec::new());
        let mut hold = |what| {
            let outcome = Outcome::failed(None, ZoneError::Held(what));
            outcomes.push(Outcome { verdict: Verdict::Held, ..outcome });
        };
        for apex in leaving.iter().filter(|apex| !approved.contains(*apex)) {
            if exposed.contains(apex) {
                hold(format!(
                    "`{apex}` is private, and would now come from a source without `allow-query`"
                ));
                held.insert(apex.clone());
                continue;
            }
            let is_guarded = self
                .settings(apex)
                .map_or(holds_absent, |it| it.max_shrink != Some(MaxShrink::Off));
            let zone = self.stored(apex).ok().filter(|zone| is_guarded && zone.version.is_some());
            let Some(list) = zone.and_then(|zone| List::of(zone.metadata.listed_in)) else {
                continue;
            };
            let at = *places.entry(list.clone()).or_insert(groups.len());
            groups.extend((at == groups.len()).then(|| (list, Vec::new())));
            groups[at].1.push(apex);
        }
        let sizes = std::cell::LazyCell::new(|| self.list_sizes(&is_new));
        let config = self.config();
        for (list, mut lost) in groups {
            let is_mass = lost.len() >= MIN_LOST
                && is_mass_removal(lost.len(), sizes.get(&list).copied().unwrap_or(0));
            if !is_mass && !self.has_become_empty(&config, &list, leaving) {
                // Approving some of a hold, or putting some back, says nothing of the others.
                lost.retain(|apex| was_held.contains(*apex));
            }
            if !lost.is_empty() {
                hold(format!("{} has lost {} of its zones", list.describe(&config), lost.len()));
                held.extend(lost.into_iter().cloned());
            }
        }
        // In the order of `leaving`, which no hash decides.
        self.register_absent(leaving.iter().filter(|apex| held.contains(*apex)));
        let mut registry = self.registry.write();
        for apex in was_held.union(&held) {
            registry.update(apex, |zone| zone.is_removal_held = held.contains(apex));
        }
        leaving.retain(|apex| !held.contains(apex));
        outcomes
    }

    /// Keeps those of the zones that the registry lacks in `status` and in produced catalogs.
    pub(crate) fn register_absent<'a>(&self, zones: impl IntoIterator<Item = &'a ZoneName>) {
        let absent = ZoneConfig::new(ConfigKind::Absent, &Default::default());
        for apex in zones.into_iter().filter(|apex| self.zone_config(apex).is_none()) {
            self.registry.write().insert(apex, &absent);
        }
    }

    /// How many zones each list had before the scan.
    fn list_sizes(&self, is_new: impl Fn(&ZoneName) -> bool) -> HashMap<List, usize> {
        let mut sizes = HashMap::new();
        for (apex, zone) in self.stored_zones().flatten() {
            let was_listed = zone.metadata.provenance.removed_at.is_none() && !is_new(&apex);
            if let Some(list) = List::of(zone.metadata.listed_in).filter(|_| was_listed) {
                *sizes.entry(list).or_default() += 1;
            }
        }
        sizes
    }

    /// Whether a folder that is still a source has no zone left, like an unmounted mount point.
    fn has_become_empty(&self, config: &Config, list: &List, leaving: &[ZoneName]) -> bool {
        let source = config.sources.iter().find(|it| *list == List::Source(source_id(&it.path)));
        let is_folder = |path| self.environment.files.info(path).is_ok_and(|it| it.is_folder);
        let Some(source) = source.filter(|source| is_folder(&source.path)) else { return false };
        let (leaving, mut is_empty) = (HashSet::<_>::from_iter(leaving), true);
        self.for_each_zone(|zone| {
            is_empty = is_empty
                && (leaving.contains(&zone.apex)
                    || !matches!(&zone.config.kind, ConfigKind::Source(of) if of.path == source.path));
        });
        is_empty
    }
}

impl List {
    fn of(listed_in: ListedIn) -> Option<Self> {
        match listed_in {
            ListedIn::Config => Some(Self::Config),
            ListedIn::Source { source, .. } => Some(Self::Source(source)),
            ListedIn::Catalog { catalog, .. } => Some(Self::Catalog(catalog)),
            ListedIn::Added { .. } | ListedIn::Restored { .. } | ListedIn::Api(_) => None,
        }
    }

    fn describe(&self, config: &Config) -> String {
        match self {
            Self::Config => "the config".into(),
            Self::Source(id) => match config.sources.iter().find(|it| source_id(&it.path) == *id) {
                Some(source) => format!("the source {}", source.path.display()),
                None => "a source that has left the config".into(),
            },
            Self::Catalog(catalog) => {
                format!("the catalog `{catalog}`, which has left the config,")
            }
        }
    }
}
