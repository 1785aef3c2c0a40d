//! The end of a run: the faults stop, and every rollover must end.

use dnssec::{Dnskey, Role};
use kasp::Action;
use wire::Rtype;
use zone::ZoneRead;

use super::parent::DsSet;
use super::policy::Keys;
use super::{DAY, Rollovers, apex};
use crate::Invariant;
use crate::world::Checked;

/// The slowest parent's last change, and then some rollovers in turn at the longest TTLs.
const DEADLINE: u64 = 150 * DAY;

impl Rollovers {
    pub(super) fn recover(&mut self) -> Checked {
        self.record("the faults stop", ());
        self.has_faults = false;
        self.wait(self.fault.map_or(0, |(_, end)| end - self.now))?;
        (self.policy.zsk_days, self.policy.ksk_days) = (0, 0);
        if self.policy.keys == Keys::Dates {
            self.policy.keys = Keys::Split;
        }
        self.apply_config()?;
        self.wait(2 * DAY)?;
        self.verb("reload", (), |it| it.reload(&[], false))?;
        // This ends an `unsign`.
        self.verb("resign", (), |it| it.resign(apex(), false))?;
        let deadline = self.now + DEADLINE;
        while let Some(what) = self.unfinished() {
            if self.now > deadline {
                return Err(self.violation(Invariant::RolloversEnd, what));
            }
            self.wait(2 * DAY)?;
        }
        self.count_steps()
    }

    fn unfinished(&self) -> Option<String> {
        let manager = self.manager.as_ref().expect("no fault stops the daemon");
        let Ok(status) = manager.zone_status(apex()) else {
            return Some("the zone is gone".into());
        };
        let Some(node) = manager.served(apex()).and_then(|it| it.node(apex())) else {
            return Some(format!("nothing is served: {status:?}"));
        };
        let dnskeys = Dnskey::all_at(node.view());
        let mut roles =
            Vec::from_iter(status.keys.iter().flat_map(|it| &it.keys).map(|key| key.role));
        roles.sort_by_key(|&role| role as u8);
        let wanted: &[Role] = match self.policy.keys {
            Keys::Csk => &[Role::Csk],
            Keys::Split => &[Role::Ksk, Role::Zsk],
            Keys::None | Keys::Dates => &[],
        };
        let is_right = |key: &Dnskey| {
            key.algorithm().0 == self.policy.algorithm
                && self.ordered.iter().all(|it| it.0 != key.tag())
        };
        let ds = DsSet::from_iter(
            dnskeys.iter().filter(|key| key.flags() == 257).map(|key| key.ds(apex())),
        );
        let is_done = (roles == wanted
            && dnskeys.len() == wanted.len()
            && dnskeys.iter().all(is_right))
            && (wanted.is_empty()
                || node.view().has(Rtype::NSEC) == (self.policy.denial == "nsec"))
            && self.parent.servers.iter().all(|(set, changes)| *set == ds && changes.is_empty())
            && status.problem.is_none()
            && status
                .keys
                .as_ref()
                .is_none_or(|it| it.next_key_step.is_none() && it.waits_for.is_empty());
        (!is_done).then(|| {
            let (policy, ordered, parent) = (&self.policy, &self.ordered, self.parent.tags());
            format!("under {policy:?}, with the orders {ordered:?} and the DS {parent:?}, the zone stays at {status:?}")
        })
    }

    /// The log's numbers have no gap, whatever has crashed or could not be written.
    fn count_steps(&mut self) -> Checked {
        let log = std::mem::take(&mut self.machine.0.lock().key_log);
        if let Some((missing, _)) =
            (1..).zip(log.keys()).find(|(expected, found)| expected != *found)
        {
            return Err(
                self.violation(Invariant::NothingLost, format!("the key log lacks step {missing}"))
            );
        }
        for action in log.into_values() {
            let what = match action {
                Action::Publish => "step: a key is published",
                Action::Remove => "step: a key is removed",
                Action::RequestDs => "step: a DS is asked for",
                Action::Denial => "step: the denial changes",
                Action::Unsign => "step: the zone goes insecure",
                _ => continue,
            };
            self.record(what, ());
        }
        Ok(())
    }
}
