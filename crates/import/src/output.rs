//! The TOML that is written, and the report beside it.

use std::fmt::Display;

use diagnostic::{Diagnostic, Diagnostics, Printable};
use toml::Value;

use crate::syntax::Statement;

/// Keys and values in the order in which they are written, each value as TOML.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Table(pub(crate) Vec<(&'static str, String)>);

impl Table {
    pub(crate) fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.set_toml(key, value.into().to_string());
    }

    pub(crate) fn set_toml(&mut self, key: &'static str, toml: String) {
        match self.0.iter_mut().find(|(old, _)| *old == key) {
            Some((_, old)) => *old = toml,
            None => self.0.push((key, toml)),
        }
    }

    pub(crate) fn set_list(&mut self, key: &'static str, entries: &[Self]) {
        let list = match entries {
            [] => "[]".into(),
            [only] => format!("[{}]", only.inline()),
            _ => {
                let lines: String =
                    entries.iter().map(|entry| format!("    {},\n", entry.inline())).collect();
                format!("[\n{lines}]")
            }
        };
        self.set_toml(key, list);
    }

    pub(crate) fn inline(&self) -> String {
        let pairs: Vec<String> =
            self.0.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        format!("{{ {} }}", pairs.join(", "))
    }
}

#[derive(Default)]
pub(crate) struct Output {
    toml: String,
    /// Comments that wait for the table that they belong to.
    comments: String,
    diagnostics: Diagnostics,
}

impl Output {
    pub(crate) fn table(&mut self, header: impl Display, table: &Table) {
        self.toml += &format!("\n{header}\n");
        self.toml.extend(table.0.iter().map(|(key, value)| format!("{key} = {value}\n")));
        self.toml += &std::mem::take(&mut self.comments);
    }

    /// Writes the comments that belong to no table.
    pub(crate) fn flush(&mut self) {
        if !self.comments.is_empty() {
            self.toml += if self.toml.is_empty() { "" } else { "\n" };
            self.toml += &std::mem::take(&mut self.comments);
        }
    }

    pub(crate) fn comment(&mut self, text: impl Display) {
        self.comments += &format!("# {}\n", Printable(&text.to_string()));
    }

    /// Reports an option that is not carried over.
    pub(crate) fn leave(&mut self, option: &Statement, reason: &str) {
        self.report(option, "is not carried over", reason);
    }

    /// Reports an option that is carried over, but not exactly.
    pub(crate) fn alter(&mut self, option: &Statement, reason: &str) {
        self.report(option, "is carried over only in part", reason);
    }

    fn report(&mut self, option: &Statement, verdict: &str, reason: &str) {
        self.comment(option.text());
        self.comment(format_args!("  ({}:{}) {reason}", option.file.display(), option.line));
        let warning = Diagnostic::warning(format!("`{}` {verdict}", option.name), reason);
        self.diagnostics.push(option.place(warning));
    }

    pub(crate) fn finish(mut self) -> (String, Diagnostics) {
        self.flush();
        (self.toml, self.diagnostics)
    }
}
