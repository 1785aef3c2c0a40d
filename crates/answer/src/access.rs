//! Who may do something, by address and TSIG key.

use std::net::IpAddr;

use ipnet::IpNet;
use wire::{Name, NameBuf};

/// Any entry suffices, and one that denies wins. An empty list allows nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessList(pub Vec<AccessRule>);

/// Matches a client if all its fields do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessRule {
    pub from: Option<IpNet>,
    pub key: Option<NameBuf>,
    /// Matches only a request without a TSIG.
    pub unsigned: bool,
    pub deny: bool,
}

impl AccessList {
    pub fn allows(&self, address: IpAddr, key: Option<&Name>) -> bool {
        self.verdict(address, key) == Some(true)
    }

    /// Whether the client is allowed, if any entry matches it.
    pub fn verdict(&self, address: IpAddr, key: Option<&Name>) -> Option<bool> {
        (self.0.iter())
            .filter(|rule| rule.from.is_none_or(|net| net.contains(&address)))
            .filter(move |rule| !rule.unsigned || key.is_none())
            .filter(|rule| rule.key.as_deref().is_none_or(|wanted| Some(wanted) == key))
            .map(|rule| !rule.deny)
            .min()
    }
}
