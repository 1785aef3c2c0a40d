//! The characters that web pages, mail and word processors put into pasted text: blanks other than
//! the space, invisible characters and typographic quotes.

use std::ops::Range;

use crate::lexer::Token;

/// What is doubtful, and what to do.
pub(crate) type Doubt = (String, &'static str);

/// Stands for a byte of a code page that cannot be told.
const UNKNOWN: char = char::REPLACEMENT_CHARACTER;

/// Splits unquoted tokens at the blanks beyond ASCII, and drops invisible characters from the ends
/// of the words. Also says whether the first token starts with such a blank.
pub(crate) fn split_at_blanks<'a>(tokens: &[Token<'a>]) -> (Vec<Token<'a>>, bool) {
    let (mut words, mut is_indented) = (Vec::with_capacity(tokens.len()), false);
    for (index, token) in tokens.iter().enumerate() {
        if token.is_quoted || token.text.is_ascii() {
            words.push(*token);
            continue;
        }
        let mut characters = decode_letters(token.text);
        let mut is_escaped = false;
        for (_, character) in &mut characters {
            *character = if is_escaped { UNKNOWN } else { *character };
            is_escaped = *character == '\\';
        }
        for (number, word) in characters.split(|&(_, it)| is_blank(it)).enumerate() {
            let mut visible = word.iter().filter(|&&(_, it)| !is_zero_width(it));
            match (visible.clone().next(), visible.next_back()) {
                (Some((first, _)), Some((last, _))) => {
                    words.push(Token { text: &token.text[first.start..last.end], ..*token });
                }
                _ => is_indented |= index == 0 && number == 0,
            }
        }
    }
    (words, is_indented)
}

