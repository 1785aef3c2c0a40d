//! Moves from a running Knot, by the steps that `import-knot` prints.

use testkit::{Daemon, Peer, Scratch, isolate, txt_update, wait_for, zone_text};

use super::knot::keys;
use super::{PORT, assert_import_allows_the_same, keys_and_denial, run_move, wait_until_signed};
use super::{assert_no_difference, import_peer};

/// `rest` goes on from the default template, and has the zone `example.org`.
pub(super) fn start(scratch: &Scratch, sections: &str, rest: &str) -> Peer {
    let folder = scratch.path().display();
    let config = format!(
        "server:\n  listen: 127.0.0.1@{PORT}\n  rundir: \"{folder}\"\n  udp-workers: 1\n  automatic-acl: on\n\
         log:\n  - target: stderr\n    any: info\ndatabase:\n  storage: \"{folder}\"\n{}{sections}\n\
         template:\n  - id: default\n    storage: \"{folder}\"\n{rest}\n",
        keys()
    );
    let mut command = scratch.command("knotd");
    command.arg("-c").arg(scratch.write("old.conf", config));
    let peer = Peer::launch(command, scratch, PORT);
    peer.wait_for_log("server started");
    wait_for("Knot to load", || peer.client().serial("example.org"));
    peer
}

#[test]
#[ignore = "needs Knot, and root for a network namespace"]
fn the_same_clients_may_query_transfer_and_update() {
    isolate();
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    scratch.write(
        "shared",
        "$TTL 300\n@ SOA ns hostmaster 1 3600 600 86400 300\n@ NS ns\nns A 127.0.0.1\n",
    );
    scratch.write("example.org.zone", zone_text("example.org", 1, ""));
    let transfer = [
        "address: 127.0.1.0/24; action: transfer",
        "address: [127.0.0.2, 127.0.1.0/31]; key: xfr; action: [notify, transfer]",
        "key: [xfr, two]; action: transfer",
        "address: 127.0.1.2; deny: on",
        "key: two; action: transfer; deny: on",
        "address: 127.0.0.0/24; action: notify; deny: on",
        "address: 127.0.0.2",
        "remote: [plain, keyed]; action: transfer",
        "action: transfer",
    ];
    let update = [
        "key: xfr; update-type: MX; update-owner: name; update-owner-name: a.lab; deny: on",
        "key: xfr; update-type: [AAAA, MX]; update-owner: name; update-owner-name: [lab.example.org.]",
        "key: two; address: 127.0.1.0/24; update-owner: name; update-owner-match: sub; update-owner-name: k8s",
        "key: two; update-type: MX; update-owner: zone; update-owner-match: equal",
        "key: host.lab.example.org; update-owner: key",
    ];
    let mut sections = String::from(
        "mod-queryacl:\n  - id: some\n    address: [127.0.1.0/24, 127.0.0.1]\n\
         remote:\n  - id: plain\n    address: 127.0.2.1@5301\n  - id: keyed\n    address: 127.0.0.2@5301\n    key: two\nacl:\n",
    );
    let updates = update.map(|options| format!("{options}; action: update"));
    for (index, options) in
        transfer.iter().copied().chain(updates.iter().map(|it| &**it)).enumerate()
    {
        sections += &format!("  - id: a{index}\n    {}\n", options.replace("; ", "\n    "));
    }
    let zones = Vec::from_iter((0..80).map(|index| format!("z{index}.example")));
    let mut text =
        String::from("zone:\n  - domain: example.org\n    acl: [a9, a10, a11, a12, a13]\n");
    for zone in &zones {
        let ids = [(); 4].map(|()| format!("a{}", random.usize(..transfer.len()))).join(", ");
        let more = ["", "    notify: [plain, keyed]\n", "    module: mod-queryacl/some\n"]
            [random.usize(..3)];
        text += &format!("  - domain: {zone}\n    file: shared\n    acl: [{ids}]\n{more}");
    }
    let knot = start(&scratch, &sections, &text);
    zones.iter().for_each(|zone| knot.client().wait_for_serial(zone, 1));
    assert_import_allows_the_same(&scratch, "knot", knot, &zones);
}

