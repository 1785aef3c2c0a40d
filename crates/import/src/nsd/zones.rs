//! Patterns, zones, and the zones that `nsd-control addzone` has listed.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;

use diagnostic::Diagnostic;
use toml_edit::Array;
use wire::NameBuf;

use super::keys::Keys;
use super::server::ServerOptions;
use super::settings::{Context, Role, Settings, UNSERVED};
use super::syntax::{Clause, Statement};
use super::{clauses_of, file_names};
use crate::files::read_text;
use crate::output::{Output, Table};
use crate::tsig_keys::plain_name;

struct Converter<'a> {
    context: Context<'a>,
    patterns: HashMap<&'a str, (Settings, Table)>,
    names: HashSet<NameBuf>,
    written: usize,
    has_unserved: bool,
    out: &'a mut Output,
}

/// Returns the number of `[[zone]]` tables written.
pub(crate) fn convert(
    clauses: &[Clause],
    server_options: &ServerOptions,
    keys: &Keys,
    out: &mut Output,
) -> Result<usize, Diagnostic> {
    let is_for_members = |clause: &&Clause| {
        clause.option("catalog").or(clause.option("catalog-producer-zone")).is_none()
    };
    let groups = clauses_of(clauses, "pattern").filter(is_for_members);
    let groups = groups.map(|clause| clause.required("name")?.value()).collect::<Result<_, _>>()?;
    let context = Context { server_options, keys, groups };
    let mut converter = Converter {
        context,
        patterns: HashMap::new(),
        names: HashSet::new(),
        written: 0,
        has_unserved: false,
        out,
    };
    clauses_of(clauses, "pattern").try_for_each(|clause| converter.pattern(clause))?;
    clauses_of(clauses, "zone").try_for_each(|clause| converter.zone(clause))?;
    server_options.zone_list.iter().try_for_each(|path| converter.zone_list(path))?;
    if converter.has_unserved {
        let mut names = clauses_of(clauses, "pattern").filter_map(|clause| clause.option("name"));
        if let Some(named) = names.find(|named| named.value().is_ok_and(|name| name == UNSERVED)) {
            return Err(named.error(
                "the import needs this name for a pattern of its own; rename yours".into(),
            ));
        }
        let (mut nobody, mut table) = (Table::default(), Table::default());
        nobody.set("deny", true);
        table.set_list("allow-query", vec![nobody]);
        converter.out.named_table("pattern", UNSERVED, table);
    }
    Ok(converter.written)
}

impl<'a> Converter<'a> {
    fn pattern(&mut self, clause: &'a Clause) -> Result<(), Diagnostic> {
        let named = clause.required("name")?;
        let name = named.value()?;
        let settings = self.settings(name, clause)?;
        let zones_dir = &self.context.server_options.zones_dir;
        let file = settings.file().map(|file| file_names::template(file, zones_dir));
        let table = settings.table(file, &self.context);
        let mut written = table.clone();
        if settings.file().is_some() {
            // Without it, a zone that `addzone` brings could include nothing.
            written.set("include-dirs", Array::from_iter([&*zones_dir.to_string_lossy()]));
        }
        self.out.named_table("pattern", name, written);
        match self.patterns.insert(name, (settings, table)) {
            Some(_) => Err(named.error("this pattern is defined twice".into())),
            None => Ok(()),
        }
    }

