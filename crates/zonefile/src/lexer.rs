//! Splits text into entries, and entries into tokens (RFC 1035 §5.1).

use memchr::{memchr, memchr3};
use wire::Rtype;

use crate::characters::typographic_quote;
use crate::fault::{Fault, Shown};
use crate::simd::{self, WIDTH, pop};

/// The longest line, or group of lines in parentheses. The longest record data takes 256 KiB
/// with every byte escaped, and a bitmap of all types 640 KiB.
pub(crate) const MAX_ENTRY_LEN: usize = 1 << 20;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    /// Without its quotes, but with its escapes.
    pub(crate) text: &'a [u8],
    pub(crate) line: u32,
    pub(crate) is_quoted: bool,
    pub(crate) joined: Joined,
}

/// What a token belongs with, although it was split from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Joined {
    No,
    /// The token is quoted, and follows `=` with no space, as in `alpn="h2"`.
    ToKey,
    /// The comment after the token reads like more data: `v=DKIM1; k=rsa`.
    ToComment,
}

impl<'a> Token<'a> {
    #[inline]
    fn word(text: &'a [u8], line: u32) -> Self {
        Self { text, line, is_quoted: false, joined: Joined::No }
    }

    pub(crate) fn shown(&self) -> Shown<'_> {
        Shown(self.text)
    }

    pub(crate) fn is(&self, word: &str) -> bool {
        !self.is_quoted && self.text.eq_ignore_ascii_case(word.as_bytes())
    }
}

/// The start of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) offset: usize,
    pub(crate) line: u32,
}

pub(crate) enum Lexed {
    /// The tokens are ready. An indented entry has no owner.
    Entry { is_indented: bool },
    /// The same, with bytes beyond ASCII in some token.
    NotAscii { is_indented: bool },
    /// The entry was passed over.
    Bad(Fault),
    /// The entry has no end, so nothing after it can be read.
    Endless(Fault),
    /// The entry goes on in text that has not been read yet.
    Incomplete,
}

