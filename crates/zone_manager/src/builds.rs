//! The long work that is under way on zones, for `zonestatus` and `cancel`.

use std::ops::Deref;
use std::sync::Arc;

use budget::{Budget, Build, Progress};
use parking_lot::Mutex;
use serde::Serialize;
use wire::ZoneName;

/// It is the caller's, so that the loads of a start can be watched before there is a manager.
#[derive(Clone, Default)]
pub struct Builds(Arc<Mutex<Vec<Entry>>>);

struct Entry {
    /// Absent for a file that has not yet shown which zone it holds, and for many files at once.
    zone: Option<ZoneName>,
    task: BuildTask,
    build: Arc<Build>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BuildTask {
    Load,
    Transfer,
    /// Any other new version.
    Change,
    Merge,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct BuildProgress {
    pub task: BuildTask,
    #[serde(flatten)]
    pub progress: Progress,
}

/// A build that is listed until it is dropped. One that is too short for that is empty.
pub struct ListedBuild(Option<(Builds, Arc<Build>)>);

impl Builds {
    pub(crate) fn begin(&self, zone: Option<&ZoneName>, task: BuildTask) -> ListedBuild {
        let build = Arc::new(Build::new(Budget::of_process()));
        self.0.lock().push(Entry { zone: zone.map(ZoneName::from), task, build: build.clone() });
        ListedBuild(Some((self.clone(), build)))
    }

    pub(crate) fn begin_if(
        &self,
        is_long: bool,
        zone: Option<&ZoneName>,
        task: BuildTask,
    ) -> ListedBuild {
        if is_long { self.begin(zone, task) } else { ListedBuild(None) }
    }

    /// Each build's zone and progress, the latest last.
    pub fn all(&self) -> Vec<(Option<ZoneName>, BuildProgress)> {
        self.0.lock().iter().filter_map(|it| Some((it.zone.clone(), it.progress()?))).collect()
    }

    /// Without a zone, that of the files which are being read. A merge goes on through other work,
    /// and shows only when that has ended.
    pub fn progress_of(&self, zone: Option<&ZoneName>) -> Option<BuildProgress> {
        let entries = self.0.lock();
        let ours = entries.iter().filter(|entry| entry.zone.as_ref() == zone);
        ours.filter_map(Entry::progress).max_by_key(|it| it.task != BuildTask::Merge)
    }

    /// Interrupts the builds of one zone or of all, and names their zones.
    pub fn interrupt(&self, zone: Option<&ZoneName>) -> Vec<ZoneName> {
        let entries = self.0.lock();
        let chosen = entries.iter().filter(|it| zone.is_none() || it.zone.as_ref() == zone);
        let mut zones = Vec::from_iter(chosen.filter_map(|entry| {
            entry.build.interrupt();
            entry.zone.clone()
        }));
        zones.sort_unstable_by(ZoneName::listing_cmp);
        zones.dedup();
        zones
    }
}

impl Entry {
    fn progress(&self) -> Option<BuildProgress> {
        Some(BuildProgress { task: self.task, progress: self.build.progress()? })
    }
}

impl Deref for ListedBuild {
    type Target = Build;

    fn deref(&self) -> &Build {
        self.0.as_ref().map_or(Build::unwatched(), |(_, build)| build)
    }
}

impl Drop for ListedBuild {
    fn drop(&mut self) {
        if let Some((builds, build)) = &self.0 {
            builds.0.lock().retain(|entry| !Arc::ptr_eq(&entry.build, build));
        }
    }
}
