//! Results go to standard output; diagnostics and progress go to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use diagnostic::{Diagnostic, Diagnostics};
pub use load::progress;
use serde::Serialize;
use tracing_subscriber::util::SubscriberInitExt;

/// The `--json` flag, for `#[command(flatten)]`.
#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `result` as one line of JSON, or else what `text` writes.
    pub fn print(
        self,
        result: &impl Serialize,
        text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if !self.json {
            return print(text);
        }
        print(|out| {
            serde_json::to_writer(&mut *out, result)?;
            writeln!(out)
        })
    }
}

/// Calls `write` with a buffered standard output. A reader that has left (`| head`) is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a diagnostic or a remark, and a newline, to standard error.
pub fn note(text: impl Display) {
    // If standard error is closed, there is nowhere left to say so.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Shows what libraries log on this thread, such as a change of a file's owner, during `work`.
pub fn with_log<T>(work: impl FnOnce() -> T) -> T {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false);
    let _guard = log.finish().set_default();
    work()
}

/// Errors that need more than a message and status 1.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the command has said what went wrong")]
    Reported,
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoDaemon(String),
}

/// Prints `error`, and gives the exit status for it.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        let _ = usage.print();
        return ExitCode::from(usage.exit_code() as u8);
    }
    let status = match error.downcast_ref() {
        Some(Failure::Reported) => return ExitCode::FAILURE,
        Some(Failure::Usage(_)) => 2,
        Some(Failure::NoDaemon(_)) => 3,
        None => 1,
    };
    if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
        note(diagnostics);
    } else if let Some(diagnostic) = error.downcast_ref::<Diagnostic>() {
        note(diagnostic);
    } else {
        note(format_args!("error: {error:#}"));
    }
    ExitCode::from(status)
}

/// Seconds since 1970, in the form of RFC 3339.
pub(crate) fn date(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds)
        .map_or_else(|_| seconds.to_string(), |time| time.to_string())
}
