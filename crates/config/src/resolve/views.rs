//! Resolves the `[[view]]`s, and what ties zones to them and to each other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use answer::{ViewMatch, ViewSelector};
use wire::ViewName;

use super::{Resolver, key_header};
use crate::document::Part;
use crate::location::{ConfigFile, Location, suggest};
use crate::peer::Peer;
use crate::related_zones::ZonesByApex;
use crate::view::ViewTable;
use crate::zone::{ZoneSettings, ZoneTable};

impl<'a> Resolver<'a> {
    pub(super) fn resolve_views(&mut self) {
        let (tables, errors) = (std::mem::take(&mut self.views), self.diagnostics.errors);
        let (mut views, mut destinations) = (Vec::new(), HashSet::new());
        for (location, table) in &tables {
            let view = self.resolve_view(*location, table);
            destinations.extend(view.lists.iter().filter_map(|(to, _)| *to));
            views.push(view);
            let limits = [
                (views.len(), ViewSelector::MAX_VIEWS, "views"),
                (destinations.len(), ViewSelector::MAX_DESTINATIONS, "different `to` prefixes"),
            ];
            if let Some((_, limit, what)) =
                limits.into_iter().find(|(count, limit, _)| count > limit)
            {
                self.report(|| {
                    location.error(&format!("a config may have {limit} {what}; join some"))
                });
                break;
            }
        }
        if !views.is_empty() && self.diagnostics.errors == errors {
            let selector = ViewSelector::new(views);
            for (location, ViewTable { name, .. }) in
                selector.unreachable().into_iter().map(|at| &tables[at])
            {
                let problem = format!(
                    "the view `{name}` can never match, since earlier views or its own denials take \
                     every client that it names; move it up, or mend its `match`"
                );
                self.report(|| location.at_word("match").error(&problem));
            }
            self.config.views = Some(Arc::new(selector));
        }
        self.views = tables;
    }

    fn resolve_view(&mut self, location: Location<'a>, table: &ViewTable) -> ViewMatch {
        if let Some(problem) = table.name_fault() {
            self.report(|| location.at_word("name").error(&problem));
        }
        let (written, mut lists) = (table.lists(), Vec::new());
        let of_peers = table.notify.0.iter().flat_map(|peer| &peer.key);
        for key in written.iter().flat_map(|(_, it)| it.key_names()).chain(of_peers) {
            self.check_defined(location, "key", &key_header(key));
        }
        for (to, value) in written {
            match self.lists.expand(value.list.rules(), &value.references) {
                Ok(rules) => lists.push((to, rules.into_iter().collect())),
                Err(fault) => self.report_fault(location, &fault),
            }
        }
        ViewMatch { name: Arc::new(table.name.clone()), lists }
    }

    pub(super) fn check_view(&mut self, location: Location<'a>, name: &str) {
        if self.views.iter().all(|(_, view)| view.name != name) {
            let advice = suggest(name, self.views.iter().map(|(_, view)| &*view.name));
            let problem = format!("there is no [[view]] named `{name}`; {advice}");
            self.report(|| location.at_word(name).error(&problem));
        }
    }

    pub(super) fn refuse_view_key(&mut self, location: Location<'a>, table: &ZoneTable) {
        if table.view.is_some() {
            self.report(|| location.at_word("view").error("`view` belongs in a [[zone]]"));
        }
    }

    pub(super) fn relate_zones(&mut self, parts: &[(&'a ConfigFile, Part)]) {
        let has_reverse =
            || self.config.zones.iter().any(|it| !it.settings.reverse_from.is_empty());
        if self.diagnostics.has_errors() || (self.views.is_empty() && !has_reverse()) {
            return;
        }
        let secondaries =
            self.views.iter().map(|(_, it)| (ViewName::new(it.name.clone()), it.notify.0.clone()));
        let secondaries = Vec::from_iter(secondaries);
        // Without an error, every table has become a zone.
        let locations = parts.iter().flat_map(|(file, part)| {
            part.zones.iter().map(|zone| Location { file, offset: zone.offset })
        });
        let (zones, mut made) = (ZonesByApex::of(&self.config), HashMap::new());
        let faults = self
            .config
            .zones
            .iter()
            .zip(locations)
            .filter_map(|(zone, at)| Some((at, zones.fault(zone)?)));
        let faults = Vec::from_iter(faults);
        let new = Vec::from_iter(self.config.zones.iter().map(|zone| {
            let key = (Arc::as_ptr(&zone.settings), zones.hiding_views(zone));
            let make =
                |(_, hidden): &(_, Vec<_>)| with_secondaries(&zone.settings, &secondaries, hidden);
            made.entry(key).or_insert_with_key(make).clone()
        }));
        let replace =
            |settings: &mut Arc<ZoneSettings>, new: Option<_>| new.map(|new| *settings = new);
        for (zone, new) in self.config.zones.iter_mut().zip(new) {
            replace(&mut zone.settings, new);
        }
        let of_sources = self.config.sources.iter_mut().map(|source| &mut source.settings);
        for settings in of_sources.chain(self.config.patterns.values_mut()) {
            replace(settings, with_secondaries(settings, &secondaries, &[]));
        }
        for (location, (word, problem)) in faults {
            self.report(|| location.at_word(&word).error(&problem));
        }
    }
}

/// `settings` with the secondaries of those `views` that show the zone, if that changes anything.
fn with_secondaries(
    settings: &ZoneSettings,
    views: &[(ViewName, Arc<[Peer]>)],
    hidden_in: &[&ViewName],
) -> Option<Arc<ZoneSettings>> {
    let shows = |name: &ViewName| settings.is_shown_in(name) && !hidden_in.contains(&name);
    let mut notify = settings.notify.to_vec();
    for peer in views.iter().filter(|(name, _)| shows(name)).flat_map(|(_, peers)| &**peers) {
        if settings.may_be_transferred() && !notify.contains(peer) {
            notify.push(peer.clone());
        }
    }
    (notify.len() > settings.notify.len())
        .then(|| Arc::new(ZoneSettings { notify: notify.into(), ..settings.clone() }))
}
