//! The kinds of field that record data is made of, and the wire form of each.

use super::svcb;
use crate::Name;

/// Kinds that differ only in their text form are distinct here, so that the table drives that too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    U8,
    U16,
    U32,
    /// Seconds, which text may give in units.
    Period,
    /// Seconds since 1970 (RFC 4034 §3.2).
    Time,
    Type,
    Algorithm,
    DigestType,
    KeyFlags,
    KeyProtocol,
    IpProtocol,
    CertificateType,
    SyncScheme,
    /// A byte that one draft of SINK has, and another counts as data.
    Subcoding,
    /// 64 bits, which text may give in two halves.
    NodeNumber,
    Ipv4,
    Ipv6,
    /// An IEEE address of so many bytes (RFC 7043).
    Eui(u8),
    /// RFC 6742 §2.1.
    Locator64,
    Name,
    /// A length byte and that many bytes, as are the next four.
    String,
    /// At least four decimal digits (RFC 1183 §3.1).
    Digits,
    /// Letters and digits (RFC 8659 §4.1).
    Tag,
    Salt,
    /// RFC 5155 §3.1.7.
    Hash,
    /// Both lengths, the algorithm, the tag and the key (RFC 8005 §5).
    HostIdentity,
    /// The discovery bit and the type (RFC 8777 §4.2).
    RelayType,

    /// Its kind follows from the gateway type (RFC 4025 §2.3).
    Gateway,
    /// Its kind follows from the relay type (RFC 8777 §4.2.3).
    Relay,
    /// The bits that the prefix length leaves (RFC 2874 §3.1.1).
    A6Suffix,
    /// A name, unless the prefix length is 0.
    A6Prefix,
    /// No bytes, and a dot in text.
    NoGateway,
    /// No bytes, and no text.
    Absent,
    /// The last field, where it may be left out.
    Optional(&'static Field),

    // The kinds below take all the data that is left.
    Strings,
    NameList,
    /// A string with no length byte, which may be empty.
    Text,
    Base64,
    Base64OrDash,
    Hex,
    /// Hex, with the length of each known digest type (the byte before), and the least of any.
    Digest(&'static [(u8, u8)], u8),
    /// RFC 4034 §4.1.2.
    Bitmap,
    /// RFC 2535 §5.2.
    ShortBitmap,
    /// RFC 1035 §3.4.2.
    Ports,
    /// RFC 1706 §5.
    Nsap,
    Atm,
    /// RFC 1876 §2.
    Location,
    /// RFC 3123 §4.
    Prefixes,
    /// RFC 9460 §2.2.
    ServiceParams,
    /// A registry, a value, a code and a description (draft-woodcock-faltstrom-external-registry-
    /// rrtypes-01). The draft may still change, so any bytes are valid in wire form.
    CodedValue,
    /// Data with no text form but the generic one.
    Opaque,
}

const CUT_SHORT: &str = "is cut short";

impl Field {
    /// What this field is, given the data `before` it and whether anything follows.
    #[inline]
    pub fn resolve(self, before: &[u8], at_end: bool) -> Self {
        match (self, before) {
            (Self::Optional(_), _) if at_end => Self::Absent,
            (Self::Optional(field), _) => *field,
            (Self::A6Prefix, [0, ..]) | (Self::A6Suffix, [128, ..]) => Self::Absent,
            (Self::A6Prefix, _) => Self::Name,
            (Self::Gateway, &[_, kind, ..]) => Self::gateway(kind).unwrap_or(self),
            (Self::Relay, &[_, kind, ..]) => Self::gateway(kind & 0x7f).unwrap_or(Self::Opaque),
            _ => self,
        }
    }

    fn gateway(kind: u8) -> Option<Self> {
        [Self::NoGateway, Self::Ipv4, Self::Ipv6, Self::Name].get(usize::from(kind)).copied()
    }

    /// The bytes at the start of `rest` that a resolved field takes, or what is wrong with them.
    #[inline]
    pub(super) fn take<'a>(self, before: &[u8], rest: &'a [u8]) -> Result<&'a [u8], &'static str> {
        let len = match self {
            Self::NoGateway | Self::Absent => 0,
            Self::U8 | Self::Algorithm | Self::DigestType | Self::KeyProtocol => 1,
            Self::IpProtocol | Self::SyncScheme | Self::RelayType | Self::Subcoding => 1,
            Self::U16 | Self::Type | Self::CertificateType | Self::KeyFlags => 2,
            Self::U32 | Self::Period | Self::Time | Self::Ipv4 => 4,
            Self::NodeNumber | Self::Locator64 => 8,
            Self::Ipv6 => 16,
            Self::Eui(len) => len.into(),
            Self::Name => Name::split(rest).map_err(|_| "is not a valid name")?.0.as_bytes().len(),
            Self::String | Self::Digits | Self::Tag | Self::Salt | Self::Hash => {
                1 + usize::from(*rest.first().ok_or(CUT_SHORT)?)
            }
            Self::HostIdentity => {
                let &[tag, _, high, low] = rest.first_chunk().ok_or(CUT_SHORT)?;
                4 + usize::from(tag) + usize::from(u16::from_be_bytes([high, low]))
            }
            Self::Gateway => return Err("has a type above 3"),
            Self::A6Suffix => match before {
                [bits @ 0..128] => 16 - usize::from(bits / 8),
                _ => return Err("follows a prefix length above 128"),
            },
            Self::Text | Self::Base64OrDash | Self::Ports => rest.len(),
            Self::ServiceParams | Self::CodedValue | Self::Opaque => rest.len(),
            _ => rest.len().max(1),
        };
        rest.get(..len).ok_or(CUT_SHORT)
    }

    /// Checks the inside of what [`Field::take`] gave.
    #[inline]
    pub fn check(self, before: &[u8], bytes: &[u8]) -> Result<(), &'static str> {
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(fault) };
        match (self, bytes) {
            (Self::Digits, [_, digits @ ..]) => require(
                digits.len() >= 4 && digits.iter().all(u8::is_ascii_digit),
                "must be four or more digits",
            ),
            (Self::Tag, [_, tag @ ..]) => require(
                !tag.is_empty() && tag.iter().all(u8::is_ascii_alphanumeric),
                "must be letters and digits",
            ),
            (Self::Hash, [len, ..]) => require(
                *len == 20 || (*len != 0 && before.first() != Some(&crate::nsec3::SHA1)),
                "has the wrong length for its algorithm",
            ),
            (Self::HostIdentity, [tag, _, high, low, ..]) => {
                require(*tag != 0 && high | low != 0, "needs a tag and a key")
            }
            (Self::A6Suffix, [first, ..]) => require(
                before.first().is_some_and(|bits| first & !(0xff >> (bits % 8)) == 0),
                "has bits set within the prefix",
            ),
            (Self::Strings, _) => repeated(Self::String, bytes),
            (Self::NameList, _) => repeated(Self::Name, bytes),
            (Self::Digest(lengths, least), _) => {
                let known = lengths.iter().find(|(kind, _)| Some(kind) == before.last());
                let fits = |&(_, len): &(u8, u8)| bytes.len() == usize::from(len);
                let fits = known.map_or(bytes.len() >= least.into(), fits);
                require(fits, "has the wrong length for its hash algorithm")
            }
            (Self::Bitmap, _) => require(is_bitmap(bytes), "is not a well-formed type bitmap"),
            (Self::ShortBitmap, [first, ..]) => require(
                first & 0x80 == 0 && bytes.len() <= 16 && !bytes.ends_with(&[0]),
                "must be between 1 and 127",
            ),
            (Self::Ports, _) => require(
                bytes.len() <= 8192 && !bytes.ends_with(&[0]),
                "is not a well-formed port bitmap",
            ),
            (Self::Atm, [format, address @ ..]) => require(
                !address.is_empty() && (*format != 1 || address.iter().all(u8::is_ascii_digit)),
                "is not an ATM address",
            ),
            (Self::Location, [0, rest @ ..]) => require(is_location(rest), "is out of range"),
            (Self::Prefixes, _) => require(is_prefix_list(bytes), "is not a list of prefixes"),
            (Self::ServiceParams, _) => svcb::check(bytes),
            _ => Ok(()),
        }
    }
}

