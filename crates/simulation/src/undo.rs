//! `rollback` and `revert` on the primary, and a rollback on a secondary.

use wire::Serial;
use zone_manager::{Report, Verdict, Version, ZoneManager};

use crate::Invariant;
use crate::operations::has;
use crate::server::Host;
use crate::world::{Checked, World};
use crate::zones::{Slots, Zone, slots_of};

impl World {
    pub(crate) fn roll_back(&mut self, zone: Zone) -> Checked {
        let history = self.recent_history(zone);
        if history.len() < 2 {
            return Ok(());
        }
        let (back, is_forced) = (self.random.usize(1..history.len()), self.random.bool());
        let (serial, undone) = (history[back].0.serial, &history[..back]);
        let Some((target, current)) = history[back].1.zip(history[0].1) else { return Ok(()) };
        // Newest first, so each version is followed by the one that it was made from.
        let drops_update = |two: &[(Version, Option<Slots>)]| {
            let is_lost = |(new, old): (Slots, Slots)| {
                (0..new.len()).any(|at| new[at] != old[at] && current[at] != target[at])
            };
            two[0].0.cause == "update" && two[0].1.zip(two[1].1).is_some_and(is_lost)
        };
        let needs_force = undone.iter().any(|(version, _)| version.cause == "file")
            && history[..=back].windows(2).any(drops_update);
        let expected = (is_forced || !needs_force).then_some(target);
        let call = |it: &ZoneManager| it.rollback(zone.apex(), Some(serial), is_forced);
        self.undo("rollback", zone, Verdict::RolledBack, expected, call)
    }

    pub(crate) fn revert(&mut self, zone: Zone) -> Checked {
        let history = self.recent_history(zone);
        if history.len() < 2 {
            return Ok(());
        }
        let (at, is_forced) = (self.random.usize(..history.len() - 1), self.random.bool());
        let [Some(now), Some(after), Some(before)] = [0, at, at + 1].map(|it| history[it].1) else {
            return Ok(());
        };
        let target: Slots =
            std::array::from_fn(
                |slot| if now[slot] == after[slot] { before[slot] } else { now[slot] },
            );
        let has_conflict =
            (0..now.len()).any(|at| before[at] != after[at] && target[at] != before[at]);
        let call = |it: &ZoneManager| it.revert(zone.apex(), history[at].0.serial, is_forced);
        self.undo(
            "revert",
            zone,
            Verdict::Reverted,
            (is_forced || !has_conflict).then_some(target),
            call,
        )
    }

    /// The secondary makes up a serial, which its own secondary must never take for the primary's.
    pub(crate) fn roll_back_secondary(&mut self) -> Checked {
        self.observations.has_secondary_rolled_back = true;
        let call = |it: &ZoneManager| it.rollback(Zone::Plain.apex(), None, false);
        self.verb("slip: rollback on a secondary", Host::Secondary, Zone::Plain, call).map(drop)
    }

    /// Without anything `expected`, the verb must be refused.
    fn undo(
        &mut self,
        what: &'static str,
        zone: Zone,
        verdict: Verdict,
        expected: Option<Slots>,
        call: impl FnOnce(&ZoneManager) -> Report,
    ) -> Checked {
        expected.into_iter().for_each(|target| self.model(zone).before_rollback(target));
        // A crash may follow the verb at once, and the restart may load an edited file.
        let mut served = None;
        let report = self.verb(what, Host::Primary, zone, |it| {
            let report = call(it);
            served = it.served(zone.apex()).and_then(|version| slots_of(&version).ok());
            report
        })?;
        if has(report.as_ref(), zone, verdict) && served != expected {
            let what =
                format!("{zone:?} serves {served:?} after a {what} that should give {expected:?}");
            return Err(self.violation(Invariant::NothingLost, what));
        }
        Ok(())
    }

    /// Newest first, each with its slots if it was seen.
    fn recent_history(&self, zone: Zone) -> Vec<(Version, Option<Slots>)> {
        let history = self.manager(Host::Primary).and_then(|it| it.history(zone.apex()).ok());
        let slots_at = |serial: Serial| self.observations.slots_at(zone, serial);
        let with_slots = |version: Version| {
            let slots = slots_at(version.serial);
            (version, slots)
        };
        history.into_iter().flatten().take(5).map(with_slots).collect()
    }
}
