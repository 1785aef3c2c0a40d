//! What goes wrong at the signer. The secondaries lag in `spread`, and the parent in its own file.

use std::sync::Arc;

use store::simulated;
use store::{Store, Tuning};
use zone_manager::ZoneManager;

use super::{DAY, HOUR, Rollovers};
use crate::Invariant;
use crate::environment::{KeyFault, WriteFault};
use crate::world::Checked;

const LONGEST_OUTAGE: u64 = 10 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Fault {
    Down,
    DeadToken,
    Disk,
    KeyFolder,
    Command,
    /// With the skew that the clock goes back to.
    ClockAhead(i64),
}

impl Rollovers {
    pub(super) fn inject_fault(&mut self) -> Checked {
        let longest = self.pick(&[HOUR, DAY, LONGEST_OUTAGE]);
        let (end, roll) = (self.now + self.random.u64(1..longest), self.random.u8(..100));
        let (what, fault) = match roll {
            0..15 => return self.crash(),
            15..25 => {
                self.parent.is_down_until = end;
                self.record("fault: the parent does not answer", end);
                return Ok(());
            }
            _ if self.fault.is_some() => return Ok(()),
            25..35 => {
                let skew = -self.pick(&[0, 0, 5, 2000, 7200, 10 * DAY as i64]);
                self.record("fault: the clock is set, for good", skew);
                return self.set_clock(skew);
            }
            35..45 => {
                let jump = self.pick(&[600, 30 * DAY as i64, 4000 * DAY as i64]);
                let skew = self.machine.0.lock().skew;
                // After a day the signer would believe it.
                self.fault = Some((Fault::ClockAhead(skew), end.min(self.now + 20 * HOUR)));
                self.record("fault: the clock jumps ahead, and comes back", jump);
                return self.set_clock(skew + jump);
            }
            45..58 => ("fault: the signer is down", Fault::Down),
            58..68 => ("fault: dead token", Fault::DeadToken),
            68..85 => ("fault: crash in a write, failed writes or a full disk", Fault::Disk),
            85..93 => ("fault: key files and the key log cannot be written", Fault::KeyFolder),
            _ => ("fault: ds-command fails", Fault::Command),
        };
        self.record(what, end);
        self.fault = Some((fault, end));
        let disk_fault = self.pick(&[
            simulated::Fault::Stop,
            simulated::Fault::Errors(2),
            simulated::Fault::Full,
        ]);
        let mut machine = self.machine.0.lock();
        match fault {
            Fault::Disk => machine.disk.inject(self.random.usize(..8), disk_fault),
            Fault::DeadToken => machine.key_fault = Some(KeyFault::DeadToken),
            Fault::KeyFolder => machine.write_fault = Some(WriteFault::BeforeRename),
            Fault::Command => machine.is_command_failing = true,
            Fault::Down | Fault::ClockAhead(_) => {}
        }
        drop(machine);
        // A fault matters most in the middle of a step.
        match fault {
            Fault::Down => self.crash(),
            _ => self.operate(),
        }
    }

    pub(super) fn end_fault_if_due(&mut self) -> Checked {
        let Some((fault, _)) = self.fault.take_if(|it| it.1 <= self.now) else { return Ok(()) };
        self.record("repair", fault);
        let mut machine = self.machine.0.lock();
        machine.disk.repair();
        (machine.key_fault, machine.write_fault, machine.is_command_failing) = (None, None, false);
        drop(machine);
        match fault {
            Fault::ClockAhead(skew) => self.set_clock(skew),
            _ if self.manager.is_none() => self.start(),
            _ => Ok(()),
        }
    }

    /// A jump that the signer has no second to notice is like one while it is down: it cannot be
    /// told from downtime.
    pub(super) fn set_clock(&mut self, skew: i64) -> Checked {
        self.machine.0.lock().skew = skew;
        self.wait(2)
    }

    pub(super) fn crash(&mut self) -> Checked {
        let is_power_cut = self.random.bool();
        self.record(if is_power_cut { "fault: power cut" } else { "fault: kill -9" }, ());
        let disk = self.machine.0.lock().disk.clone();
        let left =
            if is_power_cut { disk.after_power_cut(&mut self.random) } else { disk.after_kill() };
        self.manager = None;
        self.machine.0.lock().disk = left;
        // A signer that starts under a clock which is far ahead has no other time to go by.
        if let Some((Fault::ClockAhead(skew), _)) =
            self.fault.take_if(|it| matches!(it.0, Fault::ClockAhead(_)))
        {
            self.machine.0.lock().skew = skew;
        }
        if matches!(self.fault, Some((Fault::Down, _))) { self.spread() } else { self.start() }
    }

    pub(super) fn start(&mut self) -> Checked {
        self.record("start", ());
        let _span = tracing::info_span!(parent: None, "at", time = self.now).entered();
        let disk = self.machine.boot();
        let open = || {
            let (store, _) = Store::open(Arc::new(disk), Tuning::default())?;
            ZoneManager::open(self.config(), store, self.machine.environment())
        };
        let manager = open().map_err(|error| self.violation(Invariant::NothingLost, error))?;
        self.manager.insert(manager).start();
        self.spread()
    }
}
