//! A table of the TOML that is written.

use std::path::Path;
use std::rc::Rc;

use toml_edit::{Array, InlineTable, Value};

/// Keys and values, in the order in which they are written.
#[derive(Clone, Default)]
pub(crate) struct Table(InlineTable, Vec<(&'static str, SharedList)>);

/// A list that many tables hold. They neither copy it, nor read it to be compared.
#[derive(Clone)]
pub(crate) struct SharedList(Rc<Array>);

impl SharedList {
    pub(crate) fn new(entries: Vec<Table>) -> Self {
        Self(Rc::new(list_of(entries)))
    }
}

/// A list of several entries gets a line for each.
fn list_of(entries: Vec<Table>) -> Array {
    let mut list = Array::from_iter(entries);
    if list.len() > 1 {
        list.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n    "));
        list.set_trailing_comma(true);
        list.set_trailing("\n");
    }
    list
}

impl Table {
    pub(crate) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key, value.into());
    }

    pub(crate) fn set_list(&mut self, key: &str, entries: Vec<Self>) {
        self.set(key, list_of(entries));
    }

    /// It is written after the other values.
    pub(crate) fn set_shared_list(&mut self, key: &'static str, list: SharedList) {
        self.1.push((key, list));
    }

    /// Leaves an empty list out, and gives whether the list has entries.
    pub(crate) fn set_shared_list_if_any(&mut self, key: &'static str, list: SharedList) -> bool {
        let has_entries = !list.0.is_empty();
        self.1.extend(has_entries.then_some((key, list)));
        has_entries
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

    /// Equal for tables with equal values and the same shared lists.
    pub(crate) fn text(&self) -> String {
        let lists = self.1.iter().map(|(key, list)| format!(" {key} {:p}", list.0));
        lists.fold(self.0.to_string(), |text, list| text + &list)
    }

    pub(crate) fn set_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, value)| self.set(key, value.clone()));
        self.1.extend(other.1.iter().cloned());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    fn into_values(mut self) -> InlineTable {
        for (key, list) in self.1 {
            self.0.insert(key, Rc::unwrap_or_clone(list.0).into());
        }
        self.0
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
        self.text() == other.text()
    }
}

impl From<Table> for Value {
    fn from(table: Table) -> Self {
        table.into_values().into()
    }
}

impl From<Table> for toml_edit::Table {
    fn from(table: Table) -> Self {
        table.into_values().into_iter().collect()
    }
}
