//! The `names` of an `allow-update` entry.

use std::iter;
use std::str::FromStr;

use diagnostic::Diagnostic;
use wire::{Name, NameBuf};

use crate::reverse_name::{Reach, ReverseZone};
use crate::value::deserialize_from_text;

/// Top-level domains that mark a full name even in a pattern, which has no zone to compare with.
const COMMON_TLDS: [&str; 4] = ["com", "net", "org", "arpa"];
/// The characters of lists, globs, regular expressions, templates and IPv6 addresses.
const FOREIGN_SYNTAX: &str = ",;:*?@%!^$|[]{}()<>\"'";
/// Four octets, `in-addr` and `arpa`.
const REVERSE_IPV4_LABELS: usize = 6;

/// A name relative to the zone, such as `www`, `@`, `_acme-challenge.**`, `**.lab` or `below lab`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamePattern {
    text: String,
    /// The labels, as a name below the root.
    labels: NameBuf,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    Exact,
    /// `labels.**`: any labels may stand between these and the zone's name.
    AtAnyDepth,
    /// `**.labels`: that name, and every name below it.
    Subtree,
    /// `below labels`: every name below that name, like BIND's `wildcard` rule.
    Below,
}

impl NamePattern {
    pub fn matches(&self, apex: &Name, owner: &Name) -> bool {
        owner.without(apex).is_some_and(|relative| self.matches_labels(&relative))
    }

    /// Like [`Self::matches`], for an entry that denies. A zone from a source, a catalog or
    /// `addzone` meets its pattern's names only after the config was accepted. If a name has a
    /// fault there, the entry must still deny what the operator meant.
    pub(crate) fn may_match(&self, apex: &Name, owner: &Name, is_for_cuts: bool) -> bool {
        let matches_before = |rest| owner.without(rest).is_some_and(|it| self.matches_labels(&it));
        self.matches(apex, owner)
            || (self.repeats(apex) && self.matches_labels(owner))
            || self.rest_of_zone_name(apex).is_some_and(matches_before)
            || self.is_address_in(apex)
            || self.reverse_fault(apex, is_for_cuts).is_some()
    }

    /// Why the pattern cannot match what was meant in the zone `apex`, or else in any zone.
    pub(crate) fn fault(&self, apex: Option<&Name>) -> Option<String> {
        let text = &self.text;
        let problem = match apex {
            Some(apex) if self.repeats(apex) => format!(
                "`{text}` holds the zone's name, so it would match only `{}{apex}`; leave out \
                 the zone's name, and write `@` for the apex",
                self.labels
            ),
            Some(apex) if self.is_address_in(apex) => format!(
                "`{text}` is an address, and no name in `{apex}`; give only the labels that stand \
                 before the zone's name, such as `80` for 192.0.2.80 in 2.0.192.in-addr.arpa"
            ),
            _ if self.ends_in_tld(apex) => format!(
                "`{text}` looks like a full name, but `names` are relative to the zone; leave out \
                 the zone's name, or write `{text}.@` if all these labels stand before it"
            ),
            _ => return None,
        };
        Some(problem)
    }

    /// A further fault in the zone `apex`, for an entry that denies. It `is_for_cuts` if it covers
    /// only the types of a delegation.
    pub(crate) fn fault_if_denied_in(&self, apex: &Name, is_for_cuts: bool) -> Option<String> {
        let text = &self.text;
        if self.rest_of_zone_name(apex).is_some() {
            return Some(format!(
                "`{text}` ends in the start of the zone's name, so it would deny only `{}{apex}`; \
                 leave out the zone's labels, or write `{text}.@` if that name is meant",
                self.labels
            ));
        }
        self.reverse_fault(apex, is_for_cuts).map(|fault| format!("`{text}` {fault}"))
    }

    /// In BIND's `update-policy`, `*.lab` covers all names below `lab`. Here it is one name.
    pub(crate) fn fault_if_denied(&self) -> Option<String> {
        let (text, rest) = (&self.text, self.text.strip_prefix('*')?);
        (!rest.starts_with('*')).then(|| {
            format!(
                "`{text}` would deny only the wildcard's own records; write `*{text}` to deny a \
                 name and all below it, or '\\{text}' for the wildcard alone"
            )
        })
    }

