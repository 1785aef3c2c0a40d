//! TSIG keys through the API. A token with an account has keys of its own, and sees no others.

use config::Token;
use wire::Name;
use wire::ZoneName;

use super::Caller;
use crate::api_metadata::Metadata;
use crate::api_zone::ApiZone;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::tsig_store::{ApiKey, TsigKey};

/// The name is that of a file too.
const MAX_NAME_LEN: usize = 200;
const MAX_SECRET_LEN: usize = 1024;
/// One for each zone of a large host, and then some.
const MAX_KEYS: usize = 1_000_000;

impl ZoneManager {
    /// In canonical order, and without secrets.
    pub fn hosted_tsig_keys(&self, token: &Token) -> Vec<TsigKey> {
        let (config, of_api) = (self.config(), self.tsig_keys.load());
        let names =
            config.keys.keys().chain(of_api.keys().filter(|name| !config.keys.contains_key(*name)));
        let keys = names.flat_map(|name| self.hosted_tsig_key(token, name));
        let mut keys = Vec::from_iter(keys.map(|key| TsigKey { secret: String::new(), ..key }));
        keys.sort_unstable_by(|a, b| a.name.canonical_cmp(&b.name));
        keys
    }

    /// Only a token with no scope gets the secret, and nobody that of a key in the config.
    pub fn hosted_tsig_key(&self, token: &Token, name: &Name) -> Result<TsigKey, ZoneError> {
        let of_config = self.config().keys.get(name).map(|key| TsigKey {
            name: key.name().into(),
            algorithm: key.algorithm().to_string(),
            secret: String::new(),
            account: String::new(),
        });
        let key =
            of_config.or_else(|| Some(TsigKey::clone(&self.tsig_keys.load().get(name)?.stored)));
        let mut key =
            key.filter(|key| sees(token, &key.account)).ok_or(ZoneError::Missing("TSIG key"))?;
        if token.has_scope() {
            key.secret.clear();
        }
        Ok(key)
    }

    pub fn add_tsig_key(&self, caller: &Caller, mut key: TsigKey) -> Result<TsigKey, ZoneError> {
        let (_naming, token) = (self.naming.lock(), &caller.token);
        if let Some(own) = token.account.as_ref().filter(|_| key.account.is_empty()) {
            key.account.clone_from(own);
        }
        ensure_may_change(token, &key.account)?;
        if self.hosted_tsig_key(token, &key.name).is_ok() {
            return Err(ZoneError::Exists("the TSIG key exists already"));
        }
        // A zone may still name a key that has left the config, and must not admit its new owner.
        if self.tsig_key(&key.name).is_some()
            || (token.has_scope() && self.first_user_of(&key.name).is_some())
        {
            return Err(ZoneError::forbidden("the token may not create a key of this name"));
        } else if self.tsig_keys.load().len() >= MAX_KEYS {
            return Err(ZoneError::refused(
                format!("the server may have {MAX_KEYS} TSIG keys"),
                "",
            ));
        }
        self.store_tsig_key(caller, key)
    }

    /// Gives the key another algorithm or secret.
    pub fn change_tsig_key(
        &self,
        caller: &Caller,
        name: &Name,
        algorithm: Option<String>,
        secret: Option<String>,
    ) -> Result<TsigKey, ZoneError> {
        let _naming = self.naming.lock();
        let old = self.own_tsig_key(&caller.token, name)?;
        let (algorithm, secret) =
            (algorithm.unwrap_or(old.algorithm), secret.unwrap_or(old.secret));
        self.store_tsig_key(caller, TsigKey { algorithm, secret, ..old })?;
        self.hosted_tsig_key(&caller.token, name)
    }

    /// A key that a zone names stays, or whoever made the next of that name would get its access.
    pub fn delete_tsig_key(&self, caller: &Caller, name: &Name) -> Result<(), ZoneError> {
        let _naming = self.naming.lock();
        self.own_tsig_key(&caller.token, name)?;
        if let Some(apex) = self.first_user_of(name) {
            let is_seen = self.hosted_zone(&caller.token, &apex).is_ok();
            let zone = if is_seen { format!("the zone `{apex}`") } else { "a zone".into() };
            return Err(ZoneError::refused(
                format!("{zone} uses the key"),
                "take it out of the zone's metadata first",
            ));
        }
        self.environment.keys.set_tsig_key(&self.config().tsig_key_dir(), name, None)?;
        self.tsig_keys.rcu(|keys| keys.without(name));
        tracing::info!(key = %name, token = caller.token.name, "deleted");
        Ok(())
    }

    fn store_tsig_key(&self, caller: &Caller, key: TsigKey) -> Result<TsigKey, ZoneError> {
        if key.name.as_bytes().len() > MAX_NAME_LEN
            || key.secret.len() + key.account.len() > MAX_SECRET_LEN
        {
            let what = format!(
                "a key's name may have {MAX_NAME_LEN} bytes, and its secret {MAX_SECRET_LEN}"
            );
            return Err(ZoneError::refused(what, ""));
        }
        let key = ApiKey::try_from(key).map_err(|why| ZoneError::refused(why, ""))?;
        let name = &key.stored.name;
        self.environment.keys.set_tsig_key(
            &self.config().tsig_key_dir(),
            name,
            Some(&key.stored),
        )?;
        self.tsig_keys.rcu(|keys| keys.update(name.clone(), key.clone()));
        tracing::info!(key = %name, token = caller.token.name, "stored");
        Ok(TsigKey::clone(&key.stored))
    }

    fn own_tsig_key(&self, token: &Token, name: &Name) -> Result<TsigKey, ZoneError> {
        ensure_may_change(token, &self.hosted_tsig_key(token, name)?.account)?;
        let keys = self.tsig_keys.load();
        let key = keys.get(name).filter(|_| !self.config().keys.contains_key(name));
        Ok(TsigKey::clone(
            &key.ok_or(ZoneError::NotAllowed("the key is in the config; change it there"))?.stored,
        ))
    }

    /// Also a zone whose kind gives the key nothing to do for now.
    fn first_user_of(&self, name: &Name) -> Option<ZoneName> {
        let uses = |zone: &ApiZone| {
            Metadata::read(&zone.metadata).is_ok_and(|it| it.keys().any(|key| **key == *name))
        };
        let mut zones = self.stored_zones().flatten();
        zones
            .find(|(_, zone)| zone.metadata.listed_in.api().is_some_and(uses))
            .map(|(apex, _)| apex)
    }
}

fn sees(token: &Token, account: &str) -> bool {
    token.sees_all_zones() || token.account.as_deref() == Some(account)
}

fn ensure_may_change(token: &Token, account: &str) -> Result<(), ZoneError> {
    match token.may_manage_zones() && sees(token, account) {
        true => Ok(()),
        false => Err(ZoneError::forbidden(
            "a TSIG key needs a token with no scope, or one with the key's account",
        )),
    }
}
