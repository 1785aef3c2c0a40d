//! Denial that is signed at query time.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use testkit::Response;
use wire::Rtype;

use super::cost::{self, TURNS_WHEN_CLOSE};
use crate::lab::Lab;
use crate::load::{self, udp};
use crate::queries::{NOERROR, Queries, encode};
use crate::server::Contender::{self, Knot, Zonecast};
use crate::server::Server;
use crate::workload::{ROOT500, TLD, Workload};

/// Queries in flight: enough to keep a signer busy, and too few to exhaust a budget for signing.
const WINDOW: usize = 8;

/// The flood's rate, as a multiple of what the server can sign.
const FLOOD: f64 = 2.0;

/// An ordinary query that waits longer counts as unanswered.
const PATIENCE: Duration = Duration::from_millis(200);

const STEADY_MISSES: usize = 200_000;
const STEADY_RATE: f64 = 2000.0;

#[derive(Clone, Copy)]
enum Key {
    P256,
    Rsa3072,
}

pub(super) fn cost_and_flood(lab: &Lab) -> Result<()> {
    let servers: Vec<_> =
        signers(lab).filter_map(|who| lab.attempt(who, || start(lab, who, Key::P256))).collect();
    let per_turn = lab.scaled(10_000);
    let names = Queries::random_names(per_turn * lab.turns().max(TURNS_WHEN_CLOSE), NOERROR);
    let load: cost::Load = |server, queries, range| udp::saturate(server, queries, range, WINDOW);
    cost::compare(lab, cost::entrants("online", &servers, &names), load, per_turn);
    drop(servers);
    flood(&start(lab, Zonecast, Key::P256)?)
}

/// Asks for data that was signed ahead, while random names saturate the signer.
fn flood(server: &Server) -> Result<()> {
    let lab = server.lab;
    let Some(cost) = lab.results().median("online.cpu_us", Zonecast) else { return Ok(()) };
    let (rate, count) = (FLOOD * 1e6 / cost, lab.scaled(2000).max(200));
    let names = Queries::random_names(2_000_000, NOERROR);
    server.pin(1);
    let (flood, answered) = load::during(server, &names, rate, || {
        let (query, mut reply, mut answered) = (encode(TLD, Rtype::NS, true), [0; 1232], 0);
        for _ in 0..count {
            sleep(Duration::from_millis(1));
            let socket = server.client().socket()?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.send(&query)?;
            if let Ok(len) = socket.recv(&mut reply) {
                answered += usize::from(!Response::decode(reply[..len].to_vec()).data().is_empty());
            }
        }
        Ok(answered)
    })?;
    ensure!(
        flood.sent <= names.len() && flood.lost() > 0,
        "the flood repeated its names, or did not saturate the signer"
    );
    server.record("flood.ordinary_answered_share", answered as f64 / count as f64);
    server.record("flood.signed_share", flood.share(flood.answered));
    server.record("flood.truncated_share", flood.share(flood.truncated));
    Ok(())
}

pub(super) fn steady_misses(lab: &Lab) -> Result<()> {
    let names = Queries::random_names(lab.scaled(STEADY_MISSES), NOERROR);
    let duration = Duration::from_secs_f64(names.len() as f64 / STEADY_RATE);
    for (name, key) in [("misses-p256", Key::P256), ("misses-rsa3072", Key::Rsa3072)] {
        for who in signers(lab) {
            lab.attempt(who, || {
                let server = start(lab, who, key)?;
                server.pin(1);
                let before = server.cpu_time();
                let offer = || {
                    udp::offer(server.address, &names, STEADY_RATE, |elapsed| elapsed < duration)
                };
                let mut tally = load::generate(lab, offer)?;
                let cpu = server.cpu_time().saturating_sub(before);
                server.record(format!("{name}.core_share"), cpu.div_duration_f64(duration));
                server.record(format!("{name}.answered_share"), tally.share(tally.answered));
                server.record(format!("{name}.truncated_share"), tally.share(tally.truncated));
                server.record(
                    format!("{name}.reply_bytes"),
                    tally.bytes as f64 / tally.answered.max(1) as f64,
                );
                server.record(format!("{name}.p50_us"), tally.latency(0.5));
                server.record(format!("{name}.p99_us"), tally.latency(0.99));
                Ok(())
            });
        }
    }
    Ok(())
}

fn start(lab: &Lab, who: Contender, key: Key) -> Result<Server<'_>> {
    let (algorithm, bits) = match key {
        Key::P256 => ("ecdsap256sha256", "256"),
        Key::Rsa3072 => ("rsasha256", "3072"),
    };
    let (scratch, mut setup) = (lab.scratch(), who.primary(lab, &Workload::open(lab, ROOT500)?));
    if who == Knot {
        setup.sections += &format!(
            "policy:\n  - id: csk\n    algorithm: {algorithm}\n    ksk-size: {bits}\n    zsk-size: {bits}\n\
             mod-onlinesign:\n  - id: csk\n    policy: csk\n"
        );
        setup.zone_lines += "module: mod-onlinesign/csk\n";
    } else {
        let mut generate = lab.zonecast(
            &scratch,
            &["key", "generate", TLD, "--key-dir", "keys", "--algorithm", algorithm],
        );
        if let Key::Rsa3072 = key {
            generate.args(["--bits", bits]);
        }
        testkit::run(&mut generate).success();
        setup.zone_lines += "dnssec = { key-dir = 'keys', denial = 'compact' }\n";
    }
    let server = Server::start(lab, who, scratch, &setup)?;
    let denial = server.client().dnssec().ask("x.tld", "A").authority();
    ensure!(
        denial.iter().any(|line| line.ends_with("RRSIG NSEC")),
        "its denial is not signed: {denial:?}"
    );
    Ok(server)
}

fn signers(lab: &Lab) -> impl Iterator<Item = Contender> {
    lab.contenders().filter(|who| matches!(who, Zonecast | Knot))
}
