//! Large reloads: of many files, beside updates to another zone, and of a zone that has updates.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use testkit::{Scratch, Setup};

use super::latency::write_changed_zone;
use super::updates::{SMALL_ZONE, Updater, allow_update, start_beside_small_zone};
use crate::harness::Harness;
use crate::load::SetOnDrop;
use crate::results::median;
use crate::server::{Server, Subject, number};
use crate::usage::{self, MEGABYTE, run_to_end};
use crate::workload::{HOSTING, SE, TLD, TLD1M, Workload, hosted_zone};

/// The pause between updates to the small zone. A stall can hide in it, so it is well under the mark.
const UPDATE_PAUSE: Duration = Duration::from_millis(2);

const UPDATES_BEFORE_RELOAD: usize = 3;

pub(super) fn many_files(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    let (files, apexes) = (EditedFiles::new(harness, &workload), workload.apexes());
    for _ in 0..harness.options.starts {
        files.write(1)?;
        let load = |subject: Subject| {
            let setup = files.setup(harness, subject);
            let server = Server::launch(harness, subject, harness.scratch(), &setup);
            server.record("reload-many.first_load_s", server.seconds_to_serve(&apexes)?);
            server.wait_until_idle()?;
            Ok(server)
        };
        let servers: Vec<_> = harness
            .zonecasts()
            .filter_map(|subject| harness.attempt(subject, || load(subject)))
            .collect();
        files.write(2)?;
        rustix::fs::sync();
        for server in servers {
            harness.attempt(server.subject, || {
                server.record("reload-many.reload_s", seconds_to_reload(&server));
                files.check_served(&server, 2)?;
                server.record("reload-many.peak_mb", usage::peak_megabytes(server.process.pid()));
                Ok(())
            });
        }
    }
    Ok(())
}

/// A hosting workload's files in a folder of their own, where they may be rewritten.
pub(super) struct EditedFiles<'a> {
    labels: &'a [String],
    zones: Vec<(String, PathBuf)>,
    _folder: Scratch,
}

impl<'a> EditedFiles<'a> {
    pub(super) fn new(harness: &Harness, workload: &'a Workload) -> Self {
        let folder = harness.scratch();
        let with_file = |apex: String| (apex.clone(), folder.join(format!("{apex}.zone")));
        let zones = workload.apexes().into_iter().map(with_file).collect();
        Self { labels: &workload.labels, zones, _folder: folder }
    }

    /// Gives every file this serial, and addresses that end in it.
    pub(super) fn write(&self, serial: u8) -> Result<()> {
        for (label, (_, file)) in self.labels.iter().zip(&self.zones) {
            fs::write(file, hosted_zone(label, serial.into(), serial))?;
        }
        Ok(())
    }

    pub(super) fn setup(&self, harness: &Harness, subject: Subject) -> Setup {
        Setup { zones: self.zones.clone(), ..subject.setup(harness) }
    }

    /// Changes one line of one zone, and gives its apex.
    pub(super) fn edit_one(&self, index: usize) -> Result<&str> {
        let (apex, file) = &self.zones[index];
        fs::write(
            file,
            hosted_zone(&self.labels[index], 1, 1).replace("198.51.100.1", "198.51.100.2"),
        )?;
        Ok(apex)
    }

    /// Asks for one zone in a hundred.
    pub(super) fn check_served(&self, server: &Server, serial: u32) -> Result<()> {
        for (apex, _) in self.zones.iter().step_by(100) {
            ensure!(
                server.client().serial(apex) == Some(serial),
                "the edited {apex} is not served"
            );
        }
        Ok(())
    }
}

pub(super) fn updates_meanwhile(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    for _ in 0..harness.options.starts {
        harness.for_each_zonecast(|subject| update_during_reload(harness, subject, &workload))?;
    }
    Ok(())
}

fn update_during_reload(harness: &Harness, subject: Subject, workload: &Workload) -> Result<()> {
    let scratch = harness.scratch();
    fs::copy(workload.source(), scratch.join("tld.zone"))?;
    let server = start_beside_small_zone(harness, subject, scratch, "tld.zone".into(), "")?;
    write_changed_zone(workload, 2, &server.scratch.join("tld.zone"))?;
    rustix::fs::sync();
    let mut updater = Updater::connect(&server)?;
    server.record("update-in-reload.at_rest_ms", updater.median_milliseconds(SMALL_ZONE)?);

    let (done, mut times) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| -> Result<()> {
        scope.spawn(|| {
            let _done = SetOnDrop(&done);
            server.record("update-in-reload.reload_s", seconds_to_reload(&server));
            // What follows the switch, such as a merge and a checkpoint, can hold up an update too.
            thread::sleep(harness.seconds(4.0));
        });
        while !done.load(Ordering::Relaxed) {
            times.push(updater.add_record(SMALL_ZONE)?);
            thread::sleep(UPDATE_PAUSE);
        }
        Ok(())
    })?;
    ensure!(server.client().serial(TLD) == Some(2), "the edited zone is not served");
    server.record("update-in-reload.median_ms", median(&times));
    server.record("update-in-reload.slowest_ms", times.into_iter().fold(0.0, f64::max));
    updater.check_served(SMALL_ZONE)
}

pub(super) fn after_updates(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, SE)?;
    let text = fs::read_to_string(workload.source())?;
    let edited = text.replacen(" 1 3600 ", " 2 3600 ", 1).replace(" 3600 IN ", " 3601 IN ");
    let measure = |subject, name: &str, updates: usize| {
        let scratch = harness.scratch();
        let file = scratch.write("tld.zone", &text);
        let server = start_beside_small_zone(harness, subject, scratch, file, &allow_update())?;
        let mut updater = Updater::connect(&server)?;
        (0..updates).try_for_each(|_| updater.add_record(TLD).map(drop))?;
        server.wait_until_idle()?;
        server.scratch.write("tld.zone", &edited);
        rustix::fs::sync();

        let pid = server.process.pid();
        let before = usage::process_cpu_seconds(pid)?;
        server.record(format!("{name}.reload_s"), seconds_to_reload(&server));
        server.wait_until_idle()?;
        server.record(format!("{name}.cpu_s"), usage::process_cpu_seconds(pid)? - before);
        server.record(format!("{name}.peak_mb"), usage::peak_megabytes(pid));
        let delegation = server.client().ask(&format!("{}.{TLD}", workload.labels[0]), "NS");
        let ttl = delegation.message.authorities.first().map(|record| record.ttl);
        ensure!(ttl == Some(3601), "the edited zone is not served");
        if updates > 0 {
            updater.check_served(TLD)?;
            let mut size = harness.zonecast(
                subject,
                &server.scratch,
                &["size", "--json", "--config", "zonecast.toml"],
            );
            let estimate = serde_json::from_str(&run_to_end(&mut size, harness.timeout())?.stdout)?;
            server.record(
                format!("{name}.estimated_peak_mb"),
                number(&estimate, "peak_bytes")? / MEGABYTE,
            );
        }
        Ok(())
    };
    for _ in 0..harness.options.starts {
        harness.for_each_zonecast(|subject| measure(subject, "reload-plain", 0))?;
        harness.for_each_zonecast(|subject| {
            measure(subject, "reload-updated", UPDATES_BEFORE_RELOAD)
        })?;
    }
    Ok(())
}

/// As its user sees it: from the start of `zonecast ctl reload` to its end.
pub(super) fn seconds_to_reload(server: &Server) -> f64 {
    let start = Instant::now();
    server.ctl(&["reload"]);
    start.elapsed().as_secs_f64()
}
