//! Compares answers with those of a model that searches a list of records for everything.

use fastrand::Rng;
use wire::nsec3::Hash;
use wire::{Name, NameArray, NameBuf, Record, Rtype};
use zone::SetKey;

use crate::ask::{Answer, Request, Server, line, name, version};
use crate::random::{self, Contents, DENIALS, Denial, PARAMS};

#[test]
fn answers_are_those_of_the_model() {
    for seed in 0..80 {
        let (mut random, mut contents) = (Rng::with_seed(seed), Contents::default());
        contents.change(&mut random, seed as usize);
        let denial = DENIALS[seed as usize % 4];
        let zone = contents.zone(denial);
        let (records, apex) = (random::records(&zone), name("example.org"));
        let mut server = Server::of([version(&zone).into()]).over_tcp();
        for _ in 0..60 {
            let request = random::request(&mut random);
            let wants_dnssec = request.edns.unwrap().1 != 0;
            let model = Model { records: &records, apex: &apex, denial, wants_dnssec };
            let (got, expected) = (sorted(server.send(&request)), sorted(model.answer(&request)));
            assert_eq!(
                got, expected,
                "seed {seed}, {denial:?}: {} {}",
                request.name, request.qtype
            );
        }
    }
}

fn sorted(mut answer: Answer) -> Answer {
    answer.authority.sort();
    answer.additional.sort();
    answer
}

struct Model<'a> {
    records: &'a [Record],
    apex: &'a Name,
    denial: Denial,
    wants_dnssec: bool,
}

