//! Runs many seeds of the simulation, or replays one with its log.

use std::process::ExitCode;

use clap::Parser;
use simulation::{PlantedFault, Scenario};

/// More would only repeat the same few causes.
const MAX_SHOWN: usize = 30;

#[derive(Parser)]
struct Arguments {
    #[arg(value_enum, default_value_t)]
    scenario: Scenario,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Run this seed alone, and print each step and each server's log.
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "first"])]
    replay: Option<u64>,
    /// Put in a bug, to see it caught.
    #[arg(long)]
    plant: Option<PlantedFault>,
}

fn main() -> ExitCode {
    let Arguments { scenario, mut seeds, mut first, replay, plant } = Arguments::parse();
    if let Some(seed) = replay {
        tracing_subscriber::fmt().without_time().with_target(false).init();
        (first, seeds) = (seed, 1);
    }
    let (summary, violations) =
        simulation::run(scenario, first..first.saturating_add(seeds), plant);
    for (what, count) in summary.counts.iter().filter(|_| replay.is_none()) {
        println!("{count:>10}  {what}");
    }
    violations.iter().take(MAX_SHOWN).for_each(|violation| println!("{violation}"));
    println!("{} of {seeds} seeds failed", violations.len());
    if violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
