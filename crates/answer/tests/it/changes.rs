//! After any changes, a version answers and reads as a fresh compile of the same records does.

use fastrand::Rng;
use snapshot::ZoneVersion;
use zone::{Changeset, Zone, ZoneRead};

use crate::ask::{Server, version};
use crate::random::{self, Contents, DENIALS};

#[test]
fn an_overlay_answers_as_a_fresh_compile() {
    let mut overlaid = 0;
    for seed in 0..16 {
        let (mut random, mut contents) = (Rng::with_seed(seed), Contents::default());
        let mut denial = DENIALS[seed as usize % 4];
        contents.change(&mut random, 3 * seed as usize);
        let mut current = version(&contents.zone(denial));
        for step in 0..12 {
            contents.change(&mut random, step % 4 + 1);
            if random.u8(..12) == 0 {
                denial = random.choice(DENIALS).unwrap();
            }
            let zone = contents.zone(denial);
            let (before, old_records) = (current.clone(), random::records(&current));
            current = current.apply(&Changeset::between(&current, &zone)).unwrap();
            assert_eq!(random::records(&before), old_records, "the old version stays");
            overlaid += usize::from(current.has_overlay());
            assert_alike(&current, &zone, &mut random, &format!("seed {seed}, step {step}"));
            if random.u8(..10) == 0 {
                current = version(&current);
            }
        }
    }
    assert!(overlaid > 130, "{overlaid}");
}

/// An IXFR may bring any part of a change, so the chains here are broken in every way.
#[test]
fn so_it_does_when_records_come_and_go_at_random() {
    for seed in 0..16 {
        let (mut random, mut contents) = (Rng::with_seed(seed), Contents::default());
        contents.change(&mut random, 40);
        let whole = contents.zone(DENIALS[1 + seed as usize % 3]);
        let records = random::records(&whole);
        let mut current = version(&whole);
        for step in 0..8 {
            let kept = records
                .iter()
                .filter(|record| *record.owner == *whole.apex() || random.u8(..8) > step);
            let zone = Zone::from_records(whole.apex(), kept.map(wire::Record::view));
            current = current.apply(&Changeset::between(&current, &zone)).unwrap();
            assert_alike(&current, &zone, &mut random, &format!("seed {seed}, step {step}"));
        }
    }
}

fn assert_alike(changed: &ZoneVersion, zone: &Zone, random: &mut Rng, case: &str) {
    let fresh = version(zone);
    assert_eq!(random::records(changed), random::records(zone), "{case}");
    assert_eq!(changed.tally(), fresh.tally(), "{case}");
    assert!(version(changed).image().as_bytes() == fresh.image().as_bytes(), "{case}");
    let mut servers =
        [changed.clone(), fresh].map(|version| Server::of([version.into()]).over_tcp());
    for _ in 0..40 {
        let request = random::request(random);
        let [got, expected] = servers.each_mut().map(|server| server.send(&request));
        assert_eq!(got, expected, "{case}: {} {}", request.name, request.qtype);
        let hash = random::PARAMS.hash(&request.name);
        assert_eq!(changed.nsec3_before(hash), zone.nsec3_before(hash), "{case}");
        assert_eq!(changed.nsec_before(&request.name), zone.nsec_before(&request.name), "{case}");
    }
}
