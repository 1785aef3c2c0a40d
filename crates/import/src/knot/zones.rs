//! Knot's `zone` items: their files, their catalogs, and the commands that they need.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use diagnostic::Diagnostic;
use wire::{Name, NameBuf};

use super::commands::Knotc;
use super::definitions::{Definitions, Scope};
use super::item::{Item, Setting, socket};
use super::settings::{self, Settings};
use super::signing::{Policies, Signing};
use super::{default_ttl, file_names, unsupported};
use crate::files::literal;
use crate::output::{Output, Table};
use crate::steps::{Step, When};
use crate::tsig_keys::plain_name;
use crate::zone_tables::{GARBLED_FILE, NO_PRIMARY, ZoneTables, is_garbled};

/// Knot writes a file after each change. Here a change is on the disk anyway, in the state folder.
const LEAST_WRITE_INTERVAL: u32 = 60;

struct Converter<'a, 'b> {
    definitions: &'a Definitions<'a>,
    policies: Policies<'a>,
    tables: ZoneTables,
    out: &'b mut Output,
}

/// How Knot treats a zone's file.
struct Zone<'a> {
    scope: Scope<'a>,
    settings: Settings,
    signing: Option<Signing<'a>>,
    is_secondary: bool,
    /// Seconds until a change is in the file. Absent for never.
    sync: Option<u32>,
    /// Whether Knot does not read the file, or not its serial.
    ignores_file: bool,
}

/// Returns the number of `[[zone]]` tables written.
pub(super) fn convert<'a>(
    definitions: &'a Definitions<'a>,
    out: &mut Output,
) -> Result<usize, Diagnostic> {
    let mut converter = Converter {
        definitions,
        policies: Policies::default(),
        tables: ZoneTables::default(),
        out,
    };
    definitions.zones.iter().try_for_each(|zone| converter.zone(zone))?;
    Ok(converter.tables.write(out))
}

