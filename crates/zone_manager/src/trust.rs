//! Whether a zone validates, as far as a parent that we serve too decides that (RFC 4035 §5.2).

use answer::ServedZones;
use dnssec::Dnskey;
use snapshot::ZoneVersion;
use wire::{NameBuf, Rtype};
use zone::ZoneRead;
use zone::check::is_below_cut;

/// The names are the parent's.
#[derive(PartialEq)]
pub(crate) enum Trust {
    /// Its parent is another server's.
    Unknown,
    Secure,
    Insecure,
    WrongDs(NameBuf),
    /// A signed parent proves that there is no such zone.
    Undelegated(NameBuf),
}

pub(crate) fn trust_in(zones: &ServedZones, child: &ZoneVersion) -> Trust {
    let apex = child.apex();
    let parent = apex.parent().and_then(|name| zones.closest(&name.to_lowercase())?.0.version());
    let Some(parent) = parent.filter(|it| !is_below_cut(*it, apex)) else { return Trust::Unknown };
    let Some(cut) = parent.node(apex).filter(|node| node.view().has(Rtype::NS)) else {
        return if parent.is_signed() {
            Trust::Undelegated(parent.apex().into())
        } else {
            Trust::Insecure
        };
    };
    let Some((ds, own)) = cut.view().rrset(Rtype::DS).zip(child.node(apex)) else {
        return Trust::Insecure;
    };
    let keys = own.view().signatures(Rtype::DNSKEY).map(|_| Dnskey::all_at(own.view()));
    match Dnskey::none_matches(&keys.unwrap_or_default(), apex, ds) {
        true => Trust::WrongDs(parent.apex().into()),
        false if parent.is_signed() => Trust::Secure,
        false => Trust::Insecure,
    }
}
