//! What an operator asks of a zone's keys.

use std::time::Duration;

use dnssec::{Algorithm, Role};
use humantime::{FormattedDuration, format_duration};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Csk,
    Split,
    /// The zone goes insecure, and stays unsigned.
    None,
}

/// Times are in seconds, and a lifetime of zero never ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyPolicy {
    pub name: String,
    pub scheme: Scheme,
    pub algorithm: Algorithm,
    pub zsk_lifetime: u32,
    /// Also a CSK's.
    pub ksk_lifetime: u32,
    pub has_offline_ksk: bool,
}

/// All settings that bear on a key's steps. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rules {
    /// Without one, the times in the key files say what is wanted.
    pub policy: Option<KeyPolicy>,
    pub dnskey_ttl: u32,
    pub propagation_delay: u32,
    /// The least that is waited for a DS to leave caches.
    pub parent_ds_ttl: Option<u32>,
    pub has_parent: bool,
}

impl Scheme {
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Csk => &[Role::Csk],
            Self::Split => &[Role::Ksk, Role::Zsk],
            Self::None => &[],
        }
    }
}

impl KeyPolicy {
    pub(crate) fn lifetime(&self, role: Role) -> u32 {
        if role == Role::Zsk { self.zsk_lifetime } else { self.ksk_lifetime }
    }
}

impl Rules {
    /// Refuses a lifetime that ends before the key's own rollover can (RFC 7583 §3).
    pub fn check(&self) -> Result<(), String> {
        let Some(policy) = &self.policy else { return Ok(()) };
        let (ttl, delay) =
            (("dnskey-ttl", self.dnskey_ttl), ("propagation-delay", self.propagation_delay));
        for &role in policy.scheme.roles() {
            let (key, mut waits) = match role {
                Role::Zsk => ("zsk-lifetime", vec![ttl, delay, delay]),
                _ => ("ksk-lifetime", vec![ttl, delay, ttl, delay, delay]),
            };
            let ds_ttl = self.parent_ds_ttl.filter(|_| role != Role::Zsk);
            waits.extend(ds_ttl.map(|ttl| ("parent-ds-ttl", ttl)));
            let least: u64 = waits.iter().map(|&(_, seconds)| u64::from(seconds)).sum();
            let lifetime = policy.lifetime(role);
            if lifetime != 0 && u64::from(lifetime) < least {
                let terms = waits.iter().map(|&(name, time)| format!("{name} {}", duration(time)));
                return Err(format!(
                    "{key} is {}, but a rollover waits for at least {} = {}; raise it, or set it \
                     to 0 for never",
                    duration(lifetime),
                    Vec::from_iter(terms).join(" + "),
                    duration(least),
                ));
            }
        }
        Ok(())
    }

    pub fn has_offline_ksk(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.has_offline_ksk)
    }

    /// Whether the policy asks for an unsigned zone.
    pub fn is_insecure(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.scheme == Scheme::None)
    }
}

pub(crate) fn duration(seconds: impl Into<u64>) -> FormattedDuration {
    format_duration(Duration::from_secs(seconds.into()))
}
