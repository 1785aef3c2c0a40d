//! Words that may stand for numbers in record data, from IANA's registries.

use super::number;

pub(super) type Mnemonics = &'static [(&'static str, u16)];

#[rustfmt::skip]
pub(super) const ALGORITHMS: Mnemonics = &[
    ("RSAMD5", 1), ("DH", 2), ("DSA", 3), ("ECC", 4), ("RSASHA1", 5), ("DSA-NSEC3-SHA1", 6),
    ("NSEC3DSA", 6), ("RSASHA1-NSEC3-SHA1", 7), ("NSEC3RSASHA1", 7), ("RSASHA256", 8),
    ("RSASHA512", 10), ("ECC-GOST", 12), ("ECCGOST", 12), ("ECDSAP256SHA256", 13),
    ("ECDSA256", 13), ("ECDSAP384SHA384", 14), ("ECDSA384", 14), ("ED25519", 15), ("ED448", 16),
    ("SM2SM3", 17), ("ECC-GOST12", 23), ("INDIRECT", 252), ("PRIVATEDNS", 253), ("PRIVATEOID", 254),
];

#[rustfmt::skip]
pub(super) const DIGEST_TYPES: Mnemonics = &[
    ("SHA-1", 1), ("SHA1", 1), ("SHA-256", 2), ("SHA256", 2), ("GOST", 3), ("SHA-384", 4),
    ("SHA384", 4),
];

pub(super) const KEY_PROTOCOLS: Mnemonics =
    &[("NONE", 0), ("TLS", 1), ("EMAIL", 2), ("DNSSEC", 3), ("IPSEC", 4), ("ALL", 255)];

#[rustfmt::skip]
pub(super) const CERTIFICATE_TYPES: Mnemonics = &[
    ("PKIX", 1), ("SPKI", 2), ("PGP", 3), ("IPKIX", 4), ("ISPKI", 5), ("IPGP", 6), ("ACPKIX", 7),
    ("IACPKIX", 8), ("URI", 253), ("OID", 254),
];

pub(super) const SYNC_SCHEMES: Mnemonics = &[("NOTIFY", 1)];

pub(super) const IP_PROTOCOLS: Mnemonics = &[("icmp", 1), ("tcp", 6), ("udp", 17), ("sctp", 132)];

/// A fixed list, so that a zone means the same on every machine.
#[rustfmt::skip]
pub(super) const SERVICES: Mnemonics = &[
    ("tcpmux", 1), ("echo", 7), ("discard", 9), ("systat", 11), ("daytime", 13), ("netstat", 15),
    ("qotd", 17), ("chargen", 19), ("ftp-data", 20), ("ftp", 21), ("ssh", 22), ("telnet", 23),
    ("lmtp", 24), ("smtp", 25), ("time", 37), ("nicname", 43), ("whois", 43), ("domain", 53),
    ("bootps", 67), ("bootpc", 68), ("tftp", 69), ("gopher", 70), ("finger", 79), ("http", 80),
    ("www", 80), ("kerberos", 88), ("npp", 92), ("pop3", 110), ("sunrpc", 111), ("auth", 113),
    ("nntp", 119), ("ntp", 123), ("imap", 143), ("imap2", 143), ("snmp", 161), ("snmptrap", 162),
    ("bgp", 179), ("bgmp", 264), ("ptp-event", 319), ("ptp-general", 320), ("ldap", 389),
    ("nnsp", 433), ("https", 443), ("submissions", 465), ("syslog", 514), ("nntps", 563),
    ("submission", 587), ("ldaps", 636), ("domain-s", 853), ("ftps-data", 989), ("ftps", 990),
    ("imaps", 993), ("pop3s", 995),
];

/// A number, or names joined by `|` (RFC 2535 §7.1).
pub(super) fn key_flags(text: &[u8]) -> Option<u16> {
    #[rustfmt::skip]
    const FLAGS: Mnemonics = &[
        ("NOKEY", 0xc000), ("NOAUTH", 0x8000), ("NOCONF", 0x4000), ("FLAG2", 0x2000),
        ("EXTEND", 0x1000), ("FLAG4", 0x800), ("FLAG5", 0x400), ("NTYP3", 0x300), ("HOST", 0x200),
        ("ZONE", 0x100), ("USER", 0), ("FLAG8", 0x80), ("REVOKE", 0x80), ("FLAG9", 0x40),
        ("FLAG10", 0x20), ("FLAG11", 0x10), ("KSK", 1),
    ];
    text.split(|&byte| byte == b'|').try_fold(0, |flags, word| {
        let flag = match word.split_at_checked(3) {
            Some((sig, bits)) if sig.eq_ignore_ascii_case(b"SIG") => {
                number(bits).filter(|&n| n < 16)
            }
            _ => number_or::<u16>(FLAGS, word),
        };
        Some(flags | flag?)
    })
}

#[inline]
pub(super) fn number_or<T: TryFrom<u64>>(mnemonics: Mnemonics, text: &[u8]) -> Option<T> {
    number(text).or_else(|| {
        let found =
            mnemonics.iter().find(|(word, _)| text.eq_ignore_ascii_case(word.as_bytes()))?;
        u64::from(found.1).try_into().ok()
    })
}
