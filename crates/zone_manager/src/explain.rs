//! Where a served record came from, and why a name has none.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use snapshot::ZoneVersion;
use wire::ViewName;
use wire::ZoneName;
use wire::{Name, NameArray, NameBuf, Record, Rtype, Serial};
use zone::{Changeset, SetKey, ZoneRead};

use crate::alias::ADDRESS_TYPES;
use crate::derived_sets::DerivedSets;
use crate::files::read::ZoneFile;
use crate::layer::{self, Layer, Part};
use crate::manager::ZoneManager;
use crate::proposal::Cause;
use crate::rrsets::is_plain_data;

/// Lines are found by reading the file again, which for so many records takes a second or two.
const MAX_RECORDS_READ: u64 = 2_000_000;

#[derive(Default, Serialize, Deserialize)]
pub struct RecordSource {
    pub kind: SourceKind,
    /// Absent unless the record is, or may be, the file's.
    pub file: Option<String>,
    /// Absent for an image, a huge file, and one that has changed since it was loaded.
    pub line: Option<u32>,
    /// The latest change that added the record, if the history has it.
    pub change: Option<ChangeSource>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    #[default]
    File,
    Update,
    Api,
    Primary,
    Signer,
    Alias,
    /// The file by which the client's view changes the zone.
    View,
    /// An address in a zone of `reverse-from`.
    Reverse,
    /// The child zone, by `child-ds`.
    Child,
    /// The records of a catalog that we produce, or of a state folder that is served alone.
    Daemon,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeSource {
    pub serial: Serial,
    pub time: u64,
    pub cause: String,
    pub author: Option<String>,
}

type FileWithLines = (zone::Zone, Vec<zonefile::SourceFile>);

/// What is known of one zone's past.
pub struct ZoneSources {
    version: ZoneVersion,
    /// What is to be said of a record that is in no file.
    kind: SourceKind,
    is_signed_here: bool,
    has_aliases: bool,
    path: Option<String>,
    loaded: Option<(zone::Zone, Vec<zonefile::SourceFile>)>,
    derived: DerivedSets,
    /// The layer of the client's view, and its file.
    view: Option<(Layer, Option<FileWithLines>)>,
    /// Newest first.
    changes: Vec<(ChangeSource, Changeset)>,
}

impl ZoneManager {
    /// Reads the zone's file and history.
    pub fn sources_of(&self, apex: &ZoneName, view: Option<&ViewName>) -> Option<ZoneSources> {
        let zone = self.lock_zone(apex).ok()?;
        let (config, version) = (zone.config().ok()?.clone(), self.content_in(apex, view).ok()?);
        let (settings, metadata) = (&config.settings, zone.stored.metadata.clone());
        let changes = self.changes_in_history(apex);
        let derived = self.derived_sets(&zone);
        drop(zone);
        let view = view.map(|it| {
            (Layer::open(&self.store, layer::of_view(apex, it)), self.served_view_file(apex, it))
        });
        let file = ZoneFile::of(apex, &config, metadata.listed_in.clone());
        let kind = match &file {
            _ if settings.is_secondary() => SourceKind::Primary,
            _ if metadata.listed_in.api().is_some() => SourceKind::Api,
            Some(_) => SourceKind::File,
            None => SourceKind::Daemon,
        };
        let file = file.filter(|_| kind == SourceKind::File);
        let is_readable = |file: &&ZoneFile| {
            version.tally().records <= MAX_RECORDS_READ
                && !load::is_image(&file.path)
                && self.is_fresh(&metadata.last_read, &file.path)
        };
        let loaded = file.as_ref().filter(is_readable);
        let loaded = loaded.map(|file| self.environment.files.load(&file.path, &file.options()));
        Some(ZoneSources {
            kind,
            is_signed_here: settings.dnssec.is_some(),
            has_aliases: self.resolves_aliases(settings),
            path: file.map(|file| file.path.display().to_string()),
            loaded: loaded.and_then(|it| Some((it.zone.ok()?, it.files))),
            derived,
            view,
            changes,
            version,
        })
    }

