//! Running zonecast under callgrind, and reading the profiles that it writes.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::{Scratch, Setup};

use crate::harness::Harness;
use crate::server::{Server, Subject, zonecast_config};

const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];

/// Starts a server, and waits until it serves the zones of `setup` and is idle.
pub(crate) fn serve<'a>(
    harness: &'a Harness,
    subject: Subject,
    scratch: Scratch,
    setup: &Setup,
) -> Result<Server<'a>> {
    scratch.write("zonecast.toml", zonecast_config(setup));
    let mut command = command(harness, subject, &scratch, &["serve", "--config", "zonecast.toml"]);
    command.env("VALGRIND_OPTS", "--separate-threads=yes");
    let server = Server::spawn(harness, subject, scratch, setup.port, command);
    server.wait("its start", || Ok(server.scratch.join("control.sock").exists()))?;
    server
        .seconds_to_serve(&setup.zones.iter().map(|(apex, _)| apex.clone()).collect::<Vec<_>>())?;
    server.wait_until_idle()?;
    Ok(server)
}

/// Stops the server, and takes the profile of each of its threads out of its folder.
pub(crate) fn thread_profiles(server: &Server) -> Result<Vec<String>> {
    server.stop()?;
    let mut profiles = Vec::new();
    for file in fs::read_dir(server.scratch.path())? {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with("callgrind.out-") {
            profiles.push(fs::read_to_string(file.path())?);
            fs::remove_file(file.path())?;
        }
    }
    ensure!(!profiles.is_empty(), "callgrind wrote no profile");
    Ok(profiles)
}

pub(crate) fn is_udp_worker(profile: &str) -> bool {
    profile.contains("recvmmsg")
}

/// `zonecast ARGS` under callgrind, which writes `callgrind.out` in `scratch`.
pub(crate) fn command(
    harness: &Harness,
    subject: Subject,
    scratch: &Scratch,
    args: &[&str],
) -> Command {
    let mut command = scratch.command("valgrind");
    command.args([
        "--tool=callgrind",
        "--callgrind-out-file=callgrind.out",
        "--compress-strings=no",
    ]);
    // Threads that wait for work spin for a while, and no two runs would agree.
    command.env("RAYON_NUM_THREADS", "1").arg(harness.binary(subject)).args(args);
    command
}

pub(crate) fn instructions(profile: &str) -> Result<f64> {
    profile.lines().find_map(|line| first_number(line, "summary:")).context("no summary")
}

/// The instructions spent in calls to the function whose name ends so.
pub(crate) fn inclusive(profile: &str, function: &str) -> f64 {
    // A call is three lines: the callee, the number of calls, and a position with their cost.
    let calls = profile.lines().zip(profile.lines().skip(2));
    let calls =
        calls.filter(|(callee, _)| callee.starts_with("cfn=") && callee.ends_with(function));
    calls.filter_map(|(_, line)| line.split(' ').nth(1)?.parse::<f64>().ok()).sum()
}

fn first_number(line: &str, prefix: &str) -> Option<f64> {
    line.strip_prefix(prefix)?.split_whitespace().next()?.parse().ok()
}

pub(crate) fn allocations(profile: &str) -> Result<f64> {
    let is_allocator =
        |line: &str| line.strip_prefix("cfn=").is_some_and(|name| ALLOCATORS.contains(&name));
    let calls =
        profile.lines().zip(profile.lines().skip(1)).filter(|(callee, _)| is_allocator(callee));
    let allocations = calls.filter_map(|(_, line)| first_number(line, "calls=")).sum();
    ensure!(allocations > 0.0, "the profile names no allocator, so allocations cannot be counted");
    Ok(allocations)
}
