//! The work behind `ctl notify`, `transfer` and `force_transfer`.

use diagnostic::{Diagnostic, Diagnostics};
use wire::{Name, NameBuf};
use zone::ZoneRead;

use super::Transfers;
use crate::zones::{CommitError, Outcome, Report, Verdict};

impl Transfers {
    /// Refreshes `zones`, or every secondary zone. With `force`, by AXFR and whatever the serial.
    pub async fn transfer(&self, mut zones: Vec<NameBuf>, force: bool) -> Report {
        if zones.is_empty() {
            zones = self.0.zones.secondaries().into_iter().map(|(apex, ..)| apex).collect();
        }
        let begin =
            |apex: NameBuf| (self.0.zones.source_serial(&apex), self.0.refresh(&apex, force), apex);
        let mut report = Report::default();
        for (before, answer, apex) in zones.into_iter().map(begin).collect::<Vec<_>>() {
            let answer = answer.await;
            if let Some(reason) = self.0.zones.held_reason(&apex) {
                let mut outcome = self.done(&apex, Verdict::Held);
                let failure = answer.ok().flatten().filter(|error| **error != *reason);
                outcome.diagnostics = Diagnostics::from(CommitError::Held(reason)).shown;
                outcome.diagnostics.extend(failure.map(|error| Diagnostic::error(&*error, "")));
                report.outcomes.push(outcome);
                continue;
            }
            let is_new = || force || self.0.zones.source_serial(&apex) != before;
            report.outcomes.push(match answer {
                Ok(None) if is_new() => self.done(&apex, Verdict::Transferred),
                Ok(None) => self.done(&apex, Verdict::Unchanged),
                Ok(Some(error)) => Outcome::failed(Some(&apex), Diagnostic::error(&*error, "")),
                Err(_) => self.unfit(&apex, "the zone is not a secondary", "it has no `primaries`"),
            });
        }
        report
    }

    /// Sends NOTIFY for `zones`, or for every zone that names someone, and reports on the first try.
    pub async fn notify(&self, mut zones: Vec<NameBuf>) -> Report {
        if zones.is_empty() {
            zones = self.0.zones.notifying();
        }
        let begin = |apex: NameBuf| {
            let settings = self.0.zones.settings(&apex);
            let peers = settings.iter().flat_map(|settings| &settings.notify);
            (peers.map(|peer| (peer.address, self.0.announce_to(peer, &apex))).collect(), apex)
        };
        let mut report = Report::default();
        for (answers, apex) in zones.into_iter().map(begin).collect::<Vec<(Vec<_>, _)>>() {
            let mut outcome = match answers[..] {
                [] => self.unfit(&apex, "the zone has nobody to notify", "list them in `notify`"),
                _ => self.done(&apex, Verdict::Notified),
            };
            for (address, answer) in answers {
                if let Some(error) = answer.await.unwrap_or(Some("nothing is served".into())) {
                    outcome.verdict = Verdict::Failed;
                    outcome
                        .diagnostics
                        .push(Diagnostic::error(format!("NOTIFY to {address}: {error}"), ""));
                }
            }
            report.outcomes.push(outcome);
        }
        report
    }

    fn done(&self, apex: &Name, verdict: Verdict) -> Outcome {
        let serial = self.0.zones.version(apex).and_then(|version| version.serial());
        Outcome { serial, ..Outcome::new(apex, verdict) }
    }

    fn unfit(&self, apex: &Name, what: &str, advice: &str) -> Outcome {
        match self.0.zones.settings(apex) {
            Some(_) => Outcome::failed(Some(apex), Diagnostic::error(what, advice)),
            None => Outcome::failed(Some(apex), CommitError::Unknown),
        }
    }
}
