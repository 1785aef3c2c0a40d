//! Answers UPDATE (RFC 2136). Updates that come while a zone is being synced share the next sync.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use snapshot::ZoneVersion;
use tokio::sync::oneshot;
use transfer::Frames;
use transfer::update::{Rejected, Update, UpdatedZone};
use wire::{Name, NameBuf, Rcode, Rtype};

use super::Engine;
use crate::request::{Denial, Request};
use crate::zones::{Cause, CommitError};
use config::{UpdateRule, ZoneSettings};

/// Updates in one commit: enough to make the sync cheap, and few enough to keep the wait short.
const MAX_BATCH: usize = 256;
/// Updates that wait for one zone. More get SERVFAIL.
const MAX_WAITING: usize = 4096;

type Verdict = Result<(), Rejected>;

/// A zone is here while a task commits its updates.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<NameBuf, VecDeque<Waiting>>>);

struct Waiting {
    job: Arc<Job>,
    verdict: oneshot::Sender<Verdict>,
}

struct Job {
    update: Update,
    settings: Arc<ZoneSettings>,
    address: IpAddr,
    key: Option<NameBuf>,
}

impl Engine {
    pub(crate) async fn update(self: &Arc<Self>, request: &Request<'_>) -> Result<Frames, Denial> {
        let settings = request.zone_settings(&self.zones)?;
        let (apex, address, key) = (request.apex, request.origin.address, request.key);
        if settings.is_secondary() {
            return Err(Denial::prohibited("the zone is a secondary here; update its primary"));
        }
        // Before the prerequisites, whose answers would tell a stranger what the zone holds.
        let rules = || rules_for(&settings, address, key);
        let bars_all =
            |rule: &UpdateRule| rule.deny && rule.names.is_none() && rule.types.is_none();
        if rules().all(|rule| rule.deny) || rules().any(bars_all) {
            return Err(Denial::prohibited("allow-update does not list the client's key"));
        }
        let update = Update::parse(&request.message, apex)?;
        self.zones.version(apex).ok_or_else(Denial::not_ready)?;

        let job = Arc::new(Job { update, settings, address, key: key.map(NameBuf::from) });
        let (verdict, answer) = oneshot::channel();
        self.enqueue(apex, Waiting { job, verdict });
        answer
            .await
            .map_err(|_| Denial::new(Rcode::SERVFAIL, "too many updates are waiting"))??;
        tracing::info!(zone = %apex, client = %address, key = key.map(tracing::field::display), "updated");
        self.counters.updates_applied.raise();
        Ok(request.envelope.bare(Rcode::NOERROR, None))
    }

    fn enqueue(self: &Arc<Self>, apex: &Name, waiting: Waiting) {
        let mut queues = self.updates.0.lock();
        let queue = queues.entry(apex.into()).or_insert_with(|| {
            self.runtime.spawn(self.clone().commit_updates(apex.into()));
            VecDeque::new()
        });
        if queue.len() < MAX_WAITING {
            queue.push_back(waiting);
        }
    }

    async fn commit_updates(self: Arc<Self>, apex: NameBuf) {
        while let Some(batch) = self.updates.next_batch(&apex) {
            match self.commit_together(&apex, &batch).await {
                // The zone's checks refuse the sum, so find out whose fault that is.
                Err(CommitError::Refused(_)) if batch.len() > 1 => {
                    for waiting in batch {
                        let alone = vec![waiting];
                        let result = self.commit_together(&apex, &alone).await;
                        tell(alone, result);
                    }
                }
                result => tell(batch, result),
            }
        }
    }

    async fn commit_together(
        &self,
        apex: &Name,
        batch: &[Waiting],
    ) -> Result<Vec<Verdict>, CommitError> {
        let jobs: Vec<_> = batch.iter().map(|waiting| waiting.job.clone()).collect();
        let name = apex.to_owned();
        let edit = move |version: &ZoneVersion| {
            let mut updated = UpdatedZone::new(version);
            let apply = |job: &Arc<Job>| {
                updated
                    .apply(&job.update, |owner, rtype| job.may_change(&name, owner, rtype))
                    .map(drop)
            };
            let verdicts = jobs.iter().map(apply).collect();
            (updated.into_changeset(), verdicts)
        };
        self.zones.edit(apex, edit, Cause::Update).await
    }
}

impl Queues {
    /// Without any, the zone leaves the map, and the next update starts a new task.
    fn next_batch(&self, apex: &Name) -> Option<Vec<Waiting>> {
        let mut queues = self.0.lock();
        let queue = queues.get_mut(apex)?;
        if queue.is_empty() {
            queues.remove(apex);
            return None;
        }
        let shared = queue.iter().take(MAX_BATCH).take_while(|w| !w.job.update.concerns_soa());
        Some(queue.drain(..shared.count().max(1)).collect())
    }
}

impl Job {
    /// The type ANY asks whether any set at the name is the client's.
    fn may_change(&self, apex: &Name, owner: &Name, rtype: Rtype) -> bool {
        let covers = |rule: &&UpdateRule| {
            let any =
                rule.types.iter().flatten().next().filter(|_| rtype == Rtype::ANY && !rule.deny);
            rule.matches_record(apex, owner, any.copied().unwrap_or(rtype))
        };
        let mut rules =
            rules_for(&self.settings, self.address, self.key.as_deref()).filter(covers).peekable();
        rules.peek().is_some() && rules.all(|rule| !rule.deny)
    }
}

fn rules_for<'a>(
    settings: &'a ZoneSettings,
    address: IpAddr,
    key: Option<&'a Name>,
) -> impl Iterator<Item = &'a UpdateRule> {
    settings.allow_update.iter().filter(move |rule| rule.matches_client(address, key))
}

fn tell(batch: Vec<Waiting>, result: Result<Vec<Verdict>, CommitError>) {
    let verdicts = result.unwrap_or_else(|error| {
        let rcode = match error {
            CommitError::Unknown => Rcode::NOTAUTH,
            CommitError::Refused(_) | CommitError::Held(_) => Rcode::REFUSED,
            CommitError::Diverged | CommitError::Store(_) => Rcode::SERVFAIL,
        };
        vec![Err(Rejected::new(rcode, error)); batch.len()]
    });
    for (waiting, verdict) in batch.into_iter().zip(verdicts) {
        waiting.verdict.send(verdict).ok();
    }
}

impl From<Rejected> for Denial {
    fn from(rejected: Rejected) -> Self {
        Self::new(rejected.rcode, rejected.reason)
    }
}
