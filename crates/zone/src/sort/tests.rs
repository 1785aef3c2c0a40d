use budget::{Budget, Build, Error};
use wire::{NameBuf, Record, RecordRef, Rtype};

use crate::{Batch, Changeset, Findings, Place, SetKey, Severity, Sorter, Zone, ZoneRead};

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

fn build(lines: &[(&str, u32, u8)]) -> (Zone, Findings) {
    let batches = (1..).zip(lines).map(|(line, &(owner, ttl, byte))| {
        let mut batch = Batch::default();
        let record = RecordRef { owner: &name(owner), rtype: Rtype::A, ttl, rdata: &[byte; 4] };
        batch.push(record, Place { file: 0, line });
        batch
    });
    sort(&name("org"), batches)
}

#[test]
fn any_names_come_out_in_canonical_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let labels = ["a", "A", "b", r"\000", r"\001", r"a\000", r"a\001b", r"\255", "aaaaaaaaaaaaaaa"];
    let mut owner = || {
        let below = (0..random.usize(0..4)).map(|_| random.choice(labels).unwrap());
        below.chain(["org"]).collect::<Vec<_>>().join(".")
    };
    let owners: Vec<String> = (0..2000).map(|_| owner()).collect();
    let (zone, _) = build(&owners.iter().map(|owner| (&**owner, 1, 1)).collect::<Vec<_>>());
    let mut expected: Vec<NameBuf> = owners.iter().map(|owner| name(owner)).collect();
    expected.sort_by(|a, b| a.canonical_cmp(b));
    expected.dedup();
    assert!(zone.iter().map(|node| node.owner).eq(expected.iter().map(|name| &**name)));
}

#[test]
fn scattered_records_form_one_set_with_the_first_ttl_and_case() {
    let lines = [("A.org", 600, 2), ("b.org", 5, 1), ("a.org", 60, 1), ("a.org", 600, 2)];
    let (zone, findings) = build(&lines);
    let node = zone.node_at(0);
    let records: Vec<_> = node.records().map(|record| (record.ttl, record.rdata[0])).collect();
    assert_eq!((node.owner.to_string(), records), ("A.org.".into(), vec![(600, 1), (600, 2)]));
    assert_eq!(findings.kept().iter().map(|f| f.place.line).collect::<Vec<_>>(), [3]);
    assert_eq!(zone.place(node.owner, SetKey::data(Rtype::A), Some(&[1; 4])).line, 3);
}

#[test]
fn each_record_keeps_its_place() {
    let places = [(2, 5), (2, 6), (0, u32::MAX), (0, 0), (u32::MAX, 1), (0, 9)];
    let (owner, mut batch) = (name("org"), Batch::default());
    for (byte, (file, line)) in (0..).zip(places) {
        let record = RecordRef { owner: &owner, rtype: Rtype::A, ttl: 1, rdata: &[byte; 4] };
        batch.push(record, Place { file, line });
    }
    let (zone, _) = sort(&owner, [batch]);
    for (byte, (file, line)) in (0..).zip(places) {
        let found = zone.place(&owner, SetKey::data(Rtype::A), Some(&[byte; 4]));
        assert_eq!(found, Place { file, line });
    }
}

#[test]
fn records_outside_the_zone_are_left_out_with_a_warning() {
    let (zone, findings) = build(&[("a.net", 1, 1), ("org", 1, 1)]);
    assert_eq!(zone.node_count(), 1);
    assert_eq!(findings.kept()[0].message, "`a.net.` is outside the zone `org.`");
}

fn sort(apex: &NameBuf, batches: impl IntoIterator<Item = Batch>) -> (Zone, Findings) {
    let mut sorter = Sorter::new(Budget::of_process());
    batches.into_iter().for_each(|batch| sorter.push(batch));
    sorter.finish(apex, Build::unwatched()).unwrap()
}

/// Names in any letter case, of which some come many times, with other TTLs, or outside `org.`.
fn random_records(random: &mut fastrand::Rng, count: usize) -> Vec<Record> {
    let record = |_| {
        let label = ["n", "N", "a-long-common-prefix-"][random.usize(..3)];
        let top = if random.u8(..50) == 0 { "net" } else { "org" };
        let owner = name(&format!("{label}{:04}.{top}", random.usize(..count / 4)));
        let (ttl, rdata) = (1 + u32::from(random.u8(..40) == 0), [random.u8(..4); 4].into());
        Record { owner, rtype: Rtype::A, ttl, rdata }
    };
    (0..count).map(record).collect()
}

/// The apex is told from the record `known_from` on.
fn sort_within(
    build: &Build,
    records: &[Record],
    known_from: usize,
) -> Result<(Zone, Findings), Error> {
    let (apex, mut sorter) = (name("org"), Sorter::new(build.budget()));
    for (index, records) in records.chunks(7).enumerate() {
        let mut batch = Batch::default();
        for (line, record) in (7 * index as u32..).zip(records) {
            batch.push(record.view(), Place { file: line % 2, line });
        }
        sorter.push(batch);
        sorter.spill_if_full((7 * index >= known_from).then_some(&apex), build)?;
    }
    sorter.finish(&apex, build)
}

#[test]
fn the_zone_and_its_places_do_not_depend_on_the_budget() {
    let mut random = fastrand::Rng::with_seed(2);
    for case in 0..8 {
        let mut records = random_records(&mut random, 4000);
        if case & 1 != 0 {
            records.sort_by(|a, b| a.owner.canonical_cmp(&b.owner));
        }
        let known_from = if case & 2 != 0 { 3000 } else { 0 };
        // The first has far more runs than one merge takes.
        let budget = Budget::leaked(if case & 4 != 0 { 8 << 10 } else { 128 << 10 });
        let (zone, findings) = sort_within(&Build::new(budget), &records, known_from).unwrap();
        let (expected, _) = sort_within(Build::unwatched(), &records, 0).unwrap();
        assert!(budget.spilled_bytes() > 0 && findings.count(Severity::Warning) > 50);
        assert_eq!(Changeset::between(&expected, &zone), Changeset::default(), "case {case}");
        assert_eq!(zone.record_count(), expected.record_count());
        for Record { owner, rdata, .. } in random_records(&mut random, 4000) {
            let place = |zone: &Zone| zone.place(&owner, SetKey::data(Rtype::A), Some(&rdata));
            assert_eq!(zone.search(&owner), expected.search(&owner));
            assert_eq!(place(&zone), place(&expected));
        }
        let between = |zone: &Zone| zone.spans(100).len();
        assert!(between(&zone).abs_diff(zone.node_count() / 100) <= 1);
        drop(zone);
        assert_eq!(budget.spilled_bytes(), 0);
    }
}

#[test]
fn a_zone_that_fits_needs_no_spill_folder_and_one_that_does_not_names_it() {
    let (records, budget) =
        (random_records(&mut fastrand::Rng::with_seed(3), 4000), Budget::leaked(0));
    budget.set(4 << 20, "/no/such/folder".as_ref());
    assert!(sort_within(&Build::new(budget), &records, 0).is_ok());
    budget.set(64 << 10, "/no/such/folder".as_ref());
    let error = sort_within(&Build::new(budget), &records, 0).err().unwrap();
    assert!(error.to_string().contains("/no/such/folder"), "{error}");
}

#[test]
fn a_budget_too_small_for_the_index_is_refused_while_the_records_still_come() {
    let records = random_records(&mut fastrand::Rng::with_seed(4), 20_000);
    let result = sort_within(&Build::new(Budget::leaked(2 << 10)), &records, 0);
    assert!(matches!(result, Err(Error::TooSmall { .. })));
}
