//! Commits that are kept in memory, to become one commit of the store or none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use snapshot::ZoneVersion;
use wire::ZoneName;

use crate::bases::BaseContent;
use crate::edit::{Edit, Work};
use crate::error::{Error, Result};
use crate::record::{Action, Key, apex_of, key_of};
use crate::state::State;
use crate::store::{Entry, Store};

pub(crate) struct Transaction {
    /// The store as it was at the start.
    pub(crate) start: Arc<State>,
    pub(crate) pending: RwLock<Pending>,
}

#[derive(Default)]
pub(crate) struct Pending {
    edits: Vec<Edit>,
    /// `None` is a deleted zone.
    pub(crate) entries: BTreeMap<Key, Option<Entry>>,
    pub(crate) bases: HashMap<u128, ZoneVersion>,
}

impl Store {
    /// A handle that sees the zones as they are now, and after that only its own commits. Those
    /// reach neither the disk nor the history until [`Store::commit_transaction`]. Called on such a
    /// handle, it begins again from the same start.
    pub fn begin_transaction(&self) -> Self {
        let now = || Arc::new(self.shared().state.read().clone());
        let start = self.transaction.as_ref().map_or_else(now, |it| it.start.clone());
        let transaction = Transaction { start, pending: RwLock::default() };
        Self { transaction: Some(Arc::new(transaction)), ..self.clone() }
    }

    /// The zones that this handle's transaction has edited.
    pub fn edited(&self) -> Vec<ZoneName> {
        let pending = self.transaction.iter().map(|it| it.pending.read());
        pending.flat_map(|it| Vec::from_iter(it.entries.keys().map(|key| apex_of(key)))).collect()
    }

    /// Whether others have changed one of those zones since the transaction began.
    pub fn has_conflict(&self) -> bool {
        let Some(transaction) = &self.transaction else { return false };
        let (pending, now) = (transaction.pending.read(), self.shared().state.read());
        let identity = |state: &State, key: &[u8]| {
            Entry::of(state, key, None).map(|it| (it.version.map(|it| it.tally()), it.metadata))
        };
        pending.entries.keys().any(|key| identity(&transaction.start, key) != identity(&now, key))
    }

    /// Makes all of the transaction's edits durable, or none.
    pub fn commit_transaction(&self) -> Result<()> {
        let take = |it: &Arc<Transaction>| std::mem::take(&mut it.pending.write().edits);
        self.shared().commit(&self.transaction.as_ref().map(take).unwrap_or_default())
    }

    pub(crate) fn add_to_transaction(
        &self,
        transaction: &Transaction,
        mut edits: Vec<Edit>,
    ) -> Result<()> {
        let (mut entries, mut bases) = (Vec::new(), Vec::new());
        for edit in &mut edits {
            let (key, old) = (key_of(&edit.apex), self.get(&edit.apex));
            let current = || {
                old.as_ref()
                    .and_then(|it| it.version.clone())
                    .ok_or_else(|| Error::NoContent(edit.apex.clone()))
            };
            for (id, content) in
                edit.bases.iter_mut().filter_map(|(id, it)| Some((*id, it.as_mut()?)))
            {
                // The store can share only the files of a version that it has.
                if matches!(content, BaseContent::Current)
                    && transaction.pending.read().entries.contains_key(&key)
                {
                    *content = BaseContent::Staged(self.stage(&current()?)?);
                }
                bases.push((
                    id,
                    match content {
                        BaseContent::Current => current()?,
                        BaseContent::Staged(staged) => staged.version(),
                    },
                ));
            }
            let version = match &edit.work {
                Work::Plain(Action::Delete) => {
                    entries.push((key, None));
                    continue;
                }
                Work::Plain(Action::Clear) => None,
                Work::Plain(_) => current().ok(),
                Work::Replace(_, staged) => Some(staged.version()),
                Work::Change { known_versions: Some((_, after)), .. } => Some(after.clone()),
                Work::Change { changes, .. } => {
                    Some(changes.iter().try_fold(current()?, ZoneVersion::into_applied)?)
                }
            };
            entries.push((key.clone(), Some(edit.entry_after(apex_of(&key), old, version))));
        }
        let mut pending = transaction.pending.write();
        pending.edits.append(&mut edits);
        pending.entries.extend(entries);
        pending.bases.extend(bases);
        Ok(())
    }
}
