//! Record types, and the one table that describes their data.

use std::fmt;
use std::str::FromStr;

use crate::rdata::Field;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rtype(pub u16);

/// One row of the table.
#[derive(Debug)]
pub struct Layout {
    pub rtype: Rtype,
    pub mnemonic: &'static str,
    pub(crate) names: Names,
    /// Each field, with what a message calls it.
    pub fields: &'static [(&'static str, Field)],
}

/// What may be done to the names in a type's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Names {
    /// Compressed in messages, and signed in lower case: RFC 1035's types (RFC 3597 §4).
    Compressed,
    /// Signed in lower case (RFC 4034 §6.2, RFC 6840 §5.1).
    Lowercased,
    Verbatim,
}

macro_rules! table {
    ($($id:ident $(as $text:literal)? = $code:literal $($names:ident)? : $fields:expr;)*) => {
        impl Rtype {
            $(pub const $id: Self = Self($code);)*

            const fn row(self) -> Option<usize> {
                #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
                enum Row { $($id),* }
                match self.0 {
                    $($code => Some(Row::$id as usize),)*
                    _ => None,
                }
            }
        }

        static TABLE: &[Layout] = &[$(Layout {
            rtype: Rtype::$id,
            mnemonic: [$($text,)? stringify!($id)][0],
            names: [$(Names::$names,)? Names::Verbatim][0],
            fields: $fields,
        }),*];
    };
}

type Fields = &'static [(&'static str, Field)];

use Field::*;

const OPAQUE: Fields = &[("data", Opaque)];
const TARGET: Fields = &[("target", Name)];
const TEXT: Fields = &[("text", Strings)];
const BASE64: Fields = &[("data", Base64)];
const HOST: Fields = &[("preference", U16), ("host", Name)];
const PUBLIC_KEY: Fields =
    &[("flags", KeyFlags), ("protocol", KeyProtocol), ("algorithm", Algorithm), ("key", Base64)];
const KEY_DIGEST: Fields = &[
    ("key tag", U16),
    ("algorithm", Algorithm),
    ("digest type", DigestType),
    ("digest", Digest(&[(1, 20), (2, 32), (4, 48)], 1)),
];
const SIGNATURE: Fields = &[
    ("type covered", Type),
    ("algorithm", Algorithm),
    ("label count", U8),
    ("original TTL", U32),
    ("expiration", Time),
    ("inception", Time),
    ("key tag", U16),
    ("signer", Name),
    ("signature", Base64),
];
const ASSOCIATION: Fields =
    &[("usage", U8), ("selector", U8), ("matching type", U8), ("data", Hex)];
const SERVICE: Fields = &[("priority", U16), ("target", Name), ("parameters", ServiceParams)];

