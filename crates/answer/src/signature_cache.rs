//! One worker's signatures made at query time.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use wire::{Name, Rrsig, Serial};
use zone::{NodeBuf, Rrset, SetKey};

use crate::OnlineSigner;
use crate::zone_reply::ReplyError;

/// With P-256 keys, about 2 MB when full. A new signature evicts the one in its slot.
const SLOTS: usize = 4096;
/// Larger sets are signed each time, which bounds the cache at 20 MB.
const MAX_CACHED_SET_LEN: usize = 4096;
/// A signature is reused for a tenth of its life, and at most so many seconds.
const MAX_REUSE: u32 = 3600;

/// The online signing that one reply needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OnlineSigning {
    pub cache_hits: u8,
    /// Sets that were signed.
    pub cache_misses: u8,
    /// The reply was truncated because it needs a signature and [`Client::may_sign`] was not set.
    ///
    /// [`Client::may_sign`]: crate::Client::may_sign
    pub is_wanted: bool,
}

/// Takes no memory until the first signature.
#[derive(Default)]
pub(crate) struct SignatureCache {
    /// The one past the last is for sets too large to keep.
    slots: Vec<Option<Box<Signed>>>,
    hasher: RandomState,
}

struct Signed {
    /// Keeps the signer's address from being used for another.
    signer: Weak<dyn OnlineSigner>,
    /// The set, and then its signatures.
    node: NodeBuf,
    made: u32,
    reusable_for: u32,
}

/// The means to sign one reply.
pub(crate) struct Online<'a> {
    pub(crate) signer: &'a Arc<dyn OnlineSigner>,
    pub(crate) cache: &'a mut SignatureCache,
    pub(crate) used: &'a mut OnlineSigning,
    pub(crate) now: u32,
    pub(crate) may_sign: bool,
    pub(crate) client_knows_nxname: bool,
}

impl Online<'_> {
    pub(crate) fn signatures(
        &mut self,
        owner: &Name,
        set: Rrset<'_>,
    ) -> Result<Rrset<'_>, ReplyError> {
        let SignatureCache { slots, hasher } = &mut *self.cache;
        slots.resize_with(SLOTS + 1, || None);
        let hashed = hasher.hash_one((owner, set.key)) as usize % SLOTS;
        let slot = &mut slots[if set.body.len() > MAX_CACHED_SET_LEN { SLOTS } else { hashed }];
        let is_hit = slot.as_deref().is_some_and(|signed| {
            let node = signed.node.view();
            std::ptr::addr_eq(signed.signer.as_ptr(), Arc::as_ptr(self.signer))
                && self.now.wrapping_sub(signed.made) < signed.reusable_for
                && node.owner == owner
                && node.rrsets().next() == Some(set)
        });
        if is_hit {
            self.used.cache_hits += 1;
        } else if self.may_sign {
            self.used.cache_misses += 1;
            *slot = Some(Box::new(sign(self.signer, owner, set, self.now)));
        } else {
            self.used.is_wanted = true;
            return Err(ReplyError::Unsigned);
        }
        slot.as_ref()
            .and_then(|signed| signed.node.view().signatures(set.rtype()))
            .ok_or(ReplyError::Broken)
    }
}

fn sign(signer: &Arc<dyn OnlineSigner>, owner: &Name, set: Rrset<'_>, now: u32) -> Signed {
    let mut node = NodeBuf::new(owner);
    node.push_set(set);
    let mut reusable_for = None;
    signer.sign(owner, set, now, &mut |rdata| {
        node.push(SetKey::signatures(set.rtype()), set.ttl, &[rdata]);
        let expiration =
            Rrsig::parse(rdata).map(|rrsig| rrsig.expiration).filter(|&end| end > Serial(now));
        let life = expiration.map_or(0, |expiration| expiration.0.wrapping_sub(now));
        reusable_for = Some(reusable_for.unwrap_or(MAX_REUSE).min(life / 10));
    });
    Signed {
        signer: Arc::downgrade(signer),
        node,
        made: now,
        reusable_for: reusable_for.unwrap_or(0),
    }
}
