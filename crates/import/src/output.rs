//! The TOML that is written, and the report beside it.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use diagnostic::{Diagnostic, Diagnostics, Printable};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Value};

use crate::Imported;
use crate::origin::HasOrigin;
use crate::steps::Step;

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

    /// Leaves an empty list out.
    pub(crate) fn set_list_if_any(&mut self, key: &str, entries: Vec<Self>) {
        if !entries.is_empty() {
            self.set_list(key, entries);
        }
    }

    /// In the largest unit that gives a whole number.
    pub(crate) fn set_duration(&mut self, key: &str, seconds: u32) {
        let seconds = seconds.min(i32::MAX as u32);
        let units = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
        let unit = units.into_iter().find(|&(unit, _)| seconds > 0 && seconds.is_multiple_of(unit));
        self.set(
            key,
            unit.map_or("0".into(), |(unit, letter)| format!("{}{letter}", seconds / unit)),
        );
    }

    pub(crate) fn set_path(&mut self, key: &str, path: &Path) {
        self.set(key, &*path.to_string_lossy());
    }

    /// Equal for equal tables.
    pub(crate) fn text(&self) -> String {
        self.0.to_string()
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
    /// An option that many zones inherit is reported once.
    reported: HashSet<String>,
    steps: Vec<Step>,
}

impl Output {
    pub(crate) fn of(source: &Path) -> Self {
        let mut out = Self::default();
        out.comment(format_args!("Imported from {}", source.display()));
        out.flush();
        out
    }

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
    pub(crate) fn report_dropped(&mut self, option: &impl HasOrigin, reason: &str) {
        self.report(option, "is not carried over", reason);
    }

    /// Reports an option that is carried over, but not exactly.
    pub(crate) fn report_changed(&mut self, option: &impl HasOrigin, reason: &str) {
        self.report(option, "is carried over only in part", reason);
    }

    /// Reports what concerns no single option.
    pub(crate) fn warn(&mut self, warning: Diagnostic) {
        self.comment(warning.one_line());
        self.diagnostics.push(warning);
    }

    /// Reports a command without which `option` is not carried over whole.
    pub(crate) fn require(&mut self, option: &impl HasOrigin, what: &str, step: Step) {
        let message = format!("`{}` needs a command, {what}", step.zone);
        let advice = format!("{}, run: {}", step.when.phrase(), step.command);
        self.diagnostics.push(option.place(Diagnostic::warning(message, advice)));
        self.comment(format_args!("{}: {}", step.when.label(), step.command));
        self.steps.push(step);
    }

    fn report(&mut self, option: &impl HasOrigin, verdict: &str, reason: &str) {
        let origin = option.origin();
        let remark = format!("  ({}:{}) {reason}", origin.file.display(), origin.line);
        if self.reported.insert(format!("{}{remark}", origin.text)) {
            self.comment(&origin.text);
            self.comment(remark);
            let warning = Diagnostic::warning(format!("`{}` {verdict}", origin.name), reason);
            self.diagnostics.push(option.place(warning));
        }
    }

    /// The comments so far, for a table that is written later.
    pub(crate) fn take_comments(&mut self) -> String {
        std::mem::take(&mut self.comments)
    }

    pub(crate) fn restore_comments(&mut self, comments: &str) {
        self.comments += comments;
    }

    pub(crate) fn finish(mut self, zones: usize) -> Imported {
        self.flush();
        Imported { toml: self.toml, diagnostics: self.diagnostics, zones, steps: self.steps }
    }
}
