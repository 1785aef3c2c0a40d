//! Carries out a secondary zone's refresh: its SOA query, IXFR and AXFR, each with a deadline.

use std::mem;
use std::sync::OnceLock;
use std::time::Duration;

use budget::Phase;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::block_in_place;
use tokio::time::{Instant, timeout_at};
use transfer::{Failure, Received};
use zone_manager::{
    ReceivedTransfer, Refresh, RefreshError, RefreshResult, RefreshStep, ZoneError,
};

use super::XfrClient;
use super::connection::PeerConnection;

/// How long a primary has to begin its reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// After that, it must send this many bytes of records in each such time.
const MIN_PROGRESS: u64 = 1024;
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(20);
/// Small transfers that wait for the disk together. The more there are, the fewer syncs they take.
const MAX_SMALL_COMMITS: usize = 256;

/// The whole reply, and the size of its records.
type Reply = Result<(Received, u64), RefreshError>;
type Committed = Result<(), ZoneError>;

pub(super) struct SmallCommits {
    permits: Semaphore,
    /// Tiny zones share one thread, sync and snapshot. A thread each would cost more than they do.
    waiting: Mutex<Vec<(ReceivedTransfer, oneshot::Sender<Committed>)>>,
    /// Held by the task that has all the waiting zones stored.
    committing: tokio::sync::Mutex<()>,
}

impl Default for SmallCommits {
    fn default() -> Self {
        let permits = Semaphore::new(MAX_SMALL_COMMITS);
        Self { permits, waiting: Mutex::default(), committing: Default::default() }
    }
}

impl XfrClient {
    pub(crate) async fn refresh(&self, mut refresh: Box<Refresh>) {
        let mut step = refresh.first_step();
        loop {
            step = match step {
                RefreshStep::Ask => {
                    let reply = self.ask(&refresh).await;
                    refresh.replied(reply)
                }
                RefreshStep::Commit(transfer) => {
                    let committed = self.commit(&mut refresh, *transfer).await;
                    refresh.committed(committed)
                }
                RefreshStep::Done(RefreshResult::Current | RefreshResult::Cancelled) => return,
                RefreshStep::Done(RefreshResult::Ixfr) => return self.counters.ixfr_in.raise(),
                RefreshStep::Done(RefreshResult::Axfr) => return self.counters.axfr_in.raise(),
                RefreshStep::Done(RefreshResult::Failed) => {
                    return self.counters.refreshes_failed.raise();
                }
            };
        }
    }

    async fn ask(&self, refresh: &Refresh) -> Reply {
        let (pool, peer, start) = (&self.connections, &refresh.peer, Instant::now());
        if let Some(mut connection) = pool.take(peer) {
            let mut has_replied = false;
            match self.exchange_on(&mut connection, refresh, &mut has_replied).await {
                // The primary had closed the connection, or had more to say about the last request.
                Err(RefreshError::Broken(_) | RefreshError::Reply(Failure::Stray))
                    if !has_replied => {}
                reply => return reply.inspect(|_| pool.keep(peer, connection)),
            }
        }
        let mut connection =
            pool.connect(peer).await.map_err(|error| RefreshError::NoConnection {
                cause: format!("{error:#}"),
                is_down: !pool.has_replied(peer, start),
            })?;
        self.exchange_on(&mut connection, refresh, &mut false)
            .await
            .inspect(|_| pool.keep(peer, connection))
    }

    async fn exchange_on(
        &self,
        connection: &mut PeerConnection,
        refresh: &Refresh,
        has_replied: &mut bool,
    ) -> Reply {
        let ((mut incoming, request), start) = (refresh.start_request(), Instant::now());
        let deadline = start + refresh.settings().max_transfer_time;
        // A QUIC peer may grant no stream.
        let sent = timeout_at(start + REPLY_TIMEOUT, connection.send(&request)).await;
        sent.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(RefreshError::Broken)?;
        let (mut due, mut goal) = (start + REPLY_TIMEOUT, 0);
        // Most replies have one message, and are not worth listing.
        let listed = OnceLock::new();
        let (mut receiving, mut counted) = (None, 0);
        loop {
            let limit = due.min(deadline);
            // A timeout fires only on waiting, which a primary that streams without end never causes.
            let message = timeout_at(limit, connection.receive()).await.ok();
            let Some(message) = message.filter(|_| Instant::now() <= limit) else {
                return Err(match *has_replied {
                    _ if due > deadline => RefreshError::TooSlow,
                    true => RefreshError::Stalled,
                    false => RefreshError::NoReply {
                        seconds: REPLY_TIMEOUT.as_secs(),
                        is_down: !self.connections.has_replied(&refresh.peer, start),
                    },
                });
            };
            let received =
                incoming.receive(message.map_err(RefreshError::Broken)?, self.zones.unix_time())?;
            *has_replied = true;
            if let Some(received) = received {
                return Ok((received, incoming.size()));
            }
            let build = listed.get_or_init(|| refresh.begin_build());
            let receiving = receiving.get_or_insert_with(|| build.step(Phase::Receiving, None));
            receiving.advance(incoming.size() - mem::replace(&mut counted, incoming.size()));
            build.ensure_not_interrupted()?;
            if let Some(sorter) = incoming.full_sorter() {
                let began = Instant::now();
                block_in_place(|| sorter.spill_if_full(Some(refresh.apex()), build))?;
                due += began.elapsed();
            }
            if incoming.size() >= goal {
                (due, goal) = (Instant::now() + PROGRESS_TIMEOUT, incoming.size() + MIN_PROGRESS);
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn commit(&self, refresh: &mut Refresh, transfer: ReceivedTransfer) -> Committed {
        let (small, mut _permit) = (&self.small_commits, None);
        if refresh.settings().verify_command.is_some() {
            // The command may take an hour, for which it must hold nothing that other zones need.
            refresh.release_slot();
        } else if transfer.is_small() {
            _permit = small.permits.acquire().await.ok();
            refresh.release_slot();
        }
        if !transfer.is_quick {
            let commit = |zones: &zone_manager::ZoneManager| {
                zones.commit_transfers(vec![transfer]).remove(0)
            };
            return self.zones.run_for_zone(refresh.apex(), commit).await;
        }
        let (sender, mut committed) = oneshot::channel();
        small.waiting.lock().push((transfer, sender));
        let committed = tokio::select! {
            biased;
            committed = &mut committed => committed,
            _committing = small.committing.lock() => {
                let (transfers, senders): (_, Vec<_>) = std::mem::take(&mut *small.waiting.lock()).into_iter().unzip();
                let results = self.zones.run(|zones| zones.commit_transfers(transfers)).await;
                senders.into_iter().zip(results).for_each(|(sender, result)| _ = sender.send(result));
                committed.await
            }
        };
        committed.unwrap_or(Err(ZoneError::Panicked))
    }
}
