//! BIND's `view` statements: whom each takes, and which zones it shows.

use std::collections::{HashMap, HashSet};

use diagnostic::Diagnostic;
use wire::NameBuf;

use super::acl::{Acls, Bound};
use super::definitions::Definitions;
use super::statement::{Statement, all, find};
use crate::addresses::{Addresses, prefix_text};
use crate::clients::Clients;
use crate::output::{Output, Table};

/// Leaves room for a number that tells two names apart.
const MAX_NAME_LEN: usize = 50;

/// A config without views counts as one view that takes everyone.
pub(super) struct Views<'a> {
    views: Vec<View<'a>>,
    takes_everyone: bool,
}

pub(super) struct View<'a> {
    /// As BIND has it.
    pub(super) label: Option<&'a str>,
    pub(super) name: String,
    pub(super) definitions: Definitions<'a>,
    /// Empty if no request gets the view.
    entries: Vec<Table>,
}

pub(super) struct ZoneInViews<'a> {
    pub(super) statement: &'a Statement,
    /// The view that defines it.
    pub(super) home: &'a View<'a>,
    /// The value of its `view`, which is empty if everyone sees it. Absent if nobody does.
    pub(super) only_in: Option<Vec<&'a str>>,
    /// Whether another view has a zone of the same name.
    pub(super) has_namesake: bool,
}

/// The requests that no view so far takes, by the addresses that they are sent to.
struct Untaken(Vec<(Addresses, Clients)>);

impl<'a> Views<'a> {
    pub(super) fn read(
        top: &'a [Statement],
        outside: &Definitions<'a>,
        acls: &mut Acls<'a>,
        out: &mut Output,
    ) -> Result<Self, Diagnostic> {
        if find(top, "view").is_none() {
            let (definitions, entries) = (outside.clone(), Clients::all().entries());
            let view = View { label: None, name: String::new(), definitions, entries };
            return Ok(Self { views: vec![view], takes_everyone: true });
        }
        if let Some(zone) = outside.zones.first() {
            return Err(zone.error("where there are views, every zone must be in one"));
        }
        let (mut views, mut untaken, mut names) = (Vec::new(), Untaken::all(), HashSet::new());
        for view in all(top, "view") {
            let entries = untaken.give_to(view, acls, out)?;
            let (label, definitions) = (view.label()?, outside.within(view, out)?);
            views.push(View {
                label: Some(label),
                name: free_name(label, &mut names),
                definitions,
                entries,
            });
            out.flush();
        }
        Ok(Self { views, takes_everyone: untaken.0.is_empty() })
    }

