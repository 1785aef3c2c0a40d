//! Which secondary zone asks which primary next (RFC 1034 §4.3.5, RFC 1996 §3.11).
//!
//! A *round* tries a zone's primaries in turn, each in an *attempt*. Only zones in a round are here.

mod round;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use wire::ZoneName;

use self::round::Round;
pub use self::round::{Findings, Method, Trigger};
use crate::{FairQueue, Intervals};

/// BIND serves ten transfers at once unless told otherwise, and turns more away.
const MAX_ATTEMPTS_AT_ONE: usize = 8;

/// A zone's settings, as far as the queue needs them.
pub trait Primaries: Clone {
    fn address(&self, index: usize) -> Option<SocketAddr>;
    fn count(&self) -> usize;
}

/// The right to ask one primary. It must be handed back to [`RefreshQueue::finish`].
pub struct Attempt<P> {
    pub settings: P,
    pub primary: usize,
    pub method: Method,
    ticket: Ticket,
    slot: Option<SocketAddr>,
}

/// How an attempt ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The primary has what we have.
    Current(Intervals),
    /// A new version came, and is served or held.
    Fetched(Intervals),
    Failed(Arc<str>),
    /// The primary has a newer version, which did not come.
    Missed(Arc<str>),
    /// The primary's serial is behind ours.
    Behind(Arc<str>),
    /// The primary says nothing at all, so the zones that wait for it need not try.
    Unreachable(Arc<str>),
    /// The fault is ours, such as a full disk, and may be gone long before RETRY.
    NotStored(Arc<str>),
}

pub struct RoundEnd {
    pub apex: ZoneName,
    pub findings: Findings,
    /// Whether this is the end that an operator waits for.
    pub is_awaited: bool,
}

pub struct RefreshQueue<P> {
    rounds: HashMap<ZoneName, (P, Round)>,
    queue: FairQueue<SocketAddr, Ticket>,
    tickets: u32,
}

/// A place in the queue, which is obsolete unless the zone's round still has its number.
struct Ticket {
    apex: ZoneName,
    number: u32,
}

impl<P> Attempt<P> {
    pub fn apex(&self) -> &ZoneName {
        &self.ticket.apex
    }
}

impl<P: Primaries> RefreshQueue<P> {
    pub fn new(max_attempts: usize) -> Self {
        let queue = FairQueue::new(max_attempts, MAX_ATTEMPTS_AT_ONE);
        Self { rounds: HashMap::new(), queue, tickets: 0 }
    }

    pub fn set_max_attempts(&mut self, max_attempts: usize) {
        self.queue.slots = max_attempts;
    }

    /// Starts a round now, or after the attempt that is under way.
    pub fn begin(&mut self, apex: &ZoneName, settings: P, trigger: Trigger) {
        let mut round = Round::new(trigger);
        match self.rounds.get_mut(apex) {
            Some((old, current)) if current.is_under_way => {
                *old = settings;
                return current.follow_with(round);
            }
            Some((_, waiting)) => round.absorb(waiting),
            None => {}
        }
        self.enqueue(apex.into(), settings, round);
    }

    /// Ends the zone's round. The outcome of an attempt that is under way will count for nothing.
    pub fn cancel(&mut self, apex: &ZoneName) {
        self.rounds.remove(apex);
    }

    pub fn can_start(&self) -> bool {
        self.queue.can_start()
    }

    pub fn start(&mut self) -> Option<Attempt<P>> {
        while let Some((peer, ticket)) = self.queue.start() {
            let entry = self.rounds.get_mut(&ticket.apex);
            let Some((settings, round)) = entry.filter(|(_, it)| it.ticket == ticket.number) else {
                self.queue.finish(&peer);
                continue;
            };
            round.is_under_way = true;
            let (primary, method) = (round.primary(settings.count()), round.method);
            let settings = settings.clone();
            return Some(Attempt { settings, primary, method, ticket, slot: Some(peer) });
        }
        None
    }

    /// Lets another attempt start, once this one needs its primary no more.
    pub fn release(&mut self, attempt: &mut Attempt<P>) {
        if let Some(peer) = attempt.slot.take() {
            self.queue.finish(&peer);
        }
    }

    pub fn is_cancelled(&self, attempt: &Attempt<P>) -> bool {
        self.is_obsolete(&attempt.ticket)
    }

    /// Gives the rounds that this ends.
    pub fn finish(&mut self, mut attempt: Attempt<P>, outcome: &Outcome) -> Vec<RoundEnd> {
        let waiting = match (outcome, attempt.slot) {
            (Outcome::Unreachable(_), Some(peer)) => self.queue.take(&peer, usize::MAX),
            _ => Vec::new(),
        };
        self.release(&mut attempt);
        let tickets = [attempt.ticket].into_iter().chain(waiting);
        let ends = tickets.filter_map(|ticket| self.advance(ticket, outcome)).collect();
        if self.rounds.is_empty() {
            self.rounds.shrink_to(self.queue.slots);
        }
        ends
    }

    pub fn contains(&self, apex: &ZoneName) -> bool {
        self.rounds.contains_key(apex)
    }

    pub fn zones(&self) -> impl ExactSizeIterator<Item = &ZoneName> {
        self.rounds.keys()
    }

    fn is_obsolete(&self, ticket: &Ticket) -> bool {
        self.rounds.get(&ticket.apex).is_none_or(|(_, round)| round.ticket != ticket.number)
    }

    fn enqueue(&mut self, apex: ZoneName, settings: P, mut round: Round) {
        let Some(peer) = settings.address(round.primary(settings.count())) else { return };
        self.tickets = self.tickets.wrapping_add(1);
        (round.ticket, round.is_under_way) = (self.tickets, false);
        self.queue.push(peer, Ticket { apex: apex.clone(), number: round.ticket }, round.is_urgent);
        self.rounds.insert(apex, (settings, round));
    }

    /// Takes the outcome at one primary, and goes on to the next or ends the round.
    fn advance(&mut self, ticket: Ticket, outcome: &Outcome) -> Option<RoundEnd> {
        if self.is_obsolete(&ticket) {
            return None;
        }
        let (apex, (settings, mut round)) = self.rounds.remove_entry(&ticket.apex)?;
        let count = settings.count();
        if round.record(outcome) && round.tried + 1 < count {
            self.enqueue(apex, settings, round.go_on(count));
            return None;
        }
        let next = round.take_next();
        let is_awaited = round.is_awaited() && !next.as_ref().is_some_and(Round::is_awaited);
        if let Some(next) = next {
            self.enqueue(apex, settings, next);
        }
        Some(RoundEnd { apex: ticket.apex, findings: round.findings, is_awaited })
    }
}
