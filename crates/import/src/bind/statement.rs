//! A statement of named.conf, and its values.

use std::path::Path;
use std::rc::Rc;
use std::str::FromStr;

use diagnostic::Diagnostic;

use crate::origin::{HasOrigin, Origin, holds_secret};

pub(super) const MEND: &str = "mend it, until `named-checkconf` accepts the config";

pub(super) struct Statement {
    file: Rc<Path>,
    line: u32,
    /// The first word, in lower case.
    pub(super) name: String,
    pub(super) items: Vec<Item>,
}

pub(super) enum Item {
    Word(String),
    Not,
    Block(Vec<Statement>),
}

impl Item {
    pub(super) fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }
}

impl Statement {
    pub(super) fn new(file: Rc<Path>, line: u32, items: Vec<Item>) -> Self {
        let name = items.iter().find_map(Item::word).unwrap_or_default().to_ascii_lowercase();
        Self { file, line, name, items }
    }

    /// All words outside blocks, the name first.
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(Item::word)
    }

    pub(super) fn value(&self) -> Result<&str, Diagnostic> {
        match &self.items[..] {
            [_, Item::Word(value)] => Ok(value),
            _ => Err(self.error("this takes one value, and then a `;`")),
        }
    }

    /// Whether the one value is `word`, in any case.
    pub(super) fn is(&self, word: &str) -> bool {
        self.value().is_ok_and(|value| value.eq_ignore_ascii_case(word))
    }

    /// The name that the statement defines.
    pub(super) fn label(&self) -> Result<&str, Diagnostic> {
        self.items.get(1).and_then(Item::word).ok_or_else(|| self.error("this needs a name"))
    }

    /// The statements of the first block.
    pub(super) fn block(&self) -> Result<&[Self], Diagnostic> {
        let block = self.items.iter().find_map(|item| match item {
            Item::Block(statements) => Some(&statements[..]),
            _ => None,
        });
        block.ok_or_else(|| self.error("this needs a block in braces"))
    }

    /// The same, for a statement that ends there. Without its `;` it would swallow the next one.
    pub(super) fn last_block(&self) -> Result<&[Self], Diagnostic> {
        let first = self.items.iter().position(|item| matches!(item, Item::Block(_)));
        match first.is_some_and(|at| at + 1 < self.items.len()) {
            true => Err(self.error("a `;` must follow the block")),
            false => self.block(),
        }
    }

    /// The word after `keyword`, as in `port 53`.
    pub(super) fn after(&self, keyword: &str) -> Option<&str> {
        self.items[1..].windows(2).find_map(|pair| {
            pair[0].word().filter(|word| word.eq_ignore_ascii_case(keyword)).and(pair[1].word())
        })
    }

    pub(super) fn parsed_after<T: FromStr>(&self, keyword: &str) -> Result<Option<T>, Diagnostic> {
        let parse = |text: &str| {
            text.parse().map_err(|_| self.error(format!("`{keyword}` has no valid value")))
        };
        self.after(keyword).map(parse).transpose()
    }

    pub(super) fn number(&self) -> Result<u64, Diagnostic> {
        self.value()?.parse().map_err(|_| self.error("this takes a number"))
    }

    pub(super) fn flag(&self) -> Result<bool, Diagnostic> {
        flag(self.value()?).ok_or_else(|| self.error("this takes yes or no"))
    }

    pub(super) fn duration(&self) -> Result<u32, Diagnostic> {
        duration(self.value()?).ok_or_else(|| self.error("this takes a duration"))
    }

    pub(super) fn error(&self, message: impl Into<String>) -> Diagnostic {
        self.place(Diagnostic::error(message, MEND))
    }

    /// The error for a statement inside a `key`, which may hold the secret anywhere.
    pub(super) fn error_without_text(&self, message: &str) -> Diagnostic {
        Diagnostic::error(message, MEND).in_file(&self.file).on_line(self.line, None)
    }
}

/// Blocks are left out, and so is what follows a word that brings a secret.
impl HasOrigin for Statement {
    fn origin(&self) -> Origin {
        let mut text = String::new();
        for item in &self.items {
            text += if text.is_empty() || text.ends_with('!') { "" } else { " " };
            match item {
                Item::Word(word) if brings_secret(word) => {
                    text += &format!("{word} ...");
                    break;
                }
                Item::Word(word) if holds_secret(word) => text += "...",
                Item::Word(word) if word.is_empty() || word.contains(' ') => {
                    text += &format!("\"{word}\"")
                }
                Item::Word(word) => text += word,
                Item::Not => text += "!",
                Item::Block(_) => text += "{ ... }",
            }
        }
        Origin {
            file: self.file.clone(),
            line: self.line,
            name: self.name.clone(),
            text: text + ";",
        }
    }
}

/// A `database` has its driver's arguments, which often include a password.
fn brings_secret(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let is_keyword = word.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    let endings = ["secret", "password", "pkcs11-uri", "database"];
    is_keyword && endings.iter().any(|ending| word.ends_with(ending))
}

/// Of an option that is given twice, the last counts. `names` are its spellings.
pub(super) fn find<'a>(block: &'a [Statement], names: &str) -> Option<&'a Statement> {
    block.iter().rfind(|it| crate::origin::is_among(&it.name, names))
}

pub(super) fn all<'a>(
    block: &'a [Statement],
    names: &'a str,
) -> impl Iterator<Item = &'a Statement> {
    block.iter().filter(move |it| crate::origin::is_among(&it.name, names))
}

pub(super) fn flag(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "yes" | "true" | "1" => Some(true),
        "no" | "false" | "0" => Some(false),
        _ => None,
    }
}

/// Seconds, from a TTL such as `1w2d` or from ISO 8601, whose month BIND takes for 31 days.
pub(super) fn duration(text: &str) -> Option<u32> {
    let text = text.to_ascii_lowercase();
    if text == "unlimited" {
        return Some(0);
    } else if let Ok(seconds) = text.parse() {
        return Some(seconds);
    }
    let (rest, mut is_date) = text.strip_prefix('p').map_or((&*text, false), |rest| (rest, true));
    let (mut sum, mut number) = (None, None::<u32>);
    for character in rest.chars() {
        let unit = match character {
            _ if let Some(digit) = character.to_digit(10) => {
                number = Some(number.unwrap_or(0).checked_mul(10)?.checked_add(digit)?);
                continue;
            }
            't' if is_date => {
                is_date = false;
                continue;
            }
            'y' if is_date => 365 * 86_400,
            'm' if is_date => 31 * 86_400,
            'w' => 7 * 86_400,
            'd' => 86_400,
            'h' => 3600,
            'm' => 60,
            's' => 1,
            _ => return None,
        };
        sum = Some(number.take()?.saturating_mul(unit).saturating_add(sum.unwrap_or(0)));
    }
    sum.filter(|_| number.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_both_of_binds_forms() {
        for (text, seconds) in [
            ("90", 90),
            ("1w2D", 777_600),
            ("P1M", 2_678_400),
            ("PT1M", 60),
            ("P1Y", 31_536_000),
            ("P1DT12H", 129_600),
            ("unlimited", 0),
        ] {
            assert_eq!(duration(text), Some(seconds), "{text}");
        }
        assert_eq!(["", "P", "1h2", "h", "99999999999"].map(duration), [None; 5]);
    }
}
