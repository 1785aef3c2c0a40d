//! What goes wrong: crashes, disks, files, the network, clocks and keys.

use store::simulated::Fault;

use crate::environment::{KeyFault, WriteFault};
use crate::server::{Host, SIGNATURE_REFRESH};
use crate::world::{Checked, World};
use crate::zones::Zone;
use crate::{Invariant, PlantedFault};

/// Less than the hour by which signatures are backdated.
pub(crate) const MAX_SKEW: i64 = 1500;

impl World {
    pub(crate) fn inject_or_repair(&mut self) -> Checked {
        let host =
            self.pick(&[Host::Primary, Host::Primary, Host::Signer, Host::Secondary, Host::Leaf]);
        match self.random.u8(..100) {
            0..15 => return self.crash(host),
            15..38 => self.inject_disk_fault(host),
            38..43 => {
                let fault = self.pick(&[WriteFault::BeforeRename, WriteFault::AfterRename]);
                self.record("fault: zone files cannot be written", (host, fault as u8));
                self.server(host).machine.0.lock().write_fault = Some(fault);
            }
            43..50 => {
                let (zone, is_cut) = (self.pick(&Zone::WITH_FILES), self.random.bool());
                self.record(if is_cut { "fault: cut file" } else { "fault: missing file" }, zone);
                self.model(zone).break_file(is_cut);
                return self.reload(zone, false);
            }
            50..57 => {
                self.loss = self.pick(&[0, 10, 50]);
                self.record("fault: message loss", self.loss);
            }
            57..63 => {
                self.record("fault: partition", host);
                self.server(host).is_cut_off = true;
            }
            63..68 => {
                let skew = self.random.i64(-MAX_SKEW..=MAX_SKEW);
                self.record("fault: clock jump", (host, skew));
                self.set_skew(host, skew);
            }
            68..73 => {
                // A ZSK that first turns up when it is active is a hasty rollover, not a return.
                let has_signed = self.observations.slots(Host::Signer, Zone::Signed).is_some();
                let is_missing = has_signed && self.random.bool();
                let fault = if is_missing { KeyFault::MissingZsk } else { KeyFault::DeadToken };
                self.record("fault: dead token or missing key", fault as u8);
                let mut machine = self.server(Host::Signer).machine.0.lock();
                (machine.key_fault, machine.has_new_keys) = (Some(fault), true);
                drop(machine);
                // Few outages would last until signatures expire by chance alone.
                if self.random.u8(..12) == 0 {
                    return self.wait(SIGNATURE_REFRESH + 4000);
                }
            }
            _ => return self.repair(host),
        }
        Ok(())
    }

    /// It strikes a few calls from now, in the middle of whatever the daemon then does.
    fn inject_disk_fault(&mut self, host: Host) {
        let (steps, errors) = (self.random.usize(..12), self.random.usize(1..4));
        let (what, fault) = self.pick(&[
            ("fault: crash in a write", Fault::Stop),
            ("fault: failed writes, syncs or renames", Fault::Errors(errors)),
            ("fault: full disk", Fault::Full),
        ]);
        self.record(what, (host, steps, errors));
        let disk = self.server(host).machine.0.lock().disk.clone();
        if !disk.has_stopped() {
            disk.inject(steps, fault);
        }
    }

    fn set_skew(&mut self, host: Host, skew: i64) {
        let server = self.server(host);
        server.clock_jumps +=
            std::mem::replace(&mut server.machine.0.lock().skew, skew).abs_diff(skew);
    }

    /// Ends the faults of one machine, and starts its daemon if that is down.
    pub(crate) fn repair(&mut self, host: Host) -> Checked {
        self.record("repair", host);
        self.set_skew(host, 0);
        self.server(host).is_cut_off = false;
        let mut machine = self.server(host).machine.0.lock();
        machine.disk.repair();
        machine.has_new_keys |= machine.key_fault == Some(KeyFault::MissingZsk);
        (machine.write_fault, machine.key_fault) = (None, None);
        drop(machine);
        if self.manager(host).is_none() { self.start(host) } else { Ok(()) }
    }

    /// Kills the daemon or cuts the power. Mostly it starts again at once.
    pub(crate) fn crash(&mut self, host: Host) -> Checked {
        let (machine, is_power_cut) = (self.server(host).machine.clone(), self.random.bool());
        self.record(if is_power_cut { "fault: power cut" } else { "fault: kill -9" }, host);
        let disk = machine.0.lock().disk.clone();
        let left = match self.written_disk.take_if(|_| is_power_cut && host == Host::Primary) {
            Some(written) => written,
            None if is_power_cut => disk.after_power_cut(&mut self.random),
            None => disk.after_kill(),
        };
        self.end_daemon(host);
        machine.0.lock().disk = left;
        if self.random.u8(..5) == 0 {
            self.inject_disk_fault(host);
        }
        if self.random.u8(..4) > 0 { self.start(host) } else { Ok(()) }
    }

    pub(crate) fn stop(&mut self, host: Host) {
        self.record("stop", host);
        self.manager(host).iter().for_each(|manager| manager.release_store());
        self.end_daemon(host);
        let mut machine = self.server(host).machine.0.lock();
        machine.disk = machine.disk.after_kill();
    }

    pub(crate) fn start(&mut self, host: Host) -> Checked {
        self.record("start", host);
        let (tuning, disk) = (self.tuning, self.server(host).machine.0.lock().disk.clone());
        let (had_fault, span) = (disk.has_fault(), self.span(host));
        let started = self.server(host).start(tuning);
        drop(span);
        if host == Host::Primary && self.planted == Some(PlantedFault::LyingDisk) {
            self.written_disk = Some(disk.after_kill());
        }
        let what = match started {
            Ok(damage) if damage.is_empty() => return self.after_call(host),
            Ok(damage) => format!("{host:?} finds damage: {}", damage[0]),
            Err(_) if had_fault => {
                self.server(host).machine.0.lock().disk = disk.after_kill();
                return Ok(());
            }
            Err(error) => format!("{host:?} cannot start: {error}"),
        };
        Err(self.violation(Invariant::NothingLost, what))
    }

    fn end_daemon(&mut self, host: Host) {
        self.in_flight.retain(|(of, _)| *of != host);
        self.server(host).manager = None;
        if host != Host::Primary {
            self.validator.withdraw(host);
        }
    }
}
