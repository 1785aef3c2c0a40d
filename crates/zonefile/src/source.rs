//! The files that a zone is read from.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::confine;
use crate::fault::Fault;
use crate::lexer::stray;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub path: PathBuf,
    pub stamp: Stamp,
}

impl SourceFile {
    /// Opens the file again, if the path still leads to just what was read. A link that was put in
    /// its place could lead to a private file, and a pipe cannot be read twice.
    pub fn reopen(&self) -> Option<File> {
        let is_same = |metadata: Metadata| metadata.is_file() && Stamp::of(&metadata) == self.stamp;
        self.path.metadata().is_ok_and(is_same).then_some(())?;
        confine::open(&self.path).ok().filter(|file| file.metadata().is_ok_and(is_same))
    }
}

/// Differs whenever a file's content does. Unlike mtime, ctime cannot be set back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub size: u64,
    pub inode: u64,
    pub ctime_ns: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let ctime_ns =
            metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec());
        Self { size: metadata.len(), inode: metadata.ino(), ctime_ns }
    }
}

/// Refuses a file that is no zone text at all with one message, rather than one for each line.
pub(crate) fn check_start(text: &[u8]) -> Result<(), Fault> {
    let refuse = |what: &str, advice| Err(Fault::new(1, format!("the file is {what}"), advice));
    match text {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            refuse("UTF-32 text", "save it as UTF-8")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => refuse("UTF-16 text", "save it as UTF-8"),
        [1..128, 0, 1..128, 0, 1..128, 0, ..] | [0, 1..128, 0, 1..128, 0, 1..128, ..] => {
            refuse("UTF-16 text", "save it as UTF-8")
        }
        [0x1f, 0x8b, ..] => refuse("binary, compressed with gzip", "unpack it first"),
        [0, 0, 0, 2, 0, 0, 0, 0 | 1, ..] => refuse(
            "binary, in BIND's raw format",
            "convert it with `named-compilezone -f raw -F text`",
        ),
        _ if is_ended_by_cr(text) => Err(stray(b'\r', 1)),
        _ => match binary_line(&text[..text.len().min(4096)]) {
            Some(line) => {
                let advice = "zone text has no zero bytes; check that this is the right file";
                Err(Fault::new(line, "the file is binary, not zone text", advice))
            }
            None => Ok(()),
        },
    }
}

/// The first line with a zero byte, other than in a comment or a quoted string.
fn binary_line(text: &[u8]) -> Option<u32> {
    let has_bare_zero = |line: &[u8]| line.iter().find(|byte| b"\0;\"".contains(byte)) == Some(&0);
    memchr::memchr(0, text)?;
    text.split(|&byte| byte == b'\n').position(has_bare_zero).map(|index| index as u32 + 1)
}

/// Otherwise a comment on the first line would take in the whole file.
fn is_ended_by_cr(text: &[u8]) -> bool {
    let text = text.trim_ascii_end();
    !text.contains(&b'\n') && text.contains(&b'\r')
}
