//! Checks the keys that tie a zone to views and to other zones.

use std::collections::{HashMap, HashSet};

use diagnostic::Diagnostic;
use wire::{AddressBlock, Name, ViewName, ZoneName};

use crate::{ChildDs, Config, SerialPolicy, Zone, ZoneSettings};

/// The word to point at, and the problem as "what; what to do".
pub(crate) type Fault = (String, String);

/// The `[[zone]]`s by their apex, of which each view may have one.
pub(crate) struct ZonesByApex<'a> {
    config: &'a Config,
    zones: HashMap<&'a Name, Vec<&'a Zone>>,
}

/// What is wrong with one table, whatever zones it is for.
pub(crate) fn table_fault(settings: &ZoneSettings) -> Option<Fault> {
    let fault = |word: &str, problem: String| Some((word.into(), problem));
    if settings.is_secondary() && settings.has_derived_sets() {
        let key = if settings.child_ds == ChildDs::Off { "reverse-from" } else { "child-ds" };
        return fault(key, format!("a secondary's records are its primary's; set `{key}` there"));
    }
    let view = settings.view_files.keys().next()?;
    if settings.is_secondary() && settings.serial == Some(SerialPolicy::File) {
        let problem = "a view's version of a secondary needs serials of our own; remove `serial`";
        return fault("serial", problem.into());
    }
    if settings.catalog.as_ref().is_some_and(|it| it.role != crate::CatalogRole::Member) {
        return fault(
            view,
            "no view may change a catalog; give the view a catalog of its own".into(),
        );
    }
    let view = settings.view_files.keys().find(|view| !settings.is_shown_in(view))?;
    fault(view, format!("the zone does not exist in the view `{view}`; add that to `view`"))
}

impl<'a> ZonesByApex<'a> {
    pub(crate) fn of(config: &'a Config) -> Self {
        let mut zones = HashMap::<_, Vec<_>>::new();
        config.zones.iter().for_each(|zone| zones.entry(zone.name.name()).or_default().push(zone));
        Self { config, zones }
    }

    fn named(&self, apex: &Name) -> &[&'a Zone] {
        self.zones.get(apex).map_or(&[], Vec::as_slice)
    }

    /// The views in which another zone of the same name hides this one.
    pub(crate) fn hiding_views(&self, zone: &Zone) -> Vec<&'a ViewName> {
        let others = self.named(&zone.name).iter().filter(|it| it.name != zone.name);
        others.flat_map(|it| &*it.settings.only_in).collect()
    }

    pub(crate) fn fault(&self, zone: &Zone) -> Option<Fault> {
        self.clash_in_view(zone).or_else(|| self.reverse_fault(zone))
    }

    fn clash_in_view(&self, zone: &Zone) -> Option<Fault> {
        let Zone { name, settings } = zone;
        let key_dir = |it: &ZoneSettings| Some(self.config.key_dir(it.dnssec.as_ref()?));
        let others = self.named(name).iter().filter(|it| name.view().is_some() && it.name != *name);
        others.into_iter().find_map(|other| {
            let (apex, theirs) = (name.name(), &other.settings);
            let is_taken = |it: &&ViewName| theirs.only_in.contains(it) || theirs.view_files.contains_key(*it);
            if let Some(view) = settings.only_in.iter().find(is_taken) {
                let problem = format!("another [[zone]] gives `{apex}` in the view `{view}` too; keep one of them");
                return Some((view.to_string(), problem));
            }
            key_dir(settings).filter(|ours| Some(ours) == key_dir(theirs).as_ref())?;
            let problem = format!(
                "two zones named `{apex}` would each roll the same keys; make them one zone with \
                 `views`, which signs every view with the same keys, or give this one its own `key-dir`"
            );
            Some(("name".into(), problem))
        })
    }

    /// The `[[zone]]` that the clients of `reverse` get for `apex`.
    fn seen_from(&self, reverse: &ZoneName, apex: &Name) -> Option<&'a Zone> {
        let is_own =
            |zone: &&&Zone| reverse.view().is_some_and(|it| zone.settings.only_in.contains(it));
        let zones = self.named(apex);
        zones.iter().find(is_own).or(zones.iter().find(|it| it.name.view().is_none())).copied()
    }

    fn reverse_fault(&self, zone: &Zone) -> Option<Fault> {
        let Zone { name, settings } = zone;
        settings.reverse_from.first()?;
        let fault = |problem: String| Some(("reverse-from".into(), problem));
        if self.leads_back(zone) {
            return fault(format!(
                "`reverse-from` leads from `{name}` back to itself; name only forward zones"
            ));
        }
        if AddressBlock::of(name).is_none() {
            return fault(format!(
                "`{name}` stands for no addresses; `reverse-from` belongs in a zone such as \
                 2.0.192.in-addr.arpa, 64/26.2.0.192.in-addr.arpa or 8.b.d.0.1.0.0.2.ip6.arpa"
            ));
        }
        let may_come_later = !self.config.sources.is_empty()
            || !self.config.patterns.is_empty()
            || self.config.api.is_some();
        settings.reverse_from.iter().find_map(|apex| {
            let is_hidden = |it: &Zone| settings.only_in.iter().any(|view| !it.settings.is_shown_in(view));
            match self.seen_from(name, apex) {
                None if self.named(apex).is_empty() => {
                    fault(format!("there is no zone `{apex}`; check its name")).filter(|_| !may_come_later)
                }
                forward if forward.is_none_or(is_hidden) => fault(format!(
                    "`{apex}` exists only in a view, and these PTRs would show its names outside it; give this zone the same `view`"
                )),
                forward if forward?.settings.is_private() && !settings.is_private() => fault(format!(
                    "`{apex}` is private, and these PTRs would show its names to all; give this zone an `allow-query` too"
                )),
                _ => None,
            }
        })
    }

    fn leads_back(&self, start: &Zone) -> bool {
        let (mut seen, mut waiting) = (HashSet::new(), vec![start]);
        while let Some(zone) = waiting.pop() {
            let sources =
                zone.settings.reverse_from.iter().filter_map(|it| self.seen_from(&zone.name, it));
            waiting.extend(sources.filter(|it| seen.insert(&it.name)));
        }
        seen.contains(&start.name)
    }
}

/// All views share the derived sets of a shared parent, so a view's own child can have none there.
pub(crate) fn unkept_ds_warnings(config: &Config) -> Vec<Diagnostic> {
    let is_signed_in_view =
        |zone: &&Zone| zone.name.view().is_some() && zone.settings.dnssec.is_some();
    let children = Vec::from_iter(config.zones.iter().filter(is_signed_in_view));
    let zones = (!children.is_empty()).then(|| ZonesByApex::of(config));
    let warn = |child: &Zone| {
        let parent = child
            .name
            .ancestors()
            .skip(1)
            .find_map(|apex| zones.as_ref()?.seen_from(&child.name, apex))?;
        let has_own_parent = child.settings.dnssec.as_ref().is_some_and(|it| !it.parent.is_empty());
        (parent.name.view().is_none()
            && parent.settings.child_ds != ChildDs::Off
            && !has_own_parent)
            .then(|| {
                let message = format!(
                    "`child-ds` of `{}` does not keep the DS of `{}`, which is in a view",
                    parent.name, child.name
                );
                Diagnostic::warning(
                    message,
                    "put its DS in the parent's file for that view, and give it a `parent`",
                )
            })
    };
    children.into_iter().filter_map(warn).collect()
}
