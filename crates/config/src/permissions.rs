//! Who may NOTIFY or UPDATE a zone. `key` names the request's TSIG key, once it is verified.

use std::net::IpAddr;

use wire::Name;

use crate::UpdateClient;
use crate::{Peer, UpdateRule, ZoneSettings};

impl Peer {
    /// Whether a request comes from this peer.
    pub fn is(&self, address: IpAddr, key: Option<&Name>) -> bool {
        self.address.ip().to_canonical() == address.to_canonical()
            && self.key.as_deref().is_none_or(|name| Some(name) == key)
    }
}

impl ZoneSettings {
    /// A secondary zone takes a NOTIFY from its primaries (RFC 1996 §3.10), unless `allow-notify`
    /// denies them, and from all that `allow-notify` lists.
    pub fn allows_notify(&self, address: IpAddr, key: Option<&Name>) -> bool {
        self.is_secondary()
            && (self.allow_notify.verdict(address, key))
                .unwrap_or_else(|| self.primaries.iter().any(|primary| primary.is(address, key)))
    }

    /// Whether the client may send an UPDATE at all. Each record is checked against the rules later.
    pub fn allows_update(&self, client: UpdateClient<'_>) -> bool {
        !self.is_secondary() && self.lists_updater(client)
    }

    /// Whether `allow-update` grants the client anything, whatever the zone's role.
    pub fn lists_updater(&self, client: UpdateClient<'_>) -> bool {
        let rules = || self.allow_update.iter().filter(|rule| rule.matches_client(client));
        let denies_all = |rule: &UpdateRule| rule.deny && rule.matches_every_record();
        rules().any(|rule| !rule.deny) && !rules().any(denies_all)
    }
}
