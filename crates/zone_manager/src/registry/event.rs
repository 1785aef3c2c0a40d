//! What a timer can be set for.

use transfer::refresh_queue::Trigger;
use wire::ZoneName;

use crate::registry::Registry;

/// So many timers fire under one hold of the registry's lock.
const TIMERS_AT_ONCE: usize = 256;

/// A zone, and the server, has at most one timer for each of its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Event {
    Refresh,
    Expire,
    /// A NOTIFY is to be sent again.
    Notify,
    Resign,
    CheckSignatures,
    /// Signatures are about to expire, or have.
    WarnOfSignatures,
    /// The watched servers and the parent are to be asked.
    Probe,
    DsCommand,
    WriteBack,
    Catalog,
    /// A file that the start has not waited for is to be loaded.
    Load,
    /// The addresses of an ALIAS may have changed.
    Alias,
    /// Derived sets, or the views that change the zone, may be out of date.
    Derive,
    /// The zone's children are to be asked for their CDS.
    ScanCds,
    // The rest are the server's.
    Checkpoint,
    Merge,
    /// Look for changes in the key folders, and of the wall clock.
    Poll,
    Purge,
}

impl Event {
    pub(crate) const TIMERS: usize = Self::OF_ZONES.len();
    pub(crate) const OF_ZONES: [Self; 14] = [
        Self::Refresh,
        Self::Expire,
        Self::Notify,
        Self::Resign,
        Self::CheckSignatures,
        Self::WarnOfSignatures,
        Self::Probe,
        Self::DsCommand,
        Self::WriteBack,
        Self::Catalog,
        Self::Load,
        Self::Alias,
        Self::Derive,
        Self::ScanCds,
    ];

    /// Its place among its owner's timers.
    pub(crate) fn slot(self) -> usize {
        let of_server = || {
            [Self::Checkpoint, Self::Merge, Self::Poll, Self::Purge]
                .iter()
                .position(|it| *it == self)
        };
        Self::OF_ZONES.iter().position(|it| *it == self).or_else(of_server).expect("it is listed")
    }
}

impl Registry {
    /// Gives the zones that have expired.
    pub(crate) fn fire_timers(&mut self, now: u32) -> Vec<ZoneName> {
        let mut expired = Vec::new();
        for _ in 0..TIMERS_AT_ONCE {
            let Some((event, zone)) = self.pop_due(now) else { break };
            match (event, zone) {
                (Event::Refresh, Some(apex)) => _ = self.begin_refresh(&apex, Trigger::Timer),
                (Event::Expire, Some(apex)) => {
                    self.update(&apex, |zone| zone.is_expired = true);
                    // Its primary may be up, with a serial that only an expired zone takes.
                    self.begin_refresh(&apex, Trigger::Timer);
                    expired.push(apex);
                }
                (Event::Notify, Some(apex)) => {
                    let due = self.notifies.queue.resume(&apex, now);
                    self.set_timer(&apex, event, due);
                }
                (Event::Probe, Some(apex)) => self.queue_probe(apex),
                (Event::ScanCds, Some(apex)) => self.followers.scans.push(apex),
                (_, zone) => self.queue_job(event, zone, now),
            }
        }
        expired
    }
}
