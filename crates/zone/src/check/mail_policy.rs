//! Warnings about SPF, DKIM and DMARC texts that mail servers cannot read.

use wire::{Name, Rtype, rdata};

use super::Subject;
use crate::{Finding, Findings, Rrset};

const VERSION_TAGS: [(&str, &str); 3] =
    [("v=spf1", "SPF"), ("v=DKIM1", "DKIM"), ("v=DMARC1", "DMARC")];

pub(super) fn check(subject: Subject<'_>, owner: &Name, set: Rrset<'_>, findings: &mut Findings) {
    if !matches!(set.rtype(), Rtype::TXT | Rtype::SPF) {
        return;
    }
    for data in set.rdatas() {
        let Some((kind, fault, advice)) = mistake(data) else { continue };
        findings.warn(|| {
            let message = format!("the {kind} text of `{owner}` {fault}");
            Finding::warning(subject.place(owner, set.key, Some(data)), message, advice)
        });
    }
}

/// The kind of policy, what is wrong with it, and what to do.
fn mistake(data: &[u8]) -> Option<(&'static str, String, &'static str)> {
    let first = rdata::strings(data).next()?;
    let unquoted = match first {
        [b'"', rest @ ..] | [b'\'', rest @ .., b'\''] => rest,
        _ => first,
    };
    let (_, kind) = VERSION_TAGS.into_iter().find(|(tag, _)| {
        unquoted.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()))
    })?;
    if unquoted.len() < first.len() {
        let advice = "mail servers ignore such a text; keep only the outer quotes";
        return Some((kind, "starts with a quote that is part of the data".into(), advice));
    }
    let text: Vec<u8> = rdata::strings(data).flatten().copied().collect();
    let fault = String::from_utf8_lossy(&text).chars().find_map(|character| {
        let what = match character {
            '\u{2010}'..='\u{2015}' | '\u{2212}' => "a typographic dash",
            '\u{2018}'..='\u{201f}' | '«' | '»' => "a typographic quote",
            char::REPLACEMENT_CHARACTER => return Some("holds a byte that is not ASCII".into()),
            _ if character.is_ascii() || is_invisible(character) => return None,
            _ => "which is not ASCII",
        };
        Some(format!("holds `{character}` (U+{:04X}), {what}", u32::from(character)))
    })?;
    Some((
        kind,
        fault,
        "mail servers take only ASCII here; type the text again, with the plain `-`",
    ))
}

/// The reader of zone text has named these already.
fn is_invisible(character: char) -> bool {
    character.is_whitespace()
        || matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}
