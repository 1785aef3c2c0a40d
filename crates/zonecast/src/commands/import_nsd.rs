//! `zonecast import-nsd`: NSD's config as ours.

use std::path::PathBuf;

use diagnostic::Diagnostics;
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

/// The line of a mistyped `secret:` is quoted like any other.
fn without_secrets(diagnostics: impl Into<Diagnostics>) -> Diagnostics {
    let all: Diagnostics = diagnostics.into();
    Diagnostics { shown: all.shown.into_iter().map(config::without_secrets).collect(), ..all }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let import::Imported { toml, diagnostics, zones } =
        report.require(import::nsd(&args.config).map_err(without_secrets))?;
    report.add(without_secrets(diagnostics));
    report.finish(true, Summary { zones }, |out| out.write_all(toml.as_bytes()))
}
