//! Which serial a new version is served under.

use config::SerialPolicy;
use wire::{Record, Rtype, Serial, Soa};

/// Picks a serial after `served` for a version whose own is `offered`. Serials lie on a circle
/// (RFC 1982), so a candidate counts only if it is after `served` itself.
pub(crate) fn choose(
    policy: SerialPolicy,
    served: Option<Serial>,
    offered: Serial,
    now: u64,
) -> Serial {
    let clock = (policy == SerialPolicy::Unixtime).then_some(Serial(now as u32));
    let least = served.map_or(offered, increment);
    (clock.into_iter().chain([offered]))
        .filter(|&candidate| served.is_none_or(|served| candidate > served))
        .fold(least, |best, candidate| if candidate > best { candidate } else { best })
}

/// The serial after this one, which is never zero (RFC 2136 §7.11).
pub(crate) fn increment(serial: Serial) -> Serial {
    Serial(serial.next().0.max(1))
}

pub(crate) fn of(soa: &Record) -> Option<Serial> {
    Soa::parse(&soa.rdata).filter(|_| soa.rtype == Rtype::SOA).map(|soa| soa.serial)
}

/// The same SOA with another serial.
pub(crate) fn set(soa: &Record, serial: Serial) -> Record {
    let rdata = Soa::parse(&soa.rdata).map(|fields| Soa { serial, ..fields }.to_rdata());
    Record { rdata: rdata.unwrap_or_else(|| soa.rdata.clone()), ..soa.clone() }
}

/// Whether two SOAs differ in more than their serials.
pub(crate) fn differ_otherwise(a: &Record, b: &Record) -> bool {
    set(a, Serial(0)) != set(b, Serial(0))
}

#[cfg(test)]
mod tests {
    use SerialPolicy::{File, Increment, Unixtime};

    use super::*;

    #[test]
    fn each_policy_picks_its_serial() {
        const NOW: u32 = 1_800_000_000;
        for (policy, served, offered, expected) in [
            (File, Some(9), 3, 10),
            (File, Some(9), 20, 20),
            (Increment, None, 0, 0),
            (Increment, Some(9), 9, 10),
            (Increment, Some(u32::MAX), 4_000_000_000, 1),
            (Increment, Some(u32::MAX - 5), 5, 5),
            (Increment, Some(0), 1 << 31, 1),
            (Unixtime, None, 1, NOW),
            (Unixtime, None, 2_026_010_100, 2_026_010_100),
            (Unixtime, Some(NOW - 60), 1, NOW),
            (Unixtime, Some(NOW), 1, NOW + 1),
        ] {
            let chosen = choose(policy, served.map(Serial), Serial(offered), NOW.into());
            assert_eq!(chosen, Serial(expected), "{policy:?} {served:?} {offered}");
        }
    }
}