pub(crate) struct Lexer<'a> {
    text: &'a [u8],
    /// Whether the file ends where `text` does.
    is_last: bool,
    pub(crate) position: Position,
    pub(crate) tokens: Vec<Token<'a>>,
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a [u8], is_last: bool, position: Position) -> Self {
        Self { text, is_last, position, tokens: Vec::with_capacity(16) }
    }

    /// Reads the next entry, which has no tokens if it is a blank line or a comment.
    #[inline]
    pub(crate) fn advance(&mut self) -> Lexed {
        self.plain_line().unwrap_or_else(|| self.any_entry())
    }

    /// Reads a line of nothing but blanks and ordinary words, as most lines of a large zone are.
    #[inline]
    fn plain_line(&mut self) -> Option<Lexed> {
        let Position { offset, line } = self.position;
        let rest = &self.text[offset..];
        self.tokens.clear();
        // Where the word starts that the last block ended in.
        let mut open = None;
        for (index, block) in rest.as_chunks().0.iter().take(MAX_ENTRY_LEN / WIDTH - 1).enumerate()
        {
            let (base, (blanks, stops)) = (index * WIDTH, simd::blanks_and_stops(block));
            let stop = base + stops.trailing_zeros() as usize;
            let end = match rest[stop..] {
                _ if stops == 0 => None,
                [b'\n', ..] => Some(stop + 1),
                [b'\r', b'\n', ..] => Some(stop + 2),
                _ => return None,
            };
            let words = !blanks & !stops & stops.wrapping_sub(1);
            let mut edges = words ^ (words << 1 | u64::from(open.is_some()));
            while let Some(start) = open.take().or_else(|| pop(&mut edges).map(|at| base + at)) {
                let Some(at) = pop(&mut edges) else {
                    open = Some(start);
                    break;
                };
                self.tokens.push(Token::word(&rest[start..base + at], line));
            }
            if let Some(end) = end {
                self.position = Position { offset: offset + end, line: line.saturating_add(1) };
                return Some(Lexed::Entry { is_indented: matches!(rest[0], b' ' | b'\t') });
            }
        }
        None
    }

    fn any_entry(&mut self) -> Lexed {
        let rest = &self.text[self.position.offset..];
        let text = &rest[..rest.len().min(MAX_ENTRY_LEN)];
        let is_cut = text.len() < rest.len();
        // Files that were joined with `cat` have marks in the middle too.
        let mut at = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let is_indented = matches!(text.get(at), Some(b' ' | b'\t'));
        let mut line = self.position.line;
        let (mut depth, mut opened_on) = (0u32, line);
        let mut fault = None;
        self.tokens.clear();
        loop {
            // Most of a zone is blanks and words, so they have a loop of their own.
            while let Some(&byte) = text.get(at) {
                if byte == b' ' || byte == b'\t' {
                    at += 1;
                } else if ENDS_WORD[usize::from(byte)] {
                    break;
                } else {
                    let start = at;
                    at = word_end(text, start);
                    self.tokens.push(Token::word(&text[start..at], line));
                }
            }
            let Some(&byte) = text.get(at) else {
                if depth > 0 && if is_cut { self.holds_later_records() } else { self.is_last } {
                    return Lexed::Endless(
                        fault.unwrap_or_else(|| unclosed_parenthesis(opened_on)),
                    );
                } else if is_cut {
                    return Lexed::Endless(fault.unwrap_or_else(|| too_long(depth, opened_on)));
                } else if self.is_last {
                    break;
                }
                return Lexed::Incomplete;
            };
            at += 1;
            match byte {
                b'\n' => {
                    line = line.saturating_add(1);
                    if depth == 0 {
                        break;
                    }
                }
                b'\r' if matches!(text.get(at), Some(b'\n' | b'\r') | None) => {}
                b';' => {
                    let (before, end) = (&text[..at - 1], line_end(text, at));
                    if let Some(word) = self.tokens.last_mut()
                        && word.line == line
                        && comment_continues(word, before, &text[at..end])
                    {
                        word.joined = Joined::ToComment;
                    }
                    at = end;
                }
                b'(' => {
                    opened_on = if depth == 0 { line } else { opened_on };
                    depth += 1;
                }
                b')' if depth > 0 => depth -= 1,
                b'"' => match quote_end(text, at) {
                    Quote::Closed { end, lines } => {
                        let joined =
                            if text[..at].ends_with(b"=\"") { Joined::ToKey } else { Joined::No };
                        let text = &text[at..end];
                        self.tokens.push(Token { text, line, is_quoted: true, joined });
                        (at, line) = (end + 1, line.saturating_add(lines));
                    }
                    Quote::Unfinished if !self.is_last && !is_cut => return Lexed::Incomplete,
                    // The limit falls within the quote's own line, which may yet close it.
                    Quote::Unfinished if is_cut && line_end(text, at) == text.len() => {
                        at = text.len()
                    }
                    Quote::Unfinished | Quote::Unclosed => {
                        let end = line_end(text, at);
                        fault.get_or_insert_with(|| {
                            unclosed_quote(&self.tokens, &Token::word(&text[at..end], line))
                        });
                        // The parenthesis was surely meant to close, and the next line is sound.
                        depth = if text[at..end].contains(&b')') { 0 } else { depth };
                        at = end;
                    }
                },
                _ => _ = fault.get_or_insert_with(|| stray(byte, line)),
            }
        }
        self.position = Position { offset: self.position.offset + at, line };
        match fault {
            Some(fault) => Lexed::Bad(fault),
            None if text[..at].is_ascii() || self.tokens.iter().all(|it| it.text.is_ascii()) => {
                Lexed::Entry { is_indented }
            }
            None => Lexed::NotAscii { is_indented },
        }
    }

    /// Whether a later line of this entry reads like a record. That tells a missing `)` from a
    /// record that is merely too long to be read to its end.
    fn holds_later_records(&self) -> bool {
        let is_type =
            |token: &Token<'_>| !token.is_quoted && Rtype::from_text(token.text).is_some();
        let mut lines = self.tokens.chunk_by(|a, b| a.line == b.line).skip(1);
        lines.any(|line| !is_type(&line[0]) && line.iter().take(4).any(is_type))
    }
}

static ENDS_WORD: [bool; 256] = {
    let mut ends = [false; 256];
    let mut byte = 0;
    while byte < ends.len() {
        ends[byte] = matches!(byte as u8, 0..=b' ' | b'"' | b'(' | b')' | b';');
        byte += 1;
    }
    ends
};

#[inline]
fn word_end(text: &[u8], mut at: usize) -> usize {
    loop {
        if let Some(&eight) = text.get(at..).and_then(<[u8]>::first_chunk) {
            let suspects = may_end_word(u64::from_le_bytes(eight));
            if suspects == 0 {
                at += 8;
                continue;
            }
            at += suspects.trailing_zeros() as usize / 8;
        }
        match text.get(at) {
            Some(&byte) if !ENDS_WORD[usize::from(byte)] => {
                let escapes =
                    byte == b'\\' && !matches!(text.get(at + 1), Some(b'\n' | b'\r') | None);
                at += 1 + usize::from(escapes);
            }
            _ => return at,
        }
    }
}

