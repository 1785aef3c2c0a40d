//! When each secondary zone is refreshed, from which primary, and when it expires
//! (RFC 1034 §4.3.5, RFC 1996 §3.11, RFC 7314 §4).
//!
//! A *round* tries a zone's primaries in turn, each in an *attempt*. Times are seconds on a steady
//! clock.

mod round;
mod table;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;
use wire::{Name, NameBuf};

use self::round::Round;
pub use self::round::{Method, Urge};
use self::table::{Entry, Id, NEVER, Table};
use crate::Intervals;
use crate::lanes::Lanes;
use crate::timing::back_off;

/// BIND serves ten transfers at once unless told otherwise, and turns more away.
const MAX_ATTEMPTS_AT_ONE: usize = 8;

/// A zone's settings, as far as the schedule needs them.
pub trait Primaries: Clone {
    fn address(&self, index: usize) -> Option<SocketAddr>;
    fn count(&self) -> usize;
}

/// The state in which a zone joins the schedule.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub intervals: Intervals,
    pub refresh_at: u32,
    pub expire_at: u32,
}

/// Leave to ask one primary. It must be handed back to [`Schedule::finish`].
pub struct Attempt<P> {
    pub apex: NameBuf,
    pub settings: P,
    pub primary: usize,
    pub method: Method,
    ticket: Ticket,
    slot: Option<SocketAddr>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// The primary has what we have.
    Current(Intervals),
    /// A new version came. With a reason, it is not served yet.
    Fetched(Intervals, Option<Arc<str>>),
    Failed(Arc<str>),
    /// The primary says nothing at all, so the zones that wait for it need not try.
    Unreachable(Arc<str>),
    /// The fault is ours, such as a full disk, and may be gone long before RETRY.
    NotStored(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Renewed {
        apex: NameBuf,
        expire_at: u32,
    },
    Expired(NameBuf),
    /// The round that an operator asked for is over.
    Ended {
        apex: NameBuf,
        error: Option<Arc<str>>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Absent during a round.
    pub refresh_at: Option<u32>,
    pub expire_at: Option<u32>,
    pub failures: u32,
    pub error: Option<Arc<str>>,
}

pub struct Schedule<P> {
    table: Table<P>,
    /// Only zones in a round or in trouble are in these, so a resting zone costs little.
    rounds: HashMap<Id, Round>,
    troubles: HashMap<Id, Trouble>,
    lanes: Lanes<Ticket>,
    tickets: u32,
    reports: VecDeque<Report>,
    random: Rng,
}

/// A place in a lane, which is void unless the zone's round still has its number.
#[derive(Clone, Copy)]
struct Ticket {
    zone: Id,
    number: u32,
}

struct Trouble {
    failures: u32,
    error: Arc<str>,
}

impl<P: Primaries> Schedule<P> {
    pub fn new(max_attempts: usize, seed: u64) -> Self {
        Self {
            table: Table::default(),
            rounds: HashMap::new(),
            troubles: HashMap::new(),
            lanes: Lanes::new(max_attempts, MAX_ATTEMPTS_AT_ONE),
            tickets: 0,
            reports: VecDeque::new(),
            random: Rng::with_seed(seed),
        }
    }

    pub fn set_max_attempts(&mut self, max_attempts: usize) {
        self.lanes.slots = max_attempts;
    }

    /// Adds a zone, which is due at once unless we hold a version. A zone that is here already
    /// keeps its timers and takes the settings; if the primaries are new, they are asked.
    pub fn insert(&mut self, apex: &Name, settings: P, holding: Option<Holding>) {
        if let Some(zone) = self.table.find(apex) {
            let old = std::mem::replace(&mut self.table[zone].settings, settings.clone());
            let is_moved = (0..=old.count()).any(|i| old.address(i) != settings.address(i));
            if is_moved || self.troubles.contains_key(&zone) {
                self.begin(zone, Round::new(Urge::Timer));
            }
            return;
        }
        let intervals = holding.map(|holding| holding.intervals);
        let zone = self.table.insert(Entry::new(apex, settings, intervals));
        let (refresh_at, expire_at) = holding.map_or((0, NEVER), |h| (h.refresh_at, h.expire_at));
        self.table.set_timers(zone, Some(refresh_at), Some(expire_at));
    }

    pub fn remove(&mut self, apex: &Name) {
        let Some(zone) = self.table.find(apex) else { return };
        self.table.remove(zone);
        self.troubles.remove(&zone);
        if self.rounds.remove(&zone).is_some_and(|round| round.is_awaited()) {
            let error = Some("the zone is no longer a secondary".into());
            self.reports.push_back(Report::Ended { apex: apex.into(), error });
        }
    }

    /// Starts a round now, whatever the back-off, or after the attempt that is under way.
    /// False if there is no such zone.
    pub fn urge(&mut self, apex: &Name, urge: Urge) -> bool {
        self.table.find(apex).map(|zone| self.begin(zone, Round::new(urge))).is_some()
    }

    /// Fires the timers that are due, and gives the next attempt that may start.
    pub fn start(&mut self, now: u32) -> Option<Attempt<P>> {
        while let Some(zone) = self.table.due(now) {
            if self.table[zone].expire_at() <= now {
                self.table.set_timers(zone, None, Some(NEVER));
                self.reports.push_back(Report::Expired(self.table[zone].apex.clone()));
            } else {
                self.begin(zone, Round::new(Urge::Timer));
            }
        }
        while let Some((peer, ticket)) = self.lanes.start() {
            let Some(round) = round_of(&mut self.rounds, ticket) else {
                self.lanes.finish(peer);
                continue;
            };
            round.is_under_way = true;
            let Entry { apex, settings, .. } = &self.table[ticket.zone];
            let (primary, method) = (round.primary(settings.count()), round.method);
            let (apex, settings) = (apex.clone(), settings.clone());
            return Some(Attempt { apex, settings, primary, method, ticket, slot: Some(peer) });
        }
        None
    }

    /// Lets another attempt start, once this one needs its primary no more.
    pub fn release(&mut self, attempt: &mut Attempt<P>) {
        if let Some(peer) = attempt.slot.take() {
            self.lanes.finish(peer);
        }
    }

    pub fn finish(&mut self, mut attempt: Attempt<P>, outcome: &Outcome, now: u32) {
        let waiting = match (outcome, attempt.slot) {
            (Outcome::Unreachable(_), Some(peer)) => self.lanes.drain(peer),
            _ => VecDeque::new(),
        };
        self.release(&mut attempt);
        for ticket in [attempt.ticket].into_iter().chain(waiting) {
            self.advance(ticket, outcome, now);
        }
        if self.rounds.is_empty() {
            self.rounds.shrink_to(self.lanes.slots);
        }
    }

    pub fn report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// When a timer next fires.
    pub fn next_due(&self) -> Option<u32> {
        self.table.next_due()
    }

    pub fn standing(&self, apex: &Name) -> Option<Standing> {
        let zone = self.table.find(apex)?;
        let (entry, trouble) = (&self.table[zone], self.troubles.get(&zone));
        Some(Standing {
            refresh_at: Some(entry.refresh_at()).filter(|&time| time != NEVER),
            expire_at: Some(entry.expire_at()).filter(|&time| time != NEVER),
            failures: trouble.map_or(0, |trouble| trouble.failures),
            error: trouble.map(|trouble| trouble.error.clone()),
        })
    }

    pub fn in_a_round(&self) -> impl Iterator<Item = &Name> {
        self.rounds.keys().map(|&zone| &*self.table[zone].apex)
    }

    /// How many zones are in a round, and how many failed their last.
    pub fn load(&self) -> (usize, usize) {
        (self.rounds.len(), self.troubles.len())
    }

    fn begin(&mut self, zone: Id, mut round: Round) {
        self.table.set_timers(zone, Some(NEVER), None);
        match self.rounds.get_mut(&zone) {
            Some(current) if current.is_under_way => return current.follow_with(round),
            Some(waiting) => round.absorb(waiting),
            None => {}
        }
        self.enqueue(zone, round);
    }

    fn enqueue(&mut self, zone: Id, mut round: Round) {
        let settings = &self.table[zone].settings;
        let Some(peer) = settings.address(round.primary(settings.count())) else { return };
        self.tickets = self.tickets.wrapping_add(1);
        (round.ticket, round.is_under_way) = (self.tickets, false);
        self.lanes.push(peer, Ticket { zone, number: round.ticket }, round.is_urgent);
        self.rounds.insert(zone, round);
    }

    /// Takes the outcome at one primary, and goes on to the next or ends the round.
    fn advance(&mut self, ticket: Ticket, outcome: &Outcome, now: u32) {
        let zone = ticket.zone;
        let Some(mut round) = round_of(&mut self.rounds, ticket).map(std::mem::take) else {
            return;
        };
        self.rounds.remove(&zone);
        let (goes_on, error) = match outcome {
            Outcome::Current(intervals) => {
                // Another primary may have given us longer (RFC 7314 §4).
                let left = self.table[zone].expire_at();
                self.renew(zone, *intervals, if left == NEVER { 0 } else { left }, now);
                round.is_confirmed = true;
                (round.asks_all, None)
            }
            Outcome::Fetched(intervals, hindrance) => {
                self.renew(zone, *intervals, 0, now);
                round.is_confirmed = true;
                (false, hindrance.clone())
            }
            Outcome::Failed(error) | Outcome::Unreachable(error) => {
                (true, (!round.is_confirmed).then(|| error.clone()))
            }
            Outcome::NotStored(error) => {
                round.is_confirmed = false;
                (false, Some(error.clone()))
            }
        };
        let count = self.table[zone].settings.count();
        if goes_on && round.tried + 1 < count {
            return self.enqueue(zone, round.go_on(count));
        }
        let next = round.take_next();
        if round.is_awaited() && !next.as_ref().is_some_and(Round::is_awaited) {
            let apex = self.table[zone].apex.clone();
            self.reports.push_back(Report::Ended { apex, error: error.clone() });
        }
        let error = error.filter(|_| !round.is_confirmed);
        let pause = self.pause(zone, error, matches!(outcome, Outcome::NotStored(_)));
        match next {
            Some(next) => self.enqueue(zone, next),
            None => {
                self.table.set_timers(zone, Some(now.saturating_add(pause).min(NEVER - 1)), None)
            }
        }
    }

    fn renew(&mut self, zone: Id, intervals: Intervals, at_least: u32, now: u32) {
        // `now` is rounded down, and a zone must not expire early.
        let expire_at = (now + 1).saturating_add(intervals.expire).clamp(at_least, NEVER - 1);
        self.table[zone].intervals = Some(intervals);
        self.table.set_timers(zone, None, Some(expire_at));
        self.reports.push_back(Report::Renewed { apex: self.table[zone].apex.clone(), expire_at });
    }

    /// Records how a round ended, and gives the time until the next.
    fn pause(&mut self, zone: Id, error: Option<Arc<str>>, is_our_fault: bool) -> u32 {
        let failures = self.troubles.remove(&zone).map_or(0, |trouble| trouble.failures) + 1;
        let intervals = self.table[zone].intervals;
        match (error, intervals) {
            (None, Some(intervals)) => intervals.until_refresh(&mut self.random),
            (error, _) => {
                self.troubles.extend(error.map(|error| (zone, Trouble { failures, error })));
                back_off(intervals.filter(|_| !is_our_fault), failures, &mut self.random)
            }
        }
    }
}

fn round_of(rounds: &mut HashMap<Id, Round>, ticket: Ticket) -> Option<&mut Round> {
    rounds.get_mut(&ticket.zone).filter(|round| round.ticket == ticket.number)
}