    /// For an entry that allows. The pattern is valid, but BIND's users expect more of it.
    pub(crate) fn doubt_if_granted(&self) -> Option<Diagnostic> {
        let (text, rest) = (&self.text, self.text.strip_prefix('*')?);
        let parent = match rest {
            "" | ".**" => "@",
            _ => rest.strip_prefix('.')?.trim_end_matches(".**"),
        };
        Some(Diagnostic::warning(
            format!("in `allow-update`, `{text}` matches only the wildcard's own records"),
            format!(
                r#"write "below {parent}" for every name below it, or '\{text}' for the wildcard alone"#
            ),
        ))
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    fn matches_labels(&self, name: &Name) -> bool {
        match self.form {
            Form::Exact => *name == *self.labels,
            Form::Subtree => name.is_within(&self.labels),
            Form::Below => name.is_below(&self.labels),
            Form::AtAnyDepth => {
                let wanted = &self.labels.as_bytes()[..self.labels.as_bytes().len() - 1];
                name.as_bytes()
                    .get(..wanted.len())
                    .is_some_and(|it| it.eq_ignore_ascii_case(wanted))
            }
        }
    }

    /// A last label `@` says that the labels before it are meant as they stand.
    fn is_explicit(&self) -> bool {
        self.text.ends_with('@')
    }

    fn repeats(&self, apex: &Name) -> bool {
        !self.is_explicit() && !apex.is_root() && self.labels.is_within(apex)
    }

    /// What is left of `apex` if the labels end in its start: `example.org` for `www.corp` in
    /// `corp.example.org`. In a reverse zone, octets repeat by chance.
    fn rest_of_zone_name<'a>(&self, apex: &'a Name) -> Option<&'a Name> {
        if self.is_explicit() || self.labels.label_count() < 2 || ReverseZone::of(apex).is_some() {
            return None;
        }
        iter::successors(apex.parent(), |name| name.parent())
            .find(|rest| apex.without(rest).is_some_and(|start| self.labels.is_within(&start)))
    }

    fn reverse_fault(&self, apex: &Name, is_for_cuts: bool) -> Option<String> {
        let reach = match self.form {
            Form::Exact if !is_for_cuts => Reach::Address,
            Form::Exact | Form::Subtree | Form::Below => Reach::Network,
            Form::AtAnyDepth => Reach::AnyDepth,
        };
        ReverseZone::of(apex).filter(|_| !self.is_explicit())?.fault(&self.labels, reach)
    }

    fn is_address_in(&self, apex: &Name) -> bool {
        let count = self.labels.label_count();
        !self.is_explicit()
            && count > 1
            && count + apex.label_count() > REVERSE_IPV4_LABELS
            && self.labels.labels().all(|label| label.iter().all(u8::is_ascii_digit))
            && "in-addr.arpa".parse().is_ok_and(|reverse: NameBuf| apex.is_within(&reverse))
    }

    fn ends_in_tld(&self, apex: Option<&Name>) -> bool {
        let own = apex.and_then(|apex| apex.labels().last());
        let mut tlds = COMMON_TLDS.map(str::as_bytes).into_iter().chain(own);
        let last = self.labels.labels().skip(1).last();
        !self.is_explicit()
            && self.form != Form::AtAnyDepth
            && !apex.is_some_and(Name::is_root)
            && last.is_some_and(|last| tlds.any(|tld| last.eq_ignore_ascii_case(tld)))
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.ends_with('.') {
            return Err(format!("`{text}` is absolute; give names relative to the zone"));
        }
        let relative = text.strip_suffix(".@").unwrap_or(text);
        let (labels, form) = match (relative.strip_prefix("**."), relative.strip_suffix(".**")) {
            _ if relative == "@" => (".", Form::Exact),
            _ if relative == "**" => (".", Form::Subtree),
            _ if relative == "below @" => (".", Form::Below),
            _ if let Some(labels) = relative.strip_prefix("below ") => (labels, Form::Below),
            (Some(labels), _) => (labels, Form::Subtree),
            (_, Some(labels)) => (labels, Form::AtAnyDepth),
            _ => (relative, Form::Exact),
        };
        check_characters(text, labels)?;
        let labels = labels.parse().map_err(|error| format!("`{text}` is no name: {error}"))?;
        Ok(Self { text: text.into(), labels, form })
    }
}

deserialize_from_text!(NamePattern);

fn check_characters(text: &str, labels: &str) -> Result<(), String> {
    let after_wildcard = labels.strip_prefix('*').filter(|it| it.is_empty() || it.starts_with('.'));
    let mut characters = after_wildcard.unwrap_or(labels).chars();
    while let Some(character) = characters.next() {
        let advice = match character {
            '\\' => {
                characters.next();
                continue;
            }
            '*' => "`**` stands for any labels, and may be either the first label or the last",
            _ if !character.is_ascii() => "write an international name in its `xn--` form",
            _ if character.is_ascii_graphic() && !FOREIGN_SYNTAX.contains(character) => continue,
            _ => "give each name as a string of its own, and write an unusual byte as \\DDD",
        };
        return Err(format!("`{text}` is no name pattern, since it holds {character:?}; {advice}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_exact_unless_they_have_two_stars() {
        let matches = |pattern: &str, owner: &str| {
            let (apex, owner): (NameBuf, NameBuf) =
                ("org".parse().unwrap(), owner.parse().unwrap());
            pattern.parse::<NamePattern>().unwrap().matches(&apex, &owner)
        };
        assert!(matches("a", "A.org") && matches("@", "org") && matches("**", "b.c.org"));
        assert!(matches("a.**", "a.org") && matches("a.**", "a.b.c.org"));
        assert!(!matches("a", "a.b.org") && !matches("*", "a.org") && !matches("@", "a.org"));
        assert!(!matches("a.**", "b.a.org") && !matches("a.**", "ab.org"));
        assert!(!matches("org.**", "org") && !matches("**", "net"));
        assert!(matches("**.a", "a.org") && matches("**.a", "c.b.a.org"));
        assert!(!matches("**.a", "a.b.org") && !matches("**.a", "ba.org"));
        assert!(matches("a.org.@", "a.org.org") && matches(r"\*.a", "*.a.org"));
        assert!(matches("below a", "b.a.org") && matches("below a", "c.b.a.org"));
        assert!(!matches("below a", "a.org") && !matches("below a", "b.org"));
        assert!(matches("below @", "a.org") && !matches("below @", "org"));
        assert!(matches("below", "below.org") && "below ".parse::<NamePattern>().is_err());
    }
}