#[test]
#[ignore = "needs Knot, and root for a network namespace"]
fn records_keys_serials_and_denial_carry_over() {
    isolate();
    let scratch = Scratch::new();
    let records = "www CNAME ns\n*.any TXT \"a\"\nsub NS ns.sub\nns.sub A 127.0.0.1\n@ MX 1 ns";
    let signed =
        [("default.example", "NSEC"), ("salted.example", "NSEC3"), ("unsynced.example", "NSEC3")];
    let zones = ["example.org", "serial.example", signed[0].0, signed[1].0, signed[2].0];
    for zone in zones {
        scratch.write(format!("{zone}.zone"), zone_text(zone, 5, records));
    }
    let knot = start(
        &scratch,
        "acl:\n  - id: update\n    key: xfr\n    action: update\n\
         keystore:\n  - id: apart\n    config: apart\n\
         policy:\n  - id: salted\n    nsec3: on\n    keystore: apart\n\
         \x20 - id: single\n    nsec3: on\n    nsec3-opt-out: on\n    single-type-signing: on\n    algorithm: ed25519",
        "    serial-policy: dateserial
zone:
  - domain: example.org
    acl: update
    zonefile-sync: 1h
  - domain: serial.example
    zonefile-sync: -1
    zonefile-load: difference-no-serial
    journal-content: all
  - domain: default.example
    dnssec-signing: on
  - domain: salted.example
    acl: update
    dnssec-signing: on
    dnssec-policy: salted
  - domain: unsynced.example
    dnssec-signing: on
    dnssec-policy: single
    zonefile-sync: -1
    zonefile-load: difference-no-serial
    journal-content: all",
    );
    let address = format!("@127.0.0.1:{PORT}");
    scratch.zonecast(&["diff", &address, "example.org.zone"]).success().says("; 0 of ");
    signed.iter().for_each(|(zone, chain)| wait_until_signed(knot.client(), zone, chain));
    scratch
        .zonecast(&["diff", &address, "default.example.zone", "--dnssec"])
        .success()
        .says("; 0 of ");
    scratch.write("serial.example.zone", zone_text("serial.example", 5, "; by hand"));
    knot.reload();
    wait_for("Knot's own serial", || knot.client().serial("serial.example").filter(|&it| it > 5));
    let updated = ["example.org", "salted.example"];
    for zone in updated {
        assert!(super::accepts(knot.client(), txt_update(zone, "new", "text"), None));
    }
    signed.iter().for_each(|(zone, chain)| wait_until_signed(knot.client(), zone, chain));
    let serials =
        |server: testkit::Client| zones.map(|zone| wait_for(zone, || server.serial(zone)));
    let (old_serials, old_keys) =
        (serials(knot.client()), signed.map(|it| keys_and_denial(knot.client(), it.0)));

    let (config, by_hand) = (import_peer(&scratch, "knot"), scratch.read("serial.example.zone"));
    scratch.write("zonecast.toml", format!("# before-stop: false\n{config}"));
    run_move(&scratch, "knot").exits(1).says("failed: false");
    assert!(knot.client().serial("example.org").is_some());
    scratch.write("zonecast.toml", &config);
    run_move(&scratch, "knot").success();
    knot.wait_for_exit();
    run_move(&scratch, "knot").success();
    assert_eq!(scratch.read("serial.example.zone.orig"), by_hand);
    scratch.zonecast(&["check", "--config", "zonecast.toml"]).success();
    let daemon = Daemon::start_on(&scratch, PORT, &config);
    assert!(
        serials(daemon.client()).into_iter().zip(old_serials).all(|(new, old)| new >= old),
        "{old_serials:?}"
    );
    assert_eq!(signed.map(|it| keys_and_denial(daemon.client(), it.0)), old_keys);
    for zone in updated {
        assert_eq!(daemon.ask(&format!("new.{zone}"), "TXT").data(), ["text"], "{zone}");
    }
    assert_no_difference(&scratch, &daemon, "example.org.zone");
}
