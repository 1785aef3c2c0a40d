//! A program to run, with its arguments. No shell reads them.

use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

const FORM: &str = r#"a command is a list of a program and its arguments, such as ["/usr/local/bin/check", "--strict"]; no shell reads it"#;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command {
    /// A bare name is looked up in `PATH`.
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

impl Command {
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        if self.program.components().count() > 1 {
            self.program = folder.join(&self.program);
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        CommandOrNone::deserialize(from)?.0.ok_or_else(|| Error::custom(FORM))
    }
}

/// An empty list takes back a pattern's command.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct CommandOrNone(pub(crate) Option<Command>);

impl<'de> Deserialize<'de> for CommandOrNone {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut words =
            Vec::<String>::deserialize(from).map_err(|_| Error::custom(FORM))?.into_iter();
        match words.next() {
            Some(program) if program.is_empty() => Err(Error::custom(FORM)),
            program => Ok(Self(
                program.map(|it| Command { program: it.into(), arguments: words.collect() }),
            )),
        }
    }
}
