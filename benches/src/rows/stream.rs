//! A steady stream of IXFRs through several merges, under queries at half of capacity.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use wire::Rtype;

use super::cost;
use super::transfers::{self, NAMES_A_CHANGE, Secondary};
use crate::harness::Harness;
use crate::queries::Queries;
use crate::workload::{TLD, TLD1M, Workload};
use crate::{load, usage};

const CHANGES_A_SECOND: usize = 100;

#[derive(Clone, Copy)]
struct Stream {
    name: &'static str,
    names_a_change: usize,
    merges: usize,
}

/// Changes of the size that the `ixfr` row times. A merge comes about once a minute.
pub(super) fn ordinary(harness: &Harness) -> Result<()> {
    measure(harness, Stream { name: "stream", names_a_change: NAMES_A_CHANGE, merges: 3 })
}

pub(super) fn heavy(harness: &Harness) -> Result<()> {
    measure(
        harness,
        Stream { name: "heavy-stream", names_a_change: 10 * NAMES_A_CHANGE, merges: 4 },
    )
}

fn measure(harness: &Harness, stream: Stream) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let (recording, queries) =
        (transfers::record(harness, &workload)?, Queries::hits(harness, &workload));
    harness.for_each_zonecast(|subject| {
        let secondary = Secondary::start(harness, subject, &recording, Rtype::NS, |_| ())?;
        let (server, name) = (&secondary.server, stream.name);
        let rate = cost::capacity(server, &queries)? / 2.0;
        let (mut stats, ()) =
            load::during(server, &queries, rate, || send_changes(&secondary, &workload, stream))?;
        server.record(format!("{name}.lost_queries"), stats.lost() as f64);
        server.record(format!("{name}.offered_per_s"), stats.per_second(stats.sent));
        server.record(format!("{name}.p99_us"), stats.latency(0.99));
        Ok(())
    })
}

/// Sends changes at a fixed pace, and records how much the peaks of memory and disk grow from the
/// second merge's period to the last one's.
fn send_changes(secondary: &Secondary, workload: &Workload, stream: Stream) -> Result<()> {
    let (Secondary { server, primary, .. }, name) = (secondary, stream.name);
    let (start, merged_before) = (Instant::now(), server.counter("merges")?);
    let mut labels = workload.labels.iter().cycle();
    let mut peaks = vec![(0.0_f64, 0.0_f64); stream.merges];
    let mut sent = 0;
    loop {
        sleep(
            (Duration::from_secs(sent as u64) / CHANGES_A_SECOND as u32)
                .saturating_sub(start.elapsed()),
        );
        let change = primary.change(labels.by_ref().take(stream.names_a_change))?;
        primary.notify(server)?;
        sent += 1;
        if sent % (CHANGES_A_SECOND / 4) > 0 {
            continue;
        }
        let merges = (server.counter("merges")? - merged_before) as usize;
        let Some((memory, disk)) = peaks.get_mut(merges) else {
            primary.wait_until_served(server, &change)?;
            break;
        };
        *memory = memory.max(server.memory_megabytes());
        *disk = disk.max(usage::disk_megabytes(&server.scratch.join("state")));
        ensure!(
            start.elapsed() < server.harness.timeout(),
            "only {merges} merges in {sent} changes, at serial {:?}",
            server.client().serial(TLD)
        );
    }
    server.record(format!("{name}.changes_per_s"), sent as f64 / start.elapsed().as_secs_f64());
    for (period, (memory, disk)) in [("early", peaks[1]), ("late", peaks[stream.merges - 1])] {
        server.record(format!("{name}.{period}_memory_mb"), memory);
        server.record(format!("{name}.{period}_disk_mb"), disk);
    }
    Ok(())
}
