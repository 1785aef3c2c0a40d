//! Reads names, which are most of a zone's text.

use wire::{Name, NameArray, NameError};
use zone::{Finding, Findings, Place, Severity};

use crate::characters::has_invisible_or_quote;
use crate::fault::Shown;
use crate::simd::{self, WIDTH};
use crate::{final_dot, slips};

/// Appends a name in wire form, and warns if it is unlikely to be the one that was meant.
#[inline]
pub(crate) fn append<'a>(
    text: &[u8],
    origin: &Name,
    out: &'a mut Vec<u8>,
    place: Place,
    findings: &mut Findings,
) -> Result<&'a Name, NameError> {
    let start = out.len();
    let text = match text {
        _ if ends_in_at(text) => match before_origin_label(text) {
            Some([]) => {
                out.extend_from_slice(origin.as_bytes());
                return Ok(Name::split(&out[start..])?.0);
            }
            relative => relative.unwrap_or(text),
        },
        _ => text,
    };
    append_as_written(text, origin, out, place, findings)
}

/// Like [`append`], for a name whose last label does not stand for the origin.
#[inline]
pub(crate) fn append_as_written<'a>(
    text: &[u8],
    origin: &Name,
    out: &'a mut Vec<u8>,
    place: Place,
    findings: &mut Findings,
) -> Result<&'a Name, NameError> {
    let start = out.len();
    if append_plain(text, origin, out).is_none() {
        out.truncate(start);
        let name = NameArray::from_text(text, origin)?;
        out.extend_from_slice(name.as_bytes());
        warn_of_spelling(text, &name, place, findings);
    }
    let (name, _) = Name::split(&out[start..])?;
    if !is_absolute(text) {
        final_dot::warn_if_doubled(text, name, origin, place, findings);
    }
    Ok(name)
}

#[inline]
pub(crate) fn ends_in_at(text: &[u8]) -> bool {
    matches!(text, [.., b'@'] | [.., b'@', b'.'])
}

/// The labels before a last label `@`, which is the origin. Registrars export `_sip._tls.@` and `@.`.
#[inline]
pub(crate) fn before_origin_label(text: &[u8]) -> Option<&[u8]> {
    match text.strip_suffix(b".").unwrap_or(text).strip_suffix(b"@")? {
        [] => Some(&[]),
        dotted @ [labels @ .., _] => {
            (is_absolute(dotted) && !labels.is_empty() && !is_absolute(labels)).then_some(labels)
        }
    }
}

/// Whether a name means the same under every origin.
pub(crate) fn ignores_origin(text: &[u8]) -> bool {
    is_absolute(text) && before_origin_label(text).is_none()
}

/// ASCII without escapes is copied whole, and then each dot becomes a label's length.
#[inline]
fn append_plain(text: &[u8], origin: &Name, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.push(0);
    out.extend_from_slice(text);
    let name = &mut out[start..];
    let mut len_at = 0;
    let mut end_label = |len_at: usize, end: usize| {
        let len = end - len_at - 1;
        (1..=Name::MAX_LABEL_LEN).contains(&len).then(|| name[len_at] = len as u8)
    };
    for (index, piece) in text.chunks(WIDTH).enumerate() {
        let mut dots = simd::dots(piece)?;
        while let Some(dot) = simd::pop(&mut dots) {
            let end = index * WIDTH + dot + 1;
            end_label(len_at, end)?;
            len_at = end;
        }
    }
    if *text.last()? == b'.' {
        name[len_at] = 0;
    } else {
        end_label(len_at, text.len() + 1)?;
        out.extend_from_slice(origin.as_bytes());
    }
    Some(())
}

/// Whether a name ends in a dot that is not escaped.
#[inline]
fn is_absolute(text: &[u8]) -> bool {
    let [before @ .., b'.'] = text else { return false };
    before.iter().rev().take_while(|&&byte| byte == b'\\').count().is_multiple_of(2)
}

#[cold]
fn warn_of_spelling(text: &[u8], name: &Name, place: Place, findings: &mut Findings) {
    if let Some((message, advice)) = slips::octal_escape(text) {
        findings.push(Finding::warning(place, message, advice));
    }
    // Those characters have warnings of their own.
    if !text.is_ascii() && !has_invisible_or_quote(text) {
        findings.push_with(Severity::Warning, || {
            let form =
                name.to_ascii_form().map_or("the `xn--` form".into(), |it| format!("`{it}`"));
            let advice = format!("resolvers ask for {form}; if the bytes are meant, escape them");
            Finding::warning(place, format!("the name {} is not ASCII", Shown(text)), advice)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_cut_reads_what_the_long_way_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (origin, long) = (NameArray::from_text(b"org", Name::ROOT).unwrap(), "x".repeat(62));
        let pieces = [
            "a",
            "B",
            "seven-7",
            "a.bc.d",
            ".",
            ".",
            "\\",
            "\\.",
            "065",
            "é",
            &long,
            &format!("{long}."),
        ];
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            let (mut out, mut findings) = (vec![7], Findings::default());
            let read = append(text.as_bytes(), &origin, &mut out, Place::NOWHERE, &mut findings);
            let expected = NameArray::from_text(text.as_bytes(), &origin);
            assert_eq!(
                read.map(Name::as_bytes).ok(),
                expected.as_deref().map(Name::as_bytes).ok(),
                "{text}"
            );
        }
    }
}
