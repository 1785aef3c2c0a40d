//! `zonecast import-nsd`, `import-bind` and `import-knot`: another server's config as ours.

use std::path::{Path, PathBuf};

use config::Config;
use diagnostic::{Diagnostic, Diagnostics};
use import::{Imported, Step};
use serde::Serialize;

use crate::report::Report;
use crate::terminal::Format;

#[derive(clap::Args)]
pub(crate) struct NsdArgs {
    /// NSD's main config. Its includes and its zone list are read too
    #[arg(value_name = "NSD.CONF")]
    config: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct BindArgs {
    /// BIND's main config. Its includes are read too
    #[arg(value_name = "NAMED.CONF")]
    config: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct KnotArgs {
    /// Knot's main config. Its includes are read too
    #[arg(value_name = "KNOT.CONF")]
    config: PathBuf,
    #[command(flatten)]
    format: Format,
}

/// Without the TOML, since that holds the keys' secrets.
#[derive(Serialize)]
struct Summary {
    zones: usize,
    steps: Vec<Step>,
}

pub(crate) fn nsd(args: NsdArgs) -> anyhow::Result<()> {
    print(import::nsd(&args.config), args.format)
}

pub(crate) fn bind(args: BindArgs) -> anyhow::Result<()> {
    print(import::bind(&args.config).map(with_needed_edits), args.format)
}

pub(crate) fn knot(args: KnotArgs) -> anyhow::Result<()> {
    print(import::knot(&args.config).map(with_needed_edits), args.format)
}

/// Some values that the other server takes are errors here, such as a key's lifetime that is
/// shorter than its rollover.
fn with_needed_edits(mut imported: Imported) -> Imported {
    let errors = Config::from_text(Path::new("zonecast.toml"), &imported.toml).err();
    for error in errors.into_iter().flat_map(|errors| errors.shown) {
        let place = error.line.map(|line| format!(" at line {line}")).unwrap_or_default();
        let message = format!("the result needs an edit{place}: {}", error.message);
        imported.diagnostics.push(Diagnostic::warning(message, error.advice));
    }
    imported
}

fn print(result: Result<Imported, Diagnostic>, format: Format) -> anyhow::Result<()> {
    let mut report = Report::new(format);
    let Imported { toml, diagnostics, zones, steps } =
        report.require(result.map_err(without_secrets))?;
    report.add(without_secrets(diagnostics));
    report.finish(true, Summary { zones, steps }, |out| out.write_all(toml.as_bytes()))
}

/// The line of a mistyped `secret:` is quoted like any other.
fn without_secrets(diagnostics: impl Into<Diagnostics>) -> Diagnostics {
    let all: Diagnostics = diagnostics.into();
    Diagnostics { shown: all.shown.into_iter().map(config::without_secrets).collect(), ..all }
}