impl<'a> Converter<'a, '_> {
    fn zone(&mut self, item: &'a Item) -> Result<(), Diagnostic> {
        let Some(apex) = self.tables.claim(item.id(), "", &item.head, self.out)? else {
            return Ok(());
        };
        unsupported::report_others(item, self.out);
        let scope = self.definitions.scope(item)?;
        let zone = self.read(scope, Some(&apex))?;
        let (storage, template) = self.file_template(scope)?;
        let malformed =
            || scope.get("file").unwrap_or(&item.head).error("a placeholder is malformed");
        let path = storage.join(file_names::expand(template, &apex).ok_or_else(malformed)?);
        let reason_to_drop = match zone.is_secondary && !zone.settings.has_primary {
            true => Some(NO_PRIMARY),
            false => is_garbled(&path.to_string_lossy()).then_some(GARBLED_FILE),
        };
        if let Some(reason) = reason_to_drop {
            self.out.report_dropped(&item.head, reason);
            self.out.flush();
            return Ok(());
        }

        let (mut own, mut shared) = (Table::default(), Table::default());
        let is_producer = scope.get("catalog-role").is_some_and(|it| it.is("generate"));
        let has_file = !is_producer && zone.has_file();
        let is_plain =
            !apex.is_root() && file_names::expand("%s", &apex) == Some(load::file_name_of(&apex));
        if has_file && is_plain && file_names::is_template(template) {
            shared.set_path("file", &Path::new(&literal(&storage)).join(template));
        } else if has_file {
            own.set("file", literal(&path));
        }
        shared.set_all(&zone.table(has_file)?);
        self.catalog(scope)?.into_iter().for_each(|catalog| own.set("catalog", catalog));
        if has_file {
            default_ttl::warn_if_used(&path, scope, self.out)?;
        }
        self.require_steps(&zone, &apex, has_file.then_some(&path))?;
        self.tables.add(&apex, own, scope.template.map_or("default", Item::id), shared, self.out);
        Ok(())
    }

    fn read(&mut self, scope: Scope<'a>, apex: Option<&Name>) -> Result<Zone<'a>, Diagnostic> {
        let sync = match scope.get("zonefile-sync") {
            Some(option) if option.is("-1") => None,
            option => Some(option.map_or(Ok(0), Setting::duration)?),
        };
        Ok(Zone {
            scope,
            signing: self.policies.signing(scope, self.definitions, self.out)?,
            settings: settings::convert(scope, apex, self.definitions, self.out)?,
            is_secondary: !scope.values("master").is_empty(),
            sync,
            ignores_file: scope
                .get("zonefile-load")
                .is_some_and(|it| it.is("none") || it.is("difference-no-serial")),
        })
    }

    fn file_template(&self, scope: Scope<'a>) -> Result<(PathBuf, &'a str), Diagnostic> {
        let template = scope.get("file").map_or(Ok("%s.zone"), Setting::value)?;
        Ok((self.definitions.storage(scope.get("storage"))?, template))
    }

    /// The records and the serial that Knot serves may be in its journal alone.
    fn require_steps(
        &mut self,
        zone: &Zone<'a>,
        apex: &Name,
        file: Option<&PathBuf>,
    ) -> Result<(), Diagnostic> {
        let is_signed = zone.signing.as_ref().is_some_and(|it| !it.is_online);
        let has_own_records = zone.is_secondary
            || zone.settings.is_updated
            || zone.scope.get("zonefile-load").is_some_and(|it| it.is("none"));
        // A hand-written file is left alone if the server can tell all that it lacks.
        let server = self
            .server()
            .filter(|_| is_signed && zone.sync.is_none() && (!has_own_records || file.is_none()));
        let may_lag = zone.sync != Some(0)
            && (has_own_records || is_signed || zone.ignores_file || zone.generates_zonemd());
        let (head, knotc) = (&zone.scope.item.head, Knotc::new(self.definitions.main, apex));
        if let Some(file) = file.filter(|_| may_lag && server.is_none()) {
            let command = match zone.sync {
                _ if zone.is_secondary => knotc.flush_if_served(),
                Some(_) => knotc.flush(),
                None => knotc.copy_and_flush(file),
            };
            let what = "or its file may lack the records and the serial in Knot's journal";
            self.out.require(head, what, Step::new(apex, When::BeforeStop, command));
        }
        if let Some(file) = file.filter(|_| zone.is_secondary) {
            let what = "or it may start expired: its file has the time of its last change";
            self.out.require(head, what, Step::new(apex, When::BeforeStop, knotc.set_age(file)));
        }
        let Some(signing) = &zone.signing else { return Ok(()) };
        signing.require_keys(apex, server, self.definitions, self.out)
    }

    /// Where Knot answers, from its own machine.
    fn server(&self) -> Option<SocketAddr> {
        let lines = self.definitions.section("server").iter().filter(|it| it.name == "listen");
        let first = lines.flat_map(|line| &line.values).find_map(|text| socket(text, 53))?;
        let address: IpAddr = match first.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        Some(SocketAddr::new(address, first.port()))
    }

    fn catalog(&mut self, scope: Scope<'a>) -> Result<Option<Table>, Diagnostic> {
        let Some(role) = scope.get("catalog-role").filter(|it| !it.is("none")) else {
            return Ok(None);
        };
        let mut catalog = Table::default();
        if role.is("generate") {
            catalog.set("role", "producer");
            self.out.report_changed(
                role,
                "the members get new labels, so consumers will transfer them afresh",
            );
        } else if role.is("member") {
            let line = scope
                .get("catalog-zone")
                .ok_or_else(|| role.error("a member needs a `catalog-zone`"))?;
            let name: NameBuf =
                line.value()?.parse().map_err(|_| line.error("this is no domain name"))?;
            catalog.set("role", "member");
            catalog.set("zone", plain_name(&name));
            scope
                .get("catalog-group")
                .map(Setting::value)
                .transpose()?
                .inspect(|&group| catalog.set("group", group));
        } else if role.is("interpret") {
            let (templates, mut groups) = (scope.values("catalog-template"), Table::default());
            if templates.is_empty() {
                return Err(role.error("this needs a `catalog-template`"));
            }
            catalog.set("role", "consumer");
            // A member's group names its template, and the first is for all other members.
            for (index, (line, id)) in templates.into_iter().enumerate() {
                let pattern = self.member_pattern(self.definitions.item("template", id, line)?)?;
                match index {
                    0 => catalog.set("pattern", pattern),
                    _ => groups.set(id, pattern),
                }
            }
            if !groups.is_empty() {
                catalog.set("groups", groups);
            }
        } else {
            return Err(role.error("this takes none, interpret, generate or member"));
        }
        Ok(Some(catalog))
    }

    fn member_pattern(&mut self, template: &'a Item) -> Result<String, Diagnostic> {
        let (scope, of_zone) = (Scope { item: template, template: None }, self.out.take_comments());
        let (members, (storage, file)) = (self.read(scope, None)?, self.file_template(scope)?);
        // Served from its file alone, a secondary member would never be refreshed.
        let is_cut_off = members.is_secondary && !members.settings.has_primary;
        let has_file = members.has_file() && file_names::is_template(file) && !is_cut_off;
        let mut pattern = Table::default();
        if has_file {
            pattern.set_path("file", &Path::new(&literal(&storage)).join(file));
        } else if members.has_file() {
            self.out.report_changed(
                &template.head,
                "its members get no `file`, and are transferred afresh",
            );
        }
        pattern.set_all(&members.table(has_file)?);
        if let Some(signing) = &members.signing {
            self.out.report_changed(
                signing.option,
                "a member is not served until `zonecast key import` has given it its keys",
            );
        }
        scope.get("catalog-role").filter(|it| !it.is("none")).inspect(|role| {
            self.out.report_dropped(role, "set `catalog` in the members' pattern by hand");
        });
        let name = self.tables.pattern(template.id(), pattern, self.out);
        self.out.restore_comments(&of_zone);
        Ok(name)
    }
}

impl Zone<'_> {
    /// A secondary of ours writes to its file, so it gets none if Knot wrote none.
    fn has_file(&self) -> bool {
        !self.is_secondary || self.sync.is_some()
    }

    fn generates_zonemd(&self) -> bool {
        self.scope.get("zonemd-generate").is_some_and(|it| !it.is("none"))
    }

    fn table(&self, has_file: bool) -> Result<Table, Diagnostic> {
        let mut table = self.settings.table.clone();
        let is_changed = self.is_secondary || self.settings.is_updated;
        if let Some(seconds) = self.sync.filter(|_| has_file && is_changed) {
            table.set_duration("write-interval", seconds.max(LEAST_WRITE_INTERVAL));
        }
        // To a zone that it does not change itself, Knot applies no policy.
        let is_ours = self.signing.is_some()
            || self.generates_zonemd()
            || (!self.is_secondary && (self.settings.is_updated || self.ignores_file));
        match self.scope.get("serial-policy").filter(|_| is_ours) {
            Some(option) if option.is("unixtime") => table.set("serial", "unixtime"),
            Some(option) if option.is("dateserial") => table.set("serial", "dateserial"),
            Some(option) if !option.is("increment") => {
                return Err(option.error("this takes increment, unixtime or dateserial"));
            }
            _ if is_ours && self.signing.is_none() => table.set("serial", "increment"),
            _ => {}
        }
        self.signing.as_ref().inspect(|signing| table.set("dnssec", signing.table.clone()));
        Ok(table)
    }
}
