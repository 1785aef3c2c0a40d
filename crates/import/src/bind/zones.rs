//! BIND's `zone` statements: their files, their catalogs, and the commands that they need.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use diagnostic::Diagnostic;
use load::with_ending;
use wire::{Name, NameBuf};

use super::acl::Acls;
use super::definitions::Definitions;
use super::settings::{self, Settings, Zone};
use super::signing::{Policies, Signing};
use super::statement::{Statement, find};
use super::views::{View, Views, ZoneInViews};
use super::{acl, peers, unsupported};
use crate::files::literal;
use crate::key_imports::KeyImport;
use crate::output::{Output, Table};
use crate::peer::Peer;
use crate::steps::{Step, When, path_word, shell_word, zone_word};
use crate::zone_tables::{GARBLED_FILE, NO_PRIMARY, ZoneTables, is_garbled};

const SEPARATE_KEYS: &str = "another view has a zone of this name, and from now on each rolls its \
    own keys; to keep them the same, make the two one zone with `views`";

struct Converter<'a, 'b> {
    settings: Settings<'a>,
    policies: Policies,
    /// The entries of `catalog-zones`, by view and zone.
    catalogs: HashMap<(&'a str, NameBuf), &'a Statement>,
    tables: ZoneTables,
    out: &'b mut Output,
}

/// Returns the number of `[[zone]]` tables written.
pub(super) fn convert<'a>(
    definitions: &'a Definitions<'a>,
    views: &'a Views<'a>,
    acls: Acls<'a>,
    out: &mut Output,
) -> Result<usize, Diagnostic> {
    let mut catalogs = HashMap::new();
    for view in views.reached() {
        let option = view.definitions.inherited(&[], "catalog-zones");
        for entry in option.map_or(Ok(&[][..]), Statement::last_block)? {
            let apex = entry.label()?.parse().map_err(|_| entry.error("this is no domain name"))?;
            catalogs.insert((&*view.name, apex), entry);
        }
    }
    let zones = views.write(out)?;
    let settings = Settings::new(definitions, acls, out)?;
    let mut converter = Converter {
        settings,
        policies: Policies::default(),
        catalogs,
        tables: ZoneTables::default(),
        out,
    };
    zones.iter().try_for_each(|zone| converter.zone(zone))?;
    Ok(converter.tables.write(out))
}

