//! Finds names that were probably meant to be absolute.

use wire::{Name, NameArray, NameBuf, Rtype};
use zone::{Finding, Findings, Place, Rrset, Severity, Zone};

use crate::fault::Shown;

/// Bounds the memory and the look-ups that a zone full of such names costs.
const MAX_DOTLESS_NAMES: usize = 10_000;

/// Besides those of two letters.
const COMMON_TOP_LEVELS: [&str; 20] = [
    "com", "net", "org", "edu", "gov", "mil", "int", "info", "biz", "arpa", "example", "test",
    "app", "aws", "cloud", "dev", "email", "online", "site", "xyz",
];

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

/// Relative targets that could be whole names. They are mistakes unless the zone holds them.
#[derive(Default)]
pub(crate) struct DotlessNames {
    names: Vec<DotlessName>,
    /// Of those with another last label, and of those with a common top-level domain. Each kind has
    /// its own limit, so that a large zone's own names leave room for the likely mistakes.
    counts: [usize; 2],
}

struct DotlessName {
    text: Box<[u8]>,
    name: NameBuf,
    is_mailbox: bool,
    has_common_top_level: bool,
    place: Place,
}

impl DotlessNames {
    /// An empty list for a later part of the text, with only the room that this one has left.
    pub(crate) fn continued(&self) -> Self {
        Self { names: Vec::new(), counts: self.counts }
    }

    #[inline]
    pub(crate) fn consider(
        &mut self,
        text: &[u8],
        name: &Name,
        is_mailbox: bool,
        origin: &Name,
        place: Place,
    ) {
        let Some(dot) = text.iter().rposition(|&byte| byte == b'.') else { return };
        let last = &text[dot + 1..];
        let is_word = last.len() >= 2 && last.iter().all(u8::is_ascii_alphabetic);
        if !is_word && !last.starts_with(b"xn--") {
            return;
        }
        let is_common = |top: &&str| last.eq_ignore_ascii_case(top.as_bytes());
        let has_common_top_level = last.len() == 2 || COMMON_TOP_LEVELS.iter().any(is_common);
        if self.counts[usize::from(has_common_top_level)] < MAX_DOTLESS_NAMES
            && !text[..dot].ends_with(b"\\")
            && !origin.is_root()
            && !is_doubled(name, origin)
        {
            let (text, name) = (text.into(), name.into());
            self.push(DotlessName { text, name, is_mailbox, has_common_top_level, place });
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.names.into_iter().for_each(|name| self.push(name));
    }

    fn push(&mut self, name: DotlessName) {
        let count = &mut self.counts[usize::from(name.has_common_top_level)];
        if *count < MAX_DOTLESS_NAMES {
            *count += 1;
            self.names.push(name);
        }
    }

    pub(crate) fn report_missing(self, zone: &Zone, findings: &mut Findings) {
        for dotless in self.names.iter().filter(|dotless| dotless.is_foreign_to(zone)) {
            let DotlessName { text, name, place, .. } = dotless;
            findings.push_with(Severity::Warning, || warning(text, name, *place));
        }
    }
}

impl DotlessName {
    fn is_foreign_to(&self, zone: &Zone) -> bool {
        let exists = |name: &Name| {
            let (Ok(index) | Err(index)) = zone.search(name);
            index < zone.node_count() && zone.node_at(index).owner.is_within(name)
        };
        let written = NameArray::from_text(&self.text, Name::ROOT).map_or(0, |it| it.label_count());
        // The first label of a mailbox is the user, and no name in the zone.
        let mut ancestors =
            self.name.ancestors().take(written).skip(self.is_mailbox.into()).enumerate();
        let Some((missing, encloser)) = ancestors.find(|(_, name)| exists(name)) else {
            return true;
        };
        // One missing label below a name of the zone is more likely a host that was forgotten.
        if missing == 0 || (missing == 1 && !self.has_common_top_level) {
            return false;
        }
        // A child zone, a DNAME or a wildcard may still answer. But a child's own server needs glue.
        let is_redirected = |name: &Name| {
            let Ok(node) = zone.search(name).map(|index| zone.node_at(index)) else { return false };
            let needs_no_glue =
                |set: Rrset<'_>| set.rdatas().all(|server| server != self.name.as_bytes());
            node.has(Rtype::DNAME) || node.rrset(Rtype::NS).is_some_and(needs_no_glue)
        };
        !is_redirected(encloser)
            && !ancestors.any(|(_, name)| is_redirected(name))
            && !NameArray::child(b"*", encloser).is_ok_and(|wildcard| exists(&wildcard))
    }
}

fn warning(text: &[u8], name: &Name, place: Place) -> Finding {
    let message = format!("{} has no final dot, so it means `{name}`", Shown(text));
    Finding::warning(place, message, "if it is a whole name, end it with a dot")
}
