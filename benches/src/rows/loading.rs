//! From zone text to answers: time, memory, restarts, and what `zonecast size` estimated.

use std::time::Instant;
use std::{fs, slice};

use anyhow::{Result, ensure};
use testkit::Setup;

use crate::harness::Harness;
use crate::server::{Server, Subject, number};
use crate::usage::{self, Finished, MEGABYTE, run_to_end};
use crate::workload::{NL, NL_TENTH, TLD, Workload};

/// Starts each subject from text, one after another, and leaves them running and idle.
pub(super) fn load_all<'a>(
    harness: &'a Harness,
    workload: &Workload,
    subjects: impl Iterator<Item = Subject> + Clone,
) -> Result<Vec<Server<'a>>> {
    let apexes = workload.apexes();
    let load = |subject: Subject| {
        let mut setup = subject.primary(harness, workload);
        if subject.is_zonecast() && workload.is_hosting() {
            setup = with_addzone_pattern(setup);
        }
        let server = Server::launch(harness, subject, harness.scratch(), &setup);
        server
            .record(format!("{}.first_answer_s", workload.name), server.seconds_to_serve(&apexes)?);
        server.wait_until_idle()?;
        if subject.is_zonecast() {
            server.record(
                format!("{}.load_peak_mb", workload.name),
                usage::peak_megabytes(server.process.pid()),
            );
        }
        Ok(server)
    };
    usage::fill_page_cache(&workload.source())?;
    let mut servers = Vec::new();
    for _ in 0..harness.options.starts {
        servers.clear();
        servers.extend(
            subjects.clone().filter_map(|subject| harness.attempt(subject, || load(subject))),
        );
    }
    Ok(servers)
}

/// Gives zonecast a pattern for `ctl addzone`.
pub(super) fn with_addzone_pattern(setup: Setup) -> Setup {
    Setup { sections: "[pattern.added]\nfile = 'added/%s.zone'\n".into(), ..setup }
}

pub(super) fn record_memory(server: &Server, workload: &Workload) {
    server.record(format!("{}.memory_mb", workload.name), server.memory_megabytes());
}

/// Restarts zonecast on its state folder, and BIND on its `raw` format. NSD and Knot have nothing
/// quicker than text, so their restart is their first start.
pub(super) fn restart(server: Server, workload: &Workload) -> Result<()> {
    let harness = server.harness;
    let figure = format!("{}.restart_s", workload.name);
    let mut server = match server.subject {
        Subject::Zonecast | Subject::Baseline => server,
        Subject::Bind => {
            drop(server);
            let raw = workload.bind_raw(harness)?;
            usage::fill_page_cache(&raw)?;
            let zone_lines = "masterfile-format raw;".into();
            let setup = Setup {
                zones: vec![(TLD.into(), raw)],
                zone_lines,
                ..Subject::Bind.setup(harness)
            };
            for _ in 0..harness.options.starts {
                let bind = Server::launch(harness, Subject::Bind, harness.scratch(), &setup);
                bind.record(&figure, bind.seconds_to_serve(&workload.apexes())?);
            }
            return Ok(());
        }
        subject => {
            let from_text =
                harness.results().median(&format!("{}.first_answer_s", workload.name), subject);
            from_text.into_iter().for_each(|seconds| server.record(&figure, seconds));
            return Ok(());
        }
    };
    for _ in 0..harness.turns() {
        if server.process.is_running() {
            server.stop()?;
        }
        server = server.relaunch();
        server.record(&figure, server.seconds_to_serve(slice::from_ref(&TLD.into()))?);
    }
    Ok(())
}

/// Compares `zonecast size` with a real compile, and with this server through a full reload.
pub(super) fn check_estimate(server: &Server, workload: &Workload) -> Result<()> {
    if !server.subject.is_zonecast() {
        return Ok(());
    }
    let (harness, name) = (server.harness, workload.name);
    let compiled = compile(harness, server.subject, workload)?;
    reload_with_every_record_changed(server, workload)?;
    let peak = compiled.peak_megabytes.max(usage::peak_megabytes(server.process.pid()));
    server.record(format!("{name}.peak_mb"), peak);

    let size = run_to_end(
        harness
            .zonecast(server.subject, &server.scratch, &["size", "--json"])
            .arg(workload.source()),
        harness.timeout(),
    )?;
    server.record(format!("{name}.size_peak_mb"), size.peak_megabytes);
    let estimate = serde_json::from_str(&size.stdout)?;
    for (field, figure) in
        [("image_bytes", "image"), ("serving_bytes", "memory"), ("peak_bytes", "peak")]
    {
        server
            .record(format!("{name}.estimated_{figure}_mb"), number(&estimate, field)? / MEGABYTE);
    }
    Ok(())
}

/// The costliest reload: a new serial, and another TTL wherever it was an hour.
fn reload_with_every_record_changed(server: &Server, workload: &Workload) -> Result<()> {
    change_every_record(server, workload)?;
    let seconds = reconfigure(server, workload)?;
    server.record(format!("{}.full_reload_s", workload.name), seconds);
    server.wait_until_idle()
}

/// Points the config at an edited copy of the zones.
pub(super) fn change_every_record(server: &Server, workload: &Workload) -> Result<()> {
    let (source, edited) = (workload.source(), server.scratch.join("edited"));
    if workload.is_hosting() {
        fs::create_dir(&edited)?;
    }
    for (_, file) in workload.zones() {
        let text = fs::read_to_string(&file)?.replacen(" 1 3600 ", " 2 3600 ", 1);
        let copy = file.file_name().filter(|_| workload.is_hosting()).map(|name| edited.join(name));
        let text = text.replace("$TTL 3600", "$TTL 3601").replace("\t3600\t", "\t3601\t");
        fs::write(copy.as_ref().unwrap_or(&edited), text)?;
    }
    let config = fs::read_to_string(server.scratch.join("zonecast.toml"))?;
    server.scratch.write("zonecast.toml", config.replace(&*source.to_string_lossy(), "edited"));
    Ok(())
}

/// Serves that copy, and gives the seconds that it took.
pub(super) fn reconfigure(server: &Server, workload: &Workload) -> Result<f64> {
    let started = Instant::now();
    server.ctl(&["reconfig"]);
    let seconds = started.elapsed().as_secs_f64();
    let serial = server.client().ask(&workload.apexes()[0], "SOA").serial();
    ensure!(serial == Some(2), "the edited zones are not served");
    Ok(seconds)
}

pub(super) fn growth(harness: &Harness) -> Result<()> {
    let workloads = [Workload::open(harness, NL_TENTH)?, Workload::open(harness, NL)?];
    workloads.iter().try_for_each(|workload| usage::fill_page_cache(&workload.source()))?;
    for _ in 0..harness.turns().min(3) {
        for workload in &workloads {
            harness.for_each_zonecast(|subject| compile(harness, subject, workload).map(drop))?;
        }
    }
    Ok(())
}

fn compile(harness: &Harness, subject: Subject, workload: &Workload) -> Result<Finished> {
    let scratch = harness.scratch();
    let compile = run_to_end(
        harness.zonecast(subject, &scratch, &["compile", "-o", "out.zdb"]).arg(workload.source()),
        harness.timeout(),
    )?;
    let bytes = fs::metadata(scratch.join("out.zdb"))?.len() as f64;
    let record =
        |figure, value| harness.record(format!("{}.{figure}", workload.name), subject, value);
    record("compile_s", compile.seconds);
    record("compile_peak_mb", compile.peak_megabytes);
    record("image_mb", bytes / MEGABYTE);
    record("image_each_bytes", bytes / workload.labels.len() as f64);
    Ok(compile)
}
