//! Puts the entries of `[acl]`'s lists wherever they are named.

use super::{Resolver, key_header};
use crate::access::{AccessValue, UpdateValue};
use crate::location::Location;
use crate::named_lists::{Fault, NamedLists};
use crate::zone::ZoneTable;

impl<'a> Resolver<'a> {
    pub(super) fn resolve_lists(&mut self) {
        let written = std::mem::take(&mut self.written_lists);
        let faults;
        (self.lists, faults) = NamedLists::of(&written);
        for (name, fault) in faults {
            self.report_fault(self.defined[&format!("acl.{name}")], &fault);
        }
        for (name, list) in &written {
            let location = self.defined[&format!("acl.{name}")];
            list.key_names().for_each(|key| self.check_defined(location, "key", &key_header(key)));
        }
    }

    /// Puts in place of each entry with an `acl` the entries that it stands for.
    pub(super) fn expand_lists(&mut self, table: &mut ZoneTable) -> Result<(), Fault> {
        let lists = [&mut table.allow_query, &mut table.allow_transfer, &mut table.allow_notify];
        for value in lists.into_iter().flatten().filter(|it| !it.references.is_empty()) {
            if !self.access_lists.contains_key(value) {
                let rules = self.lists.expand(value.list.rules(), &value.references)?;
                self.access_lists.insert(value.clone(), rules.into_iter().collect());
            }
            *value = AccessValue { list: self.access_lists[value].clone(), references: Vec::new() };
        }
        if let Some(value) = table.allow_update.as_mut().filter(|it| !it.references.is_empty()) {
            if !self.update_lists.contains_key(value) {
                let rules = self.lists.expand(&value.list, &value.references)?;
                self.update_lists.insert(value.clone(), rules.into());
            }
            *value = UpdateValue { list: self.update_lists[value].clone(), references: Vec::new() };
        }
        Ok(())
    }

    pub(super) fn report_fault(&mut self, location: Location<'a>, Fault { name, problem }: &Fault) {
        self.report(|| location.at_word(name).error(problem));
    }
}
