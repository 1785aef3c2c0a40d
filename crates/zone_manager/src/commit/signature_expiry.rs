//! When a zone's first signature expires, whoever made it.
//!
//! A change to a large zone is judged by the signatures that it adds, which may give too early a
//! time. A job then reads the whole zone, seldom enough to take a small share of one core.

use dnssec::Time;
use snapshot::ZoneVersion;
use wire::Rtype;
use wire::ZoneName;
use zone::{Changeset, Node, ZoneRead};

use crate::manager::ZoneManager;
use crate::metadata::ZoneMetadata;
use crate::registry::Registry;
use crate::registry::event::Event;
use crate::registry::signing::SignatureExpiry;

/// Up to so many records are read at once after a change, and after a whole new version.
const FEW_RECORDS: (u64, u64) = (1_000, 20_000);
/// A zone that keeps changing is read again after a second for each so many of its records.
const RECORDS_A_SECOND: u64 = 20_000;

#[derive(Default)]
pub(crate) struct SignatureSurvey {
    /// Absent for an unsigned zone.
    expiry: Option<SignatureExpiry>,
    /// In how many seconds the whole zone is to be read.
    check_in: Option<u32>,
}

impl SignatureSurvey {
    pub(super) fn is_signed(&self) -> bool {
        self.expiry.is_some() || self.check_in.is_some()
    }
}

impl ZoneManager {
    /// What is known at once of `next`, which `changes`, if there are any, make of the served version.
    pub(crate) fn survey_signatures(
        &self,
        apex: &ZoneName,
        next: &ZoneVersion,
        metadata: &ZoneMetadata,
        changes: Option<&[Changeset]>,
    ) -> SignatureSurvey {
        let (now, records) = (self.signing_time(), next.tally().records);
        if let Some(renewal) = metadata.signing.renewal() {
            let table = self.settings(apex).and_then(|settings| settings.dnssec.clone());
            let margin =
                table.map_or_else(dnssec::Policy::default, |table| table.policy()).refresh / 2;
            // The renewal leaves out what an offline KSK has signed.
            let of_apex = next.node(apex).and_then(|apex| of_node(apex.view(), now));
            let expiry =
                renewal.earliest_expiry().into_iter().chain(of_apex.map(|it| it.expires)).min();
            let expiry = expiry.map(|expires| SignatureExpiry {
                begins: Time(0),
                expires,
                warn_from: expires - margin,
            });
            return SignatureSurvey { expiry, check_in: None };
        }
        if !next.is_signed() {
            return SignatureSurvey::default();
        }
        let known = changes.and_then(|changes| Some((changes, self.signature_expiry(apex)?)));
        if records <= if known.is_some() { FEW_RECORDS.0 } else { FEW_RECORDS.1 } {
            return SignatureSurvey { expiry: of_zone(next, now), check_in: None };
        }
        let Some((changes, known)) = known else {
            let expiry = next.node(apex).and_then(|apex| of_node(apex.view(), now));
            return SignatureSurvey { expiry, check_in: Some(0) };
        };
        let expiry = of_changes(changes, now).fold(known, SignatureExpiry::earlier);
        let pause = (records / RECORDS_A_SECOND) as i64;
        // Read before a warning begins, and soon after the change that may have ended it.
        let until_warning = (expiry.warn_from.0 - now.0).max(pause / 10);
        SignatureSurvey { expiry: Some(expiry), check_in: Some(pause.min(until_warning) as u32) }
    }

    /// For a version that was stored before the zone was served.
    pub(crate) fn survey_if_unknown(
        &self,
        apex: &ZoneName,
        version: &ZoneVersion,
        metadata: &ZoneMetadata,
    ) -> Option<SignatureSurvey> {
        let is_unknown = version.is_signed() && self.signature_expiry(apex).is_none();
        is_unknown.then(|| self.survey_signatures(apex, version, metadata, None))
    }

