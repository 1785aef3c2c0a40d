//! Reads nsd.conf: clauses of `option: value ...`, with `include:` anywhere.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use diagnostic::Diagnostic;

use crate::files::{OpenFiles, matching_files, starting_folders};
use crate::origin::{HasOrigin, Origin};

const CLAUSES: [&str; 8] =
    ["server", "remote-control", "verify", "dnstap", "key", "tls-auth", "pattern", "zone"];

pub(crate) struct Clause {
    pub(crate) head: Statement,
    pub(crate) options: Vec<Statement>,
}

impl Clause {
    /// Of an option that is given twice, the last counts.
    pub(crate) fn option(&self, name: &str) -> Option<&Statement> {
        self.options.iter().rfind(|option| option.name == name)
    }

    pub(crate) fn required(&self, name: &str) -> Result<&Statement, Diagnostic> {
        let missing = || self.head.error(format!("this {} has no `{name}:`", self.head.name));
        self.option(name).ok_or_else(missing)
    }
}

#[derive(Clone)]
pub(crate) struct Statement {
    pub(crate) file: Rc<Path>,
    pub(crate) line: u32,
    pub(crate) name: String,
    pub(crate) values: Vec<String>,
}

impl Statement {
    pub(crate) fn value(&self) -> Result<&str, Diagnostic> {
        match &self.values[..] {
            [value] => Ok(value),
            _ => Err(self.error(format!("`{}:` takes one value", self.name))),
        }
    }

    pub(crate) fn parsed<T: FromStr>(&self, expected: &str) -> Result<T, Diagnostic> {
        self.value()?.parse().map_err(|_| self.error(format!("`{}:` takes {expected}", self.name)))
    }

    pub(crate) fn flag(&self) -> Result<bool, Diagnostic> {
        match self.value()? {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err(self.error(format!("`{}:` takes yes or no", self.name))),
        }
    }

    pub(crate) fn text(&self) -> String {
        let quoted = |value: &String| match value.is_empty() || value.contains(' ') {
            true => format!(" \"{value}\""),
            false => format!(" {value}"),
        };
        format!("{}:{}", self.name, self.values.iter().map(quoted).collect::<String>())
    }

    pub(crate) fn error(&self, message: String) -> Diagnostic {
        self.place(Diagnostic::error(message, "mend it, until `nsd-checkconf` accepts the config"))
    }

    pub(crate) fn place(&self, diagnostic: Diagnostic) -> Diagnostic {
        let is_secret = self.name.ends_with("secret") || self.name.ends_with("-pw");
        let text = if is_secret { format!("{}: ...", self.name) } else { self.text() };
        diagnostic.in_file(&self.file).on_line(self.line, Some(text))
    }
}

impl HasOrigin for Statement {
    fn origin(&self) -> Origin {
        Origin {
            file: self.file.clone(),
            line: self.line,
            name: self.name.clone(),
            text: self.text(),
        }
    }

    fn place(&self, diagnostic: Diagnostic) -> Diagnostic {
        Self::place(self, diagnostic)
    }
}

pub(crate) fn read(path: &Path) -> Result<Vec<Clause>, Diagnostic> {
    let mut reader = Reader { main: path, clauses: Vec::new(), files: OpenFiles::default() };
    reader.read(path, None)?;
    if reader.clauses.is_empty() {
        let advice = "give NSD's main config, which is often /etc/nsd/nsd.conf";
        return Err(Diagnostic::error("the file holds no clause", advice).in_file(path));
    }
    Ok(reader.clauses)
}

struct Reader<'a> {
    main: &'a Path,
    clauses: Vec<Clause>,
    files: OpenFiles,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, include: Option<&Statement>) -> Result<(), Diagnostic> {
        let text = self.files.open(path, include)?;
        for statement in statements(&path.into(), &text)? {
            match self.clauses.last_mut() {
                _ if statement.name == "include" => self.include(&statement)?,
                _ if CLAUSES.contains(&&*statement.name) && statement.values.is_empty() => {
                    self.clauses.push(Clause { head: statement, options: Vec::new() });
                }
                Some(clause) => clause.options.push(statement),
                None => return Err(statement.error("an option stands before any clause".into())),
            }
        }
        self.files.close();
        Ok(())
    }

    /// A pattern may match nothing. A plain name must exist.
    fn include(&mut self, include: &Statement) -> Result<(), Diagnostic> {
        let name = include.value()?;
        let mut paths: Vec<PathBuf> =
            matching_files(starting_folders(self.main), &expand_braces(name))
                .map_err(|problem| include.error(problem))?;
        if paths.is_empty() && !name.contains(['*', '?', '[', '{']) {
            paths.push(name.into());
        }
        paths.iter().try_for_each(|path| self.read(path, Some(include)))
    }
}

/// `a.{conf,keys}` is two patterns. Only the first pair of braces is expanded.
fn expand_braces(pattern: &str) -> Vec<String> {
    let parts =
        pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (choices, after))) = parts else { return vec![pattern.into()] };
    choices.split(',').map(|choice| [before, choice, after].concat()).collect()
}

fn statements(file: &Rc<Path>, text: &str) -> Result<Vec<Statement>, Diagnostic> {
    let mut statements: Vec<Statement> = Vec::new();
    for (line, mut rest) in (1..).zip(text.lines()) {
        // The line is not shown, since it may hold a secret.
        let fail =
            |message, advice| Diagnostic::error(message, advice).in_file(file).on_line(line, None);
        loop {
            rest = rest.trim_start();
            let (word, is_quoted);
            (word, is_quoted, rest) = match rest.strip_prefix('"') {
                _ if rest.is_empty() || rest.starts_with('#') => break,
                Some(inside) => {
                    let (word, after) = split_unescaped(inside, |c| c == '"');
                    let after = after
                        .get(1..)
                        .ok_or_else(|| fail("a quote is never closed", "close it"))?;
                    (word, true, after)
                }
                None => {
                    let (word, after) = split_unescaped(rest, |c| c == '"' || c.is_whitespace());
                    (word, false, after)
                }
            };
            let is_name = |name: &&str| {
                !is_quoted && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            };
            match (word.strip_suffix(':').filter(is_name), statements.last_mut()) {
                (Some(name), _) => {
                    let (file, name) = (file.clone(), name.into());
                    statements.push(Statement { file, line, name, values: Vec::new() });
                }
                (None, Some(last)) if last.line == line || may_continue(last, word) => {
                    last.values.push(word.into());
                }
                (None, _) => {
                    return Err(fail("this is no option", "an option reads `name: value`"));
                }
            }
        }
    }
    Ok(statements)
}

/// Values may follow on later lines. But `name:value` there is a misspelt option, and to take it
/// as a value could put a secret in a message.
fn may_continue(statement: &Statement, word: &str) -> bool {
    !CLAUSES.contains(&&*statement.name) && (statement.values.is_empty() || !word.contains(':'))
}

/// Backslashes stay in the word, as in NSD.
fn split_unescaped(text: &str, is_end: impl Fn(char) -> bool) -> (&str, &str) {
    let mut is_escaped = false;
    let end = text.find(|c| {
        let ends = !is_escaped && is_end(c);
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    text.split_at(end.unwrap_or(text.len()))
}
