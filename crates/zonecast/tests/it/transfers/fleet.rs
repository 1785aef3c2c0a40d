//! A signing hidden primary and three secondaries, each in a network namespace of its own, under
//! a stream of updates, a partition and kills.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use testkit::{Client, Daemon, Peer, Process, Response, ResponseCode, Scratch, Setup, Software};
use testkit::{binary, isolate, run, wait_for, wait_until};
use wire::{Class, Opcode, Rtype, Section, tsig};

use super::scripted::{entry, key, now, request};
use super::{ZONE, zone_config};

const PRIMARY: u8 = 1;
const FIRST: u8 = 2;
const SECOND: u8 = 3;
const KNOT: u8 = 4;
const WRITERS: usize = 3;
/// Bounds the traffic, should the fleet never get as far as the test waits for.
const MAX_UPDATES_EACH: usize = 5000;

#[test]
#[ignore = "needs root, iproute2, dig and Knot"]
fn a_fleet_converges_and_loses_no_acknowledged_update() {
    isolate();
    ip("link add name hub type bridge");
    ip("address add 10.53.0.254/24 dev hub");
    ip("link set dev hub up");
    let [primary, first, second, knot] = [PRIMARY, FIRST, SECOND, KNOT].map(Machine::new);
    let zone = "$TTL 300\n@ SOA ns hostmaster 1 2 1 86400 300\n@ NS ns\nns A 10.53.0.2\n";
    primary.scratch.write("example.org.zone", zone);
    let primary_keys = format!(
        "file = 'example.org.zone'\ndnssec = {{ generate = true, denial = 'nsec3' }}\n\
         allow-update = [{{ key = 'xfr' }}]\nnotify = {}",
        peers(&[FIRST, SECOND, KNOT])
    );
    let first_keys = format!("verify = true\nprimaries = {}", peers(&[PRIMARY]));
    let second_keys = format!("verify = true\nprimaries = {}", peers(&[PRIMARY, FIRST]));
    let mut daemons = [
        primary.zonecast(&primary_keys),
        first.zonecast(&first_keys),
        second.zonecast(&second_keys),
    ];
    let mut peer = knot.knot();

    let (acknowledged, is_over) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let count = || acknowledged.lock().unwrap().len();
    let let_updates_pass = || {
        let goal = count() + 15;
        wait_until("more updates", || count() >= goal);
    };
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let (acknowledged, is_over) = (&acknowledged, &is_over);
            scope.spawn(move || {
                for n in (0..MAX_UPDATES_EACH).take_while(|_| !is_over.load(Relaxed)) {
                    let name = format!("w{writer}-{n}.{ZONE}.");
                    wait_until("the primary to take an update", || add(&name));
                    acknowledged.lock().unwrap().push(name);
                }
            });
        }
        [&first, &second, &knot].iter().for_each(|machine| machine.catch_up_with(&primary));

        ip(&format!("link set dev port{SECOND} nomaster"));
        let_updates_pass();
        daemons[1].kill();
        let_updates_pass();
        daemons[1] = first.zonecast(&first_keys);
        daemons[0].kill();
        daemons[0] = primary.zonecast(&primary_keys);
        let_updates_pass();
        peer.kill();
        let_updates_pass();
        peer = knot.knot();
        ip(&format!("link set dev port{SECOND} master hub"));
        let_updates_pass();
        daemons[2].kill();
        daemons[2] = second.zonecast(&second_keys);
        let_updates_pass();
        is_over.store(true, Relaxed);
    });

    [&first, &second, &knot].iter().for_each(|machine| machine.catch_up_with(&primary));
    let digest = |daemon: &Daemon| daemon.ctl(&["digest"]).success().stdout;
    let records = primary.records();
    for (daemon, machine) in daemons.iter().zip([&primary, &first, &second]) {
        assert_eq!(digest(daemon), digest(&daemons[0]));
        assert!(machine.records() == records, "machine {} differs", machine.number);
    }
    assert!(knot.records() == records, "Knot differs");
    for name in acknowledged.into_inner().unwrap() {
        let line = format!("{name} 300 in txt \"x\"");
        assert!(records.binary_search(&line).is_ok(), "{name} was acknowledged, and is lost");
    }
}

