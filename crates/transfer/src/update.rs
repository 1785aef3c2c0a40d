//! Dynamic UPDATE (RFC 2136): reads a request, and works out its change to a zone.

mod apply;

use wire::{Class, Entry, Message, Name, NameBuf, Rcode, Record, RecordRef, Rtype, Section};

pub use self::apply::UpdatedZone;

/// Why an update changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason} ({rcode})")]
pub struct Rejected {
    pub rcode: Rcode,
    pub reason: String,
}

impl Rejected {
    pub fn new(rcode: Rcode, reason: impl ToString) -> Self {
        Self { rcode, reason: reason.to_string() }
    }

    fn at(rcode: Rcode, owner: &Name, rtype: Rtype, fault: &str) -> Self {
        Self::new(rcode, format_args!("`{owner}` {rtype} {fault}"))
    }
}

/// A request that is well formed, and stays within its zone.
#[derive(Clone, Debug, Default)]
pub struct Update {
    conditions: Vec<Condition>,
    /// The sets that must exist with just these records (RFC 2136 §2.4.2).
    required: Vec<Record>,
    operations: Vec<(Operation, Record)>,
}

/// RFC 2136 §2.4.1 and §2.4.3 to §2.4.5. The type ANY stands for the name.
#[derive(Clone, Debug)]
struct Condition {
    owner: NameBuf,
    rtype: Rtype,
    must_exist: bool,
}

/// RFC 2136 §2.5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Add,
    DeleteSet,
    DeleteName,
    DeleteRecord,
}

impl Update {
    /// Reads the prerequisites and updates of a message for the zone `apex`.
    pub fn parse(message: &Message<'_>, apex: &Name) -> Result<Self, Rejected> {
        let mut update = Self::default();
        let mut records = message.records();
        while let Some(Entry { section, class, record }) =
            records.read().map_err(|error| Rejected::new(Rcode::FORMERR, error))?
            && section != Section::Additional
        {
            let reject = |rcode, fault| Rejected::at(rcode, record.owner, record.rtype, fault);
            if !record.owner.is_within(apex) {
                return Err(reject(Rcode::NOTZONE, "is outside the zone"));
            }
            let pushed = match section {
                Section::Answer => update.push_prerequisite(class, record),
                _ => update.push_operation(class, record),
            };
            pushed.ok_or_else(|| reject(Rcode::FORMERR, "has a wrong class, type, TTL or data"))?;
        }
        Ok(update)
    }

    /// Whether it reads or sets the SOA. Then it cannot share a new serial with other updates.
    pub fn concerns_soa(&self) -> bool {
        let operations = self.operations.iter().map(|(_, record)| record);
        self.required.iter().chain(operations).any(|record| record.rtype == Rtype::SOA)
    }

    /// RFC 2136 §3.2.
    fn push_prerequisite(&mut self, class: Class, record: RecordRef<'_>) -> Option<()> {
        let RecordRef { owner, rtype, ttl: 0, rdata } = record else { return None };
        match class {
            Class::IN if !rtype.is_meta() => self.required.push(record.to_record()),
            Class::ANY | Class::NONE if rdata.is_empty() => {
                let must_exist = class == Class::ANY;
                self.conditions.push(Condition { owner: owner.into(), rtype, must_exist });
            }
            _ => return None,
        }
        Some(())
    }

    /// RFC 2136 §3.4.1.
    fn push_operation(&mut self, class: Class, record: RecordRef<'_>) -> Option<()> {
        let operation = match (class, record.ttl, record.rdata) {
            (Class::ANY, 0, []) if record.rtype == Rtype::ANY => Operation::DeleteName,
            _ if record.rtype.is_meta() => return None,
            (Class::IN, ..) => Operation::Add,
            (Class::ANY, 0, []) => Operation::DeleteSet,
            (Class::NONE, 0, _) => Operation::DeleteRecord,
            _ => return None,
        };
        // RFC 2181 §8: a TTL with the top bit set counts as zero.
        let ttl = record.ttl.cast_signed().max(0).cast_unsigned();
        self.operations.push((operation, RecordRef { ttl, ..record }.to_record()));
        Some(())
    }
}
