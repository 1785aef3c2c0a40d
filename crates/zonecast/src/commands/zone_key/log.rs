//! `zonecast key log`: the steps that a zone's keys have taken, and the evidence for each.

use std::io::{self, Write};

use anyhow::Context;
use diagnostic::Printable;
use serde_json::json;
use zone_manager::{LoggedStep, read_key_log};

use super::Target;
use crate::terminal::{self, Failure};
use crate::zone_keys::ZoneKeys;

pub(super) fn run(
    Target { zone, format, .. }: &Target,
    zone_keys: &ZoneKeys,
) -> anyhow::Result<()> {
    let no_config =
        || Failure::Usage("the key log is in the daemon's state folder; give --config".into());
    let path = zone_keys.key_log.as_ref().ok_or_else(no_config)?;
    let steps =
        read_key_log(path, zone).with_context(|| format!("cannot read {}", path.display()))?;
    if steps.is_empty() {
        terminal::note(format_args!("note: {} has no step of `{zone}`", path.display()));
    }
    format.print(&json!({ "zone": zone, "steps": steps }), |out| {
        steps.iter().try_for_each(|step| write(step, out))
    })
}

fn write(
    LoggedStep { time, step, role, tag, evidence, .. }: &LoggedStep,
    out: &mut dyn Write,
) -> io::Result<()> {
    let key = role.zip(*tag).map(|(role, tag)| format!(" {role} {tag}")).unwrap_or_default();
    writeln!(
        out,
        "{}  {:30}  {}",
        terminal::date(time.0),
        format!("{step}{key}"),
        Printable(evidence)
    )
}
