//! Hands on the records while a long text is still read, so that they need not all be in memory.

use wire::Name;

use crate::Origin;
use crate::parser::{Apex, Parser, Sink};

/// In bytes of records. A small zone is never drained.
const DRAIN_EVERY: u64 = 256 << 10;

/// Takes the records read so far, with the zone's apex once that is known.
pub(crate) type Drain<'a, S> =
    &'a mut dyn FnMut(Option<&Name>, Vec<S>) -> Result<(), budget::Error>;

pub(crate) struct Sinks<'a, S> {
    /// The records before those in the parser's own sink, in order.
    pub(crate) full: Vec<S>,
    pub(crate) drain: Option<Drain<'a, S>>,
    /// Why draining failed, which has stopped the parser.
    pub(crate) failure: Option<budget::Error>,
    origin: Origin<'a>,
    drained_size: u64,
}

impl<'a, S: Sink> Sinks<'a, S> {
    pub(crate) fn new(origin: Origin<'a>) -> Self {
        Self { full: Vec::new(), drain: None, failure: None, origin, drained_size: 0 }
    }

    #[inline]
    pub(crate) fn drain_if_due(&mut self, parser: &mut Parser<S>) {
        if parser.notes.size - self.drained_size >= DRAIN_EVERY
            && let Some(drain) = self.drain.take()
        {
            let sinks = self.take(parser);
            let apex = (parser.context.apex_is != Apex::Guessed).then_some(&*parser.context.apex);
            // Records under a wrong origin are of no use.
            self.failure =
                (!self.guessed_wrong(parser)).then(|| drain(apex, sinks).err()).flatten();
            parser.notes.is_stopped |= self.failure.is_some();
            self.drain = self.failure.is_none().then_some(drain);
            self.drained_size = parser.notes.size;
        }
    }

    pub(crate) fn take(&mut self, parser: &mut Parser<S>) -> Vec<S> {
        self.full.push(std::mem::take(&mut parser.sink));
        std::mem::take(&mut self.full)
    }

    /// Whether records were read under another origin than the SOA then gave.
    pub(crate) fn guessed_wrong(&self, Parser { context, notes, .. }: &Parser<S>) -> bool {
        let (Origin::Fallback(guess), Apex::FromSoa) = (self.origin, context.apex_is) else {
            return false;
        };
        notes.used_guess && guess != Some(&context.apex)
    }
}
