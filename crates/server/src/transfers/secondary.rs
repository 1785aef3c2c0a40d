//! Drives the refresh schedule: enrols zones, heeds NOTIFY, starts attempts and expires zones.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, Semaphore, oneshot};
use transfer::schedule::{Holding, Primaries, Report, Schedule, Urge};
use transfer::{Frames, Intervals, serial_in};
use wire::{Name, NameBuf, Rcode, Section, Soa};
use zone::ZoneRead;

use super::{Engine, Transfers};
use crate::request::{Denial, Request};
use crate::zones::{Timers, unix_time};
use config::{Peer, ZoneSettings};

/// A NOTIFY may have come while the daemon was stopped. So every zone is checked soon after a
/// start, once those that are overdue have had these seconds, at this many zones a second.
const CATCH_UP_DELAY: u32 = 15;
const CATCH_UP_RATE: u32 = 500;
/// Small transfers that wait for the disk together. The more there are, the fewer syncs they take.
const MAX_SMALL_COMMITS: usize = 256;

/// Hears the error with which a round ended, if any.
type Waiter = oneshot::Sender<Option<Arc<str>>>;

pub(super) struct Secondary {
    schedule: Mutex<Schedule<Plan>>,
    waiters: Mutex<HashMap<NameBuf, Vec<Waiter>>>,
    alarm: Notify,
    pub(super) small_commits: Semaphore,
}

#[derive(Clone)]
pub(super) struct Plan(pub(super) Arc<ZoneSettings>);

/// How a secondary zone stands with its primaries. Times are seconds since 1970.
#[derive(Debug, Serialize)]
pub struct Status {
    /// Absent while the zone is being refreshed, or waits for its turn.
    pub next_refresh_at: Option<u64>,
    /// How many refreshes in a row have failed, and why the last one did.
    pub refresh_failures: u32,
    pub refresh_error: Option<String>,
}

impl Secondary {
    pub(super) fn new(max_attempts: usize) -> Self {
        Self {
            schedule: Mutex::new(Schedule::new(max_attempts, fastrand::u64(..))),
            waiters: Mutex::default(),
            alarm: Notify::new(),
            small_commits: Semaphore::new(MAX_SMALL_COMMITS),
        }
    }

    /// How many zones are being refreshed, and how many failed to be.
    pub(super) fn load(&self) -> (usize, usize) {
        self.schedule.lock().load()
    }
}

impl Transfers {
    /// Absent unless the zone is a secondary.
    pub fn status(&self, apex: &Name) -> Option<Status> {
        let standing = self.0.secondary.schedule.lock().standing(apex)?;
        Some(Status {
            next_refresh_at: standing.refresh_at.map(|time| self.0.clock.to_unix(time)),
            refresh_failures: standing.failures,
            refresh_error: standing.error.as_deref().map(str::to_owned),
        })
    }
}

