//! Whether the times of a rollover leave caches enough time (RFC 7583 §3).

use std::time::Duration;

use humantime::format_duration;

use crate::{Key, Role, State, Time, Timing};

/// How long resolvers may keep the zone's records.
#[derive(Clone, Copy, Debug)]
pub struct Ttls {
    pub dnskey: u32,
    /// The longest TTL in the zone, or of its DS at the parent.
    pub longest: u32,
}

/// Why it is unsafe to take `key` from the times `before` to those it has, beside `others`.
pub fn check_schedule(
    key: &Key,
    before: Timing,
    others: &[Key],
    ttls: Ttls,
    now: Time,
) -> Vec<String> {
    let brings_algorithm = !others.is_empty()
        && others.iter().all(|other| other.dnskey.algorithm() != key.dnskey.algorithm());
    let mut faults = key.timing.check(before, ttls, brings_algorithm, now);
    let all: Vec<&Key> = others.iter().chain([key]).collect();
    for &old in &all {
        let is_ours = |other: &Key| other.dnskey == key.dnskey;
        let stops = old.timing.inactive.map(|time| if is_ours(old) { time.max(now) } else { time });
        let Some(stops) = stops.filter(|&time| time >= now) else { continue };
        let heirs =
            all.iter().filter(|new| new.dnskey != old.dnskey && takes_over(new, old, stops));
        let first = heirs.min_by_key(|new| new.timing.published_from());
        if let Some(new) = first.filter(|new| is_ours(new) || is_ours(old)) {
            let publish = format!("publish of key {}", new.dnskey.tag());
            let inactive = format!("inactive of key {}", old.dnskey.tag());
            let from = (&*publish, new.timing.published_from());
            let reason = "a DNSKEY set without the new key";
            faults.extend(gap(from, (&inactive, Some(stops)), ttls.dnskey, reason));
        }
    }
    faults
}

impl Timing {
    /// Why it is unsafe for one key to go from the times `before` to these.
    pub fn check(
        &self,
        before: Self,
        ttls: Ttls,
        brings_algorithm: bool,
        now: Time,
    ) -> Vec<String> {
        let (lead, reason) = match brings_algorithm {
            true => (ttls.longest.max(ttls.dnskey), "records without this algorithm's signatures"),
            false => (ttls.dnskey, "a DNSKEY set without this key"),
        };
        let (mut faults, was) = (Vec::new(), before.state(now));
        if matches!(was, State::Active | State::Retired) && self.state(now) == State::Waiting {
            faults.push(
                "the key would leave the DNSKEY set at once, while resolvers may hold its signatures, or its DS".into(),
            );
        }
        if (self.publish, self.activate) != (before.publish, before.activate) {
            // A key cannot have been published earlier than it is told to.
            let publish = self.publish.or(self.activate);
            let publish = publish.map(|time| if was.is_published() { time } else { time.max(now) });
            faults.extend(gap(("publish", publish), ("activate", self.activate), lead, reason));
        }
        if let (Some(publish), Some(activate)) = (self.publish, self.activate)
            && activate < publish
            && faults.is_empty()
        {
            faults.push(format!("activate ({activate}) comes before publish ({publish})"));
        }
        if let (Some(activate), Some(inactive)) = (self.activate, self.inactive)
            && inactive < activate
        {
            faults.push(format!("inactive ({inactive}) comes before activate ({activate})"));
        }
        if (self.inactive, self.delete) != (before.inactive, before.delete) {
            // A key cannot have stopped signing earlier than it is told to.
            let was_active = was == State::Active;
            let stops = self.inactive.map(|time| if was_active { time.max(now) } else { time });
            let stops = self.activated_from().and(stops.or(self.delete));
            let reason = "signatures by this key, or its DS";
            faults.extend(gap(("inactive", stops), ("delete", self.delete), ttls.longest, reason));
        }
        faults
    }
}

fn takes_over(new: &Key, old: &Key, time: Time) -> bool {
    let shares_work =
        !matches!((new.role, old.role), (Role::Ksk, Role::Zsk) | (Role::Zsk, Role::Ksk));
    shares_work && new.timing.state(time) == State::Active
}

type Event<'a> = (&'a str, Option<Time>);

fn gap(first: Event<'_>, second: Event<'_>, least: u32, cached: &str) -> Option<String> {
    let ((first, from), (second, to)) = ((first.0, first.1?), (second.0, second.1?));
    let wait = format_duration(Duration::from_secs(least.into()));
    (to < from + least).then(|| {
        format!(
            "{second} ({to}) must be at least {wait} after {first} ({from}): that long, resolvers may hold {cached}"
        )
    })
}
