//! One attempt to bring a zone up to date from one primary: SOA, IXFR, AXFR, and the commit.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use transfer::schedule::{Attempt, Method, Outcome};
use transfer::{Content, Failure, Incoming, Received, Request};
use wire::tsig::Key;
use wire::{Rcode, Serial};
use zone::Zone;

use super::secondary::{Plan, bounded};
use super::{Engine, blocking, message_id};
use crate::xfr::connection::PeerConnection;
use crate::zones::{Cause, CommitError, unix_time};
use config::{Peer, ZoneSettings};

/// How long a primary has to begin its reply.
const REPLY_PATIENCE: Duration = Duration::from_secs(10);
/// After that, it must send this many bytes of records in each such time.
const MIN_PROGRESS: u64 = 1024;
const PROGRESS_PATIENCE: Duration = Duration::from_secs(20);
/// A transfer of up to this many bytes gives up its slot while it waits for the disk.
const SMALL: u64 = 256 << 10;
/// Sorting this many bytes costs less than waking another thread for it.
const TINY: u64 = 4 << 10;

/// Without `max-zone-size`, an endless transfer still ends before the memory does.
static MEMORY_LIMIT: LazyLock<u64> = LazyLock::new(|| sys::memory_limit() / 3);
/// The records of an IXFR take about this many times the memory of an AXFR's.
const IXFR_WEIGHT: u64 = 4;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Key(anyhow::Error),
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
    #[error("no reply within {} s", REPLY_PATIENCE.as_secs())]
    Silent,
    #[error("the transfer has stalled")]
    Stalled,
    #[error("the transfer takes longer than max-transfer-time")]
    TooSlow,
    #[error("the connection broke: {0}")]
    Broken(std::io::Error),
    #[error(transparent)]
    Reply(#[from] Failure),
    #[error("its serial {theirs} is not beyond our {ours}; `ctl force_transfer` takes it anyway")]
    Behind { theirs: Serial, ours: Serial },
    #[error(transparent)]
    Commit(#[from] CommitError),
}

struct Fetch<'a> {
    engine: &'a Arc<Engine>,
    attempt: &'a mut Attempt<Plan>,
    settings: &'a ZoneSettings,
    peer: &'a Peer,
    key: Option<Arc<Key>>,
    /// The serial that a transfer must be beyond.
    held: Option<Serial>,
    deadline: Instant,
}

impl Engine {
    pub(super) async fn attempt(self: Arc<Self>, mut attempt: Attempt<Plan>) {
        let (settings, start) = (attempt.settings.0.clone(), Instant::now());
        let peer = &settings.primaries[attempt.primary];
        let result = async {
            let key = self.key_for(peer).map_err(Error::Key)?;
            let is_forced = attempt.method == Method::Force;
            let held = self.zones.source_serial(&attempt.apex).filter(|_| !is_forced);
            let (deadline, attempt) = (start + settings.max_transfer_time, &mut attempt);
            let mut fetch =
                Fetch { engine: &self, attempt, settings: &settings, peer, key, held, deadline };
            let result = fetch.run().await;
            if let Err(Error::Behind { theirs, .. }) = result
                && let Some(ours) = self.zones.look_past_hold(&fetch.attempt.apex, theirs).await
            {
                fetch.held = Some(ours);
                return fetch.run().await;
            }
            result
        };
        let outcome = result.await.unwrap_or_else(|error| {
            self.counters.refreshes_failed.raise();
            if self.warnings.allows() {
                let (zone, primary) = (&attempt.apex, peer.address);
                tracing::warn!(%zone, %primary, "the refresh failed: {error}");
            }
            let text: Arc<str> = format!("primary {}: {error}", peer.address).into();
            let is_void =
                matches!(error, Error::Commit(CommitError::Unknown) | Error::Behind { .. });
            if attempt.method == Method::Transfer && !is_void {
                self.zones.set_stale(&attempt.apex, text.to_string());
            }
            match error {
                Error::Commit(CommitError::Store(_)) => Outcome::NotStored(text),
                // If others got their replies meanwhile, the trouble is with this zone alone.
                Error::Unreachable(_) | Error::Silent if !self.links.has_replied(peer, start) => {
                    Outcome::Unreachable(text)
                }
                _ => Outcome::Failed(text),
            }
        });
        self.with_schedule(|schedule| schedule.finish(attempt, &outcome, self.clock.now()));
    }
}

