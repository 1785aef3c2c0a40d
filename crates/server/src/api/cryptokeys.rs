//! A zone's DNSSEC keys.

use dnssec::{Algorithm, Role};
use serde::Deserialize;
use serde_json::{Value, json};
use wire::{Name, Rtype};
use zone_manager::{Cryptokey, NewCryptokey, ZoneError, ZoneManager};

use super::call::Call;
use super::error::{Error, Result};
use super::record_content::content;
use super::reply;
use super::rrset_json::quoted;

#[derive(Deserialize)]
pub(super) struct KeyRequest {
    keytype: Option<String>,
    active: Option<bool>,
    published: Option<bool>,
    /// A mnemonic or a number.
    algorithm: Option<Value>,
    bits: Option<usize>,
    privatekey: Option<String>,
    /// The older name of `privatekey`.
    content: Option<String>,
}

impl KeyRequest {
    pub(super) fn into_key(self) -> Result<NewCryptokey> {
        let role = match self.keytype.unwrap_or_default().to_ascii_lowercase().as_str() {
            "csk" => Role::Csk,
            "ksk" => Role::Ksk,
            "zsk" => Role::Zsk,
            _ => return Err(Error::invalid("`keytype` must be csk, ksk or zsk")),
        };
        let named =
            self.algorithm.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
        let algorithm =
            named.filter(|it| !it.is_empty()).map(|text| match &*text.to_ascii_lowercase() {
                "ecdsa256" => Ok(Algorithm::P256),
                "ecdsa384" => Ok(Algorithm::P384),
                _ => quoted(&text).parse().map_err(Error::invalid),
            });
        Ok(NewCryptokey {
            role,
            is_active: self.active.unwrap_or(false),
            is_published: self.published.unwrap_or(true),
            algorithm: algorithm.transpose()?,
            bits: self.bits.filter(|&it| it != 0),
            private_text: self.privatekey.or(self.content).filter(|it| !it.is_empty()),
        })
    }
}

pub(super) async fn list(call: Call) -> Result {
    call.answer(|call, zones| {
        let apex = call.zone()?;
        let keys = zones.cryptokeys(&call.token, &apex)?;
        Ok(reply::json(&Vec::from_iter(keys.iter().map(|key| to_json(&apex, key, &keys)))))
    })
    .await
}

pub(super) async fn read(call: Call) -> Result {
    call.answer(|call, zones| one_key(call, zones, id_of(call)?)).await
}

pub(super) async fn create(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.hosted_zone(&call.token, &call.zone()?)?;
        let new = call.json::<KeyRequest>()?.into_key()?;
        let id = zones.add_cryptokey(&call.caller_without_dry_run()?, &call.zone()?, new)?;
        Ok(reply::created(one_key(call, zones, id)?))
    })
    .await
}

pub(super) async fn change(call: Call) -> Result {
    call.answer(|call, zones| {
        let KeyRequest { active, published, .. } = call.json()?;
        let flags =
            (active.ok_or_else(|| Error::invalid("give `active`"))?, published.unwrap_or(true));
        zones.set_cryptokey(
            &call.caller_without_dry_run()?,
            &call.zone()?,
            id_of(call)?,
            Some(flags),
        )?;
        Ok(reply::no_content())
    })
    .await
}

pub(super) async fn delete(call: Call) -> Result {
    call.answer(|call, zones| {
        zones.set_cryptokey(&call.caller_without_dry_run()?, &call.zone()?, id_of(call)?, None)?;
        Ok(reply::no_content())
    })
    .await
}

fn id_of(call: &Call) -> Result<u32> {
    Ok(call.id().parse().map_err(|_| ZoneError::Missing("key"))?)
}

fn one_key(call: &Call, zones: &ZoneManager, id: u32) -> Result {
    let apex = call.zone()?;
    let (key, all) =
        (zones.cryptokey(&call.token, &apex, id)?, zones.cryptokeys(&call.token, &apex)?);
    Ok(reply::json(&to_json(&apex, &key, &all)))
}

/// A key signs everything while its algorithm has no active key of the other role.
fn to_json(apex: &Name, key: &Cryptokey, all: &[Cryptokey]) -> Value {
    let dnskey = &key.dnskey;
    let is_signing = |role| {
        all.iter().any(|it| {
            it.is_active && it.role == role && it.dnskey.algorithm() == dnskey.algorithm()
        })
    };
    let is_split = is_signing(Role::Zsk) && (is_signing(Role::Ksk) || is_signing(Role::Csk));
    let role = match key.role {
        _ if !is_split => Role::Csk,
        Role::Zsk => Role::Zsk,
        Role::Ksk | Role::Csk => Role::Ksk,
    };
    let mut json = json!({
        "active": key.is_active,
        "algorithm": dnskey.algorithm().to_string(),
        "bits": dnskey.bits(),
        "dnskey": content(Rtype::DNSKEY, dnskey.rdata()),
        "flags": dnskey.flags(),
        "id": key.id,
        "keytype": role,
        "published": key.is_published,
        "type": "Cryptokey",
    });
    if role != Role::Zsk {
        json["ds"] = json!([content(Rtype::DS, &dnskey.ds(apex))]);
    }
    if let Some(text) = &key.private_text {
        json["privatekey"] = json!(text);
    }
    json
}
