//! Where the imported keys and the signed zone do not fit, or leave something unknown.

use diagnostic::Diagnostic;
use dnssec::{Key, PreviousSigner, Time};
use load::SignedZone;

use super::is_published;

/// The keys and the signed zone may be of different moments.
pub(super) fn compare_keys(
    keys: &[Key],
    served: &SignedZone,
    place: &str,
    now: Time,
) -> Vec<Diagnostic> {
    let dnskeys = served.dnskeys();
    let unknown = dnskeys.iter().filter(|dnskey| keys.iter().all(|key| key.dnskey != **dnskey));
    let unknown =
        unknown.map(|key| format!("{place} has key {}, which is not imported", key.tag()));
    let unserved =
        keys.iter().filter(|it| is_published(it, keys, now) && !dnskeys.contains(&it.dnskey));
    let unserved = unserved.map(|key| format!("{place} lacks key {}", key.dnskey.tag()));
    let advice = "if it is out of date, so is its serial: have the signer write the zone, or use \
                  --server, and import again";
    unknown.chain(unserved).map(|what| Diagnostic::warning(what, advice)).collect()
}

pub(super) fn missing_facts(
    previous: &PreviousSigner,
    is_denial_known: bool,
) -> Option<Diagnostic> {
    let (what, advice) = match (previous.serial, is_denial_known) {
        (Some(_), true) => return None,
        (Some(_), false) => (
            "the signed zone was not found, so its denial and its TTLs are not known",
            "import again with --signed FILE or --server ADDRESS, or set `denial` and `dnskey-ttl`",
        ),
        (None, _) => (
            "the signed zone was not found, so its serial is not known, and secondaries may not follow",
            "import again with --signed FILE, --server ADDRESS or --serial N",
        ),
    };
    Some(Diagnostic::warning(what, advice))
}
