//! The released binary builds up a state folder, and this one takes it over.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use serde_json::Value;
use testkit::{
    DEADLINE, Daemon, Output, Response, ResponseCode, Scratch, binary, free_port, loopback,
    read_frame, released_binary, tsig_table, txt_update, wait_for, wait_until, write_frame,
    zone_text,
};

/// The zone that takes updates during the upgrade, and so is left out of the comparisons.
const BUSY: &str = "busy.test";

const ZONES: [&str; 13] = [
    "updated.test",
    "written.test",
    "rolled-back.test",
    "lowered.test",
    "signed.test",
    "added.test",
    "in-source.test",
    "producer.invalid",
    "secondary.test",
    "rolled-back-secondary.test",
    "catalog.invalid",
    "member1.test",
    "member2.test",
];

#[test]
#[ignore = "needs the released binary in ZONECAST_RELEASED"]
fn the_released_state_folder_opens_whole() {
    let mut site = Site::build_with_released_binary();
    let before = site.describe_zones();
    // With the primary gone, the secondary zones can come only from the state folder.
    assert!(site.primary.stop().success());
    site.daemon.restart();
    assert_eq!(fs::read_link(format!("/proc/{}/exe", site.daemon.pid())).unwrap(), binary());
    site.assert_zones_are(&before, "the start");
    site.primary.restart();
    site.assert_nothing_is_undone(&before);
    site.assert_changes_go_on();
}

#[test]
#[ignore = "needs the released binary in ZONECAST_RELEASED"]
fn an_upgrade_from_the_released_binary_loses_no_query_and_no_update() {
    let mut site = Site::build_with_released_binary();
    let before = site.describe_zones();
    let acknowledged = upgrade_under_load(&site);
    let assert_updates_are_served = |daemon: &Daemon| {
        for label in &acknowledged {
            assert_eq!(daemon.ask(&format!("{label}.{BUSY}"), "TXT").data(), ["busy"], "{label}");
        }
    };
    assert_updates_are_served(&site.daemon);
    site.assert_zones_are(&before, "the upgrade");
    site.assert_nothing_is_undone(&before);
    assert_updates_are_served(&site.daemon);
    site.assert_changes_go_on();
}

/// Upgrades to this binary while clients query and update. Gives the labels that were added.
fn upgrade_under_load(site: &Site) -> Vec<String> {
    let (daemon, client) = (&site.daemon, site.daemon.client());
    let query = client.query("www.updated.test", "A").to_vec().unwrap();
    let check = |reply: Vec<u8>| assert_eq!(Response::decode(reply).data(), ["192.0.2.1"]);
    let (socket, stream) = (client.socket().unwrap(), client.connect().unwrap());
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let acknowledged = Mutex::new(Vec::new());
    // An update that arrives during the handover may get no reply, and its client sends it again.
    let update = |client: testkit::Client, label: String| {
        let reply = wait_for("a reply", || client.exchange(&txt_update(BUSY, &label, "busy")).ok());
        assert_eq!(Response::decode(reply).rcode(), ResponseCode::NoError);
        acknowledged.lock().unwrap().push(label);
    };
    // A query is sent only once, so a lost one fails its client.
    let clients: [&(dyn Fn(usize) + Sync); 5] = [
        &|_| {
            let mut reply = vec![0; 512];
            let len = socket.send(&query).and_then(|_| socket.recv(&mut reply)).unwrap();
            check(reply[..len].to_vec());
        },
        &|_| {
            write_frame(&mut &stream, &query).unwrap();
            check(read_frame(&mut &stream).unwrap());
        },
        &|_| check(client.tcp().exchange(&query).unwrap()),
        &|round| update(client, format!("udp{round}")),
        &|round| update(client.tcp(), format!("tcp{round}")),
    ];
    let (rounds, is_done) = (clients.map(|_| AtomicUsize::new(0)), AtomicBool::new(false));
    let let_every_client_work = || {
        for count in &rounds {
            let goal = count.load(Ordering::Relaxed) + 10;
            wait_until("a client's replies", || count.load(Ordering::Relaxed) >= goal);
        }
    };
    thread::scope(|scope| {
        for (client, count) in clients.into_iter().zip(&rounds) {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    client(count.fetch_add(1, Ordering::Relaxed));
                }
            });
        }
        let upgrade = scope.spawn(|| {
            let_every_client_work();
            install(&site.scratch, &binary());
            let pid = daemon.ctl(&["upgrade", "--json"]).success().json()["pid"].as_u64().unwrap();
            assert_eq!(fs::read_link(format!("/proc/{pid}/exe")).unwrap(), binary());
            assert!(daemon.wait_for_exit().success());
            let_every_client_work();
        });
        let outcome = upgrade.join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    acknowledged.into_inner().unwrap()
}

