use wire::{Class, Message, Name, Rcode, Record, Rtype, Section};
use zone::Zone;
use zonecast_transfer::update::{Update, UpdatedZone};

use crate::{apex, message, record};

const ZONE: &str = "@ SOA ns admin 5 1 1 1 1\n@ NS ns\n@ TXT top\nns A 192.0.2.1\n\
    ns A 192.0.2.2\nns TXT t\nalias CNAME ns\nx.ent A 192.0.2.3\n\
    kid NS a\nkid NS b\nkid DS 1 13 200 AA";

/// Reads `add`, `delete`, `need` and `forbid` lines, each with an owner, a type and maybe data.
fn parse(script: &str) -> Result<Update, Rcode> {
    let entry = |line: &str| {
        let (verb, rest) = line.trim().split_once(' ').unwrap();
        let bare = rest.split_once(' ').filter(|(_, rtype)| !rtype.contains(' '));
        let record = bare.map_or_else(
            || record(rest),
            |(owner, rtype)| {
                let rtype = rtype.parse().unwrap();
                Record { rtype, rdata: [].into(), ..record(&format!("{owner} TXT x")) }
            },
        );
        let (section, class) = match (verb, bare.is_some()) {
            ("add", _) => return (Section::Authority, Class::IN, record),
            ("delete", true) => (Section::Authority, Class::ANY),
            ("delete", false) => (Section::Authority, Class::NONE),
            ("need", true) => (Section::Answer, Class::ANY),
            ("need", false) => (Section::Answer, Class::IN),
            _ => (Section::Answer, Class::NONE),
        };
        (section, class, Record { ttl: 0, ..record })
    };
    let bytes = message(5 << 11, Rtype::SOA, &script.split(';').map(entry).collect::<Vec<_>>());
    Update::parse(&Message::parse(&bytes).unwrap(), &apex()).map_err(|rejected| rejected.rcode)
}

/// The rcode of each script, and the sorted lines of the change that they make together.
fn run(scripts: &[&str], may_change: fn(&Name, Rtype) -> bool) -> (Vec<Rcode>, String) {
    let zone: Zone = zonefile::zone("example.org", ZONE);
    let mut updated = UpdatedZone::new(&zone);
    let mut apply =
        |script| updated.apply(&parse(script)?, may_change).map_err(|error| error.rcode);
    let rcodes = scripts.iter().map(|s| apply(s).err().unwrap_or(Rcode::NOERROR)).collect();
    let change = updated.into_changeset();
    let line = |sign, r: &Record| {
        let text =
            zonefile::to_text(r.view()).replace(".example.org.", "").replace("example.org.", "@");
        let words = text.split_whitespace().filter(|word| !["IN", "3600"].contains(word));
        format!("{sign}{}", words.collect::<Vec<_>>().join(" "))
    };
    let removed = change.removed.iter().map(|r| line('-', r));
    let mut lines: Vec<_> = removed.chain(change.added.iter().map(|r| line('+', r))).collect();
    lines.sort();
    (rcodes, lines.join("; "))
}

#[test]
fn each_prerequisite_has_its_rcode() {
    for (script, rcode) in [
        ("need NS ANY; need ns A; forbid ns MX; forbid new ANY; forbid ent ANY", Rcode::NOERROR),
        ("need ns A 192.0.2.2; need ns A 192.0.2.1; need alias CNAME NS", Rcode::NOERROR),
        ("need ent ANY", Rcode::NXDOMAIN),
        ("forbid ns ANY", Rcode::YXDOMAIN),
        ("need ns MX", Rcode::NXRRSET),
        ("forbid ns A", Rcode::YXRRSET),
        ("need ns A 192.0.2.1", Rcode::NXRRSET),
        ("need example.net. ANY", Rcode::NOTZONE),
        ("forbid ns A 192.0.2.1", Rcode::FORMERR),
        ("add a A", Rcode::FORMERR),
        ("delete ns AXFR", Rcode::FORMERR),
        ("add a NSEC b A", Rcode::REFUSED),
    ] {
        let (rcodes, change) = run(&[&format!("{script}; add new TXT x")], |_, _| true);
        assert_eq!((rcodes[0], change.is_empty()), (rcode, rcode != Rcode::NOERROR), "{script}");
    }
}

