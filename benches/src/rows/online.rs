//! Denial that is signed at query time.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use testkit::Response;
use wire::Rtype;

use super::cost::{self, TURNS_WHEN_CLOSE};
use crate::harness::Harness;
use crate::load::{self, udp};
use crate::queries::{NOERROR, Queries, encode};
use crate::server::Server;
use crate::server::Subject::{self, Knot};
use crate::workload::{ROOT500, TLD, Workload};

/// Queries in flight: enough to keep a signer busy, and too few to exhaust a budget for signing.
const WINDOW: usize = 8;

/// The flood's rate, as a multiple of what the server can sign.
const FLOOD: f64 = 2.0;

/// An ordinary query that waits longer counts as unanswered.
const QUERY_TIMEOUT: Duration = Duration::from_millis(200);

const STEADY_MISSES: usize = 200_000;
const STEADY_RATE: f64 = 2000.0;

#[derive(Clone, Copy)]
enum Key {
    P256,
    Rsa3072,
}

pub(super) fn cost_and_flood(harness: &Harness) -> Result<()> {
    let servers: Vec<_> = signers(harness)
        .filter_map(|subject| harness.attempt(subject, || start(harness, subject, Key::P256)))
        .collect();
    let per_turn = harness.scaled(10_000);
    let names = Queries::random_names(per_turn * harness.turns().max(TURNS_WHEN_CLOSE), NOERROR);
    let load: cost::Load = |server, queries, range| udp::saturate(server, queries, range, WINDOW);
    cost::compare(harness, cost::cases("online", &servers, &names), load, per_turn);
    drop(servers);
    harness.for_each_zonecast(|subject| flood(&start(harness, subject, Key::P256)?))
}

/// Asks for data that was signed ahead, while random names saturate the signer.
fn flood(server: &Server) -> Result<()> {
    let harness = server.harness;
    let Some(cost) = harness.results().median("online.cpu_us", server.subject) else {
        return Ok(());
    };
    let (rate, count) = (FLOOD * 1e6 / cost, harness.scaled(2000).max(200));
    let names = Queries::random_names(2_000_000, NOERROR);
    server.pin(1);
    let (flood, answered) = load::during(server, &names, rate, || {
        let (query, mut reply, mut answered) = (encode(TLD, Rtype::NS, true), [0; 1232], 0);
        for _ in 0..count {
            sleep(Duration::from_millis(1));
            let socket = server.client().socket()?;
            socket.set_read_timeout(Some(QUERY_TIMEOUT))?;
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

pub(super) fn steady_misses(harness: &Harness) -> Result<()> {
    let names = Queries::random_names(harness.scaled(STEADY_MISSES), NOERROR);
    let duration = Duration::from_secs_f64(names.len() as f64 / STEADY_RATE);
    for (name, key) in [("misses-p256", Key::P256), ("misses-rsa3072", Key::Rsa3072)] {
        for subject in signers(harness) {
            harness.attempt(subject, || {
                let server = start(harness, subject, key)?;
                server.pin(1);
                let before = server.cpu_time();
                let offer = || {
                    udp::offer(server.address, &names, STEADY_RATE, |elapsed| elapsed < duration)
                };
                let mut stats = load::generate(harness, offer)?;
                let cpu = server.cpu_time().saturating_sub(before);
                server.record(format!("{name}.core_share"), cpu.div_duration_f64(duration));
                server.record(format!("{name}.answered_share"), stats.share(stats.answered));
                server.record(format!("{name}.truncated_share"), stats.share(stats.truncated));
                server.record(
                    format!("{name}.reply_bytes"),
                    stats.bytes as f64 / stats.answered.max(1) as f64,
                );
                server.record(format!("{name}.p50_us"), stats.latency(0.5));
                server.record(format!("{name}.p99_us"), stats.latency(0.99));
                Ok(())
            });
        }
    }
    Ok(())
}

fn start(harness: &Harness, subject: Subject, key: Key) -> Result<Server<'_>> {
    let (algorithm, bits) = match key {
        Key::P256 => ("ecdsap256sha256", "256"),
        Key::Rsa3072 => ("rsasha256", "3072"),
    };
    let (scratch, mut setup) =
        (harness.scratch(), subject.primary(harness, &Workload::open(harness, ROOT500)?));
    if subject == Knot {
        setup.sections += &format!(
            "policy:\n  - id: csk\n    algorithm: {algorithm}\n    ksk-size: {bits}\n    zsk-size: {bits}\n\
             mod-onlinesign:\n  - id: csk\n    policy: csk\n"
        );
        setup.zone_lines += "module: mod-onlinesign/csk\n";
    } else {
        let mut generate = harness.zonecast(
            subject,
            &scratch,
            &["key", "generate", TLD, "--key-dir", "keys", "--algorithm", algorithm],
        );
        if let Key::Rsa3072 = key {
            generate.args(["--bits", bits]);
        }
        testkit::run(&mut generate).success();
        setup.zone_lines += "dnssec = { key-dir = 'keys', denial = 'compact' }\n";
    }
    let server = Server::start(harness, subject, scratch, &setup)?;
    let denial = server.client().dnssec().ask("x.tld", "A").authority();
    ensure!(
        denial.iter().any(|line| line.ends_with("RRSIG NSEC")),
        "its denial is not signed: {denial:?}"
    );
    Ok(server)
}

fn signers(harness: &Harness) -> impl Iterator<Item = Subject> {
    harness.subjects().filter(|subject| subject.is_zonecast() || *subject == Knot)
}
