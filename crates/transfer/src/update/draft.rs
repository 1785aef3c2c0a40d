//! A zone with updates applied on top, one after the other, for one commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wire::{Name, NameBuf, Rcode, Record, RecordRef, Rtype, Soa, rdata};
use zone::{Changeset, NodeBuf, SetKey, ZoneRead};

use super::{Condition, Operation, Rejected, Update};

pub struct Draft<'a, Z> {
    zone: &'a Z,
    names: HashMap<NameBuf, Records>,
}

/// One name, as the zone has it and as it stands now.
struct Records {
    before: NodeBuf,
    /// None is empty.
    sets: BTreeMap<SetKey, Set>,
}

#[derive(Default)]
struct Set {
    ttl: u32,
    /// Each record's data, by its canonical form.
    rdatas: BTreeMap<Box<[u8]>, Box<[u8]>>,
}

impl<'a, Z: ZoneRead> Draft<'a, Z> {
    pub fn new(zone: &'a Z) -> Self {
        Self { zone, names: HashMap::new() }
    }

    /// Applies all of `update` or none of it. `may_change` says which sets are the client's.
    pub fn apply(
        &mut self,
        update: &Update,
        may_change: impl Fn(&Name, Rtype) -> bool,
    ) -> Result<(), Rejected> {
        update.conditions.iter().try_for_each(|condition| self.check(condition))?;
        self.check_required(&update.required)?;
        for (operation, record) in &update.operations {
            self.check_permission(*operation, record, &may_change)?;
        }
        for (operation, record) in &update.operations {
            let is_apex = *record.owner == *self.zone.apex();
            self.at(&record.owner).change(*operation, record, is_apex);
        }
        Ok(())
    }

    /// What all the applied updates add up to.
    pub fn into_changeset(self) -> Changeset {
        let mut change = Changeset::default();
        for Records { before, sets } in self.names.values() {
            let owner = before.view().owner;
            let records = sets.iter().flat_map(|(key, set)| {
                let (rtype, ttl) = (key.rtype(), set.ttl);
                set.rdatas.values().map(move |rdata| RecordRef { owner, rtype, ttl, rdata })
            });
            change.push_difference(before.view(), NodeBuf::from_records(owner, records).view());
        }
        change
    }

    /// RFC 2136 §3.2.1 and §3.2.2.
    fn check(&mut self, condition: &Condition) -> Result<(), Rejected> {
        let Condition { ref owner, rtype, must_exist } = *condition;
        let mut types = self.at(owner).types();
        let (exists, if_absent, if_present) = match rtype {
            Rtype::ANY => (types.any(|t| !is_proof(t)), Rcode::NXDOMAIN, Rcode::YXDOMAIN),
            _ => (types.any(|t| t == rtype), Rcode::NXRRSET, Rcode::YXRRSET),
        };
        match (must_exist, exists) {
            (true, false) => Err(Rejected::at(if_absent, owner, rtype, "must exist")),
            (false, true) => Err(Rejected::at(if_present, owner, rtype, "must not exist")),
            _ => Ok(()),
        }
    }

    /// RFC 2136 §3.2.3.
    fn check_required(&mut self, required: &[Record]) -> Result<(), Rejected> {
        let mut sets = HashMap::<_, BTreeSet<Box<[u8]>>>::new();
        for Record { owner, rtype, rdata, .. } in required {
            let set = sets.entry((owner, SetKey::of(*rtype, rdata))).or_default();
            set.insert(rdata::canonical(*rtype, rdata).into());
        }
        for ((owner, key), wanted) in sets {
            if !self.at(owner).sets.get(&key).is_some_and(|set| set.rdatas.keys().eq(&wanted)) {
                return Err(Rejected::at(Rcode::NXRRSET, owner, key.rtype(), "has other data"));
            }
        }
        Ok(())
    }

