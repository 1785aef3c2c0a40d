//! One record's data, given alone and not as a line of a file.

use wire::{Name, NameBuf, Rtype, rdata};
use zone::Place;

use crate::fault::Fault;
use crate::lexer::{Lexed, Lexer, Position, Token};
use crate::parser::{Apex, Context, Notes};
use crate::rdata::{Buffers, parse, unescape_into};

/// Reads the data of one record. There is no origin, so each name must end in a dot. A TXT string of
/// over 255 bytes is split, as the clients of PowerDNS's API expect.
pub fn parse_rdata(rtype: Rtype, text: &str) -> Result<Box<[u8]>, String> {
    let is_text = matches!(rtype, Rtype::TXT | Rtype::SPF) && !text.starts_with("\\# ");
    if text.contains(['\n', '\r', '\0']) {
        return Err("it holds a line break or a zero byte; write such a byte as \\DDD".into());
    } else if !is_text && !text.is_ascii() && !text.contains('"') {
        return Err("it is not ASCII; write an international name in its `xn--` form".into());
    }
    // This word is lost if a semicolon makes the rest of the data a comment.
    let line = format!("{text} end\n");
    let mut lexer = Lexer::new(line.as_bytes(), true, Position { offset: 0, line: 1 });
    match lexer.advance() {
        Lexed::Entry { .. } | Lexed::NotAscii { .. } => {}
        Lexed::Bad(fault) | Lexed::Endless(fault) => return Err(describe(fault)),
        Lexed::Incomplete => return Err("it is cut short".into()),
    }
    let is_last = |token: &Token<'_>| {
        token.text.as_ptr_range().end == &raw const line.as_bytes()[line.len() - 1]
    };
    let tokens = match lexer.tokens.split_last() {
        Some((last, tokens)) if last.is("end") && is_last(last) => tokens,
        _ => return Err("it has a `;` outside quotes, or ends in a backslash".into()),
    };
    if is_text {
        return strings(tokens);
    }
    let read = |origin: &Name| {
        let (context, mut buffers) = (Context::new(origin, Apex::Given), Buffers::default());
        parse(rtype, tokens, &context, Place::NOWHERE, &mut buffers, &mut Notes::default())
            .map(|()| buffers.rdata)
    };
    let data = read(Name::ROOT).map_err(describe)?;
    let other_origin: NameBuf = Name::split(b"\x01x\0").map_or(Name::ROOT, |it| it.0).into();
    match read(&other_origin).is_ok_and(|other| other == data) {
        true => Ok(data.into()),
        false => Err("a name in it is relative; end each name with a dot".into()),
    }
}

fn strings(tokens: &[Token<'_>]) -> Result<Box<[u8]>, String> {
    if tokens.is_empty() || !tokens.iter().all(|token| token.is_quoted) {
        return Err("text must stand in double quotes".into());
    }
    let mut data = Vec::new();
    for token in tokens {
        let mut text = Vec::new();
        unescape_into(token.text, &mut text).ok_or("it has a bad escape; write a byte as \\DDD")?;
        data.extend(text.is_empty().then_some(0));
        for part in text.chunks(u8::MAX.into()) {
            data.push(part.len() as u8);
            data.extend(part);
        }
    }
    match data.len() <= rdata::MAX_LEN {
        true => Ok(data.into()),
        false => Err(format!("a record holds at most {} bytes", rdata::MAX_LEN)),
    }
}

fn describe(fault: Fault) -> String {
    let finding = fault.in_file(0);
    format!("{}; {}", finding.message, finding.advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_read_whole_or_refused() {
        assert_eq!(*parse_rdata(Rtype::MX, "1 a.b.").unwrap(), *b"\0\x01\x01a\x01b\0");
        assert_eq!(*parse_rdata(Rtype::TXT, r#""a;b" "" "c\;""#).unwrap(), *b"\x03a;b\0\x02c;");
        let long = parse_rdata(Rtype::TXT, &format!("\"{}\"", "x".repeat(256))).unwrap();
        assert_eq!((long.len(), long[0], long[256]), (258, 255, 1));
        for (rtype, text, cause) in [
            (Rtype::MX, "1 a.b", "relative"),
            (Rtype::CNAME, "@", "relative"),
            (Rtype::A, "192.0.2.1 ; end", "outside quotes"),
            (Rtype::NS, "a. end; b", "outside quotes"),
            (Rtype::A, "192.0.2.1\n$INCLUDE x", "line break"),
            (Rtype::A, "", "address"),
            (Rtype::TXT, "two words", "double quotes"),
            (Rtype::CNAME, "bücher.example.", "xn--"),
        ] {
            let error = parse_rdata(rtype, text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
