//! Loads the files of zones that have a `verify-command`, after all others and a zone at a time.

use std::collections::HashMap;
use std::thread;

use parking_lot::Mutex;

use crate::files::Rescan;
use crate::files::load::join;
use crate::files::read::ZoneFile;
use crate::manager::ZoneManager;
use crate::registry::event::Event;
use crate::registry::jobs::JOBS_OF_A_KIND;
use crate::report::Report;

/// Bounds the processes of one reload, where every zone has a command of its own.
const MAX_THREADS: usize = 8 * JOBS_OF_A_KIND;

impl ZoneManager {
    /// Each command gets a few threads of its own. The start waits for none: its zones are served as
    /// they are stored until their jobs have run.
    pub(crate) fn load_verified_files(&self, files: Vec<ZoneFile>, rescan: Rescan) -> Report {
        if rescan == Rescan::Start {
            let zones = files.iter().flat_map(|file| &file.known);
            self.edit_registry(|it| zones.for_each(|apex| it.schedule(apex, Event::Load, 0)));
            return Report::default();
        }
        let (mut counts, mut shares) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (at, file) in files.into_iter().enumerate() {
            let dependencies = file.known.first().and_then(|apex| self.dependencies(apex));
            let count = counts.entry(dependencies.clone()).and_modify(|it| *it += 1).or_insert(0);
            shares.entry((dependencies, *count % JOBS_OF_A_KIND)).or_default().push((at, file));
        }
        let (threads, shares) = (shares.len().min(MAX_THREADS), Mutex::new(shares.into_values()));
        let work = || {
            let files = std::iter::from_fn(|| shares.lock().next()).flatten();
            Vec::from_iter(files.map(|(at, file)| (at, self.load_alone(file, rescan))))
        };
        let mut reports = thread::scope(|scope| {
            let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            Vec::from_iter(threads.into_iter().flat_map(join))
        });
        reports.sort_by_key(|&(at, _)| at);
        let mut all = Report::default();
        reports.into_iter().for_each(|(_, report)| all.append(report));
        all
    }
}
