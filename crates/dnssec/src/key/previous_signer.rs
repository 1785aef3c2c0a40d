//! What the signer before us has served, and our first version must go on from.

use std::fmt;

use data_encoding::HEXUPPER_PERMISSIVE;
use serde::{Deserialize, Serialize};
use wire::Serial;
use wire::nsec3::{self, Params};
use zone::ZoneRead;

use super::files::after_name;
use crate::walk::hashed_owner;
use crate::{Denial, Policy, Time};

/// Signers renew signatures, and so raise the serial, at least this often by default.
const RECENT_SECONDS: u32 = 14 * 86_400;

/// A TTL that is not known is zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreviousSigner {
    /// When the rest was true.
    pub seen: Time,
    pub serial: Option<Serial>,
    pub nsec3: Option<Nsec3Chain>,
    pub dnskey_ttl: u32,
    pub longest_ttl: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nsec3Chain {
    pub opts_out: bool,
    pub iterations: u16,
    pub salt: Vec<u8>,
}

impl PreviousSigner {
    pub fn unknown(seen: Time) -> Self {
        Self { seen, serial: None, nsec3: None, dnskey_ttl: 0, longest_ttl: 0 }
    }

    /// The later version of two, with the longer TTLs.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        let dnskey_ttl = self.dnskey_ttl.max(other.dnskey_ttl);
        let longest_ttl = self.longest_ttl.max(other.longest_ttl);
        let later = if other.serial > self.serial { other } else { self };
        Self { dnskey_ttl, longest_ttl, ..later }
    }

    /// Whether it is unlikely that any signer has gone on from here unseen.
    pub fn is_recent(&self, now: Time) -> bool {
        now < self.seen + RECENT_SECONDS
    }

    pub(super) fn read(text: &str) -> Result<Self, String> {
        fn field<T>(
            text: &str,
            name: &str,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, String> {
            let value = text.lines().find_map(|line| after_name(line, name));
            let bad = || format!("`{name}` is malformed; run `zonecast key import` again");
            value.map(|value| parse(value.trim()).ok_or_else(bad)).transpose()
        }
        let number = |name| field(text, name, |value| value.parse::<u32>().ok());
        let seen = field(text, "Seen", Time::from_digits)?;
        Ok(Self {
            seen: seen.ok_or("it has no `Seen` field; run `zonecast key import` again")?,
            serial: number("Serial")?.map(Serial),
            nsec3: field(text, "NSEC3", Nsec3Chain::read)?,
            dnskey_ttl: number("DNSKEYTTL")?.unwrap_or(0),
            longest_ttl: number("LongestTTL")?.unwrap_or(0),
        })
    }

    pub(super) fn write(&self) -> String {
        let Self { seen, serial, nsec3, dnskey_ttl, longest_ttl } = self;
        let serial = serial.map(|serial| format!("Serial: {serial}\n")).unwrap_or_default();
        let nsec3 = nsec3.as_ref().map(|chain| {
            let (flags, iterations) = (u8::from(chain.opts_out), chain.iterations);
            format!("NSEC3: {} {flags} {iterations} {}\n", nsec3::SHA1, chain.salt_text())
        });
        format!(
            "; What the zone's previous signer served. Written by `zonecast key import`.\n\
             Seen: {seen}\n{serial}{}DNSKEYTTL: {dnskey_ttl}\nLongestTTL: {longest_ttl}\n",
            nsec3.unwrap_or_default()
        )
    }
}

impl Nsec3Chain {
    pub fn new(params: Params<'_>, opts_out: bool) -> Self {
        Self { opts_out, iterations: params.iterations, salt: params.salt.into() }
    }

    pub fn of_zone(zone: &dyn ZoneRead) -> Option<Self> {
        let apex = zone.node(zone.apex())?;
        let params = zone::active_nsec3_params(apex.view())?;
        let opts_out = |node: zone::Node<'_>| {
            zone::chain_link(node, zone.apex(), params)
                .is_some_and(|(_, link)| link.flags & nsec3::OPT_OUT != 0)
        };
        let first = zone.node(&hashed_owner(params.hash(zone.apex()), zone.apex()));
        let mut has_opt_out = first.is_some_and(|node| opts_out(node.view()));
        // A signer may set the flag only on the links that pass over a delegation (RFC 5155 §6).
        let mut nodes = zone.nodes();
        while !has_opt_out && let Some(node) = nodes.next() {
            has_opt_out = opts_out(node);
        }
        Some(Self::new(params, has_opt_out))
    }

    pub fn denial(&self) -> Denial {
        if self.opts_out { Denial::Nsec3OptOut } else { Denial::Nsec3 }
    }

    pub fn applied_to(&self, policy: Policy) -> Policy {
        let (denial, salt, iterations) = (self.denial(), self.salt.clone(), self.iterations);
        Policy { denial, salt, iterations, ..policy }
    }

    /// As in a zone file (RFC 5155 §3.3).
    pub fn salt_text(&self) -> String {
        if self.salt.is_empty() { "-".into() } else { HEXUPPER_PERMISSIVE.encode(&self.salt) }
    }

    /// Reads the first four fields of an NSEC3 record.
    pub fn read(text: &str) -> Option<Self> {
        let ["1", flags @ ("0" | "1"), iterations, salt] =
            Vec::from_iter(text.split_whitespace())[..]
        else {
            return None;
        };
        let salt = HEXUPPER_PERMISSIVE.decode(salt.trim_matches('-').as_bytes()).ok()?;
        let iterations = iterations.parse().ok().filter(|&it| it <= nsec3::MAX_ITERATIONS)?;
        (salt.len() <= 255).then_some(Self { opts_out: flags == "1", iterations, salt })
    }
}

impl fmt::Display for Nsec3Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, salt {}, {} iterations", self.denial(), self.salt_text(), self.iterations)
    }
}
