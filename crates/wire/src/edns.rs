//! The OPT record and its options (RFC 6891).

pub const NSID: u16 = 3;
pub const EXPIRE: u16 = 9;
pub const COOKIE: u16 = 10;
pub const TCP_KEEPALIVE: u16 = 11;
pub const PADDING: u16 = 12;
pub const EXTENDED_ERROR: u16 = 15;
pub const REPORT_CHANNEL: u16 = 18;
pub const ZONE_VERSION: u16 = 19;

/// The size of an OPT record without options.
pub const OPT_LEN: usize = 11;
/// What every client can take over UDP (RFC 1035 §4.2.1, RFC 6891 §6.2.5).
pub const MIN_UDP_SIZE: u16 = 512;

/// An OPT record whose options are well framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edns<'a> {
    pub udp_size: u16,
    /// The upper bits of a reply's response code.
    pub rcode_high: u8,
    pub version: u8,
    pub flags: u16,
    options: &'a [u8],
}

impl<'a> Edns<'a> {
    /// DNSSEC OK (RFC 3225).
    pub const DO: u16 = 0x8000;
    /// Compact answers OK (RFC 9824 §5.1).
    pub const CO: u16 = 0x4000;

    /// Reads the class, TTL and data fields of an OPT record.
    #[inline]
    pub fn parse(class: u16, ttl: u32, options: &'a [u8]) -> Option<Self> {
        let mut rest = options;
        while !rest.is_empty() {
            (_, _, rest) = split_option(rest)?;
        }
        let [rcode_high, version, ..] = ttl.to_be_bytes();
        Some(Self { udp_size: class, rcode_high, version, flags: ttl as u16, options })
    }

    #[inline]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn options(&self) -> impl Iterator<Item = (u16, &'a [u8])> + use<'a> {
        let mut rest = self.options;
        std::iter::from_fn(move || {
            let (code, value);
            (code, value, rest) = split_option(rest)?;
            Some((code, value))
        })
    }

    /// The value of the first option with this code.
    #[inline]
    pub fn option(&self, wanted: u16) -> Option<&'a [u8]> {
        self.options().find_map(|(code, value)| (code == wanted).then_some(value))
    }
}

#[inline]
fn split_option(bytes: &[u8]) -> Option<(u16, &[u8], &[u8])> {
    let (&code, rest) = bytes.split_first_chunk()?;
    let (&len, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u16::from_be_bytes(len).into())?;
    Some((u16::from_be_bytes(code), value, rest))
}

/// An INFO-CODE of RFC 8914 §4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExtendedError(pub u16);

impl ExtendedError {
    pub const OTHER: Self = Self(0);
    pub const NOT_READY: Self = Self(14);
    pub const PROHIBITED: Self = Self(18);
    pub const NOT_AUTHORITATIVE: Self = Self(20);
    pub const NOT_SUPPORTED: Self = Self(21);
    pub const INVALID_DATA: Self = Self(24);
    /// RFC 9824 §3.5.
    pub const INVALID_QUERY_TYPE: Self = Self(30);
}
