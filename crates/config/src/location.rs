//! Locations in config files, and errors that point at them without showing a secret.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::Diagnostic;

use crate::redact::{HIDDEN, hide, secret_words};

/// An excerpt need only be long enough to recognise its line.
const MAX_EXCERPT_CHARS: usize = 200;
/// How alike, from 0 to 1, a word must be to be offered in place of a mistyped one.
const MIN_SIMILARITY: f64 = 0.8;
/// What word processors and web pages put in place of spaces and quotes.
const LOOKALIKES: [char; 6] = ['\u{a0}', '\u{200b}', '‘', '’', '“', '”'];

/// Parts of the keys, ours or guessed, under which people type a secret.
const SECRET_KEYS: [&str; 5] = ["secret", "pin", "pass", "pwd", "token"];

pub(crate) struct ConfigFile {
    pub(crate) path: PathBuf,
    /// Where the file's relative paths start.
    pub(crate) folder: Arc<Path>,
    pub(crate) text: String,
}

impl ConfigFile {
    pub(crate) fn new(path: &Path, mut text: String) -> Self {
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Self { path: path.into(), folder: path.parent().unwrap_or(path).into(), text }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Location<'a> {
    pub(crate) file: &'a ConfigFile,
    pub(crate) offset: usize,
}

impl<'a> Location<'a> {
    /// `problem` is "what" or "what; what to do".
    pub(crate) fn error(self, problem: &str) -> Diagnostic {
        if self.may_hold_secret() {
            return self.error_without_values(problem);
        }
        // A comment may hold an old secret.
        let line = self.line().split('#').next().unwrap_or_default().trim_end();
        let mut error = self.diagnostic(problem, (!line.is_empty()).then(|| line.into()));
        error.text = error.text.map(|text| text.chars().take(MAX_EXCERPT_CHARS).collect());
        error
    }

    /// Like [`Self::error`], but shows only the line's first key, and none of its values.
    pub(crate) fn error_without_values(self, problem: &str) -> Diagnostic {
        let line = self.line();
        let is_key =
            |key: &str| key.chars().all(|c| c.is_ascii_lowercase() || "-_. \t".contains(c));
        let (excerpt, values) = match line.split_once('=') {
            Some((key, values)) if is_key(key) => (Some(format!("{key}= {HIDDEN}")), values),
            None if line.starts_with('[') && line.ends_with(']') => (Some(line.into()), ""),
            _ => (None, line),
        };
        // Messages quote a value in backticks, or start with it if it is a number.
        let is_value = |text: &str| {
            let is_name_of_key = values.contains(&format!("{text} =")) && is_key(text);
            !text.is_empty() && values.contains(text) && !is_name_of_key
        };
        let pieces = problem
            .split('`')
            .enumerate()
            .map(|(index, piece)| if index % 2 == 1 && is_value(piece) { HIDDEN } else { piece });
        let problem = Vec::from_iter(pieces).join("`");
        let problem = match problem.split_once(' ') {
            Some((first, rest)) if first.parse::<i64>().is_ok() => format!("the number {rest}"),
            _ => problem,
        };
        self.diagnostic(&problem, excerpt)
    }

    fn diagnostic(self, problem: &str, excerpt: Option<String>) -> Diagnostic {
        let (message, advice) = problem.split_once("; ").unwrap_or((problem, ""));
        let diagnostic = Diagnostic::error(message, advice).in_file(&self.file.path);
        let diagnostic = diagnostic.on_line(self.line_number(), excerpt);
        secret_words(self.line()).take(MAX_EXCERPT_CHARS).fold(diagnostic, hide)
    }

