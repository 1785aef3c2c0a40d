//! Reads a zone's earlier versions, and the changes between them.

use snapshot::ZoneVersion;
use wire::Serial;
use wire::ZoneName;
use zone::Changeset;

use crate::changes;
use crate::error::Result;
use crate::record::{self, Base, Content, Undo, key_of};
use crate::shared::Shared;

/// One version of a zone, and how it came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Rises with every step of any zone. Serials may repeat or fall.
    pub sequence: u64,
    /// Seconds since 1970.
    pub time: u64,
    pub cause: String,
    pub author: Option<String>,
    pub serial: Serial,
    /// `None` for the oldest step that is kept.
    pub previous_serial: Option<Serial>,
    /// How many records the zone had after it.
    pub records: u64,
    /// How many records it removed and added. `None` for a whole zone, and for the oldest step.
    pub change: Option<(u64, u64)>,
}

impl Shared {
    pub(crate) fn history(&self, apex: &ZoneName) -> Vec<Step> {
        let mut previous_serial = None;
        let show = |step: record::Step| {
            let (cause, author) = step.cause_and_author();
            let (cause, author) = (cause.into(), author.map(String::from));
            let record::Step { sequence, time, info, undo, .. } = step;
            let (serial, records) = (Serial(info.serial), info.records);
            let change = match undo {
                Undo::Change(change) => Some((change.removed, change.added)),
                Undo::Start | Undo::Replaced(_) => None,
            };
            let previous_serial = previous_serial.replace(serial);
            Step { sequence, time, cause, author, serial, previous_serial, records, change }
        };
        self.steps_since(apex, |_| false).0.into_iter().map(show).collect()
    }

    pub(crate) fn changes_since(
        &self,
        apex: &ZoneName,
        since: Serial,
    ) -> Result<Option<Vec<Changeset>>> {
        let _reading = self.files_in_use.read_recursive();
        let state = self.state.read();
        let record = state.cached_record(&key_of(apex));
        let changes =
            record.and_then(|it| Some(Vec::from_iter(it.history.changes_since(since)?.1)));
        drop(state);
        let read = |change: record::Change| changes::read(&*self.disk, change.blob);
        changes.map(|changes| changes.into_iter().map(read).collect()).transpose()
    }

    pub(crate) fn cause_of(&self, apex: &ZoneName, serial: Serial) -> Option<String> {
        let state = self.state.read();
        let record = state.cached_record(&key_of(apex))?;
        let step = record.history.steps.iter().rfind(|step| step.info.serial == serial.0)?;
        Some(step.cause_and_author().0.into())
    }

    pub(crate) fn last_sequence(&self, apex: &ZoneName, passed_over: &[&str]) -> Option<u64> {
        let state = self.state.read();
        let record = state.cached_record(&key_of(apex))?;
        let steps = &record.history.steps;
        let step = steps.iter().rfind(|step| !passed_over.contains(&step.cause_and_author().0));
        Some(step.or(steps.front())?.sequence)
    }

    pub(crate) fn changes_by(
        &self,
        apex: &ZoneName,
        cause: &str,
        sequence: u64,
    ) -> Result<Vec<Option<Changeset>>> {
        let _reading = self.files_in_use.read_recursive();
        let (steps, _) = self.steps_since(apex, |step| step.sequence == sequence);
        let read = |step: &record::Step| match step.undo {
            Undo::Change(change) => changes::read(&*self.disk, change.blob).map(Some),
            Undo::Start | Undo::Replaced(_) => Ok(None),
        };
        steps
            .iter()
            .filter(|it| it.sequence > sequence && it.cause_and_author().0 == cause)
            .map(read)
            .collect()
    }

    pub(crate) fn version_at(&self, apex: &ZoneName, sequence: u64) -> Result<Option<ZoneVersion>> {
        let _reading = self.files_in_use.read_recursive();
        let (steps, current) = self.steps_since(apex, |step| step.sequence == sequence);
        let (Some((first, mut later)), Some(mut version)) = (steps.split_first(), current) else {
            return Ok(None);
        };
        if first.sequence != sequence {
            return Ok(None);
        }
        // The way back starts at the first replacement after the step, if there is one.
        let replacement = later.iter().enumerate().find_map(|(index, step)| match &step.undo {
            Undo::Replaced(content) => Some((index, content)),
            _ => None,
        });
        if let Some((index, content)) = replacement {
            (version, later) = (self.rebuild(content)?, &later[..index]);
        }
        for step in later.iter().rev() {
            if let Undo::Change(change) = step.undo {
                version = version.apply(&changes::read(&*self.disk, change.blob)?.inverse())?;
            }
        }
        Ok(Some(version))
    }

    /// The steps from the latest one that `is_start`, or else all, and the current version.
    fn steps_since(
        &self,
        apex: &ZoneName,
        is_start: impl Fn(&record::Step) -> bool,
    ) -> (Vec<record::Step>, Option<ZoneVersion>) {
        let (state, key) = (self.state.read(), key_of(apex));
        let Some(record) = state.slot(&key).map(|slot| state.record(slot)) else {
            return Default::default();
        };
        let steps = &record.history.steps;
        let start = steps.iter().rposition(is_start).unwrap_or(0);
        (steps.range(start..).cloned().collect(), state.current(&key).1)
    }

    pub(crate) fn rebuild(&self, content: &Content) -> Result<ZoneVersion> {
        let mapped = self.state.read().images.get(&content.base.file()).cloned();
        let image = match (content.base, mapped) {
            (Base::Image { file, .. }, None) => Some(self.disk.image(file)?),
            (_, mapped) => mapped,
        };
        let base = changes::read_base(&*self.disk, content.base, image.as_ref())?;
        changes::replay(&*self.disk, base.into(), &content.changes)
    }
}
