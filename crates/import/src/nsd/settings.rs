//! The options that patterns and zones share.

use std::net::IpAddr;

use diagnostic::Diagnostic;
use wire::NameBuf;

use super::access::{self, Peer, Rule};
use super::keys::Keys;
use super::server::ServerOptions;
use super::syntax::Statement;
use super::unsupported;
use crate::output::{Output, Table};
use crate::tsig_keys::plain_name;

/// The pattern of the members that NSD has none for, and so does not serve.
pub(crate) const UNSERVED: &str = "unserved-member";

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// NSD's `zonefile`. An empty one means that the zone has no file.
    file: Option<String>,
    /// Whether there is a `request-xfr`, even one that could not be carried over.
    pub(crate) is_secondary: bool,
    pub(crate) primaries: Vec<Peer>,
    notify: Vec<Peer>,
    sources: Vec<IpAddr>,
    allow_notify: Vec<Rule>,
    allow_transfer: Vec<Rule>,
    allow_query: Option<Vec<Rule>>,
    max_transfer_size: Option<i64>,
    pub(crate) role: Option<Role>,
    pub(crate) member_pattern: Option<String>,
    /// Options that become one key each.
    simple: Table,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Role {
    Consumer,
    Producer,
    /// The catalog that lists the zone, and its group there.
    Member(String, String),
}

/// The other clauses that a pattern or a zone may refer to.
pub(crate) struct Context<'a> {
    pub(crate) server_options: &'a ServerOptions,
    pub(crate) keys: &'a Keys,
    /// The patterns that a catalog's groups may name.
    pub(crate) groups: Vec<&'a str>,
}

impl Settings {
    /// Takes in one option of the pattern or zone `name`.
    pub(crate) fn apply(
        &mut self,
        name: &str,
        option: &Statement,
        context: &Context<'_>,
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let number =
            || option.parsed::<u64>("a number").map(|number| number.min(i64::MAX as u64) as i64);
        let keys = context.keys;
        match &*option.name {
            "zonefile" => self.file = Some(option.value()?.into()),
            "request-xfr" => {
                self.is_secondary = true;
                add(&mut self.primaries, Peer::parse(option, keys, out)?);
            }
            "notify" => add(&mut self.notify, Peer::parse(option, keys, out)?),
            "outgoing-interface" => {
                let source = access::socket(option, option.value()?, 0)?;
                if source.port() != 0 {
                    out.report_changed(option, "the port to send from is always random");
                }
                add(&mut self.sources, [source.ip()]);
            }
            "allow-notify" => add(&mut self.allow_notify, Rule::parse(option, keys, out)?),
            "allow-query" => {
                add(self.allow_query.get_or_insert_default(), Rule::parse(option, keys, out)?)
            }
            "provide-xfr" if context.server_options.transfers_need_certificate => {
                out.report_dropped(
                    option,
                    "`tls-auth-xfr-only` is not, so this entry allows nobody",
                );
            }
            "provide-xfr" => add(&mut self.allow_transfer, Rule::parse(option, keys, out)?),
            "size-limit-xfr" => self.max_transfer_size = Some(number()?),
            "ixfr-size" if number()? == 0 => {
                out.report_dropped(option, "history always has a bound, `history-size`")
            }
            "ixfr-size" => self.simple.set("history-size", number()?),
            "zonestats" if option.value()? == "%s" => self.simple.set("metrics", true),
            "zonestats" => out.report_dropped(
                option,
                "zones are not grouped; `metrics = true` counts each by itself",
            ),
            "catalog" => match option.value()? {
                "consumer" => self.role = Some(Role::Consumer),
                "producer" => self.role = Some(Role::Producer),
                _ => return Err(option.error("`catalog:` takes consumer or producer".into())),
            },
            "catalog-member-pattern" if !context.groups.contains(&option.value()?) => {
                return Err(option.error("there is no such pattern for members".into()));
            }
            "catalog-member-pattern" => self.member_pattern = Some(option.value()?.into()),
            "catalog-producer-zone" => {
                self.role = Some(Role::Member(
                    plain_name(&option.parsed::<NameBuf>("a domain name")?),
                    name.into(),
                ));
            }
            other => {
                let timers = ["min-refresh", "max-refresh", "min-retry", "max-retry"];
                match timers.into_iter().find(|key| other.strip_suffix("-time") == Some(key)) {
                    Some(key) => {
                        self.simple.set(key, format!("{}s", number()?.clamp(1, i32::MAX.into())))
                    }
                    None => unsupported::report(option, out),
                }
            }
        }
        Ok(())
    }