    /// Rewords an error of serde or of the TOML parser in terms of keys and values.
    pub(crate) fn toml_error(self, message: &str) -> Diagnostic {
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
        let problem = match (message.split_once(['`', ':']), &quoted[..]) {
            (Some(("unknown field ", _)), [key, known @ ..]) => {
                let problem =
                    format!("unknown key `{key}`; {}", suggest(key, known.iter().copied()));
                // Nothing tells what the value of a key that resembles none of ours is.
                if nearest(key, known.iter().copied()).is_none() {
                    return self.error_without_values(&problem);
                }
                problem
            }
            (Some(("unknown variant ", _)), [value, known @ ..]) => {
                format!("unknown value `{value}`; {}", suggest(value, known.iter().copied()))
            }
            (Some(("missing field ", _)), [key]) => format!("the key `{key}` is missing"),
            (Some(("invalid type" | "invalid value", _)), _) => match expected {
                "a sequence" => "wrong kind of value; give a list in [ ], or [[tables]]".into(),
                "i64" => "wrong kind of value; give a whole number, without quotes".into(),
                _ => format!("wrong kind of value; give {expected}"),
            },
            _ if self.line().contains('\r') => {
                "the file's lines end in CR alone; save it with LF or CRLF line ends".into()
            }
            _ if self.line().trim_start().starts_with("```") => {
                "this line is a Markdown code fence; remove it, and the line that closes it".into()
            }
            _ => match self.line().chars().find(|c| LOOKALIKES.contains(c)) {
                Some(odd) => format!("{message}; replace {odd:?} with a plain space or quote"),
                None => message.into(),
            },
        };
        self.error(&problem)
    }

    /// The next location, from here on, where `word` stands in quotes or as a key, outside a comment.
    pub(crate) fn at_word(self, word: &str) -> Self {
        let rest = &self.file.text[self.offset..];
        let (rest, word) = (&*rest.to_ascii_lowercase(), &*word.to_ascii_lowercase());
        let found = rest.match_indices(word).map(|(at, _)| at).find(|&at| {
            let (before, after) = (&rest[..at], &rest[at + word.len()..]);
            let line = before.rsplit('\n').next().unwrap_or_default();
            let is_value = line.ends_with(['"', '\''])
                && after.trim_start_matches('.').starts_with(['"', '\'']);
            let is_key = line.trim().is_empty() && after.trim_start().starts_with('=');
            (is_value || is_key) && !line.contains('#')
        });
        Self { offset: self.offset + found.unwrap_or(0), ..self }
    }

    /// `path:line`.
    pub(crate) fn describe(self) -> String {
        format!("{}:{}", self.file.path.display(), self.line_number())
    }

    fn before(self) -> &'a str {
        &self.file.text[..self.file.text.floor_char_boundary(self.offset)]
    }

    fn line_number(self) -> u32 {
        self.before().matches('\n').count() as u32 + 1
    }

    fn line(self) -> &'a str {
        let start = self.before().rfind('\n').map_or(0, |end| end + 1);
        self.file.text[start..].lines().next().unwrap_or_default()
    }

    /// Any line of a `[key.NAME]` or an `[hsm.NAME]` may hold a secret, since it may be the word
    /// `secret` that is mistyped. So may a line with a bare word, as in a PIN file that was included.
    fn may_hold_secret(self) -> bool {
        let line = self.line().trim_start().to_ascii_lowercase();
        let mut lines = [&*line].into_iter().chain(self.before().lines().rev());
        let header = lines.find_map(|line| line.trim_start().strip_prefix('['));
        let table = header.unwrap_or(&line).trim_start_matches([' ', '[', '"', '\'']);
        let before_values = line.split(['"', '\'']).step_by(2);
        ["key", "hsm", "token"].iter().any(|name| table.starts_with(name))
            || { before_values }.any(|keys| SECRET_KEYS.iter().any(|word| keys.contains(word)))
            || !line.contains(['=', '"', '\'', '[', ']', '}'])
    }
}

/// Advice for a mistyped `word`: the nearest known one, or else all of them.
pub(crate) fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    /// A list longer than this is no help.
    const MAX_LISTED: usize = 40;
    match (nearest(word, known.clone()), &*Vec::from_iter(known.take(MAX_LISTED))) {
        (Some(nearest), _) => format!("did you mean `{nearest}`?"),
        (None, []) => "none is defined".into(),
        (None, all) => format!("use one of `{}`", all.join("`, `")),
    }
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace('_', "-");
    let scored = known.map(|other| (strsim::jaro_winkler(&word, other), other));
    let (similarity, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (similarity >= MIN_SIMILARITY).then_some(nearest)
}
