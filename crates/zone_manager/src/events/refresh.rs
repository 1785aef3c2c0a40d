//! What starts a secondary zone's refresh (its timer, a NOTIFY or an operator), and what follows
//! from the result. [`crate::xfr_in`] has the requests to one primary.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use config::ZoneSettings;
use diagnostic::{Diagnostic, Diagnostics};
use tokio::sync::oneshot;
use transfer::refresh_queue::{
    Attempt, Findings, Outcome, Primaries, RefreshQueue, RoundEnd, Trigger,
};
use transfer::{Intervals, back_off};
use wire::{Name, NameBuf, Serial};
use zone::ZoneRead;

use super::Event;
use super::expire::intervals_of;
use crate::registry::{Registry, SourceProblem};
use crate::{Report, Verdict, ZoneError, ZoneManager, report};

/// Hears the error with which a round ended, if any.
type Waiter = oneshot::Sender<Option<Arc<str>>>;

pub(crate) struct Refreshes {
    pub(crate) queue: RefreshQueue<Secondary>,
    waiters: HashMap<NameBuf, Vec<Waiter>>,
}

#[derive(Clone)]
pub(crate) struct Secondary(pub(crate) Arc<ZoneSettings>);

#[derive(Clone)]
pub(crate) struct RefreshFailure {
    /// How many rounds in a row have failed.
    pub(crate) count: u32,
    pub(crate) error: Arc<str>,
}

/// Whether the primaries' serial has ceased to tell what we hold, so that an AXFR is needed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Resync {
    #[default]
    NotNeeded,
    /// Their serial has gone back. When it reaches ours again, it will stand for other records.
    WhenCaughtUp,
    /// The zone has a new role, or new primaries.
    Now,
}

#[derive(Debug, thiserror::Error)]
pub enum NotifyRefusal {
    #[error("the zone is not a secondary here")]
    NotSecondary,
    #[error("the sender is no primary with the right key, nor in allow-notify")]
    NotAllowed,
}

impl ZoneManager {
    /// Takes a NOTIFY, whose TSIG `key` is verified, and which names `serial` (RFC 1996 §3.10, §4.7).
    pub fn receive_notify(
        &self,
        apex: &Name,
        (address, key): (IpAddr, Option<&Name>),
        serial: Option<Serial>,
    ) -> Result<(), NotifyRefusal> {
        let settings = self.settings(apex).ok_or(NotifyRefusal::NotSecondary)?;
        NotifyRefusal::check(&settings, address, key)?;
        let mut senders =
            settings.primaries.iter().enumerate().filter(|(_, it)| it.is(address, key));
        let primary = senders.next().filter(|_| senders.next().is_none()).map(|(index, _)| index);
        let trigger = Trigger::Notify { primary, is_newer: serial > self.source_serial(apex) };
        self.edit_registry(|registry| registry.begin_refresh(apex, trigger));
        Ok(())
    }

    /// Refreshes `zones`, or every secondary zone. With `force`, by AXFR and whatever the serial.
    pub async fn transfer(&self, mut zones: Vec<NameBuf>, force: bool) -> Report {
        if zones.is_empty() {
            zones = self.zones_with(ZoneSettings::is_secondary);
        }
        let begin = |apex: NameBuf| {
            let (before, (waiter, answer)) = (self.served_digest(&apex), oneshot::channel());
            self.edit_registry(|registry| {
                if registry.begin_refresh(&apex, Trigger::Operator { force }) {
                    registry.refreshes.waiters.entry(apex.clone()).or_default().push(waiter);
                }
            });
            (before, answer, apex)
        };
        let mut report = Report::default();
        for (before, answer, apex) in zones.into_iter().map(begin).collect::<Vec<_>>() {
            let answer =
                answer.await.map(|error| error.map(|error| Diagnostic::error(&*error, "")));
            let held = self.activity(&apex, |zone| Some(zone.held()?.reason.clone()));
            report.push(match (answer, held) {
                (Ok(error), Some(reason)) => {
                    let mut diagnostics = Diagnostics::from(ZoneError::Held(reason)).shown;
                    diagnostics.extend(error);
                    report::Outcome { diagnostics, ..self.outcome(&apex, Verdict::Held) }
                }
                (Ok(Some(error)), None) => report::Outcome::failed(Some(&apex), error),
                (Ok(None), None) if force || self.served_digest(&apex) != before => {
                    self.outcome(&apex, Verdict::Transferred)
                }
                (Ok(None), None) => self.outcome(&apex, Verdict::Unchanged),
                (Err(_), _) => {
                    self.refusal(&apex, "the zone is not a secondary", "it has no `primaries`")
                }
            });
        }
        report
    }

