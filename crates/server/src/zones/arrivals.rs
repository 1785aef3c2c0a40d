//! Stores small zones that arrive by transfer together: on one thread, with one sync and one new
//! snapshot. A thread for each would cost more than the zones do.

use parking_lot::Mutex;
use tokio::sync::oneshot;
use wire::NameBuf;
use zone::Zone;

use super::commit::{Cause, CommitError, Committed, Prepared};
use super::turns::Turn;
use super::{Manager, Zones};

#[derive(Default)]
pub(super) struct Arrivals {
    waiting: Mutex<Vec<Arrival>>,
    /// Held by the task that has all the waiting zones stored.
    leading: tokio::sync::Mutex<()>,
}

struct Arrival {
    apex: NameBuf,
    zone: Zone,
    reply: oneshot::Sender<Result<Committed, CommitError>>,
}

impl Zones {
    /// For a zone that needs no slow work, which would hold up the others: no signing, and no
    /// members to follow.
    pub(super) async fn replace_among_others(
        &self,
        apex: NameBuf,
        zone: Zone,
    ) -> Result<Committed, CommitError> {
        let (reply, mut result) = oneshot::channel();
        self.0.arrivals.waiting.lock().push(Arrival { apex, zone, reply });
        let result = tokio::select! {
            biased;
            result = &mut result => result,
            _leading = self.0.arrivals.leading.lock() => {
                self.run(Manager::commit_arrivals).await;
                result.await
            }
        };
        result.unwrap_or_else(|_| Err(CommitError::refused("storing the zone was cut short", "")))
    }
}

impl Manager {
    fn commit_arrivals(&self) {
        let arrivals = std::mem::take(&mut *self.arrivals.waiting.lock());
        let apexes: Vec<_> = arrivals.iter().map(|arrival| arrival.apex.clone()).collect();
        self.turns.in_batches(
            arrivals,
            |arrival| &arrival.apex,
            |batch| self.commit_together(batch),
        );
        // The config may have made one a catalog meanwhile.
        apexes.iter().for_each(|apex| _ = self.follow(apex).logged());
    }

    fn commit_together(&self, batch: Vec<(Turn<'_>, Arrival)>) {
        let (mut edits, mut pending) = (Vec::new(), Vec::new());
        for (turn, Arrival { zone, reply, .. }) in batch {
            let prepared = self.draft_in(turn).and_then(|draft| {
                let proposal = self.checked(&draft, zone, Cause::Transfer)?;
                Ok((self.prepare(&draft, proposal)?, draft))
            });
            match prepared {
                Ok((Prepared { edit, sequel }, draft)) => {
                    edits.extend(edit);
                    pending.push((draft, sequel, reply));
                }
                Err(error) => _ = reply.send(Err(error)),
            }
        }
        let stored = if edits.is_empty() { Ok(()) } else { self.store.commit(edits) };
        self.publish(pending.iter().map(|(draft, ..)| draft.apex()));
        for (draft, sequel, reply) in pending {
            _ = reply.send(match &stored {
                Ok(()) => Ok(self.conclude(&draft, sequel)),
                Err(error) => Err(self.fail(draft.apex(), Cause::Transfer, error.clone().into())),
            });
        }
    }
}
