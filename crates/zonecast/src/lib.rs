//! The command line: one file for each subcommand, and what they share.

mod commands;
mod long_work;
mod name_arguments;
mod offline_server;
mod output_file;
mod report;
mod sources;
pub mod terminal;
mod zone_keys;

use clap::{CommandFactory, FromArgMatches, Parser};

/// An authoritative DNS server that answers from compiled, memory-mapped zones
#[derive(Parser)]
#[command(name = "zonecast", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXIT_STATUS: &str = "Exit status: 0 done, 1 the work failed or the input is wrong, \
    2 wrong usage, 3 no daemon runs (ctl).";

/// The definition of the command line, for parsing arguments without acting on them.
pub fn command_line() -> clap::Command {
    name_arguments::with_international_names(Cli::command())
}

/// Does what the process's arguments ask for.
pub fn run() -> anyhow::Result<()> {
    Cli::from_arg_matches(&command_line().try_get_matches()?)?.command.run()
}
