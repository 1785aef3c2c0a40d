//! Reads a primary's reply to an SOA query, an AXFR (RFC 5936 §2.2) or an IXFR (RFC 1995 §4).

use std::{fmt, mem};

use budget::{Budget, Reservation};
use wire::{Class, Entry, Header, Name, Record, RecordRef, Rtype, Section, Serial, Soa};
use wire::{MessageError, edns, rdata, tsig::Key};
use zone::{Batch, Changeset, Place, Sorter, check};

use crate::Failure::{self, Inconsistent};
use crate::{Exchange, Intervals, Request};

/// A whole reply, checked.
pub struct Received {
    /// The primary's serial.
    pub serial: Serial,
    /// From the primary's SOA, and its EXPIRE option.
    pub intervals: Intervals,
    pub content: Content,
    /// For the log: the first few faulty records, which are served as they came, and a count of
    /// the rest.
    pub warnings: Vec<String>,
    /// The memory that changes will take until they are applied.
    pub reservation: Reservation,
}

/// Enough to show what kind of fault a zone has, without a line of log for each of its records.
const MAX_WARNINGS: usize = 10;
/// The connection is not read while so much is spilled, which takes a tenth of a second.
const RUN_LEN: u64 = 32 << 20;
/// An IXFR of this cost is taken whatever else fills the budget, since an AXFR would cost far more.
const SMALL_IXFR_COST: u64 = 12 << 20;

/// The most heap that changes take to check, sign, store and apply, from their size without
/// compression.
pub fn change_cost(records: u64, bytes: u64) -> u64 {
    768 * records + 4 * bytes
}

pub enum Content {
    /// The reply is to an SOA query, or has no newer version. A transfer may not have ended.
    SoaOnly,
    Whole(Box<Sorter>),
    /// Each with the old SOA first among the removed, and the new SOA first among the added.
    Changes(Vec<Changeset>),
}

pub struct XfrReader {
    exchange: Exchange,
    qtype: Rtype,
    held: Option<Serial>,
    max_size: u64,
    /// In records.
    max_difference: usize,
    size: u64,
    changed_records: u64,
    reservation: Reservation,
    expire_option: Option<u32>,
    /// The first record of the reply.
    soa: Option<Record>,
    state: State,
    warnings: Vec<String>,
    faulty_records: usize,
}

enum State {
    /// Only the next record tells whether the whole zone follows.
    Undecided,
    /// The sorter has what came before the batch.
    Whole(Batch, Box<Sorter>),
    Removing(Vec<Changeset>, Changeset),
    Adding(Vec<Changeset>, Changeset),
    Done(Content),
}

impl XfrReader {
    /// Also gives the request to send. Only a version newer than `held` is read to its end, and
    /// only up to `max_size` bytes of records without compression.
    pub fn start(
        apex: &Name,
        request: Request<'_>,
        (held, max_size): (Option<Serial>, u64),
        (id, key): (u16, Option<&Key>),
        now: u64,
    ) -> (Self, Vec<u8>) {
        let qtype = request.qtype();
        let (exchange, bytes) = Exchange::start(apex, request, id, key, now);
        let (size, expire_option, soa, state) = (0, None, None, State::Undecided);
        let (warnings, faulty_records) = (Vec::new(), 0);
        (
            Self {
                exchange,
                qtype,
                held,
                max_size,
                max_difference: usize::MAX,
                size,
                changed_records: 0,
                reservation: Budget::of_process().reservation(),
                expire_option,
                soa,
                state,
                warnings,
                faulty_records,
            },
            bytes,
        )
    }

    /// Makes an IXFR fail as soon as one of its differences has more records.
    pub fn limit_differences(&mut self, records: usize) {
        self.max_difference = records;
    }