/// A daemon with zones of every kind, and the primary of its secondary zones.
struct Site {
    scratch: Scratch,
    daemon: Daemon,
    primary_scratch: Scratch,
    primary: Daemon,
}

/// What the daemon says of each zone, by the zone and the verb.
type Description = BTreeMap<(&'static str, &'static str), Value>;

impl Site {
    fn build_with_released_binary() -> Self {
        let (scratch, primary_scratch) = (Scratch::new(), Scratch::new());
        for zone in ["secondary.test", "rolled-back-secondary.test", "member1.test", "member2.test"]
        {
            write_zone(&primary_scratch, zone, 1);
        }
        let primary = start_released(&primary_scratch, PRIMARY_CONFIG);
        for zone in ["member1.test", "member2.test"] {
            installed_ctl(&primary_scratch, &["addzone", zone, "member"]);
        }
        for zone in ["updated.test", "written.test", "rolled-back.test", "signed.test"] {
            write_zone(&scratch, zone, 1);
        }
        write_zone(&scratch, "added.test", 1);
        write_zone(&scratch, BUSY, 1);
        write_zone(&scratch, "lowered.test", 100);
        scratch.write("source/in-source.test.zone", zone_text("in-source.test", 1, ""));
        let daemon = start_released(&scratch, &config(primary.port()));
        let site = Self { scratch, daemon, primary_scratch, primary };

        let ctl = |args: &[&str]| installed_ctl(&site.scratch, args);
        for zone in ["updated.test", "written.test", "signed.test"] {
            site.update(zone, "first");
        }
        ctl(&["write", "written.test"]);
        for zone in ["updated.test", "written.test", "signed.test"] {
            site.update(zone, "second");
        }
        write_zone(&site.scratch, "rolled-back.test", 2);
        ctl(&["reload", "rolled-back.test"]);
        ctl(&["rollback", "rolled-back.test"]);
        ctl(&["set-serial", "lowered.test", "5"]);
        ctl(&["addzone", "added.test", "file"]);

        for zone in ["secondary.test", "rolled-back-secondary.test", "member1.test", "member2.test"]
        {
            site.daemon.client().wait_for_serial(zone, 1);
            write_zone(&site.primary_scratch, zone, 2);
        }
        installed_ctl(&site.primary_scratch, &["reload"]);
        ctl(&["transfer"]);
        ctl(&["rollback", "rolled-back-secondary.test"]);
        for (zone, served) in [
            ("updated.test", (3, 1)),
            ("rolled-back.test", (3, 1)),
            ("lowered.test", (5, 100)),
            ("secondary.test", (2, 2)),
            ("rolled-back-secondary.test", (3, 1)),
        ] {
            assert_eq!(site.served(zone), served, "{zone}");
        }
        site
    }

