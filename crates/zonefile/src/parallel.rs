//! Parses a window of text on all cores.
//!
//! What an entry means depends on all that came before it. So each thread guesses where its
//! chunk's first entry starts and what the context is there. The chunks are then taken in order,
//! and one whose guess was wrong is parsed again: the result is always that of one thread.

use memchr::{memchr_iter, memmem};
use rayon::prelude::*;
use wire::{NameArray, RecordRef};
use zone::Place;

use crate::lexer::{Lexer, Position};
use crate::parser::{Context, Parser, Pause, Sink};
use crate::reader::Reader;

struct Chunk {
    start: Position,
    end: usize,
    guess: Context,
}

impl<S: Sink> Reader<'_, S> {
    pub(crate) fn parse_in_parallel(&mut self, lexer: &mut Lexer<'_>, text: &[u8], is_last: bool) {
        let chunks = plan(text, lexer.position, &self.parser.context, self.chunk_len);
        let (file, max_size) = (self.parser.file, self.parser.max_size);
        let dotless_names = &self.parser.notes.dotless_names;
        let attempt = |chunk: &Chunk| {
            let mut parser = Parser::<S>::new(chunk.guess.clone(), file, max_size);
            parser.notes.dotless_names = dotless_names.continued();
            let mut lexer = Lexer::new(text, is_last, chunk.start);
            (parser.run(&mut lexer, chunk.end) == Pause::Done).then_some((parser, lexer.position))
        };
        let attempts: Vec<_> = chunks.par_iter().with_max_len(1).map(attempt).collect();
        for (chunk, attempt) in chunks.iter().zip(attempts) {
            match attempt {
                Some((parser, end))
                    if lexer.position == chunk.start && self.agrees(chunk, &parser) =>
                {
                    self.adopt(parser);
                    lexer.position = end;
                }
                _ => self.parse(lexer, chunk.end),
            }
        }
    }

    /// Whether `attempt` did just what the reader's own parser would do.
    fn agrees(&self, Chunk { guess, .. }: &Chunk, attempt: &Parser<S>) -> bool {
        let Parser { context, notes, max_size, .. } = &self.parser;
        let bytes = |name: &NameArray| name.as_bytes().to_vec();
        let basis = |context: &Context| {
            let origin = (context.scope.origin.as_ref().map(bytes), context.scope.origin_is_stated);
            (origin, bytes(&context.apex), context.apex_is, context.default_ttl)
        };
        basis(guess) == basis(context)
            && (guess.last_ttl == context.last_ttl || !attempt.inherited_ttl)
            // An error may be the guess's fault, and it is cheap to make sure.
            && !attempt.notes.findings.has_errors()
            && !notes.is_stopped
            && notes.size + attempt.notes.size <= *max_size
    }

    fn adopt(&mut self, attempt: Parser<S>) {
        let Parser { mut context, sink, notes, stated_ttl, .. } = attempt;
        let ours = &mut self.parser;
        if !stated_ttl {
            context.last_ttl = ours.context.last_ttl;
        }
        context.scope.owner = context.scope.owner.or(ours.context.scope.owner.take());
        ours.context = context;
        self.sinks.full.push(std::mem::replace(&mut ours.sink, sink));
        ours.notes.findings.append(notes.findings);
        ours.notes.dotless_names.append(notes.dotless_names);
        ours.notes.other_entries += notes.other_entries;
        ours.notes.size += notes.size;
        ours.notes.has_soa |= notes.has_soa;
        ours.notes.has_directive |= notes.has_directive;
        ours.notes.used_guess |= notes.used_guess;
        ours.notes.has_mended_owner |= notes.has_mended_owner;
    }
}

/// Cuts `text` before lines that seem to start with an owner, and follows its directives.
fn plan(text: &[u8], mut start: Position, context: &Context, chunk_len: usize) -> Vec<Chunk> {
    let mut prescanner = Parser::<Discard>::new(context.clone(), 0, u64::MAX);
    let mut chunks = Vec::new();
    while start.offset < text.len() {
        let least = text.len().min(start.offset + chunk_len);
        let mut line_starts = memchr_iter(b'\n', &text[least..]).map(|at| least + at + 1);
        // A byte beyond ASCII may start a no-break space that indents the line.
        let has_owner = |&at: &usize| {
            text.get(at).is_some_and(|byte| byte.is_ascii() && !b" \t\r\n;()\"$".contains(byte))
        };
        let end = line_starts.find(has_owner).unwrap_or(text.len());
        chunks.push(Chunk { start, end, guess: prescanner.context.clone() });

        let chunk = &text[start.offset..end];
        let directives = memmem::find_iter(chunk, b"\n$").map(|at| at + 1);
        let mut lexer = Lexer::new(chunk, true, start);
        for offset in chunk.starts_with(b"$").then_some(0).into_iter().chain(directives) {
            lexer.position.offset = offset;
            prescanner.run(&mut lexer, offset + 1);
        }
        prescanner.context.scope.owner = None;
        let lines = memchr_iter(b'\n', chunk).count() as u32;
        start = Position { offset: end, line: start.line.saturating_add(lines) };
    }
    chunks
}

