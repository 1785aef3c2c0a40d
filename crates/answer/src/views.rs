//! All that is served at one moment: the zones as they are, and as each view shows them.

use std::net::IpAddr;
use std::sync::Arc;

use snapshot::HasApex;
use wire::{Name, ViewName, ZoneName};

use crate::{ServedZone, ServedZones, ViewSelector};

#[derive(Clone, Default)]
pub struct Snapshot {
    /// What a client sees that matches no view.
    zones: ServedZones,
    /// In the selector's order.
    views: Vec<View>,
    selector: Option<Arc<ViewSelector>>,
}

#[derive(Clone)]
pub struct View {
    pub name: ViewName,
    /// Its own zones, and its versions of those that it changes.
    pub own: ServedZones,
    /// Those, and the zones that it shares.
    pub zones: ServedZones,
}

impl Snapshot {
    /// The views have nothing of their own yet.
    pub fn new(zones: ServedZones, selector: Option<Arc<ViewSelector>>) -> Self {
        let names = selector.iter().flat_map(|it| it.views()).map(|it| it.name.clone());
        let views =
            names.map(|name| View { name, own: ServedZones::default(), zones: zones.clone() });
        Self { views: views.collect(), zones, selector }
    }

    #[inline]
    pub fn zones(&self) -> &ServedZones {
        &self.zones
    }

    #[inline]
    pub fn views(&self) -> &[View] {
        &self.views
    }

    pub fn selector(&self) -> Option<&ViewSelector> {
        self.selector.as_deref()
    }

    pub fn view(&self, name: &str) -> Option<&View> {
        self.views.iter().find(|view| *view.name == name)
    }

    /// `key` has been verified.
    #[inline]
    pub fn view_for(&self, from: IpAddr, to: IpAddr, key: Option<&Name>) -> Option<&View> {
        self.views.get(self.selector.as_ref()?.select(from, to, key)?)
    }

    #[inline]
    pub fn zones_in<'s>(&'s self, view: Option<&'s View>) -> &'s ServedZones {
        view.map_or(&self.zones, |view| &view.zones)
    }

    /// A zone as its first view shows it, or else as it is.
    pub fn get(&self, name: &ZoneName) -> Option<&ServedZone> {
        match name.view() {
            None => self.zones.get(name),
            Some(view) => {
                self.view(view)?.own.get(name).filter(|it| it.policy.view.as_ref() == Some(view))
            }
        }
    }

    /// Each zone once, as [`Self::get`] gives it.
    pub fn iter(&self) -> impl Iterator<Item = &ServedZone> {
        let own = self.views.iter().flat_map(|view| {
            view.own.iter().filter(|zone| zone.policy.view.as_ref() == Some(&view.name))
        });
        self.zones.iter().chain(own)
    }

    /// Serves `zone` under `name`, and in each view what `in_view` gives in its place. A zone whose
    /// name has a view is served by `in_view` alone.
    pub fn set(
        &mut self,
        name: &ZoneName,
        zone: Option<ServedZone>,
        mut in_view: impl FnMut(&ViewName) -> Option<ServedZone>,
    ) {
        match zone {
            _ if name.view().is_some() => {}
            Some(zone) => _ = self.zones.insert(zone),
            None => _ = self.zones.remove(name),
        }
        for view in &mut self.views {
            let holder = view.own.get(name).map(|it| it.policy.view.as_ref());
            match in_view(&view.name) {
                // A view's own zone hides the shared one.
                Some(_) if name.view().is_none() && holder.flatten().is_some() => {}
                Some(zone) => {
                    debug_assert!(zone.zone_apex() == name.name());
                    view.own.insert(zone);
                }
                None if holder == Some(name.view()) => _ = view.own.remove(name),
                None => {}
            }
            view.zones.overlay_at(&self.zones, &view.own, name);
        }
    }
}
