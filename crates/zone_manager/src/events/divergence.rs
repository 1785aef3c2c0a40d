//! Whether a watched server shows that another signer, or we before a restore, got further.

use std::net::SocketAddr;

use dnssec::{Dnskey, KeyHistory, Survey};
use snapshot::ZoneVersion;
use wire::Record;
use zone::{Zone, ZoneRead};

use crate::registry::keys::Divergence;

/// `answers` has each server's SOA and DNSKEY sets, with their signatures.
pub(super) fn find_divergence(
    ours: &ZoneVersion,
    history: &KeyHistory,
    answers: impl Iterator<Item = (SocketAddr, Vec<Record>)>,
) -> Option<Divergence> {
    let found = answers.filter_map(|(address, records)| compare(ours, history, address, &records));
    found.reduce(|a, b| {
        let has_other_keys = a.has_other_keys || b.has_other_keys;
        Divergence { has_other_keys, ..if b.serial > a.serial { b } else { a } }
    })
}

fn compare(
    ours: &ZoneVersion,
    history: &KeyHistory,
    address: SocketAddr,
    records: &[Record],
) -> Option<Divergence> {
    let apex = ours.apex();
    let theirs = Zone::from_records(apex, records.iter().map(Record::view));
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
    let reason = format!(
        "{address} serves serial {serial}{keys}, and this server has serial {own_serial}, so it \
         may be a backup or a standby that is behind; make sure that no other signer runs, bring \
         the key files and the zone's data up to date, and run `zonecast ctl approve {apex}`"
    );
    Some(Divergence { reason, has_other_keys: !keys.is_empty(), serial, survey, dnskeys })
}
