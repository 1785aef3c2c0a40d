//! `file-wins`: updates must leave alone the sets that the zone's file defines.

use snapshot::ZoneVersion;
use wire::Rtype;
use zone::{SetKey, ZoneRead};

use crate::commit::plan::{Planner, Step};
use crate::commit::serial;
use crate::error::ZoneError;
use crate::proposal::Cause;
use crate::rrsets::{name_sets, set, sets_of};

impl Planner<'_> {
    pub(super) fn file_wins(&self) -> bool {
        self.settings.file_wins && self.metadata.listed_in.api().is_none()
    }

    /// `next` is not signed yet.
    pub(super) fn protect_file(&self, step: &Step, next: &ZoneVersion) -> Result<(), ZoneError> {
        let (Step::Change(changes), Cause::Update, true) = (step, self.cause, self.file_wins())
        else {
            return Ok(());
        };
        let (current, file) = (self.zone.version()?, self.operators_file()?);
        let file = self.base_form(&file);
        let mut sets = Vec::from_iter(changes.iter().cloned().flat_map(sets_of));
        // Before the first update, the served version stands for the file.
        let derived = (!self.metadata.has_bases()).then(|| self.manager.derived_sets(self.zone));
        sets.retain(|(owner, key)| {
            let own = derived.as_ref().and_then(|it| it.own(owner, key.rtype()));
            !own.unwrap_or_else(|| set(&*file, owner, *key)).is_empty()
        });
        if current
            .soa()
            .zip(next.soa())
            .is_some_and(|(old, new)| serial::differ_otherwise(&old, &new))
        {
            sets.insert(0, (current.apex().into(), SetKey::data(Rtype::SOA)));
        }
        if sets.is_empty() {
            return Ok(());
        }
        let what = format!("the zone has `file-wins`, and its file defines {}", name_sets(&sets));
        Err(ZoneError::refused(what, "make the change in the file"))
    }

    /// What the last file held that we did not write ourselves.
    fn operators_file(&self) -> Result<ZoneVersion, ZoneError> {
        let (manager, apex) = (self.manager, self.zone.apex());
        let Some(&base) = self.metadata.bases.first() else { return self.zone.version().cloned() };
        let open = manager.activity(apex, |it| it.open_base.clone());
        if let Some(open) = open.filter(|it| it.tally().digest == base.digest) {
            return Ok(*open);
        }
        let version = manager.open_merge_base(base)?;
        manager.registry.write().update(apex, |it| it.open_base = Some(version.clone().into()));
        Ok(version)
    }
}