    /// The secondary zones whose refresh is under way, or waits for its turn.
    pub fn refreshing(&self) -> Vec<NameBuf> {
        self.registry.read().refreshes.queue.zones().cloned().collect()
    }

    /// The serial of the last version that the source gave, even if that one is held.
    pub(crate) fn source_serial(&self, apex: &Name) -> Option<Serial> {
        self.activity(apex, |zone| zone.held()?.source_serial).or_else(|| {
            self.stored(apex).ok().filter(|it| it.version.is_some())?.metadata.source_serial
        })
    }

    fn served_digest(&self, apex: &Name) -> Option<u128> {
        self.content(apex).ok().map(|version| version.tally().digest)
    }

    /// Takes the outcome at one primary, which `has_newer` if it has announced or shown that.
    pub(crate) fn finish_attempt(
        &self,
        attempt: Attempt<Secondary>,
        mut outcome: Outcome,
        has_newer: bool,
    ) {
        let (apex, settings) = (attempt.apex().to_owned(), attempt.settings.0.clone());
        let (was_expired, ends) = self.edit_registry(|registry| {
            let primary = &settings.primaries[attempt.primary];
            let is_valid = !registry.refreshes.queue.is_cancelled(&attempt)
                && registry
                    .get(&apex)
                    .is_some_and(|it| it.config.settings.primaries.contains(primary));
            if !is_valid && !matches!(outcome, Outcome::Unreachable(_)) {
                outcome = Outcome::Failed("the zone has got other primaries".into());
            }
            let was_expired = match outcome {
                // Another primary may have given us longer (RFC 7314 §4).
                Outcome::Current(it) => self.postpone_expiry(registry, &apex, it.expire, true),
                Outcome::Fetched(it) => self.postpone_expiry(registry, &apex, it.expire, false),
                Outcome::Missed(ref error) | Outcome::NotStored(ref error) => {
                    registry.mark_stale_unless_held(&apex, error);
                    false
                }
                Outcome::Unreachable(ref error) if is_valid && has_newer => {
                    registry.mark_stale_unless_held(&apex, error);
                    false
                }
                _ => false,
            };
            let ends = registry.refreshes.queue.finish(attempt, &outcome);
            let conclude = |end| self.end_round(registry, end);
            (was_expired, ends.into_iter().map(conclude).collect::<Vec<_>>())
        });
        if was_expired {
            self.publish([&*apex]);
            self.edit_registry(|registry| registry.notifies.announce(&apex, &settings, true));
        }
        for (waiters, error) in ends {
            waiters.into_iter().for_each(|waiter| _ = waiter.send(error.clone()));
        }
    }