impl Engine {
    /// Changes the schedule, and then does all that it asks for.
    pub(super) fn with_schedule<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Schedule<Plan>) -> T,
    ) -> T {
        let mut schedule = self.secondary.schedule.lock();
        let due = schedule.next_due();
        let result = change(&mut schedule);
        while let Some(attempt) = schedule.start(self.clock.now()) {
            self.runtime.spawn(self.clone().attempt(attempt));
        }
        // Under the lock, so that an expiry cannot overtake the refresh that ends it.
        while let Some(report) = schedule.report() {
            self.act_on(report);
        }
        if schedule.next_due() != due {
            self.secondary.alarm.notify_one();
        }
        result
    }

    pub(super) async fn run_refresh_timers(self: Arc<Self>) {
        loop {
            self.with_schedule(|_| ());
            let due = self.secondary.schedule.lock().next_due();
            self.clock.sleep(due, &self.secondary.alarm).await;
        }
    }

    pub(super) fn enrol_all(self: &Arc<Self>) {
        for (index, (apex, settings, timers)) in (0..).zip(self.zones.secondaries()) {
            let latest = self.clock.now() + CATCH_UP_DELAY + index / CATCH_UP_RATE;
            let holding = (self.holding(&apex, &settings, timers))
                .map(|holding| Holding { refresh_at: holding.refresh_at.min(latest), ..holding });
            self.with_schedule(|schedule| schedule.insert(&apex, Plan(settings), holding));
        }
    }

    /// Brings the schedule into line with what a zone is now, if it still is one.
    pub(super) fn enrol(self: &Arc<Self>, apex: &Name) {
        match self.zones.settings(apex).filter(|settings| settings.is_secondary()) {
            Some(settings) => {
                let holding = (self.holding(apex, &settings, self.zones.timers(apex)))
                    .map(|holding| Holding { refresh_at: 0, ..holding });
                self.with_schedule(|schedule| schedule.insert(apex, Plan(settings), holding));
            }
            None => self.with_schedule(|schedule| schedule.remove(apex)),
        }
    }

    /// Answers a NOTIFY (RFC 1996 §3.10, §4.7).
    pub(crate) fn heed(self: &Arc<Self>, request: &Request<'_>) -> Result<Frames, Denial> {
        let settings = request.zone_settings(&self.zones)?;
        if !settings.is_secondary() {
            return Err(Denial::new(Rcode::NOTAUTH, "the zone is not a secondary here"));
        }
        let (address, key) = (request.origin.address, request.key);
        let is_sender = |peer: &Peer| {
            peer.address.ip() == address && peer.key.as_deref().is_none_or(|name| Some(name) == key)
        };
        let mut senders = (settings.primaries.iter().enumerate()).filter(|(_, p)| is_sender(p));
        let (primary, is_ambiguous) =
            (senders.next().map(|(index, _)| index), senders.next().is_some());
        if !settings.allow_notify.verdict(address, key).unwrap_or(primary.is_some()) {
            return Err(Denial::prohibited(
                "the sender is no primary with the right key, nor in allow-notify",
            ));
        }
        let serial = serial_in(&request.message, Section::Answer);
        let is_newer = serial > self.zones.source_serial(request.apex);
        self.urge(
            request.apex,
            Urge::Notify { primary: primary.filter(|_| !is_ambiguous), is_newer },
        );
        tracing::debug!(zone = %request.apex, client = %address, "NOTIFY received");
        self.counters.notifies_accepted.raise();
        Ok(request.envelope.clone().authoritative().bare(Rcode::NOERROR, None))
    }

    /// Refreshes a zone for an operator. The answer is dropped if the zone is no secondary.
    pub(super) fn refresh(
        self: &Arc<Self>,
        apex: &Name,
        force: bool,
    ) -> oneshot::Receiver<Option<Arc<str>>> {
        let (waiter, answer) = oneshot::channel();
        self.enrol_if_missing(apex);
        self.with_schedule(|schedule| {
            if schedule.urge(apex, Urge::Operator { force }) {
                self.secondary.waiters.lock().entry(apex.into()).or_default().push(waiter);
            }
        });
        answer
    }

    /// How many seconds our copy of a zone has left, as the EXPIRE option says (RFC 7314 §3).
    pub(crate) fn lifetime(&self, apex: &Name) -> Option<u32> {
        let standing = self.secondary.schedule.lock().standing(apex);
        match standing.and_then(|standing| standing.expire_at) {
            // Both clocks round, and a copy that outlived ours could keep ours alive in turn.
            Some(time) => Some(time.saturating_sub(self.clock.now() + 2)),
            None => Some(Soa::parse(&self.zones.version(apex)?.soa()?.rdata)?.expire),
        }
    }

    fn urge(self: &Arc<Self>, apex: &Name, urge: Urge) {
        self.enrol_if_missing(apex);
        self.with_schedule(|schedule| schedule.urge(apex, urge));
    }

    /// A request can be quicker than the event that announces a new zone.
    fn enrol_if_missing(self: &Arc<Self>, apex: &Name) {
        let is_missing = self.secondary.schedule.lock().standing(apex).is_none();
        if is_missing {
            self.enrol(apex);
        }
    }

    /// The timers of the version that is served, with the time since they were stored counted.
    fn holding(
        &self,
        apex: &Name,
        settings: &ZoneSettings,
        timers: Option<Timers>,
    ) -> Option<Holding> {
        let soa = self.zones.version(apex)?.soa()?;
        let intervals = bounded(Intervals::of(&Soa::parse(&soa.rdata)?, None), settings);
        let (now, unix_now) = (self.clock.now(), unix_time());
        let timers = timers.unwrap_or_else(|| {
            let expires_at = unix_now + u64::from(intervals.expire);
            let timers = Timers { refreshed_at: 0, expires_at };
            self.zones.set_timers(apex, timers);
            timers
        });
        // A wall clock that was set back gives no more than the whole interval.
        let steady = |time: u64, most: u32| {
            now.saturating_add(time.saturating_sub(unix_now).min(most.into()) as u32)
        };
        let refresh = intervals.refresh.min(intervals.expire / 2);
        Some(Holding {
            intervals,
            refresh_at: steady(timers.refreshed_at + u64::from(refresh), refresh),
            expire_at: steady(timers.expires_at, intervals.expire),
        })
    }

    fn act_on(&self, report: Report) {
        match report {
            Report::Renewed { apex, expire_at } => {
                let expires_at = self.clock.to_unix(expire_at);
                self.zones.set_timers(&apex, Timers { refreshed_at: unix_time(), expires_at });
                self.zones.set_expired(&apex, false);
            }
            Report::Expired(apex) => {
                tracing::error!(zone = %apex, "the zone has expired, and answers SERVFAIL");
                self.zones.set_expired(&apex, true);
            }
            Report::Ended { apex, error } => {
                for waiter in self.secondary.waiters.lock().remove(&apex).unwrap_or_default() {
                    waiter.send(error.clone()).ok();
                }
            }
        }
    }
}

/// Applies `min-refresh` and its like.
pub(super) fn bounded(intervals: Intervals, settings: &ZoneSettings) -> Intervals {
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

impl Primaries for Plan {
    fn address(&self, index: usize) -> Option<SocketAddr> {
        self.0.primaries.get(index).map(|peer| peer.address)
    }

    fn count(&self) -> usize {
        self.0.primaries.len()
    }
}
