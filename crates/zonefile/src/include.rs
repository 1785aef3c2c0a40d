//! `$INCLUDE` (RFC 1035 §5.1), and the bounds on what it may read.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::confine;
use crate::fault::Fault;
use crate::lexer::Token;
use crate::parser::Sink;
use crate::rdata::unescape_into;
use crate::reader::Reader;
use crate::source::{SourceFile, Stamp};

/// Real zones nest two or three deep. Each level holds a descriptor and a window of text.
const MAX_DEPTH: usize = 32;
/// A few files that each include the next many times would otherwise be read for ever.
const MAX_INCLUDES: usize = 100_000;
const MAX_REPEATED_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(crate) struct Includes {
    /// The files being read, outermost first, with their numbers.
    open: Vec<(Identity, u32)>,
    numbers: HashMap<PathBuf, u32>,
    times_read: HashMap<Identity, u32>,
    count: usize,
    repeated_bytes: u64,
}

type Identity = (u64, u64);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

impl Includes {
    pub(crate) fn enter(&mut self, metadata: &Metadata, number: u32) {
        self.open.push((identity(metadata), number));
    }

    pub(crate) fn leave(&mut self) {
        self.open.pop();
    }

    /// Counts one more include, and names the limit that it passes, if any.
    fn count(&mut self, metadata: &Metadata) -> Option<String> {
        self.count += 1;
        let times = self.times_read.entry(identity(metadata)).or_default();
        self.repeated_bytes += if *times > 0 { metadata.len() } else { 0 };
        *times += 1;
        if self.open.len() > MAX_DEPTH {
            Some(format!("files are included more than {MAX_DEPTH} deep"))
        } else if self.count > MAX_INCLUDES {
            Some(format!("the zone has more than {MAX_INCLUDES} includes"))
        } else if self.repeated_bytes > MAX_REPEATED_BYTES {
            Some(format!("more than {} MiB of text is included again", MAX_REPEATED_BYTES >> 20))
        } else {
            None
        }
    }
}

impl<S: Sink> Reader<'_, S> {
    pub(crate) fn include(&mut self, tokens: &[Token<'_>]) -> Result<(), Fault> {
        let line = tokens[0].line;
        let mut name = Vec::new();
        if !matches!(tokens.len(), 2 | 3) || unescape_into(tokens[1].text, &mut name).is_none() {
            let advice =
                "write `$INCLUDE file` or `$INCLUDE file origin`; quote a name with spaces";
            return Err(Fault::new(line, "`$INCLUDE` takes a file and perhaps an origin", advice));
        }
        let including =
            self.files.get(self.parser.file as usize).and_then(|file| file.path.parent());
        let base = self.options.include_base.or(including).unwrap_or(Path::new(""));
        let path = base.join(OsStr::from_bytes(&name));
        let (file, metadata) = self.open(&path, line)?;
        self.check_bounds(&path, &metadata, line)?;

        let outer = self.parser.context.scope.clone();
        if let Some(origin) = tokens.get(2) {
            self.parser.set_origin(origin)?;
        }
        let number = *self.includes.numbers.entry(path.clone()).or_insert_with(|| {
            self.files.push(SourceFile { path: path.clone(), stamp: Stamp::of(&metadata) });
            self.files.len() as u32 - 1
        });
        let result = self.read_file(&file, &metadata, number);
        self.parser.context.scope = outer;
        result.map_err(|error| self.unreadable(&path, &error, line))
    }

    fn open(&self, path: &Path, line: u32) -> Result<(File, Metadata), Fault> {
        let unreadable = |error: io::Error| self.unreadable(path, &error, line);
        let outside = || {
            let message = format!("{} is not inside `include-dirs`", shown(path));
            Fault::new(line, message, "add its folder to `include-dirs`, if this zone may read it")
        };
        let file = match self.options.include_dirs {
            None => confine::open(path).map(Some),
            Some(folders) => confine::open_included(path, folders),
        };
        let file = file.map_err(unreadable)?.ok_or_else(outside)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            let message = format!("{} is not a regular file", shown(path));
            return Err(Fault::new(line, message, "`$INCLUDE` reads one file of zone text"));
        }
        Ok((file, metadata))
    }

    fn check_bounds(&mut self, path: &Path, metadata: &Metadata, line: u32) -> Result<(), Fault> {
        let open = &self.includes.open;
        let fault = if let Some(start) = open.iter().position(|file| file.0 == identity(metadata)) {
            let paths = open[start..].iter().map(|&(_, number)| &*self.files[number as usize].path);
            let names: Vec<String> = paths.chain([path]).map(shown).collect();
            let message = format!("`$INCLUDE` makes a loop: {}", names.join(" includes "));
            Fault::new(line, message, "remove one of these includes")
        } else if let Some(message) = self.includes.count(metadata) {
            Fault::new(line, message, "put the records into fewer files")
        } else {
            return Ok(());
        };
        Err(self.parser.stop(fault))
    }

    fn unreadable(&self, path: &Path, error: &io::Error, line: u32) -> Fault {
        let advice = match (error.kind(), self.options.include_base) {
            (io::ErrorKind::NotFound, None) => {
                "a relative path starts at the including file's folder; set `include-base` to \
                 start elsewhere, as NSD and BIND start at their working folder"
            }
            (io::ErrorKind::NotFound, Some(_)) => "a relative path starts at `include-base`",
            _ => "check the file, and that this user may read it",
        };
        Fault::new(line, format!("cannot include {}: {error}", shown(path)), advice)
    }
}

fn shown(path: &Path) -> String {
    let text: String = path.to_string_lossy().chars().take(1024).collect();
    format!("`{}`", text.escape_debug())
}
