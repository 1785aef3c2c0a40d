//! Tokens to record data in wire form.

use std::net::{Ipv4Addr, Ipv6Addr};

use data_encoding::{BASE32_DNSSEC, HEXUPPER_PERMISSIVE as HEX};
use wire::nsec3::Hash;
use wire::rdata::{self, Field};
use wire::{Name, NameError, Rtype, bitmap};
use zone::{Finding, Place};

use super::advice::{expected, synopsis};
use super::mnemonics::{self, number_or};
use super::scalar::{base64, decode, from_str};
use super::{number, parse_time, period, unescape_into};
use crate::fault::Fault;
use crate::lexer::Token;
use crate::parser::{Context, Notes};
use crate::{name, slips};

/// Kept from record to record, so that none allocates.
#[derive(Default)]
pub(crate) struct Buffers {
    pub(crate) rdata: Vec<u8>,
    text: Vec<u8>,
    types: Vec<Rtype>,
}

/// Why a field could not be read. The token at fault is the last one taken.
pub(super) enum Cause {
    Missing,
    Malformed,
    Name(NameError),
    Because(&'static str),
}

use Cause::{Because, Malformed, Missing};

pub(super) struct Fields<'a> {
    rtype: Rtype,
    tokens: &'a [Token<'a>],
    taken: usize,
    origin: &'a Name,
    place: Place,
    notes: &'a mut Notes,
    pub(super) out: &'a mut Vec<u8>,
    pub(super) text: &'a mut Vec<u8>,
    types: &'a mut Vec<Rtype>,
}

