//! The daemon's replies as text.

use std::io::{self, Write};

use diagnostic::Printable;
use serde::Deserialize;
use serde_json::Value;
use server::control::Verb;
use server::local_query::QueryResult;
use wire::ZoneName;
use zone_manager::{ChangePlan, Drift, Outcome, Report, Verdict, Version, ZoneDs};

use crate::report::count;
use crate::terminal::{self, date};

pub(super) fn reply(verb: &Verb, mut reply: Value) -> anyhow::Result<()> {
    reply.as_object_mut().map(|fields| fields.shift_remove("ok"));
    if reply["queued"] == true {
        return terminal::print(|out| writeln!(out, "queued"));
    }
    match verb {
        Verb::Status { .. } => terminal::print(|out| fields(out, "", "", ": ", &reply)),
        Verb::Stats => terminal::print(|out| fields(out, "", "", "=", &reply)),
        Verb::Zonestatus { .. } => terminal::print(|out| zone_status(out, &reply)),
        Verb::Digest { zone } => terminal::print(|out| digests(out, &reply, zone.is_none())),
        Verb::History { .. } => {
            let versions = Vec::deserialize(&reply["versions"])?;
            terminal::print(|out| history(out, &versions))
        }
        Verb::Ds { .. } => {
            let zones = Vec::deserialize(&reply["zones"])?;
            terminal::print(|out| ds_records(out, &zones))
        }
        Verb::Cancel { .. } => terminal::print(|out| {
            fields(out, "", "cancelled", ": ", &reply["cancelled"])?;
            writeln!(out, "ok")
        }),
        Verb::Query(_) => {
            let result = QueryResult::deserialize(&reply)?;
            terminal::print(|out| result.write(out))
        }
        Verb::Drift { .. } => {
            let zones = Vec::deserialize(&reply["zones"])?;
            terminal::print(|out| drift(out, &zones))
        }
        Verb::Plan { .. } => {
            let (plan, needs_restart) =
                (ChangePlan::deserialize(&reply)?, Vec::deserialize(&reply["needs_restart"])?);
            terminal::print(|out| super::plan::write(out, &plan, &needs_restart))
        }
        Verb::Dump { .. } => Ok(()),
        Verb::Backup { .. } => terminal::print(|out| {
            fields(out, "", "key_in_token", ": ", &reply["keys_in_tokens"])?;
            fields(out, "", "unreadable", ": ", &reply["unreadable"])?;
            writeln!(out, "ok")
        }),
        Verb::Upgrade => terminal::print(|out| {
            writeln!(out, "upgraded: process {} serves", reply["pid"])?;
            let mut settings = list(&reply["needs_restart"]).iter().filter_map(Value::as_str);
            settings.try_for_each(|setting| writeln!(out, "{setting} needs a restart"))
        }),
        _ if reply.get("zones").is_some() => {
            let parsed = Report::deserialize(&reply)?;
            terminal::print(|out| report(out, &parsed, list(&reply["needs_restart"])))
        }
        _ => terminal::print(|out| writeln!(out, "ok")),
    }
}

fn report(out: &mut dyn Write, report: &Report, needs_restart: &[Value]) -> io::Result<()> {
    for Outcome { zone, verdict, serial, diagnostics } in &report.outcomes {
        let line = zone.as_ref().map(|zone| match (verdict, serial) {
            (Verdict::Failed | Verdict::Held, Some(serial)) => {
                format!("{zone}: {}; serial {serial} is still served", verdict.words())
            }
            (_, Some(serial)) => format!("{zone}: {}, serial {serial}", verdict.words()),
            (_, None) => format!("{zone}: {}", verdict.words()),
        });
        if !diagnostics.is_empty() {
            out.flush()?;
            diagnostics.iter().cloned().map(config::without_key_material).for_each(terminal::note);
        }
        match line {
            Some(line) if verdict.is_ok() => writeln!(out, "{line}")?,
            Some(line) => terminal::note(line),
            None => {}
        }
    }
    for setting in needs_restart {
        writeln!(out, "{} has changed, and needs a restart", plain(setting))?;
    }
    match report.unchanged {
        0 if report.outcomes.is_empty() => writeln!(out, "ok"),
        0 => Ok(()),
        1 => writeln!(out, "1 zone unchanged"),
        count => writeln!(out, "{count} zones unchanged"),
    }
}

