//! The text forms of fields that only one or two seldom used types have.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use data_encoding::{BASE64, HEXUPPER, HEXUPPER_PERMISSIVE as HEX};
use wire::Rtype;
use wire::rdata::Field;

use super::mnemonics::{SERVICES, number_or};
use super::number;
use super::parse::Cause::{self, Because, Malformed};
use super::parse::{Fields, type_or_number};
use super::print::{encode, join, print_number, print_type};
use super::scalar::{base64, decode, from_str};

impl Fields<'_> {
    pub(super) fn rare(&mut self, field: Field) -> Result<(), Cause> {
        match field {
            Field::Eui(len) => self.hex_groups(len.into(), b'-', 1, 2),
            Field::Locator64 => self.hex_groups(4, b':', 2, 1),
            Field::HostIdentity => self.host_identity(),
            Field::CodedValue => self.coded_value(),
            Field::Subcoding => match self.peek() {
                Some(token) if number::<u8>(token.text).is_none() => Ok(()),
                _ => self.put(|text| number(text).map(u8::to_be_bytes)),
            },
            Field::NodeNumber => self.put(|text| {
                let Some(dot) = text.iter().position(|&byte| byte == b'.') else {
                    return number(text).map(u64::to_be_bytes);
                };
                let (high, low): (u32, u32) = (number(&text[..dot])?, number(&text[dot + 1..])?);
                Some((u64::from(high) << 32 | u64::from(low)).to_be_bytes())
            }),
            Field::RelayType => {
                let discovery = self.read(|text| number::<u8>(text).filter(|&bit| bit < 2))?;
                self.put(|text| Some([discovery << 7 | number::<u8>(text).filter(|&n| n < 128)?]))
            }
            Field::NoGateway if self.skip(".") || self.peek().is_none() => Ok(()),
            Field::A6Suffix => {
                let bits = self.out.first().copied().filter(|&bits| bits < 128);
                let bits = bits.ok_or(Because("a prefix has at most 128 bits"))?;
                let suffix = self.read(from_str::<Ipv6Addr>)?.to_bits() & (u128::MAX >> bits);
                self.out.extend(&suffix.to_be_bytes()[usize::from(bits / 8)..]);
                Ok(())
            }
            Field::ShortBitmap => self.bits(|text| type_or_number(text).map(|rtype| rtype.0)),
            Field::Ports => self.bits(|text| number_or(SERVICES, text)),
            Field::Nsap => match self.word()? {
                [b'0', b'x' | b'X', digits @ ..] => self.dotted_hex(digits),
                _ => Err(Malformed),
            },
            Field::Atm => match self.word()? {
                [b'+', digits @ ..] => {
                    self.out.push(1);
                    self.out.extend(digits.iter().filter(|&&byte| byte != b'.'));
                    Ok(())
                }
                digits => {
                    self.out.push(0);
                    self.dotted_hex(digits)
                }
            },
            Field::Prefixes => {
                self.repeat(|fields| prefix(fields.word()?, fields.out).ok_or(Malformed))
            }
            _ => self.take().and(Err(Malformed)),
        }
    }

    fn coded_value(&mut self) -> Result<(), Cause> {
        self.string()?;
        if self.skip("-") {
            self.out.push(0);
        } else {
            self.string()?;
        }
        self.string()?;
        match self.peek() {
            None => Ok(()),
            Some(description) if description.is_quoted => self.unescaped(),
            // Parentheses split `120(5)` into two fields, and so move the code to this place.
            Some(_) => self.take().and(Err(Because("quote a description, and a value with `( )`"))),
        }
    }

    /// Reads `count` groups of `size` bytes, each written with at least `least` digits.
    fn hex_groups(
        &mut self,
        count: usize,
        separator: u8,
        size: usize,
        least: usize,
    ) -> Result<(), Cause> {
        let groups = self.word()?.split(|&byte| byte == separator);
        if groups.clone().count() != count {
            return Err(Malformed);
        }
        for group in groups {
            if !(least..=2 * size).contains(&group.len()) {
                return Err(Malformed);
            }
            let mut digits = [b'0'; 4];
            digits[4 - group.len()..].copy_from_slice(group);
            decode(&HEX, &digits[4 - 2 * size..], self.out).ok_or(Malformed)?;
        }
        Ok(())
    }

    fn host_identity(&mut self) -> Result<(), Cause> {
        let start = self.out.len();
        let algorithm = self.read(number)?;
        self.out.extend([0, algorithm, 0, 0]);
        decode(&HEX, self.word()?, self.out).ok_or(Malformed)?;
        self.out[start] = u8::try_from(self.out.len() - start - 4).or(Err(Malformed))?;
        let key_start = self.out.len();
        base64(self.word()?, self.out).ok_or(Malformed)?;
        let key_len = u16::try_from(self.out.len() - key_start).or(Err(Malformed))?;
        self.out[start + 2..start + 4].copy_from_slice(&key_len.to_be_bytes());
        Ok(())
    }

    /// Sets one bit for each token that is left.
    fn bits(&mut self, parse: impl Fn(&[u8]) -> Option<u16>) -> Result<(), Cause> {
        let start = self.out.len();
        while self.peek().is_some() {
            let bit = usize::from(self.read(&parse)?);
            self.out.resize(self.out.len().max(start + bit / 8 + 1), 0);
            self.out[start + bit / 8] |= 0x80 >> (bit % 8);
        }
        Ok(())
    }

    fn dotted_hex(&mut self, digits: &[u8]) -> Result<(), Cause> {
        self.text.clear();
        self.text.extend(digits.iter().filter(|&&byte| byte != b'.'));
        decode(&HEX, self.text, self.out).filter(|()| !self.text.is_empty()).ok_or(Malformed)
    }
}

