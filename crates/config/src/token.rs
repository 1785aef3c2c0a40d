//! The API's tokens, and what each may do.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use wire::{Name, NameBuf, Rtype};

use crate::name_pattern::NamePattern;
use crate::secrets::{SecretFiles, read_secret_file};
use crate::value::deserialize_from_text;

/// A shorter secret was probably chosen by a person, and can be guessed.
const MIN_SECRET_LEN: usize = 16;

/// A `[token.NAME]` without its secret. An absent limit admits everything.
#[derive(Clone, Debug, Default)]
pub struct Token {
    pub name: String,
    pub account: Option<String>,
    pub is_read_only: bool,
    zones: Option<Vec<ZonePattern>>,
    names: Option<Vec<NamePattern>>,
    types: Option<Vec<Rtype>>,
    pub(crate) has_short_secret: bool,
}

impl Token {
    pub fn has_scope(&self) -> bool {
        !self.sees_all_zones() || !self.may_manage_zones()
    }

    pub fn sees_all_zones(&self) -> bool {
        self.account.is_none() && self.zones.is_none()
    }

    pub fn sees_all_records(&self) -> bool {
        self.names.is_none() && self.types.is_none()
    }

    /// Whether it may create, delete and configure the zones that it sees.
    pub fn may_manage_zones(&self) -> bool {
        !self.is_read_only && self.sees_all_records()
    }

    /// Whether the operator has given it zones by their names.
    pub fn has_zone_list(&self) -> bool {
        self.zones.is_some()
    }

    pub fn covers_zone(&self, apex: &Name, account: &str) -> bool {
        self.account.as_ref().is_none_or(|own| own == account)
            && self.zones.as_ref().is_none_or(|zones| zones.iter().any(|it| it.matches(apex)))
    }

    pub fn covers_set(&self, apex: &Name, owner: &Name, rtype: Rtype) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&rtype))
            && self.names.as_ref().is_none_or(|all| all.iter().any(|it| it.matches(apex, owner)))
    }
}

/// A zone's name, or with `*.` before it, every zone below that name.
#[derive(Clone, Debug)]
struct ZonePattern {
    name: NameBuf,
    is_below: bool,
}

impl ZonePattern {
    fn matches(&self, apex: &Name) -> bool {
        if self.is_below { apex.is_below(&self.name) } else { *apex == *self.name }
    }
}

impl FromStr for ZonePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let below = if text == "*" { Some(".") } else { text.strip_prefix("*.") };
        let name = below.unwrap_or(text);
        if name.contains('*') {
            return Err(format!("`{text}` has a `*` out of place; write `*.example.net`"));
        }
        let name = name.parse().map_err(|error| format!("`{text}` is no zone's name: {error}"))?;
        Ok(Self { name, is_below: below.is_some() })
    }
}

deserialize_from_text!(ZonePattern);

/// Only the digests of the secrets are kept, so the time of a search tells nothing of a secret.
#[derive(Debug, Default)]
pub struct Tokens(HashMap<SecretDigest, Arc<Token>>);

impl Tokens {
    pub fn find(&self, secret: &[u8]) -> Option<&Arc<Token>> {
        self.0.get(&SecretDigest::of(secret))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Token> {
        self.0.values().map(Arc::as_ref)
    }

    pub(crate) fn add(
        &mut self,
        name: String,
        table: TokenTable,
        folder: &Path,
        files: SecretFiles,
    ) -> Result<(), String> {
        let TokenTable { secret, secret_file, account, zones, read_only, names, types } = table;
        let secret = match (secret, secret_file) {
            (Some(toml::Value::String(secret)), None) => secret,
            (Some(_), None) => return Err("a token's `secret` must stand in quotes".into()),
            // No two tokens may have the same.
            (None, Some(_)) if files == SecretFiles::Skip => {
                format!("the unread secret {}", self.0.len())
            }
            (None, Some(file)) => read_secret_file("secret-file", &folder.join(file))?,
            _ => return Err("a token needs one secret; give `secret` or `secret-file`".into()),
        };
        let secret = secret.trim();
        if secret.is_empty() || !secret.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            let advice = "make a token with `zonecast key token NAME`";
            return Err(format!("the secret is empty, or no HTTP header can carry it; {advice}"));
        }
        let lens = [
            zones.as_ref().map(Vec::len),
            names.as_ref().map(Vec::len),
            types.as_ref().map(Vec::len),
        ];
        if lens.contains(&Some(0)) || account.as_deref() == Some("") {
            return Err("an empty `zones`, `names`, `types` or `account` matches nothing; leave the key out to match everything".into());
        }
        if let Some(problem) = names.iter().flatten().find_map(|name| name.fault(None)) {
            return Err(problem);
        }
        let types = types.filter(|types| !types.contains(&Rtype::ANY));
        let has_short_secret = secret.len() < MIN_SECRET_LEN;
        let token =
            Token { name, account, is_read_only: read_only, zones, names, types, has_short_secret };
        match self.0.insert(SecretDigest::of(secret.as_bytes()), Arc::new(token)) {
            Some(other) => {
                Err(format!("[token.{}] has the same secret; give each its own", other.name))
            }
            None => Ok(()),
        }
    }
}

/// It has no `Debug`, so that the secret cannot be printed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub(crate) struct TokenTable {
    /// Of any type, since serde's error would quote a number.
    secret: Option<toml::Value>,
    secret_file: Option<PathBuf>,
    account: Option<String>,
    zones: Option<Vec<ZonePattern>>,
    #[serde(default)]
    read_only: bool,
    names: Option<Vec<NamePattern>>,
    types: Option<Vec<Rtype>>,
}

#[derive(Eq)]
struct SecretDigest(Box<[u8]>);

impl SecretDigest {
    fn of(secret: &[u8]) -> Self {
        Self(digest(&SHA256, secret).as_ref().into())
    }
}

impl PartialEq for SecretDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for SecretDigest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Debug for SecretDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(crate::redact::HIDDEN)
    }
}