fn zone_status(out: &mut dyn Write, reply: &Value) -> io::Result<()> {
    fields(out, "", "progress", ": ", &reply["progress"])?;
    for zone in list(&reply["zones"]) {
        for (key, value) in zone.as_object().into_iter().flatten() {
            match &**key {
                "zone" => {
                    fields(out, "", key, ": ", value)?;
                    let form =
                        ZoneName::deserialize(value).ok().and_then(|it| it.to_unicode_form());
                    fields(out, "  ", "reads_as", ": ", &form.into())?;
                }
                "keys" => list(value).iter().try_for_each(|it| key_line(out, it))?,
                _ => fields(out, "  ", key, ": ", value)?,
            }
        }
    }
    Ok(())
}

fn key_line(out: &mut dyn Write, key: &Value) -> io::Result<()> {
    let [role, tag, algorithm, state] =
        ["role", "tag", "algorithm", "state"].map(|name| plain(&key[name]));
    let records =
        ["dnskey", "signatures", "ds"].map(|name| Some(format!("{name} {}", key[name].as_str()?)));
    let records = Vec::from_iter(records.into_iter().flatten()).join(", ");
    writeln!(out, "  key: {role} {tag} {algorithm} {state} ({records})")
}

/// A record that the parent should not hold now is a comment.
fn ds_records(out: &mut dyn Write, zones: &[ZoneDs]) -> io::Result<()> {
    for ZoneDs { zone, ds } in zones {
        for line in ds {
            let prefix = match (line.wanted, line.retired) {
                (true, _) => "",
                (false, true) => "; no longer: ",
                (false, false) => "; not yet: ",
            };
            writeln!(out, "{prefix}{}", line.record.line(zone))?;
        }
    }
    Ok(())
}

/// Prints nothing for a zone that is as its file has it.
fn drift(out: &mut dyn Write, zones: &[Drift]) -> io::Result<()> {
    for Drift { zone, sets } in zones {
        writeln!(out, "; {zone}: {} (- in the file, + served)", count(sets.len(), "set"))?;
        for set in sets {
            set.file.iter().try_for_each(|line| writeln!(out, "- {line}"))?;
            set.served.iter().try_for_each(|line| writeln!(out, "+ {line}"))?;
        }
    }
    Ok(())
}

fn digests(out: &mut dyn Write, reply: &Value, with_total: bool) -> io::Result<()> {
    for zone in list(&reply["zones"]) {
        writeln!(out, "{}  {}", plain(&zone["digest"]), plain(&zone["zone"]))?;
    }
    if with_total { writeln!(out, "{}  (all zones)", plain(&reply["digest"])) } else { Ok(()) }
}

fn history(out: &mut dyn Write, versions: &[Version]) -> io::Result<()> {
    writeln!(out, "{:>10}  {:20}  {:10}  {:>9}  change", "serial", "time", "cause", "records")?;
    for Version { serial, time, cause, author, records, removed, added } in versions {
        let change = removed.zip(*added).map(|(removed, added)| format!("-{removed} +{added}"));
        let (time, change) = (date(time.cast_signed()), change.unwrap_or_else(|| "whole".into()));
        let by = author
            .as_ref()
            .map(|it| format!("  by {}", diagnostic::Printable(it)))
            .unwrap_or_default();
        writeln!(out, "{:>10}  {time:20}  {cause:10}  {records:>9}  {change}{by}", serial.0)?;
    }
    Ok(())
}

/// One line for each value, whose key has those of the objects around it before dots.
fn fields(
    out: &mut dyn Write,
    indent: &str,
    key: &str,
    equals: &str,
    value: &Value,
) -> io::Result<()> {
    match value {
        Value::Null => Ok(()),
        Value::Array(items) => {
            items.iter().try_for_each(|item| fields(out, indent, key, equals, item))
        }
        Value::Object(inner) => inner.iter().try_for_each(|(name, value)| {
            let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
            fields(out, indent, &key, equals, value)
        }),
        _ => {
            let text = value
                .as_i64()
                .filter(|_| key.ends_with("_at") || key.ends_with("_until"))
                .map(date);
            writeln!(out, "{indent}{key}{equals}{}", text.unwrap_or_else(|| plain(value)))
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| Printable(text).to_string())
}
