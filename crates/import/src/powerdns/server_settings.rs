//! PowerDNS's server-wide settings. No API can set their counterparts, so they are named.

use std::collections::HashMap;

use diagnostic::Diagnostic;
use serde::Deserialize;

use super::Client;

const NO_COUNTERPART: &str = "zonecast has no counterpart";
/// Each setting, the values that need nothing here, and what to do about any other.
const ADVICE: [(&str, &[&str], &str); 14] = [
    (
        "allow-axfr-ips",
        &[],
        "list those who still need it in `allow-transfer` of the API's pattern",
    ),
    ("also-notify", &[], "list them in `notify` of the API's pattern"),
    (
        "primary",
        &["no"],
        "zonecast sends no NOTIFY to the addresses of NS records; list the secondaries in `notify` of the API's pattern",
    ),
    (
        "master",
        &["no"],
        "zonecast sends no NOTIFY to the addresses of NS records; list the secondaries in `notify` of the API's pattern",
    ),
    ("trusted-notification-proxy", &[], "list them in `allow-notify` of the API's pattern"),
    (
        "allow-notify-from",
        &["0.0.0.0/0,::/0"],
        "zonecast takes NOTIFY from a zone's primaries; bar others with `allow-notify` of the API's pattern",
    ),
    (
        "dnsupdate",
        &["no"],
        "only updates with a key of TSIG-ALLOW-DNSUPDATE carry over; give a key to each client that is known by its address alone",
    ),
    ("autosecondary", &["no"], "a NOTIFY creates no zone here; use a catalog"),
    ("superslave", &["no"], "a NOTIFY creates no zone here; use a catalog"),
    ("forward-notify", &[], NO_COUNTERPART),
    ("lua-axfr-script", &[], NO_COUNTERPART),
    ("lua-prequery-script", &[], NO_COUNTERPART),
    (
        "lua-dnsupdate-policy-script",
        &[],
        "no zone takes updates until you give it TSIG-ALLOW-DNSUPDATE, or the API's pattern an `allow-update`",
    ),
    ("proxy-protocol-from", &[], "have the proxy send no PROXY headers"),
];

pub(super) struct ServerSettings(HashMap<String, String>);

impl ServerSettings {
    pub(super) fn read(source: &Client) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Setting {
            name: String,
            value: String,
        }
        let all: Vec<Setting> = source.get("/config")?;
        Ok(Self(all.into_iter().map(|it| (it.name, it.value)).collect()))
    }

    pub(super) fn value(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |it| it.trim())
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        !["", "no", "off"].contains(&self.value(name))
    }

    pub(super) fn is_zonecast(&self) -> bool {
        self.value("launch") == "zonecast"
    }

    pub(super) fn warnings(&self) -> Vec<Diagnostic> {
        if self.is_zonecast() {
            let what = "the source is a zonecast, whose API does not show its config";
            let advice =
                "copy its patterns, policies and access lists yourself; imported keys do not roll";
            return vec![Diagnostic::warning(what, advice)];
        }
        let is_moot = |name: &str| name == "allow-axfr-ips" && self.is_on("disable-axfr");
        let warnings = ADVICE.iter().filter_map(|&(name, harmless, advice)| {
            let value = self.value(name);
            let what = format!("the server-wide `{name}={value}` does not carry over");
            (!value.is_empty() && !harmless.contains(&value) && !is_moot(name))
                .then(|| Diagnostic::warning(what, advice))
        });
        warnings.collect()
    }
}

#[cfg(test)]
impl ServerSettings {
    pub(super) fn of(settings: &[(&str, &str)]) -> Self {
        Self(settings.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }
}
