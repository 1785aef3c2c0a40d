//! Seeded random UPDATEs, sent to zonecast, BIND and Knot. Where those two agree, zonecast must.

use fastrand::Rng;
use testkit::{Client, Peer, ResponseCode, Scratch, Setup, Software, isolate};
use wire::{Class, Opcode, Record, Rtype, Section};

use super::scripted::{Entry, entry, request, send_signed};
use super::update::{add, delete_name};
use super::{ZONE, start_primary, write_zone};

const SEED: u64 = 1;
const UPDATES: usize = 600;

/// Few names, so that aliases, cuts and empty non-terminals fall over one another.
const OWNERS: [&str; 6] = ["@", "a", "b", "c.a", "d.e", "*.e"];
/// Targets lie outside the zone, since BIND refuses those inside it that have no address.
const DATA: [&str; 14] = [
    "A 192.0.2.1",
    "A 192.0.2.2",
    "TXT x",
    "MX 1 mail.example.net.",
    "CNAME one.example.net.",
    "CNAME two.example.net.",
    "DNAME one.example.net.",
    "DNAME two.example.net.",
    "NS ns1.example.net.",
    "NS ns2.example.net.",
    "NS NS2.example.net.",
    "DS 1 13 200 AA",
    "DS 2 13 200 BB",
    "KEY 512 3 13 AAAA",
];

