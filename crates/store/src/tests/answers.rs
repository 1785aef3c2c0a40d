//! After any changes, merges and restarts, a zone answers as a fresh compile of it does.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use answer::{Client, Outcome, Responder, ServedZone, ServedZones, Settings, Transport};
use dnssec::{Algorithm, Denial, Key, KeySpec, Policy, Role, Signer, Time, Timing};
use fastrand::Rng;
use image::ZoneImage;
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Query, Record, Rtype};
use zone::{Changeset, Zone};

use super::{WHY, checkpoint, name, open_sound, records, write_delta};
use crate::record::key_of;
use crate::simulated::SimulatedDisk;
use crate::{Disk, Edit};

const APEX: &str = "example.org";
const NOW: Time = Time(1_800_000_000);

#[test]
fn unsigned() {
    try_changes(None);
}

#[test]
fn nsec() {
    try_changes(Some(Denial::Nsec));
}

#[test]
fn nsec3() {
    try_changes(Some(Denial::Nsec3));
}

#[test]
fn nsec3_opt_out() {
    try_changes(Some(Denial::Nsec3OptOut));
}

/// Those folders must never be written again: they stand for what users have on disk.
#[test]
fn format_2_opens_whole() {
    for denial in ["nsec", "nsec3"] {
        let fixture =
            std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../zonecast/tests/format-2");
        let disk = SimulatedDisk::default();
        for file in std::fs::read_dir(fixture.join(denial)).unwrap().map(Result::unwrap) {
            let mut copy = disk.append(file.file_name().to_str().unwrap()).unwrap();
            copy.write_all(&std::fs::read(file.path()).unwrap()).unwrap();
        }
        assert_eq!(disk.names_ending(".delta").len(), 2);
        let text = std::fs::read_to_string(fixture.join(format!("{denial}.zone"))).unwrap();
        let expected = ZoneImage::compile(&zonefile::zone(APEX, &text)).unwrap();
        let stored = open_sound(&disk).get(&name(APEX)).unwrap().version.unwrap();
        assert_eq!((records(&stored), stored.tally()), (records(&expected), expected.tally()));
        for seed in 0..10 {
            assert_same_answers(stored.clone(), expected.clone().into(), &mut Rng::with_seed(seed));
        }
    }
}

fn try_changes(denial: Option<Denial>) {
    let (apex, disk, mut random) = (name(APEX), SimulatedDisk::default(), Rng::with_seed(1));
    let signer = denial.map(|denial| signer(&apex, denial));
    let mut lines: BTreeSet<String> = (0..12).map(|_| random_line(&mut random)).collect();
    let mut expected = source(0, &lines);
    if let Some(signer) = &signer {
        let signed =
            records(&signer.sign_zone(&expected, None, NOW, budget::Build::unwatched()).unwrap().0);
        expected = Zone::from_records(&apex, signed.iter().map(Record::view));
    }
    let mut store = open_sound(&disk);
    store.commit(vec![Edit::new(&apex).replace(store.stage(&expected).unwrap(), WHY)]).unwrap();

    let (mut merging, mut overlaid, mut deltas) = (None, 0, 0);
    for serial in 1..=60 {
        let old = source(serial - 1, &lines);
        lines.retain(|_| random.u8(..8) > 0);
        lines.extend((0..random.usize(..4)).map(|_| random_line(&mut random)));
        let mut change = Changeset::between(&old, &source(serial, &lines));
        if let Some(signer) = &signer {
            change = signer.sign_change(&expected, &change, NOW).unwrap().unwrap();
        }
        expected = expected.with(&change).unwrap();
        store.commit(vec![Edit::new(&apex).change(vec![change], WHY)]).unwrap();

        match (random.u8(..8), merging.take()) {
            (0..=1, None) => {
                merging = store.shared().merge(key_of(&apex), budget::Build::unwatched()).unwrap()
            }
            (0..=2, Some(merged)) => store.shared().install(&merged).unwrap(),
            (3, _) => checkpoint(&store),
            (5..=6, None) => deltas += usize::from(write_delta(&store, &apex).unwrap()),
            (4, _) => {
                drop(store);
                store = open_sound(&disk);
            }
            (_, unfinished) => merging = unfinished,
        }
        let stored = store.get(&apex).unwrap().version.unwrap();
        overlaid += usize::from(stored.has_overlay());
        assert_eq!(records(&stored), records(&expected));
        assert_same_answers(stored, ZoneImage::compile(&expected).unwrap().into(), &mut random);
    }
    assert!(overlaid > 40 && deltas > 3, "only {overlaid} overlays and {deltas} deltas");
}

fn signer(apex: &ZoneName, denial: Denial) -> Signer {
    let (algorithm, timing) = (Algorithm::P256, Timing::active_from(NOW));
    let spec = KeySpec { algorithm, bits: None, role: Role::Csk, timing, token: None };
    let keys = [Key::generate(apex, spec).unwrap()];
    Signer::new(apex, &keys, Policy { denial, ..Policy::default() }, NOW).unwrap()
}

/// The ballast makes the zone too large to be compiled again for each change.
fn source(serial: u32, lines: &BTreeSet<String>) -> Zone {
    let ballast = format!("{} ", "x".repeat(250)).repeat(20);
    let lines: String = lines.iter().map(String::as_str).collect();
    let apex = format!("@ SOA a admin {serial} 2 3 4 60\n@ NS a.b\nballast TXT {ballast}\n");
    zonefile::zone(APEX, &(apex + &lines))
}

/// Few labels, so that cuts, glue, wildcards and empty non-terminals fall over one another.
fn random_name(random: &mut Rng) -> String {
    let labels = (0..random.usize(1..=3)).map(|_| random.choice(["a", "b", "c", "*"]).unwrap());
    labels.collect::<Vec<_>>().join(".")
}

fn random_line(random: &mut Rng) -> String {
    let (owner, target) = (random_name(random), random_name(random));
    match random.u8(..6) {
        0 => format!("{owner} NS {target}\n"),
        1 => format!("{owner} NS {target}\n{owner} DS 1 13 200 AA\n"),
        2 => format!("{owner} MX 1 {target}\n"),
        _ => format!("{owner} A 192.0.2.{}\n", random.u8(..3)),
    }
}

fn assert_same_answers(stored: ZoneVersion, fresh: ZoneVersion, random: &mut Rng) {
    let snapshots = [stored, fresh].map(|zone| ServedZones::from_iter([ServedZone::from(zone)]));
    let client = Client::new(Ipv4Addr::LOCALHOST.into(), Transport::Tcp, 0);
    let mut responder = Responder::default();
    for _ in 0..40 {
        let owner = name(&format!("{}.{APEX}", random_name(random)));
        let rtype = random.choice([Rtype::A, Rtype::MX, Rtype::DS]).unwrap();
        let header = [0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1];
        let class_and_opt_with_do = [0, 1, 0, 0, 41, 16, 0, 0, 0, 0x80, 0, 0, 0];
        let query =
            [&header, owner.as_bytes(), &rtype.0.to_be_bytes(), &class_and_opt_with_do].concat();
        let query = Query::parse(&query).unwrap();
        let [stored, fresh] = snapshots.each_ref().map(|zones| {
            let mut out = vec![0; 8192];
            match responder.respond(&Settings::default(), zones, &query, &client, &mut out) {
                Outcome::Reply(reply) if reply.has_zone => out[..reply.len].to_vec(),
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(stored, fresh, "{owner} {rtype}");
    }
}
