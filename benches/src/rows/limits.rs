//! A server under pressure: floods, overload and idle connections.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{Setup, read_frame, write_frame};
use wire::Rtype;

use super::cost::{self, Entrant};
use crate::lab::Lab;
use crate::load::{self, SetOnDrop, udp};
use crate::queries::{Queries, encode};
use crate::server::Contender::{Knot, Zonecast};
use crate::server::Server;
use crate::usage::pin_this_thread;
use crate::workload::{ROOT500, TLD, TLD1M, Workload};

const RRL_RATE: f64 = 200.0;
const RRL_SLIP: f64 = 2.0;
const FLOOD_RATE: f64 = 20_000.0;

/// Busy threads on the server's core. They leave it a quarter, so that the generator can outrun it.
const THROTTLES: usize = 3;

const IDLE_CLIENTS: usize = 10_000;
const NEW_CLIENTS: usize = 101;

pub(super) fn rrl(lab: &Lab) -> Result<()> {
    let sections = format!("[rrl]\nrate = {RRL_RATE}\nslip = {RRL_SLIP}\n");
    let setup =
        Setup { workers: 2, sections, ..Zonecast.primary(lab, &Workload::open(lab, ROOT500)?) };
    let server = Server::start(lab, Zonecast, lab.scratch(), &setup)?;
    let query = Queries::one(TLD, Rtype::NS);
    // The limit starts with a second's credit, so the first seconds are left out.
    let (warm_up, duration) = (Duration::from_secs(2), lab.seconds(8.0));
    let tally = load::generate(lab, || {
        udp::steady_state(server.address, &query, FLOOD_RATE, warm_up, duration)
    })?;
    server.record("rrl.answered_over_rate", tally.per_second(tally.answered) / RRL_RATE);
    server.record(
        "rrl.slip_error_share",
        (tally.truncated as f64 / tally.lost() as f64 - 1.0 / RRL_SLIP).abs(),
    );
    Ok(())
}

pub(super) fn protection(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let start = |setup| Server::start(lab, Zonecast, lab.scratch(), &setup);
    // The rate is above any that one core reaches, so every response is counted and none is limited.
    let protected = start(Setup {
        sections: "[rrl]\nrate = 1000000\n".into(),
        ..Zonecast.primary(lab, &workload)
    })?;
    let bare = start(Setup { server_lines: String::new(), ..Zonecast.primary(lab, &workload) })?;
    let queries = Queries::hits(lab, &workload);
    let with_cookies = queries.with_cookies();
    let entrants = vec![
        Entrant { name: "protected", server: &protected, queries: &with_cookies },
        Entrant { name: "bare", server: &bare, queries: &queries },
    ];
    cost::compare(lab, entrants, cost::over_udp, queries.len().div_ceil(lab.turns()));
    Ok(())
}

pub(super) fn overload(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let server = Server::start(lab, Zonecast, lab.scratch(), &Zonecast.primary(lab, &workload))?;
    let queries = Queries::hits(lab, &workload);
    let (warm_up, duration) = (Duration::from_millis(500), lab.seconds(1.5));
    let offer = |rate| {
        load::generate(lab, || udp::steady_state(server.address, &queries, rate, warm_up, duration))
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _done = SetOnDrop(&done);
        for _ in 0..THROTTLES {
            scope.spawn(|| {
                pin_this_thread(&lab.cores[..1]);
                while !done.load(Ordering::Relaxed) {
                    spin_loop();
                }
            });
        }
        let (mut rate, mut peak) = (0.8 * cost::capacity(&server, &queries)?, 0.0_f64);
        while rate < 1.5 * peak || peak == 0.0 {
            let tally = offer(rate)?;
            ensure!(tally.answered > 0, "no query was answered");
            peak = peak.max(tally.per_second(tally.answered));
            rate *= 1.2;
        }
        server.record("overload.peak_per_s", peak);
        for _ in 0..lab.turns().min(3) {
            let tally = offer(2.0 * peak)?;
            ensure!(
                tally.kept_up(2.0 * peak),
                "the generator cannot send twice {peak:.0} queries a second"
            );
            server.record("overload.answers_per_s", tally.per_second(tally.answered));
        }
        Ok(())
    })
}

pub(super) fn idle_tcp(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, ROOT500)?;
    for who in lab.contenders().filter(|who| matches!(who, Zonecast | Knot)) {
        let mut setup = who.primary(lab, &workload);
        setup.server_lines += match who {
            Knot => "tcp-idle-timeout: 300\ntcp-max-clients: 16384\n",
            _ => "tcp-idle-timeout = '300s'\n",
        };
        lab.attempt(who, || among_idle_clients(&Server::start(lab, who, lab.scratch(), &setup)?));
    }
    Ok(())
}

fn among_idle_clients(server: &Server) -> Result<()> {
    let query = encode(TLD, Rtype::SOA, false);
    let connect_and_ask = || {
        let mut stream = server.client().connect()?;
        write_frame(&mut stream, &query)?;
        read_frame(&mut stream).map(|_| stream)
    };
    // Each asks once before it falls silent, which shows that the server has accepted it.
    let idle: Vec<_> = (0..server.lab.scaled(IDLE_CLIENTS))
        .map(|_| connect_and_ask())
        .collect::<Result<_, _>>()?;
    server.pin(1);
    server.wait_until_idle()?;
    for _ in 0..NEW_CLIENTS {
        thread::sleep(Duration::from_millis(2));
        let start = Instant::now();
        let _stream = connect_and_ask()?;
        server.record("idle-tcp.new_client_us", start.elapsed().as_secs_f64() * 1e6);
    }
    drop(idle);
    Ok(())
}
