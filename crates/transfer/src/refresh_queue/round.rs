//! One pass over a zone's primaries, and what brought it about.

use std::sync::Arc;

use super::Outcome;
use crate::Intervals;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Timer,
    /// `primary` is the sender, if that is one. `is_newer` if it named a serial beyond ours.
    Notify {
        primary: Option<usize>,
        is_newer: bool,
    },
    /// The end of the round is reported.
    Operator {
        force: bool,
    },
}

/// How an attempt begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// Ask for the SOA, and transfer if it is newer.
    #[default]
    Check,
    /// A newer version was announced, so save that round trip.
    Transfer,
    /// Take the whole zone, whatever its serial.
    Force,
}

/// What the primaries have said in one round.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// Present if a primary has confirmed our version, or given a new one.
    pub intervals: Option<Intervals>,
    /// Why the round failed: no primary confirmed it, or a newer version did not come.
    pub error: Option<Arc<str>>,
    /// Whether a primary has a newer version, which did not come.
    pub has_missed: bool,
    /// Whether every primary that answered is behind us.
    pub is_ahead: bool,
    pub is_our_fault: bool,
}

#[derive(Default)]
pub(super) struct Round {
    pub(super) method: Method,
    pub(super) is_urgent: bool,
    /// Whether a primary that has nothing new is not the last word: it may have fallen behind.
    asks_all: bool,
    pub(super) tried: usize,
    pub(super) findings: Findings,
    pub(super) is_under_way: bool,
    pub(super) ticket: u32,
    first: usize,
    is_awaited: bool,
    /// What was asked for during the attempt that is under way.
    next: Option<Box<Round>>,
}

impl Round {
    pub(super) fn new(trigger: Trigger) -> Self {
        let plain =
            Self { asks_all: true, is_urgent: trigger != Trigger::Timer, ..Self::default() };
        match trigger {
            Trigger::Timer => plain,
            Trigger::Notify { primary, is_newer } => Self {
                method: if is_newer { Method::Transfer } else { Method::Check },
                first: primary.unwrap_or(0),
                asks_all: primary.is_none(),
                ..plain
            },
            Trigger::Operator { force } => {
                let method = if force { Method::Force } else { Method::Check };
                Self { method, is_awaited: true, ..plain }
            }
        }
    }

    /// Takes note of one primary's outcome, and tells whether to ask the next.
    pub(super) fn record(&mut self, outcome: &Outcome) -> bool {
        let found = &mut self.findings;
        let is_open = found.intervals.is_none() && !found.has_missed;
        let is_announced = self.method == Method::Transfer && self.tried == 0;
        match outcome {
            Outcome::Unreachable(error) if is_announced => {
                (found.error, found.has_missed) = (Some(error.clone()), true);
            }
            Outcome::Current(intervals) => {
                (found.intervals, found.is_ahead) = (Some(*intervals), false);
                found.error.take_if(|_| !found.has_missed);
                return self.asks_all || found.has_missed;
            }
            Outcome::Fetched(intervals) => {
                *found = Findings { intervals: Some(*intervals), ..Findings::default() };
                return false;
            }
            Outcome::Missed(error) | Outcome::NotStored(error) => {
                (found.error, found.has_missed, found.is_ahead) =
                    (Some(error.clone()), true, false);
                found.is_our_fault = matches!(outcome, Outcome::NotStored(_));
            }
            Outcome::Behind(error) if is_open => {
                (found.error, found.is_ahead) = (Some(error.clone()), true);
            }
            Outcome::Failed(error) | Outcome::Unreachable(error) if is_open && !found.is_ahead => {
                found.error = Some(error.clone());
            }
            Outcome::Behind(_) | Outcome::Failed(_) | Outcome::Unreachable(_) => {}
        }
        !found.is_our_fault
    }

    /// Whose turn it is among `count` primaries.
    pub(super) fn primary(&self, count: usize) -> usize {
        (self.first + self.tried) % count.max(1)
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited || self.next.as_ref().is_some_and(|next| next.is_awaited)
    }

    /// Takes on the duties of a round that this one replaces.
    pub(super) fn absorb(&mut self, earlier: &Self) {
        earlier.next.iter().for_each(|next| self.absorb(next));
        self.method = self.method.max(earlier.method);
        self.is_urgent |= earlier.is_urgent;
        self.is_awaited |= earlier.is_awaited;
        self.asks_all |= earlier.asks_all || earlier.first != self.first;
    }

    pub(super) fn follow_with(&mut self, mut round: Self) {
        self.next.iter().for_each(|earlier| round.absorb(earlier));
        self.next = Some(round.into());
    }

    /// Turns to the next primary, or to the one that a NOTIFY has named meanwhile. A primary
    /// that has just had its turn cannot win it back that way, or it could starve the others.
    pub(super) fn go_on(mut self, count: usize) -> Self {
        let done = self.primary(count);
        match self.next.take_if(|next| next.primary(count) != done) {
            Some(mut next) => {
                next.absorb(&self);
                *next
            }
            None => Self { tried: self.tried + 1, ..self },
        }
    }

    pub(super) fn take_next(&mut self) -> Option<Self> {
        self.next.take().map(|next| *next)
    }
}
