//! Cases on which signers have gone wrong.

use std::collections::HashMap;

use wire::nsec3::Params;
use wire::{NameArray, Rrsig, Rtype};
use zone::Changeset;
use zonecast_dnssec::Previous;

use crate::*;

#[test]
fn names_in_data_are_kept_as_written_and_signed_in_lower_case_only_for_the_listed_types() {
    let lines = "a MX 10 Mail.Example.NET.\nb RP Mail.Example.NET. .\nc HTTPS 1 Mail.Example.NET.";
    let signed = text(&sign(&any_signer(Denial::Nsec), &zone(lines)));
    assert_eq!(signed.matches("Mail.Example.NET.").count(), 3);
    let verdict = Verifier::at(NOW).verify_zone(&zonefile::zone(
        ORIGIN,
        &signed.replace("Mail.Example.NET", "mail.example.net"),
    ));
    assert!(matches!(*messages(&verdict), [only] if only.contains("`c.example.org.` HTTPS")));
}

#[test]
fn nothing_at_or_below_a_delegation_is_signed_but_its_nsec() {
    let lines = "kid NS kid\nkid A 192.0.2.1\nns.kid A 192.0.2.2\ndeep.kid NS kid";
    let signed = text(&sign(&any_signer(Denial::Nsec), &zone(lines)));
    let is_ours =
        |line: &&str| line.split('\t').next().unwrap().contains("kid") && line.contains("NSEC");
    let made: Vec<&str> = signed.lines().filter(is_ours).collect();
    assert_eq!(made[0], "kid.example.org.\t60\tIN\tNSEC\texample.org. NS RRSIG NSEC");
    assert_eq!((made.len(), signed.matches("kid.example.org.\t").count()), (2, 6));
}

#[test]
fn opt_out_keeps_the_empty_non_terminal_above_a_secure_delegation() {
    let lines = "kid.secure NS x.\nkid.secure DS 1 13 200 AA\nkid.insecure NS x.";
    let signed = sign(&any_signer(Denial::Nsec3OptOut), &zone(lines));
    let is_listed = |label| {
        let hash = Params { algorithm: 1, iterations: 0, salt: &[] }
            .hash(&name(&format!("{label}.{ORIGIN}")));
        signed.node(&NameArray::child(&hash.label(), signed.apex()).unwrap()).is_some()
    };
    assert_eq!(
        ["secure", "kid.secure", "insecure", "kid.insecure"].map(is_listed),
        [true, true, false, false]
    );
}

#[test]
fn each_signature_has_the_ttl_of_its_set_and_a_new_ttl_makes_a_new_one() {
    let ttls = |zone: &Zone, rtype| {
        let node = zone.node(&name("a.example.org")).unwrap();
        let set = node.view().signatures(rtype).unwrap();
        (set.ttl, Rrsig::parse(set.first().unwrap()).unwrap().original_ttl)
    };
    let signer = any_signer(Denial::Nsec);
    let signed = sign(&signer, &zone("a 100 A 192.0.2.1\na 200 TXT x"));
    assert_eq!([Rtype::A, Rtype::TXT].map(|rtype| ttls(&signed, rtype)), [(100, 100), (200, 200)]);

    let source = zone("a 50 A 192.0.2.1\na 200 TXT x");
    let (whole, counts) = signer
        .sign_zone(
            &source,
            Some(Previous { zone: &signed, is_trusted: true }),
            NOW,
            budget::Build::unwatched(),
        )
        .unwrap();
    let change =
        Changeset { removed: vec![], added: zonefile::records(ORIGIN, "a 50 A 192.0.2.1") };
    let changed =
        signed.with(&signer.sign_change(&signed, &change, NOW).unwrap().unwrap()).unwrap();
    assert_eq!(counts.signatures_new, 1);
    assert_eq!([copy(&whole), changed].map(|zone| ttls(&zone, Rtype::A)), [(50, 50); 2]);
}

#[test]
fn keys_whose_tags_are_equal_or_one_apart_are_both_used() {
    for distance in [0, 1] {
        let mut seen = HashMap::new();
        let keys = loop {
            let new = key(Algorithm::P256, Role::Csk);
            if let Some(old) = seen.remove(&new.dnskey.tag().wrapping_add(distance)) {
                break [old, new];
            }
            seen.insert(new.dnskey.tag(), new);
        };
        let one = sign(&signer(&keys[..1], Denial::Nsec), &zone(""));
        let mut previous = one;
        for new_signatures in [9, 0] {
            let reused = Some(Previous { zone: &previous, is_trusted: true });
            let (both, counts) = signer(&keys, Denial::Nsec)
                .sign_zone(&previous, reused, NOW, budget::Build::unwatched())
                .unwrap();
            assert_eq!(counts.signatures_new, new_signatures);
            assert_eq!(Verifier::at(NOW).verify_zone(&both).signatures, 12);
            previous = copy(&both);
        }
        assert_valid(&previous, NOW);
    }
}

#[test]
fn other_signers_keys_stay_and_a_request_to_remove_the_ds_stands_alone() {
    let signer = any_signer(Denial::Nsec);
    let source = zone("@ DNSKEY 256 3 13 AAAA\n@ DNSKEY 256 3 15 AAAA\n@ CDS 0 0 0 00");
    let signed = sign(&signer, &source);
    let count = |rtype| signed.node_at(0).rrset(rtype).map_or(0, |set| set.rdatas().count());
    assert_eq!([Rtype::DNSKEY, Rtype::CDS, Rtype::CDNSKEY].map(count), [2, 1, 0]);
    assert_eq!(signer.dropped_keys(source.node_at(0))[0].algorithm(), Algorithm::ED25519);
    assert_valid(&signed, NOW);
}
