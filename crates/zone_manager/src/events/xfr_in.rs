//! One attempt to bring a zone up to date from one primary: SOA, IXFR, AXFR, and the commit.
//!
//! The caller carries out each [`RefreshStep`], and gets the next one for the result.

use std::sync::Arc;

use budget::{Build, Reservation};
use config::{Peer, ZoneSettings};
use store::Timers;
use transfer::refresh_queue::{Attempt, Method, Outcome, Trigger};
use transfer::{Content, Failure, Intervals, Received, Request, XfrReader};
use wire::ZoneName;
use wire::tsig::Key;
use wire::{Rcode, Serial};
use zone::Severity;

use crate::builds::{BuildTask, ListedBuild};
use crate::commit::plan::break_even_records;
use crate::commit::{Action, BatchMode, CommitResult, LockedZone};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Revision, TransferSource};
use crate::registry::MANY_NAMES;
use crate::registry::refreshes::{Resync, Secondary};
use crate::soa_timers::bounded;

/// Without `max-zone-size`, a transfer ends at so many times the memory. Such a zone would be served
/// from the disk for the most part.
const MAX_SIZE_PER_MEMORY: u64 = 4;
/// A transfer of up to this many bytes gives up its slot while it waits for the disk.
const SMALL_TRANSFER: u64 = 256 << 10;
/// A zone of up to this many bytes compiles in less time than a sync takes.
const TINY_ZONE: u64 = 16 << 10;

pub struct Refresh {
    manager: Arc<ZoneManager>,
    /// Absent once the outcome is known.
    attempt: Option<Attempt<Secondary>>,
    apex: ZoneName,
    settings: Arc<ZoneSettings>,
    pub peer: Peer,
    key: Option<Arc<Key>>,
    /// The primary's serial for the stored version, unless any version will do in its place.
    stored: Option<Serial>,
    /// The same for a version that `max-shrink` holds.
    held: Option<Serial>,
    /// The source's serial when the attempt began, whatever it is worth.
    began_with: Option<Serial>,
    is_expired: bool,
    resync: Resync,
    /// Whether the primary is known to have something newer.
    expects_transfer: bool,
    has_replied: bool,
    request: Request<'static>,
    /// Of the transfer that is being committed.
    received: Option<(Serial, Intervals, u64, RefreshResult)>,
}

