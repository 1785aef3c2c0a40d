//! The hot paths in counts, which unlike times do not depend on what else the machine does.
//!
//! Each count is the difference between a longer and a shorter run, so start-up cancels out.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::{DEADLINE, Scratch, Setup};

use crate::lab::Lab;
use crate::queries::{NXDOMAIN, Queries};
use crate::server::Contender::Zonecast;
use crate::server::{Server, zonecast_config};
use crate::usage::run_to_end;
use crate::workload::{HOSTING, TLD1M, Workload};

/// Enough delegations, and a twentieth as many hosted zones, for a batch to prefetch.
const NAMES: usize = 6000;
const QUERIES: usize = 8000;
const BURST: usize = 32;

/// The row fails above these. Each is about a fifth over what a release build for x86-64 takes.
const REFERRAL_BUDGET: f64 = 9600.0;
const NXDOMAIN_BUDGET: f64 = 13_800.0;
const HOSTING_BUDGET: f64 = 6400.0;
const RECORD_BUDGET: f64 = 6100.0;

const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];

struct Counts {
    instructions: f64,
    allocations: f64,
}

pub(super) fn count(lab: &Lab) -> Result<()> {
    let (tld, hosting) =
        (Workload::of_size(lab, TLD1M, NAMES)?, Workload::of_size(lab, HOSTING, NAMES / 20)?);
    let within = |figure: &str, value: f64, budget: f64| {
        lab.record(figure, Zonecast, value);
        lab.attempt(figure, || {
            ensure!(value <= budget, "{value} is over the budget of {budget}");
            Ok(())
        });
    };
    for (name, workload, queries, budget) in [
        ("referral", &tld, Queries::hits(lab, &tld), REFERRAL_BUDGET),
        ("nxdomain", &tld, Queries::random_names(2 * QUERIES, NXDOMAIN), NXDOMAIN_BUDGET),
        ("hosting", &hosting, Queries::hits(lab, &hosting), HOSTING_BUDGET),
    ] {
        let (short, long) = (
            serve(lab, workload, &queries, QUERIES)?,
            serve(lab, workload, &queries, 2 * QUERIES)?,
        );
        let each =
            |count: fn(&Counts) -> f64| (count(&long) - count(&short)).abs() / QUERIES as f64;
        within(&format!("counts.{name}_instructions"), each(|counts| counts.instructions), budget);
        within(&format!("counts.{name}_allocations"), each(|counts| counts.allocations), 0.0);
    }
    let (short, long) =
        (compile(lab, &tld)?, compile(lab, &Workload::of_size(lab, TLD1M, 2 * NAMES)?)?);
    within("counts.record_instructions", (long.0 - short.0) / (long.1 - short.1), RECORD_BUDGET);
    Ok(())
}

/// Asks in bursts. Under callgrind the server is so slow that each makes one or two batches.
fn serve(lab: &Lab, workload: &Workload, queries: &Queries, count: usize) -> Result<Counts> {
    let scratch = lab.scratch();
    let setup =
        Setup { sections: "[rrl]\nrate = 1000000\n".into(), ..Zonecast.primary(lab, workload) };
    scratch.write("zonecast.toml", zonecast_config(&setup));
    let mut command = callgrind(lab, &scratch, &["serve", "--config", "zonecast.toml"]);
    command.env("VALGRIND_OPTS", "--separate-threads=yes");
    let server = Server::spawn(lab, Zonecast, scratch, setup.port, command);
    server.wait("its start", || Ok(server.scratch.join("control.sock").exists()))?;
    server.seconds_to_serve(&workload.apexes()[..1])?;
    server.wait_until_idle()?;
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
    server.stop()?;
    // The other threads run timers, whose work depends on how long all this took.
    let files = fs::read_dir(server.scratch.path())?.flatten();
    let mut profiles = files.filter_map(|file| fs::read_to_string(file.path()).ok());
    parse(
        &profiles
            .find(|profile| profile.contains("recvmmsg"))
            .context("no thread took datagrams")?,
    )
}

/// The instructions of a compile, and its records.
fn compile(lab: &Lab, workload: &Workload) -> Result<(f64, f64)> {
    let scratch = lab.scratch();
    run_to_end(
        callgrind(lab, &scratch, &["compile", "-o", "out.zdb"]).arg(workload.source()),
        lab.patience(),
    )?;
    Ok((
        parse(&scratch.read("callgrind.out"))?.instructions,
        scratch.read(workload.source()).lines().count() as f64,
    ))
}

fn callgrind(lab: &Lab, scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = scratch.command("valgrind");
    command.args([
        "--tool=callgrind",
        "--callgrind-out-file=callgrind.out",
        "--compress-strings=no",
    ]);
    // Threads that wait for work spin for a while, and no two runs would agree.
    command.env("RAYON_NUM_THREADS", "1").arg(&lab.binary).args(args);
    command
}

fn parse(profile: &str) -> Result<Counts> {
    let first_number = |line: &str, prefix| {
        line.strip_prefix(prefix)?.split_whitespace().next()?.parse::<f64>().ok()
    };
    let instructions =
        profile.lines().find_map(|line| first_number(line, "summary:")).context("no summary")?;
    let is_allocator =
        |line: &str| line.strip_prefix("cfn=").is_some_and(|name| ALLOCATORS.contains(&name));
    let calls =
        profile.lines().zip(profile.lines().skip(1)).filter(|(callee, _)| is_allocator(callee));
    let allocations = calls.filter_map(|(_, line)| first_number(line, "calls=")).sum();
    ensure!(allocations > 0.0, "the profile names no allocator, so allocations cannot be counted");
    Ok(Counts { instructions, allocations })
}
