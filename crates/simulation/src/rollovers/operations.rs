//! What the operator does.

use std::fmt::Debug;
use std::hash::Hash;

use dnssec::Role;
use zone_manager::{Report, ZoneManager};

use super::{DAY, HOUR, Rollovers, apex};
use crate::PlantedFault;
use crate::world::Checked;
use crate::zones::Zone;

impl Rollovers {
    pub(super) fn operate(&mut self) -> Checked {
        match self.random.u8(..100) {
            0..40 => {
                let what = self.policy.change(&mut self.random);
                self.record(what, self.policy);
                self.apply_config()
            }
            40..72 => self.order_rollover(false),
            72..78 if self.secondaries.iter().all(|it| it.lags_until <= self.now) => {
                self.order_rollover(true)
            }
            78..80 => self.verb("unsign", (), |it| it.unsign(apex(), false)).map(drop),
            80..87 => self.verb("resign", (), |it| it.resign(apex(), false)).map(drop),
            _ => {
                self.write_zone();
                self.verb("edit", (), |it| it.reload(&[], false)).map(drop)
            }
        }
    }

    pub(super) fn write_zone(&mut self) {
        let [usual, odd] = [&[60, HOUR, DAY][..], &[60, HOUR, 7 * DAY]].map(|ttls| self.pick(ttls));
        let text = format!(
            "$TTL {usual}\n@ SOA ns hostmaster 1 600 120 9999999 {usual}\n@ NS ns.example.\n@ {odd} TXT {}\n",
            self.now
        );
        self.machine.write(&Zone::Signed.path(), text);
    }

    pub(super) fn config(&self) -> std::sync::Arc<config::Config> {
        self.policy.config(&self.parent, self.planted != Some(PlantedFault::UnwatchedSecondaries))
    }

    pub(super) fn apply_config(&mut self) -> Checked {
        let config = self.config();
        self.verb("reconfig", (), |it| it.reconfigure(config)).map(drop)
    }

    /// Tells whether the daemon has done it.
    pub(super) fn verb(
        &mut self,
        what: &'static str,
        detail: impl Debug + Hash,
        call: impl FnOnce(&ZoneManager) -> Report,
    ) -> Checked<bool> {
        let Some(manager) = self.manager.clone() else { return Ok(false) };
        self.record(what, detail);
        let is_done = tracing::info_span!(parent: None, "at", time = self.now)
            .in_scope(|| call(&manager).is_ok());
        self.spread().map(|()| is_done)
    }

    fn order_rollover(&mut self, is_emergency: bool) -> Checked {
        let status = self.manager.as_ref().and_then(|it| it.zone_status(apex()).ok()?.keys);
        let keys = status.map(|it| it.keys).unwrap_or_default();
        let Some(role) = self.random.choice(&keys).map(|key| key.role) else { return Ok(()) };
        let what = match role {
            _ if is_emergency => "rollover --emergency",
            Role::Zsk => "rollover zsk",
            Role::Ksk => "rollover ksk",
            Role::Csk => "rollover csk",
        };
        let known = self.ordered.len();
        let may_be_stored =
            is_emergency && matches!(self.fault, Some((super::faults::Fault::Disk, _)));
        self.ordered
            .extend(keys.iter().filter(|key| key.role == role).map(|key| (key.tag, is_emergency)));
        if !self.verb(what, role as u8, |it| it.rollover(apex(), role, is_emergency))? {
            let failed = self.ordered.drain(known..).map(|it| it.0);
            self.possibly_compromised.extend(failed.filter(|_| may_be_stored));
        }
        Ok(())
    }
}
