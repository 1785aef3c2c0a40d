//! The verbs `rollover` and `ds-seen`.

use diagnostic::Diagnostic;
use dnssec::Role;
use wire::ZoneName;

use crate::manager::ZoneManager;
use crate::proposal::{KeyOrder, SigningOrder};
use crate::report::{Outcome, Report, Verdict};

impl ZoneManager {
    pub fn rollover(&self, apex: &ZoneName, role: Role, is_emergency: bool) -> Report {
        let mut outcome =
            self.order_keys(apex, KeyOrder::Rollover { role, is_emergency }, Verdict::Rolling);
        if is_emergency && outcome.verdict.is_ok() {
            outcome.diagnostics.extend(risks(role));
        }
        self.after_order(apex, outcome)
    }

    pub fn report_ds(&self, apex: &ZoneName, tag: u16, is_gone: bool) -> Report {
        self.after_order(
            apex,
            self.order_keys(apex, KeyOrder::ReportDs { tag, is_gone }, Verdict::Noted),
        )
    }

    fn order_keys(&self, apex: &ZoneName, order: KeyOrder, verdict: Verdict) -> Outcome {
        let has_table = self.settings(apex).is_some_and(|it| it.dnssec.is_some());
        if !has_table || self.metadata(apex).signing.renewal().is_none() {
            return self.refusal(
                apex,
                "the zone is not signed by this server",
                "`zonecast ctl zonestatus` shows how it stands",
            );
        }
        let mut outcome =
            Outcome::of(apex, verdict, self.order_signing(apex, SigningOrder::Keys(order)));
        if outcome.verdict.is_ok() {
            outcome.verdict = verdict;
        }
        outcome
    }
}

fn risks(role: Role) -> [Diagnostic; 2] {
    let forgery = match role {
        Role::Zsk => {
            "until the old key has left the DNSKEY sets in caches, and its last signed set has expired, whoever has it can forge answers"
        }
        _ => {
            "until the parent's DS for the old key is gone from caches, whoever has that key can forge answers"
        }
    };
    let advice = match role {
        Role::Zsk => "`zonecast key plan` shows when it goes",
        _ => {
            "have the parent replace the DS as soon as `zonecast ctl ds` shows the new one as wanted"
        }
    };
    [
        Diagnostic::warning(
            "an emergency rollover skips propagation-delay, and waits a minute at most for each step to reach the watched servers; \
             the risk is that resolvers which ask a server that lags find the zone bogus",
            "mend or stop any server that `zonecast ctl zonestatus` names",
        ),
        Diagnostic::warning(forgery, advice),
    ]
}