/// Whether the primary acknowledges a TXT record at `name`.
fn add(name: &str) -> bool {
    let record = entry(Section::Authority, Class::IN, &format!("{name} 300 TXT x"));
    let mut update = request(Opcode::UPDATE, ZONE, Rtype::SOA, &[record]);
    tsig::sign_request(&key(), &mut update, now());
    let reply = Client::new(address(PRIMARY)).exchange(&update);
    reply.is_ok_and(|reply| Response::decode(reply).rcode() == ResponseCode::NoError)
}

/// A network namespace on the hub, and a folder.
struct Machine {
    number: u8,
    scratch: Scratch,
    /// Keeps the namespace while its server is down.
    holder: Process,
}

impl Machine {
    fn new(number: u8) -> Self {
        let scratch = Scratch::new();
        let mut unshare = Command::new("unshare");
        let holder = Process::spawn(
            unshare.args(["--net", "sleep", "infinity"]),
            scratch.join("holder.log"),
        );
        let namespace = |task: &str| fs::read_link(format!("/proc/{task}/ns/net")).unwrap();
        let pid = holder.pid().to_string();
        wait_until("a namespace", || namespace(&pid) != namespace("thread-self"));
        ip(&format!("link add name port{number} type veth peer name eth0 netns {pid}"));
        ip(&format!("link set dev port{number} master hub up"));
        let machine = Self { number, scratch, holder };
        let setup =
            format!("ip address add 10.53.0.{number}/24 dev eth0 && ip link set dev eth0 up");
        run(machine.command().args(["sh", "-c", &setup])).success();
        machine
    }

    fn zonecast(&self, keys: &str) -> Daemon {
        let server = format!("[server]\nlisten = ['{}']\n", address(self.number));
        let zone = zone_config(&format!("allow-transfer = [{{ key = 'xfr' }}]\n{keys}"));
        let mut command = self.command();
        command.arg(binary());
        Daemon::launch(command, &self.scratch, 53, &(server + &zone))
    }

    fn knot(&self) -> Peer {
        // The ports are stand-ins, by which each address in the config is told apart.
        let setup = Setup { tsig: true, port: 1001, ..Setup::secondary(ZONE, 1002) };
        let knotd = Peer::prepare(Software::Knot, &self.scratch, &setup);
        let config = (self.scratch.read("peer.conf"))
            .replace("127.0.0.1@1001", &address(self.number).ip().to_string())
            .replace("127.0.0.1@1002", &address(PRIMARY).ip().to_string())
            .replace("127.0.0.0/8", "10.53.0.0/24");
        self.scratch.write("peer.conf", config);
        let mut command = self.command();
        command.arg(knotd.get_program()).args(knotd.get_args());
        Peer::launch(command, &self.scratch, 53)
    }

    /// Waits until this machine has at least what `other` has now.
    fn catch_up_with(&self, other: &Self) {
        let serial = |machine: &Self| Client::new(address(machine.number)).serial(ZONE);
        let goal = wait_for("a serial", || serial(other));
        wait_until(&format!("serial {goal} on machine {}", self.number), || {
            serial(self) >= Some(goal)
        });
    }

    fn records(&self) -> Vec<String> {
        super::peers::records_at(address(self.number))
    }

    /// Runs its arguments on this machine.
    fn command(&self) -> Command {
        let mut command = self.scratch.command("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.holder.pid()));
        command
    }
}

fn address(number: u8) -> SocketAddr {
    ([10, 53, 0, number], 53).into()
}

fn peers(numbers: &[u8]) -> String {
    let peer = |&number: &u8| format!("{{ address = '{}', key = 'xfr' }}", address(number));
    format!("[{}]", numbers.iter().map(peer).collect::<Vec<_>>().join(", "))
}

/// Changes the test's own namespace.
fn ip(arguments: &str) {
    run(Command::new("ip").args(arguments.split(' '))).success();
}
