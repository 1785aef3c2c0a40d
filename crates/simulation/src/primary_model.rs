//! What one of the primary's zones may hold, judged only by what was asked and acknowledged.
//!
//! A change that failed may still have reached the disk, so a slot can have several possible
//! values. Each new version that is served must be durable, and leaves just its own.

use fastrand::Rng;
use wire::Serial;

use crate::environment::Machine;
use crate::server::KEEP_REMOVED;
use crate::zones::{FILE_SLOTS, SLOTS, Slots, Text, Zone};

pub(crate) struct ZoneModel {
    zone: Zone,
    machine: Machine,
    possible: [Vec<Option<u32>>; SLOTS],
    /// What was possible before an `addzone`. Until that has loaded, `restore` can bring it back.
    restorable: [Vec<Option<u32>>; SLOTS],
    claims: [Claim; SLOTS],
    /// Whether the file has been touched since a reload last succeeded.
    is_unloaded: bool,
    /// The file's text, while the file is cut or missing.
    intact: Option<String>,
    /// What the operator last saved, unless a rollback has come since.
    saved: Option<Slots>,
    /// For an added zone: whether it may be in the daemon, and whether it may not.
    pub(crate) may_exist: bool,
    pub(crate) may_be_absent: bool,
    /// Whether it has had content since it was added.
    pub(crate) has_loaded: bool,
    pub(crate) unlisted_since: Option<u64>,
}

/// When the file's value of a slot may replace the served one.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    /// Never: it is the value that updates began from, or their own, written back.
    None,
    OnLoad,
    /// An update has changed the slot too, which is a conflict.
    OnForcedLoad,
}

impl ZoneModel {
    /// Also writes the zone's first file.
    pub(crate) fn new(zone: Zone, machine: &Machine, random: &mut Rng) -> Self {
        let slots = std::array::from_fn(|slot| random.bool().then_some(slot as u32));
        // Some serials wrap in the course of the run (RFC 1982).
        let serial = Serial(if random.u8(..4) == 0 { u32::MAX - 3 } else { 1_000_000 });
        machine.write(&zone.path(), Text { serial, slots }.write(zone));
        let is_added = Zone::MEMBERS.contains(&zone);
        Self {
            zone,
            machine: machine.clone(),
            possible: slots.map(|value| vec![value]),
            restorable: Default::default(),
            claims: [Claim::None; SLOTS],
            is_unloaded: false,
            intact: None,
            saved: Some(slots),
            may_exist: !is_added,
            may_be_absent: is_added,
            has_loaded: false,
            unlisted_since: None,
        }
    }

    pub(crate) fn file(&self) -> Text {
        let text = self.intact.clone().or_else(|| self.machine.read(&self.zone.path()));
        Text::parse(self.zone, &text.expect("only a fault removes the file"))
    }

    pub(crate) fn is_file_broken(&self) -> bool {
        self.intact.is_some()
    }

    /// Edits the file as an operator does, below the line that a write-back has put first.
    pub(crate) fn edit(&mut self, changes: &[(usize, Option<u32>)], serial_step: i32) {
        self.mend_file();
        let (mut text, path) = (self.file(), self.zone.path());
        text.serial = Serial(text.serial.0.wrapping_add_signed(serial_step));
        for &(slot, value) in changes {
            (text.slots[slot], self.claims[slot]) = (value, Claim::OnLoad);
        }
        let first_line =
            self.machine.read(&path).and_then(|it| it.lines().next().map(String::from));
        let mark = first_line.filter(|line| line.starts_with(';'));
        self.machine
            .write(&path, mark.map_or(String::new(), |it| it + "\n") + &text.write(self.zone));
        // A rollback outlasts an edit that gives the very zone which was undone.
        let is_new = serial_step != 0 || changes.iter().any(|(_, value)| value.is_some());
        self.saved = (is_new || self.saved.is_some()).then_some(text.slots);
        self.touch_file();
    }

    /// Removes the file, or cuts it in the middle of a string.
    pub(crate) fn break_file(&mut self, is_cut: bool) {
        self.mend_file();
        let path = self.zone.path();
        self.intact = self.machine.delete(&path);
        if let Some(text) = self.intact.as_ref().filter(|_| is_cut) {
            let end = text.find('"').map_or(0, |quote| quote + 1);
            self.machine.write(&path, text[..end].into());
        }
    }

