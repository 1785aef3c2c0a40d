//! Response rate limiting: responses by class and prefix, counted over all workers without a lock.

mod table;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hasher, RandomState};
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;
use ipnet::IpNet;
use wire::{Header, Name, Query, Rcode, Rtype, edns};

use self::table::{Charge, Table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub rate: u32,
    pub slip: u32,
    pub exempt: crate::PrefixSet,
    pub dry_run: bool,
    pub ipv4_prefix_length: u8,
    pub ipv6_prefix_length: u8,
}

/// The class in which a response is counted. No variant holds a name that a client can vary at will.
#[derive(Clone, Copy, Debug)]
pub enum RrlClass<'a> {
    Answer(&'a Name, Rtype),
    /// Answers that the wildcard, CNAME or DNAME at this name gives for many questions.
    Derived(&'a Name),
    /// NXDOMAIN and NODATA from this zone.
    Denial(&'a Name),
    Referral(&'a Name),
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Send,
    /// Over the rate. `began` is set for the response with which the limiting starts.
    Limit {
        slips: bool,
        began: Option<Stream>,
    },
}

/// The responses of one class to one prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(u64);

/// Times are measured from any fixed moment, the same for all callers.
pub struct Limiter {
    limits: Limits,
    /// Not cryptographic, but its seeds are secret and no hash is ever shown. Whoever can forge
    /// a client's address shares that client's entry under any hash.
    hasher: SeedableRandomState,
    /// The bits of an IPv4 and an IPv6 address that its prefix has.
    masks: (u32, u128),
    table: Table,
}

/// One worker's choice of the limited responses that slip, which no onlooker can predict.
#[derive(Default)]
pub struct SlipRandom {
    key: RandomState,
    draws: u64,
}

impl Limiter {
    pub fn new(limits: Limits) -> Self {
        // The crate's own seeds come from addresses and the time, and ours from the system.
        static SHARED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(random()));
        let masks = (
            !u32::MAX.unbounded_shr(limits.ipv4_prefix_length.into()),
            !u128::MAX.unbounded_shr(limits.ipv6_prefix_length.into()),
        );
        let hasher = SeedableRandomState::with_seed(random(), &SHARED);
        Self { table: Table::new(limits.rate), hasher, masks, limits }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Counts a response.
    pub fn judge(
        &self,
        client: IpAddr,
        like: RrlClass,
        now: Duration,
        slip_random: &mut SlipRandom,
    ) -> Verdict {
        self.announce(client, like)
            .map_or(Verdict::Send, |stream| self.charge(stream, now, slip_random))
    }

    /// The first half of [`Self::judge`]: the response's stream, unless the client is exempt.
    /// Its count is on the way from memory by the time that a batch comes to [`Self::charge`].
    #[inline]
    pub fn announce(&self, client: IpAddr, like: RrlClass) -> Option<Stream> {
        let is_exempt = self.limits.exempt.contains(client);
        (!is_exempt)
            .then(|| self.stream(client, like))
            .inspect(|stream| self.table.prefetch(stream.0))
    }

    #[inline]
    pub fn charge(&self, stream: Stream, now: Duration, slip_random: &mut SlipRandom) -> Verdict {
        match self.table.charge(stream.0, now) {
            Charge::Allowed => Verdict::Send,
            refused => Verdict::Limit {
                slips: slip_random.one_in(self.limits.slip),
                began: (refused == Charge::FirstRefusal).then_some(stream),
            },
        }
    }

    pub fn is_limiting(&self, stream: Stream, now: Duration) -> bool {
        self.table.is_limiting(stream.0, now)
    }

    /// Call this at least once an hour, or an old count may wrap round and look current.
    pub fn sweep(&self, now: Duration) {
        self.table.sweep(now);
    }

    pub fn prefix(&self, client: IpAddr) -> IpNet {
        let Limits { ipv4_prefix_length, ipv6_prefix_length, .. } = self.limits;
        let length = if client.is_ipv4() { ipv4_prefix_length } else { ipv6_prefix_length };
        IpNet::new(client, length).unwrap_or(client.into()).trunc()
    }

    #[inline]
    fn stream(&self, client: IpAddr, like: RrlClass) -> Stream {
        let (kind, name, rtype) = match like {
            RrlClass::Answer(name, rtype) => (0, name, rtype.0),
            RrlClass::Derived(name) => (1, name, 0),
            RrlClass::Denial(name) => (2, name, 0),
            RrlClass::Referral(name) => (3, name, 0),
            RrlClass::Error => (4, Name::ROOT, 0),
        };
        let head = kind << 16 | u32::from(rtype);
        let mut hasher = self.hasher.build_hasher();
        match client {
            IpAddr::V4(client) => {
                hasher
                    .write_u64(u64::from(client.to_bits() & self.masks.0) << 32 | u64::from(head));
            }
            IpAddr::V6(client) => {
                hasher.write_u32(1 << 31 | head);
                hasher.write_u128(client.to_bits() & self.masks.1);
            }
        }
        name.with_lowercase(|name| {
            hasher.write_u8(name.as_bytes().len() as u8);
            hasher.write(name.as_bytes());
        });
        Stream(hasher.finish())
    }
}

impl SlipRandom {
    fn one_in(&mut self, sides: u32) -> bool {
        self.draws += 1;
        self.key.hash_one(self.draws).checked_rem(sides.into()) == Some(0)
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Cuts the reply in `out` down to its header with TC, the question and a bare OPT, each only if
/// the query has it. Gives the new length, which is thus never more than the query's.
pub fn slip(query: &Query, rcode: Rcode, edns_size: u16, out: &mut [u8]) -> usize {
    let flags = Header::parse(out).map_or(0, |reply| reply.flags) | Header::TC;
    let counts = [query.question.is_some().into(), 0, 0, query.edns.is_some().into()];
    let mut len = Header::LEN + query.question.map_or(0, |question| question.wire_len());
    out[..len].copy_from_slice(&query.message[..len]);
    out[..Header::LEN].copy_from_slice(&Header { id: query.header.id, flags, counts }.to_bytes());
    if let Some(edns) = query.edns {
        let fields = [Rtype::OPT.0, edns_size, rcode.0 >> 4 << 8, edns.flags & edns::Edns::DO, 0];
        out[len] = 0;
        out[len + 1..][..edns::OPT_LEN - 1]
            .copy_from_slice(fields.map(u16::to_be_bytes).as_flattened());
        len += edns::OPT_LEN;
    }
    len
}
