//! Joins the files' tables into one config: applies patterns, and checks names across tables.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use diagnostic::{Diagnostic, Diagnostics};
use toml::Spanned;
use wire::{Name, NameBuf};

use crate::document::{Document, Part, Tables, anchored};
use crate::problem::{File, Place, suggest};
use crate::zone::{CatalogRole, OriginRule, ZoneSettings, ZoneTable};
use crate::{Config, Source, SourceOrigin, Zone};

/// Finding a line takes a pass over its file, and nobody reads more errors than this.
const MAX_ERRORS_SHOWN: usize = 20;

pub(crate) fn resolve(documents: Vec<Document>) -> Result<Config, Diagnostics> {
    let (files, parts): (Vec<_>, Vec<_>) = documents.into_iter().map(|d| (d.file, d.parts)).unzip();
    let mut parts: Vec<(&File, Part)> = (files.iter().zip(parts))
        .flat_map(|(file, parts)| parts.into_iter().map(move |part| (file, part)))
        .collect();
    let mut resolver = Resolver::default();
    for (file, part) in &mut parts {
        resolver.define(Place { file, offset: part.start }, std::mem::take(&mut part.tables));
    }
    resolver.resolve_patterns();
    resolver.resolve_sources();
    resolver.resolve_zones(&parts);
    if resolver.diagnostics.has_errors() { Err(resolver.diagnostics) } else { Ok(resolver.config) }
}

