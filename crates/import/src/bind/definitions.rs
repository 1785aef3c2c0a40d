//! What a zone of named.conf inherits, or may refer to by name.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use diagnostic::Diagnostic;
use ipnet::IpNet;

use super::statement::{Statement, all, find};
use super::{acl, unsupported};
use crate::files::{find_folder, folder_of};
use crate::output::Output;
use crate::tsig_keys::TsigKeys;

#[derive(Clone)]
pub(super) struct Definitions<'a> {
    pub(super) options: &'a [Statement],
    /// The options of the view in which this holds.
    pub(super) view: Vec<&'a Statement>,
    pub(super) zones: Vec<&'a Statement>,
    pub(super) directory: PathBuf,
    pub(super) port: u16,
    pub(super) tls_port: u16,
    pub(super) keys: TsigKeys,
    /// The `server` statements, those with the longest prefixes first.
    servers: Vec<(IpNet, &'a [Statement])>,
    /// By kind, and by name in lower case.
    named: HashMap<(&'a str, String), &'a Statement>,
}

impl<'a> Definitions<'a> {
    /// Writes the keys, and reports the statements that have no counterpart.
    pub(super) fn read(
        top: &'a [Statement],
        main: &Path,
        out: &mut Output,
    ) -> Result<Self, Diagnostic> {
        if let Some(second) = all(top, "options").nth(1) {
            return Err(second.error("`options` is given twice"));
        }
        let options = find(top, "options").map_or(Ok(&[][..]), Statement::last_block)?;
        let port = |name, default| {
            let parse =
                |it: &Statement| it.number()?.try_into().map_err(|_| it.error("this takes a port"));
            find(options, name).map_or(Ok(default), parse)
        };
        let directory = find(options, "directory").map(Statement::value).transpose()?;
        let mut this = Self {
            options,
            view: Vec::new(),
            zones: Vec::new(),
            directory: directory.map_or_else(|| folder_of(main), |name| find_folder(main, name)),
            port: port("port", 53)?,
            tls_port: port("tls-port", 853)?,
            keys: TsigKeys::default(),
            servers: Vec::new(),
            named: HashMap::new(),
        };

        for statement in top {
            if !this.define(statement, out)? && !["options", "view"].contains(&&*statement.name) {
                // The next statement would be lost with it.
                if ["logging", "controls"].contains(&&*statement.name) {
                    statement.last_block()?;
                }
                unsupported::report(statement, out);
                out.flush();
            }
        }
        // Our keys belong to no view.
        let mut of_views = HashSet::new();
        for view in all(top, "view") {
            for key in all(view.last_block()?, "key") {
                if of_views.insert(key_values(key)?) {
                    this.keys.add(key, key_values(key)?, out)?;
                }
            }
        }
        this.sort_servers();
        Ok(this)
    }

    /// What holds inside `view`.
    pub(super) fn within(&self, view: &'a Statement, out: &mut Output) -> Result<Self, Diagnostic> {
        let mut this = Self { zones: Vec::new(), servers: Vec::new(), ..self.clone() };
        for statement in view.last_block()?.iter().filter(|it| it.name != "key") {
            if !this.define(statement, out)? {
                this.view.push(statement);
            }
        }
        this.servers.extend(&self.servers);
        this.sort_servers();
        Ok(this)
    }

    fn sort_servers(&mut self) {
        self.servers.sort_by_key(|(net, _)| std::cmp::Reverse(net.prefix_len()));
    }

    /// Gives false for a statement that defines nothing.
    fn define(&mut self, statement: &'a Statement, out: &mut Output) -> Result<bool, Diagnostic> {
        match &*statement.name {
            "zone" => self.zones.push(statement),
            "key" => self.keys.add(statement, key_values(statement)?, out)?,
            "server" => {
                let net = acl::prefix(statement.label()?);
                let net =
                    net.ok_or_else(|| statement.error("this needs an address or a prefix"))?;
                let block = statement.last_block()?;
                unsupported::report_others(block, super::peers::SERVER_OPTIONS, out);
                out.flush();
                self.servers.push((net, block));
            }
            "primaries" | "masters" | "remote-servers" | "parental-agents" => {
                self.name("remote-servers", statement)?
            }
            kind @ ("acl" | "tls" | "key-store") => self.name(kind, statement)?,
            "dnssec-policy" if statement.block().is_ok() => {
                self.name("dnssec-policy", statement)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn name(&mut self, kind: &'a str, statement: &'a Statement) -> Result<(), Diagnostic> {
        statement.last_block()?;
        match self.named.insert((kind, statement.label()?.to_ascii_lowercase()), statement) {
            Some(_) => Err(statement.error("this name is defined twice")),
            None => Ok(()),
        }
    }

    pub(super) fn find(&self, kind: &'a str, name: &str) -> Option<&'a Statement> {
        self.named.get(&(kind, name.to_ascii_lowercase())).copied()
    }

    /// The definition that `user` refers to.
    pub(super) fn named(
        &self,
        kind: &'a str,
        name: &str,
        user: &Statement,
    ) -> Result<&'a Statement, Diagnostic> {
        self.find(kind, name).ok_or_else(|| user.error(format!("there is no {kind} `{name}`")))
    }

    /// The option as the zone gives it, or else its view, or else `options`.
    pub(super) fn inherited(&self, zone: &'a [Statement], name: &str) -> Option<&'a Statement> {
        let in_view = || self.view.iter().rfind(|it| it.name == name).copied();
        find(zone, name).or_else(in_view).or_else(|| find(self.options, name))
    }

    /// The options of the `server` statement for this address.
    pub(super) fn server(&self, address: std::net::IpAddr) -> &'a [Statement] {
        self.servers.iter().find(|(net, _)| net.contains(&address)).map_or(&[], |(_, block)| block)
    }

    /// Absolute, since the new config may be put anywhere.
    pub(super) fn path(&self, option: &Statement) -> Result<PathBuf, Diagnostic> {
        Ok(self.directory.join(option.value()?).components().collect())
    }
}

/// Its name, its algorithm and its secret.
fn key_values(key: &Statement) -> Result<[&str; 3], Diagnostic> {
    let block = key
        .last_block()
        .map_err(|_| key.error_without_text("a key needs a block, and then a `;`"))?;
    let mut values = [key.label()?, "", ""];
    for option in block {
        match (&*option.name, option.value()) {
            ("algorithm", Ok(value)) => values[1] = value,
            ("secret", Ok(value)) => values[2] = value,
            _ => {
                return Err(
                    option.error_without_text("a key has `algorithm NAME;` and `secret \"TEXT\";`")
                );
            }
        }
    }
    Ok(values)
}
