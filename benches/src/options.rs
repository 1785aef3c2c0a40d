//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, value_parser};

use crate::rows::ROWS;
use crate::server::Subject;

/// Measures zonecast beside the peers on PATH, and prints the table of marks. Needs root.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p zonecast-benches --")]
pub(crate) struct Options {
    /// The rows to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| PossibleValue::new(row.name).help(row.about))))]
    pub(crate) rows: Vec<String>,

    /// The peers that take part [default: those on PATH]
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    pub(crate) peers: Option<Vec<Subject>>,

    /// Turns for each comparison of rates, after which the slower peers drop out
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub(crate) turns: u16,

    /// Turns for each start, restart and signing run
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(crate) starts: u16,

    /// Shrinks zones, query lists and durations for a quick trial, such as 0.01
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    pub(crate) scale: f64,

    /// Seconds after which a server that has not finished a step is given up
    #[arg(long, default_value_t = 300)]
    pub(crate) patience: u64,

    /// The binary to measure [default: a fresh release build]
    #[arg(long, value_name = "FILE")]
    pub(crate) zonecast: Option<PathBuf>,

    /// A second zonecast binary, which takes turns with the first. The report compares all their figures
    #[arg(long, value_name = "FILE")]
    pub(crate) baseline: Option<PathBuf>,

    /// Keeps the workloads between runs, and holds the servers' folders
    #[arg(long, value_name = "DIR", default_value = "target/bench-cache")]
    pub(crate) cache: PathBuf,

    /// Gets results.json, marks.md and the plots
    #[arg(long, value_name = "DIR", default_value = "target/bench-results")]
    pub(crate) out: PathBuf,

    /// Adds to the results that are there, replacing the figures that are measured again
    #[arg(long)]
    pub(crate) append: bool,

    /// Only prints and plots the results that are there
    #[arg(long)]
    pub(crate) report: bool,

    /// Only generates and signs the workloads
    #[arg(long)]
    pub(crate) prepare: bool,

    /// Only steps up the load on a server of your own, which already serves root500
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub(crate) target: Option<SocketAddr>,

    /// Runs as the socket floor.
    #[arg(long, hide = true)]
    pub(crate) floor: Option<SocketAddr>,
    #[arg(long, hide = true)]
    pub(crate) floor_size: Option<usize>,
    /// Makes that the AF_XDP floor, on this interface.
    #[arg(long, hide = true)]
    pub(crate) floor_interface: Option<String>,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=1.0).contains(scale))
        .ok_or("give a number from 0.001 to 1")
}
