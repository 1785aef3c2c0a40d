//! What BIND, Knot, ldns and Unbound make of our keys and signatures, and we of theirs.

use testkit::{Daemon, Output, ResponseCode, Scratch, Unbound, isolate, zone_text};

use crate::signing::{ZONE, generate, run};
use crate::signing_daemon::config;

const ALGORITHMS: [&str; 6] =
    ["ecdsap256sha256", "ecdsap384sha384", "ed25519", "ed448", "rsasha256", "rsasha512"];
const CHAINS: [&str; 3] = ["nsec", "nsec3", "nsec3-opt-out"];

fn tool(scratch: &Scratch, line: &str) -> Output {
    let words: Vec<&str> = line.split_whitespace().collect();
    scratch.run(words[0], &words[1..]).success()
}

/// Hosts, wildcards, empty non-terminals, and delegations with and without DS and glue.
fn random_zone(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let ds = format!("DS 1 13 2 {}", "AB".repeat(32));
    let lines = (0..40).map(|number| {
        let above = random.choice(["", ".a", ".B.a", ".c.d.e", ".*.f"]).unwrap();
        let owner = format!("N{number}{above}");
        match random.u8(..8) {
            0 => format!("{owner} NS ns.example.net.\n"),
            1 => format!("{owner} NS ns.example.net.\n{owner} {ds}\n"),
            2 => format!("{owner} NS ns.{owner}\nns.{owner} A 192.0.2.1\n"),
            3 => format!("*.{owner} 60 TXT Wild\n"),
            4 => format!("{owner} CNAME Other.Example.NET.\n"),
            5 => format!("{owner} DNAME Example.NET.\n"),
            _ => format!("{owner} MX 10 Mail.Example.NET.\n{owner} 7 HTTPS 1 Web.Example.NET.\n{owner} RP Me.Example.NET. .\n"),
        }
    });
    zone_text(ZONE, 1, &lines.collect::<String>())
}

#[test]
#[ignore = "needs BIND, Knot and ldns"]
fn peers_accept_what_we_sign() {
    for (seed, algorithm) in (0..).step_by(CHAINS.len()).zip(ALGORITHMS) {
        let scratch = Scratch::new();
        for role in ["ksk", "zsk"] {
            generate(&scratch, &format!("--algorithm {algorithm} --role {role}"));
        }
        for (seed, denial) in (seed..).zip(CHAINS) {
            let sign = |more: &str| {
                scratch.write("zone", random_zone(seed) + more);
                run(&scratch, &format!("sign zone --key-dir keys -o signed --denial {denial}"))
                    .success();
            };
            sign(&format!("@ ZONEMD 0 1 1 {}\n", "00".repeat(48)));
            tool(&scratch, "dnssec-verify -x -o example.org signed");
            tool(&scratch, "kzonecheck --dnssec on --zonemd -o example.org signed");
            // ldns 1.8.4 can loop for ever on ZONEMD with NSEC3, even in a zone that it signed.
            if denial != "nsec" {
                sign("");
            }
            tool(&scratch, "ldns-verify-zone signed");
        }
    }
}

#[test]
#[ignore = "needs BIND and ldns"]
fn keys_move_both_ways_and_we_accept_what_peers_sign() {
    for (seed, algorithm) in (0..).zip(ALGORITHMS) {
        let [ours, binds, ldns] = [(); 3].map(|()| Scratch::new());
        let (upper, chain) =
            (algorithm.to_uppercase(), ["", "-3 AB", "-3 - -A"][seed as usize % 3]);
        let tag =
            generate(&ours, &format!("--algorithm {algorithm} --inactive +30d --delete +40d"));
        let file =
            run(&ours, "key list example.org --key-dir keys --json").json()["keys"][0]["file"]
                .clone();
        let stem = file.as_str().unwrap().trim_end_matches(".key");
        tool(&ours, &format!("dnssec-settime -p I {stem}")).says("Inactive: ").says(":");
        let ds = run(&ours, "key ds example.org --key-dir keys").stdout;
        assert_eq!(tool(&ours, &format!("dnssec-dsfromkey -2 {stem}")).stdout, ds, "key {tag}");
        ours.write("zone", random_zone(seed));
        tool(
            &ours,
            &format!("dnssec-signzone -S -z -K keys {chain} -o example.org -f by-bind zone"),
        );
        tool(&ours, &format!("ldns-signzone -f by-ldns zone {stem}"));
        run(&ours, "check --verify by-bind").success();
        run(&ours, "check --verify by-ldns").success();

        tool(&binds, &format!("dnssec-keygen -a {upper} -f KSK -I 20900101000000 example.org"));
        run(&binds, "key list example.org --key-dir .").says("20900101000000");
        tool(&ldns, &format!("ldns-keygen -a {upper} -b 2048 -k example.org"));
        for scratch in [binds, ldns] {
            scratch.write("zone", random_zone(seed));
            run(&scratch, "sign zone --key-dir . -o signed").success();
            tool(&scratch, "ldns-verify-zone signed");
        }
    }
}