impl<'a> Converter<'a, '_> {
    fn zone(&mut self, placed: &ZoneInViews<'a>) -> Result<(), Diagnostic> {
        let &ZoneInViews { statement, home, .. } = placed;
        let (options, definitions) = (statement.last_block()?, &home.definitions);
        self.settings.definitions = definitions;
        let Some(only_in) = &placed.only_in else {
            return self.leave_out(statement, "its view is left out");
        };
        let kind =
            find(options, "type").ok_or_else(|| statement.error("this zone has no `type`"))?;
        let is_secondary = kind.is("secondary") || kind.is("slave");
        if statement.words().nth(2).is_some_and(|class| !class.eq_ignore_ascii_case("in")) {
            return self.leave_out(statement, "only the class IN is served");
        } else if !is_secondary && !kind.is("primary") && !kind.is("master") {
            let reason = format!(
                "only primary and secondary zones are served, and its type is `{}`",
                kind.value()?
            );
            return self.leave_out(statement, &reason);
        }
        let Some(apex) = self.tables.claim(statement.label()?, &home.name, statement, self.out)?
        else {
            return Ok(());
        };
        let mut primaries = Vec::new();
        if is_secondary {
            let list = find(options, "primaries masters");
            let list =
                list.ok_or_else(|| statement.error("this secondary zone has no `primaries`"))?;
            primaries = peers::read(list, "transfer-source", options, definitions, self.out)?;
        }
        let file = find(options, "file").map(|it| definitions.path(it)).transpose()?;
        match &file {
            _ if is_secondary && primaries.is_empty() => {
                return self.leave_out(statement, NO_PRIMARY);
            }
            None if !is_secondary => {
                return self.leave_out(statement, "the zone has no file, so it is left out");
            }
            Some(file) if is_garbled(&file.to_string_lossy()) => {
                return self.leave_out(statement, GARBLED_FILE);
            }
            _ => {}
        }
        unsupported::report_others(options, settings::OPTIONS, self.out);

        let signing = self.policies.signing(options, definitions, self.out)?;
        let zone = Zone { statement, apex: Some(&apex), primaries, is_signed: signing.is_some() };
        let (mut own, mut shared) = (Table::default(), Table::default());
        match only_in[..] {
            [] => {}
            [view] => own.set("view", view),
            _ => own.set("view", toml_edit::Array::from_iter(only_in.iter().copied())),
        }
        let mut signed_file = None;
        if let Some(file) = file {
            let text_file = self.text_file(&file, options, &zone, (&apex, home))?;
            own.set("file", literal(&text_file));
            if !is_secondary {
                shared.set_path("include-base", &definitions.directory);
            }
            // `key import` looks beside our file, so it must be told of one beside another.
            signed_file =
                signing.as_ref().filter(|_| text_file != file).map(|signing| {
                    match signing.is_inline {
                        true => with_ending(&file, ".signed"),
                        false => file,
                    }
                });
        }
        shared.set_all(&self.settings.table(options, &zone, self.out)?);
        if let Some(mut signing) = signing {
            let key_dir = placed.has_namesake.then(|| format!("keys-{}", home.name));
            if let Some(folder) = &key_dir {
                signing.table.set("key-dir", folder);
                self.out.report_changed(statement, SEPARATE_KEYS);
            }
            self.require_keys(&apex, &signing, signed_file, key_dir);
            shared.set("dnssec", signing.table);
        }
        if let Some(&entry) = self.catalogs.get(&(&*home.name, apex.clone())) {
            own.set("catalog", self.catalog(entry, &zone.primaries)?);
        }
        self.tables.add(
            &apex,
            own,
            if is_secondary { "secondary" } else { "primary" },
            shared,
            self.out,
        );
        Ok(())
    }

    fn leave_out(&mut self, zone: &Statement, reason: &str) -> Result<(), Diagnostic> {
        self.out.report_dropped(zone, reason);
        self.out.flush();
        Ok(())
    }

    /// The file that we load, and the command that brings it up to date.
    fn text_file(
        &mut self,
        file: &Path,
        options: &'a [Statement],
        zone: &Zone<'_>,
        (apex, view): (&Name, &View<'_>),
    ) -> Result<PathBuf, Diagnostic> {
        let definitions = self.settings.definitions;
        let format = definitions.inherited(options, "masterfile-format");
        let is_text = format.map_or(zone.primaries.is_empty(), |format| format.is("text"));
        let name = zone_word(apex);
        let updates =
            find(options, "update-policy").or(definitions.inherited(options, "allow-update"));
        if updates.is_some_and(|it| !acl::is_none(it)) && zone.primaries.is_empty() && is_text {
            // `freeze` fails on a zone that is frozen already, or whose list allows nobody.
            let place =
                view.label.map_or(name.clone(), |it| format!("{name} IN {}", shell_word(it)));
            let command = format!(
                "rndc zonestatus {place} | grep -Eqx 'frozen: yes|dynamic: no' || rndc freeze {place}"
            );
            let step = Step::new(apex, When::BeforeStop, command);
            self.out.require(&zone.statement, "or the updates in BIND's journal are lost", step);
        }
        if is_text {
            return Ok(file.into());
        }
        let format = if format.is_some_and(|it| it.is("map")) { "map" } else { "raw" };
        let text_file = with_ending(file, ".txt");
        let (from, to) = (path_word(file), path_word(&text_file));
        // By default the tool refuses names that BIND serves, and looks up those of other zones.
        let mut command = format!(
            "named-compilezone -i none -k ignore -n ignore -j -f {format} -F text -o {to} {name} {from}"
        );
        if !zone.primaries.is_empty() {
            // A secondary has no file before its first transfer, and expires by the file's time.
            command = format!("test ! -e {from} || {{ {command} && touch -r {from} {to}; }}");
        }
        let what = match zone.primaries.is_empty() {
            true => "or it is not served: its file is not text",
            false => "or it is not served until its first transfer: its file is not text",
        };
        self.out.require(&zone.statement, what, Step::new(apex, When::AfterStop, command));
        Ok(text_file)
    }

    fn require_keys(
        &mut self,
        apex: &Name,
        signing: &Signing<'_>,
        signed_file: Option<PathBuf>,
        key_dir: Option<String>,
    ) {
        let mut import =
            KeyImport { signed_file, ..KeyImport::new(apex, "bind", &signing.key_folder) };
        import.source.key_dir = key_dir;
        let what = match signing.is_ending {
            true => {
                "unless BIND has removed its keys: without it, the zone is served unsigned at once"
            }
            false => Step::FOR_KEYS,
        };
        self.out.require_keys(&signing.option, what, import);
    }

    /// Members have the options that any secondary zone inherits.
    fn catalog(&mut self, entry: &'a Statement, of_catalog: &[Peer]) -> Result<Table, Diagnostic> {
        let (definitions, of_zone) = (self.settings.definitions, self.out.take_comments());
        let reason = "members are transferred afresh, and `primaries`, `allow-query` and `allow-transfer` \
                      properties in the catalog are ignored; give such members a group with a pattern";
        self.out.report_changed(entry, reason);
        let listed = entry
            .block()
            .is_ok()
            .then(|| peers::read(entry, "transfer-source", &[], definitions, self.out));
        let primaries =
            listed.transpose()?.filter(|it| !it.is_empty()).unwrap_or(of_catalog.into());
        let signing = self.policies.signing(&[], definitions, self.out)?;
        let members =
            Zone { statement: entry, apex: None, primaries, is_signed: signing.is_some() };
        let mut pattern = self.settings.table(&[], &members, self.out)?;
        if let Some(signing) = signing {
            self.out.report_changed(
                entry,
                "a member is not served until `zonecast key import` has given it its keys",
            );
            pattern.set("dnssec", signing.table);
        }
        let mut catalog = Table::default();
        catalog.set("role", "consumer");
        catalog.set("pattern", self.tables.pattern("member", pattern, self.out));
        self.out.restore_comments(&of_zone);
        Ok(catalog)
    }
}
