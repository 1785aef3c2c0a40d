//! The hot paths in counts, which unlike times do not depend on what else the machine does.
//!
//! Each count is the difference between a longer and a shorter run, so start-up cancels out.

use anyhow::{Context, Result, ensure};
use testkit::{DEADLINE, Setup};

use crate::callgrind::{self, allocations, instructions, is_udp_worker, thread_profiles};
use crate::harness::Harness;
use crate::queries::{NXDOMAIN, Queries};
use crate::server::Subject::{self, Zonecast};
use crate::usage::run_to_end;
use crate::workload::{HOSTING, TLD1M, Workload};

/// Enough delegations, and a twentieth as many hosted zones, for a batch to prefetch.
const NAMES: usize = 6000;
const QUERIES: usize = 8000;
const BURST: usize = 32;

/// The row fails above these. Each is about a fifth over what a release build for x86-64 takes.
const REFERRAL_BUDGET: f64 = 4800.0;
const NXDOMAIN_BUDGET: f64 = 7000.0;
const HOSTING_BUDGET: f64 = 4900.0;
const RECORD_BUDGET: f64 = 6100.0;
/// A thread's start and end differ by a few allocations. One in each batch would be ten times this.
const ALLOCATION_BUDGET: f64 = 0.1 / BURST as f64;

struct Counts {
    instructions: f64,
    allocations: f64,
}

pub(super) fn count(harness: &Harness) -> Result<()> {
    harness.for_each_zonecast(|subject| count_answers_and_compile(harness, subject))
}

fn count_answers_and_compile(harness: &Harness, subject: Subject) -> Result<()> {
    let (tld, hosting) = (
        Workload::of_size(harness, TLD1M, NAMES)?,
        Workload::of_size(harness, HOSTING, NAMES / 20)?,
    );
    let within = |figure: &str, value: f64, budget: f64| {
        harness.record(figure, subject, value);
        harness.attempt(figure, || {
            ensure!(
                subject != Zonecast || value <= budget,
                "{value} is over the budget of {budget}"
            );
            Ok(())
        });
    };
    for (name, workload, queries, budget) in [
        ("referral", &tld, Queries::hits(harness, &tld), REFERRAL_BUDGET),
        ("nxdomain", &tld, Queries::random_names(2 * QUERIES, NXDOMAIN), NXDOMAIN_BUDGET),
        ("hosting", &hosting, Queries::hits(harness, &hosting), HOSTING_BUDGET),
    ] {
        let (short, long) = (
            answer(harness, subject, workload, &queries, QUERIES)?,
            answer(harness, subject, workload, &queries, 2 * QUERIES)?,
        );
        let each =
            |count: fn(&Counts) -> f64| (count(&long) - count(&short)).abs() / QUERIES as f64;
        within(&format!("counts.{name}_instructions"), each(|counts| counts.instructions), budget);
        within(
            &format!("counts.{name}_allocations"),
            each(|counts| counts.allocations),
            ALLOCATION_BUDGET,
        );
    }
    let (short, long) = (
        compile(harness, subject, &tld)?,
        compile(harness, subject, &Workload::of_size(harness, TLD1M, 2 * NAMES)?)?,
    );
    within("counts.record_instructions", (long.0 - short.0) / (long.1 - short.1), RECORD_BUDGET);
    Ok(())
}

/// Asks in bursts. Under callgrind the server is so slow that each makes one or two batches.
fn answer(
    harness: &Harness,
    subject: Subject,
    workload: &Workload,
    queries: &Queries,
    count: usize,
) -> Result<Counts> {
    let setup =
        Setup { sections: "[rrl]\nrate = 1000000\n".into(), ..subject.primary(harness, workload) };
    let server = callgrind::serve(harness, subject, harness.scratch(), &setup)?;
    let (socket, queries, mut reply) =
        (server.client().socket()?, queries.with_cookies(), [0; 1232]);
    socket.set_read_timeout(Some(DEADLINE))?;
    for first in (0..count).step_by(BURST) {
        let burst = || (first..first + BURST).map(|index| queries.get(index));
        burst().try_for_each(|(query, _)| socket.send(query).map(drop))?;
        for (_, rcode) in burst() {
            socket.recv(&mut reply)?;
            ensure!(
                reply[2] & 2 == 0 && reply[3] & 0xf == rcode,
                "a reply was truncated, or had the wrong rcode"
            );
        }
    }
    // The other threads run timers, whose work depends on how long all this took.
    let profiles = thread_profiles(&server)?;
    let worker = profiles.iter().find(|profile| is_udp_worker(profile));
    let worker = worker.context("no thread took datagrams")?;
    Ok(Counts { instructions: instructions(worker)?, allocations: allocations(worker)? })
}

/// The instructions of a compile, and its records.
fn compile(harness: &Harness, subject: Subject, workload: &Workload) -> Result<(f64, f64)> {
    let scratch = harness.scratch();
    run_to_end(
        callgrind::command(harness, subject, &scratch, &["compile", "-o", "out.zdb"])
            .arg(workload.source()),
        harness.timeout(),
    )?;
    Ok((
        instructions(&scratch.read("callgrind.out"))?,
        scratch.read(workload.source()).lines().count() as f64,
    ))
}
