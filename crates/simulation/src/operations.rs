//! What operators and UPDATE clients do.

use dnssec::{Role, Time, Timing};
use zone_manager::UpdateKey;
use zone_manager::{Caller, Clock, Report, UpdateRequest, Verdict, ZoneManager, ZoneState};

use crate::hosted::slot_edits;
use crate::primary_model::ZoneModel;
use crate::server::{Host, LeafSource};
use crate::world::{Checked, World};
use crate::zones::{FILE_SLOTS, SLOTS, Slots, Zone, slots_of};
use crate::{Invariant, PlantedFault};

/// A serial that goes back does so by more than a run can make up for, so that none is used twice.
const SERIAL_RESET: i32 = -10_000;

impl World {
    pub(crate) fn operate(&mut self) -> Checked {
        let (zone, member) = (self.pick(&Zone::WITH_FILES), self.pick(&Zone::MEMBERS));
        if self.folder.is_some() && self.random.u8(..6) == 0 {
            return self.slip_in_folder();
        }
        match self.random.u8(..112) {
            100.. => self.call_api(),
            0 => self.roll_back_secondary(),
            1..5 => self.revert(zone),
            5..28 => self.update(if zone == Zone::Static { Zone::Plain } else { zone }),
            28..48 => self.edit(zone),
            48..55 => self.reload(zone, false),
            55..57 => self.reload(zone, true),
            57..62 => self.verb("write", Host::Primary, zone, |it| it.write(&[])).map(drop),
            62..68 => self.roll_back(zone),
            68..78 => self.reconfigure(),
            78..88 => self.add_or_delete(member),
            88..90 => self.change_pattern(),
            90..93 => self.update_leaf(),
            93..96 => self.approve(),
            96..98 => {
                let resign = |it: &ZoneManager| it.resign(Zone::Signed.apex(), false);
                self.verb("resign", Host::Signer, Zone::Signed, resign).map(drop)
            }
            _ => self.roll_zsk(),
        }
    }

    /// Gives the report, unless the daemon is down.
    pub(crate) fn verb(
        &mut self,
        what: &'static str,
        host: Host,
        zone: Zone,
        call: impl FnOnce(&ZoneManager) -> Report,
    ) -> Checked<Option<Report>> {
        let Some(manager) = self.manager(host) else { return Ok(None) };
        self.record(what, (host, zone));
        let report = self.span(host).in_scope(|| call(&manager));
        // What was acknowledged counts, even if the daemon dies in the same breath.
        self.observe(host, &manager)?;
        self.take_tasks(host).map(|_| Some(report))
    }

    pub(crate) fn model(&mut self, zone: Zone) -> &mut ZoneModel {
        &mut self.models[zone as usize]
    }

    fn served_slots(&self, zone: Zone) -> Option<Slots> {
        slots_of(&self.manager(Host::Primary)?.served(zone.apex())?).ok()
    }

    fn new_value(&mut self) -> Option<u32> {
        self.last_value += 1;
        (self.random.u8(..4) > 0).then_some(self.last_value)
    }

    fn update(&mut self, zone: Zone) -> Checked {
        let (slot, value) = (self.random.usize(FILE_SLOTS.end..SLOTS), self.new_value());
        self.model(zone).before_update(slot, value);
        if !self.send_update(Host::Primary, zone, slot, value)? {
            return Ok(());
        }
        let served = self.observations.slots(Host::Primary, zone);
        if served.map(|slots| slots[slot]) != Some(value) {
            let what = format!("{zone:?} serves {served:?} after an UPDATE of {slot} to {value:?}");
            return Err(self.violation(Invariant::NothingLost, what));
        }
        self.model(zone).after_update(slot, value);
        self.take_tasks(Host::Primary).map(drop)
    }

    /// Only a leaf that has been made a primary takes it.
    fn update_leaf(&mut self) -> Checked {
        let value = self.new_value();
        self.send_update(Host::Leaf, Zone::Plain, SLOTS - 1, value)?;
        self.take_tasks(Host::Leaf).map(drop)
    }

