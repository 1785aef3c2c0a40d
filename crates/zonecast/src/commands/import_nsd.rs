//! `zonecast import-nsd`: NSD's config as ours.

use std::path::PathBuf;

use serde::Serialize;

use crate::report::Report;
use crate::terminal::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// NSD's main config. Its includes and its zone list are read too
    #[arg(value_name = "NSD.CONF")]
    config: PathBuf,
    #[command(flatten)]
    format: Format,
}

/// Without the TOML, since that holds the keys' secrets.
#[derive(Serialize)]
struct Summary {
    zones: usize,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let import::Imported { toml, diagnostics, zones } =
        report.require(import::nsd(&args.config))?;
    report.add(diagnostics);
    report.finish(true, Summary { zones }, |out| out.write_all(toml.as_bytes()))
}
