//! One pass over a zone's primaries, and what brought it about.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urge {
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

#[derive(Default)]
pub(super) struct Round {
    pub(super) method: Method,
    pub(super) is_urgent: bool,
    /// Whether a primary that has nothing new is not the last word: it may have fallen behind.
    pub(super) asks_all: bool,
    pub(super) tried: usize,
    /// A primary has vouched for our version.
    pub(super) is_confirmed: bool,
    pub(super) is_under_way: bool,
    pub(super) ticket: u32,
    first: usize,
    is_awaited: bool,
    /// What was asked for during the attempt that is under way.
    next: Option<Box<Round>>,
}

impl Round {
    pub(super) fn new(urge: Urge) -> Self {
        let plain = Self { asks_all: true, is_urgent: urge != Urge::Timer, ..Self::default() };
        match urge {
            Urge::Timer => plain,
            Urge::Notify { primary, is_newer } => Self {
                method: if is_newer { Method::Transfer } else { Method::Check },
                first: primary.unwrap_or(0),
                asks_all: primary.is_none(),
                ..plain
            },
            Urge::Operator { force } => {
                let method = if force { Method::Force } else { Method::Check };
                Self { method, is_awaited: true, ..plain }
            }
        }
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
