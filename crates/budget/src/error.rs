//! Why long work was given up.

use std::io;
use std::path::PathBuf;

use bytesize::ByteSize;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot use a spill file in {}: {cause}; check that folder and its disk, or raise the memory budget",
        folder.display()
    )]
    Spill { folder: PathBuf, cause: io::Error },
    #[error(
        "spill files need at least {} in {}, and may take only two thirds of the {} that its disk has for them; make room, or raise the memory budget",
        ByteSize(*needed), folder.display(), ByteSize(*room)
    )]
    NoRoom { folder: PathBuf, needed: u64, room: u64 },
    #[error(
        "a memory budget of {} is too small for this zone; try {}MiB for `--memory` or `compile-memory`",
        ByteSize(*limit), needed.div_ceil(1 << 20)
    )]
    TooSmall { limit: u64, needed: u64 },
    #[error("the work was interrupted")]
    Interrupted,
}

/// Never of the kind `Interrupted`, after which `write_all` would try again.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
