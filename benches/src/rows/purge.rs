//! What zones still cost once they have been removed and purged.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use super::reloads::EditedFiles;
use crate::harness::Harness;
use crate::server::{Server, Subject};
use crate::usage::{self, MEGABYTE};
use crate::workload::{HOSTING, Workload};

/// Longer than the pause between two looks at whether a checkpoint is due.
const QUIET: Duration = Duration::from_secs(3);

pub(super) fn run(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    let files = EditedFiles::new(harness, &workload);
    files.write(1)?;
    let mut setup = files.setup(harness, Subject::Zonecast);
    setup.server_lines += "keep-removed = '1s'\n";
    let server = Server::start(harness, Subject::Zonecast, harness.scratch(), &setup)?;

    let removed = setup.zones.split_off(2);
    removed.iter().try_for_each(|(_, file)| fs::remove_file(file))?;
    server.ctl(&["reload", "--no-wait"]);
    server.wait_until_idle_for(QUIET)?;
    server.ctl(&["approve"]);
    server.wait("the purge", || {
        server.wait_until_idle_for(QUIET)?;
        Ok(!server.ctl(&["zonestatus", "--removed"]).stdout.contains("vanished"))
    })?;
    server.wait_until_idle_for(QUIET)?;
    server.stop()?;

    // A restart leaves out the heap that the allocator has kept.
    let measure = |server: &Server| -> Result<[f64; 2]> {
        server.seconds_to_serve(&[setup.zones[0].0.clone()])?;
        server.wait_until_idle_for(QUIET)?;
        let used =
            [usage::disk_megabytes(&server.scratch.join("state")), server.memory_megabytes()];
        server.stop().map(|_| used)
    };
    let server = server.relaunch();
    let after = measure(&server)?;
    let fresh = measure(&Server::launch(harness, Subject::Zonecast, harness.scratch(), &setup))?;
    for (at, figure) in ["purge.disk_bytes", "purge.memory_bytes"].into_iter().enumerate() {
        server.record(figure, (after[at] - fresh[at]) * MEGABYTE / removed.len() as f64);
    }
    Ok(())
}
