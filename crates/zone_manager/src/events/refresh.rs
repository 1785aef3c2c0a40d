//! What starts a secondary zone's refresh (its timer, a NOTIFY or an operator), and what follows
//! from the result. `xfr_in` has the requests to one primary.

use std::net::IpAddr;
use std::sync::Arc;

use config::ZoneSettings;
use diagnostic::{Diagnostic, Diagnostics};
use tokio::sync::oneshot;
use transfer::back_off;
use transfer::refresh_queue::{Attempt, Findings, Outcome, RoundEnd, Trigger};
use wire::ZoneName;
use wire::{Name, Serial};

use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::registry::event::Event;
use crate::registry::refreshes::{RefreshFailure, RefreshWaiter, Resync, Secondary};
use crate::registry::{Registry, SourceProblem};
use crate::report;
use crate::report::{Report, Verdict};
use crate::soa_timers::{bounded, intervals_of};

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
        apex: &ZoneName,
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
    pub async fn transfer(&self, mut zones: Vec<ZoneName>, force: bool) -> Report {
        if zones.is_empty() {
            zones = self.zones_with(ZoneSettings::is_secondary);
        }
        let begin = |apex: ZoneName| {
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
    pub fn refreshing(&self) -> Vec<ZoneName> {
        self.registry.read().refreshes.queue.zones().cloned().collect()
    }

    /// The serial of the last version that the source gave, even if that one is held.
    pub(crate) fn source_serial(&self, apex: &ZoneName) -> Option<Serial> {
        self.activity(apex, |zone| zone.held()?.source_serial).or_else(|| {
            self.stored(apex).ok().filter(|it| it.version.is_some())?.metadata.source_serial
        })
    }

    fn served_digest(&self, apex: &ZoneName) -> Option<u128> {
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
            self.publish([&apex]);
            self.edit_registry(|registry| registry.notifies.announce(&apex, &settings, true));
        }
        for (waiters, error) in ends {
            waiters.into_iter().for_each(|waiter| _ = waiter.send(error.clone()));
        }
    }

    /// Records the result and sets the next refresh. Gives those who wait for it, and the error.
    fn end_round(
        &self,
        registry: &mut Registry,
        end: RoundEnd,
    ) -> (Vec<RefreshWaiter>, Option<Arc<str>>) {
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
