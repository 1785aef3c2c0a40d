//! Errors and warnings as people and scripts read them: where, what, and what to do.

mod excerpt;

use std::fmt::{self, Display, Write};
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wire::Name;
use zone::Severity;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    #[serde(serialize_with = "serialize_severity", deserialize_with = "deserialize_severity")]
    pub severity: Severity,
    pub message: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// What stands on that line.
    pub text: Option<String>,
    pub advice: String,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>, advice: impl Into<String>) -> Self {
        let (message, advice) = (message.into(), advice.into());
        Self { severity: Severity::Error, message, file: None, line: None, text: None, advice }
    }

    pub fn warning(message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, advice) }
    }

    pub fn duplicate(apex: &Name, first: &Path, second: &Path) -> Self {
        let message =
            format!("the zone `{apex}` is in both {} and {}", first.display(), second.display());
        let with_other_reading = |path: &Path| {
            let file = path.file_name()?.to_str()?.to_ascii_lowercase();
            let name = format!(".{}", apex.to_lowercase());
            let (prefix, _) =
                file.split_once(name.trim_end_matches('.')).filter(|_| !apex.is_root())?;
            Some(format!(
                "the file name `{file}` can be read in two ways, as `{apex}` and as `{prefix}{name}`; \
                 if the second is meant, start that file with `$ORIGIN {prefix}{name}`; otherwise "
            ))
        };
        let cause = [second, first].into_iter().find_map(with_other_reading).unwrap_or_default();
        let advice = format!("{cause}remove one of them, or choose one with a [[zone]]");
        Self::error(message, advice).in_file(second)
    }

    /// About an entry of a folder that is not read as a zone.
    pub fn skipped(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let (reason, advice) = if name.starts_with(b".") || name.starts_with(b"#") {
            ("the file is hidden by its name", "rename the file if it is a zone, or remove it")
        } else if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            (
                "this is not a regular file",
                "only a zone's file should have a name that ends in `.zone`",
            )
        } else if name.contains(&b'.') && !name.ends_with(b".zone") {
            (
                "the file has no SOA record or is named like a backup copy",
                "keep copies and included files in a subfolder; end a zone's file name in `.zone`",
            )
        } else {
            let advice =
                "a file that is not a zone, such as an included one, is best kept in a subfolder";
            ("the file has no SOA record", advice)
        };
        Self::warning(format!("{reason}, and is skipped"), advice).in_file(path)
    }

    #[must_use]
    pub fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.display().to_string()), ..self }
    }

    #[must_use]
    pub fn on_line(self, line: u32, text: Option<String>) -> Self {
        Self { line: Some(line), text, ..self }
    }

    /// `path:line: what; what to do`, for a log.
    pub fn one_line(&self) -> String {
        let place = self.place().map(|place| place + ": ").unwrap_or_default();
        let separator = if self.advice.is_empty() { "" } else { "; " };
        Printable(&format!("{place}{}{separator}{}", self.message, self.advice)).to_string()
    }

    fn place(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(self.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")))
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", severity_word(self.severity), Printable(&self.message))?;
        let width = self.line.map_or(0, |line| line.to_string().len()).max(2);
        if let Some(place) = self.place() {
            write!(f, "\n{:width$} ┌─ {}", "", Printable(&place))?;
        }
        if let (Some(line), Some(text)) = (self.line, &self.text) {
            write!(f, "\n{line:width$} │ {}", Printable(text))?;
        }
        if !self.advice.is_empty() {
            write!(f, "\n{:width$} = {}", "", Printable(&self.advice))?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}

/// A count of all errors and warnings, and those of them that are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Diagnostics {
    pub errors: usize,
    pub warnings: usize,
    #[serde(rename = "diagnostics")]
    pub shown: Vec<Diagnostic>,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        match diagnostic.severity {
            Severity::Error => self.errors += 1,
            Severity::Warning => self.warnings += 1,
        }
        self.shown.push(diagnostic);
    }

    pub fn append(&mut self, other: Self) {
        self.errors += other.errors;
        self.warnings += other.warnings;
        self.shown.extend(other.shown);
    }

    pub fn is_empty(&self) -> bool {
        self.errors + self.warnings == 0
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    pub fn first_error(&self) -> Option<&Diagnostic> {
        self.shown.iter().find(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        let mut all = Self::default();
        all.push(diagnostic);
        all
    }
}

impl Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, diagnostic) in self.shown.iter().enumerate() {
            write!(f, "{}{diagnostic}", if index == 0 { "" } else { "\n" })?;
        }
        match self.errors + self.warnings - self.shown.len() {
            0 => Ok(()),
            hidden => write!(f, "\n... and {hidden} more, not shown"),
        }
    }
}

impl std::error::Error for Diagnostics {}

/// Shows users' text with an escape for each character that could steer a terminal or split a
/// log line.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '\t' | '\\' | '\'' | '"' => f.write_char(character),
            _ => write!(f, "{}", character.escape_debug()),
        })
    }
}

fn severity_word(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
    }
}

fn serialize_severity<S: Serializer>(severity: &Severity, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(severity_word(*severity))
}

fn deserialize_severity<'de, D: Deserializer<'de>>(from: D) -> Result<Severity, D::Error> {
    let is_warning = String::deserialize(from)? == severity_word(Severity::Warning);
    Ok(if is_warning { Severity::Warning } else { Severity::Error })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_where_what_and_what_to_do_and_escapes_control_characters() {
        let diagnostic = Diagnostic::error("bad", "mend it")
            .in_file(Path::new("a\nb"))
            .on_line(140, Some("é\t\"\x1b[2J\"".into()));
        let expected = "error: bad\n    ┌─ a\\nb:140\n140 │ é\t\"\\u{1b}[2J\"\n    = mend it";
        assert_eq!(diagnostic.to_string(), expected);
        assert_eq!(diagnostic.one_line(), "a\\nb:140: bad; mend it");
    }
}