impl Fetch<'_> {
    async fn run(&mut self) -> Result<Outcome, Error> {
        if let Some(held) = self.held {
            if self.attempt.method == Method::Check {
                match self.ask(Request::Soa).await {
                    // From here on, the attempt is one that knows of a newer version.
                    Ok((soa, _)) if soa.serial > held => self.attempt.method = Method::Transfer,
                    Ok((soa, size)) => return self.commit(soa, size).await,
                    // A primary may allow transfers and yet no queries.
                    Err(error) if error.spares_other_requests() => {}
                    Err(error) => return Err(error),
                }
            }
            match self.transfer(Request::Ixfr(held)).await {
                Err(error) if error.spares_other_requests() => {
                    let (zone, primary) = (&self.attempt.apex, self.peer.address);
                    tracing::info!(%zone, %primary, "asking for AXFR, since IXFR failed: {error}");
                }
                result => return result,
            }
        }
        match self.transfer(Request::Axfr).await {
            Err(Error::Reply(Failure::Rcode(Rcode::FORMERR))) => {
                self.transfer(Request::AxfrWithoutEdns).await
            }
            result => result,
        }
    }

    async fn transfer(&mut self, request: Request<'_>) -> Result<Outcome, Error> {
        let (received, size) = self.ask(request).await?;
        self.commit(received, size).await
    }

    /// Gives the whole reply, and the size of its records.
    async fn ask(&mut self, request: Request<'_>) -> Result<(Received, u64), Error> {
        let links = &self.engine.links;
        if let Some(mut link) = links.take(self.peer) {
            let mut has_replied = false;
            match self.converse(&mut link, request, &mut has_replied).await {
                // The primary had closed the connection, or had more to say about the last request.
                Err(Error::Broken(_) | Error::Reply(Failure::Stray)) if !has_replied => {}
                result => return result.inspect(|_| links.keep(self.peer, link)),
            }
        }
        let mut link = links.connect(self.peer).await.map_err(Error::Unreachable)?;
        self.converse(&mut link, request, &mut false).await.inspect(|_| links.keep(self.peer, link))
    }

    async fn converse(
        &self,
        link: &mut PeerConnection,
        request: Request<'_>,
        has_replied: &mut bool,
    ) -> Result<(Received, u64), Error> {
        let weight = if matches!(request, Request::Ixfr(_)) { IXFR_WEIGHT } else { 1 };
        let max_size = self.settings.max_zone_size.unwrap_or(u64::MAX).min(*MEMORY_LIMIT / weight);
        let (limits, sender) = ((self.held, max_size), (message_id(), self.key.as_deref()));
        let (mut incoming, bytes) =
            Incoming::start(&self.attempt.apex, request, limits, sender, unix_time());
        link.send(&bytes).await.map_err(Error::Broken)?;
        let (mut due, mut goal) = (Instant::now() + REPLY_PATIENCE, 0);
        loop {
            let limit = due.min(self.deadline);
            // A timeout fires only on waiting, which a primary that streams without end never causes.
            let message = timeout_at(limit, link.receive()).await.ok();
            let Some(message) = message.filter(|_| Instant::now() <= limit) else {
                return Err(match *has_replied {
                    _ if due > self.deadline => Error::TooSlow,
                    true => Error::Stalled,
                    false => Error::Silent,
                });
            };
            let received = incoming.receive(message.map_err(Error::Broken)?, unix_time())?;
            *has_replied = true;
            if let Some(received) = received {
                return Ok((received, incoming.size()));
            }
            if incoming.size() >= goal {
                (due, goal) = (Instant::now() + PROGRESS_PATIENCE, incoming.size() + MIN_PROGRESS);
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn commit(&mut self, received: Received, size: u64) -> Result<Outcome, Error> {
        let Engine { zones, counters, .. } = &**self.engine;
        let Received { serial, intervals, content, warnings } = received;
        warnings.iter().for_each(|warning| tracing::warn!(zone = %self.attempt.apex, "{warning}"));
        let (apex, intervals) = (self.attempt.apex.clone(), bounded(intervals, self.settings));
        let (kind, counter, result) = match content {
            Content::SoaOnly => {
                return match self.held.filter(|&ours| ours != serial) {
                    Some(ours) => Err(Error::Behind { theirs: serial, ours }),
                    None => Ok(Outcome::Current(intervals)),
                };
            }
            Content::Changes(changes) => {
                let commit = zones.change(&apex, changes, Cause::Transfer);
                ("IXFR", &counters.ixfr_in, self.in_turn(size, commit).await)
            }
            Content::Whole(batch) => {
                let name = apex.clone();
                let commit = async {
                    let sort = move || Zone::from_batches(&name, vec![batch]).0;
                    let zone = if size <= TINY { sort() } else { blocking(sort).await };
                    zones.replace(&apex, zone, Cause::Transfer).await
                };
                ("AXFR", &counters.axfr_in, self.in_turn(size, commit).await)
            }
        };
        let (zone, primary) = (&apex, self.peer.address);
        let hindrance = match result {
            Ok(_) => None,
            Err(CommitError::Held(reason)) => Some(reason.into()),
            Err(error) => return Err(error.into()),
        };
        counter.raise();
        match &hindrance {
            None => {
                tracing::info!(%zone, %primary, serial = serial.0, bytes = size, "{kind} received")
            }
            Some(reason) => tracing::warn!(%zone, %primary, serial = serial.0, "{reason}"),
        }
        Ok(Outcome::Fetched(intervals, hindrance))
    }

    /// Runs `commit`, unless the zone has lost this primary during the transfer.
    async fn in_turn<T>(
        &mut self,
        size: u64,
        commit: impl Future<Output = Result<T, CommitError>>,
    ) -> Result<T, CommitError> {
        let engine = self.engine;
        let mut _permit = None;
        if size <= SMALL {
            _permit = engine.secondary.small_commits.acquire().await.ok();
            engine.with_schedule(|schedule| schedule.release(self.attempt));
        }
        let is_ours = |settings: &ZoneSettings| {
            settings.primaries.iter().any(|peer| peer.address == self.peer.address)
        };
        match engine.zones.settings(&self.attempt.apex) {
            Some(settings) if is_ours(&settings) => commit.await,
            _ => Err(CommitError::Unknown),
        }
    }
}

impl Error {
    /// Whether an IXFR may work where an SOA query failed so, or an AXFR where an IXFR did.
    fn spares_other_requests(&self) -> bool {
        match self {
            Self::Reply(failure) => !matches!(failure, Failure::Tsig(_)),
            Self::Commit(error) => matches!(error, CommitError::Diverged | CommitError::Refused(_)),
            Self::Broken(_) => true,
            _ => false,
        }
    }
}
