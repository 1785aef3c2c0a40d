//! Reads named.conf: statements of words and blocks, each ended by `;`, with `include` anywhere.

use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::Chars;

use diagnostic::Diagnostic;

use super::statement::{Item, MEND, Statement};
use crate::files::{OpenFiles, find_folder, matching_files, starting_folders};

/// Real configs nest five or six deep.
const MAX_DEPTH: usize = 32;
/// Room for a million zones, and a bound on the memory that the statements take.
const MAX_TOKENS: usize = 1 << 25;

pub(super) fn read(path: &Path) -> Result<Vec<Statement>, Diagnostic> {
    let mut reader = Reader { main: path, files: OpenFiles::default(), directory: None, tokens: 0 };
    let mut statements = Vec::new();
    reader.file(path, None, &[], &mut statements)?;
    Ok(statements)
}

struct Reader<'a> {
    main: &'a Path,
    files: OpenFiles,
    /// BIND changes to its `directory` as soon as it has read that option.
    directory: Option<PathBuf>,
    tokens: usize,
}

impl Reader<'_> {
    /// `around` names the statements whose blocks are open.
    fn file(
        &mut self,
        path: &Path,
        include: Option<&Statement>,
        around: &[&str],
        statements: &mut Vec<Statement>,
    ) -> Result<(), Diagnostic> {
        let text = self.files.open(path, include)?;
        let mut lexer = Lexer { file: path.into(), line: 1, rest: text.chars().peekable() };
        self.block(&mut lexer, None, around, statements)?;
        self.files.close();
        Ok(())
    }

    /// Reads to the `}` of the block that was `opened` on that line, or else to the file's end.
    fn block(
        &mut self,
        lexer: &mut Lexer<'_>,
        opened: Option<u32>,
        around: &[&str],
        statements: &mut Vec<Statement>,
    ) -> Result<(), Diagnostic> {
        let (mut items, mut start) = (Vec::new(), 0);
        loop {
            let (token, line) = lexer.next()?;
            start = if items.is_empty() { line } else { start };
            self.tokens += 1;
            match token {
                _ if self.tokens > MAX_TOKENS => {
                    return Err(lexer.past_limit("the config is too long"));
                }
                Token::Item(item) => items.push(item),
                Token::Open if around.len() >= MAX_DEPTH => {
                    return Err(lexer.past_limit("the blocks are nested too deeply"));
                }
                Token::Open => {
                    let name = items.first().and_then(Item::word).unwrap_or_default();
                    let mut inner = Vec::new();
                    self.block(lexer, Some(line), &[around, &[name]].concat(), &mut inner)?;
                    items.push(Item::Block(inner));
                }
                Token::Semicolon if items.is_empty() => {}
                Token::Semicolon => {
                    let statement =
                        Statement::new(lexer.file.clone(), start, std::mem::take(&mut items));
                    self.add(statement, around, statements)?;
                }
                _ if !items.is_empty() => {
                    return Err(lexer.error(start, "this statement lacks its `;`"));
                }
                Token::Close if opened.is_some() => return Ok(()),
                Token::Close => return Err(lexer.error(line, "this `}` closes no block")),
                Token::End => {
                    return opened
                        .map_or(Ok(()), |line| Err(lexer.error(line, "this `{` is never closed")));
                }
            }
        }
    }

    fn add(
        &mut self,
        statement: Statement,
        around: &[&str],
        statements: &mut Vec<Statement>,
    ) -> Result<(), Diagnostic> {
        match (&*statement.name, around) {
            ("include", _) => {
                let name = statement.value()?;
                let folders = match &self.directory {
                    Some(directory) => vec![directory.clone()],
                    None => starting_folders(self.main).collect(),
                };
                let paths =
                    matching_files(folders, &[name.into()]).map_err(|it| statement.error(it))?;
                // Reading the name as it stands tells why nothing matches.
                let plain = self.directory.as_deref().unwrap_or(Path::new("")).join(name);
                for path in if paths.is_empty() { vec![plain] } else { paths } {
                    self.file(&path, Some(&statement), around, statements)?;
                }
                return Ok(());
            }
            ("directory", [block]) if block.eq_ignore_ascii_case("options") => {
                self.directory = Some(find_folder(self.main, statement.value()?));
            }
            _ => {}
        }
        statements.push(statement);
        Ok(())
    }
}

enum Token {
    Item(Item),
    Open,
    Close,
    Semicolon,
    End,
}

struct Lexer<'a> {
    file: Rc<Path>,
    line: u32,
    rest: Peekable<Chars<'a>>,
}

impl Lexer<'_> {
    /// The next token, and the line on which it starts.
    fn next(&mut self) -> Result<(Token, u32), Diagnostic> {
        while self.skip_comment()? || self.take_if(char::is_whitespace).is_some() {}
        let line = self.line;
        let token = match self.take_if(|_| true) {
            None => Token::End,
            Some('{') => Token::Open,
            Some('}') => Token::Close,
            Some(';') => Token::Semicolon,
            Some('!') => Token::Item(Item::Not),
            Some('"') => Token::Item(Item::Word(self.quoted()?)),
            Some(first) => {
                let mut word = String::from(first);
                while !self.skip_comment()?
                    && let Some(next) =
                        self.take_if(|c| !c.is_whitespace() && !"{};!\"".contains(c))
                {
                    word.push(next);
                }
                Token::Item(Item::Word(word))
            }
        };
        Ok((token, line))
    }

    /// A backslash stays in the text, except before a quote.
    fn quoted(&mut self) -> Result<String, Diagnostic> {
        let (mut text, line) = (String::new(), self.line);
        loop {
            match self
                .take_if(|_| true)
                .ok_or_else(|| self.error(line, "this quote is never closed"))?
            {
                '"' => return Ok(text),
                '\\' if self.take_if(|c| c == '"').is_some() => text.push('"'),
                '\\' => text.extend(['\\'].into_iter().chain(self.take_if(|_| true))),
                other => text.push(other),
            }
        }
    }

    fn skip_comment(&mut self) -> Result<bool, Diagnostic> {
        let (mut ahead, line) = (self.rest.clone(), self.line);
        match (ahead.next(), ahead.next()) {
            (Some('#'), _) | (Some('/'), Some('/')) => {
                while self.take_if(|c| c != '\n').is_some() {}
            }
            (Some('/'), Some('*')) => {
                self.rest = ahead;
                loop {
                    let next = self.take_if(|_| true);
                    let next =
                        next.ok_or_else(|| self.error(line, "this comment is never closed"))?;
                    if next == '*' && self.take_if(|c| c == '/').is_some() {
                        break;
                    }
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_if(&mut self, is_wanted: impl Fn(char) -> bool) -> Option<char> {
        let next = self.rest.next_if(|&c| is_wanted(c))?;
        self.line += u32::from(next == '\n');
        Some(next)
    }

    /// The line is not shown, since it may hold a secret.
    fn error(&self, line: u32, message: &str) -> Diagnostic {
        Diagnostic::error(message, MEND).in_file(&self.file).on_line(line, None)
    }

    fn past_limit(&self, message: &str) -> Diagnostic {
        Diagnostic { advice: "see docs/limits.md".into(), ..self.error(self.line, message) }
    }
}
