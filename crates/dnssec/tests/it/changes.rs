//! Signing and verifying change by change agree with doing so afresh.

use wire::Rtype;
use zone::Changeset;
use zonecast_dnssec::Previous;

use crate::*;

fn random_change(random: &mut Rng, source: &Zone) -> Changeset {
    let mut removed = records(source).split_off(2);
    removed.retain(|_| random.u8(..6) == 0);
    let lines: String = (0..random.usize(..4)).map(|_| random_line(random)).collect();
    Changeset { removed, added: zonefile::records(ORIGIN, &lines) }
}

fn without_signatures(zone: &Zone) -> Vec<Record> {
    records(zone).into_iter().filter(|record| record.rtype != Rtype::RRSIG).collect()
}

#[test]
fn after_any_changes_the_zone_verifies_and_has_the_chain_of_a_fresh_signing() {
    for (seed, denial) in (0..12).zip(CHAINS.into_iter().cycle()) {
        let (mut random, signer) = (Rng::with_seed(seed), any_signer(denial));
        let mut source = random_zone(&mut random, seed as usize);
        let mut signed = sign(&signer, &source);
        for _ in 0..25 {
            let change = random_change(&mut random, &source);
            source = source.with(&change).unwrap();
            let change = signer.sign_change(&signed, &change, NOW).unwrap().unwrap();
            let next = signed.with(&change).unwrap();
            assert_valid(&next, NOW);
            assert_eq!(
                without_signatures(&next),
                without_signatures(&sign(&signer, &source)),
                "seed {seed}"
            );
            let verdict = Verifier::at(NOW).verify_change(&signed, &next, &[change]);
            assert_eq!(messages(&verdict), [""; 0], "seed {seed}");
            assert_eq!(verdict.denial, None, "seed {seed}: the whole zone was read");
            signed = next;
        }
    }
}

#[test]
fn a_change_that_lacks_a_part_gets_the_verdict_of_the_whole_zone() {
    let mut refused = 0;
    for (seed, denial) in (0..150).zip(CHAINS.into_iter().cycle()) {
        let (mut random, signer) = (Rng::with_seed(seed), any_signer(denial));
        let source = random_zone(&mut random, 6);
        let old = sign(&signer, &source);
        let change = random_change(&mut random, &source);
        let mut change = signer.sign_change(&old, &change, NOW).unwrap().unwrap();
        // Leaving out all of one name keeps every signature good, so only the chain can tell.
        let owners: Vec<_> =
            change.removed.iter().chain(&change.added).map(|r| r.owner.clone()).collect();
        let Some(owner) = random.choice(owners) else { continue };
        change.removed.retain(|record| record.owner != owner);
        change.added.retain(|record| record.owner != owner);
        let new = old.with(&change).unwrap();
        let whole = Verifier::at(NOW).verify_zone(&new);
        let near = Verifier::at(NOW).verify_change(&old, &new, &[change]);
        assert_eq!(
            near.findings.has_errors(),
            whole.findings.has_errors(),
            "seed {seed}: {:?}",
            messages(&whole)
        );
        refused += usize::from(whole.findings.has_errors());
    }
    assert!(refused > 75, "{refused}");
}

#[test]
fn a_zone_of_many_spans_is_signed_whole_and_a_change_touches_little_of_it() {
    let lines = "$GENERATE 1-300 d$.ent NS ns.example.net.\n$GENERATE 1-900 h$.d7.ent A 192.0.2.1\n\
        $GENERATE 1-300 h$.sub A 192.0.2.1\nsub TXT x\nd9.ent DS 1 13 200 AA";
    for (denial, links, records) in [(CHAINS[0], 602, 8), (CHAINS[1], 603, 8), (CHAINS[2], 304, 8)]
    {
        let (signer, source) = (any_signer(denial), zone(lines));
        let (signed, counts) =
            signer.sign_zone(&source, None, NOW, budget::Build::unwatched()).unwrap();
        assert_eq!(counts.denial_records, links);
        assert_valid(&signed, NOW);
        let change =
            Changeset { removed: vec![], added: zonefile::records(ORIGIN, "new A 192.0.2.9") };
        let change = signer.sign_change(&copy(&signed), &change, NOW).unwrap().unwrap();
        assert_eq!(change.record_count(), records);
    }
}

#[test]
fn only_signatures_that_are_still_good_are_reused() {
    let signer = any_signer(Denial::Nsec);
    let signed = sign(&signer, &zone("a A 192.0.2.1\nb A 192.0.2.2"));
    let edited = zonefile::zone(ORIGIN, &text(&signed).replace("192.0.2.2", "192.0.2.3"));
    let new_signatures = |zone: &Zone, now| {
        let (again, counts) = signer
            .sign_zone(
                zone,
                Some(Previous { zone, is_trusted: false }),
                now,
                budget::Build::unwatched(),
            )
            .unwrap();
        assert_valid(&again, now);
        counts.signatures_new
    };
    assert_eq!(new_signatures(&signed, NOW + DAY), 0);
    assert_eq!(new_signatures(&edited, NOW + DAY), 1);
    assert_eq!(new_signatures(&signed, NOW + 8 * DAY), 10);
}

#[test]
fn a_change_recomputes_zonemd() {
    let placeholder = format!("@ ZONEMD 0 1 1 {}", "00".repeat(48));
    let signer = any_signer(Denial::Nsec3);
    let signed = sign(&signer, &zone(&placeholder));
    let added =
        zonefile::records(ORIGIN, &format!("a NS b\n@ 300 ZONEMD 2 1 1 {}", "11".repeat(48)));
    let change = Changeset { removed: zonefile::records(ORIGIN, &placeholder), added };
    let next = signed.with(&signer.sign_change(&signed, &change, NOW).unwrap().unwrap()).unwrap();
    for version in [signed, next] {
        assert_valid(&version, NOW);
        assert!(Verifier::at(NOW).verify_zone(&version).zonemd);
    }
}

#[test]
fn another_chain_or_negative_ttl_needs_the_whole_zone_signed() {
    let keys = [key(Algorithm::P256, Role::Csk)];
    let all = [Denial::Nsec, Denial::Nsec3, Denial::Nsec3OptOut, Denial::Compact];
    for old in all {
        let signed = sign(&signer(&keys, old), &zone("a A 192.0.2.1"));
        for new in all {
            assert_eq!(signer(&keys, new).is_current(&signed, NOW), old == new);
        }
        let added = zonefile::records(ORIGIN, "@ 300 SOA ns admin 2 2 3 4 30");
        let change = Changeset { removed: signed.soa().into_iter().collect(), added };
        let is_signed = signer(&keys, old).sign_change(&signed, &change, NOW).unwrap().is_some();
        assert_eq!(is_signed, old == Denial::Compact);
    }
}
