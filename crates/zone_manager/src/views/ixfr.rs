//! A view's IXFR, worked out from the histories of the zone and of the view's layer.

use wire::{Serial, ViewName, ZoneName};
use zone::{Changeset, ZoneRead};

use crate::commit::serial;
use crate::layer::{self, Layer};
use crate::manager::ZoneManager;
use crate::manager::views::node_in_view;
use crate::rrsets::owners_of;

/// The changes are on the heap meanwhile. More of them are sent as a whole zone.
const MAX_LEN: u64 = 64 << 20;

impl ZoneManager {
    /// All that has changed in the view since `since`, as one step (RFC 1995 §6) with its SOAs first.
    pub(crate) fn change_in_view(
        &self,
        apex: &ZoneName,
        view: &ViewName,
        since: Serial,
    ) -> Option<Changeset> {
        let read = || {
            Some((self.content(apex).ok()?, Layer::open(&self.store, layer::of_view(apex, view))))
        };
        // A commit may come between the two reads.
        let (version, layer) =
            (0..3).find_map(|_| read().filter(|(zone, layer)| zone.serial() == layer.serial()))?;
        let changes_of = |name: &ZoneName| {
            self.store.stream_changes(name, since).filter(|it| it.wire_len <= MAX_LEN)?;
            let mut changes = self.store.changes_since(name, since).ok()??;
            let leads_here =
                |it: &Changeset| it.added.iter().find_map(serial::of) == version.serial();
            changes.truncate(changes.iter().position(leads_here)? + 1);
            Some(changes)
        };
        let (of_zone, of_layer) = (changes_of(apex)?, changes_of(layer.name())?);
        let (old_version, old_layer) =
            (layer::undo(version.clone(), &of_zone)?, layer.before(&of_layer)?);
        let mut change = Changeset::default();
        for owner in owners_of(&[of_zone, of_layer].concat()) {
            let old = node_in_view(&old_version, Some(&old_layer), &owner);
            change.push_difference(old.view(), node_in_view(&version, Some(&layer), &owner).view());
        }
        for records in [&mut change.removed, &mut change.added] {
            let soa = records.iter().position(|it| serial::of(it).is_some())?;
            records[..=soa].rotate_right(1);
        }
        Some(change)
    }
}