table! {
    A = 1: &[("address", Ipv4)];
    NS = 2 Compressed: &[("name server", Name)];
    MD = 3 Compressed: TARGET;
    MF = 4 Compressed: TARGET;
    CNAME = 5 Compressed: TARGET;
    SOA = 6 Compressed: &[
        ("primary server", Name), ("mailbox", Name), ("serial", U32),
        ("refresh", Period), ("retry", Period), ("expire", Period), ("minimum", Period),
    ];
    MB = 7 Compressed: TARGET;
    MG = 8 Compressed: TARGET;
    MR = 9 Compressed: TARGET;
    NULL = 10: OPAQUE;
    WKS = 11: &[("address", Ipv4), ("protocol", IpProtocol), ("services", Ports)];
    PTR = 12 Compressed: TARGET;
    HINFO = 13: &[("CPU", String), ("operating system", String)];
    MINFO = 14 Compressed: &[("responsible mailbox", Name), ("error mailbox", Name)];
    MX = 15 Compressed: &[("preference", U16), ("mail server", Name)];
    TXT = 16: TEXT;
    RP = 17 Lowercased: &[("mailbox", Name), ("TXT name", Name)];
    AFSDB = 18 Lowercased: &[("subtype", U16), ("host", Name)];
    X25 = 19: &[("address", Digits)];
    ISDN = 20: &[("address", String), ("subaddress", Optional(&String))];
    RT = 21 Lowercased: HOST;
    NSAP = 22: &[("address", Nsap)];
    NSAP_PTR as "NSAP-PTR" = 23: TARGET;
    SIG = 24 Lowercased: SIGNATURE;
    KEY = 25: &[
        ("flags", KeyFlags), ("protocol", KeyProtocol), ("algorithm", Algorithm),
        ("key", Optional(&Base64)),
    ];
    PX = 26 Lowercased: &[("preference", U16), ("RFC 822 domain", Name), ("X.400 domain", Name)];
    GPOS = 27: &[("longitude", String), ("latitude", String), ("altitude", String)];
    AAAA = 28: &[("address", Ipv6)];
    LOC = 29: &[("location", Location)];
    NXT = 30 Lowercased: &[("next name", Name), ("types", Optional(&ShortBitmap))];
    EID = 31: &[("identifier", Hex)];
    NIMLOC = 32: &[("locator", Hex)];
    SRV = 33 Lowercased: &[("priority", U16), ("weight", U16), ("port", U16), ("target", Name)];
    ATMA = 34: &[("address", Atm)];
    NAPTR = 35 Lowercased: &[
        ("order", U16), ("preference", U16), ("flags", String), ("services", String),
        ("regular expression", String), ("replacement", Name),
    ];
    KX = 36 Lowercased: HOST;
    CERT = 37: &[
        ("certificate type", CertificateType), ("key tag", U16), ("algorithm", Algorithm),
        ("certificate", Base64),
    ];
    A6 = 38 Lowercased: &[("prefix length", U8), ("suffix", A6Suffix), ("prefix name", A6Prefix)];
    DNAME = 39 Lowercased: TARGET;
    SINK = 40: &[("meaning", U8), ("coding", U8), ("subcoding", Subcoding), ("data", Optional(&Base64))];
    OPT = 41: OPAQUE;
    APL = 42: &[("prefixes", Optional(&Prefixes))];
    DS = 43: KEY_DIGEST;
    SSHFP = 44: &[
        ("algorithm", U8), ("fingerprint type", U8),
        ("fingerprint", Digest(&[(1, 20), (2, 32)], 1)),
    ];
    IPSECKEY = 45: &[
        ("precedence", U8), ("gateway type", U8), ("algorithm", U8), ("gateway", Gateway),
        ("key", Optional(&Base64)),
    ];
    RRSIG = 46 Lowercased: SIGNATURE;
    NSEC = 47: &[("next name", Name), ("types", Bitmap)];
    DNSKEY = 48: PUBLIC_KEY;
    DHCID = 49: BASE64;
    NSEC3 = 50: &[
        ("hash algorithm", U8), ("flags", U8), ("iterations", U16), ("salt", Salt),
        ("next hash", Hash), ("types", Optional(&Bitmap)),
    ];
    NSEC3PARAM = 51: &[("hash algorithm", U8), ("flags", U8), ("iterations", U16), ("salt", Salt)];
    TLSA = 52: ASSOCIATION;
    SMIMEA = 53: ASSOCIATION;
    HIP = 55: &[("host identity", HostIdentity), ("rendezvous servers", Optional(&NameList))];
    NINFO = 56: TEXT;
    RKEY = 57: PUBLIC_KEY;
    TALINK = 58: &[("previous name", Name), ("next name", Name)];
    CDS = 59: KEY_DIGEST;
    CDNSKEY = 60: PUBLIC_KEY;
    OPENPGPKEY = 61: BASE64;
    CSYNC = 62: &[("serial", U32), ("flags", U16), ("types", Optional(&Bitmap))];
    ZONEMD = 63: &[
        ("serial", U32), ("scheme", U8), ("hash algorithm", U8),
        ("digest", Digest(&[(1, 48), (2, 64)], 12)),
    ];
    SVCB = 64: SERVICE;
    HTTPS = 65: SERVICE;
    DSYNC = 66: &[("type", Type), ("scheme", SyncScheme), ("port", U16), ("target", Name)];
    HHIT = 67: BASE64;
    BRID = 68: BASE64;
    UNECE = 69: &[("data", CodedValue)];
    ISO = 70: &[("data", CodedValue)];
    SPF = 99: TEXT;
    UINFO = 100: OPAQUE;
    UID = 101: OPAQUE;
    GID = 102: OPAQUE;
    UNSPEC = 103: OPAQUE;
    NID = 104: &[("preference", U16), ("node identifier", Locator64)];
    L32 = 105: &[("preference", U16), ("locator", Ipv4)];
    L64 = 106: &[("preference", U16), ("locator", Locator64)];
    LP = 107: HOST;
    EUI48 = 108: &[("address", Eui(6))];
    EUI64 = 109: &[("address", Eui(8))];
    NXNAME = 128: OPAQUE;
    TKEY = 249: OPAQUE;
    TSIG = 250: OPAQUE;
    IXFR = 251: OPAQUE;
    AXFR = 252: OPAQUE;
    MAILB = 253: OPAQUE;
    MAILA = 254: OPAQUE;
    ANY = 255: OPAQUE;
    URI = 256: &[("priority", U16), ("weight", U16), ("target", Text)];
    CAA = 257: &[("flags", U8), ("tag", Tag), ("value", Text)];
    AVC = 258: TEXT;
    DOA = 259: &[
        ("enterprise", U32), ("type", U32), ("location", U8), ("media type", String),
        ("data", Base64OrDash),
    ];
    AMTRELAY = 260: &[("precedence", U8), ("relay type", RelayType), ("relay", Relay)];
    RESINFO = 261: TEXT;
    WALLET = 262: TEXT;
    CLA = 263: TEXT;
    IPN = 264: &[("node number", NodeNumber)];
    TA = 32768: KEY_DIGEST;
    DLV = 32769: KEY_DIGEST;
    DELEG = 61440: OPAQUE;
    // Private use, under the number that PowerDNS gives it.
    ALIAS = 65401: TARGET;
}

