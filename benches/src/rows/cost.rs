//! What an answer costs, with the servers taking turns.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::harness::Harness;
use crate::load::{self, LoadStats, udp};
use crate::queries::Queries;
use crate::results::median;
use crate::server::Server;

/// A shared machine drifts by a fifth, so a smaller difference needs this many turns.
pub(super) const TURNS_WHEN_CLOSE: usize = 15;

pub(super) type Load = fn(SocketAddr, &Queries, Range<usize>) -> Result<LoadStats>;

pub(super) fn over_udp(
    server: SocketAddr,
    queries: &Queries,
    range: Range<usize>,
) -> Result<LoadStats> {
    udp::saturate(server, queries, range, udp::FULL_WINDOW)
}

/// A server in a comparison. Its figures' names start with `name`.
pub(super) struct Case<'a> {
    pub(super) name: &'a str,
    pub(super) server: &'a Server<'a>,
    pub(super) queries: &'a Queries,
}

pub(super) fn cases<'a>(
    name: &'a str,
    servers: &'a [Server<'a>],
    queries: &'a Queries,
) -> Vec<Case<'a>> {
    servers.iter().map(|server| Case { name, server, queries }).collect()
}

/// Compares the servers over UDP with each other and the socket floor, on each query once.
pub(super) fn compare_with_floor(
    harness: &Harness,
    name: &str,
    servers: &[Server],
    queries: &Queries,
) -> Result<()> {
    let first = servers.first().context("no server is running")?;
    let sample = over_udp(first.address, queries, 0..queries.len().min(2000))?;
    let size = sample.bytes.checked_div(sample.answered).context("no query was answered")?;
    // The floor knows no rcode but NOERROR.
    let (floor, floor_queries) = (Server::floor(harness, size, None)?, queries.expecting_noerror());
    let mut cases = cases(name, servers, queries);
    cases.push(Case { name, server: &floor, queries: &floor_queries });
    compare(harness, cases, over_udp, queries.len().div_ceil(harness.turns()));
    Ok(())
}

/// Gives each case `per_turn` queries a turn. Of the peers, only the best takes all the turns.
pub(super) fn compare(harness: &Harness, mut cases: Vec<Case>, load: Load, per_turn: usize) {
    for turn in 0..harness.turns().max(TURNS_WHEN_CLOSE) {
        if turn == harness.turns() {
            drop_slower_peers(harness, &mut cases);
        }
        let range = turn * per_turn..(turn + 1) * per_turn;
        cases.retain(|case| {
            harness.attempt(case.server.subject, || take_turn(case, load, range.clone())).is_some()
        });
    }
}

/// Answers a second of a server on one core, as fast as it can.
pub(super) fn capacity(server: &Server, queries: &Queries) -> Result<f64> {
    server.pin(1);
    let turn = |_| {
        let all = || over_udp(server.address, queries, 0..queries.len().min(100_000));
        let stats = load::generate(server.harness, all)?;
        ensure!(stats.answered > 0, "no query was answered");
        Ok(stats.per_second(stats.answered))
    };
    Ok(median(&(0..server.harness.turns()).map(turn).collect::<Result<Vec<_>>>()?))
}

fn take_turn(Case { name, server, queries }: &Case, load: Load, range: Range<usize>) -> Result<()> {
    server.pin(1);
    let before = server.cpu_time();
    let stats = load::generate(server.harness, || match server.wire {
        Some(wire) => wire.saturate(server.address, queries, range),
        None => load(server.address, queries, range),
    })?;
    let cpu = server.cpu_time().saturating_sub(before).as_secs_f64();
    server.unpin();
    let LoadStats { sent, answered, truncated, .. } = stats;
    ensure!(
        stats.share(answered) >= 0.99,
        "{name}: of {sent} queries, {answered} answered and {truncated} truncated"
    );
    server.record(format!("{name}.cpu_us"), cpu * 1e6 / answered as f64);
    server.record(format!("{name}.answers_per_s"), stats.per_second(answered));
    server.record(format!("{name}.reply_bytes"), stats.bytes as f64 / answered as f64);
    Ok(())
}

fn drop_slower_peers(harness: &Harness, cases: &mut Vec<Case>) {
    cases.retain(|Case { name, server, .. }| {
        let peers = harness.results().peers(&format!("{name}.cpu_us"));
        !peers.iter().skip(1).any(|(subject, _)| *subject == server.subject)
    });
}