    /// Records the result and sets the next refresh. Gives those who wait for it, and the error.
    fn end_round(&self, registry: &mut Registry, end: RoundEnd) -> (Vec<Waiter>, Option<Arc<str>>) {
        let RoundEnd { apex, findings, is_awaited } = end;
        let Findings { intervals, error, has_missed, is_ahead, is_our_fault } = findings;
        if let Some(error) = error.as_ref().filter(|_| is_ahead || has_missed) {
            registry.mark_stale_unless_held(&apex, error);
        }
        let failures = registry.update(&apex, |zone| {
            let count = zone.refresh_failure.take().map_or(0, |failure| failure.count) + 1;
            zone.refresh_failure =
                error.clone().map(|error| Box::new(RefreshFailure { count, error }));
            if is_ahead && zone.resync == Resync::NotNeeded {
                zone.resync = Resync::WhenCaughtUp;
            }
            zone.problem.take_if(|it| error.is_none() && matches!(**it, SourceProblem::Stale(_)));
            count
        });
        let pause = match intervals.filter(|_| error.is_none()) {
            Some(intervals) => intervals.until_refresh(&mut registry.jitter),
            None => {
                let stored = || intervals_of(&self.store.get(&apex)?.version?);
                let known = registry.get(&apex).filter(|_| !is_our_fault).and_then(|zone| {
                    Some(bounded(intervals.or_else(stored)?, &zone.config.settings))
                });
                back_off(known, failures.unwrap_or(1), &mut registry.jitter)
            }
        };
        if !registry.refreshes.queue.contains(&apex) {
            registry.schedule(&apex, Event::Refresh, self.steady_time().saturating_add(pause));
        }
        let waiters = is_awaited.then(|| registry.refreshes.waiters.remove(&apex));
        (waiters.flatten().unwrap_or_default(), error)
    }

    /// The outcome of a verb that leaves the zone as it is served now.
    pub(crate) fn outcome(&self, apex: &Name, verdict: Verdict) -> report::Outcome {
        let serial = self.served(apex).and_then(|version| version.serial());
        report::Outcome { serial, ..report::Outcome::new(apex, verdict) }
    }

    /// The outcome of a verb that does not apply to the zone.
    pub(crate) fn refusal(&self, apex: &Name, what: &str, advice: &str) -> report::Outcome {
        let error =
            self.settings(apex).map_or(ZoneError::Unknown, |_| ZoneError::refused(what, advice));
        report::Outcome::failed(Some(apex), error)
    }
}

impl Registry {
    /// Starts a round whatever the back-off, and tells whether the zone is a secondary.
    pub(crate) fn begin_refresh(&mut self, apex: &Name, trigger: Trigger) -> bool {
        let settings = self.get(apex).map(|zone| zone.config.settings.clone());
        let Some(settings) = settings.filter(|it| it.is_secondary()) else { return false };
        self.set_timer(apex, Event::Refresh, None);
        self.refreshes.queue.begin(apex, Secondary(settings), trigger);
        true
    }

    /// For a zone that is no secondary.
    pub(crate) fn stop_refreshing(&mut self, apex: &Name) {
        self.refreshes.queue.cancel(apex);
        self.refreshes.waiters.remove(apex);
        if self.get(apex).is_some_and(|zone| zone.activity().is_some()) {
            [Event::Refresh, Event::Expire]
                .into_iter()
                .for_each(|it| self.set_timer(apex, it, None));
            self.update(apex, |zone| {
                (zone.is_expired, zone.resync, zone.refresh_failure) = Default::default();
            });
        }
    }

    fn mark_stale_unless_held(&mut self, apex: &Name, reason: &str) {
        self.update(apex, |zone| {
            if zone.held().is_none() {
                zone.problem = Some(Arc::new(SourceProblem::Stale(reason.into())));
            }
        });
    }
}

impl Refreshes {
    pub(crate) fn new(max_attempts: usize) -> Self {
        Self { queue: RefreshQueue::new(max_attempts), waiters: HashMap::new() }
    }
}

impl Resync {
    pub(crate) fn reason(self) -> Option<&'static str> {
        (self == Self::Now)
            .then_some("its content is not from its primaries, and no AXFR has come yet")
    }
}

impl NotifyRefusal {
    pub fn check(settings: &ZoneSettings, address: IpAddr, key: Option<&Name>) -> Result<(), Self> {
        match settings.is_secondary() {
            true if settings.allows_notify(address, key) => Ok(()),
            true => Err(Self::NotAllowed),
            false => Err(Self::NotSecondary),
        }
    }
}

impl Primaries for Secondary {
    fn address(&self, index: usize) -> Option<SocketAddr> {
        self.0.primaries.get(index).map(|peer| peer.address)
    }

    fn count(&self) -> usize {
        self.0.primaries.len()
    }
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
