//! Whether a watched server shows that another signer, or we before a restore, got further.

use std::net::SocketAddr;

use dnssec::{Dnskey, KeyHistory, Survey};
use snapshot::ZoneVersion;
use wire::{Record, Rrsig, Rtype};
use zone::{Zone, ZoneRead};

use crate::events::question::Answer;
use crate::registry::keys::Divergence;

/// `answers` has each server's SOA and DNSKEY sets, with their signatures.
pub(super) fn find_divergence<'a>(
    ours: &ZoneVersion,
    history: &KeyHistory,
    answers: impl Iterator<Item = (SocketAddr, &'a [Record], Answer<'a>)>,
) -> Option<Divergence> {
    let found =
        answers.filter_map(|(address, soa, keys)| compare(ours, history, address, soa, keys));
    found.reduce(Divergence::merge)
}

impl Divergence {
    /// The one to go on from: the later, and else the one whose keys are known.
    pub(super) fn merge(self, other: Self) -> Self {
        let has_other_keys = self.has_other_keys || other.has_other_keys;
        let is_better = other.serial > self.serial
            || (other.serial == self.serial && !self.are_keys_known && other.are_keys_known);
        Self { has_other_keys, ..if is_better { other } else { self } }
    }
}

fn compare(
    ours: &ZoneVersion,
    history: &KeyHistory,
    address: SocketAddr,
    soa: &[Record],
    key_set: Answer<'_>,
) -> Option<Divergence> {
    let (apex, records) = (ours.apex(), soa.iter().chain(key_set.unwrap_or_default()));
    let theirs = Zone::from_records(apex, records.map(Record::view));
    let (serial, own_serial) = (theirs.serial()?, ours.serial()?);
    let keys_of = |zone: &dyn ZoneRead| zone.node(apex).map(|it| Dnskey::all_at(it.view()));
    let (dnskeys, own_keys, survey) = (keys_of(&theirs)?, keys_of(ours)?, Survey::of_zone(&theirs));
    let signs = |key: &Dnskey| {
        survey.key_set.signers.contains(&key.id()) || survey.soa_signers.contains(&key.id())
    };
    let is_later = serial > own_serial;
    // A server that is behind may have another signer's key, which our source has dropped since.
    let counts =
        |key: &&Dnskey| signs(key) || (serial >= own_serial && !survey.soa_signers.is_empty());
    let unknown = dnskeys
        .iter()
        .filter(counts)
        .filter(|key| !own_keys.contains(key) && (is_later || !history.has_key(apex, key)));
    let unknown = Vec::from_iter(unknown.map(|key| key.tag().to_string()));
    if !is_later && unknown.is_empty() {
        return None;
    }
    let lacks_our_keys = !dnskeys.is_empty() && own_keys.iter().any(|key| !dnskeys.contains(key));
    let keys = match (unknown.is_empty(), lacks_our_keys) {
        (false, _) => {
            format!(", with key {}, which is not published here", unknown.join(" and key "))
        }
        (true, true) => ", without some of our keys".into(),
        (true, false) => String::new(),
    };
    // Without its DNSKEY set, the signature of its SOA still tells of a key that we lack.
    let is_foreign = |tag: u16| own_keys.iter().all(|key| key.tag() != tag);
    let signatures = soa.iter().filter(|it| it.rtype == Rtype::RRSIG && key_set.is_err());
    let has_other_keys = !keys.is_empty()
        || signatures.filter_map(|it| Rrsig::parse(&it.rdata)).any(|it| is_foreign(it.key_tag));
    let keys = key_set.map_or_else(|error| format!(", but not its keys ({error})"), |_| keys);
    let reason = format!(
        "{address} serves serial {serial}{keys}, and this server has serial {own_serial}, so it \
         may be a backup or a standby that is behind; make sure that no other signer runs, bring \
         the key files and the zone's data up to date, and run `zonecast ctl approve {apex}`"
    );
    let are_keys_known = key_set.is_ok();
    Some(Divergence { address, reason, has_other_keys, are_keys_known, serial, survey, dnskeys })
}
