//! The verifier: every signature, the chain of denial records, and ZONEMD.

mod incremental;
mod nsec_nsec3;
mod rrsig;

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use budget::{Build, Phase};
use wire::{Name, Record, Rtype, Serial};
use zone::{Finding, Findings, Node, NodeBuf, Place, SetKey, Severity, Span, ZoneRead};

use crate::walk::walk;
use crate::zonemd::{Digester, Zonemd};
use crate::{Denial, Time};
use rrsig::Keys;
pub(crate) use rrsig::MAX_SIGNATURES_PER_SET;

const NODES_PER_BATCH: usize = 256;
/// What a batch leaves is small, so many are handed out before the threads wait for each other.
const BATCHES_PER_PART: usize = 16;
const SIGN_AGAIN: &str = "sign the zone again";

#[derive(Clone, Copy)]
pub struct Verifier<'a> {
    pub now: Time,
    /// Whether denials are signed online, so that the zone needs no chain.
    pub is_compact: bool,
    /// Where a set stands in its file.
    pub place: &'a (dyn Fn(&Name, SetKey) -> Place + Sync),
    /// The records that the file has with another TTL than their set.
    pub overruled: &'a [Record],
    pub build: &'a Build,
}

/// What was checked. The zone is valid only if no finding is an error.
#[derive(Debug, Default)]
pub struct Verdict {
    pub findings: Findings,
    /// How many signatures are good.
    pub signatures: u64,
    pub earliest_expiry: Option<Time>,
    /// Absent for a zone without keys.
    pub denial: Option<Denial>,
    pub zonemd: bool,
    /// Why some signatures could not be checked. Each reason is also an error.
    pub unchecked: BTreeSet<String>,
    /// Whether signatures were skipped after many errors, so that the counts are too low.
    pub is_cut_short: bool,
}

impl Verifier<'_> {
    pub fn at(now: Time) -> Self {
        let build = Build::unwatched();
        Self { now, is_compact: false, place: &|_, _| Place::NOWHERE, overruled: &[], build }
    }

    /// Checks all of `zone`, on all threads of the current pool.
    pub fn verify_zone(self, zone: &dyn ZoneRead) -> Verdict {
        let apex = apex_of(zone);
        let apex = apex.view();
        let (keys, mut report) = (Keys::at(apex), self.report());
        if keys.check(apex, &mut report) {
            let spans = zone.spans(NODES_PER_BATCH);
            report.in_parallel(&spans, |report, span| {
                let Ok(()) = walk(zone, span, |node, kind| {
                    keys.check_node(node, kind, report);
                    Ok::<_, Infallible>(())
                });
            });
            report.verdict.denial = Some(match self.is_compact {
                true => Denial::Compact,
                false => nsec_nsec3::check_whole(zone, apex, &spans, &mut report),
            });
        }
        check_zonemd(zone, apex, &mut report);
        report.finish()
    }

    /// Checks only that `zone` has a ZONEMD that matches it, and in a signed zone the signatures
    /// on which that rests (RFC 8976 §4).
    pub fn verify_zonemd(self, zone: &dyn ZoneRead) -> Verdict {
        let apex = apex_of(zone);
        let (apex, mut report) = (apex.view(), self.report());
        let (name, keys) = (apex.owner, Keys::at(apex));
        if !apex.has(Rtype::ZONEMD) {
            let advice = r#"have its publisher add one, or remove zonemd = "require""#;
            let message = || format!("`{name}` has no ZONEMD");
            report.push(Severity::Error, name, SetKey::data(Rtype::SOA), advice, message);
        } else if apex.rrsets().any(|set| set.key.is_signatures) && keys.check(apex, &mut report) {
            for set in
                [Rtype::DNSKEY, Rtype::SOA, Rtype::ZONEMD].into_iter().flat_map(|it| apex.rrset(it))
            {
                keys.check_set(name, set, apex.signatures(set.rtype()), &mut report);
            }
        }
        check_zonemd(zone, apex, &mut report);
        report.finish()
    }

    fn report(&self) -> Report<'_> {
        Report { verifier: *self, earlier_errors: 0, verdict: Verdict::default() }
    }
}

/// One thread's part of a verdict.
struct Report<'a> {
    verifier: Verifier<'a>,
    /// Those of the parts that were done when this one began.
    earlier_errors: usize,
    verdict: Verdict,
}