    /// Takes the next message. Once it has given a result or failed, it must not be used again.
    pub fn receive(&mut self, bytes: &[u8], now: u64) -> Result<Option<Received>, Failure> {
        let message = self.exchange.accept(bytes, now)?;
        if message.header.has(Header::TC) {
            return Err(Inconsistent("a message is truncated"));
        }
        if self.qtype == Rtype::SOA && !message.header.has(Header::AA) {
            return Err(Inconsistent("the peer is not authoritative for the zone"));
        }
        let option = message.edns.and_then(|opt| opt.option(edns::EXPIRE)?.try_into().ok());
        self.expire_option = self.expire_option.or(option.map(u32::from_be_bytes));

        let mut records = message.records();
        while !matches!(self.state, State::Done(Content::SoaOnly))
            && let Some(Entry { section: Section::Answer, class, record }) =
                records.read_unvalidated()?
        {
            if class != Class::IN || record.rtype.is_meta() {
                return Err(Inconsistent("a record has a class or type that no zone can hold"));
            }
            self.validate(record)?;
            self.take(record)?;
        }

        self.account_for_memory()?;
        let soa = self.soa.as_ref().ok_or(Inconsistent("the reply has no SOA"))?;
        let State::Done(content) = &mut self.state else { return Ok(None) };
        self.exchange.finish()?;
        let soa = parse(&soa.rdata);
        // Two secondaries that feed each other would otherwise pass a dying copy to and fro for ever.
        let is_newer = self.held.is_some() && !matches!(content, Content::SoaOnly);
        if self.expire_option == Some(0) && soa.expire > 0 && !is_newer {
            return Err(Inconsistent("the peer's own copy is about to expire"));
        }
        let intervals = Intervals::of(&soa, self.expire_option);
        let content = mem::replace(content, Content::SoaOnly);
        let mut warnings = mem::take(&mut self.warnings);
        if let unnamed @ 1.. = self.faulty_records - warnings.len() {
            warnings.push(format!("{unnamed} more faulty records are served as they came"));
        }
        let reservation = mem::replace(&mut self.reservation, Budget::of_process().reservation());
        Ok(Some(Received { serial: soa.serial, intervals, content, warnings, reservation }))
    }

    /// The sorter of a whole zone, if it must spill before more is received.
    pub fn full_sorter(&mut self) -> Option<&mut Sorter> {
        let State::Whole(_, sorter) = &mut self.state else { return None };
        sorter.is_full().then_some(sorter)
    }

    fn account_for_memory(&mut self) -> Result<(), Failure> {
        if let State::Whole(batch, sorter) = &mut self.state {
            batch.take_full().into_iter().for_each(|full| sorter.push(full));
        } else if self.changed_records > 0 {
            let cost = change_cost(self.changed_records, self.size);
            if cost > SMALL_IXFR_COST && !self.reservation.try_resize(cost, 0) {
                return Err(Failure::OverBudget);
            }
        }
        Ok(())
    }

    /// The size of the records so far, without compression.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Refuses data that cannot be served, and notes the faults of data that can.
    #[inline]
    fn validate(&mut self, record: RecordRef<'_>) -> Result<(), MessageError> {
        let RecordRef { owner, rtype, rdata, .. } = record;
        let invalid = rdata::validate_transferred(rtype, rdata)
            .map_err(|cause| MessageError::InvalidData { owner: owner.into(), cause })?;
        if let Some(invalid) = invalid {
            self.warn(format_args!("at `{owner}`, {invalid}"));
        } else if let Some((fault, _)) = check::misplacement(owner, rtype, self.exchange.apex()) {
            self.warn(format_args!("`{owner}` has {fault}"));
        }
        Ok(())
    }

    #[cold]
    fn warn(&mut self, fault: fmt::Arguments<'_>) {
        if !matches!(self.state, State::Removing(..)) {
            self.faulty_records += 1;
            if self.faulty_records <= MAX_WARNINGS {
                self.warnings.push(format!("{fault}; it is served as it came"));
            }
        }
    }

