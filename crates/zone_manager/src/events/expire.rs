//! When a secondary zone expires (RFC 1034 §4.3.5, RFC 7314). The time that the daemon was stopped
//! counts.

use store::Timers;
use wire::Soa;
use wire::ZoneName;
use zone::ZoneRead;

use crate::manager::ZoneManager;
use crate::registry::Registry;
use crate::registry::event::Event;

impl ZoneManager {
    /// How many seconds our copy of a zone has left, as the EXPIRE option says (RFC 7314 §3).
    pub fn lifetime(&self, apex: &ZoneName) -> Option<u32> {
        match self.activity(apex, |zone| zone.due(Event::Expire)) {
            // Both clocks round, and a copy that outlived ours could keep ours alive in turn.
            Some(due) => Some(due.saturating_sub(self.steady_time() + 2)),
            None => Some(Soa::parse(&self.served(apex)?.soa()?.rdata)?.expire),
        }
    }

    pub(super) fn stop_serving_expired(&self, zones: &[ZoneName]) {
        self.publish(zones.iter());
        for zone in zones {
            tracing::error!(%zone, "the zone has expired, and answers SERVFAIL");
        }
    }

    /// Gives the zone `seconds` more from now, and tells whether it had expired.
    pub(super) fn postpone_expiry(
        &self,
        registry: &mut Registry,
        apex: &ZoneName,
        seconds: u32,
        keeps_longer: bool,
    ) -> bool {
        let old =
            registry.update(apex, |it| (it.due(Event::Expire), std::mem::take(&mut it.is_expired)));
        let (old_due, was_expired) = old.unwrap_or_default();
        // The clock is rounded down, and a zone must not expire early.
        let due = (self.steady_time() + 1).saturating_add(seconds);
        let due = due.max(old_due.filter(|_| keeps_longer).unwrap_or(0));
        registry.set_timer(apex, Event::Expire, Some(due));
        let timers = Timers { refreshed_at: self.unix_time(), expires_at: self.unix_time_at(due) };
        self.store.set_timers(apex, timers);
        was_expired
    }
}