pub enum RefreshStep {
    /// Exchange the messages of [`Refresh::start_request`], and call [`Refresh::replied`].
    Ask,
    /// Pass this to [`ZoneManager::commit_transfers`], and call [`Refresh::committed`].
    Commit(Box<ReceivedTransfer>),
    Done(RefreshResult),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefreshResult {
    Current,
    Ixfr,
    Axfr,
    Failed,
    /// The zone was removed or got another role meanwhile, so the failure counts for nothing.
    Cancelled,
}

pub struct ReceivedTransfer {
    apex: ZoneName,
    source: TransferSource,
    began_with: Option<Serial>,
    content: Content,
    reservation: Reservation,
    size: u64,
    /// Whether storing it needs no slow work, so that it can share a thread with others.
    pub is_quick: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RefreshError {
    #[error("{0}")]
    NoKey(String),
    /// `is_down` unless the primary has answered for other zones meanwhile.
    #[error("{cause}")]
    NoConnection { cause: String, is_down: bool },
    #[error("no reply within {seconds} s")]
    NoReply { seconds: u64, is_down: bool },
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
    GivenUp(#[from] budget::Error),
    #[error(transparent)]
    Commit(#[from] ZoneError),
}

impl Refresh {
    pub(crate) fn new(manager: Arc<ZoneManager>, attempt: Attempt<Secondary>) -> Self {
        let (apex, settings) = (attempt.apex().to_owned(), attempt.settings.0.clone());
        let zone = manager.stored(&apex).unwrap_or_default();
        let activity = manager.activity(&apex, |zone| {
            Some((zone.held().and_then(|held| held.source_serial), zone.is_expired, zone.resync))
        });
        let (held, is_expired, resync) = activity.unwrap_or_default();
        let is_forced = attempt.method == Method::Force;
        // A rollback holds for as long as the primary has the version that was undone.
        let takes_any_serial = is_expired && zone.metadata.undone.is_none();
        let is_comparable =
            zone.version.is_some() && !zone.has_other_source(&settings) && !takes_any_serial;
        Self {
            peer: settings.primaries[attempt.primary].clone(),
            key: None,
            stored: zone.metadata.source_serial.filter(|_| is_comparable && !is_forced),
            held: held.filter(|_| !is_forced),
            began_with: zone.metadata.source_serial,
            is_expired,
            resync,
            expects_transfer: attempt.method == Method::Transfer,
            has_replied: false,
            request: Request::Soa,
            received: None,
            attempt: Some(attempt),
            manager,
            apex,
            settings,
        }
    }

    pub fn apex(&self) -> &ZoneName {
        &self.apex
    }

    pub fn settings(&self) -> &ZoneSettings {
        &self.settings
    }

    pub fn first_step(&mut self) -> RefreshStep {
        match self.manager.key_of(&self.peer) {
            Ok(key) => self.key = key,
            Err(error) => return self.fail(RefreshError::NoKey(error)),
        }
        let may_skip_soa = self.expects_transfer && self.resync == Resync::NotNeeded;
        if self.ours().is_none() || may_skip_soa {
            self.ask_for_transfer()
        } else {
            self.ask(Request::Soa)
        }
    }

    /// The reader of the reply, and the request to send. Each call begins the exchange anew.
    pub fn start_request(&self) -> (XfrReader, Vec<u8>) {
        let Self { manager, .. } = self;
        let default_limit = manager.environment.memory_limit.saturating_mul(MAX_SIZE_PER_MEMORY);
        let limits = (self.ours(), self.settings.max_zone_size.unwrap_or(default_limit));
        let sender = (manager.message_id(), self.key.as_deref());
        let (mut reader, request) =
            XfrReader::start(&self.apex, self.request, limits, sender, manager.unix_time());
        if let (Request::Ixfr(_), Ok(version)) = (self.request, manager.content(&self.apex)) {
            reader.limit_differences(break_even_records(&version));
        }
        (reader, request)
    }

    /// Lists the transfer in `zonestatus`, for as long as it is received.
    pub fn begin_build(&self) -> ListedBuild {
        self.manager.environment.builds.begin(Some(&self.apex), BuildTask::Transfer)
    }

    /// Takes the whole reply and the size of its records, or the reason why none came.
    pub fn replied(&mut self, reply: Result<(Received, u64), RefreshError>) -> RefreshStep {
        let (Received { serial, intervals, content, warnings, reservation }, size) = match reply {
            Ok(reply) => reply,
            Err(error) => return self.fall_back(error),
        };
        self.has_replied = true;
        let intervals = bounded(intervals, &self.settings);
        let result = match content {
            Content::SoaOnly => return self.compare(serial, intervals),
            Content::Changes(_) => RefreshResult::Ixfr,
            Content::Whole(_) => RefreshResult::Axfr,
        };
        warnings.iter().for_each(|warning| tracing::warn!(zone = %self.apex, "{warning}"));
        (self.expects_transfer, self.received) = (true, Some((serial, intervals, size, result)));
        let (refreshed_at, ZoneSettings { dnssec, catalog, verify, verify_command, .. }) =
            (self.manager.unix_time(), &*self.settings);
        let timers =
            Timers { refreshed_at, expires_at: refreshed_at + 1 + u64::from(intervals.expire) };
        let is_plain = dnssec.is_none() && catalog.is_none() && !verify && verify_command.is_none();
        RefreshStep::Commit(Box::new(ReceivedTransfer {
            apex: self.apex.clone(),
            source: TransferSource { primary: self.peer.clone(), timers },
            began_with: self.began_with,
            is_quick: is_plain && result == RefreshResult::Axfr && size <= TINY_ZONE,
            content,
            reservation,
            size,
        }))
    }

    /// Lets another zone ask the primary while a small transfer waits for the disk.
    pub fn release_slot(&mut self) {
        if let Some(attempt) = &mut self.attempt {
            self.manager.edit_registry(|registry| registry.refreshes.queue.release(attempt));
        }
    }

    pub fn committed(&mut self, committed: Result<(), ZoneError>) -> RefreshStep {
        let (serial, intervals, bytes, result) =
            self.received.take().expect("a commit was asked for");
        let (zone, primary, serial) = (&self.apex, self.peer.address, serial.0);
        let kind = if result == RefreshResult::Ixfr { "IXFR" } else { "AXFR" };
        match committed {
            Ok(()) => tracing::info!(%zone, %primary, serial, bytes, "{kind} received"),
            Err(ZoneError::Held(reason)) => tracing::warn!(%zone, %primary, serial, "{reason}"),
            // The zone has got another version meanwhile, as by `approve`, so all begins anew.
            Err(error) if self.manager.metadata(zone).source_serial != self.began_with => {
                self.manager.edit_registry(|registry| registry.begin_refresh(zone, Trigger::Timer));
                return self.fail(error.into());
            }
            Err(error) => return self.fall_back(error.into()),
        }
        self.finish(Outcome::Fetched(intervals), result)
    }

    /// The serial that a transfer must be beyond.
    fn ours(&self) -> Option<Serial> {
        self.held.or(self.stored)
    }

    fn ask(&mut self, request: Request<'static>) -> RefreshStep {
        self.request = request;
        RefreshStep::Ask
    }

    /// Changes would not fit a held version, which is not stored. Nor could they be checked against
    /// the primary's ZONEMD, if what is stored has our signatures or serials.
    fn ask_for_transfer(&mut self) -> RefreshStep {
        let settings = &self.settings;
        let needs_whole =
            settings.requires_zonemd() && (settings.dnssec.is_some() || !settings.relays_serials());
        let takes_changes = self.peer.ixfr
            && !needs_whole
            && self.held.is_none()
            && self.resync == Resync::NotNeeded;
        self.ask(self.stored.filter(|_| takes_changes).map_or(Request::Axfr, Request::Ixfr))
    }

    /// Goes on from a reply that has the primary's serial alone.
    fn compare(&mut self, theirs: Serial, intervals: Intervals) -> RefreshStep {
        // An `approve` that failed meanwhile has used up the held version.
        self.held.take_if(|held| self.manager.source_serial(&self.apex) != Some(*held));
        let Some(ours) = self.ours() else { return self.ask(Request::Axfr) };
        let has_caught_up =
            self.resync == Resync::WhenCaughtUp && self.held.is_none() && theirs >= ours;
        self.expects_transfer = theirs > ours || has_caught_up;
        if has_caught_up {
            self.stored = None;
        }
        if self.expects_transfer {
            return self.ask_for_transfer();
        }
        if theirs == ours {
            return self.finish(Outcome::Current(intervals), RefreshResult::Current);
        }
        if self.held.is_some() && self.stored.is_none_or(|stored| theirs >= stored) {
            // With other primaries, this one may just be lagging.
            if self.settings.primaries.len() == 1 {
                self.manager.take_held(&self.apex);
            }
            self.held = None;
            return self.compare(theirs, intervals);
        }
        if self.is_expired {
            (self.held, self.stored) = (None, None);
            return self.ask(Request::Axfr);
        }
        self.fail(RefreshError::Behind { theirs, ours })
    }

    /// Asks in a simpler way, if that may help.
    fn fall_back(&mut self, error: RefreshError) -> RefreshStep {
        use RefreshError::{Broken, Commit, NoReply, Reply, Stalled, TooSlow};
        match (self.request, &error) {
            (_, Reply(Failure::Tsig(_))) => self.fail(error),
            // A primary may allow transfers and yet no queries.
            (Request::Soa, Reply(_) | Broken(_)) => self.ask_for_transfer(),
            (
                Request::Ixfr(_),
                Reply(_)
                | Broken(_)
                | NoReply { .. }
                | Stalled
                | TooSlow
                | Commit(ZoneError::Diverged | ZoneError::Refused(_)),
            ) => {
                let (zone, primary) = (&self.apex, self.peer.address);
                tracing::info!(%zone, %primary, "asking for AXFR, since IXFR failed: {error}");
                self.ask(Request::Axfr)
            }
            (Request::Axfr, Reply(Failure::Rcode(Rcode::FORMERR))) => {
                self.ask(Request::AxfrWithoutEdns)
            }
            _ => self.fail(error),
        }
    }

    fn fail(&mut self, error: RefreshError) -> RefreshStep {
        let (zone, primary) = (&self.apex, self.peer.address);
        if self.manager.may_warn() {
            tracing::warn!(%zone, %primary, "the refresh failed: {error}");
        }
        let text = format!("primary {primary}: {error}").into();
        let outcome = match error {
            RefreshError::GivenUp(_)
            | RefreshError::Commit(ZoneError::Store(_) | ZoneError::GivenUp(_)) => {
                Outcome::NotStored(text)
            }
            RefreshError::Commit(ZoneError::Unknown | ZoneError::NotAllowed(_)) => {
                Outcome::Failed(text)
            }
            RefreshError::Behind { .. } => Outcome::Behind(text),
            RefreshError::NoConnection { is_down: true, .. }
            | RefreshError::NoReply { is_down: true, .. }
                if !self.has_replied =>
            {
                Outcome::Unreachable(text)
            }
            _ if self.expects_transfer => Outcome::Missed(text),
            _ => Outcome::Failed(text),
        };
        self.finish(outcome, RefreshResult::Failed)
    }

    fn finish(&mut self, outcome: Outcome, result: RefreshResult) -> RefreshStep {
        let Some(attempt) = self.attempt.take() else { return RefreshStep::Done(result) };
        let is_cancelled = result == RefreshResult::Failed
            && self.manager.registry.read().refreshes.queue.is_cancelled(&attempt);
        self.manager.finish_attempt(attempt, outcome, self.expects_transfer);
        RefreshStep::Done(if is_cancelled { RefreshResult::Cancelled } else { result })
    }
}

/// After a panic, the zone reports it and is refreshed again.
impl Drop for Refresh {
    fn drop(&mut self) {
        if self.attempt.is_some() {
            self.finish(
                Outcome::Missed(ZoneError::Panicked.to_string().into()),
                RefreshResult::Failed,
            );
        }
    }
}

impl ReceivedTransfer {
    pub fn is_small(&self) -> bool {
        self.size <= SMALL_TRANSFER
    }
}

impl ZoneManager {
    /// Stores and serves transfers, with one sync for all. The results are in their order.
    pub fn commit_transfers(&self, transfers: Vec<ReceivedTransfer>) -> Vec<Result<(), ZoneError>> {
        let is_large =
            transfers.iter().any(|it| it.size > (MANY_NAMES * zone::USUAL_NODE_LEN) as u64);
        let (zones, _reservations): (_, Vec<_>) = (transfers.into_iter())
            .map(|it| ((it.apex, (it.source, it.began_with, it.content, it.size)), it.reservation))
            .unzip();
        let results = self.commit_all(
            zones,
            BatchMode::Serial,
            |zone, (source, began_with, content, size)| {
                if zone.stored.metadata.source_serial != began_with {
                    return Err(ZoneError::Diverged);
                }
                let (builds, is_long) = (&self.environment.builds, size > SMALL_TRANSFER);
                let build = builds.begin_if(is_long, Some(zone.apex()), BuildTask::Transfer);
                let revision = self.revision_of(zone, content, &build)?;
                Ok(Action::propose(Cause::Transfer(source), revision))
            },
        );
        let conclude = |(apex, result): (ZoneName, CommitResult)| {
            for warning in result.iter().flat_map(|committed| &committed.warnings) {
                tracing::warn!(zone = %apex, "{}", warning.one_line());
            }
            self.follow_catalog(&apex).logged();
            result.map(drop)
        };
        let results = results.into_iter().map(conclude).collect();
        if is_large {
            self.release_memory();
        }
        results
    }

    fn revision_of(
        &self,
        zone: &LockedZone<'_>,
        content: Content,
        build: &Build,
    ) -> Result<Revision, ZoneError> {
        match content {
            Content::Whole(sorter) => {
                let (whole, mut findings) = sorter.finish(zone.apex(), build)?;
                if !findings.has_errors() {
                    findings = zone::check::zone(&whole, build);
                }
                build.ensure_not_interrupted()?;
                match findings.kept().iter().find(|found| found.severity == Severity::Error) {
                    Some(error) => Err(error.clone().into()),
                    None => Ok(Revision::whole(whole)),
                }
            }
            Content::Changes(changes)
                if self.activity(zone.apex(), |it| it.held().map(drop)).is_none() =>
            {
                Ok(Revision::Changes(changes))
            }
            Content::Changes(_) | Content::SoaOnly => Err(ZoneError::Diverged),
        }
    }
}