#[test]
#[ignore = "needs ldns"]
fn weak_and_unknown_keys_never_sign_and_are_verified_where_possible() {
    for (key, reason, verdict) in [
        ("RSASHA1 -b 1024", "never signed", 0),
        ("RSASHA256 -b 1024", "only at 2048, 3072 and 4096 bits", 0),
        ("RSASHA256 -b 512", "not at 512", 1),
        ("DSA -b 1024", "not implemented", 1),
    ] {
        let scratch = Scratch::new();
        scratch.write("zone", zone_text(ZONE, 1, ""));
        let stem = tool(&scratch, &format!("ldns-keygen -k -a {key} example.org")).stdout;
        run(&scratch, "sign zone --key-dir . -o signed").exits(1).says(reason);
        tool(&scratch, &format!("ldns-signzone -f signed zone {stem}"));
        run(&scratch, "check --verify signed")
            .exits(verdict)
            .says(["verified: ", "cannot be checked"][verdict as usize]);
    }
}

#[test]
#[ignore = "needs Unbound, and root"]
fn unbound_validates_the_answers_of_every_denial() {
    isolate();
    for (denial, algorithm) in
        CHAINS.into_iter().chain(["compact"; 3]).zip(ALGORITHMS.into_iter().rev())
    {
        let scratch = Scratch::new();
        let records =
            "www A 192.0.2.1\n*.wild TXT x\na.ent A 192.0.2.1\nkid NS ns\nalias CNAME b.wild\n";
        scratch.write("zone", zone_text(ZONE, 1, records));
        let table = format!(
            "generate = true, key-dir = 'keys', denial = '{denial}', algorithm = '{algorithm}'"
        );
        let daemon = Daemon::start(&scratch, &config(&format!("dnssec = {{ {table} }}")));
        scratch.write("zone", zone_text(ZONE, 1, &format!("{records}new.deep A 192.0.2.2")));
        daemon.ctl(&["reload"]).success();
        let ds = run(&scratch, "key ds example.org --key-dir keys").success().stdout;
        let unbound = Unbound::start(daemon.port(), &[ZONE], &ds, "");
        // What an opt-out span covers is proved insecure, not authentic (RFC 5155 §9.2).
        for (label, rtype, answers, is_covered) in [
            ("www", "A", 2, false),
            ("new.deep", "A", 2, false),
            ("www", "MX", 0, false),
            ("ent", "A", 0, false),
            ("deep", "A", 0, false),
            ("kid", "DS", 0, true),
            ("missing", "A", 0, true),
            ("a.b.wild", "TXT", 2, true),
            ("a.wild", "A", 0, true),
            ("alias", "TXT", 4, true),
        ] {
            let response = unbound.ask(&format!("{label}.{ZONE}"), rtype);
            let case = format!("{denial} {label} {rtype}: {}", unbound.log());
            assert_ne!(response.rcode(), ResponseCode::ServFail, "{case}");
            assert_eq!(response.data().len(), answers, "{case}");
            assert!(response.is_authentic() || (is_covered && denial == "nsec3-opt-out"), "{case}");
        }
    }
}

#[test]
#[ignore = "needs Unbound, and root"]
fn unbound_takes_compact_answers_for_the_types_that_every_name_has() {
    isolate();
    let scratch = Scratch::new();
    let records = "www A 192.0.2.1\n*.wild TXT x\na.ent A 192.0.2.1\na.*.bare TXT x\n\
        alias CNAME gone\n*.aliases CNAME www\nold DNAME ent\n";
    scratch.write("zone", zone_text(ZONE, 1, records));
    let table = "dnssec = { generate = true, key-dir = 'keys', denial = 'compact' }";
    let daemon = Daemon::start(&scratch, &config(table));
    daemon.client().wait_for_serial(ZONE, 1);
    let ds = run(&scratch, "key ds example.org --key-dir keys").success().stdout;
    let mut faults = Vec::new();
    for rtype in ["RRSIG", "NSEC", "ANY", "NSEC3", "DS", "CNAME"] {
        // With an empty cache, each answer is zonecast's.
        let unbound = Unbound::start(daemon.port(), &[ZONE], &ds, "");
        for label in [
            "missing",
            "a.b.missing",
            "ent",
            "x.wild",
            "x.bare",
            "www",
            "alias",
            "x.aliases",
            "x.old",
        ] {
            let response = unbound.ask(&format!("{label}.{ZONE}"), rtype);
            // Nothing signs an RRSIG, so an answer of that type is never authentic.
            let is_good = match rtype {
                "RRSIG" => !response.data().is_empty(),
                _ => response.is_authentic(),
            };
            if response.rcode() != ResponseCode::NoError || !is_good {
                faults.push(format!("{label} {rtype}: {}", response.rcode()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
