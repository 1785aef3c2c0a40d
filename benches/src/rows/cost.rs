//! What an answer costs, with the servers taking turns.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::lab::Lab;
use crate::load::{self, Tally, udp};
use crate::queries::Queries;
use crate::results::median;
use crate::server::Server;

/// A shared machine drifts by a fifth, so a smaller difference needs this many turns.
pub(super) const TURNS_WHEN_CLOSE: usize = 15;

pub(super) type Load = fn(SocketAddr, &Queries, Range<usize>) -> Result<Tally>;

pub(super) fn over_udp(
    server: SocketAddr,
    queries: &Queries,
    range: Range<usize>,
) -> Result<Tally> {
    udp::saturate(server, queries, range, udp::FULL_WINDOW)
}

/// A server in a comparison. Its figures' names start with `name`.
pub(super) struct Entrant<'a> {
    pub(super) name: &'a str,
    pub(super) server: &'a Server<'a>,
    pub(super) queries: &'a Queries,
}

pub(super) fn entrants<'a>(
    name: &'a str,
    servers: &'a [Server<'a>],
    queries: &'a Queries,
) -> Vec<Entrant<'a>> {
    servers.iter().map(|server| Entrant { name, server, queries }).collect()
}

/// Compares the servers over UDP with each other and the socket floor, on each query once.
pub(super) fn beside_the_floor(
    lab: &Lab,
    name: &str,
    servers: &[Server],
    queries: &Queries,
) -> Result<()> {
    let first = servers.first().context("no server is running")?;
    let sample = over_udp(first.address, queries, 0..queries.len().min(2000))?;
    let size = sample.bytes.checked_div(sample.answered).context("no query was answered")?;
    // The floor knows no rcode but NOERROR.
    let (floor, floor_queries) = (Server::floor(lab, size)?, queries.expecting_noerror());
    let mut entrants = entrants(name, servers, queries);
    entrants.push(Entrant { name, server: &floor, queries: &floor_queries });
    compare(lab, entrants, over_udp, queries.len().div_ceil(lab.turns()));
    Ok(())
}

/// Gives each entrant `per_turn` queries a turn. Of the peers, only the best takes all the turns.
pub(super) fn compare(lab: &Lab, mut entrants: Vec<Entrant>, load: Load, per_turn: usize) {
    for turn in 0..lab.turns().max(TURNS_WHEN_CLOSE) {
        if turn == lab.turns() {
            drop_slower_peers(lab, &mut entrants);
        }
        let range = turn * per_turn..(turn + 1) * per_turn;
        entrants.retain(|entrant| {
            lab.attempt(entrant.server.who, || take_turn(entrant, load, range.clone())).is_some()
        });
    }
}

/// Answers a second of a server on one core, as fast as it can.
pub(super) fn capacity(server: &Server, queries: &Queries) -> Result<f64> {
    server.pin(1);
    let turn = |_| {
        let all = || over_udp(server.address, queries, 0..queries.len().min(100_000));
        let tally = load::generate(server.lab, all)?;
        ensure!(tally.answered > 0, "no query was answered");
        Ok(tally.per_second(tally.answered))
    };
    Ok(median(&(0..server.lab.turns()).map(turn).collect::<Result<Vec<_>>>()?))
}

fn take_turn(
    Entrant { name, server, queries }: &Entrant,
    load: Load,
    range: Range<usize>,
) -> Result<()> {
    server.pin(1);
    let before = server.cpu_time();
    let tally = load::generate(server.lab, || load(server.address, queries, range))?;
    let cpu = server.cpu_time().saturating_sub(before).as_secs_f64();
    server.unpin();
    let Tally { sent, answered, truncated, .. } = tally;
    ensure!(
        tally.share(answered) >= 0.99,
        "{name}: of {sent} queries, {answered} answered and {truncated} truncated"
    );
    server.record(format!("{name}.cpu_us"), cpu * 1e6 / answered as f64);
    server.record(format!("{name}.answers_per_s"), tally.per_second(answered));
    server.record(format!("{name}.reply_bytes"), tally.bytes as f64 / answered as f64);
    Ok(())
}

fn drop_slower_peers(lab: &Lab, entrants: &mut Vec<Entrant>) {
    entrants.retain(|Entrant { name, server, .. }| {
        let peers = lab.results().peers(&format!("{name}.cpu_us"));
        !peers.iter().skip(1).any(|(who, _)| *who == server.who)
    });
}
