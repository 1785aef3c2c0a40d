//! A record's data as PowerDNS spells it. Clients compare that text with what they want, and would
//! plan the same change for ever if it read back otherwise.

use wire::Rtype;

/// Of a LOC: the size and the two precisions, after two angles and the altitude (RFC 1876 §3).
const FIRST_LOC_SIZE: usize = 9;

pub(super) fn content(rtype: Rtype, rdata: &[u8]) -> String {
    let mut bytes = Vec::new();
    zonefile::print_rdata(rtype, rdata, &mut bytes);
    let text = String::from_iter(bytes.into_iter().map(char::from));
    let respell = |word: fn(usize, &str) -> String| {
        Vec::from_iter(words(&text).enumerate().map(|(at, it)| word(at, it))).join(" ")
    };
    match rtype {
        _ if text.starts_with("\\# ") => text.to_ascii_lowercase(),
        Rtype::DS
        | Rtype::CDS
        | Rtype::DLV
        | Rtype::SSHFP
        | Rtype::TLSA
        | Rtype::SMIMEA
        | Rtype::ZONEMD
        | Rtype::EUI48
        | Rtype::EUI64 => text.to_ascii_lowercase(),
        Rtype::LOC => respell(|at, word| match word.strip_suffix('m') {
            Some(metres) if at >= FIRST_LOC_SIZE && !word.contains('.') => format!("{metres}.00m"),
            _ => word.into(),
        }),
        Rtype::SVCB | Rtype::HTTPS => {
            respell(|at, word| if at < 2 { name(word) } else { service_parameter(word) })
        }
        _ if text.contains('\\') => respell(|_, word| name(word)),
        _ => text,
    }
}

/// `@` and `$` need an escape only in a zone file. A last label `@` would read as the origin.
fn name(word: &str) -> String {
    let is_plain = !word.contains('"') && !word.contains("\\\\") && !word.ends_with("@.");
    if is_plain { word.replace("\\@", "@").replace("\\$", "$") } else { word.into() }
}

fn service_parameter(word: &str) -> String {
    let needs_quotes = |value: &str| value.contains([' ', '\\', ';', '(', ')']);
    match word.split_once('=') {
        Some(("alpn", value)) if !needs_quotes(value) => word.replace('"', ""),
        Some(("ech", value)) => format!("ech=\"{value}\""),
        _ => word.into(),
    }
}

/// Splits at the blanks that are neither quoted nor escaped.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |character| {
        let is_literal = std::mem::take(&mut is_escaped);
        is_escaped = !is_literal && character == '\\';
        is_quoted ^= !is_literal && character == '"';
        !is_literal && !is_quoted && character == ' '
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_reads_back_as_it_was_given() {
        for (rtype, text) in [
            (Rtype::HTTPS, r#"1 . alpn=h2,h3 ech="AAEC" key65000="a alpn=\"b\"""#),
            (Rtype::SVCB, r#"1 a$b. alpn="a b""#),
            (Rtype::LOC, "1 2 3.000 N 4 5 6.000 E 7.00m 0.50m 10000.00m 10.00m"),
            (Rtype::EUI48, "00-00-5e-00-53-2a"),
            (Rtype::RP, r"a@b. b.\@."),
            (Rtype::TXT, r#""a \\@ \" b""#),
        ] {
            assert_eq!(content(rtype, &zonefile::parse_rdata(rtype, text).unwrap()), text);
        }
    }
}
