//! Locations in config files, and errors that point at them without showing a secret.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::Diagnostic;

/// An excerpt need only be long enough to recognise its line.
const MAX_EXCERPT_CHARS: usize = 200;
/// How alike, from 0 to 1, a word must be to be offered in place of a mistyped one.
const MIN_SIMILARITY: f64 = 0.8;
/// What word processors and web pages put in place of spaces and quotes.
const LOOKALIKES: [char; 6] = ['\u{a0}', '\u{200b}', '‘', '’', '“', '”'];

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
        let (message, advice) = problem.split_once("; ").unwrap_or((problem, ""));
        let line = self.line();
        let excerpt = match line.split_once('=') {
            _ if !self.may_hold_secret() => Some(line.chars().take(MAX_EXCERPT_CHARS).collect()),
            Some((key, _)) if key.ends_with(' ') || key == "secret" => Some(format!("{key}= ...")),
            Some(_) => None,
            None => (line.starts_with('[') && line.ends_with(']')).then(|| line.into()),
        };
        let diagnostic = Diagnostic::error(message, advice).in_file(&self.file.path);
        diagnostic.on_line(self.line_number(), excerpt)
    }

    /// Rewords an error of serde or of the TOML parser in terms of keys and values.
    pub(crate) fn toml_error(self, message: &str) -> Diagnostic {
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
        self.error(&match (message.split_once(['`', ':']), &quoted[..]) {
            (Some(("unknown field ", _)), [key, known @ ..]) => {
                format!("unknown key `{key}`; {}", suggest(key, known.iter().copied()))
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
            _ => match self.line().chars().find(|c| LOOKALIKES.contains(c)) {
                Some(odd) => format!("{message}; replace {odd:?} with a plain space or quote"),
                None => message.into(),
            },
        })
    }

    /// The next location, from here on, where `word` stands in quotes or as a key, outside a comment.
    pub(crate) fn at_word(self, word: &str) -> Self {
        let rest = &self.file.text[self.offset..];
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

    /// Any line of a `[key.NAME]` table may hold a secret, since `secret` may be the word that is mistyped.
    fn may_hold_secret(self) -> bool {
        let line = self.line().trim_start();
        let mut lines = [line].into_iter().chain(self.before().lines().rev());
        let header = lines.find_map(|line| line.trim_start().strip_prefix('['));
        header.unwrap_or(line).trim_start_matches([' ', '[', '"']).starts_with("key")
            || line.contains("secret")
            || line.contains("pin-file")
    }
}

/// Advice for a mistyped `word`: the nearest known one, or else all of them.
pub(crate) fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    /// A list longer than this is no help.
    const MAX_LISTED: usize = 40;
    let word = word.to_lowercase().replace('_', "-");
    let scored = known.clone().map(|other| (strsim::jaro_winkler(&word, other), other));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "none is defined".into(),
        Some((similarity, nearest)) if similarity >= MIN_SIMILARITY => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => {
            format!("use one of `{}`", known.take(MAX_LISTED).collect::<Vec<_>>().join("`, `"))
        }
    }
}
