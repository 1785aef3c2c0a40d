//! Why a zone was not changed, or could not be read.

use std::borrow::Cow;

use diagnostic::{Diagnostic, Diagnostics};
use wire::ZoneName;
use zone::Finding;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ZoneError {
    #[error("there is no such zone")]
    Unknown,
    /// The zone's role or primaries, as they are now, do not allow the change.
    #[error("{0}")]
    NotAllowed(&'static str),
    /// The API's token may not do this.
    #[error("{0}")]
    Forbidden(Cow<'static, str>),
    #[error("there is no such {0}")]
    Missing(&'static str),
    #[error("{0}")]
    Exists(&'static str),
    #[error("the zone has changed since that ETag; read it again")]
    Outdated,
    /// The settings are stored, and the daemon goes on trying to carry them out.
    #[error("the change is stored, but {0}")]
    Unfinished(String),
    /// The version, or a removal, waits until it is approved.
    #[error("{0}")]
    Held(String),
    /// `verify-command` had no time to judge the version, which is not held.
    #[error("{0}")]
    Unjudged(String),
    /// The source's changes do not fit what is served, so it must give the whole zone.
    #[error("the change does not start from the version that is served")]
    Diverged,
    #[error("{}", .0.one_line())]
    Refused(Box<Diagnostic>),
    /// It was cancelled, or found no memory or no room to spill. Nothing is wrong with the version.
    #[error("{0}")]
    GivenUp(String),
    #[error("{0}")]
    Store(#[from] store::Error),
    #[error(
        "what the state folder holds about the zone `{0}` cannot be decoded, so nothing was \
         changed; run the zonecast that wrote it, or restore a backup"
    )]
    BadMetadata(ZoneName),
    #[error("an internal error stopped the work on the zone; please report the panic in the log")]
    Panicked,
}

impl ZoneError {
    pub fn refused(what: impl Into<String>, advice: impl Into<String>) -> Self {
        Diagnostic::error(what, advice).into()
    }

    pub fn forbidden(why: &'static str) -> Self {
        Self::Forbidden(why.into())
    }

    pub(crate) fn no_resolver() -> Self {
        let advice = "the operator must name one in the config's [alias] table";
        Self::refused("there is no resolver for an ALIAS", advice)
    }

    pub(crate) fn no_content() -> Self {
        Self::refused("the zone has no content yet", "`zonecast ctl zonestatus` says why")
    }
}

impl From<Diagnostic> for ZoneError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(Box::new(diagnostic))
    }
}

impl From<Finding> for ZoneError {
    fn from(finding: Finding) -> Self {
        Self::refused(finding.message, finding.advice)
    }
}

impl From<zone::ChangeError> for ZoneError {
    fn from(error: zone::ChangeError) -> Self {
        match error {
            zone::ChangeError::NotCompiled(_) => Self::GivenUp(error.to_string()),
            _ => Self::refused(error.to_string(), ""),
        }
    }
}

impl From<budget::Error> for ZoneError {
    fn from(error: budget::Error) -> Self {
        Self::GivenUp(error.to_string())
    }
}

impl From<dnssec::Error> for ZoneError {
    fn from(error: dnssec::Error) -> Self {
        Self::refused(format!("cannot sign: {error}"), "")
    }
}

impl From<ZoneError> for Diagnostics {
    fn from(error: ZoneError) -> Self {
        let advice = match error {
            ZoneError::Refused(diagnostic) => return (*diagnostic).into(),
            ZoneError::Held(_) => "if that is meant, run `zonecast ctl approve`",
            ZoneError::Unknown => "`zonecast ctl reload` looks for new files in the sources",
            _ => "",
        };
        Diagnostic::error(error.to_string(), advice).into()
    }
}

/// Turns a panic into an error of the one zone that was being worked on.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T, ZoneError>) -> Result<T, ZoneError> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(Err(ZoneError::Panicked))
}
