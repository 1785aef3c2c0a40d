//! Tells which files of a key folder have changed, by inotify(7).

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::files;

/// inotify sees only the changes that this kernel makes. So it is trusted just on the file systems
/// that no other machine writes to. These are their numbers in statfs(2).
const LOCAL_FILE_SYSTEMS: [u32; 8] = [
    0xef53,      // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x0102_1994, // tmpfs
    0x794c_7630, // overlayfs
];

/// One serves all folders, since a user may have only 128 inotify instances by default.
pub struct FolderWatcher {
    inotify: OwnedFd,
    /// By watch descriptor.
    events: Mutex<HashMap<i32, Events>>,
}

/// What has happened in one folder.
#[derive(Default)]
pub(super) struct Events {
    /// The names of key files, without their extension.
    pub(super) stems: HashSet<String>,
    /// The kernel's queue has overflowed, or the folder itself has changed.
    pub(super) is_incomplete: bool,
}

pub(super) struct Watch {
    watcher: Arc<FolderWatcher>,
    descriptor: i32,
}

impl FolderWatcher {
    pub fn new() -> std::io::Result<Arc<Self>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Arc::new(Self { inotify, events: Mutex::default() }))
    }

    /// Gives none if the events would not tell of every change.
    pub(super) fn watch(self: &Arc<Self>, folder: &Path) -> Option<Watch> {
        let kind = rustix::fs::statfs(folder).ok()?.f_type as u32;
        if !LOCAL_FILE_SYSTEMS.contains(&kind) {
            return None;
        }
        let of_names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let of_files = WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let flags = of_names | of_files | WatchFlags::MOVE_SELF | WatchFlags::ONLYDIR;
        let mut events = self.events.lock();
        let descriptor = inotify::add_watch(&self.inotify, folder, flags).ok()?;
        // A second path to a folder gets the descriptor of the first, which takes its events.
        let Entry::Vacant(entry) = events.entry(descriptor) else { return None };
        entry.insert(Events::default());
        Some(Watch { watcher: self.clone(), descriptor })
    }

    /// Empties the kernel's queue, and keeps each event for its folder.
    pub fn read_events(&self) {
        let (mut folders, mut buffer) = (self.events.lock(), [MaybeUninit::uninit(); 16 << 10]);
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            match reader.next() {
                Err(Errno::AGAIN) => return,
                Err(Errno::INTR) => {}
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    let Some(events) = folders.get_mut(&event.wd()) else { continue };
                    let Some(name) = event.file_name() else {
                        events.is_incomplete = true;
                        continue;
                    };
                    let stem = name.to_str().ok().and_then(files::stem_of_name);
                    events.stems.extend(stem.map(String::from));
                }
                _ => return folders.values_mut().for_each(|events| events.is_incomplete = true),
            }
        }
    }
}

impl Watch {
    pub(super) fn read_events(&self) {
        self.watcher.read_events();
    }

    /// The events that have been read since the last call.
    pub(super) fn take_events(&self) -> Events {
        self.watcher.events.lock().get_mut(&self.descriptor).map(std::mem::take).unwrap_or_default()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut events = self.watcher.events.lock();
        events.remove(&self.descriptor);
        // The watch of a deleted folder is gone already.
        let _ = inotify::remove_watch(&self.watcher.inotify, self.descriptor);
    }
}
