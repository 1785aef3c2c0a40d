//! The refreshes that are under way, and how each secondary zone stands with its primaries.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use config::ZoneSettings;
use tokio::sync::oneshot;
use transfer::refresh_queue::{Primaries, RefreshQueue, Trigger};
use wire::ZoneName;

use crate::registry::event::Event;
use crate::registry::{Registry, SourceProblem};

/// Hears the error with which a round ended, if any.
pub(crate) type RefreshWaiter = oneshot::Sender<Option<Arc<str>>>;

pub(crate) struct Refreshes {
    pub(crate) queue: RefreshQueue<Secondary>,
    pub(crate) waiters: HashMap<ZoneName, Vec<RefreshWaiter>>,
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

impl Registry {
    /// Starts a round whatever the back-off, and tells whether the zone is a secondary.
    pub(crate) fn begin_refresh(&mut self, apex: &ZoneName, trigger: Trigger) -> bool {
        let settings = self.get(apex).map(|zone| zone.config.settings.clone());
        let Some(settings) = settings.filter(|it| it.is_secondary()) else { return false };
        self.set_timer(apex, Event::Refresh, None);
        self.refreshes.queue.begin(apex, Secondary(settings), trigger);
        true
    }

    /// For a zone that is no secondary.
    pub(crate) fn stop_refreshing(&mut self, apex: &ZoneName) {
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

    pub(crate) fn mark_stale_unless_held(&mut self, apex: &ZoneName, reason: &str) {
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

impl Primaries for Secondary {
    fn address(&self, index: usize) -> Option<SocketAddr> {
        self.0.primaries.get(index).map(|peer| peer.address)
    }

    fn count(&self) -> usize {
        self.0.primaries.len()
    }
}
