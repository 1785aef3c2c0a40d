//! The options that a zone has or inherits, but for its file, its signing and its catalog.

use diagnostic::Diagnostic;
use wire::Name;

use super::definitions::{Definitions, Scope};
use super::{acl, remotes, server};
use crate::addresses::Addresses;
use crate::clients::Clients;
use crate::output::{Output, Table};
use crate::{peer, update_rules};

pub(super) struct Settings {
    pub(super) table: Table,
    pub(super) has_primary: bool,
    /// Whether Knot takes updates, also from clients that we refuse.
    pub(super) is_updated: bool,
}

/// `apex` is absent for the members of a catalog.
pub(super) fn convert<'a>(
    scope: Scope<'a>,
    apex: Option<&Name>,
    definitions: &'a Definitions<'a>,
    out: &mut Output,
) -> Result<Settings, Diagnostic> {
    let (mut table, ids) = (Table::default(), scope.values("acl"));
    let masters = remotes::items(scope.values("master"), definitions)?;
    let notified = remotes::items(scope.values("notify"), definitions)?;
    let allowed = |action, remotes, out: &mut Output| {
        let mut matches = acl::automatic(remotes, action, definitions, out)?;
        matches.extend(acl::matches(&ids, action, definitions, out)?);
        acl::clients(&matches, scope.item, out)
    };
    let primaries = remotes::peers(&masters, definitions, out)?;
    if !primaries.is_empty() {
        table.set_list("primaries", peer::tables(&primaries));
        let (clients, _) = allowed("notify", &masters, out)?;
        table
            .set_list_if_any("allow-notify", clients.notify_entries(&primaries, &definitions.keys));
    }
    table.set_list_if_any("notify", peer::tables(&remotes::peers(&notified, definitions, out)?));
    let (clients, is_tls_only) = allowed("transfer", &notified, out)?;
    table.set_list_if_any("allow-transfer", clients.entries());
    if is_tls_only {
        table.set("transfer-tls-only", true);
    }
    modules(scope, definitions, &mut table, out)?;

    let mut is_updated = false;
    for &(line, id) in &ids {
        let item = definitions.item("acl", id, line)?;
        let has_update =
            item.values("action").iter().any(|(_, it)| it.eq_ignore_ascii_case("update"));
        if has_update && item.flag("deny")? != Some(true) {
            is_updated = true;
            if !masters.is_empty() && !scope.get("ddns-master").is_some_and(|it| it.is("")) {
                table.set("forward-updates", true);
                out.report_changed(
                    &item.head,
                    "a secondary forwards every signed update, and its primary judges it",
                );
            }
        }
    }
    if masters.is_empty() {
        let rules = acl::update_rules(&acl::matches(&ids, "update", definitions, out)?, apex, out)?;
        table.set_list_if_any("allow-update", update_rules::entries(rules, apex, out));
    }
    checks(scope, &mut table, out)?;
    limits(scope, !masters.is_empty(), &mut table)?;
    Ok(Settings { table, has_primary: !primaries.is_empty(), is_updated })
}

/// A query must pass each `mod-queryacl`.
fn modules<'a>(
    scope: Scope<'a>,
    definitions: &Definitions<'a>,
    table: &mut Table,
    out: &mut Output,
) -> Result<(), Diagnostic> {
    let own = definitions.modules(scope.values("module"))?;
    let is_read = |name| ["mod-queryacl", "mod-onlinesign"].contains(&name);
    own.iter().filter(|it| !is_read(it.name)).for_each(|module| server::report_module(module, out));
    let (global, mut askers) = (definitions.global_modules()?, Addresses::all());
    for item in
        own.iter().chain(&global).filter(|it| it.name == "mod-queryacl").filter_map(|it| it.item)
    {
        askers = askers.intersection(&item.addresses("address")?.unwrap_or_else(Addresses::all));
        if let Some((line, _)) = item.values("interface").first() {
            out.report_dropped(
                line,
                "our own address cannot be matched, so nobody may query; write `allow-query`",
            );
            askers = Addresses::default();
        }
    }
    if !askers.is_all() {
        table.set_list("allow-query", Clients::at(askers).entries());
    }
    Ok(())
}

fn checks(scope: Scope<'_>, table: &mut Table, out: &mut Output) -> Result<(), Diagnostic> {
    if scope.is_on("dnssec-validation")? {
        table.set("verify", true);
    }
    let required = if scope.is_on("zonemd-verify")? { scope.get("zonemd-verify") } else { None };
    required.inspect(|_| table.set("zonemd", "require"));
    match scope.get("zonemd-generate").filter(|it| !it.is("none")) {
        Some(option) if option.is("remove") => {
            out.report_dropped(option, "a ZONEMD of the source is kept up to date")
        }
        Some(option) => {
            table.set("zonemd", "generate");
            required.inspect(|line| {
                out.report_dropped(line, "a zone either requires a ZONEMD or generates one")
            });
            if !option.is("zonemd-sha384") {
                out.report_changed(option, "a new ZONEMD has SHA-384");
            }
        }
        None => {}
    }
    Ok(())
}

fn limits(scope: Scope<'_>, is_secondary: bool, table: &mut Table) -> Result<(), Diagnostic> {
    for (name, key) in [("journal-max-usage", "history-size"), ("zone-max-size", "max-zone-size")] {
        if let Some(option) = scope.get(name) {
            table.set(key, i64::try_from(option.number()?).unwrap_or(i64::MAX));
        }
    }
    for (name, key) in [
        ("refresh-min-interval", "min-refresh"),
        ("refresh-max-interval", "max-refresh"),
        ("retry-min-interval", "min-retry"),
        ("retry-max-interval", "max-retry"),
    ] {
        if let Some(option) = scope.get(name).filter(|_| is_secondary) {
            table.set_duration(key, option.duration()?.max(1));
        }
    }
    Ok(())
}
