//! The PKCS#11 URI (RFC 7512) in a key file's `Label`.
//!
//! A URI may hold a PIN. Only `token`, `object` and `id` are kept, and no error quotes the text.

use std::fmt::Write;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};

const SCHEME: &str = "pkcs11:";

/// Names a private key by its `CKA_LABEL`, its `CKA_ID`, or both.
#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(crate) struct KeyUri {
    /// The token's label.
    pub(crate) token: Option<Vec<u8>>,
    pub(crate) object: Option<Vec<u8>>,
    pub(crate) id: Option<Vec<u8>>,
}

impl KeyUri {
    /// Also reads what BIND's manual has shown: a URI without its scheme, and a bare label.
    pub(crate) fn parse(label: &[u8]) -> Result<Self, String> {
        let text = std::str::from_utf8(label).or(Err("its `Label` is not text"))?;
        let text = text.trim_end_matches(['\0', '\r', '\n']);
        let uri = match text.split_at_checked(SCHEME.len()) {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case(SCHEME) => rest,
            _ if text.contains('=') || text.is_empty() => text,
            _ => return Ok(Self { object: Some(text.into()), ..Self::default() }),
        };
        let path = uri.split_once('?').map_or(uri, |(path, _query)| path);
        let mut parsed = Self::default();
        for (name, value) in path.split(';').filter_map(|attribute| attribute.split_once('=')) {
            let field = match name.trim().to_ascii_lowercase().as_str() {
                "token" => &mut parsed.token,
                "object" => &mut parsed.object,
                "id" => &mut parsed.id,
                // The config gives the module and the PIN. What narrows the search is not needed
                // either, since a key is used only once its signature has verified.
                _ => continue,
            };
            let value = unescape(value).ok_or_else(|| {
                format!("the `{name}` in its `Label` has a `%` without two hexadecimal digits")
            })?;
            if field.replace(value).is_some() {
                return Err(format!("its `Label` has `{name}` twice"));
            }
        }
        if parsed.object.iter().chain(&parsed.id).all(Vec::is_empty) {
            return Err("its `Label` names no key; give it an `object` or an `id`".into());
        }
        Ok(parsed)
    }

    /// The value of a `Label` field, which ends in a zero byte as BIND's does.
    pub(crate) fn to_label(&self) -> Vec<u8> {
        let attributes = [("token", &self.token), ("object", &self.object), ("id", &self.id)];
        let attributes = attributes.into_iter().filter_map(|(name, value)| {
            Some(format!("{name}={}", escape(value.as_ref()?, name == "id")))
        });
        format!("{SCHEME}{}\0", Vec::from_iter(attributes).join(";")).into()
    }

    /// The object, for an error.
    pub(super) fn describe_object(&self) -> String {
        let label = self.object.iter().map(|label| format!(" `{}`", printable(label)));
        let id = self.id.iter().map(|id| match id.windows(4).any(|part| part == b"pin-") {
            true => " with the id ...".into(),
            false => format!(" with the id {}", HEXLOWER.encode(id)),
        });
        format!("object{}", String::from_iter(label.chain(id)))
    }
}

/// A label, unless it may be a PIN, or have swallowed one after a mistyped separator.
pub(super) fn printable(label: &[u8]) -> &str {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" -._".contains(byte);
    let is_safe = label.iter().all(is_plain) && !label.iter().all(u8::is_ascii_digit);
    std::str::from_utf8(label).ok().filter(|_| is_safe).unwrap_or("...")
}

fn unescape(value: &str) -> Option<Vec<u8>> {
    let mut parts = value.as_bytes().split(|&byte| byte == b'%');
    let mut bytes = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.extend(HEXLOWER_PERMISSIVE.decode(digits).ok()?);
        bytes.extend(rest);
    }
    Some(bytes)
}

fn escape(value: &[u8], escapes_all: bool) -> String {
    let mut text = String::new();
    for &byte in value {
        if !escapes_all && (byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(token: Option<&str>, object: Option<&str>, id: Option<&[u8]>) -> KeyUri {
        KeyUri { token: token.map(Vec::from), object: object.map(Vec::from), id: id.map(Vec::from) }
    }

    #[test]
    fn labels_are_read_and_written() {
        for (label, expected) in [
            ("pkcs11:object=k\0", uri(None, Some("k"), None)),
            ("PKCS11:token=t;id=%01%fF?pin-value=a;id=b", uri(Some("t"), None, Some(b"\x01\xff"))),
            ("pkcs11:serial=1;object=a:b%3B;type=private", uri(None, Some("a:b;"), None)),
            ("token=a%20b;object=k;pin-value=%", uri(Some("a b"), Some("k"), None)),
            ("pkcs11:object=;id=ab", uri(None, Some(""), Some(b"ab"))),
            ("my key 100%", uri(None, Some("my key 100%"), None)),
        ] {
            assert_eq!(KeyUri::parse(label.as_bytes()).as_ref(), Ok(&expected), "{label}");
            assert_eq!(KeyUri::parse(&expected.to_label()), Ok(expected));
        }
    }

    #[test]
    fn a_label_that_names_no_one_key_is_refused() {
        for label in ["", "pkcs11:", "pkcs11:token=t", "id=", "id=%1", "id=%+1", "id=a;id=a"] {
            assert!(KeyUri::parse(label.as_bytes()).is_err(), "{label}");
        }
    }
}
