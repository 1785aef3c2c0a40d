//! Joins the files' tables into one config: applies patterns, and checks names across tables.

mod lists;
mod views;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::os::unix::net;
use std::sync::Arc;

use answer::AccessList;
use diagnostic::{Diagnostic, Diagnostics};
use toml::Spanned;
use wire::{Name, NameBuf, ZoneName};

use crate::DnstapSink;
use crate::access::{AccessValue, UpdateValue};
use crate::document::{Document, Part, Tables, with_resolved_paths};
use crate::location::{ConfigFile, Location, suggest};
use crate::named_lists::NamedLists;
use crate::related_zones::table_fault;
use crate::secrets::SecretFiles;
use crate::signing::DnssecTable;
use crate::view::ViewTable;
use crate::zone::{CatalogRole, OriginRule, ZoneSettings, ZoneTable};
use crate::{Config, Source, SourceOrigin, UpdateRule, Zone};

/// Finding a line takes a pass over its file, and nobody reads more errors than this.
const MAX_ERRORS_SHOWN: usize = 20;

pub(crate) fn resolve(
    documents: Vec<Document>,
    secret_files: SecretFiles,
) -> Result<Config, Diagnostics> {
    let (files, parts): (Vec<_>, Vec<_>) = documents.into_iter().map(|d| (d.file, d.parts)).unzip();
    let mut parts: Vec<(&ConfigFile, Part)> = (files.iter().zip(parts))
        .flat_map(|(file, parts)| parts.into_iter().map(move |part| (file, part)))
        .collect();
    let mut resolver = Resolver { secret_files, ..Resolver::default() };
    for (file, part) in &mut parts {
        resolver.define(Location { file, offset: part.start }, std::mem::take(&mut part.tables));
    }
    resolver.resolve_lists();
    resolver.resolve_views();
    resolver.resolve_policies();
    resolver.resolve_patterns();
    resolver.check_service_tables();
    resolver.resolve_sources();
    resolver.resolve_zones(&parts);
    resolver.relate_zones(&parts);
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| file.text.hash(&mut hasher));
    resolver.config.digest = hasher.finish();
    if resolver.diagnostics.has_errors() { Err(resolver.diagnostics) } else { Ok(resolver.config) }
}

