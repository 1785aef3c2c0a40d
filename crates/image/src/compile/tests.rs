use budget::Budget;
use fastrand::Rng;
use wire::{NameBuf, Record};
use xxhash_rust::xxh3::xxh3_64;
use zone::{Changeset, Zone};

use super::*;
use crate::{Error, Image, ImageWriter, ZoneImage};

/// Text with every shape that the format treats specially, sound or not.
fn random_zone(seed: u64, lines: usize) -> Zone {
    let mut random = Rng::with_seed(seed);
    let mut text = String::from("@ SOA ns admin 1 2 3 4 5\n");
    if random.u8(..4) > 0 {
        text += "@ NSEC3PARAM 1 0 0 ab\n";
    }
    let hash = |random: &mut Rng| {
        let mut hash = [random.u8(..3); 20];
        hash[random.usize(..2) * 19] = random.u8(..) & 0xe1;
        let label = String::from_utf8(Hash(hash).label().to_vec()).unwrap();
        let case = random.u8(..3);
        let upper = |c: char| case == 0 || case == 1 && c > 'f';
        label.chars().map(|c| if upper(c) { c.to_ascii_uppercase() } else { c }).collect::<String>()
    };
    for _ in 0..lines {
        let labels =
            (0..random.usize(..4)).map(|_| random.choice(["a.", "B.", "c.", "*.", "z."]).unwrap());
        let mut owner: String = labels.collect();
        let is_hashed = random.u8(..3) == 0;
        if is_hashed {
            owner =
                format!("{}{}.", if random.u8(..8) == 0 { &owner } else { "" }, hash(&mut random));
        }
        owner += if random.u8(..8) == 0 { "Example.ORG." } else { "example.org." };
        let signature =
            |covered| format!("RRSIG {covered} 13 2 5 20300101000000 20200101000000 7 Org. AAAA");
        let data = match random.u8(..) % if is_hashed { 12 } else { 7 } {
            0 => format!("NS ns{}.Example.net.", random.u8(..3)),
            1 => format!("NS ns.{owner}"),
            2 => format!("TXT {}", "x".repeat(random.usize(1..255))),
            3 => "NSEC a A".into(),
            4 => "CAA 0 issue x".into(),
            5 => signature("TXT"),
            6 | 7 => signature("NSEC3"),
            8 => format!("NSEC3 1 0 1 - {} A", hash(&mut random)),
            _ => format!("NSEC3 1 {} 0 ab {} NS", random.u8(..2), hash(&mut random)),
        };
        text += &format!("{owner} {} {data}\n", random.u8(1..3));
    }
    zonefile::zone("example.org", &text)
}

fn compiled(zone: &impl ZoneRead, nodes_a_span: usize, shift: u8) -> ZoneImage {
    let mut bytes = Vec::new();
    let plan = Plan::with_limits(zone, Build::unwatched(), nodes_a_span, u32::MAX).unwrap();
    Plan { shift, ..plan }.write(&mut bytes).unwrap();
    ZoneImage::from_bytes(bytes).unwrap()
}

