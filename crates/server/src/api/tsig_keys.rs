//! TSIG keys.

use data_encoding::BASE64;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::Deserialize;
use serde_json::{Value, json};
use wire::{NameBuf, tsig};
use zone_manager::{TsigKey, ZoneError};

use super::call::Call;
use super::error::{Error, Result};
use super::rrset_json::quoted;
use super::{reply, zone_id};

#[derive(Deserialize)]
struct KeyRequest {
    name: Option<String>,
    algorithm: Option<String>,
    key: Option<String>,
    account: Option<String>,
}

pub(super) async fn list(call: Call) -> Result {
    call.answer_at_length(|call, zones| {
        let keys = zones.hosted_tsig_keys(&call.token);
        Ok((reply::to_json(&Vec::from_iter(keys.iter().map(to_json))), None))
    })
    .await
}

pub(super) async fn read(call: Call) -> Result {
    call.answer(|call, zones| {
        Ok(reply::json(&to_json(&zones.hosted_tsig_key(&call.token, &name_of(call)?)?)))
    })
    .await
}

/// Whoever makes a key is shown its secret, this once.
pub(super) async fn create(call: Call) -> Result {
    call.answer(|call, zones| {
        let KeyRequest { name, algorithm, key, account } = call.json()?;
        let text = name.unwrap_or_default();
        let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
        let name =
            zone_id::decode(&text).filter(|name| is_plain && !name.is_root()).ok_or_else(|| {
                Error::invalid(format!(
                    "`{}` cannot name a key; use letters, digits, `-`, `_` and dots",
                    quoted(&text)
                ))
            })?;
        let algorithm =
            algorithm.filter(|it| !it.is_empty()).map(|it| quoted(&it).parse::<tsig::Algorithm>());
        let algorithm =
            algorithm.transpose().map_err(|it| Error::invalid(it.to_string()))?.unwrap_or_default();
        let secret = key.filter(|it| !it.is_empty()).map_or_else(|| new_secret(algorithm), Ok)?;
        let key = TsigKey {
            name,
            algorithm: algorithm.to_string(),
            secret,
            account: account.unwrap_or_default(),
        };
        Ok(reply::created(reply::json(&to_json(
            &zones.add_tsig_key(&call.caller_without_dry_run()?, key)?,
        ))))
    })
    .await
}

pub(super) async fn change(call: Call) -> Result {
    call.answer(|call, zones| {
        let (KeyRequest { name: new_name, algorithm, key, account }, name) =
            (call.json()?, name_of(call)?);
        let old = zones.hosted_tsig_key(&call.token, &name)?;
        let [new_name, algorithm, key] =
            [new_name, algorithm, key].map(|it| it.filter(|it| !it.is_empty()));
        if new_name.is_some_and(|it| zone_id::decode(&it) != Some(old.name))
            || account.is_some_and(|it| it != old.account)
        {
            return Err(Error::invalid(
                "a key keeps its name and account; create another, and delete this one",
            ));
        }
        Ok(reply::json(&to_json(&zones.change_tsig_key(
            &call.caller_without_dry_run()?,
            &name,
            algorithm,
            key,
        )?)))
    })
    .await
}

pub(super) async fn delete(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.delete_tsig_key(&call.caller_without_dry_run()?, &name_of(call)?)?;
        Ok(reply::no_content())
    })
    .await
}

fn name_of(call: &Call) -> Result<NameBuf> {
    Ok(zone_id::decode(call.id()).ok_or(ZoneError::Missing("TSIG key"))?)
}

fn new_secret(algorithm: tsig::Algorithm) -> Result<String> {
    let mut secret = vec![0; algorithm.mac_len()];
    getrandom(&mut secret[..], GetRandomFlags::empty())
        .map_err(|it| ZoneError::GivenUp(it.to_string()))?;
    Ok(BASE64.encode(&secret))
}

fn to_json(TsigKey { name, algorithm, secret, account }: &TsigKey) -> Value {
    json!({
        "account": account,
        "algorithm": algorithm,
        "id": zone_id::encode(name),
        "key": secret,
        "name": name.to_string().trim_end_matches('.'),
        "type": "TSIGKey",
    })
}
