//! Finds names that were probably meant to be absolute.

use wire::{Name, NameBuf};
use zone::{Finding, Findings, Place, Severity, Zone};

use crate::fault::Shown;

/// Bounds the memory and the look-ups that a zone full of such names costs.
const MAX_DOTLESS_NAMES: usize = 10_000;

const COMMON_TOP_LEVELS: [&str; 12] =
    ["com", "net", "org", "edu", "gov", "mil", "int", "info", "biz", "arpa", "example", "test"];

/// Warns of a relative `name` that holds its origin twice.
#[inline]
pub(crate) fn warn_if_doubled(
    text: &[u8],
    name: &Name,
    origin: &Name,
    place: Place,
    findings: &mut Findings,
) {
    if is_doubled(name, origin) {
        findings.push_with(Severity::Warning, || warning(text, name, place));
    }
}

/// A single label is no sign, since `nl.nl.` is a name like any other in a top-level zone.
#[inline]
fn is_doubled(name: &Name, origin: &Name) -> bool {
    let (bytes, suffix) = (name.as_bytes(), origin.as_bytes());
    let (written, labels) = (&bytes[..bytes.len() - suffix.len()], &suffix[..suffix.len() - 1]);
    let Some(start) = written.len().checked_sub(labels.len()) else { return false };
    written[start..].eq_ignore_ascii_case(labels)
        && !origin.is_root()
        && name.label_count() > 2
        && name.ancestors().any(|ancestor| ancestor.as_bytes().len() == bytes.len() - start)
}

/// Relative targets that end like a whole name. They are mistakes unless the zone holds them.
#[derive(Default)]
pub(crate) struct DotlessNames(Vec<(Box<[u8]>, NameBuf, Place)>);

impl DotlessNames {
    #[inline]
    pub(crate) fn consider(&mut self, text: &[u8], name: &Name, origin: &Name, place: Place) {
        let Some(dot) = text.iter().rposition(|&byte| byte == b'.') else { return };
        let last = &text[dot + 1..];
        let is_country = last.len() == 2 && last.iter().all(u8::is_ascii_alphabetic);
        let is_common = |top: &&str| last.eq_ignore_ascii_case(top.as_bytes());
        if !last.is_empty()
            && (is_country || COMMON_TOP_LEVELS.iter().any(is_common))
            && self.0.len() < MAX_DOTLESS_NAMES
            && !origin.is_root()
            && !is_doubled(name, origin)
        {
            self.0.push((text.into(), name.into(), place));
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.0.extend(other.0.into_iter().take(MAX_DOTLESS_NAMES - self.0.len()));
    }

    pub(crate) fn report_missing(self, zone: &Zone, findings: &mut Findings) {
        for (text, name, place) in self.0 {
            // With anything at or below its last written label, it is one of the zone's own.
            let written = text.iter().filter(|&&byte| byte == b'.').count();
            let Some(branch) = name.ancestors().nth(written) else { continue };
            let (Ok(index) | Err(index)) = zone.search(branch);
            if index == zone.node_count() || !zone.node_at(index).owner.is_within(branch) {
                findings.push_with(Severity::Warning, || warning(&text, &name, place));
            }
        }
    }
}

fn warning(text: &[u8], name: &Name, place: Place) -> Finding {
    let message = format!("{} has no final dot, so it means `{name}`", Shown(text));
    Finding::warning(place, message, "if it is a whole name, end it with a dot")
}
