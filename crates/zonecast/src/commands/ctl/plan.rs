//! A plan as text, which reads as a diff does.

use std::io::{self, Write};

use diagnostic::{Diagnostic, Printable};
use zone_manager::{Break, ChangePlan, ZoneAction, ZonePlan};

use crate::report::count;

pub(super) fn write(
    out: &mut dyn Write,
    plan: &ChangePlan,
    needs_restart: &[String],
) -> io::Result<()> {
    let config = plan.config_changed.then_some("the config has changed");
    let lines =
        config.map(String::from).into_iter().chain(plan.views.clone()).chain(plan.keys.clone());
    let lines =
        Vec::from_iter(lines.chain(needs_restart.iter().map(|it| format!("{it} needs a restart"))));
    if !lines.is_empty() {
        writeln!(out, "{}\n", lines.join("\n"))?;
    }
    for zone in &plan.zones {
        write_zone(out, zone)?;
        write_diagnostics(out, &zone.diagnostics)?;
        writeln!(out)?;
    }
    for Break { name, view, problem } in &plan.breaks {
        let place = view.as_ref().map(|view| format!("in the view {view}, ")).unwrap_or_default();
        writeln!(out, "! {place}{name} {}", Printable(problem))?;
    }
    if plan.more_breaks > 0 {
        writeln!(out, "! and {} more", plan.more_breaks)?;
    }
    write_diagnostics(out, &plan.diagnostics)?;
    if !plan.breaks.is_empty() || !plan.diagnostics.is_empty() {
        writeln!(out)?;
    }
    let with = |action| {
        let mut zones =
            Vec::from_iter(plan.zones.iter().filter(|it| it.action == action).map(|it| &it.zone));
        zones.dedup();
        zones.len()
    };
    let [changed, added, removed] =
        [ZoneAction::Changed, ZoneAction::Added, ZoneAction::Removed].map(with);
    let (errors, warnings) = (count(plan.errors, "error"), count(plan.warnings(), "warning"));
    writeln!(
        out,
        "{} to change, {added} to add, {removed} to remove; {errors}, {warnings}",
        count(changed, "zone")
    )?;
    writeln!(out, "id: {}", plan.id)
}

fn write_zone(out: &mut dyn Write, zone: &ZonePlan) -> io::Result<()> {
    write!(out, "{}", zone.zone)?;
    zone.zone
        .to_unicode_form()
        .iter()
        .try_for_each(|form| write!(out, " ({})", Printable(form)))?;
    zone.view.iter().try_for_each(|view| write!(out, " in the view {view}"))?;
    let records = count(zone.more_records, "record");
    match zone.action {
        ZoneAction::Added => write!(out, " is added, with {records}"),
        ZoneAction::Removed => write!(out, " is removed, with {records}"),
        ZoneAction::Changed if zone.more_records > 0 => {
            write!(out, " changes in too many places to list, and has {records}")
        }
        ZoneAction::Changed if zone.sets.is_empty() => write!(out, " gets a new serial"),
        ZoneAction::Changed => write!(out, " changes in {}", count(zone.sets.len(), "set")),
        ZoneAction::Kept => write!(out, " keeps its records"),
        ZoneAction::Held => write!(out, " is held"),
        ZoneAction::Failed => write!(out, " fails"),
    }?;
    match &zone.settings[..] {
        [] => writeln!(out)?,
        keys => writeln!(out, "; new settings: {}", keys.join(", "))?,
    }
    for set in &zone.sets {
        for (sign, lines, others) in
            [('-', &set.before, &set.after), ('+', &set.after, &set.before)]
        {
            lines
                .iter()
                .filter(|line| !others.contains(line))
                .try_for_each(|line| writeln!(out, "{sign} {line}"))?;
        }
    }
    Ok(())
}

fn write_diagnostics(out: &mut dyn Write, diagnostics: &[Diagnostic]) -> io::Result<()> {
    diagnostics
        .iter()
        .cloned()
        .map(config::without_key_material)
        .try_for_each(|it| writeln!(out, "{it}"))
}
