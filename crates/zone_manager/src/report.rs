//! What a piece of work did to each zone, for the person who asked and for the log.

use std::collections::HashSet;

use diagnostic::{Diagnostic, Diagnostics};
use serde::{Deserialize, Serialize};
use wire::Serial;
use wire::ZoneName;
use zone::{Severity, ZoneRead};

use crate::commit::{CommitResult, Committed};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::report;

/// How many zones of one report get a line in the log when all went well.
const MAX_LOGGED: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    #[serde(rename = "zones")]
    pub outcomes: Vec<Outcome>,
    /// How many more zones were looked at, and needed nothing.
    pub unchanged: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Absent if a source failed before it named a zone.
    pub zone: Option<ZoneName>,
    #[serde(rename = "result")]
    pub verdict: Verdict,
    /// The serial that is served now.
    pub serial: Option<Serial>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Added,
    Removed,
    Purged,
    Restored,
    Reconfigured,
    Loaded,
    Derived,
    Unchanged,
    Written,
    Approved,
    RolledBack,
    Reverted,
    SerialSet,
    Signed,
    Unsigned,
    GoingInsecure,
    Rolling,
    Noted,
    Transferred,
    Notified,
    Skipped,
    Held,
    Failed,
}

impl Report {
    pub fn is_ok(&self) -> bool {
        self.failures().next().is_none()
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(|outcome| !outcome.verdict.is_ok())
    }

    pub fn append(&mut self, other: Self) {
        self.outcomes.extend(other.outcomes);
        self.unchanged += other.unchanged;
    }

    /// For further work on zones that this has dealt with already.
    pub(crate) fn append_later_work(&mut self, other: Self) {
        let mut changed = HashSet::<_>::from_iter(other.outcomes.iter().map(|it| &it.zone));
        self.outcomes.iter().for_each(|it| _ = changed.remove(&it.zone));
        self.unchanged = self.unchanged.saturating_sub(changed.len());
        self.outcomes.extend(other.outcomes);
    }

    pub(crate) fn push(&mut self, outcome: Outcome) {
        self.outcomes.push(outcome);
    }

    /// For work that follows each of very many changes.
    pub(crate) fn logged_failures(mut self) -> Self {
        self.outcomes.retain(|outcome| !outcome.verdict.is_ok());
        self.logged()
    }

    /// Writes the report to the log, and passes it on.
    pub(crate) fn logged(self) -> Self {
        let is_short = self.outcomes.len() <= MAX_LOGGED;
        for (index, outcome) in self.outcomes.iter().enumerate() {
            let zone = outcome.zone.as_ref().map(tracing::field::display);
            for diagnostic in &outcome.diagnostics {
                match diagnostic.severity {
                    Severity::Error => tracing::error!(zone, "{}", diagnostic.one_line()),
                    Severity::Warning => tracing::warn!(zone, "{}", diagnostic.one_line()),
                }
            }
            // Without a zone, the verdict would be a bare word.
            let Some(zone) = &zone else { continue };
            let serial = outcome.serial.map(|serial| serial.0);
            if index < MAX_LOGGED {
                tracing::info!(zone, serial, "{}", outcome.verdict.words());
            } else {
                tracing::debug!(zone, serial, "{}", outcome.verdict.words());
            }
        }
        if !is_short {
            tracing::info!("and {} more zones", self.outcomes.len() - MAX_LOGGED);
        }
        self
    }
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self::from_iter([outcome])
    }
}

impl From<ZoneError> for Report {
    fn from(error: ZoneError) -> Self {
        Self::from(Outcome::failed(None, error)).logged()
    }
}

impl FromIterator<Outcome> for Report {
    fn from_iter<I: IntoIterator<Item = Outcome>>(outcomes: I) -> Self {
        Self { outcomes: outcomes.into_iter().collect(), unchanged: 0 }
    }
}

impl Outcome {
    pub(crate) fn new(zone: &ZoneName, verdict: Verdict) -> Self {
        Self { zone: Some(zone.to_owned()), verdict, serial: None, diagnostics: Vec::new() }
    }

    pub(crate) fn failed(zone: Option<&ZoneName>, why: impl Into<Diagnostics>) -> Self {
        let (zone, diagnostics) = (zone.cloned(), why.into().shown);
        Self { zone, verdict: Verdict::Failed, serial: None, diagnostics }
    }

    /// `verdict` is for a commit that changed what is served.
    pub(crate) fn of(zone: &ZoneName, verdict: Verdict, result: CommitResult) -> Self {
        match result {
            Ok(Committed { serial, changed, warnings, .. }) => Self {
                serial,
                diagnostics: warnings,
                ..Self::new(zone, if changed { verdict } else { Verdict::Unchanged })
            },
            Err(error @ ZoneError::Held(_)) => {
                Self { verdict: Verdict::Held, ..Self::failed(Some(zone), error) }
            }
            Err(error) => Self::failed(Some(zone), error),
        }
    }
}

impl Verdict {
    pub fn is_ok(self) -> bool {
        !matches!(self, Self::Held | Self::Failed)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Purged => "purged",
            Self::Restored => "restored",
            Self::Reconfigured => "reconfigured",
            Self::Loaded => "loaded",
            Self::Derived => "derived sets renewed",
            Self::Unchanged => "unchanged",
            Self::Written => "written",
            Self::Approved => "approved",
            Self::RolledBack => "rolled back",
            Self::Reverted => "reverted",
            Self::SerialSet => "serial set",
            Self::Signed => "signed",
            Self::Unsigned => "unsigned",
            Self::GoingInsecure => "going insecure",
            Self::Rolling => "rolling",
            Self::Noted => "noted",
            Self::Transferred => "transferred",
            Self::Notified => "notified",
            Self::Skipped => "skipped",
            Self::Held => "held",
            Self::Failed => "failed",
        }
    }
}

impl ZoneManager {
    /// The outcome of a verb that leaves the zone as it is served now.
    pub(crate) fn outcome(&self, apex: &ZoneName, verdict: Verdict) -> report::Outcome {
        let serial = self.served(apex).and_then(|version| version.serial());
        report::Outcome { serial, ..report::Outcome::new(apex, verdict) }
    }

    /// The outcome of a verb that does not apply to the zone.
    pub(crate) fn refusal(&self, apex: &ZoneName, what: &str, advice: &str) -> report::Outcome {
        let error =
            self.settings(apex).map_or(ZoneError::Unknown, |_| ZoneError::refused(what, advice));
        report::Outcome::failed(Some(apex), error)
    }
}