    /// In NSD a pattern's lists are added to, where ours are replaced.
    pub(crate) fn include(&mut self, pattern: &Self) {
        let pattern = pattern.clone();
        self.file = pattern.file.or(self.file.take());
        self.is_secondary |= pattern.is_secondary;
        add(&mut self.primaries, pattern.primaries);
        add(&mut self.notify, pattern.notify);
        add(&mut self.sources, pattern.sources);
        add(&mut self.allow_notify, pattern.allow_notify);
        add(&mut self.allow_transfer, pattern.allow_transfer);
        if let Some(rules) = pattern.allow_query {
            add(self.allow_query.get_or_insert_default(), rules);
        }
        self.max_transfer_size = pattern.max_transfer_size.or(self.max_transfer_size);
        self.role = pattern.role.or(self.role.take());
        self.member_pattern = pattern.member_pattern.or(self.member_pattern.take());
        self.simple.set_all(&pattern.simple);
    }

    /// NSD's `zonefile`, unless that is absent or empty.
    pub(crate) fn file(&self) -> Option<&str> {
        self.file.as_deref().filter(|file| !file.is_empty())
    }

    /// Our keys for these settings. `file` is [`Settings::file`] as a template of ours.
    pub(crate) fn table(&self, file: Option<String>, context: &Context<'_>) -> Table {
        let mut table = Table::default();
        let Context { server_options, keys, .. } = context;
        if let Some(file) = file {
            table.set("file", file);
            table.set("include-base", &*server_options.zones_dir.to_string_lossy());
            if self.is_secondary {
                table.set("write-interval", format!("{}s", server_options.write_interval));
            }
        }
        let peers =
            |peers: &[Peer]| peers.iter().map(|peer| peer.table(&self.sources)).collect::<Vec<_>>();
        let rules = |rules: &[Rule]| rules.iter().map(Rule::table).collect::<Vec<_>>();
        let mut allow_notify = self.allow_notify.clone();
        for primary in &self.primaries {
            add(&mut allow_notify, Rule::deny_notify_from(primary, &self.allow_notify, keys));
        }
        for (key, list) in [
            ("primaries", peers(&self.primaries)),
            ("allow-notify", rules(&allow_notify)),
            ("notify", peers(&self.notify)),
            ("allow-transfer", rules(&self.allow_transfer)),
        ] {
            if !list.is_empty() {
                table.set_list(key, list);
            }
        }
        self.allow_query.as_ref().inspect(|list| table.set_list("allow-query", rules(list)));
        if let Some(size) = self.max_transfer_size.filter(|&size| size > 0 && self.is_secondary) {
            table.set("max-zone-size", size);
        }
        self.role.as_ref().inspect(|role| table.set("catalog", self.catalog(role, context)));
        table.set_all(&self.simple);
        table
    }

    fn catalog(&self, role: &Role, context: &Context<'_>) -> Table {
        let mut catalog = Table::default();
        match role {
            Role::Producer => catalog.set("role", "producer"),
            Role::Member(zone, group) => {
                catalog.set("role", "member");
                catalog.set("zone", &**zone);
                catalog.set("group", &**group);
            }
            Role::Consumer => {
                catalog.set("role", "consumer");
                catalog.set("pattern", self.member_pattern.as_deref().unwrap_or(UNSERVED));
                // To NSD, a member's group is the name of its pattern.
                let mut groups = Table::default();
                context.groups.iter().for_each(|&name| groups.set(name, name));
                catalog.set("groups", groups);
            }
        }
        catalog
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