#[derive(Default)]
struct Discard;

impl Sink for Discard {
    fn push(&mut self, _: RecordRef<'_>, _: Place) {}
}

#[cfg(test)]
mod tests {
    use wire::{NameBuf, Record};

    use super::*;
    use crate::Options;
    use crate::parser::Apex;

    /// Lines whose meaning hangs on earlier ones, and lines that look like what they are not.
    const SOUND: &[&str] = &[
        "a A 192.0.2.1",
        "B.c 60 IN NS ns",
        "  TXT indented",
        "\t120 MX 1 mail.example.com",
        "d.example.org CNAME @",
        "e TXT ( one\nf A 192.0.2.2\n$ORIGIN decoy.\n$TTL 9\n two )",
        "g TXT \"escaped \\\nh A 192.0.2.3\" ; \" (",
        "$ORIGIN example.org.",
        "$ORIGIN Example.org.",
        "$origin sub.example.org.\r",
        "$GENERATE 1-2 i$ 7 A 192.0.2.$",
        "example.org. SOA ns admin 1 2 3 4 5",
        "\u{a0}TXT\u{a0}“x” y",
        "\u{a0} A 192.0.2.5",
        "m\u{a0}n A 192.0.2.4",
        "; comment",
        "",
    ];
    const RARE: &[&str] = &["$TTL 30", "$ORIGIN deeper", "j A bad", "k TXT \"open", "l TXT (", ")"];

    fn parse(text: &str, chunk_len: usize, max_size: Option<u64>) -> (String, usize) {
        let options = Options { max_size, ..Options::default() };
        let guess: NameBuf = "example.org".parse().unwrap();
        let context = Context::new(&guess, Apex::Guessed);
        let mut reader = Reader::<Vec<(Record, Place)>>::new(&options, context);
        reader.chunk_len = chunk_len;
        reader.read_text(text.as_bytes(), text.len() as u64).unwrap();
        let adopted = reader.sinks.full.len();
        let records = reader.take_sinks().concat();
        let Parser { mut notes, context, .. } = reader.parser;
        notes.dotless_names.report_missing(&crate::zone("example.org", ""), &mut notes.findings);
        let flags = [notes.has_soa, notes.has_directive, notes.used_guess, notes.has_mended_owner];
        let outcome = (records, notes.findings, notes.size, flags, context.apex_is);
        (format!("{outcome:?}"), adopted)
    }

    #[test]
    fn any_cuts_give_the_result_of_one_thread() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut adopted = 0;
        for _ in 0..150 {
            let rare = random.usize(..=RARE.len());
            let mut line = || match random.u8(..20) {
                0 if rare > 0 => RARE[random.usize(..rare)],
                _ => SOUND[random.usize(..SOUND.len())],
            };
            let lines: Vec<&str> =
                ["@ 5 NS ns"].into_iter().chain((0..80).map(|_| line())).collect();
            let text = lines.join("\n");
            let max_size = random.bool().then(|| random.u64(..4000));
            let (cut, chunks) = parse(&text, random.usize(1..120), max_size);
            assert_eq!(cut, parse(&text, 1 << 20, max_size).0, "{text}");
            adopted += chunks;
        }
        assert!(adopted > 500, "only {adopted} chunks were parsed by other threads");
    }

    #[test]
    fn directives_do_not_make_the_threads_work_in_vain() {
        let blocks = (0..200).map(|n| format!("$ORIGIN n{n}.org.\n$TTL {n}\na A 192.0.2.1\n"));
        let text: String = blocks.collect();
        let (_, adopted) = parse(&text, 200, None);
        assert!(adopted >= text.len() / 400, "{adopted}");
    }
}
