//! Dynamic updates, and upgrades of the running binary.

use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use testkit::{
    Client, DEADLINE, Scratch, Setup, TSIG_NAME, read_frame, txt_update, write_frame, zone_text,
};

use super::cost;
use crate::harness::Harness;
use crate::load;
use crate::queries::Queries;
use crate::results::median;
use crate::server::Server;
use crate::server::Subject::{self, Bind, Knot, Nsd};
use crate::workload::{ROOT500, SE, TLD, TLD1M, Workload};

const CLIENTS: usize = 16;
const UPGRADES: usize = 20;
const UPDATES_A_MEDIAN: usize = 31;

pub(super) const SMALL_ZONE: &str = "small.example";

/// NSD takes no updates.
pub(super) fn rate(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, ROOT500)?;
    for _ in 0..harness.turns().min(3) {
        for subject in harness.subjects().filter(|&subject| subject != Nsd) {
            harness.attempt(subject, || take_turn(&start(harness, subject, &workload)?));
        }
    }
    Ok(())
}

fn start<'a>(harness: &'a Harness, subject: Subject, workload: &Workload) -> Result<Server<'a>> {
    let scratch = harness.scratch();
    let file = scratch.write("tld.zone", fs::read(workload.source())?);
    let mut setup = Setup { zones: vec![(TLD.into(), file)], ..subject.setup(harness) };
    match subject {
        Knot => {
            setup.sections +=
                &format!("acl:\n  - id: updater\n    key: {TSIG_NAME}\n    action: update\n");
            setup.zone_lines += "acl: updater\nzonefile-sync: -1\n";
        }
        Bind => setup.zone_lines += &format!("allow-update {{ key {TSIG_NAME}; }};"),
        _ => setup.zone_lines += &allow_update(),
    }
    Server::start(harness, subject, scratch, &setup)
}

fn take_turn(server: &Server) -> Result<()> {
    let (start, duration, client) = (Instant::now(), server.harness.seconds(2.0), server.client());
    let counts: Result<Vec<_>> = thread::scope(|scope| {
        let clients: Vec<_> =
            (0..CLIENTS).map(|n| scope.spawn(move || update_for(client, n, duration))).collect();
        clients.into_iter().map(|client| client.join().expect("a client panicked")).collect()
    });
    let (counts, seconds) = (counts?, start.elapsed().as_secs_f64());
    for (n, count) in counts.iter().enumerate() {
        ensure!(
            client.ask(&format!("{}.{TLD}", label(n, count - 1)), "TXT").data().len() == 1,
            "an acknowledged update is not served"
        );
    }
    server.record("update.updates_per_s", counts.iter().sum::<usize>() as f64 / seconds);
    Ok(())
}

/// Adds one TXT record after another, each under TSIG, and tells how many.
fn update_for(client: Client, n: usize, duration: Duration) -> Result<usize> {
    let (start, socket) = (Instant::now(), client.socket()?);
    socket.set_read_timeout(Some(DEADLINE))?;
    let (mut count, mut reply) = (0, [0; 512]);
    while count == 0 || start.elapsed() < duration {
        socket.send(&txt_update(TLD, &label(n, count), &format!("{count:043}")))?;
        socket.recv(&mut reply)?;
        ensure!(reply[3] & 0xf == 0, "an update got rcode {}", reply[3] & 0xf);
        count += 1;
    }
    Ok(count)
}

fn label(client: usize, count: usize) -> String {
    format!("client{client}-{count}")
}

/// Each turn has a new daemon, since a zone has only one first update.
pub(super) fn first_to_large_zone(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, SE)?;
    for _ in 0..harness.turns() {
        harness.for_each_zonecast(|subject| {
            let server = start_beside_small_zone(
                harness,
                subject,
                harness.scratch(),
                workload.source(),
                &allow_update(),
            )?;
            let mut updater = Updater::connect(&server)?;
            server.record("first-update.small_zone_ms", updater.median_milliseconds(SMALL_ZONE)?);
            server.record("first-update.first_ms", updater.add_record(TLD)?);
            // Work that the first update left behind would slow the later ones, and flatter the ratio.
            server.wait_until_idle()?;
            server.record("first-update.later_ms", updater.median_milliseconds(TLD)?);
            updater.check_served(TLD)
        })?;
    }
    Ok(())
}

