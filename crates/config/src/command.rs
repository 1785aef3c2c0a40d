//! A program to run, with its arguments. No shell reads them.

use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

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
        const FORM: &str = r#"a command is a list of a program and its arguments, such as ["/usr/local/bin/check", "--strict"]; no shell reads it"#;
        let mut words =
            Vec::<String>::deserialize(from).map_err(|_| Error::custom(FORM))?.into_iter();
        let program =
            words.next().filter(|it| !it.is_empty()).ok_or_else(|| Error::custom(FORM))?;
        Ok(Self { program: program.into(), arguments: words.collect() })
    }
}
