//! Answers UPDATE (RFC 2136). Updates that come while a zone is being synced share the next sync.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use transfer::update::{Rejected, Update};

use wire::{Rcode, ZoneName};
use zone_manager::{UpdateKey, UpdateRequest};

use crate::request::{Denial, Request};
use crate::zones::Zones;

/// Updates in one commit: enough to make the sync cheap, and few enough to keep the wait short.
const MAX_BATCH: usize = 256;
/// Updates that wait for one zone. More get SERVFAIL.
const MAX_WAITING: usize = 4096;

type ResultSender = oneshot::Sender<Result<(), Rejected>>;
type Waiting = (UpdateRequest, ResultSender);

pub(crate) struct UpdateQueues {
    zones: Zones,
    /// A zone is here while a task commits its updates.
    waiting: Mutex<HashMap<ZoneName, VecDeque<Waiting>>>,
}

impl UpdateQueues {
    pub(crate) fn new(zones: Zones) -> Arc<Self> {
        Arc::new(Self { zones, waiting: Mutex::default() })
    }

    pub(crate) async fn update(
        self: &Arc<Self>,
        request: &Request<'_>,
        key: Option<UpdateKey>,
    ) -> Result<(), Denial> {
        let (apex, address) = (&request.zone(&self.zones)?.name, request.origin.address);
        let update = Update::parse(&request.message, apex)?;
        self.zones.served(apex).ok_or_else(Denial::not_ready)?;
        let (sender, result) = oneshot::channel();
        self.enqueue(apex, (UpdateRequest { update, address, key }, sender))?;
        Ok(result
            .await
            .map_err(|_| Denial::new(Rcode::SERVFAIL, "an internal error stopped the update"))??)
    }

    fn enqueue(self: &Arc<Self>, apex: &ZoneName, update: Waiting) -> Result<(), Denial> {
        let mut waiting = self.waiting.lock();
        let queue = waiting.entry(apex.into()).or_insert_with(|| {
            tokio::spawn(self.clone().commit_updates(apex.into()));
            VecDeque::new()
        });
        if queue.len() >= MAX_WAITING {
            return Err(Denial::new(Rcode::SERVFAIL, "too many updates are waiting"));
        }
        queue.push_back(update);
        Ok(())
    }

    async fn commit_updates(self: Arc<Self>, apex: ZoneName) {
        while let Some((requests, senders)) = self.next_batch(&apex) {
            let zone = apex.clone();
            let results = self.zones.run_for_zone(&apex, move |zones| {
                // Even a panic must leave this task running, or the zone would take no more updates.
                let update = std::panic::AssertUnwindSafe(|| zones.update(&zone, &requests));
                std::panic::catch_unwind(update).unwrap_or_default()
            });
            senders
                .into_iter()
                .zip(results.await)
                .for_each(|(sender, result)| _ = sender.send(result));
        }
    }

    /// Without any, the zone leaves the map, and the next update starts a new task.
    fn next_batch(&self, apex: &ZoneName) -> Option<(Vec<UpdateRequest>, Vec<ResultSender>)> {
        let mut waiting = self.waiting.lock();
        let queue = waiting.get_mut(apex)?;
        if queue.is_empty() {
            waiting.remove(apex);
            return None;
        }
        let shared = queue.iter().take(MAX_BATCH).take_while(|(it, _)| !it.update.concerns_soa());
        Some(queue.drain(..shared.count().max(1)).unzip())
    }
}

impl From<Rejected> for Denial {
    fn from(rejected: Rejected) -> Self {
        Self::new(rejected.rcode, rejected.reason)
    }
}
