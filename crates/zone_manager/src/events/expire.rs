//! When a secondary zone expires (RFC 1034 §4.3.5, RFC 7314). The time that the daemon was stopped
//! counts.

use config::ZoneSettings;
use dnssec::Time;
use snapshot::ZoneVersion;
use store::Timers;
use transfer::Intervals;
use wire::{Name, NameBuf, Soa};
use zone::ZoneRead;

use super::Event;
use super::refresh::bounded;
use crate::ZoneManager;
use crate::metadata::NO_TIMERS;
use crate::registry::Registry;

impl ZoneManager {
    /// How many seconds our copy of a zone has left, as the EXPIRE option says (RFC 7314 §3).
    pub fn lifetime(&self, apex: &Name) -> Option<u32> {
        match self.activity(apex, |zone| zone.due(Event::Expire)) {
            // Both clocks round, and a copy that outlived ours could keep ours alive in turn.
            Some(due) => Some(due.saturating_sub(self.steady_time() + 2)),
            None => Some(Soa::parse(&self.served(apex)?.soa()?.rdata)?.expire),
        }
    }

    pub(super) fn stop_serving_expired(&self, zones: &[NameBuf]) {
        self.publish(zones.iter().map(|apex| &**apex));
        for zone in zones {
            tracing::error!(%zone, "the zone has expired, and answers SERVFAIL");
        }
    }

    /// Gives the zone `seconds` more from now, and tells whether it had expired.
    pub(super) fn postpone_expiry(
        &self,
        registry: &mut Registry,
        apex: &Name,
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

    /// For content that no primary has vouched for, so that one is asked at once.
    pub(crate) fn timers_of_unknown_age(&self, version: &ZoneVersion) -> Timers {
        let expire = intervals_of(version).map_or(0, |intervals| intervals.expire);
        Timers { refreshed_at: 0, expires_at: self.unix_time() + 1 + u64::from(expire) }
    }

    /// The steady times of the next refresh and of the expiry, by the timers that were stored.
    pub(super) fn resume_timers(
        &self,
        version: &ZoneVersion,
        settings: &ZoneSettings,
        stored: Option<Timers>,
    ) -> (u32, u32) {
        let timers = stored.unwrap_or_else(|| {
            let timers = self.timers_of_unknown_age(version);
            self.store.set_timers(version.apex(), timers);
            timers
        });
        let intervals = intervals_of(version).map(|intervals| bounded(intervals, settings));
        let (refresh, expire) =
            intervals.map_or((0, 0), |it| (it.refresh.min(it.expire / 2), it.expire));
        // A wall clock that was set back gives no more than the whole interval.
        let steady = |time: u64, most: u32| {
            let wait = time.saturating_sub(self.unix_time()).min(most.into());
            self.steady_time().saturating_add(wait as u32)
        };
        (
            steady(timers.refreshed_at + u64::from(refresh), refresh),
            steady(timers.expires_at, expire),
        )
    }
}

pub(crate) fn has_expired_at_start(
    entry: &store::Entry,
    settings: &ZoneSettings,
    now: Time,
) -> bool {
    let has_passed =
        |timers: Timers| timers != NO_TIMERS && timers.expires_at.cast_signed() <= now.0;
    settings.is_secondary() && entry.version.is_some() && entry.timers.is_some_and(has_passed)
}

pub(super) fn intervals_of(version: &ZoneVersion) -> Option<Intervals> {
    Some(Intervals::of(&Soa::parse(&version.soa()?.rdata)?, None))
}
