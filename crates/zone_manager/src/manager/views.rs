//! The versions that views have of a zone. Each is the zone's own version with a few names replaced,
//! and so shares its image.

use std::sync::Arc;

use snapshot::ZoneVersion;
use wire::{Name, Record, ViewName, ZoneName};
use zone::{NodeBuf, ZoneRead};

use crate::error::ZoneError;
use crate::layer::{self, Layer, Part};
use crate::manager::ZoneManager;
use crate::manager::zones::decode;
use crate::metadata::StoredView;
use crate::registry::related::ViewVersions;

impl ZoneManager {
    pub(crate) fn has_view(&self, name: &ViewName) -> bool {
        self.config.load().views.iter().flat_map(|it| it.views()).any(|it| it.name == *name)
    }

    /// The zone's content as `view` shows it.
    pub fn content_in(
        &self,
        apex: &ZoneName,
        view: Option<&ViewName>,
    ) -> Result<ZoneVersion, ZoneError> {
        let Some(view) = view else { return self.content(apex) };
        self.zone_config(apex).ok_or(ZoneError::Unknown)?;
        let (own, of_views) = self.stored_versions(apex);
        let of_view = of_views.into_iter().find(|it| it.0 == *view).map(|it| it.1);
        of_view.or(own).ok_or_else(ZoneError::no_content)
    }

    /// The zone's version and those of its views, at one moment. It takes no zone's lock.
    pub(crate) fn stored_versions(&self, apex: &ZoneName) -> (Option<ZoneVersion>, ViewVersions) {
        loop {
            let zone = self.store.get(apex).and_then(|entry| decode(entry).ok()).map(|it| it.1);
            let Some((version, stored)) =
                zone.and_then(|it| Some((it.version?, it.metadata.extras.views)))
            else {
                return (None, Vec::new());
            };
            let of_views = self.view_versions(apex, &version, &stored);
            let is_whole =
                of_views.len() == stored.iter().filter(|it| it.last_read.is_some()).count();
            // Otherwise a commit may have come between the reads of the zone and of a layer.
            let is_latest = || {
                self.store
                    .get(apex)
                    .and_then(|it| it.version)
                    .is_none_or(|it| it.tally() == version.tally())
            };
            if is_whole || is_latest() {
                return (Some(version), of_views);
            }
        }
    }

    /// Leaves out a view whose layer is not that of `version`.
    pub(crate) fn view_versions(
        &self,
        apex: &ZoneName,
        version: &ZoneVersion,
        stored: &[StoredView],
    ) -> ViewVersions {
        let views = Vec::from_iter(stored.iter().filter(|it| it.last_read.is_some()));
        let known = self.activity(apex, |it| it.related.as_ref()?.view_versions.clone());
        let fits = |it: &Arc<(ZoneVersion, ViewVersions)>| {
            it.0.is_same(version) && it.1.iter().map(|it| &it.0).eq(views.iter().map(|it| &it.name))
        };
        if let Some(known) = known.clone().filter(fits) {
            return known.1.clone();
        }
        let build = |view: &StoredView| {
            let layer = Layer::open(&self.store, layer::of_view(apex, &view.name));
            Some((view.name.clone(), with_layer(version, &layer)?))
        };
        let built = Vec::from_iter(views.into_iter().filter_map(build));
        if known.is_some() || !built.is_empty() {
            self.registry.write().keep_view_versions(apex, version, built.clone());
        }
        built
    }
}

fn with_layer(version: &ZoneVersion, layer: &Layer) -> Option<ZoneVersion> {
    layer.serial().filter(|&serial| Some(serial) == version.serial())?;
    let pair = |owner: &Name| {
        (node_in_view(version, None, owner), node_in_view(version, Some(layer), owner))
    };
    let replacements =
        Vec::from_iter(layer.owners(version.apex(), Part::ViewNode).iter().map(|it| pair(it)));
    if replacements.is_empty() {
        Some(version.clone())
    } else {
        version.clone().into_replaced(&replacements).ok()
    }
}

pub(crate) fn node_in_view(version: &ZoneVersion, layer: Option<&Layer>, owner: &Name) -> NodeBuf {
    match layer.and_then(|it| it.get(owner, Part::ViewNode)) {
        Some(entry) => {
            let spelled = entry.records.first().map_or(owner, |it| &it.owner);
            NodeBuf::from_records(spelled, entry.records.iter().map(Record::view))
        }
        None => version.node(owner).unwrap_or_else(|| NodeBuf::new(owner)),
    }
}
