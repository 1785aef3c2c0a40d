//! The TSIG keys that the API has made: a file for each, which only the daemon's user may read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use wire::{Name, NameBuf, tsig};

const EXTENSION: &str = "json";

/// It has no `Debug`, so that the secret cannot be printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct TsigKey {
    pub name: NameBuf,
    pub algorithm: String,
    /// In base64.
    pub secret: String,
    /// Empty if the key is the operator's.
    pub account: String,
}

#[derive(Clone)]
pub(crate) struct ApiKey {
    pub(crate) stored: Arc<TsigKey>,
    pub(crate) key: Arc<tsig::Key>,
}

impl TryFrom<TsigKey> for ApiKey {
    type Error = String;

    fn try_from(stored: TsigKey) -> Result<Self, String> {
        let algorithm: tsig::Algorithm = stored.algorithm.parse().map_err(|it| format!("{it}"))?;
        let secret = BASE64.decode(stored.secret.as_bytes()).ok().filter(|it| !it.is_empty());
        let key = tsig::Key::new(
            stored.name.clone(),
            algorithm,
            &secret.ok_or("the secret is empty or not base64")?,
        );
        Ok(Self {
            key: key.into(),
            stored: TsigKey { algorithm: algorithm.to_string(), ..stored }.into(),
        })
    }
}

/// A folder that does not exist has none.
pub(crate) fn read_all(folder: &Path) -> io::Result<Vec<TsigKey>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?,
    };
    // The parser's error could quote the secret.
    let damaged = |path: &Path| io::Error::other(format!("{} is damaged", path.display()));
    let read = |path: &PathBuf| serde_json::from_slice(&fs::read(path)?).map_err(|_| damaged(path));
    entries
        .iter()
        .filter(|path| path.extension().is_some_and(|it| it == EXTENSION))
        .map(read)
        .collect()
}

/// Stores the key of this name durably, or without one removes it.
pub(crate) fn write(folder: &Path, name: &Name, key: Option<&TsigKey>) -> io::Result<()> {
    let path = folder.join(format!("{}.{EXTENSION}", load::file_name_of(name)));
    let Some(key) = key else {
        fs::remove_file(path)?;
        return File::open(folder)?.sync_all();
    };
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    folder.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())?;
    load::replace_file(&path, |file| {
        file.set_permissions(Permissions::from_mode(0o600))?;
        io::Write::write_all(file, &serde_json::to_vec(key)?)
    })
}
