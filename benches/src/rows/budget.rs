//! The same work with and without a memory budget, and what `zonecast size` said of it.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use testkit::{Scratch, Setup, free_port};
use wire::Rtype;

use super::transfers;
use crate::harness::Harness;
use crate::replay_primary::ReplayPrimary;
use crate::server::Subject::Zonecast;
use crate::server::{Server, number};
use crate::usage::{self, MEGABYTE, Peaks, run_to_end};
use crate::workload::{NL, SE, TLD, Workload};

const NL_BUDGET: &str = "256MiB";
const SE_BUDGET: &str = "128MiB";
/// More than either zone takes.
const NO_BUDGET: &str = "1TiB";

pub(super) fn run(harness: &Harness) -> Result<()> {
    let (nl, se) = (Workload::open(harness, NL)?, Workload::open(harness, SE)?);
    let recording = transfers::record(harness, &nl)?;
    [&nl, &se].iter().try_for_each(|workload| usage::fill_page_cache(&workload.source()))?;
    for _ in 0..harness.turns() {
        let scratch = harness.scratch_with_key(Zonecast);
        for (kind, [for_nl, for_se]) in
            [("free", [NO_BUDGET; 2]), ("bound", [NL_BUDGET, SE_BUDGET])]
        {
            let compile = ["compile", "--memory", for_nl, "-o", &format!("{kind}.zdb")];
            command(harness, &scratch, &format!("compile-{kind}"), &compile, &nl.source())?;
            let sign =
                ["sign", "--key-dir", "keys", "--denial", "nsec3", "--memory", for_se, "-o", kind];
            command(harness, &scratch, &format!("sign-{kind}"), &sign, &se.source())?;
            start(harness, &format!("load-{kind}"), Zonecast.primary(harness, &nl), for_nl)?;
            let primary = ReplayPrimary::start(&recording, Rtype::NS, free_port())?;
            start(
                harness,
                &format!("axfr-{kind}"),
                Zonecast.secondary(harness, TLD, primary.port),
                for_nl,
            )?;
        }
        let [free, bound] = ["free.zdb", "bound.zdb"].map(|name| fs::read(scratch.join(name)));
        ensure!(free? == bound?, "the image depends on the budget");
    }
    let scratch = harness.scratch();
    let peaks =
        estimate(harness, &scratch, &["--memory", NL_BUDGET, &nl.source().to_string_lossy()])?;
    record_estimate(harness, "compile-bound", &peaks["compile"])?;
    record_estimate(harness, "load-bound", &peaks["start"])?;
    [("free", NO_BUDGET), ("bound", SE_BUDGET)]
        .iter()
        .try_for_each(|(kind, budget)| sign_inline(harness, &se, kind, budget))
}

fn command(
    harness: &Harness,
    scratch: &Scratch,
    name: &str,
    args: &[&str],
    source: &Path,
) -> Result<()> {
    rustix::fs::sync();
    let done =
        run_to_end(harness.zonecast(Zonecast, scratch, args).arg(source), harness.timeout())?;
    record(harness, name, done.seconds, done.peaks, done.peak_megabytes);
    Ok(())
}

fn start<'a>(
    harness: &'a Harness,
    name: &str,
    mut setup: Setup,
    budget: &str,
) -> Result<Server<'a>> {
    setup.server_lines += &format!("compile-memory = '{budget}'\n");
    let server = Server::launch(harness, Zonecast, harness.scratch(), &setup);
    let pid = server.process.pid();
    let (peaks, seconds) =
        Peaks::during(pid, &harness.cache, || server.seconds_to_serve(&[TLD.into()]))?;
    record(harness, name, seconds, peaks, usage::peak_megabytes(pid));
    Ok(server)
}

/// The daemon's first signing of a zone, and then `resign`.
fn sign_inline(harness: &Harness, workload: &Workload, kind: &str, budget: &str) -> Result<()> {
    let zone_lines = "dnssec = { generate = true, denial = 'nsec3' }\n".into();
    let (inline, resign) = (format!("inline-{kind}"), format!("resign-{kind}"));
    let server = start(
        harness,
        &inline,
        Setup { zone_lines, ..Zonecast.primary(harness, workload) },
        budget,
    )?;
    server.wait_until_idle()?;
    let (pid, began) = (server.process.pid(), std::time::Instant::now());
    usage::reset_peak(pid)?;
    let before = usage::disk_megabytes(&server.scratch.join("state"));
    let (mut peaks, _) = Peaks::during(pid, &harness.cache, || Ok(server.ctl(&["resign", TLD])))?;
    peaks.disk_megabytes += before;
    record(harness, &resign, began.elapsed().as_secs_f64(), peaks, usage::peak_megabytes(pid));
    let peaks = estimate(harness, &server.scratch, &["--config", "zonecast.toml"])?;
    record_estimate(harness, &inline, &peaks["start"])?;
    record_estimate(harness, &resign, &peaks["resign"])
}

fn record(harness: &Harness, name: &str, seconds: f64, peaks: Peaks, resident: f64) {
    let Peaks { heap_megabytes: heap, disk_megabytes: disk, .. } = peaks;
    for (figure, value) in
        [("time_s", seconds), ("heap_mb", heap), ("disk_mb", disk), ("memory_mb", resident)]
    {
        harness.record(format!("{name}.{figure}"), Zonecast, value);
    }
}

fn estimate(harness: &Harness, scratch: &Scratch, args: &[&str]) -> Result<Value> {
    let size = run_to_end(
        harness.zonecast(Zonecast, scratch, &["size", "--json"]).args(args),
        harness.timeout(),
    )?;
    Ok(serde_json::from_str::<Value>(&size.stdout)?["peaks"].take())
}

fn record_estimate(harness: &Harness, name: &str, peak: &Value) -> Result<()> {
    for part in ["heap", "disk", "memory"] {
        let bytes = number(peak, &format!("{part}_bytes"))?;
        harness.record(format!("{name}.estimated_{part}_mb"), Zonecast, bytes / MEGABYTE);
    }
    Ok(())
}
