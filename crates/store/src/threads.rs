//! Opens a store with two threads of its own: one for checkpoints, and one for merges.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use wire::NameBuf;

use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::{Damage, Folder, Store, Tuning};

impl Store {
    /// [`Store::open_on`] a real folder. A thread passes [`Store::take_moved`] to `on_moved`.
    pub fn open(
        path: &Path,
        on_moved: impl Fn(Vec<NameBuf>) + Send + 'static,
    ) -> Result<(Self, Vec<Damage>)> {
        let (store, damage) = Self::open_on(Arc::new(Folder::create(path)?), Tuning::default())?;
        store.every_second("store-merge", Shared::merge_if_due)?;
        store.every_second("store", move |shared| {
            let result = shared.checkpoint_if_due();
            let moved = std::mem::take(&mut *shared.moved.lock());
            if !moved.is_empty() {
                on_moved(moved);
            }
            result
        })?;
        Ok((store, damage))
    }

    fn every_second(
        &self,
        name: &str,
        work: impl Fn(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = Arc::downgrade(self.shared());
        let spawned = std::thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                std::thread::sleep(Duration::from_secs(1));
                let Some(shared) = shared.upgrade() else { return };
                if let Err(error) = work(&shared) {
                    tracing::warn!("a checkpoint or merge failed and will be tried again: {error}");
                }
            }
        });
        let folder = self.shared().disk.folder();
        spawned.map(drop).map_err(|cause| Error::io("start a thread for", folder, cause))
    }
}
