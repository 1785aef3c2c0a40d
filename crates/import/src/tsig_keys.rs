//! The TSIG keys of BIND's or Knot's config.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use diagnostic::Diagnostic;
use wire::{Name, NameBuf, tsig};

use crate::origin::HasOrigin;
use crate::output::{Output, Table};

pub(crate) const NO_KEY: &str = "its key is left out";

/// Whether each key was carried over, by its [`plain_name`].
#[derive(Clone, Default)]
pub(crate) struct TsigKeys(BTreeMap<String, bool>);

impl TsigKeys {
    /// Writes the key's table. `at` must not show the secret.
    pub(crate) fn add(
        &mut self,
        at: &impl HasOrigin,
        [name, algorithm, secret]: [&str; 3],
        out: &mut Output,
    ) -> Result<(), Diagnostic> {
        let fail = |message, advice| at.place(Diagnostic::error(message, advice));
        let name = key_name(name)
            .ok_or_else(|| fail("a key's name must be a domain name", "rename it"))?;
        let secret: String = secret.split_whitespace().collect();
        if !BASE64.decode(secret.as_bytes()).is_ok_and(|bytes| !bytes.is_empty()) {
            return Err(fail("the key's secret is missing or not base64", "copy it again"));
        }
        // BIND's `hmac-sha256-128` takes truncated MACs, as every key does here.
        let algorithm = algorithm.to_ascii_lowercase();
        let whole = algorithm.rsplit_once('-').filter(|(_, bits)| bits.parse::<u16>().is_ok());
        let algorithm = whole.map_or(&*algorithm, |it| it.0);
        let is_usable = algorithm.parse::<tsig::Algorithm>().is_ok();
        if self.0.insert(name.clone(), is_usable).is_some() {
            return Err(fail("this key is defined twice", "remove one of them"));
        }
        if is_usable {
            let mut table = Table::default();
            table.set("algorithm", algorithm);
            table.set("secret", secret);
            out.named_table("key", &name, table);
        } else {
            let reason = "its algorithm is not supported, so the key allows nothing; replace it with \
                          one from `zonecast key tsig`";
            out.report_dropped(at, reason);
            out.flush();
        }
        Ok(())
    }

    /// Our name of the key, unless it is not defined or was left out.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let (name, is_usable) = self.0.get_key_value(&key_name(name)?)?;
        is_usable.then_some(name)
    }

    pub(crate) fn is_defined(&self, name: &str) -> bool {
        key_name(name).is_some_and(|name| self.0.contains_key(&name))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, is_usable)| **is_usable).map(|(name, _)| &**name)
    }
}

fn key_name(text: &str) -> Option<String> {
    text.parse().ok().map(|name: NameBuf| plain_name(&name))
}

/// In lower case, and without the final dot unless that is all.
pub(crate) fn plain_name(name: &Name) -> String {
    let mut text = name.to_lowercase().to_string();
    text.truncate((text.len() - 1).max(1));
    text
}
