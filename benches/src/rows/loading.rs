//! From zone text to answers: time, memory, restarts, and what `zonecast size` foretold.

use std::time::Instant;
use std::{fs, slice};

use anyhow::{Result, ensure};
use testkit::Setup;

use crate::lab::Lab;
use crate::server::{Contender, Server, number};
use crate::usage::{self, Finished, MEGABYTE, run_to_end};
use crate::workload::{NL, NL_TENTH, TLD, Workload};

/// Starts each contender from text, one after another, and leaves them running and idle.
pub(super) fn load_all<'a>(
    lab: &'a Lab,
    workload: &Workload,
    contenders: impl Iterator<Item = Contender> + Clone,
) -> Result<Vec<Server<'a>>> {
    let apexes = workload.apexes();
    let load = |who: Contender| {
        let mut setup = who.primary(lab, workload);
        if who == Contender::Zonecast && workload.is_hosting() {
            setup = open_to_additions(setup);
        }
        let server = Server::launch(lab, who, lab.scratch(), &setup);
        server
            .record(format!("{}.first_answer_s", workload.name), server.seconds_to_serve(&apexes)?);
        server.wait_until_idle()?;
        if who == Contender::Zonecast {
            server.record(
                format!("{}.load_peak_mb", workload.name),
                usage::peak_megabytes(server.process.pid()),
            );
        }
        Ok(server)
    };
    usage::warm(&workload.source())?;
    let mut servers = Vec::new();
    for _ in 0..lab.options.starts {
        servers.clear();
        servers.extend(contenders.clone().filter_map(|who| lab.attempt(who, || load(who))));
    }
    Ok(servers)
}

/// Gives zonecast a pattern for `ctl addzone`.
pub(super) fn open_to_additions(setup: Setup) -> Setup {
    Setup { sections: "[pattern.added]\nfile = 'added/%s.zone'\n".into(), ..setup }
}

pub(super) fn record_memory(server: &Server, workload: &Workload) {
    server.record(format!("{}.memory_mb", workload.name), server.memory_megabytes());
}

/// Restarts zonecast on its state folder, and BIND on its `raw` format. NSD and Knot have nothing
/// quicker than text, so their restart is their first start.
pub(super) fn restart(server: Server, workload: &Workload) -> Result<()> {
    let lab = server.lab;
    let figure = format!("{}.restart_s", workload.name);
    let mut server = match server.who {
        Contender::Zonecast => server,
        Contender::Bind => {
            drop(server);
            let raw = workload.bind_raw(lab)?;
            usage::warm(&raw)?;
            let zone_lines = "masterfile-format raw;".into();
            let setup =
                Setup { zones: vec![(TLD.into(), raw)], zone_lines, ..Contender::Bind.setup(lab) };
            for _ in 0..lab.options.starts {
                let bind = Server::launch(lab, Contender::Bind, lab.scratch(), &setup);
                bind.record(&figure, bind.seconds_to_serve(&workload.apexes())?);
            }
            return Ok(());
        }
        who => {
            let from_text = lab.results().median(&format!("{}.first_answer_s", workload.name), who);
            from_text.into_iter().for_each(|seconds| server.record(&figure, seconds));
            return Ok(());
        }
    };
    for _ in 0..lab.turns() {
        if server.process.is_running() {
            server.stop()?;
        }
        server = server.relaunch();
        server.record(&figure, server.seconds_to_serve(slice::from_ref(&TLD.into()))?);
    }
    Ok(())
}

/// Holds `zonecast size` to a real compile, and to this server through a full reload.
pub(super) fn check_estimate(server: &Server, workload: &Workload) -> Result<()> {
    if server.who != Contender::Zonecast {
        return Ok(());
    }
    let (lab, name) = (server.lab, workload.name);
    let compiled = compile(lab, workload)?;
    reload_with_every_record_changed(server, workload)?;
    let peak = compiled.peak_megabytes.max(usage::peak_megabytes(server.process.pid()));
    server.record(format!("{name}.peak_mb"), peak);

    let size = run_to_end(
        lab.zonecast(&server.scratch, &["size", "--json"]).arg(workload.source()),
        lab.patience(),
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

/// The most that a reload can ask: a new serial, and another TTL wherever it was an hour.
fn reload_with_every_record_changed(server: &Server, workload: &Workload) -> Result<()> {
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
    let started = Instant::now();
    server.ctl(&["reconfig"]);
    server.record(format!("{}.full_reload_s", workload.name), started.elapsed().as_secs_f64());
    let serial = server.client().ask(&workload.apexes()[0], "SOA").serial();
    ensure!(serial == Some(2), "the edited zones are not served");
    server.wait_until_idle()
}

pub(super) fn growth(lab: &Lab) -> Result<()> {
    let workloads = [Workload::open(lab, NL_TENTH)?, Workload::open(lab, NL)?];
    workloads.iter().try_for_each(|workload| usage::warm(&workload.source()))?;
    for _ in 0..lab.turns().min(3) {
        workloads.iter().try_for_each(|workload| compile(lab, workload).map(drop))?;
    }
    Ok(())
}

fn compile(lab: &Lab, workload: &Workload) -> Result<Finished> {
    let scratch = lab.scratch();
    let compile = run_to_end(
        lab.zonecast(&scratch, &["compile", "-o", "out.zdb"]).arg(workload.source()),
        lab.patience(),
    )?;
    let bytes = fs::metadata(scratch.join("out.zdb"))?.len() as f64;
    let record = |figure, value| {
        lab.record(format!("{}.{figure}", workload.name), Contender::Zonecast, value)
    };
    record("compile_s", compile.seconds);
    record("compile_peak_mb", compile.peak_megabytes);
    record("image_mb", bytes / MEGABYTE);
    record("image_each_bytes", bytes / workload.labels.len() as f64);
    Ok(compile)
}
