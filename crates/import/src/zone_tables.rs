//! Writes the zones, with one pattern for each set of settings that several of them have.

use std::collections::{HashMap, HashSet};

use diagnostic::Diagnostic;
use wire::{Name, NameBuf};

use crate::origin::HasOrigin;
use crate::output::{Output, Table};
use crate::tsig_keys::plain_name;

#[derive(Default)]
pub(crate) struct ZoneTables {
    zones: Vec<Zone>,
    /// With the view that defines each.
    names: HashSet<(NameBuf, String)>,
    groups: Vec<Group>,
    /// The place in `groups`, by the text of the settings.
    by_settings: HashMap<String, usize>,
    /// The last number that each stem of a pattern's name was given.
    numbers: HashMap<String, usize>,
    pattern_names: HashSet<String>,
}

struct Zone {
    name: String,
    own: Table,
    group: usize,
    comments: String,
}

struct Group {
    stem: String,
    settings: Table,
    zones: usize,
}

impl ZoneTables {
    /// Parses the name of the zone that `at` defines. Gives nothing if the zone must be left out.
    pub(crate) fn claim(
        &mut self,
        text: &str,
        view: &str,
        at: &impl HasOrigin,
        out: &mut Output,
    ) -> Result<Option<NameBuf>, Diagnostic> {
        let fail = |message, advice| at.place(Diagnostic::error(message, advice));
        if is_garbled(text) {
            out.report_dropped(
                at,
                r"its name is not UTF-8, so the zone is left out; write such bytes as \DDD",
            );
            out.flush();
            return Ok(None);
        }
        let name: NameBuf = text.parse().map_err(|_| fail("this is no domain name", "mend it"))?;
        match self.names.insert((name.clone(), view.into())) {
            true => Ok(Some(name)),
            false => Err(fail("this zone is defined twice", "remove one of them")),
        }
    }

    /// If other zones have the same `shared` settings, those become a pattern named after `stem`.
    pub(crate) fn add(
        &mut self,
        name: &Name,
        own: Table,
        stem: &str,
        shared: Table,
        out: &mut Output,
    ) {
        let group = *self.by_settings.entry(shared.text()).or_insert_with(|| {
            self.groups.push(Group { stem: stem.into(), settings: shared, zones: 0 });
            self.groups.len() - 1
        });
        self.groups[group].zones += 1;
        self.zones.push(Zone { name: plain_name(name), own, group, comments: out.take_comments() });
    }

    /// Writes a pattern at once, and gives its name.
    pub(crate) fn pattern(&mut self, stem: &str, settings: Table, out: &mut Output) -> String {
        let (number, mut name) = (self.numbers.entry(stem.into()).or_insert(1), stem.to_owned());
        while !self.pattern_names.insert(name.clone()) {
            *number += 1;
            name = format!("{stem}-{number}");
        }
        out.named_table("pattern", &name, settings);
        name
    }

    /// Gives the number of zones.
    pub(crate) fn write(mut self, out: &mut Output) -> usize {
        out.flush();
        let mut inherited = Vec::new();
        for Group { stem, mut settings, zones } in std::mem::take(&mut self.groups) {
            if zones > 1 && !settings.is_empty() {
                let name = self.pattern(&stem, std::mem::take(&mut settings), out);
                settings.set("pattern", name);
            }
            inherited.push(settings);
        }
        for Zone { name, own, group, comments } in &self.zones {
            let mut table = Table::default();
            table.set("name", name);
            table.set_all(own);
            table.set_all(&inherited[*group]);
            out.restore_comments(comments);
            out.zone(table);
        }
        self.zones.len()
    }
}

/// The reader puts this character in place of bytes that are not UTF-8.
pub(crate) fn is_garbled(text: &str) -> bool {
    text.contains(char::REPLACEMENT_CHARACTER)
}

pub(crate) const GARBLED_FILE: &str =
    "its file's name is not UTF-8, so the zone is left out; rename the file";
/// Served from its file alone, a secondary zone would never be refreshed and never expire.
pub(crate) const NO_PRIMARY: &str = "none of its primaries is, so the zone is left out";
