//! A zone with updates applied on top, one after the other, for one commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wire::{Name, NameBuf, Rcode, Record, RecordRef, Rtype, Soa, rdata};
use zone::{Changeset, NodeBuf, SetKey, ZoneRead};

use super::{Condition, Operation, Rejected, Update};

/// A zone as it stands after the updates applied so far. The zone itself is only read.
pub struct UpdatedZone<'a, Z> {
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

impl<'a, Z: ZoneRead> UpdatedZone<'a, Z> {
    pub fn new(zone: &'a Z) -> Self {
        Self { zone, names: HashMap::new() }
    }

    /// Applies all of `update` or none of it. `may_change` says which sets are the client's.
    /// Gives a phrase for each operation that RFC 2136 §3.4.2 says to ignore.
    pub fn apply(
        &mut self,
        update: &Update,
        may_change: impl Fn(&Name, Rtype) -> bool,
    ) -> Result<Vec<String>, Rejected> {
        update.conditions.iter().try_for_each(|condition| self.check(condition))?;
        self.check_required(&update.required)?;
        for (operation, record) in &update.operations {
            self.check_permission(*operation, record, &may_change)?;
        }
        let mut ignored = Vec::new();
        let (mut delegations, mut with_new_ds) = (Vec::new(), Vec::new());
        for (operation, record) in &update.operations {
            let is_apex = *record.owner == *self.zone.apex();
            let records = self.at(&record.owner);
            if (*operation, record.rtype) == (Operation::Add, Rtype::DS) {
                with_new_ds.push(&record.owner);
            } else if records.has(Rtype::NS) {
                delegations.push(&record.owner);
            }
            if let Err(reason) = records.change(*operation, record, is_apex) {
                let verb = if *operation == Operation::Add { "adding" } else { "deleting" };
                ignored.push(format!("{verb} `{}` {}: {reason}", record.owner, record.rtype));
            }
        }
        for owner in with_new_ds {
            if self.remove_stray_ds(owner) {
                ignored.push(format!("adding `{owner}` DS: the name is no delegation"));
            }
        }
        for owner in delegations {
            self.remove_stray_ds(owner);
        }
        Ok(ignored)
    }

    /// A DS stands only at a delegation (RFC 4035 §2.4). Returns whether one was removed.
    fn remove_stray_ds(&mut self, owner: &Name) -> bool {
        let is_apex = owner == self.zone.apex();
        let records = self.at(owner);
        (is_apex || !records.has(Rtype::NS))
            && records.sets.remove(&SetKey::data(Rtype::DS)).is_some()
    }

    /// What all the applied updates add up to, with the names in canonical order.
    pub fn into_changeset(self) -> Changeset {
        let mut change = Changeset::default();
        let mut names = Vec::from_iter(&self.names);
        names.sort_unstable_by(|a, b| a.0.canonical_cmp(b.0));
        for (_, Records { before, sets }) in names {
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
        for Record { owner, rtype, rdata, .. } in required {
            let key = SetKey::of(*rtype, rdata);
            let Some(wanted) = sets.remove(&(owner, key)) else { continue };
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

    fn has(&self, rtype: Rtype) -> bool {
        self.sets.contains_key(&SetKey::data(rtype))
    }

    /// RFC 2136 §3.4.2. An operation that would break the zone is ignored, for the reason given.
    fn change(
        &mut self,
        operation: Operation,
        record: &Record,
        is_apex: bool,
    ) -> Result<(), &'static str> {
        const APEX_SET: &str = "the apex keeps its SOA and at least one NS";
        let key = SetKey::data(record.rtype);
        match operation {
            Operation::Add => {
                self.check_addition(record)?;
                let set = self.sets.entry(key).or_default();
                if matches!(record.rtype, Rtype::SOA | Rtype::CNAME | Rtype::DNAME) {
                    set.rdatas.clear();
                }
                set.insert(record.view());
            }
            Operation::DeleteName => self.sets.retain(|key, _| is_kept(key.rtype(), is_apex)),
            Operation::DeleteSet if is_kept(record.rtype, is_apex) => return Err(APEX_SET),
            Operation::DeleteSet => drop(self.sets.remove(&key)),
            Operation::DeleteRecord => {
                let rdata = rdata::canonical(record.rtype, &record.rdata);
                match self.sets.get_mut(&key).filter(|set| set.rdatas.contains_key(&*rdata)) {
                    Some(set) if set.rdatas.len() > 1 => drop(set.rdatas.remove(&*rdata)),
                    Some(_) if is_kept(record.rtype, is_apex) => return Err(APEX_SET),
                    Some(_) => drop(self.sets.remove(&key)),
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// RFC 2136 §3.4.2.2.
    fn check_addition(&self, record: &Record) -> Result<(), &'static str> {
        let serial = |rdata| Soa::parse(rdata).map(|soa| soa.serial);
        let held = |rtype| self.sets.get(&SetKey::data(rtype))?.rdatas.values().next();
        let (is_allowed, reason) = match record.rtype {
            Rtype::SOA => match held(Rtype::SOA) {
                Some(soa) => (serial(&record.rdata) > serial(soa), "its serial is not higher"),
                None => (false, "the name is not the apex"),
            },
            Rtype::CNAME => (
                self.types().all(|rtype| rtype == Rtype::CNAME || rtype.may_accompany_cname()),
                "the name has other data",
            ),
            rtype => (
                rtype.may_accompany_cname() || held(Rtype::CNAME).is_none(),
                "the name has a CNAME",
            ),
        };
        if is_allowed { Ok(()) } else { Err(reason) }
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
