//! What can go wrong, in words for an operator.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use wire::ZoneName;
use zone::ChangeError;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "another zonecast uses the state folder {}; stop it, or choose another with --state-dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error(
        "{} was written by a newer zonecast, and is left untouched; run that version",
        .0.display()
    )]
    Newer(PathBuf),
    #[error("{} is damaged: {cause}", file.display())]
    Damaged { file: PathBuf, cause: String },
    #[error(
        "{} is damaged ({cause}), and the state folder holds updates or added zones that no \
         source can give back; restore a backup, or delete {} to go on without them",
        file.display(),
        marker.display()
    )]
    Irreplaceable { file: PathBuf, cause: String, marker: PathBuf },
    #[error("cannot {action} {}: {cause}", file.display())]
    Io { action: &'static str, file: PathBuf, cause: Arc<io::Error> },
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error("the zone `{0}` has no content to change")]
    NoContent(ZoneName),
    #[error("the zone `{0}` would have no SOA record")]
    NoSoa(ZoneName),
    #[error("the content given for `{0}` is another zone's")]
    WrongZone(ZoneName),
    #[error("the base {0:032x} is missing from the state folder, or was lost to damage")]
    NoBase(u128),
    #[error("the history has dropped the changes meanwhile")]
    Forgotten,
    #[error("one commit edits the zone `{0}` twice")]
    Twice(ZoneName),
    #[error("the server is stopping or being upgraded, and takes no changes; try again")]
    Released,
    #[error(
        "cannot back up into {}: name a new or empty folder outside the state folder",
        .0.display()
    )]
    BackupFolder(PathBuf),
}

impl Error {
    /// Whether the disk, or the user's quota, had no room.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if is_full(cause))
    }

    pub(crate) fn io(action: &'static str, file: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, file: file.into(), cause: Arc::new(cause) }
    }

    /// Tells a file that is lost from one that cannot be read just now, as for lack of permission.
    pub(crate) fn reading(file: PathBuf, cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::NotFound => Self::Damaged { file, cause: "it is missing".into() },
            ErrorKind::UnexpectedEof => Self::Damaged { file, cause: "it is cut short".into() },
            _ => Self::io("read", file, cause),
        }
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
