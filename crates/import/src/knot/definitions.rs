//! What a zone of knot.conf inherits, or may refer to by its identifier.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use diagnostic::Diagnostic;

use super::item::{Item, Setting};
use super::unsupported;
use crate::files::find_folder;
use crate::output::Output;
use crate::tsig_keys::TsigKeys;

/// As Linux distributions build Knot.
const DEFAULT_STORAGE: &str = "/var/lib/knot";

pub(super) struct Definitions<'a> {
    pub(super) main: &'a Path,
    pub(super) keys: TsigKeys,
    pub(super) zones: Vec<&'a Item>,
    /// The settings of the plain sections, each of which may stand many times.
    plain: HashMap<&'a str, Vec<&'a Setting>>,
    by_id: HashMap<(&'a str, &'a str), &'a Item>,
}

/// A zone with its template, or a template alone.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) item: &'a Item,
    pub(super) template: Option<&'a Item>,
}

/// A query module, with its settings if it has any.
pub(super) struct Module<'a> {
    pub(super) line: &'a Setting,
    pub(super) name: &'a str,
    pub(super) item: Option<&'a Item>,
}

impl<'a> Definitions<'a> {
    /// Writes the keys, and reports the options that have no counterpart.
    pub(super) fn read(
        items: &'a [Item],
        main: &'a Path,
        out: &mut Output,
    ) -> Result<Self, Diagnostic> {
        let mut this = Self {
            main,
            keys: TsigKeys::default(),
            zones: Vec::new(),
            plain: HashMap::new(),
            by_id: HashMap::new(),
        };
        for item in items {
            match &*item.section {
                "zone" => {
                    this.zones.push(item);
                    continue;
                }
                "key" => {
                    let algorithm = item.text("algorithm")?.unwrap_or("hmac-sha256");
                    this.keys.add(
                        &item.head,
                        [item.id(), algorithm, item.text("secret")?.unwrap_or_default()],
                        out,
                    )?;
                }
                section if item.head.values.is_empty() => {
                    this.plain.entry(section).or_default().extend(&item.settings)
                }
                section => {
                    if this.by_id.insert((section, item.id()), item).is_some() && section != "log" {
                        return Err(item.head.error("this identifier is defined twice"));
                    }
                }
            }
            unsupported::report_others(item, out);
            out.flush();
        }
        Ok(this)
    }

    /// The settings of a plain section, in order.
    pub(super) fn section(&self, section: &str) -> &[&'a Setting] {
        self.plain.get(section).map_or(&[], |settings| settings)
    }

    pub(super) fn setting(&self, section: &str, name: &str) -> Option<&'a Setting> {
        self.section(section).iter().rfind(|it| it.name == name).copied()
    }

    pub(super) fn find(&self, section: &str, id: &str) -> Option<&'a Item> {
        self.by_id.get(&(section, id)).copied()
    }

    /// The item that `line` refers to.
    pub(super) fn item(
        &self,
        section: &'a str,
        id: &'a str,
        line: &Setting,
    ) -> Result<&'a Item, Diagnostic> {
        self.find(section, id).ok_or_else(|| line.error(format!("there is no {section} `{id}`")))
    }

    /// A zone that names a template inherits nothing from `default`.
    pub(super) fn scope(&self, zone: &'a Item) -> Result<Scope<'a>, Diagnostic> {
        let template = match zone.get("template") {
            Some(line) => Some(self.item("template", line.value()?, line)?),
            None => self.find("template", "default"),
        };
        Ok(Scope { item: zone, template })
    }

    /// The modules of all zones.
    pub(super) fn global_modules(&self) -> Result<Vec<Module<'a>>, Diagnostic> {
        self.modules(
            self.find("template", "default")
                .map(|it| it.values("global-module"))
                .unwrap_or_default(),
        )
    }

    /// Each value is `NAME` or `NAME/ID`.
    pub(super) fn modules(
        &self,
        values: Vec<(&'a Setting, &'a str)>,
    ) -> Result<Vec<Module<'a>>, Diagnostic> {
        let module = |(line, text): (&'a Setting, &'a str)| match text.split_once('/') {
            Some((name, id)) => Ok(Module { line, name, item: Some(self.item(name, id, line)?) }),
            None => Ok(Module { line, name: text, item: None }),
        };
        values.into_iter().map(module).collect()
    }

    /// The folder that a `storage` names. Absolute, since the new config may be put anywhere.
    pub(super) fn storage(&self, line: Option<&Setting>) -> Result<PathBuf, Diagnostic> {
        Ok(line
            .map(Setting::value)
            .transpose()?
            .map_or(DEFAULT_STORAGE.into(), |name| find_folder(self.main, name)))
    }
}

impl<'a> Scope<'a> {
    pub(super) fn get(self, name: &str) -> Option<&'a Setting> {
        self.item.get(name).or_else(|| self.template?.get(name))
    }

    /// The zone's own list replaces its template's.
    pub(super) fn values(self, name: &str) -> Vec<(&'a Setting, &'a str)> {
        self.template.filter(|_| self.item.get(name).is_none()).unwrap_or(self.item).values(name)
    }

    pub(super) fn is_on(self, name: &str) -> Result<bool, Diagnostic> {
        self.get(name).map_or(Ok(false), Setting::flag)
    }
}
