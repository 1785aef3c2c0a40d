//! TSIG keys and cookie secrets, and the files that hold them. No error shows a secret.

use std::path::{Path, PathBuf};

use answer::CookieSecrets;
use data_encoding::{BASE64, HEXLOWER_PERMISSIVE};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use wire::{NameBuf, tsig};

use crate::bounded_read::read_bytes;
use crate::{Server, value};

/// A rotation needs three at most, and each costs a hash for every cookie that is not ours.
const MAX_COOKIE_SECRETS: usize = 4;
/// Secrets have tens of bytes.
const MAX_SECRET_FILE_BYTES: u64 = 64 << 10;

/// The secrets that the example configs of zonecast 0.1.0 held.
const PUBLISHED_SECRETS: [&[u8]; 2] =
    [b"replace this transfer secret ...", b"replace this update secret ....."];

/// Whether the files that hold secrets are read. A config without them must only be checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SecretFiles {
    #[default]
    Read,
    Skip,
}

/// A `[key.NAME]`. It has no `Debug`, so that the secret cannot be printed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub(crate) struct KeyTable {
    #[serde(default = "default_algorithm", deserialize_with = "value::parsed")]
    algorithm: tsig::Algorithm,
    #[serde(default, deserialize_with = "secret")]
    secret: Option<Vec<u8>>,
    secret_file: Option<PathBuf>,
}

impl KeyTable {
    pub(crate) fn into_key(
        self,
        name: NameBuf,
        folder: &Path,
        files: SecretFiles,
    ) -> Result<tsig::Key, String> {
        let secret = match (self.secret, self.secret_file) {
            (Some(secret), None) => secret,
            (None, Some(_)) if files == SecretFiles::Skip => Vec::new(),
            (None, Some(file)) => {
                let path = folder.join(file);
                decode_secret(&read_secret_file("secret-file", &path)?)
                    .map_err(|error| format!("cannot use {}: {error}", path.display()))?
            }
            _ => return Err("a key needs one secret; give `secret` or `secret-file`".into()),
        };
        Ok(tsig::Key::new(name, self.algorithm, &secret))
    }
}

impl Server {
    /// The file has NSD's form: secrets in hexadecimal, of which the first makes cookies.
    pub(crate) fn cookie_secrets(
        &self,
        files: SecretFiles,
    ) -> Result<Option<CookieSecrets>, String> {
        let path = self.cookie_secret_file.as_ref().filter(|_| files == SecretFiles::Read);
        let Some(path) = path else { return Ok(None) };
        let text = read_secret_file("cookie-secret-file", path)?;
        let lines = text.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#'));
        let decode = |line: &str| HEXLOWER_PERMISSIVE.decode(line.as_bytes()).ok()?.try_into().ok();
        match lines.map(decode).collect::<Option<Vec<_>>>().as_deref() {
            Some([active, accepted @ ..]) if accepted.len() < MAX_COOKIE_SECRETS => {
                Ok(Some(CookieSecrets { active: *active, accepted: accepted.into() }))
            }
            _ => Err(format!(
                "{} does not hold 1 to {MAX_COOKIE_SECRETS} cookie secrets; give each a line of 32 \
                 hexadecimal digits, as `openssl rand -hex 16` prints",
                path.display()
            )),
        }
    }
}

fn default_algorithm() -> tsig::Algorithm {
    "hmac-sha256".parse().expect("RFC 8945 §6 makes it mandatory")
}

fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
    decode_secret(&String::deserialize(from)?).map(Some).map_err(Error::custom)
}

/// A path that names no file is not shown, since it may be the secret itself.
pub(crate) fn read_secret_file(key: &str, path: &Path) -> Result<String, String> {
    let bytes = read_bytes(path, MAX_SECRET_FILE_BYTES).map_err(|error| match path.exists() {
        true => format!("cannot read {}: {error}", path.display()),
        false => format!(
            "cannot read the `{key}`: {error}; give the path of a file that holds the secret, \
             relative to this config's folder"
        ),
    })?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

fn decode_secret(text: &str) -> Result<Vec<u8>, String> {
    let text: String = text.split_whitespace().collect();
    let problem = match BASE64.decode(text.as_bytes()) {
        Ok(secret) if PUBLISHED_SECRETS.contains(&&*secret) => {
            "is from an example, so it is public"
        }
        Ok(secret) if !secret.is_empty() => return Ok(secret),
        _ => "is empty or not base64",
    };
    Err(format!("the secret {problem}; make a new key with `zonecast key tsig NAME`"))
}