    /// Reading the files and the config again, and a crash, leave every zone as it was.
    fn assert_nothing_is_undone(&mut self, before: &Description) {
        for verb in ["reload", "reconfig", "transfer"] {
            self.daemon.ctl(&[verb]).success();
            self.assert_zones_are(before, verb);
        }
        for zone in ["updated.test", "written.test", "rolled-back.test", "signed.test"] {
            let file = format!("{zone}.zone");
            self.scratch.write(&file, self.scratch.read(&file));
        }
        self.daemon.ctl(&["reload"]).success();
        self.assert_zones_are(before, "saving the files unchanged");

        let threads = format!("/proc/{}/task", self.daemon.pids()[0]);
        self.daemon.kill();
        // After an upgrade the daemon is not our child, and its last thread holds the sockets open.
        let has_one_thread = || fs::read_dir(&threads).map_or(0, Iterator::count) <= 1;
        wait_until("the daemon to die", || self.daemon.pids().is_empty() && has_one_thread());
        self.daemon.restart();
        self.assert_zones_are(before, "a kill and a start");
        self.daemon.ctl(&["status", "--check"]).success();
    }

    /// Edits merge with the stored updates, and the stored history, keys and catalog stay in use.
    fn assert_changes_go_on(&self) {
        let ctl = |args: &[&str]| self.daemon.ctl(args).success();
        let keys = self.daemon.ask("signed.test", "DNSKEY").data();
        for zone in ["updated.test", "written.test", "signed.test"] {
            let file = format!("{zone}.zone");
            let edited = self.scratch.read(&file).replace("192.0.2.1", "192.0.2.9");
            self.scratch.write(&file, edited);
            ctl(&["reload", zone]);
            assert_eq!(self.served(zone), (4, 9), "{zone}");
            self.update(zone, "third");
            for label in ["first", "second", "third"] {
                let texts = self.daemon.ask(&format!("{label}.{zone}"), "TXT").data();
                assert_eq!(texts, [label], "{zone}");
            }
        }
        assert_eq!(self.daemon.ask("signed.test", "DNSKEY").data(), keys);
        self.scratch.write("signed.dump", ctl(&["dump", "signed.test"]).stdout);
        self.scratch.zonecast(&["check", "--verify", "signed.dump"]).success();

        ctl(&["rollback", "rolled-back.test"]);
        assert_eq!(self.served("rolled-back.test"), (4, 2));
        write_zone(&self.scratch, "lowered.test", 101);
        ctl(&["reload", "lowered.test"]);
        assert_eq!(self.served("lowered.test"), (101, 101));
        ctl(&["delzone", "added.test"]);
        assert_eq!(self.daemon.client().serial("added.test"), None);

        for zone in ["secondary.test", "rolled-back-secondary.test", "member1.test"] {
            write_zone(&self.primary_scratch, zone, 7);
        }
        self.primary.ctl(&["reload"]).success();
        self.primary.ctl(&["delzone", "member2.test"]).success();
        ctl(&["transfer", "secondary.test", "rolled-back-secondary.test", "member1.test"]);
        for zone in ["secondary.test", "rolled-back-secondary.test", "member1.test"] {
            assert_eq!(self.served(zone), (7, 7), "{zone}");
        }
        ctl(&["transfer", "catalog.invalid"]);
        wait_until("the member to go", || self.daemon.client().serial("member2.test").is_none());
    }

    fn describe_zones(&self) -> Description {
        let mut description = Description::new();
        for zone in ZONES {
            let json = |verb| self.daemon.ctl(&[verb, zone, "--json"]).success().json();
            let mut status = json("zonestatus")["zones"][0].take();
            // Timers move, and the size depends on whether the changes have been merged.
            let varies = ["refreshed_at", "expires_at", "next_refresh_at", "bytes"];
            let is_lasting = |key: &str| !varies.contains(&key) && !key.starts_with("refresh_");
            status.as_object_mut().unwrap().retain(|key, _| is_lasting(key));
            description.extend([
                ((zone, "zonestatus"), status),
                ((zone, "digest"), json("digest")["zones"].take()),
                ((zone, "history"), json("history")["versions"].take()),
                ((zone, "dump"), self.daemon.ctl(&["dump", zone]).success().stdout.into()),
            ]);
        }
        assert!(description.values().all(|value| !value.is_null()), "{description:#?}");
        description
    }

