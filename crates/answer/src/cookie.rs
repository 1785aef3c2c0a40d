//! DNS cookies (RFC 7873), in the form that different servers can share (RFC 9018).

use std::fmt;
use std::hash::Hasher;
use std::net::IpAddr;

use siphasher::sip::SipHasher24;

const CLIENT_LEN: usize = 8;
/// The client's cookie, then version, reserved bytes and time: what the hash covers.
const COVERED_LEN: usize = CLIENT_LEN + 8;
const OPTION_LEN: usize = COVERED_LEN + 8;
const VERSION: u8 = 1;
/// RFC 9018 §4.3: a cookie is good from five minutes ahead to an hour old, and renewed at half.
const VALID_AGES: std::ops::RangeInclusive<i32> = -300..=3600;
const RENEWAL_AGE: i32 = 1800;

/// The secret that makes cookies, and those that are only accepted (RFC 9018 §5).
#[derive(Clone, PartialEq, Eq)]
pub struct CookieSecrets {
    pub active: [u8; 16],
    pub accepted: Vec<[u8; 16]>,
}

/// What to make of a query's COOKIE option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie {
    /// The value of the reply's option.
    pub option: [u8; OPTION_LEN],
    pub cookie_status: CookieStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CookieStatus {
    ClientOnly,
    Invalid,
    /// The client has had a reply at this address, so the address is not forged.
    Valid,
}

impl CookieSecrets {
    /// Gives nothing for an option that deserves FORMERR (RFC 7873 §5.2.2). `now` is Unix time.
    #[inline]
    pub fn judge(&self, option: &[u8], client: IpAddr, now: u32) -> Option<Cookie> {
        let cookie_status = match option.len() {
            CLIENT_LEN => CookieStatus::ClientOnly,
            OPTION_LEN => {
                let (covered, hash) = option.split_first_chunk::<COVERED_LEN>()?;
                let age = now.wrapping_sub(u32::from_be_bytes(*covered.last_chunk()?)) as i32;
                let hash = u64::from_le_bytes(hash.try_into().ok()?);
                let is_by = |secret| sign(secret, covered, client) == hash;
                if covered[CLIENT_LEN] != VERSION || !VALID_AGES.contains(&age) {
                    CookieStatus::Invalid
                } else if is_by(&self.active) {
                    if age <= RENEWAL_AGE {
                        let option = option.try_into().ok()?;
                        return Some(Cookie { option, cookie_status: CookieStatus::Valid });
                    }
                    CookieStatus::Valid
                } else if self.accepted.iter().any(is_by) {
                    CookieStatus::Valid
                } else {
                    CookieStatus::Invalid
                }
            }
            16..=40 => CookieStatus::Invalid,
            _ => return None,
        };
        let mut fresh = [0; OPTION_LEN];
        fresh[..CLIENT_LEN].copy_from_slice(&option[..CLIENT_LEN]);
        fresh[CLIENT_LEN] = VERSION;
        fresh[COVERED_LEN - 4..COVERED_LEN].copy_from_slice(&now.to_be_bytes());
        let hash = sign(&self.active, fresh.first_chunk()?, client);
        fresh[COVERED_LEN..].copy_from_slice(&hash.to_le_bytes());
        Some(Cookie { option: fresh, cookie_status })
    }
}

impl fmt::Debug for CookieSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CookieSecrets").finish_non_exhaustive()
    }
}

/// RFC 9018 §4.4.
#[inline]
fn sign(secret: &[u8; 16], covered: &[u8; COVERED_LEN], client: IpAddr) -> u64 {
    // Whole words take fewer instructions than the same bytes.
    let mut hasher = SipHasher24::new_with_key(secret);
    let mut write = |words: &[u8; 16]| {
        words.as_chunks().0.iter().for_each(|word| hasher.write_u64(u64::from_ne_bytes(*word)));
    };
    write(covered);
    match client {
        IpAddr::V4(address) => hasher.write_u32(u32::from_ne_bytes(address.octets())),
        IpAddr::V6(address) => write(&address.octets()),
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::CookieStatus::{ClientOnly, Invalid, Valid};
    use super::*;

    const SECRET: u128 = 0xe5e973e5a6b2a43f48e7dc849e37bfcf;
    const CLIENT: &str = "198.51.100.100";
    const MADE_AT: u32 = 1559731985;
    const MADE: &str = "2464c4abcf10c957010000005cf79f111f8130c3eee29480";

    fn judge(
        secrets: &[u128],
        hex: &str,
        client: &str,
        now: u32,
    ) -> Option<(CookieStatus, String)> {
        let mut accepted: Vec<_> = secrets.iter().map(|secret| secret.to_be_bytes()).collect();
        let secrets = CookieSecrets { active: accepted.remove(0), accepted };
        let byte = |at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap();
        let option: Vec<u8> = (0..hex.len() / 2).map(byte).collect();
        let cookie = secrets.judge(&option, client.parse().unwrap(), now)?;
        Some((
            cookie.cookie_status,
            cookie.option.iter().map(|byte| format!("{byte:02x}")).collect(),
        ))
    }

    #[test]
    fn matches_the_examples_of_rfc_9018() {
        assert_eq!(judge(&[SECRET], &MADE[..16], CLIENT, MADE_AT), Some((ClientOnly, MADE.into())));
        let renewed = "2464c4abcf10c957010000005cf7a871d4a564a1442aca77";
        assert_eq!(judge(&[SECRET], MADE, CLIENT, 1559734385), Some((Valid, renewed.into())));
        let reserved_set = "fc93fc62807ddb8601abcdef5cf78f71a314227b6679ebf5";
        assert_eq!(judge(&[SECRET], reserved_set, "203.0.113.203", 1559727985).unwrap().0, Valid);

        let secrets = [0x445536bcd2513298075a5d379663c962, 0xdd3bdf9344b678b185a6f5cb60fca715];
        let old = "22681ab97d52c298010000005cf7c57926556bd0934c72f8";
        let new = "22681ab97d52c298010000005cf7c609a6bb79d16625507a";
        let ask = |secrets| judge(secrets, old, "2001:db8:220:1:59de:d0f4:8769:82b8", 1559741961);
        assert_eq!(ask(&secrets), Some((Valid, new.into())));
        assert_eq!(ask(&secrets[..1]), Some((Invalid, new.into())));
    }

    #[test]
    fn a_cookie_is_good_for_one_address_and_one_hour() {
        let cookie_status = |client, now| judge(&[SECRET], MADE, client, now).unwrap().0;
        assert_eq!(cookie_status("198.51.100.101", MADE_AT), Invalid);
        let times = [MADE_AT - 301, MADE_AT - 300, MADE_AT + 3600, MADE_AT + 3601];
        assert_eq!(times.map(|now| cookie_status(CLIENT, now)), [Invalid, Valid, Valid, Invalid]);
    }

    #[test]
    fn only_some_lengths_are_well_formed() {
        for len in 0..50 {
            let is_judged = judge(&[SECRET], &"00".repeat(len), CLIENT, MADE_AT).is_some();
            assert_eq!(is_judged, len == 8 || (16..=40).contains(&len), "{len}");
        }
    }
}
