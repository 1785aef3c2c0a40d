//! Instruction counts for the work that the clock measures too noisily: TCP, transfers, changes,
//! and starts with many zones.
//!
//! Each count is the difference between a run of twice the size and one of the size, so start-up
//! cancels out. The work passes through threads that also run timers, so the counts vary a little
//! and have no budget. They are meant for `--baseline`.

use anyhow::{Result, ensure};
use testkit::Setup;
use wire::Rtype;

use super::reloads::EditedFiles;
use super::updates::{Updater, allow_update};
use super::{catalog, cost, loading, serving, transfers};
use crate::callgrind::{self, instructions, is_udp_worker, thread_profiles};
use crate::harness::Harness;
use crate::load::tcp;
use crate::queries::Queries;
use crate::replay_primary::{self, ReplayPrimary};
use crate::server::{Server, Subject};
use crate::usage::run_to_end;
use crate::workload::{HOSTING, ROOT500, SE, TLD, TLD1M, Workload};

/// Does something `size` times, or to that many names or zones, and gives the instructions.
type Run = fn(&Harness, Subject, usize) -> Result<f64>;

/// Each figure with the size of its smaller run.
const FIGURES: [(&str, usize, Run); 13] = [
    ("tcp_pipelined", 8000, |harness, subject, size| tcp(harness, subject, size, tcp::pipelined)),
    ("tcp_single", 1000, |harness, subject, size| tcp(harness, subject, size, tcp::one_each)),
    ("update", 200, updates),
    ("ixfr", 200, |harness, subject, size| ixfrs(harness, subject, size, Rtype::NS, "")),
    ("inline_ixfr", 50, |harness, subject, size| ixfrs(harness, subject, size, Rtype::DS, SIGN)),
    ("axfr_out_delegation", 6000, axfr_out),
    ("axfr_in_delegation", 6000, axfr_in),
    ("zone_load", 1000, load),
    ("zone_restart", 1000, restart),
    ("zone_reload", 500, reload),
    ("catalog_member", 500, catalog_members),
    ("addzone_and_reload", 30, add_and_reload),
    ("signed_delegation", 500, sign),
];

const SIGN: &str = "dnssec = { generate = true, denial = 'nsec3-opt-out' }\n";

/// A trial shrinks no run below this size.
const SMALLEST: usize = 10;

pub(super) fn count(harness: &Harness) -> Result<()> {
    for (name, size, run) in FIGURES {
        let size = harness.scaled(size).max(SMALLEST);
        harness.for_each_zonecast(|subject| {
            let extra = run(harness, subject, 2 * size)? - run(harness, subject, size)?;
            ensure!(extra > 0.0, "{name}: the larger run took no more instructions");
            harness.record(format!("counts.{name}_instructions"), subject, extra / size as f64);
            Ok(())
        })?;
    }
    Ok(())
}

fn tcp(harness: &Harness, subject: Subject, count: usize, send: cost::Load) -> Result<f64> {
    let workload = Workload::open(harness, ROOT500)?;
    let server = serve(harness, subject, &subject.primary(harness, &workload))?;
    let stats = send(server.address, &Queries::hits(harness, &workload), 0..count)?;
    ensure!(stats.answered == count, "{} of {count} queries were answered", stats.answered);
    stop_and_count(&server)
}

fn updates(harness: &Harness, subject: Subject, count: usize) -> Result<f64> {
    let workload = Workload::open(harness, ROOT500)?;
    let setup = Setup { zone_lines: allow_update(), ..subject.primary(harness, &workload) };
    let server = serve(harness, subject, &setup)?;
    let mut updater = Updater::connect(&server)?;
    (0..count).try_for_each(|_| updater.add_record(TLD).map(drop))?;
    updater.check_served(TLD)?;
    drop(updater);
    stop_and_count(&server)
}

/// What the gate adds to a signed IXFR. Against a baseline, the whole IXFR's count shows all that
/// the keys' states cost.
pub(super) fn gate(harness: &Harness) -> Result<()> {
    let size = harness.scaled(50).max(SMALLEST);
    harness.for_each_zonecast(|subject| {
        let run = |count| {
            let profiles =
                thread_profiles(&serve_ixfrs(harness, subject, count, Rtype::DS, SIGN)?)?;
            let others = profiles.iter().filter(|profile| !is_udp_worker(profile));
            let gate: f64 = profiles.iter().map(|it| callgrind::inclusive(it, "pass_gate")).sum();
            anyhow::Ok((others.map(|it| instructions(it)).sum::<Result<f64>>()?, gate))
        };
        let (small, large) = (run(size)?, run(2 * size)?);
        let (all, gate) = (large.0 - small.0, large.1 - small.1);
        harness.record("gate.ixfr_instructions", subject, all / size as f64);
        if subject == Subject::Zonecast {
            ensure!(gate > 0.0, "the profile does not name the gate");
            harness.record("gate.added_share", subject, gate / (all - gate));
        }
        Ok(())
    })
}

fn ixfrs(
    harness: &Harness,
    subject: Subject,
    count: usize,
    rtype: Rtype,
    zone_lines: &str,
) -> Result<f64> {
    stop_and_count(&serve_ixfrs(harness, subject, count, rtype, zone_lines)?)
}

