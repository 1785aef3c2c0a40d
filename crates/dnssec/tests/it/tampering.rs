//! The verifier notices any one record that is removed or altered.

use wire::Rtype;
use zone::Changeset;

use crate::*;

const SIGNED: &str = "a A 192.0.2.1\na A 192.0.2.2\n*.ent TXT x\nkid NS kid\nkid DS 1 13 200 AA\n\
    kid A 192.0.2.3\nplain.ent2 NS ns.example.net.";

fn is_noticed(zone: &Zone, record: &Record, altered: Option<Record>) -> bool {
    let change = Changeset { removed: vec![record.clone()], added: altered.into_iter().collect() };
    let new = zone.with(&change).unwrap();
    let whole = Verifier::at(NOW).verify_zone(&new).findings.has_errors();
    let near = Verifier::at(NOW).verify_change(zone, &new, &[change]).findings.has_errors();
    assert_eq!(whole, near, "{record:?}");
    whole
}

#[test]
fn any_one_record_removed_or_altered_is_noticed() {
    let keys = [key(Algorithm::P256, Role::Ksk), key(Algorithm::P256, Role::Zsk)];
    let mut random = Rng::with_seed(1);
    for (denial, has_zonemd) in
        CHAINS.map(|denial| (denial, false)).into_iter().chain([(Denial::Nsec3OptOut, true)])
    {
        let zonemd =
            if has_zonemd { format!("@ ZONEMD 0 1 2 {}", "00".repeat(64)) } else { String::new() };
        let signed = sign(&signer(&keys, denial), &zone(&format!("{SIGNED}\n{zonemd}")));
        assert_valid(&signed, NOW);
        for record in records(&signed) {
            let is_glue = record.owner == name("kid.example.org") && record.rtype == Rtype::A;
            let is_delegation = record.rtype == Rtype::NS && record.owner != name(ORIGIN);
            if (is_glue || is_delegation) && !has_zonemd {
                continue;
            }
            let mut altered = record.clone();
            altered.rdata[random.usize(..record.rdata.len())] ^= 1;
            let other_ttl = Record { ttl: record.ttl + 1, ..record.clone() };
            for replacement in [None, Some(altered), Some(other_ttl)] {
                assert!(
                    is_noticed(&signed, &record, replacement.clone()),
                    "{record:?} to {replacement:?}"
                );
            }
        }
    }
}

#[test]
fn times_are_judged_at_the_given_moment() {
    let signed = sign(&any_signer(Denial::Nsec), &zone(""));
    for (time, fault) in [(NOW + 15 * DAY, "expired at"), (NOW - DAY, "is not valid before")] {
        let verdict = Verifier::at(time).verify_zone(&signed);
        assert!(
            verdict.findings.has_errors()
                && messages(&verdict).iter().all(|text| text.contains(fault))
        );
    }
    assert_valid(&signed, NOW - 3000);
}

#[test]
fn signatures_are_skipped_once_no_more_errors_would_be_shown() {
    let names = String::from_iter((0..120).map(|n| format!("n{n} A 192.0.2.1\n")));
    let signed = sign(&any_signer(Denial::Nsec), &zone(&names));
    let verdict = Verifier::at(NOW + 15 * DAY).verify_zone(&signed);
    assert_eq!(verdict.findings.count(zone::Severity::Error), zone::Findings::CAP);
    assert!(verdict.is_cut_short);
}

#[test]
fn what_cannot_be_checked_is_never_valid() {
    let short_rsa = format!("8 AQP{}", "/".repeat(85));
    for (key, reason) in [("12 AAAA", "ECCGOST"), (&short_rsa, "it has 512")] {
        let unsigned = zone(&format!("@ DNSKEY 257 3 {key}"));
        let key = &zonecast_dnssec::Dnskey::all_at(unsigned.node_at(0))[0];
        let (algorithm, tag) = (key.algorithm().0, key.tag());
        let rrsig = |rtype| {
            format!(
                "@ 300 RRSIG {rtype} {algorithm} 2 300 20300101000000 20200101000000 {tag} @ AAAA\n"
            )
        };
        let added = zonefile::records(ORIGIN, &["SOA", "NS", "DNSKEY"].map(rrsig).concat());
        let zone = unsigned.with(&Changeset { removed: vec![], added }).unwrap();
        let verdict = Verifier { is_compact: true, ..Verifier::at(NOW) }.verify_zone(&zone);
        assert!(
            matches!(*messages(&verdict), [only] if only.contains("cannot be checked") && only.contains(reason))
        );
        assert!(verdict.findings.has_errors() && verdict.signatures == 0);
    }
}
