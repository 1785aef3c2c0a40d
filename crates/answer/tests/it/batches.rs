//! A query gets the same reply in a batch as alone.

use fastrand::Rng;
use wire::{Record, Rtype};
use zone::{Changeset, Zone, ZoneRead};
use zonecast_answer::MAX_BATCH;

use crate::ask::{Request, Server, served, version};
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