    fn zone(&mut self, clause: &Clause) -> Result<(), Diagnostic> {
        let named = clause.required("name")?;
        let (text, name): (_, NameBuf) = (named.value()?, named.parsed("a domain name")?);
        if !self.names.insert(name.clone()) {
            return Err(named.error("this zone is defined twice".into()));
        }
        let settings = self.settings(text, clause)?;
        let zones_dir = &self.context.server_options.zones_dir;
        let file = settings.file().map(|file| file_names::of_zone(file, text, &name, zones_dir));
        // The reader puts this character in place of bytes that are not UTF-8.
        let is_garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        let reason_to_drop = match settings.is_secondary {
            _ if is_garbled(text) || file.as_deref().is_some_and(is_garbled) => Some(
                "its name or its file's is not UTF-8, so the zone is left out; rename the file, \
                 and write such bytes of the zone's name as \\DDD",
            ),
            // Served from its file alone, it would never be refreshed and never expire.
            true => settings
                .primaries
                .is_empty()
                .then_some("none of its primaries is, so the zone is left out"),
            false => (file.is_none() && settings.role != Some(Role::Producer))
                .then_some("the zone has neither a file nor a primary, so it is left out"),
        };
        if let Some(reason) = reason_to_drop {
            self.out.report_dropped(named, reason);
            let others = clause.options.iter().filter(|option| option.name != "name");
            others.for_each(|option| self.out.comment(option.text()));
            self.out.flush();
            return Ok(());
        }

        let mut own = settings.table(file, &self.context);
        let mut table = Table::default();
        table.set("name", plain_name(&name));
        if let Some(pattern) = clause.option("include-pattern").map(Statement::value).transpose()?
            && own.try_inherit(&self.patterns[pattern].1)
        {
            table.set("pattern", pattern);
        }
        table.set_all(&own);
        self.out.zone(table);
        self.written += 1;
        Ok(())
    }

    fn settings(&mut self, name: &str, clause: &Clause) -> Result<Settings, Diagnostic> {
        let mut settings = Settings::default();
        for option in &clause.options {
            match &*option.name {
                "name" => {}
                "include-pattern" => match self.patterns.get(option.value()?) {
                    Some((pattern, _)) => settings.include(pattern),
                    None => {
                        return Err(option.error("no pattern of this name comes before it".into()));
                    }
                },
                _ => settings.apply(name, option, &self.context, self.out)?,
            }
        }
        self.has_unserved |=
            settings.role == Some(Role::Consumer) && settings.member_pattern.is_none();
        Ok(settings)
    }

    /// Its lines are `add ZONE PATTERN`, `cat ZONE PATTERN ID` and, for a freed line, `del ...`.
    fn zone_list(&mut self, path: &Path) -> Result<(), Diagnostic> {
        let text = match read_text(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            result => result.map_err(|error| {
                let advice = "run this as a user who may read it, or its zones would be lost";
                Diagnostic::error(format!("cannot read the zone list: {error}"), advice)
                    .in_file(path)
            })?,
        };
        let file: Rc<Path> = path.into();
        for (line, text) in (1..).zip(text.lines()) {
            let statement = |name: &str, values: &[&str]| {
                let values = values.iter().map(|&value| value.into()).collect();
                Statement { file: file.clone(), line, name: name.into(), values }
            };
            // The zone's name may hold spaces, so NSD takes the other fields from the end.
            let (verb, rest) = text.split_once(' ').unwrap_or((text, ""));
            let mut words: Vec<&str> =
                rest.rsplitn(if verb == "cat" { 3 } else { 2 }, ' ').collect();
            words.push(verb);
            words.reverse();
            let (zone, pattern) = match words[..] {
                ["del", ..] => continue,
                _ if text.trim().is_empty() || text.starts_with('#') => continue,
                ["add", zone, pattern] | ["cat", zone, pattern, _] => (zone, pattern),
                _ => {
                    self.out.report_dropped(
                        &statement("zone", &words),
                        "this is no line of a zone list",
                    );
                    self.out.flush();
                    continue;
                }
            };
            let head = statement(words[0], &words[1..]);
            let role = self.patterns.get(pattern).map(|(settings, _)| &settings.role);
            let reason_to_drop = match role {
                None => Some("there is no such pattern, so NSD does not serve the zone either"),
                // A consumer's members come back with the catalog.
                Some(None) if words[0] == "cat" => continue,
                _ => match zone.parse::<NameBuf>() {
                    Ok(name) => self.names.contains(&name).then_some("the zone is defined already"),
                    Err(_) => Some("this is no domain name"),
                },
            };
            if let Some(reason) = reason_to_drop {
                self.out.report_dropped(&head, reason);
                self.out.flush();
                continue;
            } else if words[0] == "cat" {
                self.out.report_changed(
                    &head,
                    "the member gets a new label, so consumers will transfer it afresh",
                );
            }
            let options =
                vec![statement("name", &[zone]), statement("include-pattern", &[pattern])];
            self.zone(&Clause { head, options })?;
        }
        Ok(())
    }
}
