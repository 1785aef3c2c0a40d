//! Signatures over time, on a clock that is moved by hand.

use wire::{Rrsig, Rtype};
use zone::Changeset;
use zonecast_dnssec::{Dnskey, Previous, Renewal};

use crate::*;

const HOUR: u32 = 3600;

fn timed(algorithm: Algorithm, role: Role, [publish, activate, inactive, delete]: [u32; 4]) -> Key {
    let day = |day| Some(NOW + day * DAY);
    let (publish, activate, inactive, delete) =
        (day(publish), day(activate), day(inactive), day(delete));
    let mut key = key(algorithm, role);
    key.timing = Timing { publish, activate, inactive, delete, ..key.timing };
    key
}

/// Whether a resolver that holds the keys of one version can validate the SOA of another.
fn validates(keys_from: &Zone, data_from: &Zone) -> bool {
    let keys = Dnskey::all_at(keys_from.node_at(0));
    let mut signatures =
        data_from.node_at(0).signatures(Rtype::SOA).unwrap().rdatas().filter_map(Rrsig::parse);
    signatures.any(|rrsig| keys.iter().any(|key| key.is_named_by(&rrsig)))
}

#[test]
fn a_year_with_rollovers_and_restarts_never_has_an_expired_signature() {
    let keys = [
        timed(Algorithm::P256, Role::Ksk, [0, 0, 130, 135]),
        timed(Algorithm::P256, Role::Zsk, [0, 0, 60, 65]),
        timed(Algorithm::P256, Role::Zsk, [55, 60, 250, 255]),
        timed(Algorithm::P256, Role::Ksk, [115, 120, 250, 255]),
        timed(Algorithm::ED25519, Role::Csk, [235, 240, 999, 999]),
    ];
    let policy = Policy { denial: Denial::Nsec3, ..Policy::default() };
    let mut random = Rng::with_seed(7);
    let mut served = sign(&signer(&keys, policy.denial), &zone("a A 192.0.2.1\nb.c NS x."));
    let first = signer(&keys, policy.denial);
    let (mut renewal, mut now, mut batches) = (Renewal::new(&first, &served, NOW), NOW, 0);
    while now < NOW + 365 * DAY {
        let is_restart = random.u8(..40) == 0;
        now = now + if is_restart { random.u32(..4 * DAY) } else { random.u32(..24 * HOUR) };
        if is_restart {
            renewal = Renewal::new(&first, &served, now);
        }
        assert_valid(&served, now);
        assert!(renewal.earliest_expiry() <= Renewal::new(&first, &served, now).earliest_expiry());

        let (signer, before) =
            (Signer::new(served.apex(), &keys, policy.clone(), now).unwrap(), copy(&served));
        let none = Changeset::default();
        if !signer.can_sign_incrementally(&served, now) || renewal.is_late(&policy, now) {
            let previous = Some(Previous { zone: &before, is_trusted: true });
            served = copy(
                &signer.sign_zone(&before, previous, now, budget::Build::unwatched()).unwrap().0,
            );
            renewal = Renewal::new(&signer, &served, now);
        } else if renewal.due(&policy) <= now {
            let change;
            (change, renewal) = renewal.batch(&signer, &served, &none, now).unwrap().unwrap();
            served = served.with(&change).unwrap();
            batches += 1;
        } else if !signer.is_current(&served, now) {
            let change = signer.sign_change(&served, &none, now).unwrap().unwrap();
            renewal.record_change(&signer, &change, now);
            served = served.with(&change).unwrap();
        }
        assert!(signer.is_current(&served, now));
        assert!(validates(&before, &served) && validates(&served, &before), "at {now}");
    }
    assert_eq!(Dnskey::all_at(served.node_at(0)), [keys[4].dnskey.clone()]);
    assert!((40..200).contains(&batches), "{batches}");
}

#[test]
fn a_large_zone_is_renewed_in_small_batches() {
    let signer = any_signer(Denial::Nsec);
    let mut served = sign(&signer, &zone("$GENERATE 1-600 h$ A 192.0.2.1"));
    let mut renewal = Renewal::new(&signer, &served, NOW);
    let (now, mut sizes) = (renewal.due(signer.policy()), Vec::new());
    while renewal.due(signer.policy()) <= now {
        let change;
        (change, renewal) =
            renewal.batch(&signer, &served, &Changeset::default(), now).unwrap().unwrap();
        served = served.with(&change).unwrap();
        sizes.push(change.added.len());
    }
    assert_eq!(sizes, [1000, 206]);
    assert!(renewal.earliest_expiry() > Some(now + 13 * DAY));
    assert_valid(&served, NOW + 15 * DAY);
}

#[test]
fn seeded_keys_sign_repeatably_on_many_threads_and_expiries_are_spread() {
    let source = zone("$GENERATE 1-600 h$ A 192.0.2.1");
    let sign_afresh = || {
        let key = Key::from_ed25519_seed([7; 32], Role::Csk, Timing::active_from(NOW));
        records(&sign(&signer(&[key], Denial::Nsec3), &source))
    };
    let signed = sign_afresh();
    assert!(signed == sign_afresh());
    let signatures = signed.iter().filter(|record| record.rtype == Rtype::RRSIG);
    let expiries = signatures.map(|record| Rrsig::parse(&record.rdata).unwrap().expiration.0);
    assert!(expiries.collect::<std::collections::BTreeSet<_>>().len() > 1000);
}
