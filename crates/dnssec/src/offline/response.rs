//! A signed key response: bundles in the order of their times.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use wire::Name;

use super::text::{self, Kind};
use super::{Bundle, list_tags};
use crate::{Error, Key, KeyIds, Policy, Time};

#[derive(Clone, Debug, Default)]
pub struct KeyResponse {
    pub bundles: Vec<Arc<Bundle>>,
}

/// When the last signatures expire, and from when the operator is told.
#[derive(Clone, Copy, Debug)]
pub struct ResponseEnd {
    pub expires: Time,
    pub warning_from: Time,
    pub problem_from: Time,
}

impl KeyResponse {
    /// Verifies every signature.
    pub fn read(zone: &Name, path: &Path) -> Result<Self, Error> {
        text::read_file(path, |text| {
            let sections = text::parse(Kind::Response, zone, text)?;
            let bundles = sections.iter().map(|it| Bundle::verified(zone, it).map(Arc::new));
            let mut bundles = bundles.collect::<Result<Vec<_>, _>>()?;
            bundles.sort_by_key(|it| it.start);
            Ok(Self { bundles })
        })
    }

    /// The response that is stored at `path`, which is empty if there is none.
    pub fn read_stored(zone: &Name, path: &Path) -> Result<Self, Error> {
        match path.try_exists().map_err(Error::io(path))? {
            true => Self::read(zone, path),
            false => Ok(Self::default()),
        }
    }

    pub fn to_text(&self, now: Time) -> Result<String, String> {
        let bundles = self.bundles.iter().map(|it| (it.start, it.sets().records()));
        text::print(Kind::Response, bundles, now)
    }

    /// The last valid bundle to have begun.
    pub fn current(&self, now: Time) -> Option<&Arc<Bundle>> {
        self.bundles.iter().rfind(|it| it.is_valid(now))
    }

    /// The same, for a zone that cannot be signed without one.
    pub fn require_current(&self, now: Time) -> Result<&Arc<Bundle>, Error> {
        self.current(now).ok_or_else(|| {
            let what = match (self.bundles.iter().find(|it| it.start > now), self.bundles.last()) {
                (Some(next), _) => format!("its signed key response begins only at {}", next.start),
                (_, Some(last)) => format!("its signed key response expired at {}", last.expires),
                _ => "the key folder has no signed key response".into(),
            };
            Error::Policy(format!("the KSK is offline, and {what}; {ADVICE}"))
        })
    }

    /// This response after those bundles of `stored` that are due before it. A zone that is held
    /// back may still need one whose time is over, so only expired ones go.
    #[must_use]
    pub fn following(&self, stored: &Self, now: Time) -> Self {
        let first = self.bundles.first().map(|it| it.start);
        let earlier = stored.bundles.iter().filter(|it| Some(it.start) < first);
        let all = earlier.chain(&self.bundles).filter(|it| it.expires > now);
        Self { bundles: all.cloned().collect() }
    }

    pub fn check_gaps(&self) -> Result<(), String> {
        let mut pairs = self.bundles.iter().zip(self.bundles.iter().skip(1));
        pairs.find(|(old, new)| old.expires <= new.start).map_or(Ok(()), |(old, new)| {
            Err(format!(
                "there is a gap, since signatures expire at {} and the next bundle begins at {}; \
                 make a request with an earlier --from, and have all of it signed",
                old.expires, new.start
            ))
        })
    }

    /// Whether `keys` has the secret of each ZSK that is still to be published.
    pub fn check_zsks(&self, keys: &[Key], now: Time) -> Result<(), String> {
        let past = self.bundles.iter().rposition(|it| it.start <= now).unwrap_or(0);
        for bundle in self.bundles.iter().skip(past) {
            for zsk in bundle.zsks() {
                let problem = match keys.iter().find(|key| key.dnskey == zsk) {
                    Some(key) => key.problem(),
                    None => Some("the key folder lacks it"),
                };
                if let Some(problem) = problem {
                    return Err(format!(
                        "ZSK {} of the bundle of {} cannot sign: {problem}; restore its files, or \
                         have a request of this key folder signed",
                        zsk.tag(),
                        bundle.start
                    ));
                }
            }
        }
        Ok(())
    }

    /// Whether resolvers can follow from each bundle to the next. A KSK may stop signing only once
    /// another has signed beside it for a TTL and `margin` seconds (RFC 7583 §3.3.1). The last
    /// bundle that both sign can be held until it expires.
    pub fn check_rollovers(&self, margin: u32) -> Result<(), String> {
        let mut signs_since = BTreeMap::new();
        for (old, new) in self.bundles.iter().zip(self.bundles.iter().skip(1)) {
            if !old.zsks().any(|key| new.keys.published.contains(&key.id())) {
                return Err(format!(
                    "the bundle of {} has no ZSK of the one before, so resolvers would reject \
                     cached signatures; make the request in the key folder that has those ZSKs",
                    new.start
                ));
            }
            let (leaving, staying) =
                (&old.keys.signers - &new.keys.signers, &old.keys.signers & &new.keys.signers);
            let wait = old.ttl.saturating_add(margin);
            let is_settled =
                |id| signs_since.get(id).is_none_or(|&since: &Time| since + wait <= old.expires);
            if !leaving.is_empty() && !staying.iter().any(is_settled) {
                return Err(format!(
                    "KSK {} stops signing at {}, before another has signed beside it for {wait} s, \
                     so the parent's DS cannot follow; give it later inactive and delete times on \
                     the offline machine, and sign again",
                    list_tags(&leaving),
                    new.start
                ));
            }
            let added: KeyIds = &new.keys.signers - &old.keys.signers;
            signs_since.extend(added.into_iter().map(|id| (id, new.start)));
        }
        Ok(())
    }
}

const ADVICE: &str =
    "run `zonecast key ksr`, have the request signed, and run `zonecast key import-skr`";

impl ResponseEnd {
    /// Two signature lifetimes leave some weeks to bring the KSK's keepers together.
    pub fn of(bundles: &[Arc<Bundle>], policy: &Policy, now: Time) -> Option<Self> {
        let mut expires = bundles.first()?.expires;
        // What comes after a gap is of no use.
        for bundle in bundles {
            if bundle.start <= now || bundle.start < expires {
                expires = expires.max(bundle.expires);
            }
        }
        Some(Self {
            expires,
            warning_from: expires - policy.lifetime.saturating_mul(2),
            problem_from: expires - policy.refresh,
        })
    }

    pub fn notice(&self, now: Time) -> Option<String> {
        let verb = if now < self.expires { "run out" } else { "ran out" };
        (self.warning_from <= now)
            .then(|| format!("the offline KSK's signatures {verb} at {}; {ADVICE}", self.expires))
    }
}
