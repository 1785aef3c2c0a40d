//! The outcome of a command that reads zones: its diagnostics, and then its result.

use std::io::{self, Write};

use diagnostic::Diagnostics;
use serde::Serialize;

use crate::terminal::{self, Failure, Format};

pub(crate) struct Report {
    format: Format,
    /// They are printed as they come, and kept only for JSON.
    diagnostics: Diagnostics,
}

/// Every JSON result has these fields beside its own, and a failure has only these.
#[derive(Serialize)]
struct Envelope<'a, T> {
    ok: bool,
    #[serde(flatten)]
    result: T,
    #[serde(flatten)]
    diagnostics: &'a Diagnostics,
}

impl Report {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, diagnostics: Diagnostics::default() }
    }

    pub(crate) fn diagnostics(&self) -> &Diagnostics {
        &self.diagnostics
    }

    pub(crate) fn add(&mut self, mut diagnostics: Diagnostics) {
        if diagnostics.is_empty() {
            return;
        }
        diagnostics.shown =
            diagnostics.shown.into_iter().map(config::without_key_material).collect();
        terminal::note(&diagnostics);
        if !self.format.json {
            diagnostics.shown.clear();
        }
        self.diagnostics.append(diagnostics);
    }

    /// Passes a value on, or reports why there is none and ends the command.
    pub(crate) fn require<T>(
        &mut self,
        result: Result<T, impl Into<Diagnostics>>,
    ) -> anyhow::Result<T> {
        result.map_err(|diagnostics| {
            self.add(diagnostics.into());
            self.failure()
        })
    }

    pub(crate) fn stop_on_errors(&self) -> anyhow::Result<()> {
        if self.diagnostics.has_errors() { Err(self.failure()) } else { Ok(()) }
    }

    /// Prints the result, and fails unless it is `ok`.
    pub(crate) fn finish(
        &self,
        ok: bool,
        result: impl Serialize,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.format.print(&Envelope { ok, result, diagnostics: &self.diagnostics }, text)?;
        if ok { Ok(()) } else { Err(Failure::Reported.into()) }
    }

    fn failure(&self) -> anyhow::Error {
        self.finish(false, (), |_| Ok(())).expect_err("a result that is not ok is an error")
    }
}

/// "1 zone", "2 zones".
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