    /// RFC 2136 §3.3. To delete a name takes leave for every set that would go.
    fn check_permission(
        &mut self,
        operation: Operation,
        record: &Record,
        may_change: impl Fn(&Name, Rtype) -> bool,
    ) -> Result<(), Rejected> {
        let Record { owner, rtype, .. } = record;
        let refuse = |rtype, fault| Err(Rejected::at(Rcode::REFUSED, owner, rtype, fault));
        let is_apex = **owner == *self.zone.apex();
        // The signer writes these two sets anew with every change, but yields to algorithm 0,
        // which asks the parent to remove the DS (RFC 8078 §4).
        let is_for_parent = match (*rtype, &*record.rdata) {
            (Rtype::CDS, [_, _, 0, ..]) | (Rtype::CDNSKEY, [_, _, _, 0, ..]) => false,
            (rtype, _) => is_apex && matches!(rtype, Rtype::CDS | Rtype::CDNSKEY),
        };
        if is_signers(*rtype) || (is_for_parent && self.at(owner).types().any(is_proof)) {
            return refuse(*rtype, "is left to the signer");
        }
        let present = (self.at(owner).types())
            .filter(|&rtype| operation == Operation::DeleteName && !is_kept(rtype, is_apex));
        match [*rtype].into_iter().chain(present).find(|&rtype| !may_change(owner, rtype)) {
            Some(rtype) => refuse(rtype, "is outside what allow-update gives this key"),
            None => Ok(()),
        }
    }

    fn at(&mut self, owner: &Name) -> &mut Records {
        self.names.entry(owner.into()).or_insert_with(|| {
            let before = self.zone.node(owner).unwrap_or_else(|| NodeBuf::new(owner));
            let mut sets = BTreeMap::<_, Set>::new();
            for record in before.view().records() {
                sets.entry(SetKey::of(record.rtype, record.rdata)).or_default().insert(record);
            }
            Records { before, sets }
        })
    }
}

impl Records {
    fn types(&self) -> impl Iterator<Item = Rtype> {
        self.sets.keys().map(|key| key.rtype())
    }

    /// RFC 2136 §3.4.2, which has what would break the zone passed over in silence.
    fn change(&mut self, operation: Operation, record: &Record, is_apex: bool) {
        let key = SetKey::data(record.rtype);
        match operation {
            Operation::Add if self.admits(record) => {
                let set = self.sets.entry(key).or_default();
                if matches!(record.rtype, Rtype::SOA | Rtype::CNAME | Rtype::DNAME) {
                    set.rdatas.clear();
                }
                set.insert(record.view());
            }
            Operation::DeleteName => self.sets.retain(|key, _| is_kept(key.rtype(), is_apex)),
            Operation::DeleteSet if !is_kept(record.rtype, is_apex) => drop(self.sets.remove(&key)),
            Operation::DeleteRecord => {
                let Some(set) = self.sets.get_mut(&key) else { return };
                if set.rdatas.len() > 1 || !is_kept(record.rtype, is_apex) {
                    set.rdatas.remove(&*rdata::canonical(record.rtype, &record.rdata));
                }
                if set.rdatas.is_empty() {
                    self.sets.remove(&key);
                }
            }
            Operation::Add | Operation::DeleteSet => {}
        }
    }

    fn admits(&self, record: &Record) -> bool {
        let serial = |rdata| Soa::parse(rdata).map(|soa| soa.serial);
        match record.rtype {
            Rtype::SOA => (self.sets.get(&SetKey::data(Rtype::SOA)))
                .and_then(|set| set.rdatas.values().next())
                .is_some_and(|held| serial(&record.rdata) > serial(held)),
            Rtype::CNAME => self.types().all(|rtype| rtype == Rtype::CNAME || is_proof(rtype)),
            _ => !self.sets.contains_key(&SetKey::data(Rtype::CNAME)),
        }
    }
}

impl Set {
    fn insert(&mut self, record: RecordRef<'_>) {
        self.ttl = record.ttl;
        self.rdatas
            .insert(rdata::canonical(record.rtype, record.rdata).into(), record.rdata.into());
    }
}

/// Whether a set outlasts the deletion of its name.
fn is_kept(rtype: Rtype, is_apex: bool) -> bool {
    is_signers(rtype) || (is_apex && matches!(rtype, Rtype::SOA | Rtype::NS))
}

fn is_signers(rtype: Rtype) -> bool {
    is_proof(rtype) || matches!(rtype, Rtype::DNSKEY | Rtype::NSEC3PARAM)
}

/// These stand beside a name's data, and go when it does.
fn is_proof(rtype: Rtype) -> bool {
    matches!(rtype, Rtype::RRSIG | Rtype::NSEC | Rtype::NSEC3)
}