    /// Those that some request gets.
    pub(super) fn reached(&self) -> impl Iterator<Item = &View<'a>> {
        self.views.iter().filter(|view| !view.entries.is_empty())
    }

    /// Writes the `[[view]]`s, unless everyone sees the same, and gives each zone once.
    pub(super) fn write(&'a self, out: &mut Output) -> Result<Vec<ZoneInViews<'a>>, Diagnostic> {
        let (mut zones, mut places) = (Vec::<ZoneInViews<'a>>::new(), HashMap::new());
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for home in &self.views {
            for &statement in &home.definitions.zones {
                let apex = statement.label()?.parse::<NameBuf>().ok();
                let at = match find(statement.last_block()?, "in-view") {
                    Some(other) => *places
                        .get(&(Some(other.value()?), apex.clone()))
                        .ok_or_else(|| other.error("no earlier view of that name has this zone"))?,
                    None => {
                        zones.push(ZoneInViews {
                            statement,
                            home,
                            only_in: None,
                            has_namesake: false,
                        });
                        by_name.entry(apex.clone()).or_default().push(zones.len() - 1);
                        zones.len() - 1
                    }
                };
                places.insert((home.label, apex), at);
                if !home.entries.is_empty() {
                    zones[at].only_in.get_or_insert_default().push(&home.name);
                }
            }
        }
        for mut namesakes in by_name.into_values() {
            namesakes.retain(|&at| zones[at].only_in.is_some());
            namesakes.iter().for_each(|&at| zones[at].has_namesake = namesakes.len() > 1);
        }
        let everywhere = self.takes_everyone.then(|| self.reached().count());
        let lists = zones.iter_mut().filter_map(|zone| zone.only_in.as_mut());
        lists.filter(|list| Some(list.len()) == everywhere).for_each(Vec::clear);
        if zones.iter().flat_map(|zone| &zone.only_in).any(|list| !list.is_empty()) {
            for view in self.reached() {
                let mut table = Table::default();
                table.set("name", &view.name);
                table.set_list("match", view.entries.clone());
                out.view(table);
            }
        }
        Ok(zones)
    }
}

impl Untaken {
    fn all() -> Self {
        let families = [Addresses::all_ipv4(), Addresses::all_ipv4().complement()];
        Self(families.map(|family| (family.clone(), Clients::at(family))).into())
    }

    /// Gives the view's `match`, or nothing if the view is left out.
    fn give_to<'a>(
        &mut self,
        view: &'a Statement,
        acls: &mut Acls<'a>,
        out: &mut Output,
    ) -> Result<Vec<Table>, Diagnostic> {
        let block = view.last_block()?;
        if view.words().nth(2).is_some_and(|class| !class.eq_ignore_ascii_case("in")) {
            out.report_dropped(view, "only the class IN is served");
            return Ok(Vec::new());
        }
        if find(block, "match-recursive-only").map(Statement::flag).transpose()? == Some(true) {
            out.report_dropped(view, "a view cannot depend on the RD bit, so its clients get the later views; remove `match-recursive-only`, and import again");
            return Ok(Vec::new());
        }
        let mut list = |name| {
            find(block, name).map_or(Ok(Clients::all()), |it| acls.clients(it, Bound::Fewest, out))
        };
        let (clients, destinations) = (list("match-clients")?, list("match-destinations")?);
        let to = destinations.of(None).intersection(&destinations.of_every_key());
        if let Some(option) =
            find(block, "match-destinations").filter(|_| destinations != Clients::at(to.clone()))
        {
            out.report_changed(option, "its keys are left out; put them in `match-clients`");
        }
        if !self.take(&to, &clients) {
            out.report_dropped(
                view,
                "no request reaches it, since earlier views take all of its clients",
            );
            return Ok(Vec::new());
        }
        Ok(if to.is_all() { clients.entries() } else { entries_by_destination(&to, &clients) })
    }

    /// Tells whether any of these requests were untaken.
    fn take(&mut self, to: &Addresses, clients: &Clients) -> bool {
        let mut has_taken = false;
        for (destinations, untaken) in std::mem::take(&mut self.0) {
            let shared = destinations.intersection(to);
            has_taken |= !shared.is_empty() && !untaken.intersection(clients).is_empty();
            self.0
                .extend([(shared, untaken.without(clients)), (destinations.without(to), untaken)]);
        }
        self.0.retain(|(destinations, untaken)| !destinations.is_empty() && !untaken.is_empty());
        has_taken
    }
}

fn entries_by_destination(to: &Addresses, clients: &Clients) -> Vec<Table> {
    let (ipv4, mut entries) = (Addresses::all_ipv4(), Vec::new());
    for net in to.prefixes() {
        let family = if net.addr().is_ipv4() { ipv4.clone() } else { ipv4.complement() };
        for mut entry in clients.intersection(&Clients::at(family)).entries() {
            entry.set("to", prefix_text(net));
            entries.push(entry);
        }
    }
    entries
}

/// BIND takes any text as a view's name.
fn free_name(label: &str, taken: &mut HashSet<String>) -> String {
    let plain =
        |letter: char| if letter.is_ascii_alphanumeric() || letter == '_' { letter } else { '-' };
    let stem = String::from_iter(label.chars().take(MAX_NAME_LEN).map(plain));
    let (mut name, mut number) = (stem.clone(), 1);
    while name.is_empty() || !taken.insert(name.clone()) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}