impl Model<'_> {
    fn answer(&self, request: &Request) -> Answer {
        let mut reply =
            Answer { status: "NOERROR aa".into(), options: Some(vec![]), ..Answer::default() };
        let mut seen = vec![request.name.clone()];
        while let Some(next) = self.step(seen.last().unwrap(), request.qtype, &mut reply) {
            if seen.contains(&next) || seen.len() == 32 {
                break;
            }
            seen.push(next);
        }
        reply.authority.sort();
        reply.authority.dedup();
        reply
    }

    fn step(&self, qname: &Name, qtype: Rtype, reply: &mut Answer) -> Option<NameBuf> {
        let path: Vec<&Name> = qname.ancestors().filter(|name| name.is_within(self.apex)).collect();
        for &above in path.iter().rev() {
            if above != self.apex
                && self.has(above, Rtype::NS)
                && (above != qname || qtype != Rtype::DS)
            {
                self.refer(above, reply);
                return None;
            }
            if above != qname
                && let Some(target) = self.targets(above, Rtype::DNAME).pop()
            {
                let dname = self.set(above, above, Rtype::DNAME);
                if !reply.answer.contains(&dname[0]) {
                    reply.answer.extend(dname);
                }
                let alias = NameArray::join(qname.relative_to(above)?, &target).unwrap();
                reply.answer.push(format!("{qname} 300 CNAME {alias}"));
                return (qtype != Rtype::CNAME && !target.is_within(above))
                    .then(|| (*alias).into());
            }
        }
        let encloser = *path.iter().find(|name| self.exists(name))?;
        let wildcard = NameArray::child(b"*", encloser).unwrap();
        let source = if encloser == qname { qname } else { &wildcard };
        if let Some(rtype) =
            [qtype, Rtype::CNAME].into_iter().find(|&rtype| self.has(source, rtype))
        {
            reply.answer.extend(self.set(source, qname, rtype));
            if encloser != qname {
                let is_nsec = self.denial == Denial::Nsec;
                reply.authority.extend(self.proof(if is_nsec {
                    qname
                } else {
                    child(qname, encloser)
                }));
            }
            return self.targets(source, Rtype::CNAME).pop().filter(|_| rtype != qtype);
        }
        let soa = self.set(self.apex, self.apex, Rtype::SOA);
        reply.authority.extend(soa.iter().map(|line| line.replacen(" 300 ", " 60 ", 1)));
        let proven = self.prove(qname, encloser, reply);
        if !self.exists(source) {
            reply.status = "NXDOMAIN aa".into();
            reply.authority.extend(self.proof(&NameArray::child(b"*", proven).unwrap()));
        } else if encloser != qname && !(qtype == Rtype::DS && self.is_opted_out(&wildcard)) {
            reply.authority.extend(self.proof(&wildcard));
        }
        None
    }

    fn refer(&self, cut: &Name, reply: &mut Answer) {
        if reply.answer.is_empty() {
            reply.status = "NOERROR".into();
        }
        reply.authority.extend(self.set(cut, cut, Rtype::NS));
        if !self.has(cut, Rtype::DS) {
            self.prove(cut, cut, reply);
        } else if self.wants_dnssec {
            reply.authority.extend(self.set(cut, cut, Rtype::DS));
        }
        for server in self.targets(cut, Rtype::NS) {
            reply.additional.extend(
                [Rtype::A, Rtype::AAAA].iter().flat_map(|&t| self.set(&server, &server, t)),
            );
        }
    }

    /// Adds what the chain says of `name`, and gives the closest encloser that it proves.
    fn prove<'n>(&self, name: &'n Name, encloser: &'n Name, reply: &mut Answer) -> &'n Name {
        let Some(proven) = encloser.ancestors().find(|name| self.is_hashed(name)) else {
            reply.authority.extend(self.proof(name));
            return encloser;
        };
        reply
            .authority
            .extend([proven, child(name, proven)].iter().flat_map(|name| self.proof(name)));
        proven
    }

    /// The NSEC or NSEC3 that matches or covers `name`.
    fn proof(&self, name: &Name) -> Vec<String> {
        let nsecs = self.records.iter().filter(|record| record.rtype == Rtype::NSEC);
        let record = (nsecs.take_while(|record| record.owner.canonical_cmp(name).is_le()).last())
            .or(self
                .links()
                .filter(|(hash, _)| *hash <= PARAMS.hash(name))
                .last()
                .map(|link| link.1))
            .or(self.links().last().map(|link| link.1));
        record
            .filter(|_| self.wants_dnssec)
            .map_or(vec![], |record| self.set(&record.owner, &record.owner, record.rtype))
    }

    fn is_hashed(&self, name: &Name) -> bool {
        self.links().any(|(hash, _)| hash == PARAMS.hash(name))
    }

    fn is_opted_out(&self, name: &Name) -> bool {
        self.denial == Denial::OptOut && !self.is_hashed(name)
    }

    fn links(&self) -> impl Iterator<Item = (Hash, &Record)> {
        let nsec3s = self.records.iter().filter(|record| record.rtype == Rtype::NSEC3);
        nsec3s.map(|record| (Hash::of_owner(&record.owner, self.apex).unwrap(), record))
    }

    fn set(&self, source: &Name, owner: &Name, rtype: Rtype) -> Vec<String> {
        (self.records.iter())
            .filter(|record| {
                SetKey::of(record.rtype, &record.rdata).subject == rtype && *record.owner == *source
            })
            .filter(|record| self.wants_dnssec || record.rtype != Rtype::RRSIG)
            .map(|record| line(wire::RecordRef { owner, ..record.view() }))
            .collect()
    }

    fn targets(&self, owner: &Name, rtype: Rtype) -> Vec<NameBuf> {
        let records =
            self.records.iter().filter(|record| record.rtype == rtype && *record.owner == *owner);
        records.map(|record| Name::split(&record.rdata).unwrap().0.into()).collect()
    }

    fn has(&self, owner: &Name, rtype: Rtype) -> bool {
        self.records.iter().any(|record| record.rtype == rtype && *record.owner == *owner)
    }

    fn exists(&self, name: &Name) -> bool {
        self.records.iter().any(|record| record.owner.is_within(name))
    }
}

/// The ancestor of `name` right below `above`, or `name` itself.
fn child<'n>(name: &'n Name, above: &Name) -> &'n Name {
    name.ancestors().find(|ancestor| ancestor.parent() == Some(above)).unwrap_or(name)
}
