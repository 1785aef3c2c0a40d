//! Reads a file, and those it includes, a window of text at a time.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, Read, Take};
use std::os::fd::AsFd;
use std::path::Path;

use budget::Build;
use memchr::memrchr;
use zone::Severity;

use crate::drain::Sinks;
use crate::fault::Fault;
use crate::generate::Generated;
use crate::include::Includes;
use crate::lexer::{Lexer, Position};
use crate::parser::{Context, Parser, Pause, Sink};
use crate::source::{SourceFile, Stamp, check_start};
use crate::{Failure, Options, confine};

/// Far more work than handing it to a thread, and little enough to stay in a core's cache.
const CHUNK_LEN: usize = 1 << 19;
/// Several chunks for each thread even out their speeds.
const CHUNKS_PER_THREAD: usize = 4;
const MAX_CHUNKS: usize = 64;

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    File(&'a Path),
    Text(&'a [u8]),
}

pub(crate) struct Reader<'a, S> {
    pub(crate) options: &'a Options<'a>,
    pub(crate) parser: Parser<S>,
    pub(crate) sinks: Sinks<'a, S>,
    pub(crate) files: Vec<SourceFile>,
    pub(crate) includes: Includes,
    pub(crate) generated: Generated,
    /// The numbers of the files in which nothing looks like zone text.
    pub(crate) other_texts: HashSet<u32>,
    pub(crate) has_changed: bool,
    pub(crate) chunk_len: usize,
}

impl<'a, S: Sink> Reader<'a, S> {
    pub(crate) fn new(options: &'a Options<'a>, context: Context) -> Self {
        Self {
            options,
            parser: Parser::new(context, 0, options.max_size.unwrap_or(u64::MAX)),
            sinks: Sinks::new(options.origin),
            files: Vec::new(),
            includes: Includes::default(),
            generated: Generated::default(),
            other_texts: HashSet::new(),
            has_changed: false,
            chunk_len: CHUNK_LEN,
        }
    }