#[test]
#[ignore = "needs root, BIND and Knot"]
fn random_updates_have_the_effect_that_they_have_in_bind_and_knot() {
    isolate();
    let keys = "allow-update = [{ key = 'xfr' }]\nallow-transfer = [{ from = '127.0.0.0/8' }]";
    let daemon = start_primary(&Scratch::new(), "", keys);
    let peers = [Software::Bind, Software::Knot].map(start_peer);
    let clients = [daemon.client(), peers[0].client(), peers[1].client()].map(Client::tcp);

    let (mut random, mut compared, mut changed) = (Rng::with_seed(SEED), 0, 0);
    let mut differences = Vec::new();
    let mut before = contents(clients[0]);
    for number in 0..UPDATES {
        let entries = random_update(&mut random, number);
        let [ours, bind, knot] = clients.map(|client| (send(client, &entries), contents(client)));
        compared += usize::from(bind == knot);
        changed += usize::from(bind == knot && bind.1 != before);
        if bind == knot && ours != bind {
            let update = describe(&entries);
            let (ours, theirs) = (outcome(&before, &ours), outcome(&before, &bind));
            differences.push(format!("in {before:?}\n{update}ours {ours}\ntheirs {theirs}\n"));
        }
        before = ours.1;
        if before != bind.1 || before != knot.1 {
            before = reset(clients);
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(
        compared > UPDATES / 2 && changed > UPDATES / 4,
        "{compared} agreed, {changed} changed"
    );
}

fn start_peer(software: Software) -> Peer {
    let scratch = Scratch::new();
    write_zone(&scratch, 1, "");
    let mut setup = Setup { ixfr: false, ..Setup::primary(ZONE, "example.org.zone") };
    if software == Software::Bind {
        setup.zone_lines = "allow-update { key xfr; }; check-names ignore;".into();
    } else {
        setup.sections = "acl:\n  - id: update\n    key: xfr\n    action: update".into();
        setup.zone_lines = "acl: update\nzonefile-sync: -1".into();
    }
    Peer::start(software, &scratch, &setup)
}

/// Up to one prerequisite, and up to three operations.
fn random_update(random: &mut Rng, number: usize) -> Vec<Entry> {
    let usual_owner = random.choice(OWNERS).unwrap();
    let mut random_entry = |section| {
        let owner = if random.bool() { usual_owner } else { random.choice(OWNERS).unwrap() };
        // Each server counts its own serial, so a new one lies well below or above them all.
        let serial = random.choice([0, 10_000 * (number + 1)]).unwrap();
        let soa = format!("SOA ns hostmaster {serial} {} 600 86400 300", 3600 + number);
        let data = if random.u8(..16) == 0 { &soa } else { random.choice(DATA).unwrap() };
        let ttl = random.choice([60, 300, 300]).unwrap();
        let record = add(&format!("{owner} {ttl} {data}")).2;
        let exact = Record { ttl: 0, ..record.clone() };
        let set = Record { rdata: [].into(), ..exact.clone() };
        let name = Record { rtype: Rtype::ANY, ..set.clone() };
        let (class, record) = match (section, random.u8(..10)) {
            (Section::Answer, 0..2) => (Class::IN, exact),
            (Section::Answer, 2..4) => (Class::ANY, set),
            (Section::Answer, 4..6) => (Class::ANY, name),
            (Section::Answer, 6..8) => (Class::NONE, set),
            (Section::Answer, _) => (Class::NONE, name),
            (_, 0..6) => (Class::IN, record),
            (_, 6) => (Class::ANY, name),
            (_, 7) => (Class::ANY, set),
            _ => (Class::NONE, exact),
        };
        (section, class, record)
    };
    let prerequisite = number.is_multiple_of(4).then_some(Section::Answer);
    let operations = std::iter::repeat_n(Section::Authority, 1 + number % 3);
    prerequisite.into_iter().chain(operations).map(&mut random_entry).collect()
}

fn send(client: Client, entries: &[Entry]) -> ResponseCode {
    send_signed(client, request(Opcode::UPDATE, ZONE, Rtype::SOA, entries)).rcode()
}

/// The zone's sorted lines, without its serial. The SOA's REFRESH tells which SOA it is.
fn contents(client: Client) -> Vec<String> {
    let plain = |line: &String| {
        let line = line.to_lowercase().replace(".example.org.", "");
        let mut words: Vec<&str> = line.split(' ').collect();
        if words[2] == "soa" {
            words.remove(5);
        }
        words.join(" ")
    };
    let mut lines: Vec<String> = client.axfr(ZONE).unwrap()[1..].iter().map(plain).collect();
    lines.sort();
    lines
}

/// Gives all three servers the same zone again.
fn reset(clients: [Client; 3]) -> Vec<String> {
    let serial = clients.iter().filter_map(|client| client.serial(ZONE)).max().unwrap() + 1;
    let delete_ns =
        |n| entry(Section::Authority, Class::NONE, &format!("@ 0 NS ns{n}.example.net."));
    let mut clear = OWNERS.map(delete_name).to_vec();
    // Knot changes the TTL of a set only when a new record joins it.
    clear.extend([add("@ 300 NS ns"), add("@ 300 NS ns3.example.net.")]);
    clear.extend([1, 2, 3].map(delete_ns));
    let fill = [
        &format!("@ 300 SOA ns hostmaster {} 3600 600 86400 300", serial + 1),
        "b 300 NS ns1.example.net.",
        "b 300 DS 1 13 200 AA",
        "d.e 300 CNAME one.example.net.",
    ];
    let [ours, bind, knot] = clients.map(|client| {
        assert_eq!(
            [send(client, &clear), send(client, &fill.map(add))],
            [ResponseCode::NoError; 2]
        );
        contents(client)
    });
    assert_eq!((&ours, &ours), (&bind, &knot));
    ours
}

fn describe(entries: &[Entry]) -> String {
    let line = |(section, class, record): &Entry| {
        format!("{section:?} {class:?} {}\n", zonefile::to_text(record.view()))
    };
    entries.iter().map(line).collect()
}

fn outcome(before: &[String], (rcode, after): &(ResponseCode, Vec<String>)) -> String {
    let removed: Vec<_> = before.iter().filter(|line| !after.contains(line)).collect();
    let added: Vec<_> = after.iter().filter(|line| !before.contains(line)).collect();
    format!("{rcode:?}, removed {removed:?}, added {added:?}")
}
