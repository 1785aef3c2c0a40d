//! A server under pressure: floods, overload and idle connections.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{Setup, read_frame, write_frame};
use wire::Rtype;

use super::cost::{self, Case};
use crate::harness::Harness;
use crate::load::{self, SetOnDrop, udp};
use crate::queries::{Queries, encode};
use crate::server::Server;
use crate::server::Subject::{self, Knot};
use crate::usage::pin_this_thread;
use crate::workload::{ROOT500, TLD, TLD1M, Workload};

const RRL_RATE: f64 = 200.0;
const RRL_SLIP: f64 = 2.0;
const FLOOD_RATE: f64 = 20_000.0;

/// Busy threads on the server's core. They leave it a quarter, so that the generator can outrun it.
const BUSY_THREADS: usize = 3;

const IDLE_CLIENTS: usize = 10_000;
const NEW_CLIENTS: usize = 101;

pub(super) fn rrl(harness: &Harness) -> Result<()> {
    harness.for_each_zonecast(|subject| flood_one_question(harness, subject))
}

fn flood_one_question(harness: &Harness, subject: Subject) -> Result<()> {
    let sections = format!("[rrl]\nrate = {RRL_RATE}\nslip = {RRL_SLIP}\n");
    let setup = Setup {
        workers: 2,
        sections,
        ..subject.primary(harness, &Workload::open(harness, ROOT500)?)
    };
    let server = Server::start(harness, subject, harness.scratch(), &setup)?;
    let query = Queries::one(TLD, Rtype::NS);
    // The limit starts with a second's credit, so the first seconds are left out.
    let (warm_up, duration) = (Duration::from_secs(2), harness.seconds(8.0));
    let stats = load::generate(harness, || {
        udp::steady_state(server.address, &query, FLOOD_RATE, warm_up, duration)
    })?;
    server.record("rrl.answered_over_rate", stats.per_second(stats.answered) / RRL_RATE);
    server.record(
        "rrl.slip_error_share",
        (stats.truncated as f64 / stats.lost() as f64 - 1.0 / RRL_SLIP).abs(),
    );
    Ok(())
}

pub(super) fn protection(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let queries = Queries::hits(harness, &workload);
    let with_cookies = queries.with_cookies();
    let mut servers = Vec::new();
    for subject in harness.zonecasts() {
        let start = |setup| Server::start(harness, subject, harness.scratch(), &setup);
        // The rate is above any that one core reaches, so every response is counted and none is limited.
        let protected = Setup {
            sections: "[rrl]\nrate = 1000000\n".into(),
            ..subject.primary(harness, &workload)
        };
        let bare = Setup { server_lines: String::new(), ..subject.primary(harness, &workload) };
        servers.push(("protected", start(protected)?, &with_cookies));
        servers.push(("bare", start(bare)?, &queries));
    }
    let cases =
        servers.iter().map(|(name, server, queries)| Case { name, server, queries }).collect();
    cost::compare(harness, cases, cost::over_udp, queries.len().div_ceil(harness.turns()));
    Ok(())
}

pub(super) fn overload(harness: &Harness) -> Result<()> {
    harness.for_each_zonecast(|subject| offer_twice_the_peak(harness, subject))
}

fn offer_twice_the_peak(harness: &Harness, subject: Subject) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let server =
        Server::start(harness, subject, harness.scratch(), &subject.primary(harness, &workload))?;
    let queries = Queries::hits(harness, &workload);
    let (warm_up, duration) = (Duration::from_millis(500), harness.seconds(1.5));
    let offer = |rate| {
        load::generate(harness, || {
            udp::steady_state(server.address, &queries, rate, warm_up, duration)
        })
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _done = SetOnDrop(&done);
        for _ in 0..BUSY_THREADS {
            scope.spawn(|| {
                pin_this_thread(&harness.cores[..1]);
                while !done.load(Ordering::Relaxed) {
                    spin_loop();
                }
            });
        }
        let (mut rate, mut peak) = (0.8 * cost::capacity(&server, &queries)?, 0.0_f64);
        while rate < 1.5 * peak || peak == 0.0 {
            let stats = offer(rate)?;
            ensure!(stats.answered > 0, "no query was answered");
            peak = peak.max(stats.per_second(stats.answered));
            rate *= 1.2;
        }
        server.record("overload.peak_per_s", peak);
        for _ in 0..harness.turns().min(3) {
            let stats = offer(2.0 * peak)?;
            ensure!(
                stats.kept_up(2.0 * peak),
                "the generator cannot send twice {peak:.0} queries a second"
            );
            server.record("overload.answers_per_s", stats.per_second(stats.answered));
        }
        Ok(())
    })
}

pub(super) fn idle_tcp(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, ROOT500)?;
    for subject in harness.subjects().filter(|subject| subject.is_zonecast() || *subject == Knot) {
        let mut setup = subject.primary(harness, &workload);
        setup.server_lines += match subject {
            Knot => "tcp-idle-timeout: 300\ntcp-max-clients: 16384\n",
            _ => "tcp-idle-timeout = '300s'\n",
        };
        harness.attempt(subject, || {
            among_idle_clients(&Server::start(harness, subject, harness.scratch(), &setup)?)
        });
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
    // Each client asks once before it goes idle, which shows that the server has accepted it.
    let idle: Vec<_> = (0..server.harness.scaled(IDLE_CLIENTS))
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