fn repeated(field: Field, mut bytes: &[u8]) -> Result<(), &'static str> {
    while !bytes.is_empty() {
        bytes = &bytes[field.take(&[], bytes)?.len()..];
    }
    Ok(())
}

fn is_bitmap(mut bytes: &[u8]) -> bool {
    let mut previous = None;
    while let [window, len @ 1..=32, rest @ ..] = bytes {
        match rest.split_at_checked(usize::from(*len)) {
            Some(([.., 1..=255], rest)) if previous < Some(window) => bytes = rest,
            _ => return false,
        }
        previous = Some(window);
    }
    bytes.is_empty()
}

fn is_location(bytes: &[u8]) -> bool {
    let Some((sizes, rest)) = bytes.split_first_chunk::<3>() else { return false };
    let (&[latitude, longitude, _], []) = rest.as_chunks() else { return false };
    let within =
        |angle, degrees: u32| u32::from_be_bytes(angle).abs_diff(1 << 31) <= degrees * 3_600_000;
    let is_size = |&size: &u8| size == 0 || (matches!(size >> 4, 1..=9) && size & 15 <= 9);
    sizes.iter().all(is_size) && within(latitude, 90) && within(longitude, 180)
}

fn is_prefix_list(mut bytes: &[u8]) -> bool {
    while let Some((&[high, low, bits, len], rest)) = bytes.split_first_chunk() {
        let Some((address, rest)) = rest.split_at_checked(usize::from(len & 0x7f)) else { break };
        let fits = match [high, low] {
            [0, 1] => bits <= 32 && address.len() <= 4,
            [0, 2] => bits <= 128 && address.len() <= 16,
            _ => true,
        };
        if !fits || address.ends_with(&[0]) {
            break;
        }
        bytes = rest;
    }
    bytes.is_empty()
}
