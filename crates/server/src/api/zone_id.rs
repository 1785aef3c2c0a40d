//! The id of a zone or a TSIG key in a path: its name, with `=XX` for each unusual byte.

use std::fmt::Write;

use wire::{Name, NameBuf};

pub(super) fn encode(name: &Name) -> String {
    if name.is_root() {
        return "=2E".into();
    }
    let mut id = String::with_capacity(name.as_bytes().len());
    for byte in name.to_string().bytes() {
        match byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-') {
            true => id.push(byte.into()),
            false => _ = write!(id, "={byte:02X}"),
        }
    }
    id
}

/// The final dot may be left out.
pub(super) fn decode(id: &str) -> Option<NameBuf> {
    let mut parts = id.split('=');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        text.push(u8::from_str_radix(digits, 16).ok().filter(u8::is_ascii)?.into());
        text.push_str(rest);
    }
    let name: NameBuf = text.parse().ok()?;
    Some(NameBuf::from(&*name.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_leads_back_to_its_name() {
        for (name, id) in [(".", "=2E"), ("0/25.a_b.", "0=2F25.a=5Fb."), (r"a\.b.", "a=5C.b.")] {
            let name: NameBuf = name.parse().unwrap();
            assert_eq!((encode(&name), decode(id)), (id.into(), Some(name)));
        }
        assert_eq!(
            [decode("a=2"), decode("a=zz"), decode("a..b"), decode("=é.")],
            [None, None, None, None]
        );
    }
}