    /// Tells whether the UPDATE, or the PATCH that stands in for one in four, was acknowledged.
    fn send_update(
        &mut self,
        host: Host,
        zone: Zone,
        slot: usize,
        value: Option<u32>,
    ) -> Checked<bool> {
        let Some(manager) = self.manager(host) else { return Ok(false) };
        let (update, key) = (
            zone.update(slot, value),
            manager
                .config()
                .keys
                .values()
                .next()
                .map(|key| UpdateKey::Tsig((**key).clone().into())),
        );
        let request = UpdateRequest { update, address: host.address(), key };
        let (is_patch, edits) = (self.random.u8(..4) == 0, slot_edits(zone.apex(), slot, value));
        let is_ok = self.span(host).in_scope(|| match is_patch {
            true => manager.patch_zone(&Caller::default(), zone.apex(), edits).is_ok(),
            false => manager.update(zone.apex(), &[request])[0].is_ok(),
        });
        let what = match (is_ok, is_patch) {
            (false, _) => "UPDATE, refused",
            (true, false) => "UPDATE",
            (true, true) => "API: PATCH of a file's zone",
        };
        self.record(what, (host, zone, slot, value));
        self.observe(host, &manager)?;
        if !is_ok {
            self.take_tasks(host)?;
        }
        Ok(is_ok)
    }

    fn edit(&mut self, zone: Zone) -> Checked {
        let may_clash = zone == Zone::Static || self.random.u8(..8) == 0;
        let slots = if may_clash { 0..SLOTS } else { FILE_SLOTS };
        let (changes, serial_step) = match self.random.u8(..12) {
            0 => (Vec::from_iter(slots.map(|slot| (slot, None))), 1),
            roll => {
                let step = match (roll, zone) {
                    (1, _) => SERIAL_RESET,
                    // A zone that takes updates has its serial managed.
                    (2..6, Zone::Plain | Zone::Signed | Zone::Dynamic) => 0,
                    // So does one that can be transferred, unless its config says otherwise.
                    (2..6, _) if !self.server(Host::Primary).choices.keeps_file_serial => 0,
                    _ => 1,
                };
                (vec![(self.random.usize(slots), self.new_value())], step)
            }
        };
        self.record("edit", (zone, &changes, serial_step));
        self.model(zone).edit(&changes, serial_step);
        if self.random.u8(..4) > 0 { self.reload(zone, false) } else { Ok(()) }
    }

    pub(crate) fn reload(&mut self, zone: Zone, is_forced: bool) -> Checked {
        let Some(manager) = self.manager(Host::Primary) else { return Ok(()) };
        if is_forced {
            self.model(zone).before_forced_reload();
        }
        let named = Vec::from_iter((is_forced || self.random.bool()).then(|| zone.apex().into()));
        let what = if is_forced { "reload --force" } else { "reload" };
        let report = self.verb(what, Host::Primary, zone, |it| it.reload(&named, is_forced))?;
        let mut outcomes = report.iter().flat_map(|report| &report.outcomes);
        let has_failed =
            outcomes.any(|it| it.zone.as_ref() == Some(zone.apex()) && !it.verdict.is_ok());
        let (Ok(status), Some(served)) =
            (manager.zone_status(zone.apex()), self.served_slots(zone))
        else {
            return Ok(());
        };
        let checked = match (status.state == ZoneState::Ok, has_failed) {
            (true, true) => Err("is ok, though its reload has failed".into()),
            (true, _) if self.model(zone).is_file_broken() => Err("is ok with a bad file".into()),
            (true, _) if !status.rolled_back => self.model(zone).after_reload(served, is_forced),
            (false, false) => Err(format!("has loaded, and still says {:?}", status.problem)),
            _ => Ok(()),
        };
        checked.map_err(|what| self.violation(Invariant::TruthfulState, format!("{zone:?} {what}")))
    }

    fn reconfigure(&mut self) -> Checked {
        let host =
            self.pick(&[Host::Primary, Host::Signer, Host::Secondary, Host::Leaf, Host::Leaf]);
        let (roll, source) = (self.random.u8(..4), self.pick(&LEAF_SOURCES));
        let choices = &mut self.server(host).choices;
        match host {
            Host::Leaf => choices.source = source,
            _ if roll == 0 || choices.refuses_transfers => choices.refuses_transfers ^= true,
            Host::Primary => choices.lacks_plain_zone ^= true,
            Host::Signer => choices.has_nsec3 ^= true,
            Host::Secondary => {}
        }
        let choices = *choices;
        self.record("new config", (host, choices));
        if self.random.u8(..4) == 0 {
            self.stop(host);
            return self.start(host);
        }
        self.apply_config(host)
    }

