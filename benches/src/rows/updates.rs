//! Dynamic updates, and upgrades of the running binary.

use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, thread};

use anyhow::{Result, ensure};
use data_encoding::BASE64;
use hickory_proto::op::OpCode;
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{Name, RData, Record};
use testkit::{Client, DEADLINE, Setup, TSIG_NAME, TSIG_SECRET};
use wire::tsig::{self, Key};

use super::cost;
use crate::lab::Lab;
use crate::load;
use crate::queries::Queries;
use crate::server::Contender::{self, Bind, Knot, Nsd, Zonecast};
use crate::server::Server;
use crate::workload::{ROOT500, TLD, TLD1M, Workload};

const CLIENTS: usize = 16;
const UPGRADES: usize = 20;

/// NSD takes no updates.
pub(super) fn rate(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, ROOT500)?;
    for _ in 0..lab.turns().min(3) {
        for who in lab.contenders().filter(|&who| who != Nsd) {
            lab.attempt(who, || take_turn(&start(lab, who, &workload)?));
        }
    }
    Ok(())
}

fn start<'a>(lab: &'a Lab, who: Contender, workload: &Workload) -> Result<Server<'a>> {
    let scratch = lab.scratch();
    let file = scratch.write("tld.zone", fs::read(workload.source())?);
    let mut setup = Setup { zones: vec![(TLD.into(), file)], ..who.setup(lab) };
    match who {
        Knot => {
            setup.sections +=
                &format!("acl:\n  - id: updater\n    key: {TSIG_NAME}\n    action: update\n");
            setup.zone_lines += "acl: updater\nzonefile-sync: -1\n";
        }
        Bind => setup.zone_lines += &format!("allow-update {{ key {TSIG_NAME}; }};"),
        _ => setup.zone_lines += &format!("allow-update = [{{ key = '{TSIG_NAME}' }}]\n"),
    }
    Server::start(lab, who, scratch, &setup)
}

fn take_turn(server: &Server) -> Result<()> {
    let (start, duration, client) = (Instant::now(), server.lab.seconds(2.0), server.client());
    let counts: Result<Vec<_>> = thread::scope(|scope| {
        let clients: Vec<_> =
            (0..CLIENTS).map(|n| scope.spawn(move || update_for(client, n, duration))).collect();
        clients.into_iter().map(|client| client.join().expect("a client panicked")).collect()
    });
    let (counts, seconds) = (counts?, start.elapsed().as_secs_f64());
    for (n, count) in counts.iter().enumerate() {
        ensure!(
            client.ask(&owner(n, count - 1), "TXT").data().len() == 1,
            "an acknowledged update is not served"
        );
    }
    server.record("update.updates_per_s", counts.iter().sum::<usize>() as f64 / seconds);
    Ok(())
}

/// Adds one TXT record after another, each under TSIG, and tells how many.
fn update_for(client: Client, n: usize, duration: Duration) -> Result<usize> {
    let key = Key::new(
        TSIG_NAME.parse()?,
        "hmac-sha256".parse()?,
        &BASE64.decode(TSIG_SECRET.as_bytes())?,
    );
    let (start, socket) = (Instant::now(), client.socket()?);
    socket.set_read_timeout(Some(DEADLINE))?;
    let (mut count, mut reply) = (0, [0; 512]);
    while count == 0 || start.elapsed() < duration {
        let mut update = client.edns_size(None).query(TLD, "SOA");
        update.metadata.op_code = OpCode::Update;
        let challenge =
            RData::TXT(TXT::try_new([format!("{count:043}").into_bytes()].into_iter())?);
        update.add_authority(Record::from_rdata(Name::from_ascii(owner(n, count))?, 60, challenge));
        let mut update = update.to_vec()?;
        tsig::sign_request(&key, &mut update, UNIX_EPOCH.elapsed()?.as_secs());
        socket.send(&update)?;
        socket.recv(&mut reply)?;
        ensure!(reply[3] & 0xf == 0, "an update got rcode {}", reply[3] & 0xf);
        count += 1;
    }
    Ok(count)
}

fn owner(client: usize, count: usize) -> String {
    format!("client{client}-{count}.{TLD}.")
}

pub(super) fn upgrade(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let server = Server::start(lab, Zonecast, lab.scratch(), &Zonecast.primary(lab, &workload))?;
    let queries = Queries::hits(lab, &workload);
    let rate = cost::capacity(&server, &queries)? / 2.0;
    let (mut tally, ()) = load::during(&server, &queries, rate, || {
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
    server.record("upgrade.lost_queries", tally.lost() as f64);
    server.record("upgrade.offered_per_s", tally.per_second(tally.sent));
    server.record("upgrade.p99_us", tally.latency(0.99));
    Ok(())
}
