//! What a server has in its zones, in a form that compares with a plan.

use std::collections::{BTreeMap, BTreeSet};

use snapshot::ZoneVersion;
use wire::{Rtype, ZoneName};
use zone::ZoneRead;
use zone_manager::{ChangePlan, ZoneAction, ZoneManager, ZonePlan};

use super::sources::{FORWARD, Hosts, REVERSE, Sources, VIEW};

/// Lines of zone text, without the SOA and all that a signer makes.
pub(super) type Lines = BTreeSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(super) struct Served {
    pub(super) zones: BTreeMap<String, Lines>,
    /// The forward zone as the view shows it.
    in_view: Lines,
}

pub(super) fn all_lines(version: &ZoneVersion, is_wanted: impl Fn(Rtype) -> bool) -> Lines {
    let (mut lines, mut nodes) = (Lines::new(), version.nodes());
    while let Some(node) = nodes.next() {
        lines.extend(node.records().filter(|it| is_wanted(it.rtype)).map(zonefile::to_text));
    }
    lines
}

pub(super) fn lines(version: &ZoneVersion) -> Lines {
    all_lines(version, |rtype| matches!(rtype, Rtype::A | Rtype::NS | Rtype::PTR | Rtype::TXT))
}

pub(super) fn names() -> [ZoneName; 4] {
    [FORWARD, REVERSE, "other.", "other.@inner"].map(|name| name.parse().expect("it is a name"))
}

pub(super) fn in_view(manager: &ZoneManager) -> Option<ZoneVersion> {
    manager.version_to_transfer(&names()[0], Some(&VIEW.to_owned().into())).ok()?
}

impl Served {
    pub(super) fn of(manager: &ZoneManager) -> Self {
        let zones = names()
            .into_iter()
            .filter_map(|name| Some((name.to_string(), lines(&manager.served(&name)?))));
        Self {
            zones: zones.collect(),
            in_view: in_view(manager).as_ref().map(lines).unwrap_or_default(),
        }
    }

    /// Whether `after` is this with just the changes of `plan`.
    pub(super) fn leads_to(&self, plan: &ChangePlan, after: &Self) -> bool {
        let (mut expected, mut of_view) = (self.zones.clone(), None);
        for zone in &plan.zones {
            let name = zone.zone.to_string();
            match zone.action {
                _ if zone.view.is_some() => of_view = Some(zone),
                ZoneAction::Removed => _ = expected.remove(&name),
                // A new zone's records are counted, with its SOA, and not listed.
                ZoneAction::Added => {
                    let is_counted = |lines: &&Lines| lines.len() as u64 + 1 == zone.more_records;
                    expected.insert(
                        name.clone(),
                        after.zones.get(&name).filter(is_counted).cloned().unwrap_or_default(),
                    );
                }
                _ => {
                    // A zone that gets another `view` is listed once, under its new name.
                    let [.., shared, own] = names().map(|it| it.to_string());
                    let former =
                        [(&shared, &own), (&own, &shared)].into_iter().find(|it| *it.0 == name);
                    let moved = former.and_then(|it| expected.remove(it.1));
                    change(expected.entry(name).or_insert(moved.unwrap_or_default()), zone);
                }
            }
        }
        let changes = plan.zones.iter().filter(|it| it.zone == names()[0]).flat_map(|it| &it.sets);
        let listed =
            Lines::from_iter(changes.flat_map(|set| [&set.before, &set.after]).flatten().cloned());
        let mut in_view = after.in_view.clone();
        of_view.inspect(|zone| change(&mut in_view, zone));
        expected == after.zones
            && in_view == after.in_view
            && self.in_view.symmetric_difference(&after.in_view).all(|line| listed.contains(line))
    }

    /// The same for these zones alone, which neither come nor go.
    pub(super) fn zones_lead_to(
        &self,
        plan: &ChangePlan,
        after: &Self,
        names: &[ZoneName],
    ) -> bool {
        let mut expected = self.zones.clone();
        for zone in plan.zones.iter().filter(|it| it.view.is_none() && names.contains(&it.zone)) {
            change(expected.entry(zone.zone.to_string()).or_default(), zone);
        }
        expected == after.zones
    }

    /// What does not follow from the forward zone and from `sources`, if anything.
    pub(super) fn fault(&self, sources: &Sources) -> Option<String> {
        let line = |origin: &str, text: String| {
            zonefile::to_text(zonefile::records(origin, &text)[0].view())
        };
        let mut in_view = self.zones[FORWARD].clone();
        for (label, host) in sources.of_view.iter().filter(|_| sources.has_view_file) {
            in_view.retain(|it| !it.starts_with(&format!("{label}.{FORWARD}")));
            in_view.insert(line(FORWARD, format!("{label} 60 A 192.0.2.{host}")));
        }
        in_view.extend(sources.has_view_file.then(|| line(FORWARD, "fixed 60 TXT inner".into())));

        let ptr = |host: &str, name: &str| line(REVERSE, format!("{host} 60 PTR {name}"));
        let is_own = |own: &Hosts, host: &str| own.values().any(|it| it.to_string() == host);
        let mut reverse = Lines::from([line(REVERSE, "@ 60 NS ns.host.".into())]);
        reverse.extend(
            sources
                .reverse
                .iter()
                .map(|(label, host)| ptr(&host.to_string(), &format!("{label}.own."))),
        );
        let addresses = self.zones[FORWARD].iter().filter_map(|it| {
            Some((it.split_whitespace().next()?, it.split_once("192.0.2.")?.1.trim_end()))
        });
        let addresses = addresses
            .filter(|(_, host)| sources.follows_forward && !is_own(&sources.reverse, host));
        reverse.extend(addresses.map(|(name, host)| ptr(host, name)));

        let pairs = [
            ("the view", &self.in_view, in_view),
            ("the reverse zone", &self.zones[REVERSE], reverse),
        ];
        let wrong = pairs.into_iter().find(|(_, served, expected)| *served != expected);
        wrong.map(|(what, served, expected)| format!("{what} has {served:?}, and not {expected:?}"))
    }
}

fn change(lines: &mut Lines, zone: &ZonePlan) {
    for set in &zone.sets {
        set.before.iter().for_each(|line| _ = lines.remove(line));
        lines.extend(set.after.iter().cloned());
    }
}