    #[track_caller]
    fn assert_zones_are(&self, before: &Description, event: &str) {
        for ((zone, verb), now) in self.describe_zones() {
            let before = &before[&(zone, verb)];
            assert!(extends(&now, before), "{verb} {zone} after {event}:\n{before}\nbecame\n{now}");
        }
    }

    #[track_caller]
    fn update(&self, zone: &str, label: &str) {
        let reply = self.daemon.client().tcp().exchange(&txt_update(zone, label, label)).unwrap();
        assert_eq!(Response::decode(reply).rcode(), ResponseCode::NoError);
    }

    /// The served serial, and the last byte of `www`'s address.
    fn served(&self, zone: &str) -> (u32, u8) {
        let address = self.daemon.ask(&format!("www.{zone}"), "A").data().concat();
        let serial = self.daemon.ask(zone, "SOA").serial().unwrap();
        (serial, address.rsplit('.').next().unwrap().parse().unwrap())
    }
}

const PRIMARY_CONFIG: &str = "
    [pattern.open]
    allow-transfer = [{ from = '127.0.0.1' }]
    [pattern.file]
    pattern = 'open'
    file = '%s.zone'
    [pattern.member]
    pattern = 'file'
    [[zone]]
    name = 'secondary.test'
    pattern = 'file'
    [[zone]]
    name = 'rolled-back-secondary.test'
    pattern = 'file'
    [[zone]]
    name = 'catalog.invalid'
    pattern = 'open'
    catalog = { role = 'producer', pattern = 'member' }";

fn config(primary_port: u16) -> String {
    let zone = |name, keys| format!("[[zone]]\nname = '{name}'\n{keys}\n");
    [
        tsig_table(),
        "[pattern.file]\nfile = '%s.zone'\n".into(),
        "[pattern.dynamic]\nfile = '%s.zone'\nallow-update = [{ key = 'xfr' }]\n".into(),
        format!("[pattern.secondary]\nprimaries = ['{}']\n", loopback(primary_port)),
        "[[source]]\npath = 'source'\n".into(),
        zone(BUSY, "pattern = 'dynamic'"),
        zone("updated.test", "pattern = 'dynamic'"),
        zone("written.test", "pattern = 'dynamic'"),
        zone("signed.test", "pattern = 'dynamic'\ndnssec = { generate = true, denial = 'nsec3' }"),
        zone("rolled-back.test", "pattern = 'file'"),
        zone("lowered.test", "pattern = 'file'"),
        zone("producer.invalid", "catalog = { role = 'producer', pattern = 'file' }"),
        zone("secondary.test", "pattern = 'secondary'"),
        zone("rolled-back-secondary.test", "pattern = 'secondary'"),
        zone("catalog.invalid", "pattern = 'secondary'\ncatalog = { role = 'consumer' }"),
    ]
    .concat()
}

/// Starts the released binary by the path `bin`, so that `ctl upgrade` finds its replacement there.
fn start_released(scratch: &Scratch, config: &str) -> Daemon {
    install(scratch, &released_binary());
    let daemon = Daemon::launch(scratch.command(scratch.join("bin")), scratch, free_port(), config);
    daemon.ctl(&["status"]).success();
    daemon
}

fn install(scratch: &Scratch, program: &Path) {
    symlink(program, scratch.join("bin.new")).unwrap();
    fs::rename(scratch.join("bin.new"), scratch.join("bin")).unwrap();
}

#[track_caller]
fn installed_ctl(scratch: &Scratch, args: &[&str]) -> Output {
    scratch
        .run(scratch.join("bin"), &[&["ctl", "--socket", "control.sock"], args].concat())
        .success()
}

/// The last byte of `www`'s address is the serial, so an answer shows which file it came from.
fn write_zone(scratch: &Scratch, zone: &str, serial: u8) {
    let text = zone_text(zone, serial.into(), &format!("www A 192.0.2.{serial}"));
    scratch.write(format!("{zone}.zone"), text);
}

/// Whether `new` equals `old`, apart from fields that were added to its objects.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| extends(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}
