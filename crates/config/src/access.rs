//! Entries of access lists.

use std::net::IpAddr;
use std::str::FromStr;

use answer::{AccessList, AccessRule};
use ipnet::IpNet;
use serde::Deserialize;
use wire::{Name, NameBuf, Rtype};

use crate::value::{Prefix, deserialize_from_text};

/// An entry of `allow-query`, `allow-transfer` or `allow-notify`.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "EntryTable")]
pub(crate) struct Entry(EntryTable);

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an entry such as { from = "192.0.2.0/24" }"#)]
struct EntryTable {
    from: Option<Prefix>,
    key: Option<NameBuf>,
    #[serde(default)]
    unsigned: bool,
    #[serde(default)]
    deny: bool,
}

impl TryFrom<EntryTable> for Entry {
    type Error = &'static str;

    fn try_from(table: EntryTable) -> Result<Self, Self::Error> {
        if table.from.is_none() && table.key.is_none() && !table.deny {
            return Err(r#"an entry is empty; give `from` or `key` (all of IPv4 is "0.0.0.0/0")"#);
        }
        if table.unsigned && table.key.is_some() {
            return Err("an entry with a `key` cannot be `unsigned`; give one of them");
        }
        Ok(Self(table))
    }
}

impl Entry {
    pub(crate) fn key(&self) -> Option<&NameBuf> {
        self.0.key.as_ref()
    }

    pub(crate) fn list(entries: Vec<Self>) -> AccessList {
        let rule = |Self(EntryTable { from, key, unsigned, deny })| AccessRule {
            from: from.map(|prefix| prefix.0),
            key,
            unsigned,
            deny,
        };
        AccessList(entries.into_iter().map(rule).collect())
    }
}

/// An entry of `allow-update`. An absent field matches everything.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "UpdateTable")]
pub struct UpdateRule {
    pub from: Option<IpNet>,
    /// Absent only in an entry that denies.
    pub key: Option<NameBuf>,
    pub names: Option<Vec<NamePattern>>,
    pub types: Option<Vec<Rtype>>,
    pub deny: bool,
}

impl UpdateRule {
    pub fn matches_client(&self, address: IpAddr, key: Option<&Name>) -> bool {
        self.from.is_none_or(|net| net.contains(&address))
            && self.key.as_deref().is_none_or(|wanted| Some(wanted) == key)
    }

    pub fn matches_record(&self, apex: &Name, owner: &Name, rtype: Rtype) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&rtype))
            && self.names.as_ref().is_none_or(|names| names.iter().any(|n| n.matches(apex, owner)))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an entry such as { key = "acme" }"#)]
struct UpdateTable {
    from: Option<Prefix>,
    key: Option<NameBuf>,
    names: Option<Vec<NamePattern>>,
    types: Option<Vec<Rtype>>,
    #[serde(default)]
    deny: bool,
}

impl TryFrom<UpdateTable> for UpdateRule {
    type Error = &'static str;

    fn try_from(table: UpdateTable) -> Result<Self, Self::Error> {
        let UpdateTable { from, key, names, types, deny } = table;
        if key.is_none() && !deny {
            return Err("`allow-update` needs a key; an address alone can be forged");
        }
        Ok(Self { from: from.map(|prefix| prefix.0), key, names, types, deny })
    }
}

/// A name relative to the zone: `www`, `@`, or `_acme-challenge.**` for those labels at any depth.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamePattern {
    /// The labels, as a name below the root.
    labels: NameBuf,
    any_depth: bool,
}

impl NamePattern {
    pub fn matches(&self, apex: &Name, owner: &Name) -> bool {
        let wanted = &self.labels.as_bytes()[..self.labels.as_bytes().len() - 1];
        let Some(labels) = owner.relative_to(apex) else { return false };
        let compared = if self.any_depth { labels.get(..wanted.len()) } else { Some(labels) };
        compared.is_some_and(|labels| labels.eq_ignore_ascii_case(wanted))
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (labels, any_depth) = match text {
            "@" => (".", false),
            "**" => (".", true),
            _ if text.ends_with('.') => {
                return Err(format!("`{text}` is absolute; give names relative to the zone"));
            }
            _ => text.strip_suffix(".**").map_or((text, false), |labels| (labels, true)),
        };
        if labels.contains("**") {
            return Err(format!("`{text}` is no name pattern; `**` may only be the last label"));
        }
        let labels = labels.parse().map_err(|error| format!("`{text}` is no name: {error}"))?;
        Ok(Self { labels, any_depth })
    }
}

deserialize_from_text!(NamePattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_exact_unless_they_end_in_two_stars() {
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
    }
}
