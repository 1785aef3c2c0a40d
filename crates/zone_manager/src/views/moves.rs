//! Keeps a zone's content, updates and key states when its `[[zone]]` gets another `view`.

use store::{Edit, HistoryOptions};
use wire::ZoneName;

use crate::error::ZoneError;
use crate::layer;
use crate::manager::ZoneManager;
use crate::proposal::Cause;

impl ZoneManager {
    /// The caller holds `scanning` and `naming`. Nothing is stored for `to`, so nobody holds its lock for long.
    pub(crate) fn move_zone(&self, from: &ZoneName, to: &ZoneName) -> Result<(), ZoneError> {
        let (old, _new) = (self.lock_zone(from)?, self.lock_zone(to)?);
        let (mut metadata, version) = (old.stored.metadata.clone(), old.stored.version.as_ref());
        let why = HistoryOptions {
            cause: Cause::Views.word(),
            author: None,
            time: self.unix_time(),
            history_size: 0,
        };
        let mut edits =
            Vec::from_iter(metadata.layers(from).chain([from.clone()]).map(|it| Edit::delete(&it)));
        if let Some(sets) = self.store.get(&layer::of_derived_sets(from)).and_then(|it| it.version)
        {
            edits.push(
                Edit::new(&layer::of_derived_sets(to)).replace(self.store.stage(&sets)?, why),
            );
        }
        // Their files are read again.
        metadata.extras.views.clear();
        let edit = Edit::new(to).metadata(metadata.encode()).has_updates(metadata.has_updates());
        let edit = old.stored.timers.into_iter().fold(edit, Edit::timers);
        edits
            .push(edit.replace(self.store.stage(version.ok_or_else(ZoneError::no_content)?)?, why));
        self.store.commit(edits)?;
        self.edit_registry(|registry| registry.remove(from));
        self.publish([from, to]);
        self.edit_registry(|registry| {
            registry.tell_of_removal(std::slice::from_ref(from), self.steady_time())
        });
        Ok(())
    }
}
