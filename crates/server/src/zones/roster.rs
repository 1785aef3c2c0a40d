//! Which zones there are, and the settings of each.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use answer::Policy;
use wire::{Name, NameBuf};
use xxhash_rust::xxh3::xxh3_64;

use super::Manager;
use super::note::Home;
use super::publish::MANY;
use config::{Source, ZoneSettings};

pub(super) type Roster = HashMap<NameBuf, Arc<Group>>;

/// What many zones share, so that each needs only a pointer.
pub(super) struct Group {
    pub(super) kind: Kind,
    pub(super) settings: Arc<ZoneSettings>,
    pub(super) policy: Arc<Policy>,
    /// Goes into [`Reading::settings`](super::note::Reading).
    pub(super) reading_hash: u32,
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Config,
    Source(Source),
    Added,
    CatalogMember,
    /// Served as the state folder has it, by a daemon that was given nothing else.
    Stored,
    /// Its pattern has left the config. It keeps its settings until a restart, and then cannot
    /// be served, for its access lists are unknown.
    Orphan {
        has_settings: bool,
    },
}

impl Group {
    pub(super) fn new(kind: Kind, settings: &Arc<ZoneSettings>) -> Arc<Self> {
        let naming = match &kind {
            Kind::Source(source) => Some((&source.origin, source.confined)),
            _ => None,
        };
        let reading = format!(
            "{:?}",
            (
                naming,
                (&settings.file, &settings.include_base, &settings.include_dirs),
                (settings.max_zone_size, settings.serial_policy(), settings.is_secondary()),
                (settings.verify, &settings.dnssec, settings.catalog.as_ref().map(|c| c.role)),
            )
        );
        Arc::new(Self {
            reading_hash: xxh3_64(reading.as_bytes()) as u32,
            policy: Arc::new(Policy {
                allow_query: settings.allow_query.clone(),
                ..Policy::default()
            }),
            settings: settings.clone(),
            kind,
        })
    }

    /// Whether its zones go when the config no longer has them.
    pub(super) fn is_configured(&self) -> bool {
        matches!(self.kind, Kind::Config | Kind::Source(_) | Kind::Stored)
    }

    pub(super) fn can_serve(&self) -> bool {
        self.kind != Kind::Orphan { has_settings: false }
    }

    /// The zone's file or image.
    pub(super) fn file(&self, apex: &Name, home: &Home) -> Option<PathBuf> {
        match (&self.kind, home) {
            (Kind::Source(source), Home::Source { file: Some(file), .. }) => {
                Some(source.path.join(file))
            }
            (Kind::Source(source), _) => Some(source.path.clone()),
            _ => self.settings.file.as_ref().map(|template| template.path(apex)),
        }
    }

    /// For "the zone …".
    pub(super) fn provenance(&self) -> String {
        match &self.kind {
            Kind::Config => "is a [[zone]] of the config".into(),
            Kind::Source(source) => format!("comes from the source {}", source.path.display()),
            Kind::Added => "was added with `addzone`".into(),
            Kind::Orphan { .. } => "has lost its pattern".into(),
            Kind::CatalogMember => "is listed in a catalog".into(),
            Kind::Stored => "is served from the state folder, with no config".into(),
        }
    }
}

/// Makes one group for each distinct settings of a kind.
pub(super) struct Groups {
    kind: Kind,
    made: HashMap<*const ZoneSettings, Arc<Group>>,
}

impl Groups {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, made: HashMap::new() }
    }

    pub(super) fn of(&mut self, settings: &Arc<ZoneSettings>) -> Arc<Group> {
        let made = self.made.entry(Arc::as_ptr(settings));
        made.or_insert_with(|| Group::new(self.kind.clone(), settings)).clone()
    }
}

/// What enrolling a zone changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Enrolment {
    New,
    Reconfigured,
    Same,
}

impl Manager {
    pub(super) fn group(&self, apex: &Name) -> Option<Arc<Group>> {
        self.roster.read().get(apex).cloned()
    }

    pub(super) fn zones_where(&self, keep: impl Fn(&Group) -> bool) -> Vec<(NameBuf, Arc<Group>)> {
        let roster = self.roster.read();
        let kept = roster.iter().filter(|(_, group)| keep(group));
        kept.map(|(apex, group)| (apex.clone(), group.clone())).collect()
    }

    /// Makes room for this many zones in all.
    pub(super) fn reserve(&self, zones: usize) {
        let mut roster = self.roster.write();
        let more = zones.saturating_sub(roster.len());
        roster.reserve(more);
    }

    /// The names of a large load lie scattered among its freed scratch data, where each keeps a
    /// page resident. Copies lie together if a new thread makes them, whose arena has no holes.
    pub(super) fn pack_roster(&self) {
        if self.unpacked.load(Relaxed) >= MANY {
            let mut roster = self.roster.write();
            let copy = std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().spawn_scoped(scope, || roster.clone());
                thread.ok()?.join().ok()
            });
            if let Some(copy) = copy {
                *roster = copy;
            }
            self.unpacked.store(0, Relaxed);
        }
    }

    /// Puts the zone on the roster. Queries see that once it is published.
    pub(super) fn enrol(&self, apex: &Name, group: &Arc<Group>) -> Enrolment {
        let mut roster = self.roster.write();
        let Some(held) = roster.get_mut(apex) else {
            roster.insert(apex.to_owned(), group.clone());
            self.unpacked.fetch_add(1, Relaxed);
            self.watches.reconsider(apex, &group.settings);
            return Enrolment::New;
        };
        let old = std::mem::replace(held, group.clone());
        drop(roster);
        if matches!(old.kind, Kind::Orphan { .. }) {
            self.troubles.lock().remove(apex);
        }
        if (&old.kind, &old.settings) == (&group.kind, &group.settings) {
            Enrolment::Same
        } else {
            self.watches.reconsider(apex, &group.settings);
            Enrolment::Reconfigured
        }
    }
}
