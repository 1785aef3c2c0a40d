//! `[[view]]` tables, and the keys by which a zone names views.

use std::collections::BTreeMap;

use serde::Deserialize;
use wire::{NameBuf, ViewName};

use crate::access::{AccessValue, ClientPrefix, Entry, EntryTable};
use crate::peer::NotifyList;

const MAX_NAME_LEN: usize = 63;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct ViewTable {
    pub(crate) name: String,
    #[serde(rename = "match")]
    entries: Vec<MatchEntry>,
    #[serde(default)]
    pub(crate) notify: NotifyList,
}

#[derive(Deserialize)]
#[serde(try_from = "MatchTable")]
struct MatchEntry(Option<ipnet::IpNet>, Entry);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an entry such as { from = "192.0.2.0/24" }"#)]
struct MatchTable {
    acl: Option<String>,
    from: Option<ClientPrefix>,
    to: Option<ClientPrefix>,
    key: Option<NameBuf>,
    #[serde(default)]
    unsigned: bool,
    #[serde(default)]
    deny: bool,
}

impl TryFrom<MatchTable> for MatchEntry {
    type Error = &'static str;

    fn try_from(table: MatchTable) -> Result<Self, Self::Error> {
        let MatchTable { acl, from, to, key, unsigned, deny } = table;
        let to = to.map(|it| it.0);
        if from
            .as_ref()
            .zip(to)
            .is_some_and(|(from, to)| from.0.addr().is_ipv4() != to.addr().is_ipv4())
        {
            return Err("`from` and `to` mix IPv4 and IPv6, so the entry matches nothing");
        }
        Ok(Self(to, EntryTable { acl, from, key, unsigned, deny }.into_entry(to.is_some())?))
    }
}

impl ViewTable {
    pub(crate) fn name_fault(&self) -> Option<String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (!(1..=MAX_NAME_LEN).contains(&self.name.len()) || !self.name.bytes().all(is_plain)).then(
            || {
                format!(
                    "this cannot name a view; use up to {MAX_NAME_LEN} letters, digits, `-` and `_`"
                )
            },
        )
    }

    /// The entries, by their `to`.
    pub(crate) fn lists(&self) -> Vec<(Option<ipnet::IpNet>, AccessValue)> {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for MatchEntry(to, Entry(acl, rule)) in &self.entries {
            lists.entry(*to).or_default().push((acl.clone(), rule.clone()));
        }
        lists.into_iter().map(|(to, entries)| (to, entries.into_iter().collect())).collect()
    }
}

/// The value of a zone's `view`.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(untagged, expecting = "the name of a view, or a list of them")]
pub(crate) enum ViewNames {
    One(ViewName),
    Several(Vec<ViewName>),
}

impl ViewNames {
    pub(crate) fn as_slice(&self) -> &[ViewName] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}
