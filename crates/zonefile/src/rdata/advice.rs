//! What to tell someone whose record data could not be read.

use wire::Rtype;
use wire::rdata::Field;

pub(super) fn synopsis(rtype: Rtype) -> String {
    let labels: Vec<&str> = rtype.layout().fields.iter().map(|&(label, _)| label).collect();
    format!("{rtype} takes: {}", labels.join(", "))
}

pub(super) fn expected(field: Field) -> &'static str {
    match field {
        Field::U8 | Field::Subcoding => "write a number from 0 to 255",
        Field::U16 | Field::KeyFlags => "write a number from 0 to 65535",
        Field::U32 => "write a number from 0 to 4294967295",
        Field::NodeNumber => "write a number of 64 bits, or two of 32 with a dot between",
        Field::Period => "write seconds, or units as in `1w2d3h4m5s`",
        Field::Time => "write YYYYMMDDHHMMSS in UTC, or seconds since 1970",
        Field::Type | Field::Bitmap | Field::ShortBitmap => "write a type like `AAAA` or `TYPE28`",
        Field::Ipv4 => "write four numbers from 0 to 255 with no leading zeros, like `192.0.2.1`",
        Field::Ipv6 | Field::A6Suffix => "write an IPv6 address, like `2001:db8::1`",
        Field::Eui(_) => "write pairs of hex digits with hyphens, like `00-00-5e-00-53-2a`",
        Field::Locator64 => "write four groups of hex digits, like `2001:db8:1140:1000`",
        Field::Digits => "write the X.121 address, like `311061700956`",
        Field::Tag => "write a tag like `issue`",
        Field::Salt => "write up to 255 pairs of hex digits, or `-` for none",
        Field::Hash => "write base32hex; a SHA-1 hash has 32 characters",
        Field::HostIdentity => "write the algorithm's number, the tag in hex and the key in base64",
        Field::RelayType => "write the discovery bit, 0 or 1, and a type from 0 to 127",
        Field::Gateway | Field::NoGateway => {
            "the type is 0 with `.`, 1 for IPv4, 2 for IPv6 or 3 for a name"
        }
        Field::Base64 | Field::Base64OrDash => {
            "write base64 with its padding; check that it was copied whole"
        }
        Field::Hex | Field::Digest(..) => {
            "write pairs of hex digits; check that they were copied whole"
        }
        Field::Ports => "write port numbers, or names like `smtp`",
        Field::Nsap => "write `0x` and pairs of hex digits",
        Field::Atm => "write pairs of hex digits, or `+` and decimal digits",
        Field::Location => {
            "write it like `52 22 23.000 N 4 53 32.000 E -2.00m 1m 10000m 10m` (RFC 1876 §3)"
        }
        Field::Prefixes => "write prefixes like `1:192.0.2.0/24` or `!2:2001:db8::/32`",
        Field::ServiceParams => "write each key once, like `alpn=h2,h3 port=8443` (RFC 9460 §2.1)",
        Field::CodedValue => {
            "write the registry, the value or `-`, the code, and perhaps a quoted description"
        }
        Field::Opaque => "this data is written as `\\# length hex` (RFC 3597 §5)",
        _ => "write its number, or its registered name",
    }
}
