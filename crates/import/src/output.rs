//! The TOML that is written, and the report beside it.

mod table;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use diagnostic::{Diagnostic, Diagnostics, Printable};
use toml_edit::{ArrayOfTables, DocumentMut, Item};

pub(crate) use self::table::{SharedList, Table};
use crate::Imported;
use crate::key_imports::{KeyImport, KeyImports};
use crate::origin::HasOrigin;
use crate::steps::{Step, When};

#[derive(Default)]
pub(crate) struct Output {
    toml: String,
    /// Comments that wait for the table that they belong to.
    comments: String,
    diagnostics: Diagnostics,
    /// An option that many zones inherit is reported once.
    reported: HashSet<String>,
    steps: Vec<Step>,
    key_imports: KeyImports,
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

    /// Writes `[[view]]`.
    pub(crate) fn view(&mut self, table: Table) {
        self.write("view", ArrayOfTables::from_iter([table.into()]).into());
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
        let text = text.to_string();
        // A line of the old config must not pass for a command.
        let is_like_step = text.split_once(':').is_some_and(|(word, _)| When::is_label(word));
        let indent = if is_like_step { " " } else { "" };
        self.comments += &format!("# {indent}{}\n", Printable(&text));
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
        self.warn_of_step(option, what, &step);
        self.add_step(step);
    }

    /// As [`Self::require`], but the command is written at the end, together with other zones'.
    pub(crate) fn require_keys(&mut self, option: &impl HasOrigin, what: &str, import: KeyImport) {
        self.warn_of_step(option, what, &import.step());
        self.key_imports.push(import);
    }

    fn warn_of_step(&mut self, option: &impl HasOrigin, what: &str, step: &Step) {
        let message = format!("`{}` needs a command, {what}", step.zones.join(" "));
        let advice = format!("{}, run: {}", step.when.phrase(), step.command);
        self.diagnostics.push(option.place(Diagnostic::warning(message, advice)));
    }

    fn add_step(&mut self, step: Step) {
        self.comments += &format!("# {}: {}\n", step.when.label(), Printable(&step.command));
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
        std::mem::take(&mut self.key_imports).steps().for_each(|step| self.add_step(step));
        self.flush();
        Imported { toml: self.toml, diagnostics: self.diagnostics, zones, steps: self.steps }
    }
}
