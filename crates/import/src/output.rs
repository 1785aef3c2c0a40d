//! The TOML that is written, and the report beside it.

use std::fmt::Display;

use diagnostic::{Diagnostic, Diagnostics, Printable};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Value};

use crate::syntax::Statement;

/// Keys and values, in the order in which they are written.
#[derive(Clone, Default)]
pub(crate) struct Table(InlineTable);

impl Table {
    pub(crate) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key, value.into());
    }

    /// A list of several entries gets a line for each.
    pub(crate) fn set_list(&mut self, key: &str, entries: Vec<Self>) {
        let mut list = Array::from_iter(entries);
        if list.len() > 1 {
            list.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n    "));
            list.set_trailing_comma(true);
            list.set_trailing("\n");
        }
        self.set(key, list);
    }

    pub(crate) fn set_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, value)| self.set(key, value.clone()));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops the values that `pattern` gives too, and returns whether this table can name it: a
    /// zone can replace a key of its pattern, but not be without it.
    pub(crate) fn try_inherit(&mut self, pattern: &Self) -> bool {
        let can_inherit = pattern.0.iter().all(|(key, _)| self.0.contains_key(key));
        if can_inherit {
            let inherited = |key: &str| pattern.0.get(key).map(Value::to_string);
            self.0.retain(|key, value| inherited(key) != Some(value.to_string()));
        }
        can_inherit
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

impl From<Table> for Value {
    fn from(table: Table) -> Self {
        table.0.into()
    }
}

impl From<Table> for toml_edit::Table {
    fn from(table: Table) -> Self {
        table.0.into_iter().collect()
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
    /// Writes `[header]`.
    pub(crate) fn table(&mut self, header: &str, table: Table) {
        self.write(header, Item::Table(table.into()));
    }

    /// Writes `[kind.name]`.
    pub(crate) fn named_table(&mut self, kind: &str, name: &str, table: Table) {
        let mut parent = toml_edit::Table::from_iter([(name, Item::Table(table.into()))]);
        parent.set_implicit(true);
        self.write(kind, Item::Table(parent));
    }

    /// Writes `[[zone]]`.
    pub(crate) fn zone(&mut self, table: Table) {
        self.write("zone", ArrayOfTables::from_iter([table.into()]).into());
    }

    /// Each table is a document of its own, since a tree of a million zones would take gigabytes.
    fn write(&mut self, key: &str, item: Item) {
        let mut document = DocumentMut::new();
        document.insert(key, item);
        document.set_trailing(std::mem::take(&mut self.comments));
        self.toml += &format!("\n{document}");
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
    pub(crate) fn report_dropped(&mut self, option: &Statement, reason: &str) {
        self.report(option, "is not carried over", reason);
    }

    /// Reports an option that is carried over, but not exactly.
    pub(crate) fn report_changed(&mut self, option: &Statement, reason: &str) {
        self.report(option, "is carried over only in part", reason);
    }

    /// Reports what concerns no single option.
    pub(crate) fn warn(&mut self, warning: Diagnostic) {
        self.comment(warning.one_line());
        self.diagnostics.push(warning);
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
