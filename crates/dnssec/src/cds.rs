//! What a child asks of its parent by CDS and CDNSKEY, if the parent may believe it (RFC 7344, RFC 8078).

use std::collections::BTreeSet;

use wire::{Rrsig, Rtype};
use zone::Node;

use crate::sign::is_removal;
use crate::verify::MAX_SIGNATURES_PER_SET;
use crate::{Dnskey, KeyId, Time};

/// Bounds the work that one child can cause.
const MAX_KEYS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct DsRequest {
    /// The data of the DS records. Without any, the delegation is to be insecure.
    pub ds: BTreeSet<Vec<u8>>,
    /// That of its newest signature, by which an old request is known (RFC 7344 §6.2).
    pub inception: Time,
}

impl DsRequest {
    /// `apex` is the child's, as one server gives it, and `current` the DS data that the parent has.
    pub fn read(
        apex: Node<'_>,
        current: &[&[u8]],
        now: Time,
    ) -> Result<Option<Self>, &'static str> {
        let sets =
            Vec::from_iter([Rtype::CDS, Rtype::CDNSKEY].into_iter().flat_map(|it| apex.rrset(it)));
        let Some(first) = sets.first() else { return Ok(None) };
        let keys = Dnskey::all_at(apex);
        if keys.len() > MAX_KEYS || sets.iter().any(|set| set.rdatas().count() > MAX_KEYS) {
            return Err("it has too many keys");
        }
        let named_by = |ds: &[&[u8]]| {
            let is_named = |key: &&Dnskey| {
                !key.is_revoked() && ds.iter().any(|it| key.matches_ds(apex.owner, it))
            };
            Vec::from_iter(keys.iter().filter(is_named))
        };
        let trusted = named_by(current);
        signed_at(apex, Rtype::DNSKEY, &trusted, now)
            .ok_or("its DNSKEY set does not validate under the present DS")?;
        let times = sets.iter().map(|set| signed_at(apex, set.rtype(), &trusted, now));
        let inception = times.min().flatten().ok_or(
            "the request is not signed by a key that the present DS names (RFC 7344 §4.1)",
        )?;

        let records = || sets.iter().flat_map(|set| set.records(apex.owner));
        if records().any(|it| is_removal(&it)) {
            let is_alone = records().all(|it| is_removal(&it)) && records().count() == sets.len();
            let request = is_alone.then(|| Some(Self { ds: BTreeSet::new(), inception }));
            return request.ok_or("a request to remove the DS must stand alone (RFC 8078 §4)");
        }
        let wanted = apex
            .rrset(Rtype::CDNSKEY)
            .map(|set| Vec::from_iter(set.rdatas().filter_map(Dnskey::parse)));
        let ds = match first.rtype() {
            Rtype::CDS => BTreeSet::from_iter(first.rdatas().map(<[u8]>::to_vec)),
            _ => wanted.iter().flatten().map(|key| key.ds(apex.owner)).collect(),
        };
        let ids = BTreeSet::from_iter(ds.iter().map(|it| KeyId::of_ds(it)));
        let agrees = |wanted: &Vec<Dnskey>| {
            wanted.iter().all(|key| ds.iter().any(|it| key.matches_ds(apex.owner, it)))
                && ids == wanted.iter().map(|key| Some(key.id())).collect()
        };
        if ds.is_empty() || ids.contains(&None) || !wanted.as_ref().is_none_or(agrees) {
            return Err("its CDS and CDNSKEY sets name different keys (RFC 7344 §4)");
        }
        let named = named_by(&Vec::from_iter(ds.iter().map(Vec::as_slice)));
        let validates = |id: &KeyId| {
            let keys = named.iter().filter(|key| key.id().algorithm == id.algorithm);
            signed_at(apex, Rtype::DNSKEY, &Vec::from_iter(keys.copied()), now).is_some()
        };
        match ids.iter().flatten().all(validates) {
            true => Ok(Some(Self { ds, inception })),
            false => Err("the child would not validate under the new DS (RFC 7344 §4.1)"),
        }
    }
}

/// The latest inception among the set's valid signatures by `keys`.
fn signed_at(apex: Node<'_>, rtype: Rtype, keys: &[&Dnskey], now: Time) -> Option<Time> {
    let (set, signatures) = apex.rrset(rtype).zip(apex.signatures(rtype))?;
    let is_good = |rrsig: &Rrsig<'_>| {
        rrsig.signer == apex.owner
            && (now.resolve(rrsig.inception)..=now.resolve(rrsig.expiration)).contains(&now)
            && keys.iter().any(|key| key.is_named_by(rrsig) && key.made(rrsig, apex.owner, set))
    };
    let signatures = signatures.rdatas().take(MAX_SIGNATURES_PER_SET).filter_map(Rrsig::parse);
    signatures.filter(is_good).map(|rrsig| now.resolve(rrsig.inception)).max()
}
