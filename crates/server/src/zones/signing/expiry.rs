//! When the first served signature expires, whoever made it.

use std::collections::HashMap;
use std::time::Instant;

use answer::ServedZone;
use dnssec::{Renewal, Time};
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use wire::NameBuf;
use zone::ZoneRead;

use crate::zones::Manager;
use crate::zones::plan::has_signed_soa;

/// A zone that keeps changing is read again only after this many times as long as it took.
const REST_FACTOR: u32 = 100;

/// What reading has shown of the zones whose expiry the signer does not follow.
#[derive(Default)]
pub(in crate::zones) struct Surveys(Mutex<HashMap<NameBuf, Survey>>);

#[derive(Clone, Copy)]
struct Survey {
    digest: u128,
    earliest: Option<Time>,
    rest_until: Instant,
}

impl Manager {
    pub(in crate::zones) fn first_signature_expiry(&self) -> Option<Time> {
        let snapshot = self.publisher.snapshot.load_full();
        let mut surveys = self.surveys.0.lock();
        let mut old = std::mem::take(&mut *surveys);
        let zones = snapshot.iter().filter_map(ServedZone::version);
        let expiries = zones.filter(|zone| has_signed_soa(*zone)).filter_map(|zone| {
            self.watches.earliest_expiry(zone.apex()).or_else(|| {
                let survey = old.remove(zone.apex()).filter(|survey| survey.stands_for(zone));
                let survey = survey.unwrap_or_else(|| Survey::of(zone));
                surveys.insert(zone.apex().into(), survey);
                survey.earliest
            })
        });
        expiries.min()
    }
}

impl Survey {
    fn of(zone: &ZoneVersion) -> Self {
        let start = Instant::now();
        Self {
            digest: zone.tally().digest,
            earliest: Renewal::new(zone, Time::now()).earliest_expiry(),
            rest_until: start + start.elapsed() * REST_FACTOR,
        }
    }

    fn stands_for(&self, zone: &ZoneVersion) -> bool {
        self.digest == zone.tally().digest || Instant::now() < self.rest_until
    }
}