#[derive(Default)]
struct Resolver<'a> {
    config: Config,
    diagnostics: Diagnostics,
    /// Where each table that may stand only once does, by its header.
    defined: HashMap<String, Place<'a>>,
    patterns: BTreeMap<String, (Place<'a>, ZoneTable)>,
    sources: Vec<(Place<'a>, ZoneTable)>,
    shared: HashMap<ZoneTable, Arc<ZoneSettings>>,
}

impl<'a> Resolver<'a> {
    fn define(&mut self, start: Place<'a>, tables: Tables) {
        let folder = &start.file.folder;
        if let Some(mut server) = self.single("server", start, tables.server) {
            server.anchor(folder);
            match server.cookie_secrets() {
                Ok(secrets) => self.config.cookie_secrets = secrets,
                Err(problem) => self.report(|| start.at_word("cookie-secret-file").error(&problem)),
            }
            self.config.server = server;
        }
        if let Some(log) = self.single("log", start, tables.log) {
            self.config.log = log;
        }
        if let Some(mut tls) = self.single("tls", start, tables.tls) {
            tls.anchor(folder);
            self.config.tls = Some(tls);
        }
        if let Some(rrl) = self.single("rrl", start, tables.rrl) {
            self.config.rrl = rrl.enabled.then_some(rrl);
        }
        for (name, mut hsm) in tables.hsm {
            self.claim(format!("hsm.{name}"), place_of(start, &name));
            hsm.anchor(folder);
            self.config.hsms.insert(name.into_inner(), hsm);
        }
        for (text, table) in tables.key {
            let place = place_of(start, &text);
            let name = text.get_ref().parse::<NameBuf>();
            let name = name.map_err(|error| format!("`{text}` cannot name a key: {error}"));
            let key = name.and_then(|name| {
                self.claim(format!("key.{}", plain(&name)), place);
                Ok((name.clone(), Arc::new(table.into_key(name, folder)?)))
            });
            match key {
                Ok((name, key)) => drop(self.config.keys.insert(name, key)),
                Err(problem) => self.report(|| place.error(&problem)),
            }
        }
        for (name, table) in tables.pattern {
            let place = place_of(start, &name);
            self.claim(format!("pattern.{name}"), place);
            self.patterns.insert(name.into_inner(), (place, anchored(table, folder)));
        }
        for table in tables.source {
            self.sources.push((place_of(start, &table), anchored(table.into_inner(), folder)));
        }
    }

    fn single<T>(&mut self, name: &str, start: Place<'a>, table: Option<Spanned<T>>) -> Option<T> {
        let table = table?;
        self.claim(name.into(), place_of(start, &table));
        Some(table.into_inner())
    }

    fn claim(&mut self, header: String, place: Place<'a>) {
        if let Some(first) = self.defined.insert(header.clone(), place) {
            let problem = format!("[{header}] is given twice; it is also at {}", first.describe());
            self.report(|| place.error(&problem));
        }
    }

    /// Gives each pattern the values of those that it builds on. Each is visited once, so that
    /// patterns may nest to any depth.
    fn resolve_patterns(&mut self) {
        let mut unresolved = std::mem::take(&mut self.patterns);
        while let Some(first) = unresolved.pop_first() {
            let mut chain = vec![first];
            while let Some(parent) = (chain.last())
                .and_then(|(_, (_, table))| unresolved.remove_entry(table.pattern.as_ref()?))
            {
                chain.push(parent);
            }
            if let Some((name, (place, ZoneTable { pattern: Some(parent), .. }))) = chain.last()
                && chain.iter().any(|(name, _)| name == parent)
            {
                let problem = format!(
                    "patterns name each other in a loop, which leads from `{name}` back to \
                     `{parent}`; remove one `pattern` key"
                );
                self.report(|| place.at_word("pattern").error(&problem));
            }
            for (name, (place, table)) in chain.into_iter().rev() {
                let table = self.with_pattern(place, table);
                let settings = ZoneSettings { pattern: Some(name.clone()), ..table.clone().into() };
                self.config.patterns.insert(name.clone(), Arc::new(settings));
                self.patterns.insert(name, (place, table));
            }
        }
    }

    fn resolve_sources(&mut self) {
        for (place, mut table) in std::mem::take(&mut self.sources) {
            let Some(path) = table.path.take() else {
                self.report(|| place.error("a [[source]] needs a `path`"));
                continue;
            };
            let origin = match table.origin.take() {
                None | Some(OriginRule::FileName) => SourceOrigin::FileName,
                Some(OriginRule::Soa) => SourceOrigin::Soa,
            };
            let settings = self.settings(place, table);
            self.config.sources.push(Source { path, origin, confined: true, settings });
        }
    }

    fn resolve_zones(&mut self, parts: &[(&'a File, Part)]) {
        let count = parts.iter().map(|(_, part)| part.zones.len()).sum();
        let mut places = HashMap::<&Name, Place<'a>>::with_capacity(count);
        self.config.zones.reserve_exact(count);
        for (file, part) in parts {
            let settings: Vec<_> = (part.zone_tables.iter())
                .map(|(offset, table)| self.zone_settings(Place { file, offset: *offset }, table))
                .collect();
            for zone in &part.zones {
                let (name, place) = (&zone.name, Place { file, offset: zone.offset });
                match places.entry(name) {
                    Entry::Vacant(entry) => drop(entry.insert(place)),
                    Entry::Occupied(first) => self.report(|| {
                        let first = first.get().describe();
                        place.error(&format!("zone {name} is given twice; it is also at {first}"))
                    }),
                }
                let settings = settings[zone.table].clone();
                self.config.zones.push(Zone { name: name.clone(), settings });
            }
        }
    }

    fn zone_settings(&mut self, place: Place<'a>, table: &ZoneTable) -> Arc<ZoneSettings> {
        let errors = self.diagnostics.errors;
        let settings = self.settings(place, table.clone());
        let is_made_here =
            settings.catalog.as_ref().is_some_and(|c| c.role == CatalogRole::Producer);
        let has_content = settings.file.is_some() || settings.is_secondary() || is_made_here;
        if !has_content && self.diagnostics.errors == errors {
            self.report(|| place.error("the zone has no content; give it a `file` or `primaries`"));
        }
        if is_made_here && (settings.file.is_some() || settings.is_secondary()) {
            self.report(|| {
                place.error("a producer makes its own records; remove `file` and `primaries`")
            });
        }
        settings
    }

    fn settings(&mut self, place: Place<'a>, table: ZoneTable) -> Arc<ZoneSettings> {
        let table = self.with_pattern(place, table);
        self.shared.entry(table).or_insert_with_key(|table| Arc::new(table.clone().into())).clone()
    }

    /// Checks `table`, and fills it in from its pattern, which must be resolved already.
    fn with_pattern(&mut self, place: Place<'a>, mut table: ZoneTable) -> ZoneTable {
        self.check_references(place, &table);
        if let Some((_, pattern)) = table.pattern.as_ref().and_then(|name| self.patterns.get(name))
        {
            table.inherit(pattern);
        }
        table
    }

    fn check_references(&mut self, place: Place<'a>, table: &ZoneTable) {
        for (key, is_given, home) in [
            ("name", table.name.is_some(), "[[zone]]"),
            ("path", table.path.is_some(), "[[source]]"),
            ("origin", table.origin.is_some(), "[[source]]"),
        ] {
            if is_given {
                self.report(|| place.at_word(key).error(&format!("`{key}` belongs in a {home}")));
            }
        }
        for name in table.key_names() {
            self.check_defined(place, "key", &plain(name));
        }
        for name in table.pattern_names() {
            self.check_defined(place, "pattern", name);
        }
        for name in table.dnssec.iter().flat_map(|dnssec| &dnssec.hsm) {
            self.check_defined(place, "hsm", name);
        }
        if let Some(Err(problem)) = table.dnssec.as_ref().map(|dnssec| dnssec.check()) {
            self.report(|| place.at_word("dnssec").error(&problem));
        }
    }

    fn check_defined(&mut self, place: Place<'a>, kind: &str, name: &str) {
        if self.defined.contains_key(&format!("{kind}.{name}")) {
            return;
        }
        let defined = std::mem::take(&mut self.defined);
        self.report(|| {
            let known = defined.keys().filter_map(|key| key.strip_prefix(kind)?.strip_prefix('.'));
            let advice = suggest(name, known);
            place.at_word(name).error(&format!("there is no [{kind}.{name}]; {advice}"))
        });
        self.defined = defined;
    }

    fn report(&mut self, error: impl FnOnce() -> Diagnostic) {
        if self.diagnostics.errors < MAX_ERRORS_SHOWN {
            self.diagnostics.push(error());
        } else {
            self.diagnostics.errors += 1;
        }
    }
}

fn place_of<'a, T>(start: Place<'a>, value: &Spanned<T>) -> Place<'a> {
    Place { offset: start.offset + value.span().start, ..start }
}

/// A key's name as its table's header gives it.
fn plain(name: &Name) -> String {
    name.to_lowercase().to_string().trim_end_matches('.').into()
}