/// Leaves the data for `rtype` in `buffers.rdata`.
#[inline]
pub(crate) fn parse(
    rtype: Rtype,
    tokens: &[Token<'_>],
    context: &Context,
    place: Place,
    buffers: &mut Buffers,
    notes: &mut Notes,
) -> Result<(), Fault> {
    let Buffers { rdata: out, text, types } = buffers;
    out.clear();
    let origin = context.origin();
    let mut fields = Fields { rtype, tokens, taken: 0, origin, place, notes, out, text, types };
    // As in BIND, `\#` in a TXT record is the text `#` unless a length follows.
    let is_length =
        |token: &Token<'_>| !token.is_quoted && token.text.iter().all(u8::is_ascii_digit);
    let is_text = || rtype == Rtype::TXT && !tokens.get(1).is_some_and(is_length);
    match tokens {
        [first, ..] if first.is("\\#") && !is_text() => {
            fields.generic(rtype, context.is_transferred)
        }
        _ => fields.by_layout(rtype),
    }
}

impl<'a> Fields<'a> {
    #[inline]
    fn by_layout(&mut self, rtype: Rtype) -> Result<(), Fault> {
        for &(label, field) in rtype.layout().fields {
            let start = self.out.len();
            let field = field.resolve(self.out, self.peek().is_none());
            self.field(field).map_err(|cause| self.fault(rtype, label, field, cause))?;
            let (before, bytes) = self.out.split_at(start);
            field.check(before, bytes).map_err(|fault| {
                let message = rdata::Invalid { rtype, field: label, fault }.to_string();
                Fault::new(self.line(), message, expected(field))
            })?;
        }
        if let Some(extra) = self.peek() {
            let message = format!("{} follows the end of the {rtype} record", extra.shown());
            let advice = format!("{}, and a comment starts with `;`", synopsis(rtype));
            return Err(Fault::new(extra.line, message, advice));
        }
        if self.out.len() > rdata::MAX_LEN {
            let message = format!("the {rtype} record's data takes {} bytes", self.out.len());
            let advice = format!("a record holds at most {}", rdata::MAX_LEN);
            return Err(Fault::new(self.place.line, message, advice));
        }
        Ok(())
    }

    /// RFC 3597 §5.
    fn generic(&mut self, rtype: Rtype, is_transferred: bool) -> Result<(), Fault> {
        self.taken = 1;
        let stated = self.read(number::<u16>).and_then(|len| {
            self.peek().map_or(Ok(()), |_| self.field(Field::Hex))?;
            Ok(usize::from(len))
        });
        let stated = stated.map_err(|cause| self.fault(rtype, "data", Field::Opaque, cause))?;
        let message = match rdata::validate_transferred(rtype, self.out) {
            _ if stated != self.out.len() => {
                format!(
                    "the data has {} bytes, but its length is given as {stated}",
                    self.out.len()
                )
            }
            Ok(None) => return Ok(()),
            Ok(Some(invalid)) if is_transferred => {
                let advice = "it is served as the primary sent it; mend it there";
                self.notes.findings.push(Finding::warning(self.place, invalid.to_string(), advice));
                return Ok(());
            }
            Ok(Some(invalid)) | Err(invalid) => invalid.to_string(),
        };
        let advice = "`\\#` takes the length and the bytes of the type's wire form (RFC 3597 §5)";
        Err(Fault::new(self.place.line, message, advice))
    }

    #[inline]
    fn field(&mut self, field: Field) -> Result<(), Cause> {
        let byte = |words| move |text: &[u8]| number_or(words, text).map(|byte: u8| [byte]);
        match field {
            Field::U8 => self.put(|text| number(text).map(u8::to_be_bytes)),
            Field::U16 => self.put(|text| number(text).map(u16::to_be_bytes)),
            Field::U32 => self.put(|text| number(text).map(u32::to_be_bytes)),
            Field::KeyFlags => self.put(|text| mnemonics::key_flags(text).map(u16::to_be_bytes)),
            Field::Period => self.put(|text| period(text).map(u32::to_be_bytes)),
            Field::Time => self.put(|text| {
                // Dates wrap round, as serial numbers do (RFC 4034 §3.1.5).
                let date = parse_time(text).map(|seconds| seconds as u32);
                date.or_else(|| number(text).filter(|_| text.len() <= 10)).map(u32::to_be_bytes)
            }),
            Field::Type => self.put(|text| type_or_number(text).map(|rtype| rtype.0.to_be_bytes())),
            Field::Algorithm => self.put(byte(mnemonics::ALGORITHMS)),
            Field::DigestType => self.put(byte(mnemonics::DIGEST_TYPES)),
            Field::KeyProtocol => self.put(byte(mnemonics::KEY_PROTOCOLS)),
            Field::IpProtocol => self.put(byte(mnemonics::IP_PROTOCOLS)),
            Field::SyncScheme => self.put(byte(mnemonics::SYNC_SCHEMES)),
            Field::CertificateType => {
                self.put(|text| number_or(mnemonics::CERTIFICATE_TYPES, text).map(u16::to_be_bytes))
            }
            Field::Ipv4 => self.put(|text| from_str(text).as_ref().map(Ipv4Addr::octets)),
            Field::Ipv6 => self.put(|text| from_str(text).as_ref().map(Ipv6Addr::octets)),
            Field::Name => self.name(),
            Field::NameList => self.repeat(Self::name),
            Field::Digits | Field::Tag => self.string(),
            Field::String => self.free_text(Self::string),
            Field::Strings => self.free_text(|fields| fields.repeat(Self::string)),
            Field::Text => self.free_text(Self::unescaped),
            Field::Salt => self.counted(|text, out| match text {
                b"-" => Some(()),
                _ => decode(&HEX, text, out),
            }),
            Field::Hash => self.counted(|text, out| {
                let usual = Hash::from_label(text).map(|hash| out.extend_from_slice(&hash.0));
                usual.or_else(|| decode(&BASE32_DNSSEC, text, out))
            }),
            Field::Base64OrDash if self.skip("-") => Ok(()),
            Field::Base64 | Field::Base64OrDash => self.joined(base64),
            Field::Hex | Field::Digest(..) => self.joined(|text, out| decode(&HEX, text, out)),
            Field::Bitmap => self.bitmap(),
            Field::ServiceParams => self.service_params(),
            Field::Location => self.location(),
            Field::Absent => Ok(()),
            _ => self.rare(field),
        }
    }

    fn name(&mut self) -> Result<(), Cause> {
        let token = self.take()?;
        let place = Place { line: token.line, ..self.place };
        let name = name::append(token.text, self.origin, self.out, place, &mut self.notes.findings);
        let name = name.map_err(Cause::Name)?;
        if !token.text.ends_with(b".") {
            let is_mailbox = matches!((self.rtype, self.taken), (Rtype::SOA, 2) | (Rtype::RP, 1));
            self.notes.dotless_names.consider(token.text, name, is_mailbox, self.origin, place);
        }
        Ok(())
    }

    /// Calls `read`, and warns if the strings that it took are unlikely to be those that were meant.
    #[inline(never)]
    fn free_text(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let first = self.taken;
        read(self)?;
        let strings = &self.tokens[first..self.taken];
        if !slips::are_plain_strings(strings)
            && let Some((line, (message, advice))) = slips::in_strings(self.rtype, strings)
        {
            self.notes.findings.push(Finding::warning(
                Place { line, ..self.place },
                message,
                advice,
            ));
        }
        Ok(())
    }

    pub(super) fn string(&mut self) -> Result<(), Cause> {
        let start = self.out.len();
        self.out.push(0);
        self.unescaped()?;
        let too_long = Because("a string holds at most 255 bytes; split it: \"first\" \"second\"");
        self.out[start] = u8::try_from(self.out.len() - start - 1).or(Err(too_long))?;
        Ok(())
    }

    pub(super) fn unescaped(&mut self) -> Result<(), Cause> {
        unescape_into(self.take()?.text, self.out).ok_or(Cause::Name(NameError::BadEscape))
    }

    fn bitmap(&mut self) -> Result<(), Cause> {
        self.types.clear();
        self.repeat(|fields| fields.read(Rtype::from_text).map(|rtype| fields.types.push(rtype)))?;
        self.types.sort_unstable();
        bitmap::write(self.types.iter().copied(), self.out);
        Ok(())
    }

    /// Decodes one token behind a length byte.
    #[inline]
    fn counted(&mut self, decode: impl Fn(&[u8], &mut Vec<u8>) -> Option<()>) -> Result<(), Cause> {
        let start = self.out.len();
        self.out.push(0);
        decode(self.word()?, self.out).ok_or(Malformed)?;
        self.out[start] = u8::try_from(self.out.len() - start - 1).or(Err(Malformed))?;
        Ok(())
    }

    /// Decodes all the tokens that are left as one text.
    #[inline]
    fn joined(&mut self, decode: impl Fn(&[u8], &mut Vec<u8>) -> Option<()>) -> Result<(), Cause> {
        let first = self.taken;
        let text = if self.tokens.len() == first + 1 {
            self.word()?
        } else {
            self.text.clear();
            self.repeat(|fields| fields.word().map(|word| fields.text.extend_from_slice(word)))?;
            &self.text[..]
        };
        decode(text, self.out).ok_or_else(|| {
            let is_foreign = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"+/=".contains(byte);
            let mut tokens = self.tokens[first..].iter();
            let at_fault = tokens.position(|token| token.text.iter().any(is_foreign));
            self.taken = first + 1 + at_fault.unwrap_or(0);
            Malformed
        })
    }

    /// Calls `read` until no token is left, and at least once.
    #[inline]
    pub(super) fn repeat(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        read(self)?;
        while self.peek().is_some() {
            read(self)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn put<const N: usize>(
        &mut self,
        parse: impl FnOnce(&[u8]) -> Option<[u8; N]>,
    ) -> Result<(), Cause> {
        self.read(parse).map(|bytes| self.out.extend_from_slice(&bytes))
    }

    #[inline]
    pub(super) fn read<T>(&mut self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, Cause> {
        parse(self.word()?).ok_or(Malformed)
    }

    #[inline]
    pub(super) fn word(&mut self) -> Result<&'a [u8], Cause> {
        let token = self.take()?;
        if token.is_quoted { Err(Because("write it without quotes")) } else { Ok(token.text) }
    }

    /// Takes the next token if it is `word`.
    pub(super) fn skip(&mut self, word: &str) -> bool {
        self.peek().is_some_and(|token| token.is(word)) && self.take().is_ok()
    }

    #[inline]
    pub(super) fn take(&mut self) -> Result<&'a Token<'a>, Cause> {
        self.peek().inspect(|_| self.taken += 1).ok_or(Missing)
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<&'a Token<'a>> {
        self.tokens.get(self.taken)
    }

    fn line(&self) -> u32 {
        self.tokens[..self.taken].last().map_or(self.place.line, |token| token.line)
    }

    #[cold]
    fn fault(&self, rtype: Rtype, label: &str, field: Field, cause: Cause) -> Fault {
        let (advice, token) = match (cause, self.tokens[..self.taken].last()) {
            (Missing, _) | (_, None) => {
                let advice = match field {
                    Field::Opaque | Field::Location | Field::CodedValue => expected(field).into(),
                    _ => synopsis(rtype),
                };
                return Fault::new(
                    self.line(),
                    format!("the {rtype} record lacks its {label}"),
                    advice,
                );
            }
            (Malformed, Some(token)) => (expected(field).into(), token),
            (Cause::Name(error), Some(token)) => (error.to_string(), token),
            (Because(reason), Some(token)) => (reason.into(), token),
        };
        let message = format!("{} is not valid as the {rtype} record's {label}", token.shown());
        Fault::new(token.line, message, advice)
    }
}

pub(super) fn type_or_number(text: &[u8]) -> Option<Rtype> {
    Rtype::from_text(text).or_else(|| number(text).map(Rtype))
}
