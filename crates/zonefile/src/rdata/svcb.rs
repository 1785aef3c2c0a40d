//! The text form of SVCB and HTTPS parameters (RFC 9460 §2.1, Appendix A).

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use data_encoding::BASE64;
use wire::NameError;
use wire::rdata::strings;
use wire::rdata::svcb::{KEYS, Value, params};

use super::parse::Cause::{self, Because, Malformed};
use super::parse::Fields;
use super::print::{encode, join, print_display, print_number, print_string};
use super::scalar::{base64, from_str};
use super::{number, unescape_into};
use crate::lexer::Joined;

/// Later keys are printed by number, as not every server knows their names.
const LAST_PRINTED_NAME: u16 = 7;

impl Fields<'_> {
    pub(super) fn service_params(&mut self) -> Result<(), Cause> {
        let start = self.out.len();
        while self.peek().is_some() {
            self.service_param()?;
        }
        if !params(&self.out[start..]).is_sorted_by_key(|(key, _)| key) {
            let written = self.out.split_off(start);
            let mut sorted: Vec<_> = params(&written).collect();
            sorted.sort_unstable();
            for (key, value) in sorted {
                self.out.extend([key, value.len() as u16].map(u16::to_be_bytes).as_flattened());
                self.out.extend(value);
            }
        }
        Ok(())
    }

    fn service_param(&mut self) -> Result<(), Cause> {
        let mut parts = self.word()?.splitn(2, |&byte| byte == b'=');
        let unknown = Because("the key is unknown; write one that has no name like `key65280`");
        let (key, form) = parts.next().and_then(parse_key).ok_or(unknown)?;
        let value = match parts.next() {
            Some([]) if self.peek().is_some_and(|token| token.joined == Joined::ToKey) => {
                self.take()?.text
            }
            value => value.unwrap_or_default(),
        };
        self.text.clear();
        unescape_into(value, self.text).ok_or(Cause::Name(NameError::BadEscape))?;

        self.out.extend([key, 0].map(u16::to_be_bytes).as_flattened());
        let start = self.out.len();
        parse_value(form, self.text, self.out).ok_or(Malformed)?;
        let len = u16::try_from(self.out.len() - start).or(Err(Malformed))?;
        self.out[start - 2..start].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }
}

/// A key given by number takes its value in wire form, even if it has a name.
fn parse_key(text: &[u8]) -> Option<(u16, Value)> {
    // NSD still reads the name from the drafts.
    let text = if text == b"echconfig" { b"ech" } else { text };
    match (0..).zip(KEYS).find(|(_, (name, _))| text.eq_ignore_ascii_case(name.as_bytes())) {
        Some((key, (_, form))) => Some((key, form)),
        None => match text.split_at_checked(3)? {
            (_, [b'0', _, ..]) => None,
            (key, digits) if key.eq_ignore_ascii_case(b"key") => {
                Some((number(digits)?, Value::Bytes))
            }
            _ => None,
        },
    }
}

fn parse_value(form: Value, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut items = text.split(|&byte| byte == b',');
    match form {
        Value::Keys => {
            let start = out.len();
            items.try_for_each(|item| {
                parse_key(item).map(|(key, _)| out.extend(key.to_be_bytes()))
            })?;
            out[start..].as_chunks_mut::<2>().0.sort_unstable();
            Some(())
        }
        Value::Segments if text.is_empty() => Some(()),
        Value::Strings | Value::Segments => parse_strings(text, out),
        Value::Weights => items.try_for_each(|item| {
            let (name, weight) = str::from_utf8(item).ok()?.split_once(':')?;
            out.push(name.len().try_into().ok()?);
            out.extend(name.bytes());
            number(weight.as_bytes()).filter(|&weight| weight <= 100).map(|weight| out.push(weight))
        }),
        Value::Number | Value::Numbers => {
            items.try_for_each(|item| number(item).map(|n: u16| out.extend(n.to_be_bytes())))
        }
        Value::Ipv4s => {
            items.try_for_each(|item| from_str(item).map(|a: Ipv4Addr| out.extend(a.octets())))
        }
        Value::Ipv6s => {
            items.try_for_each(|item| from_str(item).map(|a: Ipv6Addr| out.extend(a.octets())))
        }
        Value::Base64 => base64(text, out),
        Value::Empty | Value::Template | Value::Bytes => out.write_all(text).ok(),
    }
}

/// Items between commas, in which a second level of backslashes escapes `,` and `\`.
fn parse_strings(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut bytes = text.iter().copied();
    let mut len_at = out.len();
    out.push(0);
    while let Some(byte) = bytes.next() {
        if byte == b',' {
            len_at = out.len();
            out.push(0);
        } else {
            out.push(if byte == b'\\' { bytes.next()? } else { byte });
            out[len_at] = out[len_at].checked_add(1)?;
        }
    }
    Some(())
}

pub(super) fn print(bytes: &[u8], out: &mut Vec<u8>) {
    join(params(bytes), b' ', out, |(key, value), out| {
        print_key(key, out);
        if value.is_empty() {
            return;
        }
        out.push(b'=');
        let numbers = value.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
        match if key <= LAST_PRINTED_NAME { Value::of(key) } else { Value::Bytes } {
            Value::Keys => join(numbers, b',', out, print_key),
            Value::Number => join(numbers, b',', out, print_number),
            Value::Strings => {
                let mut list = Vec::new();
                join(strings(value), b',', &mut list, |item, list| {
                    for &byte in item {
                        list.extend(
                            b",\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]),
                        );
                    }
                });
                print_string(&list, out);
            }
            Value::Ipv4s => {
                let addresses = value.as_chunks::<4>().0.iter().copied().map(Ipv4Addr::from);
                join(addresses, b',', out, print_display);
            }
            Value::Ipv6s => {
                let addresses = value.as_chunks::<16>().0.iter().copied().map(Ipv6Addr::from);
                join(addresses, b',', out, print_display);
            }
            Value::Base64 => encode(&BASE64, value, out),
            _ => print_string(value, out),
        }
    });
}

fn print_key(key: u16, out: &mut Vec<u8>) {
    match key {
        0..=LAST_PRINTED_NAME => out.extend(KEYS[usize::from(key)].0.bytes()),
        _ => print_display(format_args!("key{key}"), out),
    }
}