/// Changes of ten records of `rtype`, to a secondary with the settings `zone_lines`.
fn serve_ixfrs<'a>(
    harness: &'a Harness,
    subject: Subject,
    count: usize,
    rtype: Rtype,
    zone_lines: &str,
) -> Result<Server<'a>> {
    let workload = Workload::open(harness, ROOT500)?;
    let primary =
        ReplayPrimary::start(&transfers::record(harness, &workload)?, rtype, testkit::free_port())?;
    let setup =
        Setup { zone_lines: zone_lines.into(), ..subject.secondary(harness, TLD, primary.port) };
    let server = serve(harness, subject, &setup)?;
    let mut labels = workload.labels.iter().cycle();
    for _ in 0..count {
        let change = primary.change(labels.by_ref().take(transfers::NAMES_A_CHANGE))?;
        primary.notify(&server)?;
        primary.wait_until_served(&server, &change)?;
    }
    Ok(server)
}

/// The zone comes from the state folder, so that its compile is not counted.
fn axfr_out(harness: &Harness, subject: Subject, delegations: usize) -> Result<f64> {
    let setup = subject.primary(harness, &Workload::of_size(harness, TLD1M, delegations)?);
    let server = serve_stored(harness, subject, &setup)?;
    replay_primary::transfer(server.address, drop)?;
    stop_and_count(&server)
}

fn axfr_in(harness: &Harness, subject: Subject, delegations: usize) -> Result<f64> {
    let recording = transfers::record(harness, &Workload::of_size(harness, TLD1M, delegations)?)?;
    let primary = ReplayPrimary::start(&recording, Rtype::NS, testkit::free_port())?;
    stop_and_count(&serve(harness, subject, &subject.secondary(harness, TLD, primary.port))?)
}

fn load(harness: &Harness, subject: Subject, zones: usize) -> Result<f64> {
    let workload = Workload::of_size(harness, HOSTING, zones)?;
    stop_and_count(&serve(harness, subject, &subject.primary(harness, &workload))?)
}

fn restart(harness: &Harness, subject: Subject, zones: usize) -> Result<f64> {
    let setup = subject.primary(harness, &Workload::of_size(harness, HOSTING, zones)?);
    stop_and_count(&serve_stored(harness, subject, &setup)?)
}

/// A restart, and then a reload after every file has changed.
fn reload(harness: &Harness, subject: Subject, zones: usize) -> Result<f64> {
    let workload = Workload::of_size(harness, HOSTING, zones)?;
    let files = EditedFiles::new(harness, &workload);
    files.write(1)?;
    let server = serve_stored(harness, subject, &files.setup(harness, subject))?;
    files.write(2)?;
    server.ctl(&["reload"]);
    files.check_served(&server, 2)?;
    server.wait_until_idle()?;
    stop_and_count(&server)
}

fn catalog_members(harness: &Harness, subject: Subject, zones: usize) -> Result<f64> {
    let workload = Workload::of_size(harness, HOSTING, zones)?;
    let primary = catalog::start_primary(harness, subject, &workload)?;
    let server =
        serve(harness, subject, &catalog::consumer(harness, subject, primary.address.port()))?;
    server.seconds_to_serve(&workload.apexes())?;
    server.wait_until_idle()?;
    stop_and_count(&server)
}

fn add_and_reload(harness: &Harness, subject: Subject, count: usize) -> Result<f64> {
    let setup = subject.primary(harness, &Workload::open(harness, ROOT500)?);
    let server = serve(harness, subject, &loading::with_addzone_pattern(setup))?;
    (0..count).try_for_each(|turn| serving::add_and_reload(&server, turn).map(drop))?;
    stop_and_count(&server)
}

/// `zonecast sign` with NSEC3, on one thread.
fn sign(harness: &Harness, subject: Subject, delegations: usize) -> Result<f64> {
    let (zone, scratch) =
        (Workload::of_size(harness, SE, delegations)?.source(), harness.scratch());
    let generate = ["key", "generate", TLD, "--key-dir", "keys"];
    run_to_end(&mut harness.zonecast(subject, &scratch, &generate), harness.timeout())?;
    let sign = ["sign", "--key-dir", "keys", "--denial", "nsec3", "--threads", "1", "-o", "signed"];
    run_to_end(callgrind::command(harness, subject, &scratch, &sign).arg(zone), harness.timeout())?;
    instructions(&scratch.read("callgrind.out"))
}

fn serve<'a>(harness: &'a Harness, subject: Subject, setup: &Setup) -> Result<Server<'a>> {
    callgrind::serve(harness, subject, harness.scratch(), setup)
}

/// Starts under callgrind on a state folder that an uncounted run has filled.
fn serve_stored<'a>(harness: &'a Harness, subject: Subject, setup: &Setup) -> Result<Server<'a>> {
    let server = Server::start(harness, subject, harness.scratch(), setup)?;
    server.stop()?;
    callgrind::serve(harness, subject, server.scratch, setup)
}

/// The instructions of the server's life, apart from the UDP worker, which answers our polling.
fn stop_and_count(server: &Server) -> Result<f64> {
    let profiles = thread_profiles(server)?;
    let others = profiles.iter().filter(|profile| !is_udp_worker(profile));
    others.map(|profile| instructions(profile)).sum()
}