    pub(crate) fn mend_file(&mut self) {
        if let Some(text) = self.intact.take() {
            self.machine.write(&self.zone.path(), text);
            self.touch_file();
        }
    }

    pub(crate) fn before_update(&mut self, slot: usize, value: Option<u32>) {
        self.possible[slot].push(value);
        // A deletion may restore what the file had before its edit, which is no conflict.
        if value.is_none() && self.claims[slot] == Claim::OnForcedLoad {
            self.claims[slot] = Claim::OnLoad;
            self.allow_file(Claim::OnLoad);
        }
    }

    pub(crate) fn after_update(&mut self, slot: usize, value: Option<u32>) {
        if value.is_some() && self.claims[slot] == Claim::OnLoad {
            (self.claims[slot], self.possible[slot]) = (Claim::OnForcedLoad, vec![value]);
        }
    }

    pub(crate) fn before_rollback(&mut self, target: Slots) {
        self.allow(target);
        (self.claims, self.saved) = ([Claim::OnLoad; SLOTS], None);
    }

    pub(crate) fn before_forced_reload(&mut self) {
        self.allow_file(Claim::OnForcedLoad);
        for (slot, value) in self.file().slots.into_iter().enumerate() {
            self.possible[slot].extend(value.map(Some));
        }
        self.touch_file();
    }

    /// For a zone that is about to start from its file alone.
    pub(crate) fn before_add(&mut self) {
        self.allow(self.file().slots);
        self.may_exist = true;
    }

    pub(crate) fn after_add(&mut self) {
        self.restorable.iter_mut().zip(&self.possible).for_each(|(all, some)| all.extend(some));
        self.possible = self.file().slots.map(|value| vec![value]);
        self.may_be_absent = false;
    }

    pub(crate) fn before_restore(&mut self) {
        self.possible.iter_mut().zip(&self.restorable).for_each(|(all, some)| all.extend(some));
        self.may_exist = true;
    }

    /// A zone that is out of the config for long may be purged, unless its file lacks updates.
    pub(crate) fn while_unlisted(&mut self, now: u64) {
        if now > *self.unlisted_since.get_or_insert(now) + KEEP_REMOVED / 2 {
            self.has_loaded = false;
            self.touch_file();
        }
    }

    /// Checks what a reload that has succeeded, and is not outweighed by a rollback, has left.
    pub(crate) fn after_reload(&mut self, served: Slots, is_forced: bool) -> Result<(), String> {
        let file = self.file().slots;
        let is_overruled = |slot: usize| file[slot].is_some() && served[slot] != file[slot];
        if served[FILE_SLOTS] != file[FILE_SLOTS] || (is_forced && (0..SLOTS).any(is_overruled)) {
            return Err(format!("serves {served:?} after a reload of {file:?}"));
        }
        if let Some(saved) = self.saved.filter(|saved| saved[FILE_SLOTS] != file[FILE_SLOTS]) {
            return Err(format!("has the file {file:?}, where the operator saved {saved:?}"));
        }
        for slot in (0..SLOTS).filter(|&slot| served[slot] == file[slot]) {
            self.claims[slot] = Claim::None;
        }
        self.is_unloaded = false;
        Ok(())
    }

    /// Checks a version that the primary has just begun to serve.
    pub(crate) fn accept(&mut self, served: Slots) -> Result<(), String> {
        if served.iter().zip(&self.possible).any(|(value, possible)| !possible.contains(value)) {
            return Err(format!("serves {served:?}, and may hold only {:?}", self.possible));
        }
        (self.possible, self.restorable) = (served.map(|value| vec![value]), Default::default());
        if self.is_unloaded {
            self.allow_file(Claim::OnLoad);
        }
        Ok(())
    }

    fn touch_file(&mut self) {
        self.is_unloaded = true;
        self.allow_file(Claim::OnLoad);
    }

    fn allow_file(&mut self, claim: Claim) {
        let file = self.file().slots;
        for slot in (0..SLOTS).filter(|&slot| self.claims[slot] == claim) {
            self.possible[slot].push(file[slot]);
        }
    }

    fn allow(&mut self, slots: Slots) {
        self.possible.iter_mut().zip(slots).for_each(|(possible, value)| possible.push(value));
    }
}