    #[inline]
    fn take(&mut self, record: RecordRef<'_>) -> Result<(), Failure> {
        let apex = self.exchange.apex();
        if record.rtype == Rtype::SOA && record.owner == apex {
            return self.take_soa(record);
        }
        self.size += record.wire_len() as u64;
        if self.size > self.max_size {
            return Err(Failure::TooLarge(self.max_size));
        }
        match &mut self.state {
            State::Whole(batch, _) => batch.push(record, Place::NOWHERE),
            // A whole zone loses such records too, when it is sorted.
            State::Removing(..) | State::Adding(..) if !record.owner.is_within(apex) => {}
            State::Removing(_, change) | State::Adding(_, change)
                if change.record_count() >= self.max_difference =>
            {
                return Err(Failure::LargeDifference(self.max_difference));
            }
            State::Removing(_, Changeset { removed: records, .. })
            | State::Adding(_, Changeset { added: records, .. }) => {
                records.push(record.to_record());
                self.changed_records += 1;
            }
            State::Undecided => {
                let soa = self.soa.as_ref().ok_or(Inconsistent("the reply starts with no SOA"))?;
                self.state = State::Whole(batch_of(&[soa.view(), record]), new_sorter());
            }
            State::Done(_) => return Err(AFTER_THE_END),
        }
        Ok(())
    }

    fn take_soa(&mut self, record: RecordRef<'_>) -> Result<(), Failure> {
        let serial = parse(record.rdata).serial;
        let Some(first) = &self.soa else {
            if self.qtype == Rtype::SOA || !self.held.is_none_or(|held| serial > held) {
                self.state = State::Done(Content::SoaOnly);
            }
            self.size += record.wire_len() as u64;
            self.soa = Some(record.to_record());
            return Ok(());
        };
        let last_serial = parse(&first.rdata).serial;
        let close = |content, soa: &[u8]| match rdata::canonical_cmp(Rtype::SOA, &first.rdata, soa)
        {
            order if order.is_eq() => Ok(State::Done(content)),
            _ => Err(Inconsistent("the closing SOA differs from the opening one")),
        };
        let open = |changes, expected| {
            if serial != expected {
                return Err(Failure::WrongBase { expected, found: serial });
            }
            let change = Changeset { removed: vec![record.to_record()], added: Vec::new() };
            Ok(State::Removing(changes, change))
        };
        self.state = match (mem::replace(&mut self.state, State::Undecided), self.held) {
            (State::Undecided, Some(held)) if self.qtype == Rtype::IXFR => open(Vec::new(), held)?,
            (State::Undecided, _) => close(whole(batch_of(&[record]), new_sorter()), record.rdata)?,
            (State::Whole(batch, sorter), _) => close(whole(batch, sorter), record.rdata)?,
            (State::Removing(changes, mut change), _) => {
                let is_newer = serial > parse(&change.removed[0].rdata).serial;
                if !is_newer {
                    return Err(Inconsistent("a difference does not raise the serial"));
                }
                self.size += 2 * record.wire_len() as u64;
                self.changed_records += 2;
                if self.size > self.max_size {
                    return Err(Failure::TooLarge(self.max_size));
                }
                change.added.push(record.to_record());
                State::Adding(changes, change)
            }
            (State::Adding(mut changes, change), _) => {
                let reached = parse(&change.added[0].rdata).serial;
                if reached == last_serial {
                    close(Content::SoaOnly, &change.added[0].rdata)?;
                    changes.push(change);
                    close(Content::Changes(changes), record.rdata)?
                } else {
                    changes.push(change);
                    open(changes, reached)?
                }
            }
            (State::Done(_), _) => return Err(AFTER_THE_END),
        };
        Ok(())
    }
}

const AFTER_THE_END: Failure = Inconsistent("records follow the closing SOA");

fn new_sorter() -> Box<Sorter> {
    Sorter::with_run_len(Budget::of_process(), RUN_LEN).into()
}

fn whole(last: Batch, mut sorter: Box<Sorter>) -> Content {
    sorter.push(last);
    Content::Whole(sorter)
}

fn batch_of(records: &[RecordRef<'_>]) -> Batch {
    let mut batch = Batch::default();
    records.iter().for_each(|&record| batch.push(record, Place::NOWHERE));
    batch
}

fn parse(rdata: &[u8]) -> Soa<'_> {
    Soa::parse(rdata).expect("an SOA is taken only if it is well formed")
}
