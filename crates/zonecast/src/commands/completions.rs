//! `zonecast completions`: a shell's completion script, from the definition of the command line.

use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use crate::{Cli, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut command = Cli::command().bin_name("zonecast");
    command.build();
    // Some generators panic on a closed pipe.
    let mut script = Vec::new();
    args.shell.try_generate(&command, &mut script)?;
    terminal::print(|out| out.write_all(&script))
}
