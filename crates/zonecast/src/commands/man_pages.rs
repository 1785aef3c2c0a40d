//! `zonecast man-pages`: a manual page for each command, from the definition of the command line.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write the pages, such as /usr/local/share/man/man1
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: Args) -> anyhow::Result<()> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
        .with_context(|| format!("cannot write manual pages into {}", folder.display()))
}