/// Names the typographic quotes and the invisible characters of an entry, each with its line.
pub(crate) fn doubts(tokens: &[Token<'_>]) -> impl Iterator<Item = (u32, Doubt)> {
    let first = |find: fn(&Token<'_>) -> Option<Doubt>| {
        tokens.iter().find_map(|token| Some((token.line, find(token)?)))
    };
    [first(typographic_quote), first(invisible)].into_iter().flatten()
}

/// Within plain quotes only a leading one counts, since prose has quotes and apostrophes.
pub(crate) fn typographic_quote(token: &Token<'_>) -> Option<Doubt> {
    if token.text.is_ascii() {
        return None;
    }
    let characters = decode(token.text);
    let searched = if token.is_quoted { &characters[..1] } else { &characters[..] };
    let message = match (searched.iter().find(|&&(_, it)| is_quote(it)), &characters[..]) {
        (Some(&(_, quote)), _) => {
            format!("`{quote}` (U+{:04X}) is a typographic quote", u32::from(quote))
        }
        (_, [(_, 'â'), (_, '€'), ..]) => {
            "`â€` starts a typographic quote that was garbled".into()
        }
        (_, [(bytes, UNKNOWN), ..])
            if !token.is_quoted && may_be_quote(&token.text[..bytes.end]) =>
        {
            format!(
                "the byte `\\{}` is not UTF-8, and may be a typographic quote of another code page",
                token.text[0]
            )
        }
        _ => return None,
    };
    Some((message, "it is read as data; only the plain `\"` encloses a string"))
}

/// Several bytes of an unknown code page are letters, unless they start in the row of punctuation of
/// Shift JIS or of the Chinese, Japanese and Korean EUC, or with Latin-1's `«` and its space.
fn may_be_quote(bytes: &[u8]) -> bool {
    matches!(bytes, [_] | [0x81 | 0xa1, ..] | [0xab, 0xa0, ..])
}

fn invisible(token: &Token<'_>) -> Option<Doubt> {
    let mut names = Vec::new();
    for (_, character) in decode_letters(token.text) {
        if is_blank(character) || is_zero_width(character) {
            let name = format!("U+{:04X} ({})", u32::from(character), name_of(character));
            if names.len() < MAX_NAMED && !names.contains(&name) {
                names.push(name);
            }
        }
    }
    let what = if names.len() == 1 { "an invisible character" } else { "invisible characters" };
    let message = format!("{} holds {what}: {}", token.shown(), names.join(", "));
    let advice = "it is read as data; type the text again, or escape the bytes if they are meant";
    (!names.is_empty()).then_some((message, advice))
}

/// Keeps a message to a line or two.
const MAX_NAMED: usize = 4;

pub(crate) fn has_invisible_or_quote(text: &[u8]) -> bool {
    let mut characters = decode_letters(text).into_iter();
    characters.any(|(_, it)| is_blank(it) || is_zero_width(it) || is_quote(it))
}

/// Like [`decode`], but a letter's bytes take in the invisible characters that shape it.
fn decode_letters(text: &[u8]) -> Vec<(Range<usize>, char)> {
    let mut characters = decode(text);
    characters.dedup_by(|(next_bytes, next), (bytes, letter)| {
        let is_letter = !letter.is_ascii() && !is_blank(*letter) && !is_zero_width(*letter);
        let belongs = is_letter && shapes_letter(*next);
        if belongs {
            bytes.end = next_bytes.end;
        }
        belongs
    });
    characters
}

/// The characters of `text`, with their bytes. What is not UTF-8 is tried as Windows-1252.
fn decode(text: &[u8]) -> Vec<(Range<usize>, char)> {
    let (mut characters, mut end) = (Vec::with_capacity(text.len()), 0);
    let mut push = |len: usize, character| {
        characters.push((end..end + len, character));
        end += len;
    };
    for run in text.chunk_by(|a, b| a.is_ascii() == b.is_ascii()) {
        match str::from_utf8(run) {
            Ok(run) => run.chars().for_each(|character| push(character.len_utf8(), character)),
            // After any byte but a no-break space, a byte may be the second half of a letter.
            Err(_)
                if run[..run.len() - 1].iter().all(|&byte| byte == 0xa0)
                    && windows_1252(run[run.len() - 1]) != UNKNOWN =>
            {
                run.iter().for_each(|&byte| push(1, windows_1252(byte)));
            }
            Err(_) => push(run.len(), UNKNOWN),
        }
    }
    characters
}

/// The quotes and blanks, which are the same in the other Windows code pages of one byte.
fn windows_1252(byte: u8) -> char {
    match byte {
        0x82 => '‚',
        0x84 => '„',
        0x8b => '‹',
        0x91 => '‘',
        0x92 => '’',
        0x93 => '“',
        0x94 => '”',
        0x9b => '›',
        0xa0 | 0xab | 0xad | 0xb4 | 0xbb => byte.into(),
        _ => UNKNOWN,
    }
}

fn is_blank(character: char) -> bool {
    !character.is_ascii()
        && (character.is_whitespace() || matches!(character, '\u{2800}' | '\u{3164}' | '\u{ffa0}'))
}

/// Unicode's default ignorable code points, and the control characters beyond ASCII.
fn is_zero_width(character: char) -> bool {
    matches!(character,
        '\u{80}'..='\u{9f}' | '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}'
        | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
        | '\u{e0000}'..='\u{e0fff}')
}

/// The joiners, variation selectors, direction marks and tags that scripts and emoji need.
fn shapes_letter(character: char) -> bool {
    matches!(character,
        '\u{34f}' | '\u{61c}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{200c}'..='\u{200f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0020}'..='\u{e01ef}')
}

fn is_quote(character: char) -> bool {
    "‘’‚‛“”„‟⹂«»‹›〈〉《》「」『』〝〞〟﹁﹂﹃﹄｢｣＂＇′″‵‶ʺʼˮ˝´׳״❛❜❝❞❮❯".contains(character)
}

fn name_of(character: char) -> &'static str {
    match character {
        '\u{a0}' => "no-break space",
        '\u{ad}' => "soft hyphen",
        '\u{200b}' => "zero-width space",
        '\u{200c}' => "zero-width non-joiner",
        '\u{200d}' => "zero-width joiner",
        '\u{202f}' => "narrow no-break space",
        '\u{2060}' => "word joiner",
        '\u{3000}' => "ideographic space",
        '\u{feff}' => "byte order mark",
        '\u{85}' | '\u{2028}' | '\u{2029}' => "line separator",
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            "direction mark"
        }
        _ if is_blank(character) => "typographic space",
        _ => "zero-width character",
    }
}
