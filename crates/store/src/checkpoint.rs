//! A checkpoint writes a new manifest, so that older journal segments and unused files can go.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use budget::Build;
use parking_lot::MappedMutexGuard;

use crate::commit::forget_timers;
use crate::compaction::{self, NewManifest};
use crate::delta::NewDelta;
use crate::error::{Error, Result};
use crate::journal::{HEADER_LEN, Journal, Position, SegmentEnd};
use crate::loader::Load;
use crate::manifest::{self, Manifest};
use crate::merge::Merged;
use crate::new_file::{NewFile, NewImage};
use crate::shared::{Shared, Writer};
use crate::state::State;

/// So many bytes of journal replay in a few milliseconds, for which commits may wait.
const MAX_LOCKED_REPLAY: u64 = 64 << 10;
/// A steady stream of commits must not keep a checkpoint from ending.
const MAX_UNLOCKED_ROUNDS: usize = 4;

/// What goes into a new manifest beside the current state.
#[derive(Clone, Copy)]
pub(crate) enum Extra<'a> {
    Nothing,
    Load(&'a Load),
    Merged(&'a Merged),
    Delta(&'a NewDelta),
    /// Every version that has a delta is compiled, and the manifest has format 1 again.
    Downgrade(&'a Build),
}

impl Shared {
    /// Commits go on meanwhile, except during a load, which is itself a commit.
    pub(crate) fn checkpoint(&self, extra: Extra<'_>) -> Result<()> {
        let _checkpointing = self.checkpointing.lock();
        let mut writer = self.writer()?;
        let images = extra.images();
        let mut files =
            images.iter().map(|new| &new.file).chain(extra.delta().map(|new| &new.file));
        if !self.pending_files.is_open() || !files.all(NewFile::is_current) {
            return Err(Error::Released);
        }
        self.start_segment(&mut writer)?;
        let was_wanted = self.wants_checkpoint.swap(false, Ordering::Relaxed);
        let (old, start) = (self.state.read().clone(), writer.journal.end);
        let held = matches!(extra, Extra::Load(_)).then_some(writer);

        let published =
            compaction::write_manifest(self, &old, start, extra).and_then(|mut draft| {
                draft.images.extend(extra.images());
                let mut next = State::new(Manifest::open(&*self.disk, manifest::TEMPORARY_NAME)?);
                next.images.extend(draft.images.iter().map(|new| (new.id, new.image.clone())));
                extra.delta().inspect(|delta| next.start_from(delta));
                let mut position = start;
                let mut writer = match held {
                    Some(writer) => writer,
                    None => self.catch_up_unlocked(&mut next, &mut position)?,
                };
                self.catch_up(
                    &mut next,
                    &mut position,
                    &self.state.read(),
                    writer.journal.end.offset,
                )?;
                self.publish(&mut writer, draft, next, extra)
            });
        // Freeing many versions, or unmapping a large image, is slow. No commit waits for it here.
        let published = published.map(drop);
        drop(old);
        self.wants_checkpoint.fetch_or(was_wanted && published.is_err(), Ordering::Relaxed);
        published.map(|()| self.delete_unused_files())
    }

    fn start_segment(&self, writer: &mut Writer) -> Result<()> {
        let end = writer.journal.end;
        if end.offset > HEADER_LEN {
            writer.journal = Journal::create(&self.pending_files, end.frame)?;
        }
        Ok(())
    }

    /// Applies most of what was committed during the checkpoint, and then stops commits for the rest.
    fn catch_up_unlocked(
        &self,
        next: &mut State,
        position: &mut Position,
    ) -> Result<MappedMutexGuard<'_, Writer>> {
        for round in 0..MAX_UNLOCKED_ROUNDS {
            let writer = self.writer()?;
            let end = writer.journal.end.offset;
            // The first round also builds the versions that the new manifest starts with.
            if round > 0 && end - position.offset <= MAX_LOCKED_REPLAY {
                return Ok(writer);
            }
            let live = self.state.read().clone();
            drop(writer);
            self.catch_up(next, position, &live, end)?;
        }
        self.writer()
    }

    /// Makes `next` show the same zones as `live`.
    fn catch_up(
        &self,
        next: &mut State,
        position: &mut Position,
        live: &State,
        end: u64,
    ) -> Result<()> {
        if position.advance(&*self.disk, end, |operation| next.apply(operation, None))?
            != SegmentEnd::Clean
        {
            return Err(self.disk.damaged(position.file, "a frame does not read back"));
        }
        next.journal_bytes = end - HEADER_LEN;
        let needed = next.needed_images();
        next.images.extend(live.images.iter().map(|(&file, image)| (file, image.clone())));
        next.images.retain(|file, _| needed.contains(file));
        next.borrow_versions(live);
        next.build(&*self.disk).pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Returns the state that `next` has replaced.
    fn publish(
        &self,
        writer: &mut Writer,
        draft: NewManifest,
        next: State,
        extra: Extra<'_>,
    ) -> Result<State> {
        let published = draft.manifest.rename(manifest::NAME);
        if published.is_err() {
            writer.is_manifest_uncertain = true;
            _ = self.repair(writer);
        }
        if published.is_ok() || writer.is_manifest_uncertain {
            // A merged zone may have been replaced meanwhile.
            let named = draft.images.iter().filter(|new| next.needs(new.id));
            let delta = extra.delta().filter(|new| next.needs(new.blob.file)).map(|new| &new.file);
            named.map(|new| &new.file).chain(&draft.history).chain(delta).for_each(NewFile::keep);
        }
        published?;
        let mut timers = self.timers.lock();
        if let Extra::Load(load) = extra
            && !timers.is_empty()
        {
            load.operations().for_each(|operation| forget_timers(&mut timers, &operation));
        }
        let old = std::mem::replace(&mut *self.state.write(), next);
        drop(timers);
        self.moved.lock().extend(draft.moved);
        Ok(old)
    }
}

impl<'a> Extra<'a> {
    pub(crate) fn delta(self) -> Option<&'a NewDelta> {
        if let Self::Delta(delta) = self { Some(delta) } else { None }
    }

    fn images(self) -> Vec<Arc<NewImage>> {
        match self {
            Self::Nothing | Self::Delta(_) | Self::Downgrade(_) => Vec::new(),
            Self::Load(load) => load.images.values().cloned().collect(),
            Self::Merged(merged) => vec![merged.image.clone()],
        }
    }
}
