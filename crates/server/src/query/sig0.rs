//! Verifies an update's SIG(0) by a KEY record that the client's view has (RFC 2931).

use answer::ServedZones;
use dnssec::Dnskey;
use wire::{Rtype, Serial, Sig0};
use zone::ZoneRead;
use zone::check::is_below_cut;

/// Keys with one tag may each cost a verification.
const MAX_CANDIDATES: usize = 2;
/// Whoever overhears an update can repeat it for as long. Clients give it ten minutes.
const MAX_VALIDITY: u32 = 3600;
/// The flag that forbids a key's use for authentication (RFC 2535 §3.1.2).
const NO_AUTHENTICATION: u16 = 0x8000;

pub(super) fn verify(
    sig0: &Sig0<'_>,
    zones: &ServedZones,
    now: Serial,
) -> Result<(), &'static str> {
    let fields = &sig0.fields;
    if !(fields.inception <= now && now <= fields.expiration) {
        return Err("its SIG(0) is not valid at this time; the clocks may differ");
    }
    if fields.expiration.0.wrapping_sub(fields.inception.0) > MAX_VALIDITY {
        return Err("its SIG(0) is valid for over an hour");
    }
    let zone = zones.closest(&fields.signer.to_lowercase()).and_then(|it| it.0.version());
    let node =
        zone.filter(|&it| !is_below_cut(it, fields.signer)).and_then(|it| it.node(fields.signer));
    let rdatas =
        node.iter().filter_map(|it| it.view().rrset(Rtype::KEY)).flat_map(|set| set.rdatas());
    let is_candidate =
        |key: &Dnskey| key.is_named_by(fields) && key.flags() & NO_AUTHENTICATION == 0;
    let keys =
        Vec::from_iter(rdatas.filter_map(Dnskey::parse).filter(is_candidate).take(MAX_CANDIDATES));
    match keys.iter().any(|key| key.verifies(&sig0.signed_data(), fields.signature)) {
        true => Ok(()),
        false if keys.is_empty() => Err("no zone here has the KEY record of its SIG(0)"),
        false => Err("its SIG(0) is wrong"),
    }
}
