//! A query gets the same reply in a batch as alone.

use fastrand::Rng;
use wire::{Record, Rtype};
use zone::{Changeset, Zone, ZoneRead};
use zonecast_answer::MAX_BATCH;

use crate::ask::{Request, Server, name, served, version};
use crate::random::{self, Contents, DENIALS};

/// Large enough for its lookups to be prepared in steps.
fn enlarged(zone: &Zone) -> Zone {
    let mut records = random::records(zone);
    records.extend((1000..1010).map(|code| Record {
        owner: zone.apex().into(),
        rtype: Rtype(code),
        ttl: 1,
        rdata: vec![0; 60_000].into(),
    }));
    Zone::from_records(zone.apex(), records.iter().map(Record::view))
}

#[test]
fn a_batch_answers_as_single_queries_do() {
    for seed in 0..16 {
        let (mut random, mut contents) = (Rng::with_seed(seed), Contents::default());
        let denial = DENIALS[seed as usize % 4];
        contents.change(&mut random, 3 * seed as usize);
        let old = version(&enlarged(&contents.zone(denial)));
        contents.change(&mut random, 3);
        let new = old.apply(&Changeset::between(&old, &enlarged(&contents.zone(denial)))).unwrap();

        let neighbours = (0..seed % 3 * 150).map(|number| served(&format!("z{number}.org"), ""));
        let child = (seed % 5 == 0).then(|| served("a.example.org", ""));
        let mut server = Server::of(neighbours.chain(child).chain([new.into()])).over_tcp();
        for _ in 0..4 {
            let query = |_| {
                let request = match random.u8(..8) {
                    0 => Request::new(&format!("www.Z{}.org A", random.u16(..400))),
                    1 => Request::new("a.example.org DS +do"),
                    2 => Request::new(&format!("a.Miss{}.example.org A +do", random.u8(..))),
                    _ => random::request(&mut random),
                };
                request.bytes()
            };
            let queries: Vec<_> = (0..MAX_BATCH).map(query).collect();
            let alone: Vec<_> = queries.iter().map(|query| server.exchange(query)).collect();
            assert!(server.exchange_together(&queries) == alone, "seed {seed}");
        }
    }
}

/// Here the apex's records are copied from one reply into the next.
#[test]
fn a_batch_for_one_zone_answers_as_single_queries_do() {
    for seed in 0..24 {
        let (mut random, mut contents) = (Rng::with_seed(seed), Contents::default());
        contents.change(&mut random, seed as usize);
        let mut records = random::records(&contents.zone(DENIALS[1 + seed as usize % 3]));
        // A server that is in the zone but has no address shares labels with some missing names.
        let primary = ["ns.invalid.", "a", "ns.miss0"][seed as usize / 3 % 3];
        let soa =
            zonefile::records("example.org", &format!("@ SOA {primary} admin.org. 1 2 3 4 5"));
        records.retain(|record| record.rtype != Rtype::SOA);
        let zone =
            Zone::from_records(&name("example.org"), records.iter().chain(&soa).map(Record::view));
        let mut server = Server::of([version(&enlarged(&zone)).into()]);
        for _ in 0..4 {
            let query = |_| {
                let mut request = match random.u8(..3) {
                    0 => random::request(&mut random),
                    _ => {
                        let (below, top) = ("ns.".repeat(random.usize(..40)), random.u8(..20));
                        Request::new(&format!("{below}Miss{top}.example.org A +do"))
                    }
                };
                request.edns = request.edns.map(|(_, flags)| (random.u16(512..800), flags));
                request.bytes()
            };
            let queries: Vec<_> = (0..MAX_BATCH).map(query).collect();
            let alone: Vec<_> = queries.iter().map(|query| server.exchange(query)).collect();
            assert!(server.exchange_together(&queries) == alone, "seed {seed}");
        }
    }
}
