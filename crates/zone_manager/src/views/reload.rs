//! Commits the views whose files have changed.

use std::sync::Arc;

use wire::{ViewName, ZoneName};
use zone::ZoneRead;
use zonefile::SourceFile;

use crate::commit::Action;
use crate::files::Rescan;
use crate::layer::{self, Layer};
use crate::manager::ZoneManager;
use crate::metadata::{StoredView, StoredZone};
use crate::proposal::{Cause, Revision};
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::ZoneConfig;

impl ZoneManager {
    /// Commits the views of those `zones` whose files, or whose list of views, are not the stored ones.
    pub(crate) fn reload_views(&self, zones: &[ZoneName], rescan: Rescan) -> Report {
        let mut report = Report::default();
        for apex in zones {
            let Some((config, stored)) = self.zone_config(apex).zip(self.stored(apex).ok()) else {
                continue;
            };
            if !config.has_own_settings() || !self.are_views_due(apex, &config, &stored, rescan) {
                continue;
            }
            let committed = self
                .commit(apex, |_| Ok(Action::propose(Cause::Views, Revision::Changes(Vec::new()))));
            let problem = committed
                .as_ref()
                .err()
                .map(|it| Arc::new(format!("a view's file is not served: {it}")));
            self.registry
                .write()
                .update(apex, |it| it.related.get_or_insert_default().view_problem = problem);
            let outcome = Outcome::of(apex, Verdict::Loaded, committed);
            if outcome.verdict != Verdict::Unchanged || !outcome.diagnostics.is_empty() {
                report.push(Outcome {
                    serial: self.content(apex).ok().and_then(|it| it.serial()),
                    ..outcome
                });
            }
        }
        report
    }

    fn are_views_due(
        &self,
        apex: &ZoneName,
        config: &ZoneConfig,
        zone: &StoredZone,
        rescan: Rescan,
    ) -> bool {
        let (files, stored) = (&config.settings.view_files, &zone.metadata.extras.views);
        let is_due = |view: &StoredView| {
            let serial = Layer::open(&self.store, layer::of_view(apex, &view.name)).serial();
            serial != zone.version.as_ref().and_then(ZoneRead::serial)
                || match (files.get(&view.name).map(|it| it.path(apex)), &view.last_read) {
                    (Some(path), Some(read)) => match rescan {
                        _ if read.settings != config.read_hash(&path) => true,
                        Rescan::NewSettings => false,
                        Rescan::Start | Rescan::Changes => !self.is_fresh(read, &path),
                        Rescan::Forced => true,
                    },
                    (None, None) => !self.has_view(&view.name),
                    _ => true,
                }
        };
        let has_problem =
            || self.activity(apex, |it| it.related.as_ref()?.view_problem.clone()).is_some();
        zone.version.is_some()
            && (files.keys().any(|name| stored.iter().all(|it| it.name != *name))
                || stored.iter().any(is_due)
                || has_problem())
    }

    /// The view's file with its lines, unless it has changed since it was loaded.
    pub(crate) fn served_view_file(
        &self,
        apex: &ZoneName,
        view: &ViewName,
    ) -> Option<(zone::Zone, Vec<SourceFile>)> {
        let (config, metadata) = (self.zone_config(apex)?, self.metadata(apex));
        let path = config.settings.view_files.get(view)?.path(apex);
        let read = metadata.extras.views.iter().find(|it| it.name == *view)?.last_read.as_ref()?;
        let loaded =
            self.is_fresh(read, &path).then(|| self.load_view_file(apex, &config, &path))?;
        Some((loaded.zone.ok()?, loaded.files))
    }
}
