//! Record data in wire form to text.

use std::fmt::Display;
use std::io::Write;
use std::net::Ipv6Addr;

use data_encoding::{BASE32HEX_NOPAD, BASE64, Encoding, HEXUPPER};
use jiff::SignedDuration;
use wire::rdata::{self, Field};
use wire::{Name, Rtype, bitmap};

use super::scalar::EPOCH;
use super::{location, rare, svcb};

/// BIND 9.20 knows neither the names of these types nor their data.
const BY_NUMBER: [Rtype; 6] =
    [Rtype::UNECE, Rtype::ISO, Rtype::NXNAME, Rtype::CLA, Rtype::IPN, Rtype::DELEG];

/// Appends the text of `rdata`. Data that has no other form gets the generic one (RFC 3597 §5).
pub fn print_rdata(rtype: Rtype, rdata: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    if BY_NUMBER.contains(&rtype) || print_fields(rtype, rdata, out).is_none() {
        out.truncate(start);
        out.extend_from_slice(b"\\# ");
        print_number(rdata.len(), out);
        out.extend(rdata.first().map(|_| b' '));
        encode(&HEXUPPER, rdata, out);
    }
}

fn print_fields(rtype: Rtype, rdata: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (start, mut end, mut count) = (out.len(), 0, 0);
    for (field, range) in rdata::fields(rtype, rdata) {
        let (before, bytes) = rdata[..range.end].split_at(range.start);
        field.check(before, bytes).ok()?;
        let field_start = out.len();
        print_field(field, bytes, out)?;
        if out.len() > field_start {
            out.push(b' ');
        }
        (end, count) = (range.end, count + 1);
    }
    let is_whole = end == rdata.len() && count == rtype.layout().fields.len();
    (is_whole && out.len() > start).then(|| _ = out.pop())
}

#[inline]
fn print_field(field: Field, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let value = || bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
    match field {
        Field::U8 | Field::U16 | Field::U32 | Field::KeyFlags | Field::Period => {
            print_number(value(), out)
        }
        Field::Algorithm | Field::DigestType | Field::KeyProtocol => print_number(value(), out),
        Field::IpProtocol | Field::CertificateType | Field::SyncScheme => {
            print_number(value(), out)
        }
        Field::Subcoding | Field::NodeNumber => print_number(value(), out),
        Field::Time => print_time(value(), out)?,
        Field::Type => print_type(Rtype(value() as u16), out),
        Field::Ipv4 => join(bytes.iter().copied(), b'.', out, print_number),
        Field::Ipv6 => print_display(Ipv6Addr::from(*bytes.first_chunk::<16>()?), out),
        Field::Name => print_name(Name::split(bytes).ok()?.0, out),
        Field::NameList => {
            let names =
                std::iter::successors(Name::split(bytes).ok(), |(_, rest)| Name::split(rest).ok());
            join(names, b' ', out, |(name, _), out| print_name(name, out));
        }
        Field::String | Field::Digits | Field::Strings => {
            join(rdata::strings(bytes), b' ', out, print_string);
        }
        Field::Tag => out.extend_from_slice(bytes.get(1..)?),
        Field::Text => print_string(bytes, out),
        Field::Salt if bytes == [0] => out.push(b'-'),
        Field::Salt => encode(&HEXUPPER, bytes.get(1..)?, out),
        Field::Hash => encode(&BASE32HEX_NOPAD, bytes.get(1..)?, out),
        Field::Base64OrDash if bytes.is_empty() => out.push(b'-'),
        Field::Base64 | Field::Base64OrDash => encode(&BASE64, bytes, out),
        Field::Hex | Field::Digest(..) => encode(&HEXUPPER, bytes, out),
        Field::Bitmap => join(bitmap::types(bytes), b' ', out, print_type),
        Field::ServiceParams => svcb::print(bytes, out),
        Field::Location => location::print(bytes, out)?,
        Field::Absent => {}
        _ => rare::print(field, bytes, out)?,
    }
    Some(())
}

#[inline]
pub(crate) fn print_name(name: &Name, out: &mut Vec<u8>) {
    let start = out.len();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() | matches!(byte, b'-' | b'_' | b'*');
    for label in name.labels() {
        if !label.iter().all(is_plain) {
            out.truncate(start);
            return print_display(name, out);
        }
        out.extend_from_slice(label);
        out.push(b'.');
    }
    out.extend(name.is_root().then_some(b'.'));
}

#[inline]
pub(crate) fn print_type(rtype: Rtype, out: &mut Vec<u8>) {
    match rtype.layout().mnemonic {
        mnemonic if !mnemonic.is_empty() && !BY_NUMBER.contains(&rtype) => {
            out.extend_from_slice(mnemonic.as_bytes());
        }
        _ => print_display(format_args!("TYPE{}", rtype.0), out),
    }
}

pub(super) fn print_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b' '..=b'~' => out.push(byte),
            _ => print_display(format_args!("\\{byte:03}"), out),
        }
    }
    out.push(b'"');
}

fn print_time(seconds: u64, out: &mut Vec<u8>) -> Option<()> {
    let date = EPOCH.checked_add(SignedDuration::from_hours(seconds as i64 / 86_400 * 24)).ok()?;
    let rest = [
        date.month() as u64,
        date.day() as u64,
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
    ];
    print_number(rest.iter().fold(date.year() as u64, |digits, two| digits * 100 + two), out);
    Some(())
}

#[inline]
pub(crate) fn print_number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(super) fn print_display(value: impl Display, out: &mut Vec<u8>) {
    write!(out, "{value}").expect("writing to memory cannot fail");
}

#[inline]
pub(super) fn encode(encoding: &Encoding, bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + encoding.encode_len(bytes.len()), 0);
    encoding.encode_mut(bytes, &mut out[start..]);
}

#[inline]
pub(super) fn join<T>(
    items: impl Iterator<Item = T>,
    separator: u8,
    out: &mut Vec<u8>,
    mut print: impl FnMut(T, &mut Vec<u8>),
) {
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(separator);
        }
        print(item, out);
    }
}
