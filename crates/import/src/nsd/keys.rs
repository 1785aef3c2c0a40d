//! The `key:` and `tls-auth:` clauses, which access lists refer to.

use std::collections::{BTreeMap, HashMap};

use data_encoding::BASE64;
use diagnostic::Diagnostic;
use wire::{NameBuf, tsig};

use super::server::ServerOptions;
use super::syntax::{Clause, Statement};
use super::{clauses_of, unsupported};
use crate::output::{Output, Table};
use crate::tsig_keys::plain_name;

#[derive(Default)]
pub(crate) struct Keys {
    /// Whether each TSIG key was carried over, by its [`plain_name`] name.
    tsig: BTreeMap<String, bool>,
    tls: HashMap<String, Table>,
}

impl Keys {
    pub(crate) fn convert(
        clauses: &[Clause],
        server_options: &ServerOptions,
        out: &mut Output,
    ) -> Result<Self, Diagnostic> {
        let mut keys = Self::default();
        for clause in clauses_of(clauses, "key") {
            keys.add_key(clause, out)?;
        }
        for clause in clauses_of(clauses, "tls-auth") {
            let mut tls = Table::default();
            tls.set("name", clause.required("auth-domain-name")?.value()?);
            server_options.trusted_certificates.as_deref().inspect(|&path| tls.set("ca", path));
            for option in &clause.options {
                match &*option.name {
                    "name" | "auth-domain-name" => {}
                    "client-cert" => tls.set("certificate", server_options.path(option.value()?)),
                    "client-key" => tls.set("key", server_options.path(option.value()?)),
                    _ => unsupported::report(option, out),
                }
            }
            keys.tls.insert(clause.required("name")?.value()?.into(), tls);
            out.flush();
        }
        Ok(keys)
    }

    fn add_key(&mut self, clause: &Clause, out: &mut Output) -> Result<(), Diagnostic> {
        let (named, secret) = (clause.required("name")?, clause.required("secret")?);
        let name = plain_name(&named.parsed::<NameBuf>("a domain name")?);
        let text: String = secret.value()?.split_whitespace().collect();
        if !BASE64.decode(text.as_bytes()).is_ok_and(|bytes| !bytes.is_empty()) {
            return Err(secret.error("the secret is empty or not base64".into()));
        }
        let chosen = clause.option("algorithm");
        let algorithm = chosen.map_or(Ok("sha256"), Statement::value)?.to_ascii_lowercase();
        let algorithm = format!("hmac-{}", algorithm.trim_start_matches("hmac-"));
        let refused = chosen.zip(algorithm.parse::<tsig::Algorithm>().err());
        if self.tsig.insert(name.clone(), refused.is_none()).is_some() {
            return Err(named.error("this key is defined twice".into()));
        }
        let is_other =
            |option: &&Statement| !["name", "algorithm", "secret"].contains(&&*option.name);
        clause.options.iter().filter(is_other).for_each(|option| unsupported::report(option, out));
        if let Some((option, error)) = refused {
            [&clause.head, named, secret].iter().for_each(|option| out.comment(option.text()));
            out.report_dropped(option, &format!("the key is left out: {error}"));
            out.flush();
        } else {
            let mut table = Table::default();
            table.set("algorithm", algorithm);
            table.set("secret", text);
            out.named_table("key", &name, table);
        }
        Ok(())
    }

    /// Our name of a key that `option` refers to, unless the key was left out.
    pub(crate) fn tsig(
        &self,
        option: &Statement,
        name: &str,
    ) -> Result<Option<String>, Diagnostic> {
        let found =
            name.parse().ok().and_then(|name: NameBuf| self.tsig.get_key_value(&plain_name(&name)));
        let (name, is_usable) =
            found.ok_or_else(|| option.error(format!("there is no key `{name}`")))?;
        Ok(is_usable.then(|| name.clone()))
    }

    pub(crate) fn tsig_names(&self) -> impl Iterator<Item = &String> {
        self.tsig.iter().filter(|(_, is_usable)| **is_usable).map(|(name, _)| name)
    }

    pub(crate) fn tls(&self, option: &Statement, name: &str) -> Result<&Table, Diagnostic> {
        self.tls.get(name).ok_or_else(|| option.error(format!("there is no tls-auth `{name}`")))
    }
}
