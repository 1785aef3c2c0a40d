//! The daemon's log, on standard error.

use std::io;

use diagnostic::{Diagnostic, Diagnostics, Printable};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use config::{Level, Log, LogFormat};

/// Changes how much is logged.
pub(crate) struct Verbosity(reload::Handle<LevelFilter, Registry>);

pub(crate) fn start(log: Log) -> anyhow::Result<Verbosity> {
    let (level, handle) = reload::Layer::new(filter(log.level));
    // A log that nobody reads any more must not stop the answers.
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(level).with(lines).try_init()?;
    Ok(Verbosity(handle))
}

impl Verbosity {
    pub(crate) fn set(&self, level: Level) {
        // This fails only once the subscriber is dropped, and the global one never is.
        let _ = self.0.reload(filter(level));
    }
}

fn filter(level: Level) -> LevelFilter {
    match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    }
}

/// An error as the log shows it.
pub(crate) fn one_line(error: &anyhow::Error) -> String {
    let first = error.downcast_ref().and_then(Diagnostics::first_error);
    (first.or(error.downcast_ref()).map(Diagnostic::one_line))
        .unwrap_or_else(|| Printable(&format!("{error:#}")).to_string())
}
