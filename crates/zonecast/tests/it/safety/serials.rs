//! A serial that we manage never goes back, and a change always reaches the secondaries.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use testkit::{Daemon, ResponseCode, Scratch, free_port, wait_until, zone_text};

use super::{
    FILE, OPEN, UPDATED, ZONE, config, ctl, hosts, serial, set, start, status, text, write,
};
use crate::signing::{generate, run};

const SIGNED: &str = "dnssec = { generate = true, key-dir = 'keys' }\n";

fn is_unknown(daemon: &Daemon) -> bool {
    status(daemon, ZONE)["warning"].as_str().is_some_and(|it| it.contains("is not known"))
}

#[test]
fn a_changed_file_gets_a_higher_serial_if_others_may_transfer_it() {
    let own = format!("{OPEN}serial = 'file'");
    for (keys, serials) in [(OPEN, [2, 3, 3, 9]), ("", [1, 2, 2, 9]), (&own, [1, 2, 2, 9])] {
        let (scratch, mut daemon) = start("", keys);
        for ((own, records), served) in [(1, 1), (2, 2), (2, 2), (9, 2)].into_iter().zip(serials) {
            write(&scratch, own, &hosts(records));
            ctl(&daemon, "reload").success();
            assert_eq!(serial(&daemon), served, "{keys}");
        }
        assert_eq!(daemon.log().contains("it is served as serial 2"), keys == OPEN);
        write(&scratch, 4, "");
        daemon.restart();
        assert_eq!(serial(&daemon), if keys == OPEN { 10 } else { 4 });
    }
}

#[test]
fn a_file_that_is_signed_elsewhere_is_held_if_secondaries_would_miss_it() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    let sign = |records| {
        scratch.write("plain", zone_text(ZONE, 7, records));
        run(&scratch, &format!("sign plain --key-dir keys -o {FILE}")).success();
    };
    sign("a TXT old");
    let daemon = Daemon::start(&scratch, &config(OPEN));
    let first = serial(&daemon);
    fs::remove_file(scratch.join(FILE)).unwrap();
    sign("a TXT new");
    ctl(&daemon, "reload").exits(1).says("secondaries will not follow");
    assert_eq!(text(&daemon, "a"), "old");

    // A takeover makes other signatures, which the secondaries must fetch.
    let other = Scratch::new();
    other.write(FILE, scratch.read(FILE));
    let keys = format!("dnssec = {{ key-dir = '{}' }}", scratch.join("keys").display());
    assert_eq!(serial(&Daemon::start(&other, &config(&keys))), first + 1);
}

#[test]
fn the_serial_outlives_a_damaged_image() {
    let (scratch, mut daemon) = start(&hosts(30_000), "serial = 'increment'");
    ctl(&daemon, "set-serial example.org 50").success();
    daemon.stop();
    for entry in fs::read_dir(scratch.join("state")).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|it| it == "zdb") {
            fs::write(entry.path(), "damaged").unwrap();
        }
    }
    daemon.restart();
    assert_eq!((serial(&daemon), is_unknown(&daemon)), (51, false));
}

#[test]
fn a_zone_says_when_its_last_serial_cannot_be_known() {
    let keys = [OPEN, UPDATED, SIGNED].concat();
    let (scratch, mut daemon) = start("", &keys);
    assert!(!is_unknown(&daemon));
    daemon.ctl(&["backup", scratch.join("copy").to_str().unwrap()]).success();
    set(&daemon, "lease", &["x"]);
    for has_backup in [true, false] {
        daemon.stop();
        fs::remove_dir_all(scratch.join("state")).unwrap();
        if has_backup {
            fs::rename(scratch.join("copy"), scratch.join("state")).unwrap();
        }
        daemon.restart();
        if has_backup {
            daemon.restart();
        }
        assert!(is_unknown(&daemon), "{has_backup}");
        ctl(&daemon, "status").says("set-serial");
        ctl(&daemon, "set-serial example.org 9").success();
        assert!(!is_unknown(&daemon));
        daemon.restart();
        assert!(!is_unknown(&daemon));
    }
}

#[test]
fn a_serial_that_a_secondary_made_up_never_passes_for_the_primarys() {
    for transfers_at_once in [true, false] {
        let (scratch, primary) = start("a TXT 1", OPEN);
        let (ports, folders) = ([free_port(), free_port()], [Scratch::new(), Scratch::new()]);
        let [one, two] = [0, 1].map(|at| {
            let primaries =
                [ports[1 - at], primary.port()].map(|port| format!("'127.0.0.1:{port}'"));
            let keys = format!("{OPEN}primaries = [{}]", primaries.join(", "));
            Daemon::start_on(&folders[at], ports[at], &config(&keys))
        });
        let publish = |serial, records: &str| {
            write(&scratch, serial, records);
            ctl(&primary, "reload").success();
        };
        let refresh = || [&two, &one, &two].map(|daemon| ctl(daemon, "transfer"));
        refresh();
        publish(2, "a TXT 2");
        refresh();
        ctl(&one, "rollback example.org").success().says("stays on this server");
        refresh();
        assert_eq!([text(&one, "a"), text(&two, "a")], ["1", "2"]);
        assert_eq!(one.client().axfr(ZONE), Err(ResponseCode::Refused));
        for serial in 3..7 {
            publish(serial, &format!("a TXT 2\n{}", hosts(serial as usize)));
            transfers_at_once.then(refresh);
        }
        let digest = |daemon| ctl(daemon, "digest").success().stdout;
        wait_until("the primary's records", || {
            refresh();
            [&one, &two].map(digest) == [&primary, &primary].map(digest)
        });
    }
}

#[test]
fn a_secondarys_file_is_as_old_as_its_modification() {
    for (days, state) in [(0, "ok"), (400, "expired")] {
        let scratch = Scratch::new();
        write(&scratch, 1, "");
        let modified = SystemTime::now() - Duration::from_secs(days * 86_400);
        File::open(scratch.join(FILE)).unwrap().set_modified(modified).unwrap();
        let keys = format!("primaries = ['127.0.0.1:{}']", free_port());
        let mut daemon = Daemon::start(&scratch, &config(&keys));
        for _ in 0..2 {
            assert_eq!(status(&daemon, ZONE)["state"], state);
            assert_eq!(daemon.client().serial(ZONE).is_some(), state == "ok");
            daemon.restart();
        }
    }
}