fn text(zone: &impl ZoneRead) -> String {
    let mut text = Vec::new();
    zonefile::write_zone(zone, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn file_of(zone: &Zone) -> Vec<u8> {
    let mut writer = ImageWriter::new(Vec::new());
    writer.add(zone, b"note", Build::unwatched()).unwrap();
    writer.finish().unwrap()
}

#[test]
fn an_image_reads_as_the_zone_it_was_made_from_in_any_unit() {
    for seed in 0..60 {
        let zone = random_zone(seed, seed as usize * 4);
        let image = compiled(&zone, 8192, (seed % 3 * 3) as u8);
        assert_eq!(text(&image), text(&zone), "seed {seed}");
        assert_eq!(image.tally().records as usize, text(&zone).lines().count());
        for probe in random_zone(seed + 1, 30).iter().chain(zone.iter()) {
            let name = probe.owner;
            assert_eq!(image.node(name), zone.node(name), "{name}");
            assert_eq!(image.nodes_from(name).next(), zone.nodes_from(name).next(), "{name}");
            assert_eq!(image.nsec_before(name), zone.nsec_before(name), "{name}");
            if let Some(hash) = Hash::of_owner(name, zone.apex()) {
                assert_eq!(image.nsec3_before(hash), zone.nsec3_before(hash), "{name}");
            }
        }
    }
}

#[test]
fn the_bytes_depend_on_neither_the_split_nor_the_source() {
    for seed in 0..30 {
        let zone = random_zone(seed, 150);
        let image = compiled(&zone, 8192, 0);
        for other in [compiled(&zone, 1, 0), compiled(&zone, 7, 0), compiled(&image, 1, 0)] {
            assert!(image.as_bytes() == other.as_bytes(), "seed {seed}");
        }
    }
}

#[test]
fn the_bytes_do_not_depend_on_the_budget() {
    let delegations = (0..6000).map(|n| format!("d{n} NS ns{}.net.\nd{n} NSEC a NS\n", n % 9));
    let text = text(&random_zone(1, 2000)) + &String::from_iter(delegations);
    let (zone, budget) = (zonefile::zone("example.org", &text), Budget::leaked(16 << 10));
    let spilled = ZoneImage::compile_within(&zone, &Build::new(budget)).unwrap();
    assert!(spilled.view().link_count() > 10);
    assert_eq!(budget.spilled_bytes(), spilled.as_bytes().len() as u64);
    assert!(spilled.as_bytes() == ZoneImage::compile(&zone).unwrap().as_bytes());
}

#[test]
fn a_pool_that_the_budget_cannot_hold_is_refused_with_the_budget_to_give() {
    let text = String::from_iter((0..2000).map(|n| format!("d{n} NS ns{n}.net.\n")));
    let build = Build::new(Budget::leaked(16 << 10));
    let error = ZoneImage::compile_within(&zonefile::zone("org", &text), &build).unwrap_err();
    assert!(error.to_string().contains("too small for this zone; try 138MiB"), "{error}");
}

#[test]
fn units_grow_until_references_reach_the_end_of_each_section() {
    let (zone, mut shifts) = (random_zone(1, 300), Vec::new());
    for max_units in (6..17).rev().map(|bits| 1 << bits) {
        let Ok(plan) = Plan::with_limits(&zone, Build::unwatched(), 64, max_units) else { break };
        let mut bytes = Vec::new();
        plan.write(&mut bytes).unwrap();
        let image = ZoneImage::from_bytes(bytes).unwrap();
        let Trailer { shift, pool, chain, nodes, .. } = image.view().trailer;
        assert!([pool, chain, nodes].iter().all(|units| units.get() <= max_units));
        assert_eq!(text(&image), text(&zone));
        shifts.push(*shift);
    }
    assert!(shifts[0] == 0 && shifts.last() >= Some(&5) && shifts.len() < 11, "{shifts:?}");
}

#[test]
fn names_chosen_to_collide_are_all_found() {
    let names = (0..).map(|n| format!("n{n}").parse::<NameBuf>().unwrap());
    let colliding: Vec<NameBuf> =
        names.filter(|name| name_hash(name) >> 58 == 0).take(200).collect();
    let record = |owner: &NameBuf| Record {
        owner: owner.clone(),
        rtype: Rtype::A,
        ttl: 1,
        rdata: [0; 4].into(),
    };
    let records: Vec<Record> = colliding[1..].iter().map(record).collect();
    let image =
        ZoneImage::compile(&Zone::from_records(Name::ROOT, records.iter().map(Record::view)))
            .unwrap();
    let found = |name: &NameBuf| image.view().find(name, name_hash(name)).is_some();
    assert!(!found(&colliding[0]) && colliding[1..].iter().all(found));
}

#[test]
fn a_file_gives_back_its_zones_and_notes() {
    let (small, large) = (random_zone(1, 3), random_zone(2, 200));
    let mut writer = ImageWriter::new(Vec::new());
    writer.add(&small, &vec![7; 5 << 20], Build::unwatched()).unwrap();
    writer.copy(&ZoneImage::compile(&large).unwrap(), b"").unwrap();
    let image = Image::from_bytes(writer.finish().unwrap()).unwrap();
    let zones: Vec<_> = image.zones().collect();
    assert_eq!(zones.iter().map(|(_, note)| note.len()).collect::<Vec<_>>(), [5 << 20, 0]);
    assert!(Changeset::between(&zones[0].0, &small).is_empty());
    assert!(Changeset::between(&zones[1].0, &large).is_empty());
}

#[test]
fn any_changed_or_missing_byte_is_noticed() {
    let file = file_of(&random_zone(1, 10));
    for at in 0..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 2;
        let expected = |error| match at {
            ..12 => matches!(error, Error::NotAnImage),
            12..16 => matches!(error, Error::Damaged("its version field is corrupt")),
            _ => matches!(error, Error::Damaged(_)),
        };
        assert!(Image::from_bytes(changed).is_err_and(expected), "byte {at}");
        assert!(Image::from_bytes(file[..at].to_vec()).is_err(), "cut at {at}");
    }
}

#[test]
fn damage_under_a_right_checksum_never_panics() {
    let (zone, mut random) = (random_zone(3, 60), Rng::with_seed(0));
    let file = file_of(&zone);
    let mut opened = 0;
    for _ in 0..600 {
        let mut file = file.clone();
        let body_len = file.len() - 16;
        let start = if random.bool() { 16 } else { body_len - 500 };
        for _ in 0..random.usize(1..20) {
            file[random.usize(start..body_len)] =
                random.choice([0, 1, 255, random.clone().u8(..)]).unwrap();
        }
        let checksum = xxh3_64(&file[..body_len]);
        file[body_len..][..8].copy_from_slice(&checksum.to_le_bytes());
        for (image, _) in Image::from_bytes(file).iter().flat_map(Image::zones) {
            opened += 1;
            let _ = (text(&image), image.sections(), image.nsec3_before(Hash([1; 20])));
            let _ = Plan::with_limits(&image, Build::unwatched(), 16, u32::MAX)
                .map(|plan| plan.write(&mut Vec::new()));
            zone.iter()
                .take(10)
                .for_each(|node| _ = (image.node(node.owner), image.nsec_before(node.owner)));
        }
    }
    assert!(opened > 200, "{opened}");
}
