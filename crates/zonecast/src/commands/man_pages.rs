//! `zonecast man-pages`: a manual page for each command, from the definition of the command line.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_mangen::Man;

use crate::Cli;
use crate::output_file::{Kind, OutputFile};
use crate::sources::FilesRead;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write the pages, such as /usr/local/share/man/man1
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: Args) -> anyhow::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(&folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    write_pages(&command, &folder)
}

fn write_pages(command: &Command, folder: &Path) -> anyhow::Result<()> {
    let page = Man::new(command.clone());
    let path = folder.join(page.get_filename());
    OutputFile::claim(&path, Kind::ManPage, &FilesRead::default())?
        .replace(|file| page.render(file))
        .with_context(|| format!("cannot write {}", path.display()))?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, folder))
}
