//! `zonecast key ksr`, `sign-ksr` and `import-skr`: the exchange with an offline KSK.

pub(crate) mod import;
pub(crate) mod request;
pub(crate) mod sign;

use anyhow::bail;
use dnssec::{Key, KeyFolder, KeyResponse, Role, Time};
use kasp::{KeyPolicy, Rules, Scheme};
use wire::Name;

use crate::zone_keys::ZoneKeys;

/// The stored response, if the zone's KSK is offline. Without a policy to say so, it is if the
/// folder has a response, and `keys` no KSK that can sign.
pub(crate) fn stored_response(
    zone: &Name,
    folder: &KeyFolder,
    rules: &Rules,
    keys: &[Key],
) -> anyhow::Result<Option<KeyResponse>> {
    let path = folder.response_file(zone);
    let has_ksk = keys.iter().any(|key| key.role != Role::Zsk && key.problem().is_none());
    let is_offline =
        rules.has_offline_ksk() || (rules.policy.is_none() && !has_ksk && path.exists());
    Ok(is_offline.then(|| KeyResponse::read_stored(zone, &path)).transpose()?)
}

fn time_arg(text: &str) -> Result<Time, String> {
    Time::parse(text, Time::now())
}

/// The KSK may still be online, so that a response can be ready before `offline-ksk` is set.
fn split_policy<'a>(zone: &Name, zone_keys: &'a ZoneKeys) -> anyhow::Result<&'a KeyPolicy> {
    match &zone_keys.table.rules.policy {
        Some(policy) if policy.scheme == Scheme::Split => Ok(policy),
        _ => bail!(
            r#"`{zone}` has no policy with split keys; give a --config in which its policy has keys = "split" and offline-ksk = true"#
        ),
    }
}