    pub(crate) fn watch_signatures(
        &self,
        registry: &mut Registry,
        apex: &ZoneName,
        survey: SignatureSurvey,
    ) {
        registry.update(apex, |zone| zone.signatures = survey.expiry.map(Box::new));
        if let Some(expiry) = survey.expiry {
            let has_problem = expiry.problem(self.signing_time()).is_some();
            let due = if has_problem { 0 } else { self.steady_time_at(expiry.warn_from.0) };
            registry.schedule(apex, Event::WarnOfSignatures, due);
        }
        if let Some(seconds) = survey.check_in {
            registry.schedule(apex, Event::CheckSignatures, self.steady_time() + 1 + seconds);
        }
    }

    /// Reads the whole zone, which goes on changing meanwhile.
    pub(crate) fn check_signatures(&self, apex: &ZoneName) {
        let Ok(read) = self.content(apex) else { return };
        let now = self.signing_time();
        let found = of_zone(&read, now);
        let Ok(zone) = self.lock_zone(apex) else { return };
        let is_ours = zone.stored.metadata.signing.renewal().is_some();
        let Some(current) = zone.version().ok().filter(|it| it.is_signed() && !is_ours) else {
            return;
        };
        let since =
            || self.store.changes_since(apex, read.serial()?).ok()?.filter(|it| !it.is_empty());
        let expiry = if current.tally() == read.tally() {
            found
        } else if let Some(changes) = since() {
            of_changes(&changes, now).chain(found).reduce(SignatureExpiry::earlier)
        } else {
            of_zone(current, now)
        };
        let survey = SignatureSurvey { expiry, check_in: None };
        self.edit_registry(|registry| self.watch_signatures(registry, apex, survey));
    }

    /// Logs that signatures are about to expire, and again once they have.
    pub(crate) fn warn_of_signatures(&self, zone: &ZoneName) {
        let (Some(expiry), now) = (self.signature_expiry(zone), self.signing_time()) else {
            return;
        };
        let next = match (expiry.problem(now), expiry.warning(now)) {
            (Some(problem), _) => {
                self.may_warn().then(|| tracing::error!(%zone, "the zone is bogus: {problem}"));
                return;
            }
            (None, Some(warning)) => {
                self.may_warn().then(|| tracing::warn!(%zone, "{warning}"));
                expiry.expires + 1
            }
            (None, None) => expiry.warn_from,
        };
        let due = self.steady_time_at(next.0).max(self.steady_time() + 1);
        self.edit_registry(|registry| registry.schedule(zone, Event::WarnOfSignatures, due));
    }

    fn signature_expiry(&self, apex: &ZoneName) -> Option<SignatureExpiry> {
        self.activity(apex, |zone| zone.signatures.as_deref().copied())
    }
}

fn of_zone(zone: &ZoneVersion, now: Time) -> Option<SignatureExpiry> {
    let mut nodes = zone.nodes();
    let each = std::iter::from_fn(|| nodes.next().map(|node| of_node(node, now)));
    each.flatten().reduce(SignatureExpiry::earlier)
}

/// A set is valid for as long as its best signature is (RFC 6840 §5.4).
fn of_node(node: Node<'_>, now: Time) -> Option<SignatureExpiry> {
    let sets = node.rrsets().filter(|set| set.key.is_signatures && node.has(set.key.subject));
    let best = sets.filter_map(|set| {
        let all = set.rdatas().filter_map(|rdata| SignatureExpiry::of(rdata, now));
        all.max_by_key(|it| (it.problem(now).is_none(), it.expires))
    });
    best.reduce(SignatureExpiry::earlier)
}

fn of_changes(changes: &[Changeset], now: Time) -> impl Iterator<Item = SignatureExpiry> {
    let added = changes.iter().flat_map(|change| &change.added);
    let signatures = added.filter(|record| record.rtype == Rtype::RRSIG);
    signatures.filter_map(move |record| SignatureExpiry::of(&record.rdata, now))
}
