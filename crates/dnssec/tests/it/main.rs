//! The signer and the verifier, each held against the other.

mod cases;
mod changes;
mod clock;
mod ed448;
mod keys;
mod tampering;
mod zonemd;

use fastrand::Rng;
use wire::{NameBuf, Record, RecordRef};
use zone::{Zone, ZoneRead};
use zonecast_dnssec::{
    Algorithm, Denial, Key, KeySpec, Policy, Role, Signer, Time, Timing, Verdict, Verifier,
};

const ORIGIN: &str = "example.org";
const NOW: Time = Time(1_800_000_000);
const DAY: u32 = 86_400;
const CHAINS: [Denial; 3] = [Denial::Nsec, Denial::Nsec3, Denial::Nsec3OptOut];

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

fn zone(records: &str) -> Zone {
    zonefile::zone(
        ORIGIN,
        &format!("$TTL 300\n@ SOA ns admin 1 2 3 4 60\n@ NS ns.example.net.\n{records}\n"),
    )
}

fn spec(algorithm: Algorithm, role: Role) -> KeySpec<'static> {
    KeySpec { algorithm, bits: None, role, timing: Timing::active_from(NOW), token: None }
}

fn key(algorithm: Algorithm, role: Role) -> Key {
    Key::generate(&name(ORIGIN), spec(algorithm, role)).unwrap()
}

fn signer(keys: &[Key], denial: Denial) -> Signer {
    Signer::new(&name(ORIGIN), keys, Policy { denial, ..Policy::default() }, NOW).unwrap()
}

fn any_signer(denial: Denial) -> Signer {
    signer(&[key(Algorithm::P256, Role::Csk)], denial)
}

fn sign(signer: &Signer, source: &Zone) -> Zone {
    copy(&signer.sign_zone(source, None, NOW, budget::Build::unwatched()).unwrap().0)
}

fn records(zone: &impl ZoneRead) -> Vec<Record> {
    let mut records = Vec::new();
    let Ok(()) = zone.try_for_each_record(|record: RecordRef<'_>| {
        records.push(record.to_record());
        Ok::<_, std::convert::Infallible>(())
    });
    records
}

fn copy(zone: &impl ZoneRead) -> Zone {
    Zone::from_records(zone.apex(), records(zone).iter().map(Record::view))
}

fn text(zone: &impl ZoneRead) -> String {
    records(zone).iter().map(|record| zonefile::to_text(record.view()) + "\n").collect()
}

fn messages(verdict: &Verdict) -> Vec<&str> {
    verdict.findings.kept().iter().map(|finding| &*finding.message).collect()
}

#[track_caller]
fn assert_valid(zone: &impl ZoneRead, now: Time) {
    let verdict = Verifier::at(now).verify_zone(zone);
    assert!(messages(&verdict).is_empty(), "{:#?}\n{}", messages(&verdict), text(zone));
}

/// Few labels, so that cuts, wildcards and empty non-terminals fall over one another.
fn random_line(random: &mut Rng) -> String {
    let labels = (0..random.usize(1..=4)).map(|_| random.choice(["a", "b", "C", "*"]).unwrap());
    let owner = labels.collect::<Vec<_>>().join(".");
    let data = [
        "A 192.0.2.1",
        "A 192.0.2.2",
        "60 TXT x",
        "MX 1 Mail.Example.NET.",
        "NS ns.example.net.",
        "NS ns.example.net.",
        "DS 1 13 200 AA",
        "DNAME example.net.",
    ];
    format!("{owner} {}\n", random.choice(data).unwrap())
}

fn random_zone(random: &mut Rng, lines: usize) -> Zone {
    zone(&(0..lines).map(|_| random_line(random)).collect::<String>())
}
