//! Reads single tokens: numbers, times, addresses and strings.

use std::str::FromStr;

use data_encoding::{BASE64_NOPAD, Encoding};
use jiff::civil::Date;
use memchr::memchr2;
use wire::unescape;

/// Decimal digits, with no sign.
#[inline]
pub(crate) fn number<T: TryFrom<u64>>(text: &[u8]) -> Option<T> {
    // Nineteen digits cannot overflow, and nearly every number is shorter.
    if (1..20).contains(&text.len()) {
        let digit = |byte: u8| Some(u64::from(byte.wrapping_sub(b'0'))).filter(|&digit| digit < 10);
        return text
            .iter()
            .try_fold(0, |value, &byte| Some(value * 10 + digit(byte)?))?
            .try_into()
            .ok();
    }
    from_str::<u64>(text).filter(|_| text[0] != b'+')?.try_into().ok()
}

/// Seconds, or a sum of numbers with units such as `1h30m`.
#[inline]
pub(crate) fn period(text: &[u8]) -> Option<u32> {
    if text.last()?.is_ascii_digit() {
        return number(text);
    }
    text.split_inclusive(|byte| !byte.is_ascii_digit()).try_fold(0u32, |sum, part| {
        let (unit, digits) = part.split_last()?;
        let unit = match unit.to_ascii_lowercase() {
            b's' => 1,
            b'm' => 60,
            b'h' => 3600,
            b'd' => 86_400,
            b'w' => 604_800,
            _ => return None,
        };
        sum.checked_add(number::<u32>(digits)?.checked_mul(unit)?)
    })
}

pub(super) const EPOCH: Date = Date::constant(1970, 1, 1);

/// Reads `YYYYMMDDHHMMSS` in UTC as seconds since 1970 (RFC 4034 §3.2).
pub fn parse_time(text: &[u8]) -> Option<u64> {
    let (year, rest) = text.split_at_checked(4)?;
    let (&[month, day, hour, minute, second], []) = rest.as_chunks::<2>() else { return None };
    let date = Date::new(number(year)?, number(&month)?, number(&day)?).ok()?;
    let up_to = |digits: [u8; 2], most| number::<u64>(&digits).filter(|&value| value <= most);
    let time = up_to(hour, 23)? * 3600 + up_to(minute, 59)? * 60 + up_to(second, 60)?;
    Some(u64::try_from(date.duration_since(EPOCH).as_secs()).ok()? + time)
}

#[inline]
pub(super) fn from_str<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Appends the bytes that `text` stands for.
#[inline]
pub(crate) fn unescape_into(mut text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    while let Some(at) = memchr2(b'\\', b'\r', text) {
        out.extend_from_slice(&text[..at]);
        let byte;
        (byte, text) = match &text[at..] {
            [b'\\', b'\r', b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [b'\r', rest @ ..] => (b'\r', rest),
            _ => unescape(&text[at + 1..])?,
        };
        out.push(byte);
    }
    out.extend_from_slice(text);
    Some(())
}

#[inline]
pub(super) fn decode(encoding: &Encoding, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + encoding.decode_len(text.len()).ok()?, 0);
    encoding.decode_mut(text, &mut out[start..]).ok().map(drop)
}

/// Padding must fill the last group, and stand nowhere else.
#[inline]
pub(super) fn base64(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let bare = text.strip_suffix(b"==").or(text.strip_suffix(b"=")).unwrap_or(text);
    decode(&BASE64_NOPAD, bare, out).filter(|()| text.len().is_multiple_of(4))
}
