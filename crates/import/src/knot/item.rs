//! The items of knot.conf, their settings, and the values of those.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::rc::Rc;

use diagnostic::Diagnostic;
use ipnet::IpNet;

use crate::addresses::Addresses;
use crate::origin::{HasOrigin, Origin, holds_secret};

pub(super) const MEND: &str = "mend it, until `knotc conf-check` accepts the config";

pub(super) struct Item {
    pub(super) section: Rc<str>,
    /// The line with the identifier, or with the name of a plain section.
    pub(super) head: Setting,
    pub(super) settings: Vec<Setting>,
}

impl Item {
    pub(super) fn new(section: Rc<str>, head: Setting) -> Self {
        Self { section, head, settings: Vec::new() }
    }

    pub(super) fn id(&self) -> &str {
        self.head.values.first().map_or("", |id| id)
    }

    /// Of an option that takes one value, the last line counts.
    pub(super) fn get(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().rfind(|it| it.name == name)
    }

    /// Of an option that takes a list, all lines count. Each value comes with its line.
    pub(super) fn values(&self, name: &str) -> Vec<(&Setting, &str)> {
        let lines = self.settings.iter().filter(|it| it.name == name);
        lines.flat_map(|line| line.values.iter().map(move |value| (line, &**value))).collect()
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, Diagnostic> {
        self.get(name).map(Setting::value).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>, Diagnostic> {
        self.get(name).map(Setting::flag).transpose()
    }

    /// The addresses, prefixes and ranges of the option, if it has any. A UNIX socket is none.
    pub(super) fn addresses(&self, name: &str) -> Result<Option<Addresses>, Diagnostic> {
        let sets = self
            .values(name)
            .into_iter()
            .map(|(line, text)| line.addresses(text))
            .collect::<Result<Vec<_>, _>>()?;
        Ok((!sets.is_empty()).then(|| Addresses::union_of(sets)))
    }
}

pub(super) struct Setting {
    pub(super) file: Rc<Path>,
    pub(super) line: u32,
    pub(super) section: Rc<str>,
    pub(super) name: String,
    pub(super) values: Vec<String>,
}

impl Setting {
    pub(super) fn value(&self) -> Result<&str, Diagnostic> {
        match &self.values[..] {
            [value] => Ok(value),
            _ => Err(self.error("this takes one value")),
        }
    }

    /// Whether the one value is `word`, in any case.
    /// `text` is one of its values.
    pub(super) fn addresses(&self, text: &str) -> Result<Addresses, Diagnostic> {
        let range = |(first, last): (&str, &str)| {
            Some(Addresses::between(first.parse().ok()?, last.parse().ok()?))
        };
        (text.parse::<IpAddr>().ok().map(Addresses::from))
            .or_else(|| text.parse::<IpNet>().ok().map(Addresses::from))
            .or_else(|| text.split_once('-').and_then(range))
            .or_else(|| text.starts_with('/').then(Addresses::default))
            .ok_or_else(|| self.error("this takes addresses, prefixes or ranges"))
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.value().is_ok_and(|value| value.eq_ignore_ascii_case(word))
    }

    pub(super) fn flag(&self) -> Result<bool, Diagnostic> {
        match &*self.value()?.to_ascii_lowercase() {
            "on" | "true" => Ok(true),
            "off" | "false" => Ok(false),
            _ => Err(self.error("this takes on or off")),
        }
    }

    /// A number or a size.
    pub(super) fn number(&self) -> Result<u64, Diagnostic> {
        let units = [("B", 1), ("K", 1 << 10), ("M", 1 << 20), ("G", 1 << 30), ("", 1)];
        self.with_unit(&units)?.ok_or_else(|| self.error("this takes a number"))
    }

    pub(super) fn duration(&self) -> Result<u32, Diagnostic> {
        const DAY: u64 = 86_400;
        let units = [
            ("s", 1),
            ("m", 60),
            ("h", 3600),
            ("d", DAY),
            ("w", 7 * DAY),
            ("M", 30 * DAY),
            ("y", 365 * DAY),
            ("", 1),
        ];
        let seconds = self.with_unit(&units)?.ok_or_else(|| self.error("this takes a time"))?;
        Ok(seconds.try_into().unwrap_or(u32::MAX))
    }

    fn with_unit(&self, units: &[(&str, u64)]) -> Result<Option<u64>, Diagnostic> {
        let text = self.value()?;
        Ok(units.iter().find_map(|(unit, factor)| {
            text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(*factor)
        }))
    }

    pub(super) fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.place(Diagnostic::error(message, MEND))
    }
}

/// A key store's `config` may hold a PIN, and any misspelt option of a key its secret.
impl HasOrigin for Setting {
    fn origin(&self) -> Origin {
        let may_be_secret = ["key", "keystore"].contains(&&*self.section) && self.name != "id";
        let is_secret = ["secret", "password"].iter().any(|word| self.name.contains(word))
            || self.values.iter().any(|value| holds_secret(value));
        let text = match &self.values[..] {
            _ if may_be_secret || is_secret => format!("{}: ...", self.name),
            [] if self.section.is_empty() => format!("{}:", self.name),
            [value] => format!("{}: {value}", self.name),
            values => format!("{}: [{}]", self.name, values.join(", ")),
        };
        Origin { file: self.file.clone(), line: self.line, name: self.name.clone(), text }
    }
}

/// Reads `ADDRESS[@PORT]`. Gives nothing for anything else, such as a UNIX socket.
pub(super) fn socket(text: &str, default_port: u16) -> Option<SocketAddr> {
    let (address, port) = match text.rsplit_once('@') {
        Some((address, port)) => (address, port.parse().ok()?),
        None => (text, default_port),
    };
    Some(SocketAddr::new(address.parse().ok()?, port))
}