    /// The caller holds the zone's lock, so that the steps and their changes stay in line.
    fn changes_in_history(&self, apex: &ZoneName) -> Vec<(ChangeSource, Changeset)> {
        let (steps, mut changes) = (self.store.history(apex), Vec::new());
        let causes = BTreeSet::from_iter(steps.iter().map(|step| &*step.cause));
        for cause in causes.into_iter().filter(|&cause| cause != Cause::Signer.word()) {
            let read = self.store.changes_by(apex, cause, 0).unwrap_or_default();
            let pairs = steps.iter().filter(|step| step.cause == cause).zip(read);
            changes.extend(pairs.filter_map(|(step, change)| Some((step, change?))));
        }
        changes.sort_unstable_by_key(|(step, _)| std::cmp::Reverse(step.sequence));
        let describe = |(step, change): (&store::Step, _)| {
            let store::Step { serial, time, cause, author, .. } = step.clone();
            (ChangeSource { serial, time, cause, author }, change)
        };
        changes.into_iter().map(describe).collect()
    }
}

impl ZoneSources {
    /// `node` is the name in the zone that gave `record`.
    pub fn of_record(&self, node: &Name, record: &Record) -> RecordSource {
        let (rtype, key) = (record.rtype, SetKey::of(record.rtype, &record.rdata));
        let has_alias = || self.version.node(node).is_some_and(|it| it.view().has(Rtype::ALIAS));
        if self.has_aliases && ADDRESS_TYPES.contains(&rtype) && has_alias() {
            return RecordSource { kind: SourceKind::Alias, ..RecordSource::default() };
        }
        // The serial of the file's SOA need not be the served one.
        let rdata = (rtype != Rtype::SOA).then_some(&*record.rdata);
        let place_in = |(zone, files): &(zone::Zone, Vec<zonefile::SourceFile>)| {
            let place = Some(zone.place(node, key, rdata)).filter(|it| it.line != 0)?;
            Some((files.get(place.file as usize)?.path.display().to_string(), place.line))
        };
        if let Some((layer, loaded)) = &self.view
            && layer
                .get(node, Part::ViewFile)
                .is_some_and(|it| it.records.iter().any(|it| it.rtype == rtype))
        {
            let (file, line) = loaded.as_ref().and_then(place_in).unzip();
            return RecordSource { kind: SourceKind::View, file, line, change: None };
        }
        if self.derived.is_derived(node, rtype) {
            let kind = if rtype == Rtype::DS { SourceKind::Child } else { SourceKind::Reverse };
            return RecordSource { kind, ..RecordSource::default() };
        }
        let place = self.loaded.as_ref().and_then(place_in);
        let is_key =
            dnssec::KEY_TYPES.contains(&rtype) && node == self.version.apex() && place.is_none();
        if self.is_signed_here && (is_key || !is_plain_data(&(node.into(), key))) {
            return RecordSource { kind: SourceKind::Signer, ..RecordSource::default() };
        }
        let is_it =
            |it: &Record| *it.owner == *node && it.rtype == rtype && Some(&*it.rdata) == rdata;
        // A change that removes it too has only given it another TTL.
        let adds_it = |it: &Changeset| it.added.iter().any(is_it) && !it.removed.iter().any(is_it);
        let change = self.changes.iter().find(|(_, change)| adds_it(change));
        let change = change.map(|(source, _)| source.clone());
        let is_update = match &change {
            Some(change) if change.cause == Cause::Update.word() => true,
            Some(_) => false,
            None => self.loaded.is_some() && place.is_none(),
        };
        let kind = match self.kind {
            SourceKind::File if is_update => SourceKind::Update,
            kind => kind,
        };
        let (file, line) = place.unzip();
        let file = file.or(self.path.clone().filter(|_| !is_update && self.loaded.is_none()));
        RecordSource { kind, file, line, change }
    }

    /// The latest change that took the last record of this type, or a CNAME, from `name`.
    pub fn of_removal(&self, name: &Name, qtype: Rtype) -> Option<ChangeSource> {
        let is_it = |it: &Record| {
            *it.owner == *name && (qtype == Rtype::ANY || [qtype, Rtype::CNAME].contains(&it.rtype))
        };
        let change = self.changes.iter().find(|(_, change)| change.removed.iter().any(is_it));
        change.map(|(source, _)| source.clone())
    }

    /// A wildcard that has an answer, and the name that keeps it from `name` (RFC 4592 §2.2.2).
    pub fn blocked_wildcard(&self, name: &Name, qtype: Rtype) -> Option<BlockedWildcard> {
        let zone = &self.version;
        name.ancestors().take_while(|it| it.is_below(zone.apex())).find_map(|closer| {
            let wildcard = NameArray::child(b"*", closer.parent()?).ok()?;
            let node = zone.node(&wildcard)?;
            let has_answer =
                qtype == Rtype::ANY || [qtype, Rtype::CNAME].iter().any(|&it| node.view().has(it));
            let first = zone.nodes_from(closer).next()?.owner.to_owned();
            (has_answer && first.is_within(closer)).then(|| BlockedWildcard {
                wildcard: NameBuf::from(&*wildcard),
                name: closer.into(),
                below: Some(first).filter(|first| **first != *closer),
            })
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct BlockedWildcard {
    pub wildcard: NameBuf,
    /// It exists, and so the wildcard stands for neither it nor the names below it.
    pub name: NameBuf,
    /// If `name` has no records, a name below it that makes it exist.
    pub below: Option<NameBuf>,
}