    /// Reads the zone's own text. Says whether it could be read again, which a pipe cannot.
    pub(crate) fn read_first(&mut self, input: Input<'_>) -> Result<bool, Failure> {
        let path = match input {
            Input::File(path) => path,
            Input::Text(text) => {
                return Ok(self.read_text(text, text.len() as u64).map(|()| true)?);
            }
        };
        self.files.push(SourceFile { path: path.into(), stamp: Stamp::default() });
        let Options { include_dirs, is_in_folder, .. } = *self.options;
        let is_standard_input = path == Path::new(STANDARD_INPUT);
        let file = match include_dirs {
            Some(folders) => {
                confine::open_zone_file(path, folders)?.ok_or(Failure::LinkLeadsOutside)?
            }
            None if is_in_folder => confine::open(path)?,
            None if is_standard_input => io::stdin().as_fd().try_clone_to_owned()?.into(),
            None => File::open(path)?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() && (is_in_folder || include_dirs.is_some()) {
            return Err(Failure::NotRegular);
        }
        self.files[0].stamp = Stamp::of(&metadata);
        self.read_file(&file, &metadata, 0)?;
        Ok(metadata.is_file() && !is_standard_input)
    }

    pub(crate) fn read_file(
        &mut self,
        file: &File,
        metadata: &Metadata,
        number: u32,
    ) -> io::Result<()> {
        let outer = std::mem::replace(&mut self.parser.file, number);
        self.includes.enter(metadata, number);
        let result =
            self.read_text(file, if metadata.is_file() { metadata.len() } else { u64::MAX });
        self.includes.leave();
        self.parser.file = outer;
        if metadata.is_file() && Stamp::of(&file.metadata()?) != self.files[number as usize].stamp {
            self.has_changed = true;
            self.parser.notes.is_stopped = true;
        }
        result
    }

    /// Parses the first `len` bytes of `input`.
    pub(crate) fn read_text(&mut self, input: impl Read + Send, len: u64) -> io::Result<()> {
        let mut input = input.take(len);
        let (mut window, mut next) = (Vec::new(), Vec::new());
        // The first window is parsed on this thread. It is the whole of a small file, and gives
        // the threads that share a large one its SOA and its directives.
        let mut filled = fill(&mut window, &mut input, (self.chunk_len / 4).max(16))?;
        if let Err(fault) = check_start(&window) {
            self.fail(fault);
            return Ok(());
        }
        let signs_of_zone = |parser: &Parser<S>| (parser.notes.size, parser.notes.other_entries);
        let (signs, errors) = (signs_of_zone(&self.parser), self.error_count());
        let (chunk_len, mut line, mut is_first) = (self.chunk_len, 1, true);
        loop {
            let Filled { len, is_last } = filled;
            next.clear();
            if !is_last && let Some(end) = memrchr(b'\n', &window) {
                next.extend_from_slice(&window[end + 1..]);
                window.truncate(end + 1);
            }
            let budget = self.options.build.unwrap_or(Build::unwatched()).budget();
            let mut fill_next = || {
                let chunks = MAX_CHUNKS.min(CHUNKS_PER_THREAD * rayon::current_num_threads());
                fill(&mut next, &mut input, chunk_len * budget.parts_at_once(chunks))
            };
            let mut ahead = None;
            let mut lexer = Lexer::new(&window, is_last, Position { offset: 0, line });
            if !is_first && window.len() >= 2 * chunk_len {
                rayon::in_place_scope(|scope| {
                    scope.spawn(|_| ahead = (!is_last).then(&mut fill_next));
                    self.parse_in_parallel(&mut lexer, &window, is_last);
                });
            } else {
                self.parse(&mut lexer, window.len());
            }
            self.options.progress.inspect(|progress| progress(len));
            self.sinks.drain_if_due(&mut self.parser);
            if is_last || self.parser.notes.is_stopped {
                if self.error_count() > errors && signs_of_zone(&self.parser) == signs {
                    self.other_texts.insert(self.parser.file);
                }
                return Ok(());
            }

            filled = ahead.unwrap_or_else(fill_next)?;
            let parsed = lexer.position;
            // Only an entry of several lines can be left over.
            next.splice(..0, window[parsed.offset..].iter().copied());
            std::mem::swap(&mut window, &mut next);
            (line, is_first) = (parsed.line, false);
        }
    }

    /// Parses the entries that start before the offset `until`, on this thread.
    pub(crate) fn parse(&mut self, lexer: &mut Lexer<'_>, until: usize) {
        loop {
            let result = match self.parser.run(lexer, until) {
                Pause::Done => return,
                Pause::Include => self.include(&lexer.tokens),
                Pause::Generate => {
                    let drain = |parser: &mut Parser<S>| self.sinks.drain_if_due(parser);
                    self.generated.expand(&lexer.tokens, &mut self.parser, drain)
                }
            };
            self.parser.notes.has_directive = true;
            self.parser.notes.other_entries += 1;
            if let Err(fault) = result {
                self.parser.report(fault);
            }
        }
    }

    fn error_count(&self) -> usize {
        self.parser.notes.findings.count(Severity::Error)
    }

    fn fail(&mut self, fault: Fault) {
        let fault = self.parser.stop(fault);
        self.parser.report(fault);
    }

    /// All the records that were not drained, in order.
    pub(crate) fn take_sinks(&mut self) -> Vec<S> {
        self.sinks.take(&mut self.parser)
    }
}

#[derive(Clone, Copy)]
struct Filled {
    len: u64,
    is_last: bool,
}

/// Adds up to `wanted` bytes to `window`.
fn fill(window: &mut Vec<u8>, input: &mut Take<impl Read>, wanted: usize) -> io::Result<Filled> {
    let asked = input.limit().min(wanted as u64);
    window.reserve_exact(asked as usize);
    let len = input.take(asked).read_to_end(window)? as u64;
    Ok(Filled { len, is_last: input.limit() == 0 || len < asked })
}
