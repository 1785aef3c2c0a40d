//! Catches up with the sets that follow other zones, for the report of a reload.

use crate::manager::ZoneManager;
use crate::report::{Outcome, Report, Verdict};

impl ZoneManager {
    /// Does all the work that waits. The caller holds no zone's lock.
    pub(crate) fn derive_waiting(&self) -> Report {
        let zones = Vec::from_iter(self.registry.read().followers.waiting.keys().cloned());
        let (results, mut report) = (self.derive_quick(zones).into_iter(), Report::default());
        let outcomes = results.map(|(apex, result)| Outcome::of(&apex, Verdict::Derived, result));
        report.outcomes.extend(outcomes.filter(|it| it.verdict != Verdict::Unchanged));
        report
    }
}
