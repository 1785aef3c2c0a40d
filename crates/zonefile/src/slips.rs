//! Text that RFC 1035 §5.1 reads in one way, and that its author probably meant in another.

use wire::Rtype;

use crate::characters::{Doubt, typographic_quote};
use crate::fault::Shown;
use crate::lexer::{Joined, Token};
use crate::name::before_origin_label;

pub(crate) const COMMENT_ADVICE: &str = "in a zone file, a comment starts with `;`";

/// The mark that `token` starts with, if that starts a comment in other kinds of file.
#[inline]
pub(crate) fn comment_mark(token: &Token<'_>) -> Option<&'static str> {
    match token.text {
        [b'#', ..] => Some("#"),
        [b'/', b'/', ..] => Some("//"),
        [b'/', b'*', ..] => Some("/*"),
        _ => None,
    }
    .filter(|_| !token.is_quoted)
}

/// Whether the strings of a field are beyond doubt, so that [`in_strings`] need not be asked.
#[inline]
pub(crate) fn are_plain_strings(strings: &[Token<'_>]) -> bool {
    strings.iter().all(is_plain_string) && (strings.len() < 2 || !starts_spf(&strings[0]))
}

#[inline]
fn starts_spf(token: &Token<'_>) -> bool {
    matches!(token.text, [b'v' | b'V', b'=', b's' | b'S', b'p' | b'P', b'f' | b'F', b'1', ..])
}

#[inline]
fn is_plain_string(token: &Token<'_>) -> bool {
    let is_plain = |byte: u8| (byte >= b' ') & (byte != b'\\') & (byte != 0x7f);
    // Without an early exit, this is done with vector instructions.
    token.is_quoted
        && token.joined != Joined::ToComment
        && token.text.iter().fold(true, |all, &byte| all & is_plain(byte))
}

/// The first doubt about the `strings` of one field, with its line.
#[cold]
pub(crate) fn in_strings(rtype: Rtype, strings: &[Token<'_>]) -> Option<(u32, Doubt)> {
    // That has a warning of its own, and is the cause of all else.
    if strings.iter().any(|token| !token.is_quoted && typographic_quote(token).is_some()) {
        return None;
    }
    let each = strings.iter().enumerate();
    let mut doubts = each.filter_map(|(index, token)| Some((token.line, in_string(token, index)?)));
    doubts.next().or_else(|| unquoted_words(rtype, strings)).or_else(|| joined_spf_terms(strings))
}

fn in_string(token: &Token<'_>, index: usize) -> Option<Doubt> {
    let is_control = |byte: &&u8| byte.is_ascii_control() && **byte != b'\t';
    Some(if let Some(mark) = comment_mark(token).filter(|_| index > 0) {
        (
            format!("`{mark}` starts no comment, so it and the words after it are data"),
            COMMENT_ADVICE,
        )
    } else if !token.is_quoted && matches!(token.text, [b'\'' | b'`', ..]) {
        let message = format!("{} starts with a single quote", token.shown());
        (message, "it is read as data; only the plain `\"` encloses a string")
    } else if token.joined == Joined::ToComment {
        let message =
            format!("the text ends after {}: outside quotes, `;` starts a comment", token.shown());
        (message, "put the whole text in quotes")
    } else if token.text.contains(&b'\n') {
        ("the quotes enclose a line end".into(), "it is data; close the quote on each line")
    } else if let Some(byte) = token.text.iter().find(is_control) {
        let message =
            format!("{} holds an invisible control character, U+{byte:04X}", token.shown());
        (message, "it is read as data; remove it, or escape it if it is meant")
    } else {
        return octal_escape(token.text);
    })
}

fn unquoted_words(rtype: Rtype, strings: &[Token<'_>]) -> Option<(u32, Doubt)> {
    let word = strings.iter().find(|token| !token.is_quoted)?;
    // DNS-SD has a string for each `key=value` (RFC 6763 §6.3). SPF and its kin start with `v=`.
    let is_pairs = strings.iter().all(|token| token.text.contains(&b'='))
        && !matches!(strings[0].text, [b'v' | b'V', b'=', ..]);
    if strings.len() == 1 || is_pairs || !matches!(rtype, Rtype::TXT | Rtype::SPF) {
        return None;
    }
    let message = format!(
        "without quotes, each word is a string of its own, so the text is {} strings",
        strings.len()
    );
    let advice = "SPF, DKIM and DMARC join them with no spaces; put the whole text in quotes";
    Some((word.line, (message, advice)))
}

/// A mail server joins the strings with no spaces (RFC 7208 §3.3), so a string that starts with a
/// term needs a space before it.
fn joined_spf_terms(strings: &[Token<'_>]) -> Option<(u32, Doubt)> {
    const WORDS: [&[u8]; 4] = [b"a", b"mx", b"ptr", b"all"];
    const STARTS: [&[u8]; 9] =
        [b"include:", b"ip4:", b"ip6:", b"a:", b"mx:", b"ptr:", b"exists:", b"redirect=", b"exp="];
    strings.first().filter(|first| starts_spf(first))?;
    strings.iter().zip(&strings[1..]).find_map(|(before, next)| {
        let term = next.text.split(|&byte| byte == b' ').next()?;
        let lowercase = term.to_ascii_lowercase();
        let ([b'+' | b'-' | b'~' | b'?', name @ ..] | name) = &lowercase[..];
        // A program cuts a long text after 255 bytes, even within a word.
        let is_joined = before.text.len() < 255
            && before.text.last().is_some_and(u8::is_ascii_alphanumeric)
            && (WORDS.contains(&name) || STARTS.iter().any(|start| name.starts_with(start)));
        is_joined.then(|| {
            let message = format!("the SPF text has no space before {}", Shown(term));
            let advice =
                "a mail server joins the strings with no spaces; put one inside the quotes";
            (next.line, (message, advice))
        })
    })
}

/// Route 53 and tinydns write escapes in octal. Nobody escapes a letter or a digit, so an escape
/// that gives one in decimal, and punctuation in octal, was meant as octal.
pub(crate) fn octal_escape(mut text: &[u8]) -> Option<Doubt> {
    loop {
        let escape = &text[memchr::memchr(b'\\', text)?..];
        let value = |radix| u8::from_str_radix(str::from_utf8(escape.get(1..4)?).ok()?, radix).ok();
        if let (Some(read), Some(meant)) = (value(10), value(8))
            && read.is_ascii_alphanumeric()
            && meant.is_ascii_punctuation()
            && escape[1].is_ascii_digit()
        {
            let (escape, read, meant) = (Shown(&escape[..4]), char::from(read), char::from(meant));
            let message =
                format!("{escape} is decimal and means `{read}`, not the octal `{meant}`");
            let advice = match meant {
                '*' => "for a wildcard, write `*`",
                _ => "write the character itself, or its decimal value (RFC 1035 §5.1)",
            };
            return Some((message, advice));
        }
        text = escape.get(2..)?;
    }
}

/// A message and advice, if the SOA's mailbox is written as a mail address (RFC 1035 §8).
pub(crate) fn mail_address(token: &Token<'_>) -> Option<(String, String)> {
    if !before_origin_label(token.text).unwrap_or(token.text).contains(&b'@') {
        return None;
    }
    let text = String::from_utf8_lossy(token.text).replace('\\', "");
    let (user, domain) = text.split_once('@')?;
    let spelling = format!("{}.{}.", user.replace('.', "\\."), domain.trim_end_matches('.'));
    let message = format!("the SOA's mailbox {} holds an `@`", token.shown());
    Some((message, format!("a dot stands for the `@`; write {}", Shown(spelling.as_bytes()))))
}
