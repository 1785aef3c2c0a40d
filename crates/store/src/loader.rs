//! Loads many zones at once: straight into packs, with one new manifest as the commit.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::Extra;
use crate::disk::FileId;
use crate::edit::{Edit, Work};
use crate::error::{Error, Result};
use crate::new_file::NewImage;
use crate::packer::Packer;
use crate::record::{self, Action, Operation};
use crate::shared::Shared;

/// Takes edits from many threads, one for each zone, and keeps about 100 bytes of heap for each.
/// Nothing is stored before [`Loader::finish`].
pub struct Loader<'a> {
    shared: &'a Shared,
    inner: Mutex<Result<Inner<'a>>>,
}

struct Inner<'a> {
    /// The first edits, until there are too many for the journal.
    few: Vec<Edit>,
    few_bytes: u64,
    /// Changes, which always go through the journal.
    changes: Vec<Edit>,
    packer: Packer<'a>,
    load: Load,
    has_updates: bool,
}

/// Operations, encoded, and the images that they name.
#[derive(Default)]
pub(crate) struct Load {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    pub(crate) images: HashMap<FileId, Arc<NewImage>>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        let (few, changes, load) = Default::default();
        let packer = Packer::new(shared);
        let inner = Inner { few, few_bytes: 0, changes, packer, load, has_updates: false };
        Self { shared, inner: Mutex::new(Ok(inner)) }
    }

    /// After one failure, the whole load fails.
    pub fn add(&self, edit: Edit) -> Result<()> {
        let mut inner = self.inner.lock();
        let added = inner.as_mut().map_err(|error| error.clone())?.add(self.shared, edit);
        added.inspect_err(|error| *inner = Err(error.clone()))
    }

    /// Stores the whole zones, notes and deletions as one commit, and then the changes as another.
    pub fn finish(self) -> Result<()> {
        let Inner { few, changes, packer, mut load, has_updates, .. } = self.inner.into_inner()?;
        if !load.starts.is_empty() {
            if has_updates {
                self.shared.protect()?;
            }
            load.images.extend(packer.finish()?.into_iter().map(|image| (image.id, image)));
            load.sort();
            self.shared.checkpoint(Extra::Load(&load))?;
        }
        let edits = [few, changes].into_iter().flatten().collect::<Vec<_>>();
        if edits.is_empty() { Ok(()) } else { self.shared.commit(&edits) }
    }
}

impl Inner<'_> {
    fn add(&mut self, shared: &Shared, edit: Edit) -> Result<()> {
        match &edit.work {
            Work::Change(..) => self.changes.push(edit),
            work => {
                if let Work::Replace(_, staged) = work
                    && staged.home.is_none()
                {
                    self.few_bytes += staged.zone.as_bytes().len() as u64;
                }
                self.few.push(edit);
            }
        }
        let are_few = self.load.starts.is_empty()
            && self.few.len() <= shared.tuning.small_load
            && self.few_bytes <= shared.tuning.small_zone;
        if !are_few {
            std::mem::take(&mut self.few).iter().try_for_each(|edit| self.pack(edit))?;
        }
        Ok(())
    }

    fn pack(&mut self, edit: &Edit) -> Result<()> {
        let action = match &edit.work {
            Work::Plain(action) => action.clone(),
            Work::Replace(reason, staged) => {
                let facts = edit.facts(&staged.version())?;
                self.load.images.extend(staged.home.iter().map(|(new, _)| (new.id, new.clone())));
                let base = staged.ready_base().map_or_else(|| self.packer.add(&staged.zone), Ok)?;
                Action::Replace(reason.clone(), base, facts)
            }
            Work::Change(..) => return Err(Error::NoContent(edit.apex.clone())),
        };
        self.has_updates |= edit.has_updates == Some(true);
        self.load.starts.push(self.load.bytes.len());
        record::encode(&edit.operation(action), &mut self.load.bytes);
        Ok(())
    }
}

impl Load {
    fn sort(&mut self) {
        // An operation starts with its key.
        let key = |&start: &usize| postcard::from_bytes::<&[u8]>(&self.bytes[start..]).ok();
        self.starts.sort_by_cached_key(key);
    }

    /// In the order of their keys.
    pub(crate) fn operations(&self) -> impl Iterator<Item = Operation> {
        let decode = |&start: &usize| postcard::from_bytes(&self.bytes[start..]);
        self.starts.iter().map(move |start| decode(start).expect("it was encoded just now"))
    }
}
