//! A source whose DNSKEY set was signed by a KSK that is kept elsewhere.

use wire::{RecordRef, Rrsig, Rtype};

use crate::{Dnskey, Error, Key, Role};

/// Refuses the apex `records` of a source if we would drop its KSK's signature, and have no KSK to
/// put one in its place. One of several signers has a KSK of its own (RFC 8901 §2.1.2).
pub fn check_source_signers<'a>(
    records: impl Iterator<Item = RecordRef<'a>>,
    keys: &[Key],
) -> Result<(), Error> {
    if keys.iter().any(|key| key.role != Role::Zsk && key.problem().is_none()) {
        return Ok(());
    }
    let (signatures, others): (Vec<_>, Vec<_>) = records.partition(|it| it.rtype == Rtype::RRSIG);
    let dnskeys = others.iter().filter(|it| it.rtype == Rtype::DNSKEY);
    let dnskeys = dnskeys.filter_map(|it| Dnskey::parse(it.rdata));
    let mut zsks = Vec::from_iter(dnskeys.chain(keys.iter().map(|key| key.dnskey.clone())));
    zsks.retain(|key| !key.is_entry_point());
    let mut rrsigs = signatures.iter().filter_map(|it| Rrsig::parse(it.rdata));
    let is_of_ksk = |rrsig: &Rrsig<'_>| {
        rrsig.covered == Rtype::DNSKEY && !zsks.iter().any(|key| key.is_named_by(rrsig))
    };
    rrsigs.find(is_of_ksk).map_or(Ok(()), |rrsig| {
        let file = keys.iter().find(|key| key.dnskey.is_named_by(&rrsig));
        let cause = file.and_then(Key::problem).map(|it| format!(" ({it})")).unwrap_or_default();
        Err(Error::Policy(format!(
            "the source's DNSKEY set is signed by KSK {}, whose secret is not here{cause}, and \
             without that signature the zone is bogus; copy the KSK's files to the key folder, or \
             keep it offline with offline-ksk = true in a policy, and `zonecast key ksr`",
            rrsig.key_tag
        )))
    })
}
