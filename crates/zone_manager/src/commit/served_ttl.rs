//! How long resolvers may keep what a zone served before its keys' states were recorded.

use std::collections::BTreeSet;

use dnssec::longest_ttl;
use zone::ZoneRead;

use crate::commit::LockedZone;
use crate::manager::ZoneManager;

/// Resolvers keep nothing for more than a week (RFC 8767 §4). The rest is for a secondary that lags.
const RECENT_SECONDS: u64 = 31 * 86_400;

impl ZoneManager {
    /// The longest TTL in the served version, in the recent ones of the history, and in `next`.
    pub(super) fn longest_served_ttl(
        &self,
        zone: &LockedZone<'_>,
        next: Option<&dyn ZoneRead>,
    ) -> u32 {
        let Some(served) = &zone.stored.version else { return next.map_or(0, longest_ttl) };
        let (apex, mut longest) =
            (zone.apex(), longest_ttl(served).max(next.map_or(0, longest_ttl)));
        longest = zone
            .stored
            .metadata
            .extras
            .views
            .iter()
            .map(|it| it.longest_ttl)
            .fold(longest, u32::max);
        let history = self.store.history(apex);
        // A clock that has jumped ahead would make every version look old.
        let now = u64::try_from(self.signer_time().now.0).unwrap_or(0);
        let first_recent = history.iter().position(|step| step.time + RECENT_SECONDS > now);
        let recent = &history[first_recent.unwrap_or(history.len()).saturating_sub(1)..];
        for pair in recent.windows(2).filter(|pair| pair[1].change.is_none()) {
            let replaced = self.store.version_at(apex, pair[0].sequence).ok().flatten();
            longest = longest.max(replaced.map_or(0, |version| longest_ttl(&version)));
        }
        for cause in BTreeSet::from_iter(recent.iter().skip(1).map(|step| &step.cause)) {
            let changes =
                self.store.changes_by(apex, cause, recent[0].sequence).unwrap_or_default();
            let removed = changes.iter().flatten().flat_map(|change| &change.removed);
            longest = removed.map(|record| record.ttl).fold(longest, u32::max);
        }
        longest
    }
}
