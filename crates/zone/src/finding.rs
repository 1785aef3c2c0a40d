//! What is wrong or doubtful in a zone.

/// Where a record came from. Whoever reads the files numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: u32,
    /// Counted from 1. A record that came from no file has 0.
    pub line: u32,
}

impl Place {
    pub const NOWHERE: Self = Self { file: 0, line: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub place: Place,
    /// What is wrong.
    pub message: String,
    /// Why it matters, or what to do.
    pub advice: String,
    /// Another record that plays a part, and what to call it: "the CNAME".
    pub related: Option<(&'static str, Place)>,
}

impl Finding {
    pub fn error(place: Place, message: impl Into<String>, advice: impl Into<String>) -> Self {
        let (message, advice) = (message.into(), advice.into());
        Self { severity: Severity::Error, place, message, advice, related: None }
    }

    pub fn warning(place: Place, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(place, message, advice) }
    }

    #[must_use]
    pub fn related_to(self, what: &'static str, place: Place) -> Self {
        Self { related: Some((what, place)), ..self }
    }
}

/// A check that could not be finished must not pass.
impl From<&budget::Error> for Finding {
    fn from(error: &budget::Error) -> Self {
        let text = error.to_string();
        let (message, advice) = text.rsplit_once("; ").unwrap_or((&text, ""));
        Self::error(Place::NOWHERE, message, advice)
    }
}

/// The first findings of each severity, and a count of them all.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    kept: Vec<Finding>,
    totals: [usize; 2],
}

impl Findings {
    /// How many errors, and how many warnings, are kept. Nobody reads more at one sitting.
    pub const CAP: usize = 100;

    pub fn push(&mut self, finding: Finding) {
        self.push_with(finding.severity, || finding);
    }

    /// Counts a finding, and words it only if it will be kept.
    pub fn push_with(&mut self, severity: Severity, describe: impl FnOnce() -> Finding) {
        self.totals[severity as usize] += 1;
        if self.count(severity) <= Self::CAP {
            self.kept.push(describe());
        }
    }

    pub fn append(&mut self, other: Self) {
        let totals = [0, 1].map(|severity| self.totals[severity] + other.totals[severity]);
        other.kept.into_iter().for_each(|finding| self.push(finding));
        self.totals = totals;
    }

    /// How many there are, kept or not.
    pub fn count(&self, severity: Severity) -> usize {
        self.totals[severity as usize]
    }

    pub fn has_errors(&self) -> bool {
        self.count(Severity::Error) > 0
    }

    pub fn kept(&self) -> &[Finding] {
        &self.kept
    }
}