    pub(crate) fn apply_config(&mut self, host: Host) -> Checked {
        let config = self.server(host).config();
        self.verb("reconfig", host, Zone::Plain, |it| it.reconfigure(config)).map(drop)
    }

    fn add_or_delete(&mut self, zone: Zone) -> Checked {
        let Some(manager) = self.manager(Host::Primary) else { return Ok(()) };
        if manager.settings(zone.apex()).is_some() {
            (self.model(zone).may_be_absent, self.model(zone).has_loaded) = (true, false);
            let delete = |it: &ZoneManager| it.delete_zones(vec![zone.apex().into()]);
            let report = self.verb("delzone", Host::Primary, zone, delete)?;
            self.model(zone).may_exist = !has(report.as_ref(), zone, Verdict::Removed);
            return Ok(());
        }
        match self.random.u8(..5) {
            0 => self.verb("purge", Host::Primary, zone, |it| it.purge(zone.apex())).map(drop),
            1 | 2 => {
                self.model(zone).before_restore();
                let report =
                    self.verb("restore", Host::Primary, zone, |it| it.restore(zone.apex()))?;
                self.model(zone).may_be_absent = !has(report.as_ref(), zone, Verdict::Restored);
                Ok(())
            }
            _ => self.add_zone(zone),
        }
    }

    pub(crate) fn add_zone(&mut self, zone: Zone) -> Checked {
        let Some(manager) = self.manager(Host::Primary) else { return Ok(()) };
        self.model(zone).before_add();
        self.record("addzone", zone);
        let pattern = if zone == Zone::Dynamic { "dynamic" } else { "static" };
        let report = manager.add_zones(vec![(zone.apex().into(), pattern.into())]);
        if has(Some(&report), zone, Verdict::Added) {
            self.model(zone).after_add();
        }
        self.observe(Host::Primary, &manager)?;
        self.take_tasks(Host::Primary).map(drop)
    }

    /// Moves a member to another group of the catalog.
    fn change_pattern(&mut self) -> Checked {
        let pattern = self.pick(&["static", "grouped"]);
        let change = |it: &ZoneManager| it.change_zone(Zone::Static.apex().into(), pattern.into());
        self.verb("changezone", Host::Primary, Zone::Static, change).map(drop)
    }

    pub(crate) fn approve(&mut self) -> Checked {
        self.verb("approve", Host::Secondary, Zone::Catalog, |it| it.approve(None)).map(drop)
    }

    /// Schedules a ZSK rollover with no regard for caches, which the gate must slow down.
    fn roll_zsk(&mut self) -> Checked {
        let machine = self.server(Host::Signer).machine.clone();
        let now = Time(machine.unix_time().cast_signed());
        let [switch, removal] = [(); 2].map(|()| self.pick(&[0, 0, 30, 900]));
        for key in machine.0.lock().keys.iter_mut().filter(|key| key.role == Role::Zsk) {
            key.timing.inactive.get_or_insert(now + switch);
            key.timing.delete.get_or_insert(now + switch + removal);
        }
        let timing = Timing { activate: Some(now + switch), ..Timing::active_from(now) };
        let tag = machine.add_key(Role::Zsk, timing).dnskey.tag();
        self.record("roll the ZSK", (tag, switch, removal));
        if self.planted == Some(PlantedFault::HastyRollover) {
            let force = |it: &ZoneManager| it.resign(Zone::Signed.apex(), true);
            self.verb("resign --force", Host::Signer, Zone::Signed, force)?;
        }
        Ok(())
    }
}

const LEAF_SOURCES: [LeafSource; 4] =
    [LeafSource::Primary, LeafSource::Secondary, LeafSource::Both, LeafSource::OwnFile];

pub(crate) fn has(report: Option<&Report>, zone: Zone, verdict: Verdict) -> bool {
    let mut outcomes = report.into_iter().flat_map(|report| &report.outcomes);
    outcomes.any(|it| it.zone.as_ref() == Some(zone.apex()) && it.verdict == verdict)
}