#[derive(Default)]
struct Resolver<'a> {
    config: Config,
    diagnostics: Diagnostics,
    secret_files: SecretFiles,
    written_lists: BTreeMap<String, AccessValue>,
    lists: NamedLists,
    /// What each list with an `acl` entry stands for, so that zones share it.
    access_lists: HashMap<AccessValue, AccessList>,
    update_lists: HashMap<UpdateValue, Arc<[UpdateRule]>>,
    /// Where each table that may stand only once does, by its header.
    defined: HashMap<String, Location<'a>>,
    policies: BTreeMap<String, (Option<Location<'a>>, DnssecTable)>,
    patterns: BTreeMap<String, (Location<'a>, ZoneTable)>,
    views: Vec<(Location<'a>, ViewTable)>,
    sources: Vec<(Location<'a>, ZoneTable)>,
    /// By the table as written, so that no pattern's list is hashed for each zone.
    shared: HashMap<ZoneTable, Arc<ZoneSettings>>,
}

impl<'a> Resolver<'a> {
    fn define(&mut self, start: Location<'a>, tables: Tables) {
        let folder = &start.file.folder;
        if let Some(mut server) = self.single("server", start, tables.server) {
            server.resolve_paths(folder);
            match server.cookie_secrets(self.secret_files) {
                Ok(secrets) => self.config.cookie_secrets = secrets,
                Err(problem) => self.report(|| start.at_word("cookie-secret-file").error(&problem)),
            }
            self.config.server = server;
        }
        if let Some(log) = self.single("log", start, tables.log) {
            self.config.log = log;
        }
        if let Some(mut tls) = self.single("tls", start, tables.tls) {
            tls.resolve_paths(folder);
            self.config.tls = Some(tls);
        }
        if let Some(quic) = self.single("quic", start, tables.quic) {
            self.config.quic = Some(quic);
        }
        if let Some(mut dnstap) = self.single("dnstap", start, tables.dnstap) {
            dnstap.resolve_paths(folder);
            self.config.dnstap = Some(dnstap);
        }
        if let Some(xdp) = self.single("xdp", start, tables.xdp) {
            self.config.xdp = Some(xdp);
        }
        if let Some(rrl) = self.single("rrl", start, tables.rrl) {
            self.config.rrl = rrl.enabled.then_some(rrl);
        }
        if let Some(api) = self.single("api", start, tables.api) {
            self.config.api = Some(api);
        }
        if let Some(mut alias) = self.single("alias", start, tables.alias) {
            Arc::make_mut(&mut alias.resolvers.0)
                .iter_mut()
                .for_each(|it| it.resolve_paths(folder));
            self.config.alias = Some(alias);
        }
        for (name, list) in tables.acl {
            self.define_once(format!("acl.{name}"), location_of(start, &name));
            self.written_lists.insert(name.into_inner(), list);
        }
        for (name, table) in tables.token {
            let location = location_of(start, &name);
            self.define_once(format!("token.{name}"), location);
            let tokens = &mut self.config.api_tokens;
            if let Err(problem) = tokens.add(name.into_inner(), table, folder, self.secret_files) {
                self.report(|| location.error(&problem));
            }
        }
        for (name, mut hsm) in tables.hsm {
            self.define_once(format!("hsm.{name}"), location_of(start, &name));
            hsm.resolve_paths(folder);
            self.config.hsms.insert(name.into_inner(), hsm);
        }
        for (text, table) in tables.key {
            let location = location_of(start, &text);
            let name = text.get_ref().parse::<NameBuf>();
            let name = name.map_err(|error| format!("`{text}` cannot name a key: {error}"));
            let key = name.and_then(|name| {
                self.define_once(format!("key.{}", key_header(&name)), location);
                Ok((name.clone(), Arc::new(table.into_key(name, folder, self.secret_files)?)))
            });
            match key {
                Ok((name, key)) => drop(self.config.keys.insert(name, key)),
                Err(problem) => self.report(|| location.error(&problem)),
            }
        }
        for (name, mut table) in tables.policy {
            let location = location_of(start, &name);
            self.define_once(format!("policy.{name}"), location);
            table.resolve_paths(folder);
            self.policies.insert(name.into_inner(), (Some(location), table));
        }
        for (name, table) in tables.pattern {
            let location = location_of(start, &name);
            self.define_once(format!("pattern.{name}"), location);
            self.patterns.insert(name.into_inner(), (location, with_resolved_paths(table, folder)));
        }
        for table in tables.view {
            let (location, mut table) = (location_of(start, &table), table.into_inner());
            self.define_once(format!("view.{}", table.name), location);
            Arc::make_mut(&mut table.notify.0).iter_mut().for_each(|it| it.resolve_paths(folder));
            self.views.push((location, table));
        }
        for table in tables.source {
            self.sources.push((
                location_of(start, &table),
                with_resolved_paths(table.into_inner(), folder),
            ));
        }
    }

    fn single<T>(
        &mut self,
        name: &str,
        start: Location<'a>,
        table: Option<Spanned<T>>,
    ) -> Option<T> {
        let table = table?;
        self.define_once(name.into(), location_of(start, &table));
        Some(table.into_inner())
    }

    fn define_once(&mut self, header: String, location: Location<'a>) {
        if let Some(first) = self.defined.insert(header.clone(), location) {
            let problem = format!("[{header}] is given twice; it is also at {}", first.describe());
            self.report(|| location.error(&problem));
        }
    }

    fn resolve_policies(&mut self) {
        let mut policies = std::mem::take(&mut self.policies);
        for (name, (location, table)) in &mut policies {
            let Some(location) = *location else { continue };
            if table.policy.replace(name.clone()).is_some() {
                let problem = "a policy cannot name another; `policy` belongs in a zone's `dnssec`";
                self.report(|| location.at_word("policy").error(problem));
            }
            let errors = self.diagnostics.errors;
            self.check_dnssec(location, table);
            if self.diagnostics.errors > errors {
                // Its zones would each report the same.
                *table = DnssecTable::default();
            }
        }
        for (name, table) in DnssecTable::built_in() {
            policies.entry(name.into()).or_insert((None, table));
        }
        let name = String::from("default");
        let mut default = policies[&name].1.clone();
        default.policy = Some(name);
        self.config.default_signing.dnssec = Some(Box::new(default.into()));
        self.policies = policies;
    }

    fn check_service_tables(&mut self) {
        if let Some(&location) = self.defined.get("quic").filter(|_| self.config.tls.is_none()) {
            self.report(|| {
                location
                    .error("QUIC needs a certificate; add a [tls] table, which needs no `listen`")
            });
        }
        let Config { quic, server, dnstap, .. } = &self.config;
        let is_taken = |ours: &&SocketAddr| {
            server.listen.iter().any(|it| {
                let has_wildcard = it.ip().is_unspecified() || ours.ip().is_unspecified();
                it.port() == ours.port()
                    && it.is_ipv4() == ours.is_ipv4()
                    && (has_wildcard || it.ip() == ours.ip())
            })
        };
        let taken = quic.iter().flat_map(|it| &it.listen).find(is_taken);
        let taken = taken.map(|it| {
            format!("`listen` of [server] has {it} for UDP already; give QUIC another port")
        });
        let too_long = dnstap.as_ref().filter(|it| matches!(&it.sink, DnstapSink::Unix(path) if net::SocketAddr::from_pathname(path).is_err()));
        let too_long =
            too_long.map(|it| format!("{} is too long for a socket; give a shorter path", it.sink));
        for (table, key, problem) in [("quic", "listen", taken), ("dnstap", "sink", too_long)] {
            if let Some((&location, problem)) = self.defined.get(table).zip(problem) {
                self.report(|| location.at_word(key).error(&problem));
            }
        }
        if let Some((api, &location)) = self.config.api.clone().zip(self.defined.get("api")) {
            api.pattern.iter().for_each(|name| self.check_defined(location, "pattern", name));
            if api.listen.is_empty() {
                self.report(|| location.error("the API needs an address in `listen`"));
            }
            if api.tls && self.config.tls.is_none() {
                let problem =
                    "`tls` needs a certificate; add a [tls] table, which needs no `listen`";
                self.report(|| location.at_word("tls").error(problem));
            }
        }
        if let Some((alias, &location)) = self.config.alias.clone().zip(self.defined.get("alias")) {
            if alias.resolvers().is_empty() {
                self.report(|| location.error("`resolvers` is empty; name one, or remove [alias]"));
            }
            for name in alias.resolvers().iter().flat_map(|peer| &peer.key) {
                self.check_defined(location, "key", &key_header(name));
            }
        }
    }

    /// Fills in a zone's own `dnssec` table from its policy, and checks it.
    fn resolve_dnssec(&mut self, location: Location<'a>, table: &mut DnssecTable) {
        if let Some(name) = table.policy.clone() {
            match self.policies.get(&name) {
                Some((_, policy)) => table.inherit(policy),
                None => {
                    let advice = suggest(&name, self.policies.keys().map(String::as_str));
                    let problem = format!("there is no [policy.{name}]; {advice}");
                    self.report(|| location.at_word(&name).error(&problem));
                }
            }
        }
        self.check_dnssec(location, table);
    }

    fn check_dnssec(&mut self, location: Location<'a>, table: &DnssecTable) {
        for name in table.hsm.iter().chain(&table.ksk_hsm) {
            self.check_defined(location, "hsm", name);
        }
        for name in table.peers().flat_map(|peer| &peer.key) {
            self.check_defined(location, "key", &key_header(name));
        }
        if let Err((key, problem)) = table.check() {
            self.report(|| location.at_word(key).error(&problem));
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
            if let Some((name, (location, ZoneTable { pattern: Some(parent), .. }))) = chain.last()
                && chain.iter().any(|(name, _)| name == parent)
            {
                let problem = format!(
                    "patterns name each other in a loop, which leads from `{name}` back to \
                     `{parent}`; remove one `pattern` key"
                );
                self.report(|| location.at_word("pattern").error(&problem));
            }
            for (name, (location, table)) in chain.into_iter().rev() {
                self.check_names(location, table.update_rules(), None);
                self.refuse_view_key(location, &table);
                let table = self.with_pattern(location, table);
                let settings = ZoneSettings { pattern: Some(name.clone()), ..table.clone().into() };
                self.config.patterns.insert(name.clone(), Arc::new(settings));
                self.patterns.insert(name, (location, table));
            }
        }
    }

    fn resolve_sources(&mut self) {
        for (location, mut table) in std::mem::take(&mut self.sources) {
            let Some(path) = table.path.take() else {
                self.report(|| location.error("a [[source]] needs a `path`"));
                continue;
            };
            let origin = match table.origin.take() {
                None | Some(OriginRule::FileName) => SourceOrigin::FileName,
                Some(OriginRule::Soa) => SourceOrigin::Soa,
            };
            self.check_names(location, table.update_rules(), None);
            self.refuse_view_key(location, &table);
            let settings = self.settings(location, table);
            self.config.sources.push(Source { path, origin, confined: true, settings });
        }
    }

    fn resolve_zones(&mut self, parts: &[(&'a ConfigFile, Part)]) {
        let count = parts.iter().map(|(_, part)| part.zones.len()).sum();
        let mut locations = HashMap::<&ZoneName, Location<'a>>::with_capacity(count);
        self.config.zones.reserve_exact(count);
        for (file, part) in parts {
            let settings: Vec<_> = (part.zone_tables.iter())
                .map(|(offset, table)| {
                    self.zone_settings(Location { file, offset: *offset }, table)
                })
                .collect();
            for zone in &part.zones {
                let (name, location) = (&zone.name, Location { file, offset: zone.offset });
                match locations.entry(name) {
                    Entry::Vacant(entry) => drop(entry.insert(location)),
                    Entry::Occupied(first) => self.report(|| {
                        let first = first.get().describe();
                        location
                            .error(&format!("zone {name} is given twice; it is also at {first}"))
                    }),
                }
                let settings = settings[zone.table].clone();
                self.check_names(location, settings.allow_update.iter(), Some(name));
                self.config.zones.push(Zone { name: name.clone(), settings });
            }
        }
    }

    fn zone_settings(&mut self, location: Location<'a>, table: &ZoneTable) -> Arc<ZoneSettings> {
        let errors = self.diagnostics.errors;
        let settings = self.settings(location, table.clone());
        let is_producer =
            settings.catalog.as_ref().is_some_and(|c| c.role == CatalogRole::Producer);
        let has_content = settings.file.is_some() || settings.is_secondary() || is_producer;
        if !has_content && self.diagnostics.errors == errors {
            self.report(|| {
                location.error("the zone has no content; give it a `file` or `primaries`")
            });
        }
        if is_producer && (settings.file.is_some() || settings.is_secondary()) {
            self.report(|| {
                location.error("a producer makes its own records; remove `file` and `primaries`")
            });
        }
        settings
    }

    fn settings(&mut self, location: Location<'a>, table: ZoneTable) -> Arc<ZoneSettings> {
        let whole = self.with_pattern(location, table.clone());
        self.shared.entry(table).or_insert_with(|| Arc::new(whole.into())).clone()
    }

    /// Checks `table`, and fills it in from its pattern, which must be resolved already.
    fn with_pattern(&mut self, location: Location<'a>, mut table: ZoneTable) -> ZoneTable {
        self.check_references(location, &table);
        if let Err(fault) = self.expand_lists(&mut table) {
            self.report_fault(location, &fault);
        }
        if let Some(dnssec) = &mut table.dnssec {
            self.resolve_dnssec(location, dnssec);
        }
        if table.verify_timeout.is_some_and(|it| it.0.as_secs() == 0) {
            let problem = "`verify-timeout` must be a second or more";
            self.report(|| location.at_word("verify-timeout").error(problem));
        }
        if table.view.as_ref().is_some_and(|it| it.as_slice().is_empty()) {
            self.report(|| {
                location.at_word("view").error("`view` is empty; name a view, or remove the key")
            });
        }
        let own_key =
            (table.has_anchors().then_some("trust-anchors")).or(table.verify.map(|_| "verify"));
        if let Some((_, pattern)) = table.pattern.as_ref().and_then(|name| self.patterns.get(name))
        {
            table.inherit(pattern);
        }
        if let Some(key) = own_key.filter(|_| table.has_anchors() && table.verify == Some(false)) {
            let problem = "`trust-anchors` would protect nothing with verify = false; set \
                           verify = true, or trust-anchors = []";
            self.report(|| location.at_word(key).error(problem));
        }
        if (table.views.is_some() || table.reverse_from.is_some() || table.child_ds.is_some())
            && let Some((word, problem)) = table_fault(&table.clone().into())
        {
            self.report(|| location.at_word(&word).error(&problem));
        }
        table
    }

    fn check_references(&mut self, location: Location<'a>, table: &ZoneTable) {
        for (key, is_given, home) in [
            ("name", table.name.is_some(), "[[zone]]"),
            ("path", table.path.is_some(), "[[source]]"),
            ("origin", table.origin.is_some(), "[[source]]"),
        ] {
            if is_given {
                self.report(|| {
                    location.at_word(key).error(&format!("`{key}` belongs in a {home}"))
                });
            }
        }
        for name in table.key_names() {
            self.check_defined(location, "key", &key_header(name));
        }
        for name in table.view_names() {
            self.check_view(location, name);
        }
        for name in table.pattern_names() {
            self.check_defined(location, "pattern", name);
        }
    }

    fn check_names<'r>(
        &mut self,
        location: Location<'a>,
        rules: impl Iterator<Item = &'r UpdateRule>,
        apex: Option<&Name>,
    ) {
        for (name, problem) in rules.flat_map(|it| it.faulty_names(apex)) {
            self.report(|| location.at_word(name).error(&problem));
        }
    }

    fn check_defined(&mut self, location: Location<'a>, kind: &str, name: &str) {
        if self.defined.contains_key(&format!("{kind}.{name}")) {
            return;
        }
        let defined = std::mem::take(&mut self.defined);
        self.report(|| {
            let known = defined.keys().filter_map(|key| key.strip_prefix(kind)?.strip_prefix('.'));
            let advice = suggest(name, known);
            location.at_word(name).error(&format!("there is no [{kind}.{name}]; {advice}"))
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

fn location_of<'a, T>(start: Location<'a>, value: &Spanned<T>) -> Location<'a> {
    Location { offset: start.offset + value.span().start, ..start }
}

/// A key's name as its table's header gives it.
fn key_header(name: &Name) -> String {
    name.to_lowercase().to_string().trim_end_matches('.').into()
}
