//! BIND's `$GENERATE start-stop[/step] owner [TTL] [class] type data`.

use std::io::Write;

use wire::Rtype;

use crate::fault::{Fault, Shown};
use crate::lexer::{Joined, Lexed, Lexer, MAX_ENTRY_LEN, Position, Token};
use crate::parser::{Parser, Sink};
use crate::rdata::number;

/// For one zone: 32 reverse zones of a /16 each. That is seconds of work, not hours.
const MAX_RECORDS: u64 = 1 << 21;
const MAX_TEXT_LEN: u64 = 256 << 20;
/// No name or string is longer.
const MAX_WIDTH: u8 = u8::MAX;

/// How much a zone has generated so far.
#[derive(Default)]
pub(crate) struct Generated {
    records: u64,
    text_len: u64,
}

impl Generated {
    /// Calls `after_each` record, which may stop the parser.
    pub(crate) fn expand<S: Sink>(
        &mut self,
        tokens: &[Token<'_>],
        parser: &mut Parser<S>,
        mut after_each: impl FnMut(&mut Parser<S>),
    ) -> Result<(), Fault> {
        let line = tokens[0].line;
        let [_, range, record @ ..] = tokens else { return Err(malformed(line)) };
        let (start, stop, step) = parse_range(range.text).ok_or_else(|| {
            let advice = "write `start-stop` or `start-stop/step`, ascending, from 0 to 2147483647";
            Fault::new(line, format!("{} is not a valid range", range.shown()), advice)
        })?;
        let template = template(record).ok_or_else(|| malformed(line))?;
        let mut text = Vec::new();

        // The last record is the longest, so the limits are known before any work is done.
        substitute(&template, stop, line, &mut text)?;
        let count = u64::from((stop - start) / step) + 1;
        self.records += count;
        self.text_len += count * text.len() as u64;
        if self.records > MAX_RECORDS || self.text_len > MAX_TEXT_LEN {
            let message = format!("`$GENERATE` would make too much: {} records", self.records);
            let advice = format!(
                "a zone may generate {MAX_RECORDS} records and {} MiB of text; narrow the range",
                MAX_TEXT_LEN >> 20
            );
            return Err(parser.stop(Fault::new(line, message, advice)));
        }

        parser.owner_text.clear();
        let owner = parser.context.scope.owner.take();
        let result = (start..=stop).step_by(step as usize).try_for_each(|value| {
            if parser.notes.is_stopped {
                return Ok(());
            }
            substitute(&template, value, line, &mut text)?;
            let mut lexer = Lexer::new(&text, true, Position { offset: 0, line });
            match (lexer.advance(), &lexer.tokens[..]) {
                (Lexed::Entry { .. } | Lexed::NotAscii { .. }, [owner, rest @ ..]) => {
                    parser.record(Some(owner), rest).map(|()| after_each(parser))
                }
                (Lexed::Bad(fault) | Lexed::Endless(fault), _) => Err(fault),
                _ => Err(malformed(line)),
            }
        });
        parser.context.scope.owner = owner;
        result
    }
}

fn parse_range(text: &[u8]) -> Option<(u32, u32, u32)> {
    let text = str::from_utf8(text).ok()?;
    let (bounds, step) = text.split_once('/').unwrap_or((text, "1"));
    let (start, stop) = bounds.split_once('-')?;
    let [start, stop, step] = [start, stop, step].map(|part| number::<i32>(part.as_bytes()));
    let (start, stop, step) = (start? as u32, stop? as u32, step? as u32);
    (start <= stop && step > 0).then_some((start, stop, step))
}

/// The record as one line. Quotes round the whole of the data only hold its fields together.
fn template(record: &[Token<'_>]) -> Option<Vec<u8>> {
    let data =
        2 + record.iter().skip(1).position(|token| Rtype::from_text(token.text).is_some())?;
    let mut line = Vec::new();
    for (index, token) in record.iter().enumerate() {
        if token.joined == Joined::ToKey {
            line.pop();
        }
        if token.is_quoted && index == data && record.len() == data + 1 {
            let mut rest = token.text;
            while !rest.is_empty() {
                let (kept, len) = match rest {
                    [b'\\', b'"', ..] => (&rest[1..2], 2),
                    [b'\\', _, ..] => (&rest[..2], 2),
                    _ => (&rest[..1], 1),
                };
                line.extend(kept);
                rest = &rest[len..];
            }
        } else if token.is_quoted {
            line.extend([b"\"", token.text, b"\""].concat());
        } else {
            line.extend(token.text);
        }
        line.push(b' ');
    }
    Some(line)
}

/// Replaces `$` and `${offset,width,base}` by `value`. `$$` and `\$` are a plain `$`.
fn substitute(mut rest: &[u8], value: u32, line: u32, out: &mut Vec<u8>) -> Result<(), Fault> {
    out.clear();
    // Past that length, the lexer refuses the text.
    while out.len() <= MAX_ENTRY_LEN {
        rest = match rest {
            [] => break,
            [b'\\', escaped, tail @ ..] | [b'$', escaped @ b'$', tail @ ..] => {
                out.extend([b'\\', *escaped]);
                tail
            }
            [b'$', b'{', tail @ ..] => {
                let end = tail.iter().position(|&byte| byte == b'}');
                let done = end.and_then(|end| modify(&tail[..end], value, out).map(|()| end));
                let end = done.ok_or_else(|| {
                    let modifier = Shown(&rest[..end.map_or(rest.len(), |end| end + 3)]);
                    let advice = format!(
                        "write `${{offset,width,base}}`, with a sum up to 2147483647, a width \
                         up to {MAX_WIDTH}, and the base d, o, x, X, n or N"
                    );
                    Fault::new(line, format!("{modifier} is not a valid modifier"), advice)
                })?;
                &tail[end + 1..]
            }
            [b'$', tail @ ..] => {
                out.extend(itoa::Buffer::new().format(value).bytes());
                tail
            }
            [byte, tail @ ..] => {
                out.push(*byte);
                tail
            }
        };
    }
    Ok(())
}

fn modify(modifier: &[u8], value: u32, out: &mut Vec<u8>) -> Option<()> {
    let mut parts = str::from_utf8(modifier).ok()?.splitn(3, ',');
    let offset: i32 = parts.next()?.parse().ok()?;
    let width = usize::from(parts.next().map_or(Some(0), |width| number::<u8>(width.as_bytes()))?);
    let value = (value as i32).checked_add(offset)?;
    match parts.next().unwrap_or("d") {
        "d" => write!(out, "{value:0width$}").ok(),
        "o" => write!(out, "{value:0width$o}").ok(),
        "x" => write!(out, "{value:0width$x}").ok(),
        "X" => write!(out, "{value:0width$X}").ok(),
        // Nibbles as labels, the lowest first. The width counts the dots.
        base @ ("n" | "N") => {
            let hex = if base == "n" { format!("{value:x}") } else { format!("{value:X}") };
            let nibbles = hex.bytes().rev().chain(std::iter::repeat(b'0'));
            out.extend(
                nibbles.flat_map(|nibble| [nibble, b'.']).take(width.max(2 * hex.len() - 1)),
            );
            Some(())
        }
        _ => None,
    }
}

fn malformed(line: u32) -> Fault {
    let advice = "write it like `$GENERATE 1-9 host$ A 192.0.2.$`";
    Fault::new(line, "`$GENERATE` needs a range, an owner, a type and data", advice)
}
