//! nl under a cap on memory that its old and its new image do not fit in together.

use std::fs::File;
use std::mem::replace;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};
use testkit::{Setup, free_port};
use wire::Rtype;

use super::transfers;
use super::{cost, loading};
use crate::cgroup::Cgroup;
use crate::harness::Harness;
use crate::load;
use crate::queries::Queries;
use crate::replay_primary::ReplayPrimary;
use crate::server::Subject::Zonecast;
use crate::server::{Server, zonecast_config};
use crate::workload::{NL, TLD, Workload};

const CAP: u64 = 1 << 30;
const MERGES: f64 = 2.0;
/// Changes come as fast as they are served. During a merge they have the `stream` row's 1,000
/// records a second.
const NAMES_A_CHANGE: usize = 4000;
const NAMES_IN_MERGE: usize = 100;
const PACE_IN_MERGE: Duration = Duration::from_millis(200);
/// A NOTIFY is lost with the queries around it.
const NOTIFY_AGAIN: Duration = Duration::from_secs(1);

pub(super) fn reload(harness: &Harness) -> Result<()> {
    let (workload, cap) = (Workload::open(harness, NL)?, Cgroup::new(CAP)?);
    let queries = Queries::hits(harness, &workload);
    uncache(&workload.source())?;
    let server = start(harness, &cap, &Zonecast.primary(harness, &workload))?;
    loading::change_every_record(&server, &workload)?;
    uncache(&server.scratch.join("edited"))?;
    under_load(&server, &queries, "capped-reload", || {
        loading::reconfigure(&server, &workload).map(drop)
    })
}

pub(super) fn merges(harness: &Harness) -> Result<()> {
    let (workload, cap) = (Workload::open(harness, NL)?, Cgroup::new(CAP)?);
    let (queries, recording) =
        (Queries::hits(harness, &workload), transfers::record(harness, &workload)?);
    let primary = ReplayPrimary::start(&recording, Rtype::NS, free_port())?;
    let server = start(harness, &cap, &Zonecast.secondary(harness, TLD, primary.port))?;
    let (mut labels, mut serial) = (workload.labels.iter().cycle(), 1);
    under_load(&server, &queries, "capped-merges", || {
        let (mut merges, mut is_merging) = (0.0, false);
        while merges < MERGES {
            primary.change(labels.by_ref().take(if is_merging {
                NAMES_IN_MERGE
            } else {
                NAMES_A_CHANGE
            }))?;
            serial += 1;
            let mut notified = None::<Instant>;
            server.wait("a change", || {
                if notified.is_none_or(|at| at.elapsed() > NOTIFY_AGAIN) {
                    notified = primary.notify(&server).map(|()| Some(Instant::now()))?;
                }
                Ok(server.client().serial(TLD) == Some(serial))
            })?;
            sleep(if is_merging { PACE_IN_MERGE } else { Duration::ZERO });
            let ended = server.counter("merges")?;
            is_merging =
                replace(&mut merges, ended) == ended && (is_merging || server.is_merging());
        }
        // The new image may still be read in.
        sleep(Duration::from_secs(3));
        Ok(())
    })
}

fn start<'a>(harness: &'a Harness, cap: &Cgroup, setup: &Setup) -> Result<Server<'a>> {
    let scratch = harness.scratch();
    scratch.write("zonecast.toml", zonecast_config(setup));
    let serve =
        cap.confine(&harness.zonecast(Zonecast, &scratch, &["serve", "--config", "zonecast.toml"]));
    let server = Server::spawn(harness, Zonecast, scratch, setup.port, serve);
    server.seconds_to_serve(&[TLD.into()])?;
    server.wait_until_idle()?;
    Ok(server)
}

/// A page counts against the group that first reads it.
fn uncache(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    file.sync_all()?;
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

/// Offers half of the server's capacity, as the rows with a reload and with merges do uncapped.
fn under_load(
    server: &Server,
    queries: &Queries,
    name: &str,
    work: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    let rate = cost::capacity(server, queries)? / 2.0;
    server.unpin();
    let (mut stats, ()) = load::during(server, queries, rate, work)?;
    ensure!(stats.duration < server.harness.timeout(), "the load ended before the work");
    server.record(format!("{name}.lost_queries"), stats.lost() as f64);
    server.record(format!("{name}.offered_per_s"), stats.per_second(stats.sent));
    server.record(format!("{name}.duration_s"), stats.duration.as_secs_f64());
    server.record(format!("{name}.p99_us"), stats.latency(0.99));
    Ok(())
}