/// Sets the top bit of the first of eight bytes that is `;`, `\`, or no greater than `)`.
#[inline]
fn may_end_word(bytes: u64) -> u64 {
    const EACH: u64 = u64::MAX / 255;
    let below = |bytes: u64, limit: u8| bytes.wrapping_sub(EACH * u64::from(limit)) & !bytes;
    let equal = |byte: u8| below(bytes ^ (EACH * u64::from(byte)), 1);
    (below(bytes, b')' + 1) | equal(b';') | equal(b'\\')) & (EACH * 0x80)
}

fn line_end(text: &[u8], at: usize) -> usize {
    memchr(b'\n', &text[at..]).map_or(text.len(), |len| at + len)
}

/// Whether the `;` touches the last `word` of the text `before` it, or parts one `key=value` from
/// the next. A quoted word counts only if it is a version tag alone, which is no whole policy.
fn comment_continues(word: &Token<'_>, before: &[u8], comment: &[u8]) -> bool {
    let next_word = || comment.trim_ascii_start().split(u8::is_ascii_whitespace).next();
    let starts_with_pair = || next_word().is_some_and(|next| next.contains(&b'='));
    match word.text {
        text if !word.is_quoted => {
            before.last() == text.last() || (starts_with_pair() && text.contains(&b'='))
        }
        [b'v', b'=', version @ ..] if word.joined == Joined::No => {
            version.iter().all(u8::is_ascii_alphanumeric) && starts_with_pair()
        }
        _ => false,
    }
}

enum Quote {
    Closed { end: usize, lines: u32 },
    Unclosed,
    Unfinished,
}

/// A string may span lines. But a quote on a later line that has text right behind it opens the
/// next string, and shows that this one was never closed.
fn quote_end(text: &[u8], mut at: usize) -> Quote {
    let mut lines = 0;
    while let Some(len) = memchr3(b'"', b'\\', b'\n', &text[at..]) {
        at += len;
        at += match text[at..] {
            [b'"', next, ..] if lines > 0 && !b" \t\r\n)".contains(&next) => {
                return Quote::Unclosed;
            }
            [b'"', ..] => return Quote::Closed { end: at, lines },
            [b'\\', _, ..] => 2,
            _ => 1,
        };
        lines += u32::from(text[at - 1] == b'\n');
    }
    Quote::Unfinished
}

fn too_long(depth: u32, line: u32) -> Fault {
    let (what, advice) = match depth {
        0 => ("line", "no record is that long; check that this is a zone file"),
        _ => {
            ("record", "no record may be that long; shorten it, or add its `)` if that is missing")
        }
    };
    Fault::new(line, format!("this {what} is longer than {} MiB", MAX_ENTRY_LEN >> 20), advice)
}

fn unclosed_parenthesis(line: u32) -> Fault {
    Fault::new(line, "this parenthesis is never closed", "end the record with `)`")
}

/// The quote stands between the tokens `before` and the `rest` of its line.
fn unclosed_quote(before: &[Token<'_>], rest: &Token<'_>) -> Fault {
    let advice = "close it on the same line; a long text is several quoted strings in parentheses";
    let fault = Fault::new(rest.line, "this quote is never closed", advice);
    match before.iter().chain([rest]).find_map(typographic_quote) {
        Some((cause, advice)) => fault.caused_by(&cause, advice),
        None => fault,
    }
}

pub(crate) fn stray(byte: u8, line: u32) -> Fault {
    let (message, advice) = match byte {
        b')' => ("this `)` closes no parenthesis".into(), "remove it, or add the `(`"),
        b'\r' => ("a line ends in CR alone".into(), "save the file with LF or CRLF line ends"),
        _ => (
            format!("a control character, {}, stands outside quotes", Shown(&[byte])),
            "remove it, or write it as a backslash and three digits",
        ),
    };
    Fault::new(line, message, advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_line_is_read_as_any_entry_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut plain = 0;
        for _ in 0..5000 {
            let mut text = Vec::new();
            while text.len() < 300 {
                match random.u8(..100) {
                    0 => text.push(random.u8(..)),
                    1 => text.extend(b"\r\n"),
                    2 | 3 => text.push(b'\n'),
                    4..40 => text.push(random.choice(*b" \t").unwrap()),
                    _ => text.extend(vec![random.alphanumeric() as u8; random.usize(..9)]),
                }
            }
            let start = Position { offset: 0, line: 7 };
            let [mut quick, mut full] = [(); 2].map(|()| Lexer::new(&text, true, start));
            let Some(Lexed::Entry { is_indented: expected }) = quick.plain_line() else { continue };
            assert!(
                matches!(full.any_entry(), Lexed::Entry { is_indented } if is_indented == expected)
            );
            assert_eq!(format!("{:?}", quick.tokens), format!("{:?}", full.tokens));
            assert_eq!(quick.position, full.position);
            plain += 1;
        }
        assert!(plain > 3000, "{plain}");
    }
}
