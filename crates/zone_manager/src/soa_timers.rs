//! A secondary zone's refresh and expire times, from its SOA and from what is stored.

use std::path::Path;
use std::time::Duration;

use config::ZoneSettings;
use snapshot::ZoneVersion;
use store::Timers;
use transfer::Intervals;
use wire::Soa;
use wire::ZoneName;
use zone::ZoneRead;

use crate::manager::ZoneManager;
use crate::registry::event::Event;

impl ZoneManager {
    /// For a secondary that starts from its file, which is as old as its last modification.
    pub(crate) fn start_timers_from_file(
        &self,
        apex: &ZoneName,
        path: &Path,
        version: &ZoneVersion,
    ) -> Timers {
        let now = self.unix_time();
        let modified = self.environment.files.info(path).map_or(now, |it| it.modified.min(now));
        let timers = unconfirmed_timers(version, modified);
        self.edit_registry(|registry| {
            registry.update(apex, |zone| zone.is_expired = timers.expires_at <= now);
            let due = self.steady_time_at(timers.expires_at.cast_signed());
            registry.set_timer(apex, Event::Expire, Some(due));
        });
        timers
    }

    /// The steady times of the next refresh and of the expiry, by the timers that were stored.
    pub(crate) fn resume_timers(
        &self,
        apex: &ZoneName,
        version: &ZoneVersion,
        settings: &ZoneSettings,
        stored: Option<Timers>,
    ) -> (u32, u32) {
        let timers = stored.unwrap_or_else(|| {
            let timers = unconfirmed_timers(version, self.unix_time());
            self.store.set_timers(apex, timers);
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

/// For content from `time` that no primary has confirmed, so that one is asked at once.
fn unconfirmed_timers(version: &ZoneVersion, time: u64) -> Timers {
    let expire = intervals_of(version).map_or(0, |intervals| intervals.expire);
    Timers { refreshed_at: 0, expires_at: time + 1 + u64::from(expire) }
}

pub(crate) fn intervals_of(version: &ZoneVersion) -> Option<Intervals> {
    Some(Intervals::of(&Soa::parse(&version.soa()?.rdata)?, None))
}

/// Applies `min-refresh` and its like.
pub(crate) fn bounded(intervals: Intervals, settings: &ZoneSettings) -> Intervals {
    let seconds = |time: Duration| u32::try_from(time.as_secs()).unwrap_or(u32::MAX);
    let within = |value: u32, min: Option<Duration>, max: Option<Duration>| {
        value.min(max.map_or(u32::MAX, seconds)).max(min.map_or(0, seconds)).max(1)
    };
    Intervals {
        refresh: within(intervals.refresh, settings.min_refresh, settings.max_refresh),
        retry: within(intervals.retry, settings.min_retry, settings.max_retry),
        ..intervals
    }
}
