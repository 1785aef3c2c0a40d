//! How a zone is signed.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use wire::nsec3::{self, Params};
use wire::{Name, Rtype};
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zone::{Finding, Place, Span, ZoneRead};

use super::apex::KEY_TYPES;
use crate::Time;
use crate::walk::{data_sets, walk};

const HOUR: u32 = 3600;
const DAY: u32 = 24 * HOUR;
/// Covers validators whose clocks are slow, or set to the wrong time zone by an hour.
pub const INCEPTION_OFFSET: u32 = HOUR;
/// Signature times are compared within half of their 136-year circle.
const MAX_LIFETIME: u32 = 20 * 365 * DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Denial {
    #[default]
    Nsec,
    Nsec3,
    Nsec3OptOut,
    /// No chain: denials are signed as they are asked for (RFC 9824).
    Compact,
}

impl std::fmt::Display for Denial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Nsec => "NSEC",
            Self::Nsec3 => "NSEC3",
            Self::Nsec3OptOut => "NSEC3 with opt-out",
            Self::Compact => "compact denial",
        })
    }
}

/// Times are in seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub denial: Denial,
    pub salt: Vec<u8>,
    pub iterations: u16,
    pub lifetime: u32,
    /// A signature is replaced once it has less than this left.
    pub refresh: u32,
    pub dnskey_ttl: u32,
    pub cds: bool,
}

/// With no salt and no further iterations, as RFC 9276 §3.1 asks.
impl Default for Policy {
    fn default() -> Self {
        Self {
            denial: Denial::Nsec,
            salt: Vec::new(),
            iterations: 0,
            lifetime: 14 * DAY,
            refresh: 7 * DAY,
            dnskey_ttl: HOUR,
            cds: true,
        }
    }
}

impl Policy {
    pub fn check(&self) -> Result<(), String> {
        Err(match self {
            _ if self.salt.len() > 255 => "a salt may have at most 255 bytes".into(),
            _ if self.iterations > nsec3::MAX_ITERATIONS => {
                format!("at most {} iterations are allowed; 0 is best", nsec3::MAX_ITERATIONS)
            }
            _ if self.lifetime > MAX_LIFETIME => {
                "signature-lifetime may be at most 20 years".into()
            }
            _ if self.refresh == 0 || self.refresh >= self.lifetime => {
                "signature-refresh must be above zero, and less than signature-lifetime".into()
            }
            _ => return Ok(()),
        })
    }

    /// Warns if a set of `zone` could be cached for longer than its signature has left.
    pub fn check_ttls(&self, zone: &dyn ZoneRead) -> Option<Finding> {
        let (apex, mut longest, mut holder) = (zone.apex(), self.dnskey_ttl, None);
        let Ok(()) = walk(zone, &Span { start: apex.into(), end: None }, |node, kind| {
            for set in data_sets(node).filter(|set| kind.signs(set.rtype())) {
                let is_keys = node.owner == apex && KEY_TYPES.contains(&set.rtype());
                if set.ttl > longest && !is_keys {
                    (longest, holder) =
                        (set.ttl, Some(format!("`{}` {}", node.owner, set.rtype())));
                }
            }
            Ok::<_, Infallible>(())
        });
        let limits = [("signature-lifetime", self.lifetime), ("signature-refresh", self.refresh)];
        let (key, limit) = limits.into_iter().find(|&(_, limit)| longest > limit)?;
        let holder = holder.unwrap_or_else(|| format!("`{apex}` DNSKEY"));
        let message = format!("{holder} has a TTL of {longest} s, above the {key} of {limit} s");
        let advice = "its signature can expire in a cache; lower the TTL, or raise signature-refresh above it";
        Some(Finding::warning(Place::NOWHERE, message, advice))
    }

    /// RFC 9276 §3.1.
    pub fn check_iterations(&self) -> Option<Finding> {
        let message =
            format!("NSEC3 iterations above 0, here {}, do more harm than good", self.iterations);
        let advice = "they slow servers and resolvers, which may then fail the zone (RFC 9276 §3); set iterations = 0";
        (self.iterations > 0).then(|| Finding::warning(Place::NOWHERE, message, advice))
    }

    pub(super) fn nsec3(&self) -> Option<Params<'_>> {
        let params =
            Params { algorithm: nsec3::SHA1, iterations: self.iterations, salt: &self.salt };
        matches!(self.denial, Denial::Nsec3 | Denial::Nsec3OptOut).then_some(params)
    }

    pub(super) fn nsec3_flags(&self) -> u8 {
        if self.denial == Denial::Nsec3OptOut { nsec3::OPT_OUT } else { 0 }
    }

    /// The inception and expiration of a signature made `now`. The jitter is a hash of the set's
    /// name, its type and the time, so signing is repeatable whichever thread takes the set.
    pub(super) fn validity(&self, owner: &Name, rtype: Rtype, now: Time) -> (Time, Time) {
        let seed = now.0.cast_unsigned() << 16 | u64::from(rtype.0);
        let jitter = xxh3_64_with_seed(owner.as_bytes(), seed) as u32 % (self.jitter() + 1);
        (now - INCEPTION_OFFSET, now + (self.lifetime - jitter))
    }

    /// The most by which a signature's life is cut short, so that not all expire together.
    pub(super) fn jitter(&self) -> u32 {
        (self.lifetime - self.refresh) / 8
    }
}