impl Report<'_> {
    fn error(&mut self, owner: &Name, key: SetKey, message: impl FnOnce() -> String) {
        self.push(Severity::Error, owner, key, SIGN_AGAIN, message);
    }

    fn push(
        &mut self,
        severity: Severity,
        owner: &Name,
        key: SetKey,
        advice: &str,
        message: impl FnOnce() -> String,
    ) {
        self.verdict.findings.push_with(severity, || {
            let place = (self.verifier.place)(owner, key);
            Finding { severity, ..Finding::error(place, message(), advice) }
        });
    }

    fn in_parallel<T: Sync>(&mut self, items: &[T], check: impl Fn(&mut Report<'_>, &T) + Sync) {
        let (verifier, errors) = (self.verifier, AtomicUsize::new(self.error_count()));
        let work = |index: usize, verdict: &mut Verdict| {
            let mut report = Report { earlier_errors: errors.load(Relaxed), ..verifier.report() };
            check(&mut report, &items[index]);
            errors.fetch_add(report.verdict.findings.count(Severity::Error), Relaxed);
            *verdict = report.verdict;
        };
        let step = verifier.build.step_of(Phase::Verifying, items.len());
        let checked = step.in_order(items.len(), BATCHES_PER_PART, work, |part| {
            let verdict = std::mem::take(part);
            self.verdict.is_cut_short |= verdict.is_cut_short;
            self.verdict.findings.append(verdict.findings);
            self.verdict.signatures += verdict.signatures;
            self.verdict.unchecked.extend(verdict.unchecked);
            verdict.earliest_expiry.inspect(|&time| self.note_expiry(time));
            Ok(())
        });
        checked.unwrap_or_else(|error| self.give_up(&error));
    }

    fn error_count(&self) -> usize {
        self.earlier_errors + self.verdict.findings.count(Severity::Error)
    }

    fn give_up(&mut self, error: &budget::Error) {
        self.verdict.findings.push(error.into());
    }

    fn note_expiry(&mut self, time: Time) {
        let earliest = &mut self.verdict.earliest_expiry;
        *earliest = Some(earliest.map_or(time, |earliest| earliest.min(time)));
    }

    fn finish(mut self) -> Verdict {
        for reason in &self.verdict.unchecked {
            let advice = "they are not known to be good or bad; check them with another verifier";
            self.verdict.findings.push(Finding::error(Place::NOWHERE, reason, advice));
        }
        self.verdict
    }
}

fn apex_of(zone: &dyn ZoneRead) -> NodeBuf {
    zone.node(zone.apex()).unwrap_or_else(|| NodeBuf::new(zone.apex()))
}

/// RFC 8976 §4: one record that matches is enough.
fn check_zonemd(zone: &dyn ZoneRead, apex: Node<'_>, report: &mut Report<'_>) {
    if !apex.has(Rtype::ZONEMD) {
        return;
    }
    let overruled = report.verifier.overruled;
    let mut kinds = HashSet::new();
    let repeated: HashSet<_> = Zonemd::all_at(apex)
        .map(|md| (md.scheme, md.hash))
        .filter(|&kind| !kinds.insert(kind))
        .collect();
    let fault = |record: Zonemd<'_>, serial: Option<Serial>| {
        let kind = format!("scheme {} and hash {}", record.scheme, record.hash);
        let Some(mut digester) = Digester::like(&record, apex.owner, overruled) else {
            return Some(format!("a ZONEMD of {kind} cannot be checked"));
        };
        if repeated.contains(&(record.scheme, record.hash)) {
            return Some(format!("several ZONEMD records have {kind}"));
        }
        if Some(record.serial) != serial {
            return Some(format!(
                "the ZONEMD has serial {}, which is not the SOA's",
                record.serial
            ));
        }
        Span { start: apex.owner.into(), end: None }.for_each(zone, |node| digester.add(node));
        (digester.finish() != record.digest)
            .then(|| format!("the zone does not match its ZONEMD of {kind}"))
    };
    let faults: Vec<_> = Zonemd::all_at(apex).map(|record| fault(record, zone.serial())).collect();
    report.verdict.zonemd = faults.contains(&None);
    let (severity, advice) = match report.verdict.zonemd {
        true => (Severity::Warning, "another ZONEMD matches the zone"),
        false => {
            (Severity::Error, "fetch the zone again, or have its publisher compute the digest")
        }
    };
    if report.verdict.zonemd && !overruled.is_empty() {
        let message = || "the ZONEMD covers sets with mixed TTLs, so it fits only this file".into();
        let advice = "a server gives each set one TTL, and its copy then fails; mend the TTLs";
        report.push(Severity::Warning, apex.owner, SetKey::data(Rtype::ZONEMD), advice, message);
    }
    for fault in faults.into_iter().flatten() {
        report.push(severity, apex.owner, SetKey::data(Rtype::ZONEMD), advice, || fault);
    }
}