/// Serves `file` as [`TLD`] with the settings `zone_lines`, and [`SMALL_ZONE`], which takes updates.
pub(super) fn start_beside_small_zone<'a>(
    harness: &'a Harness,
    subject: Subject,
    scratch: Scratch,
    file: PathBuf,
    zone_lines: &str,
) -> Result<Server<'a>> {
    scratch.write("small.zone", zone_text(SMALL_ZONE, 1, ""));
    let mut setup = Setup {
        zones: vec![(TLD.into(), file)],
        sections: format!(
            "[[zone]]\nname = '{SMALL_ZONE}'\nfile = 'small.zone'\n{}",
            allow_update()
        ),
        zone_lines: zone_lines.into(),
        ..subject.setup(harness)
    };
    setup.server_lines += "tcp-idle-timeout = '1h'\n";
    Server::start(harness, subject, scratch, &setup)
}

pub(super) fn allow_update() -> String {
    format!("allow-update = [{{ key = '{TSIG_NAME}' }}]\n")
}

/// Sends updates over one TCP connection, each after the reply to the last.
pub(super) struct Updater {
    client: Client,
    stream: TcpStream,
    count: usize,
}

impl Updater {
    pub(super) fn connect(server: &Server) -> Result<Self> {
        let client = server.client();
        Ok(Self { client, stream: client.connect()?, count: 0 })
    }

    /// Adds a TXT record at a new name, and gives the milliseconds until the reply.
    pub(super) fn add_record(&mut self, zone: &str) -> Result<f64> {
        self.count += 1;
        self.send(&txt_update(zone, &label(0, self.count), "text"))
    }

    /// Gives the milliseconds until the reply.
    pub(super) fn send(&mut self, update: &[u8]) -> Result<f64> {
        let start = Instant::now();
        write_frame(&mut self.stream, update)?;
        let reply = read_frame(&mut self.stream)?;
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        ensure!(reply[3] & 0xf == 0, "an update got rcode {}", reply[3] & 0xf);
        Ok(milliseconds)
    }

    pub(super) fn median_milliseconds(&mut self, zone: &str) -> Result<f64> {
        let times = (0..UPDATES_A_MEDIAN).map(|_| self.add_record(zone));
        Ok(median(&times.collect::<Result<Vec<_>>>()?))
    }

    /// Fails unless `zone` serves the record of the last update.
    pub(super) fn check_served(&self, zone: &str) -> Result<()> {
        let texts = self.client.ask(&format!("{}.{zone}", label(0, self.count)), "TXT").data();
        ensure!(texts == ["text"], "an acknowledged update is not served");
        Ok(())
    }
}

pub(super) fn upgrade(harness: &Harness) -> Result<()> {
    harness.for_each_zonecast(|subject| upgrade_under_load(harness, subject))
}

fn upgrade_under_load(harness: &Harness, subject: Subject) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let server =
        Server::start(harness, subject, harness.scratch(), &subject.primary(harness, &workload))?;
    let queries = Queries::hits(harness, &workload);
    let rate = cost::capacity(&server, &queries)? / 2.0;
    let (mut stats, ()) = load::during(&server, &queries, rate, || {
        for _ in 0..UPGRADES {
            let (before, start) = (server.process.pids(), Instant::now());
            server.ctl(&["upgrade"]);
            server.record("upgrade.each_ms", start.elapsed().as_secs_f64() * 1e3);
            ensure!(
                server.process.pids().iter().any(|pid| !before.contains(pid)),
                "no new process took over"
            );
        }
        Ok(())
    })?;
    server.record("upgrade.lost_queries", stats.lost() as f64);
    server.record("upgrade.offered_per_s", stats.per_second(stats.sent));
    server.record("upgrade.p99_us", stats.latency(0.99));
    Ok(())
}
