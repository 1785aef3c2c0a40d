//! Reads names, which are most of a zone's text.

use wire::{Name, NameArray, NameError};
use zone::{Finding, Findings, Place, Severity};

use crate::fault::Shown;
use crate::final_dot;
use crate::simd::{self, WIDTH};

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
    if text == b"@" {
        out.extend_from_slice(origin.as_bytes());
        return Ok(Name::split(&out[start..])?.0);
    }
    if append_plain(text, origin, out).is_none() {
        out.truncate(start);
        out.extend_from_slice(NameArray::from_text(text, origin)?.as_bytes());
        if !text.is_ascii() {
            findings.push_with(Severity::Warning, || not_ascii(text, place));
        }
    }
    let (name, _) = Name::split(&out[start..])?;
    if !is_absolute(text) {
        final_dot::warn_if_doubled(text, name, origin, place, findings);
    }
    Ok(name)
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
pub(crate) fn is_absolute(text: &[u8]) -> bool {
    let [before @ .., b'.'] = text else { return false };
    before.iter().rev().take_while(|&&byte| byte == b'\\').count().is_multiple_of(2)
}

fn not_ascii(text: &[u8], place: Place) -> Finding {
    let advice = "an international name needs its `xn--` form; if the bytes are meant, escape them";
    Finding::warning(place, format!("the name {} is not ASCII", Shown(text)), advice)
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
