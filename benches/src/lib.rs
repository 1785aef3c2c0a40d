//! Measures zonecast beside its peers.
//!
//! A *row* starts servers and records *figures*. The *marks* are ratios between figures.

mod feeder;
mod lab;
mod load;
mod marks;
mod options;
mod plots;
mod probe;
mod queries;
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

use crate::lab::Lab;
use crate::options::Options;
use crate::rows::Row;

pub fn run() -> Result<()> {
    let options = Options::parse();
    if let (Some(address), Some(size)) = (options.floor, options.floor_size) {
        return load::floor::reflect(address, size);
    }
    // Cargo starts a benchmark in its package's folder, but people give paths from the top one.
    env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    fs::create_dir_all(&options.out)?;

    let lab = Lab::new(options)?;
    if lab.options.prepare {
        return workload::prepare(&lab);
    }
    if let Some(target) = lab.options.target {
        rows::ramp::remote(&lab, target)?;
    } else if !lab.options.report {
        for row in rows::chosen(&lab.options.rows) {
            run_row(&lab, row)?;
        }
    }
    lab.save()?;
    let results = lab.results();
    let table = table::render(&results);
    fs::write(lab.options.out.join("marks.md"), &table)?;
    plots::draw(&results, &lab.options.out)?;
    print!("{table}");
    ensure!(!lab.has_failed(), "some measurements failed");
    Ok(())
}

/// Each row has a thread, and with it a network namespace, of its own.
fn run_row(lab: &Lab, row: &Row) -> Result<()> {
    eprintln!("== {}", row.name);
    let start = Instant::now();
    lab.begin(row.name);
    thread::scope(|scope| {
        scope.spawn(|| {
            lab.attempt("the row", || {
                testkit::isolate();
                (row.run)(lab)
            })
        });
    });
    eprintln!("== {} took {:.0} s", row.name, start.elapsed().as_secs_f64());
    lab.results().row_seconds.insert(row.name.into(), start.elapsed().as_secs_f64());
    lab.save()
}
