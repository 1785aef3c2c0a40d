//! `zonecast downgrade`: a state folder back to the format that zonecast 0.1.0 reads.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use diagnostic::Printable;
use rustix::process::geteuid;
use store::{Folder, Store, Tuning};

use crate::long_work::{BudgetArgs, build, show_progress};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The state folder of a daemon that is stopped
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    budget: BudgetArgs,
}

pub(crate) fn run(Args { state_dir, budget }: Args) -> anyhow::Result<()> {
    let (manifest, name) = (state_dir.join(store::MANIFEST), state_dir.display().to_string());
    let owner = (manifest.metadata().map(|file| file.uid())).with_context(|| {
        format!("cannot read the manifest in {name}; name the daemon's `state-dir`")
    })?;
    ensure!(
        owner == geteuid().as_raw(),
        "{name} belongs to user {owner}, who could not change our files; run this as that user"
    );
    budget.apply(Some(&manifest))?;
    let spinner = show_progress();
    let (store, damage) = Store::open(Arc::new(Folder::create(&state_dir)?), Tuning::default())?;
    damage
        .iter()
        .for_each(|damage| spinner.suspend(|| terminal::note(format_args!("warning: {damage}"))));
    if let Some(zone) = zone_manager::first_newer_zone(&store) {
        bail!(
            "zonecast 0.1.0 cannot read the zone `{zone}`, which the API has made, or which has a view or derived sets; remove `views`, `reverse-from` and `child-ds`, or save the zone with `ctl dump`, remove it and `purge` it"
        );
    }
    let when = if store.downgrade(build())? { "now" } else { "already" };
    drop(spinner);
    terminal::print(|out| writeln!(out, "{} has format 1 {when}", Printable(&name)))
}
