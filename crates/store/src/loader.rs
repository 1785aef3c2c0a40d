//! Loads many zones at once: straight into packs, with one new manifest as the commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::checkpoint::Extra;
use crate::disk::FileId;
use crate::edit::{Edit, Work};
use crate::error::{Error, Result};
use crate::new_file::NewImage;
use crate::packer::ImagePacker;
use crate::record::{self, Action, Operation};
use crate::shared::Shared;

/// Takes one edit for each zone, and keeps about 100 bytes of heap for each.
/// Nothing is stored before [`Loader::finish`].
pub struct Loader<'a> {
    shared: &'a Shared,
    inner: Result<Inner<'a>>,
}

struct Inner<'a> {
    /// The first edits, until there are too many for the journal.
    few: Vec<Edit>,
    few_bytes: u64,
    /// Changes and edits of bases, which always go through the journal.
    changes: Vec<Edit>,
    packer: ImagePacker<'a>,
    load: Load,
    has_updates: bool,
}

/// Operations, encoded, and the images that they name.
#[derive(Default)]
pub(crate) struct Load {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    pub(crate) images: BTreeMap<FileId, Arc<NewImage>>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        let (few, changes, load) = Default::default();
        let packer = ImagePacker::new(shared);
        let inner = Inner { few, few_bytes: 0, changes, packer, load, has_updates: false };
        Self { shared, inner: Ok(inner) }
    }

    /// After one failure, the whole load fails.
    pub fn add(&mut self, edit: Edit) -> Result<()> {
        let added = self.inner.as_mut().map_err(|error| error.clone())?.add(self.shared, edit);
        added.inspect_err(|error| self.inner = Err(error.clone()))
    }

    /// Stores the whole zones, metadata and deletions as one commit. Changes, and edits that keep
    /// or drop a base, follow as another.
    pub fn finish(self) -> Result<()> {
        let Inner { few, changes, packer, mut load, has_updates, .. } = self.inner?;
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
            Work::Change { .. } => self.changes.push(edit),
            _ if !edit.bases.is_empty() => self.changes.push(edit),
            work => {
                if let Work::Replace(_, staged) = work
                    && staged.image_slot.is_none()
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
                let info = edit.info(&staged.version())?;
                self.load
                    .images
                    .extend(staged.image_slot.iter().map(|(new, _)| (new.id, new.clone())));
                staged.preload();
                let base = staged.location().map_or_else(|| self.packer.add(&staged.zone), Ok)?;
                Action::Replace(reason.clone(), base, info)
            }
            Work::Change { .. } => return Err(Error::NoContent(edit.apex.clone())),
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
