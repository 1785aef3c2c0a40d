//! Measures zonecast beside its peers.
//!
//! A *row* starts servers and records *figures*. The *marks* are ratios between figures.

mod baseline;
mod callgrind;
mod cgroup;
mod harness;
mod load;
mod marks;
mod options;
mod plots;
mod probe;
mod queries;
mod registry;
mod replay_primary;
mod results;
mod rows;
mod server;
mod table;
mod usage;
mod workload;

use std::path::Path;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::Parser;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::harness::Harness;
use crate::options::Options;
use crate::rows::Row;

pub fn run() -> Result<()> {
    let options = Options::parse();
    if let (Some(address), Some(size)) = (options.floor, options.floor_size) {
        return match &options.floor_interface {
            Some(interface) => load::floor::reflect_frames(interface, address, size),
            None => load::floor::reflect(address, size),
        };
    }
    // Cargo starts a benchmark in its package's folder, but people give paths from the top one.
    env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    fs::create_dir_all(&options.out)?;

    let harness = Harness::new(options)?;
    if harness.options.prepare {
        return workload::prepare(&harness);
    }
    if let Some(target) = harness.options.target {
        rows::ramp::remote(&harness, target)?;
    } else if !harness.options.report {
        for row in rows::chosen(&harness.options.rows) {
            run_row(&harness, row)?;
        }
    }
    harness.save()?;
    let results = harness.results();
    let table = table::render(&results);
    fs::write(harness.options.out.join("marks.md"), &table)?;
    plots::draw(&results, &harness.options.out)?;
    print!("{table}");
    ensure!(!harness.has_failed(), "some measurements failed");
    Ok(())
}

/// Each row has a thread, and with it a network namespace, of its own.
fn run_row(harness: &Harness, row: &Row) -> Result<()> {
    eprintln!("== {}", row.name);
    let start = Instant::now();
    harness.begin(row.name);
    thread::scope(|scope| {
        scope.spawn(|| {
            harness.attempt("the row", || {
                testkit::isolate();
                (row.run)(harness)
            })
        });
    });
    eprintln!("== {} took {:.0} s", row.name, start.elapsed().as_secs_f64());
    harness.results().row_seconds.insert(row.name.into(), start.elapsed().as_secs_f64());
    harness.save()
}