static UNKNOWN: Layout =
    Layout { rtype: Rtype(0), mnemonic: "", names: Names::Verbatim, fields: OPAQUE };

/// A look-up takes no branch on the type, which the processor would often guess wrong.
static BY_CODE: [&Layout; 256] = {
    let mut layouts = [&UNKNOWN; 256];
    let mut code = 0;
    while code < layouts.len() {
        layouts[code] = Rtype(code as u16).find_layout();
        code += 1;
    }
    layouts
};

impl Rtype {
    /// Every type that has a mnemonic, in ascending order.
    pub fn known() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|layout| layout.rtype)
    }

    /// The data of an unknown type is one opaque field, and its mnemonic is empty.
    #[inline]
    pub const fn layout(self) -> &'static Layout {
        if self.0 < 256 { BY_CODE[self.0 as usize] } else { self.find_layout() }
    }

    const fn find_layout(self) -> &'static Layout {
        match self.row() {
            Some(row) => &TABLE[row],
            None => &UNKNOWN,
        }
    }

    /// Whether the type exists only in questions and messages, never in a zone (RFC 6895 §3.1).
    #[inline]
    pub fn is_meta(self) -> bool {
        matches!(self, Self(0 | 128..=255) | Self::OPT)
    }

    /// Whether a name may hold this type and a CNAME: RFC 4035 §2.5, and the older types of
    /// RFC 2181 §10.1.
    pub fn may_accompany_cname(self) -> bool {
        matches!(self, Self::RRSIG | Self::NSEC | Self::NSEC3 | Self::KEY | Self::SIG | Self::NXT)
    }

    /// Reads a mnemonic or `TYPE123` (RFC 3597 §5), in any letter case.
    #[inline]
    pub fn from_text(text: &[u8]) -> Option<Self> {
        let key = mnemonic_key(text)?;
        let mut slot = first_slot(key);
        loop {
            match BY_MNEMONIC[slot] {
                (0, _) => break,
                (found, rtype) if found == key => return Some(rtype),
                _ => slot = (slot + 1) % SLOTS,
            }
        }
        let (prefix, digits) = text.split_at_checked(4)?;
        let is_generic = prefix.eq_ignore_ascii_case(b"TYPE") && digits.first()?.is_ascii_digit();
        is_generic.then_some(Self(str::from_utf8(digits).ok()?.parse().ok()?))
    }
}

/// Under a fifth full, so that a search of [`BY_MNEMONIC`] mostly ends at its first slot.
const SLOTS: usize = 512;

/// A hash table, since a large zone file names a type tens of millions of times.
static BY_MNEMONIC: [(u128, Rtype); SLOTS] = {
    let mut slots = [(0, Rtype(0)); SLOTS];
    let mut row = 0;
    while row < TABLE.len() {
        let key = mnemonic_key(TABLE[row].mnemonic.as_bytes()).unwrap();
        let mut slot = first_slot(key);
        while slots[slot].0 != 0 {
            slot = (slot + 1) % SLOTS;
        }
        slots[slot] = (key, TABLE[row].rtype);
        row += 1;
    }
    slots
};

/// The text's length and its bytes in upper case, as one number.
#[inline]
const fn mnemonic_key(mut text: &[u8]) -> Option<u128> {
    if text.len() > 15 {
        return None;
    }
    let mut key = text.len() as u128;
    while let [first, rest @ ..] = text {
        key = key << 8 | first.to_ascii_uppercase() as u128;
        text = rest;
    }
    Some(key)
}

#[inline]
const fn first_slot(key: u128) -> usize {
    ((key as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a record type; write a name such as AAAA, or a number such as TYPE28")]
pub struct UnknownType;

impl FromStr for Rtype {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        Self::from_text(text.as_bytes()).ok_or(UnknownType)
    }
}

impl fmt::Display for Rtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layout().mnemonic {
            "" => f.pad(&format!("TYPE{}", self.0)),
            mnemonic => f.pad(mnemonic),
        }
    }
}

impl fmt::Debug for Rtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_reads_back_in_either_case() {
        for rtype in (0..=300).chain(32760..=32770).chain([61440, 65535]).map(Rtype) {
            assert_eq!(rtype.to_string().parse(), Ok(rtype));
            assert_eq!(rtype.to_string().to_lowercase().parse(), Ok(rtype));
        }
        assert_eq!("type1".parse(), Ok(Rtype::A));
        assert_eq!(Rtype::NSAP_PTR.to_string(), "NSAP-PTR");
    }

    #[test]
    fn near_misses_are_not_types() {
        for text in ["", "AAA", "\0A", "TYPE", "TYPE+1", "TYPE65536", "TYPE1x", "IN"] {
            assert_eq!(text.parse::<Rtype>(), Err(UnknownType), "{text:?}");
        }
    }
}