/// `[!]family:address/length` (RFC 3123 §5).
fn prefix(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (negation, text) = text.strip_prefix(b"!").map_or((0, text), |rest| (0x80, rest));
    let (family, rest) = str::from_utf8(text).ok()?.split_once(':')?;
    let (address, bits) = rest.split_once('/')?;
    let (family, octets): (u8, &[u8]) = match family {
        "1" => (1, &address.parse::<Ipv4Addr>().ok()?.octets()),
        "2" => (2, &address.parse::<Ipv6Addr>().ok()?.octets()),
        _ => return None,
    };
    let len = octets.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    out.extend([0, family, number(bits.as_bytes())?, negation | len as u8]);
    out.extend(&octets[..len]);
    Some(())
}

/// Prints a valid field, unless it has no text form.
pub(super) fn print(field: Field, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let set_bits = (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] & (0x80 >> (bit % 8)) != 0);
    match (field, bytes) {
        (Field::Eui(_), _) => {
            join(bytes.chunks(1), b'-', out, |pair, out| encode(&HEXUPPER, pair, out))
        }
        (Field::Locator64, _) => {
            join(bytes.chunks(2), b':', out, |group, out| encode(&HEXUPPER, group, out))
        }
        (Field::HostIdentity, [tag_len, algorithm, _, _, rest @ ..]) => {
            let (tag, key) = rest.split_at_checked(usize::from(*tag_len))?;
            write!(out, "{algorithm} {} {}", HEXUPPER.encode(tag), BASE64.encode(key)).ok()?;
        }
        (Field::RelayType, [byte]) => write!(out, "{} {}", byte >> 7, byte & 0x7f).ok()?,
        (Field::NoGateway, _) => out.push(b'.'),
        (Field::A6Suffix, _) => {
            let suffix = bytes.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
            write!(out, "{}", Ipv6Addr::from_bits(suffix)).ok()?;
        }
        (Field::ShortBitmap, _) => {
            join(set_bits, b' ', out, |bit, out| print_type(Rtype(bit as u16), out))
        }
        (Field::Ports, _) => join(set_bits, b' ', out, print_number),
        (Field::Nsap, _) => write!(out, "0x{}", HEXUPPER.encode(bytes)).ok()?,
        (Field::Atm, [0, address @ ..]) => encode(&HEXUPPER, address, out),
        (Field::Atm, [1, digits @ ..]) => out.extend(b"+".iter().chain(digits)),
        (Field::Prefixes, _) => print_prefixes(bytes, out)?,
        _ => return None,
    }
    Some(())
}

fn print_prefixes(mut bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    while let Some((&[high, low, bits, len], rest)) = bytes.split_first_chunk() {
        let address;
        (address, bytes) = rest.split_at_checked(usize::from(len & 0x7f))?;
        let mut octets = [0; 16];
        octets.get_mut(..address.len())?.copy_from_slice(address);
        let sign = if len & 0x80 == 0 { "" } else { "!" };
        let space = if bytes.is_empty() { "" } else { " " };
        match [high, low] {
            [0, 1] => {
                write!(out, "{sign}1:{}/{bits}{space}", Ipv4Addr::from(*octets.first_chunk()?))
            }
            [0, 2] => write!(out, "{sign}2:{}/{bits}{space}", Ipv6Addr::from(octets)),
            _ => return None,
        }
        .ok()?;
    }
    Some(())
}