#[test]
fn operations_follow_rfc_2136() {
    for (script, expected) in [
        ("add ns A 192.0.2.1; delete ns A 192.0.2.9; delete none ANY", ""),
        ("add a TXT x; delete a TXT", ""),
        ("delete ns A 192.0.2.1", "-ns A 192.0.2.1"),
        ("delete ns ANY", r#"-ns A 192.0.2.1; -ns A 192.0.2.2; -ns TXT "t""#),
        ("add ns 5 TXT u", r#"+ns 5 TXT "t"; +ns 5 TXT "u"; -ns TXT "t""#),
        ("add ns CNAME a; add alias TXT x", ""),
        ("add alias CNAME b", "+alias CNAME b; -alias CNAME ns"),
        ("delete alias CNAME; add alias TXT x", r#"+alias TXT "x"; -alias CNAME ns"#),
        ("add alias KEY 512 3 13 AAAA", "+alias KEY 512 3 13 AAAA"),
        ("add k KEY 512 3 13 AAAA; add k CNAME b", "+k CNAME b; +k KEY 512 3 13 AAAA"),
        ("add ns DS 1 13 200 AA; add @ DS 1 13 200 AA", ""),
        ("add k DS 1 13 200 AA; add k NS a", "+k DS 1 13 200 AA; +k NS a"),
        ("delete kid NS; add kid NS a", "-kid NS b"),
        ("delete kid NS a", "-kid NS a"),
        ("delete kid NS", "-kid DS 1 13 200 AA; -kid NS a; -kid NS b"),
        ("delete kid NS a; delete kid NS b", "-kid DS 1 13 200 AA; -kid NS a; -kid NS b"),
        ("delete @ ANY", r#"-@ TXT "top""#),
        ("delete @ NS; delete @ SOA; delete @ NS ns; delete @ SOA ns admin 5 1 1 1 1", ""),
        ("add @ NS b; delete @ NS ns", "+@ NS b; -@ NS ns"),
        ("add @ SOA ns b 5 1 1 1 1", ""),
        ("add @ SOA ns b 6 1 1 1 1", "+@ SOA ns b 6 1 1 1 1; -@ SOA ns admin 5 1 1 1 1"),
    ] {
        assert_eq!(
            run(&[script], |_, _| true),
            (vec![Rcode::NOERROR], expected.into()),
            "{script}"
        );
    }
}

#[test]
fn one_operation_out_of_scope_refuses_them_all() {
    let only_text = |_: &Name, rtype| matches!(rtype, Rtype::TXT | Rtype::ANY);
    for script in ["add a TXT x; add a A 192.0.2.1", "add a TXT x; delete ns ANY"] {
        assert_eq!(run(&[script], only_text), (vec![Rcode::REFUSED], String::new()));
    }
    assert_eq!(run(&["delete @ ANY"], only_text).1, r#"-@ TXT "top""#);
}

#[test]
fn updates_of_one_commit_see_those_before_them() {
    let scripts = ["forbid lock ANY; add lock TXT a", "forbid lock ANY; add lock TXT b"];
    let (rcodes, change) = run(&scripts, |_, _| true);
    assert_eq!((rcodes, &*change), (vec![Rcode::NOERROR, Rcode::YXDOMAIN], r#"+lock TXT "a""#));
    assert!(parse("need @ SOA ns admin 5 1 1 1 1").unwrap().concerns_soa());
}

#[test]
fn each_ignored_operation_is_named() {
    let zone: Zone = zonefile::zone("example.org", ZONE);
    let script = "add alias TXT x; add new TXT x; add ns CNAME a; delete @ NS ns; \
        add @ SOA ns b 5 1 1 1 1; delete ns TXT";
    let ignored = UpdatedZone::new(&zone).apply(&parse(script).unwrap(), |_, _| true).unwrap();
    let expected = [
        "adding `alias.example.org.` TXT: the name has a CNAME",
        "adding `ns.example.org.` CNAME: the name has other data",
        "deleting `example.org.` NS: the apex keeps its SOA and at least one NS",
        "adding `example.org.` SOA: its serial is not higher",
    ];
    assert_eq!(ignored, expected);
}

#[test]
fn a_ds_counts_as_ignored_only_if_the_update_added_it() {
    let zone: Zone = zonefile::zone("example.org", ZONE);
    let update = parse("delete kid NS; add ns DS 1 13 200 AA").unwrap();
    let ignored = UpdatedZone::new(&zone).apply(&update, |_, _| true).unwrap();
    assert_eq!(ignored, ["adding `ns.example.org.` DS: the name is no delegation"]);
}
