//! Entries of access lists.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use answer::{AccessList, AccessRule};
use diagnostic::Diagnostic;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer};
use wire::{Name, NameBuf, Rtype};

use crate::name_pattern::NamePattern;
use crate::value::{Prefix, deserialize_from_text};

/// The length of `::ffff:0:0/96` (RFC 4291 §2.5.5.2).
const MAPPED_PREFIX_LEN: u8 = 96;
const SIGNERS_TYPES: [Rtype; 5] =
    [Rtype::RRSIG, Rtype::NSEC, Rtype::NSEC3, Rtype::NSEC3PARAM, Rtype::DNSKEY];

/// The value of `allow-query`, `allow-transfer` or `allow-notify`.
pub(crate) type AccessValue = Written<AccessList, AccessRule>;
/// The value of `allow-update`.
pub(crate) type UpdateValue = Written<Arc<[UpdateRule]>, UpdateRule>;

const ACL_AND_FROM: &str = "an entry has both `acl` and `from`; give each an entry of its own";

/// A list as it is written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Written<List, Rule> {
    pub(crate) list: List,
    /// The entries with an `acl`, which `list` lacks.
    pub(crate) references: Vec<(String, Rule)>,
}

impl<List: FromIterator<Rule>, Rule> FromIterator<(Option<String>, Rule)> for Written<List, Rule> {
    fn from_iter<I: IntoIterator<Item = (Option<String>, Rule)>>(entries: I) -> Self {
        let mut references = Vec::new();
        let plain = entries.into_iter().filter_map(|(name, rule)| match name {
            Some(name) => {
                references.push((name, rule));
                None
            }
            None => Some(rule),
        });
        Self { list: plain.collect(), references }
    }
}

impl AccessValue {
    pub(crate) fn key_names(&self) -> impl Iterator<Item = &NameBuf> {
        let rules = self.list.rules().iter().chain(self.references.iter().map(|(_, rule)| rule));
        rules.flat_map(|rule| &rule.key)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "EntryTable")]
pub(crate) struct Entry(pub(crate) Option<String>, pub(crate) AccessRule);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an entry such as { from = "192.0.2.0/24" }"#)]
pub(crate) struct EntryTable {
    pub(crate) acl: Option<String>,
    pub(crate) from: Option<ClientPrefix>,
    pub(crate) key: Option<NameBuf>,
    #[serde(default)]
    pub(crate) unsigned: bool,
    #[serde(default)]
    pub(crate) deny: bool,
}

impl TryFrom<EntryTable> for Entry {
    type Error = &'static str;

    fn try_from(table: EntryTable) -> Result<Self, Self::Error> {
        table.into_entry(false)
    }
}

impl EntryTable {
    pub(crate) fn into_entry(self, may_be_empty: bool) -> Result<Entry, &'static str> {
        let Self { acl, from, key, unsigned, deny } = self;
        if acl.is_some() && from.is_some() {
            return Err(ACL_AND_FROM);
        }
        if acl.is_none() && from.is_none() && key.is_none() && !deny && !may_be_empty {
            return Err(r#"an entry is empty; give `from` or `key` (all of IPv4 is "0.0.0.0/0")"#);
        }
        if unsigned && key.is_some() {
            return Err("an entry with a `key` cannot be `unsigned`; give one of them");
        }
        Ok(Entry(acl, AccessRule { from: from.map(|prefix| prefix.0), key, unsigned, deny }))
    }
}

impl<'de> Deserialize<'de> for AccessValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(|Entry(acl, rule)| (acl, rule)).collect())
    }
}

impl<'de> Deserialize<'de> for UpdateValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(|UpdateEntry(acl, rule)| (acl, rule)).collect())
    }
}

/// Who sends an update.
#[derive(Clone, Copy)]
pub struct UpdateClient<'a> {
    pub address: IpAddr,
    /// The name of its TSIG key, or of its KEY record.
    pub key: Option<&'a Name>,
    pub is_sig0: bool,
}

/// An entry of `allow-update`. An absent field matches everything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UpdateRule {
    pub from: Option<IpNet>,
    /// An entry that allows has this or `keys_below`.
    pub key: Option<NameBuf>,
    /// Matches each key whose name is below this one.
    pub keys_below: Option<NameBuf>,
    pub names: Option<Vec<NamePattern>>,
    pub own_name: Option<OwnName>,
    pub types: Option<Vec<Rtype>>,
    pub except_types: Vec<Rtype>,
    /// Whether it grants to SIG(0) signers, and not to TSIG keys. A denial holds for both.
    pub is_sig0: bool,
    pub deny: bool,
}

/// The `self` of an entry: where a record must stand, seen from the name of the update's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OwnName {
    /// BIND's `self`.
    Name,
    /// BIND's `selfsub`.
    Subdomain,
    /// BIND's `selfwild`.
    Below,
}

impl UpdateRule {
    pub fn matches_client(&self, UpdateClient { address, key, is_sig0 }: UpdateClient<'_>) -> bool {
        (self.deny || self.is_sig0 == is_sig0)
            && self.from.is_none_or(|net| net.contains(&address.to_canonical()))
            && self.key.as_deref().is_none_or(|wanted| Some(wanted) == key)
            && self.keys_below.as_ref().is_none_or(|top| key.is_some_and(|key| key.is_below(top)))
    }

    /// Whether the entry's `self`, if it has one, lets `key` reach `owner`.
    pub fn matches_own_name(&self, key: Option<&Name>, owner: &Name) -> bool {
        self.own_name.is_none_or(|reach| {
            key.is_some_and(|key| match reach {
                OwnName::Name => owner == key,
                OwnName::Subdomain => owner.is_within(key),
                OwnName::Below => owner.is_below(key),
            })
        })
    }

    pub(crate) fn matches_every_record(&self) -> bool {
        (self.names.is_none() && self.own_name.is_none())
            && (self.types.is_none() && self.except_types.is_empty())
    }

    pub fn matches_record(&self, apex: &Name, owner: &Name, rtype: Rtype) -> bool {
        let matches = |name: &NamePattern| match self.deny {
            true => name.may_match(apex, owner, self.is_for_cuts()),
            false => name.matches(apex, owner),
        };
        // ANY asks whether any set is the client's, and a denial with exceptions leaves it some.
        let is_excepted = self.except_types.contains(&rtype)
            || (self.deny && rtype == Rtype::ANY && !self.except_types.is_empty());
        !is_excepted
            && self.types.as_ref().is_none_or(|types| types.contains(&rtype))
            && self.names.as_ref().is_none_or(|names| names.iter().any(matches))
    }

    /// Each of the `names` that cannot match what was meant in the zone `apex`, or else in any
    /// zone, and the reason as "what; what to do".
    pub fn faulty_names(&self, apex: Option<&Name>) -> impl Iterator<Item = (&str, String)> {
        self.names.iter().flatten().filter_map(move |name| {
            let if_denied =
                || name.fault_if_denied_in(apex.filter(|_| self.deny)?, self.is_for_cuts());
            Some((name.text(), name.fault(apex).or_else(if_denied)?))
        })
    }

    /// A warning for each of the `names` that grants less than it seems to.
    pub(crate) fn doubtful_names(&self) -> impl Iterator<Item = Diagnostic> {
        self.names.iter().flatten().filter(|_| !self.deny).filter_map(NamePattern::doubt_if_granted)
    }

    fn is_for_cuts(&self) -> bool {
        let is_of_cut = |rtype: &Rtype| [Rtype::NS, Rtype::DS].contains(rtype);
        self.types.as_ref().is_some_and(|types| types.iter().all(is_of_cut))
    }
}

pub(crate) trait ListEntry: Clone + Eq + Hash {
    /// If this entry denies, the entry that allows just the same.
    fn opposite_of_denial(&self) -> Option<Self>;
}

impl ListEntry for AccessRule {
    fn opposite_of_denial(&self) -> Option<Self> {
        self.deny.then(|| Self { deny: false, ..self.clone() })
    }
}

impl ListEntry for UpdateRule {
    fn opposite_of_denial(&self) -> Option<Self> {
        self.deny.then(|| Self { deny: false, ..self.clone() })
    }
}

/// A table's `own` list, and each denial of its pattern's that the list does not lift.
pub(crate) fn with_denials<T: ListEntry, List: FromIterator<T>>(own: &[T], pattern: &[T]) -> List {
    let mut listed: HashSet<&T> = own.iter().collect();
    let denials = pattern.iter().filter(|&entry| {
        entry.opposite_of_denial().is_some_and(|it| !listed.contains(&it)) && listed.insert(entry)
    });
    own.iter().chain(denials).cloned().collect()
}

#[derive(Deserialize)]
#[serde(try_from = "UpdateTable")]
struct UpdateEntry(Option<String>, UpdateRule);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an entry such as { key = "acme" }"#)]
struct UpdateTable {
    acl: Option<String>,
    from: Option<ClientPrefix>,
    key: Option<NameBuf>,
    #[serde(rename = "keys-below")]
    keys_below: Option<NameBuf>,
    names: Option<Vec<NamePattern>>,
    #[serde(rename = "self")]
    own_name: Option<OwnName>,
    types: Option<Vec<Rtype>>,
    #[serde(default, rename = "except-types")]
    except_types: Vec<Rtype>,
    #[serde(default, rename = "sig0")]
    is_sig0: bool,
    #[serde(default)]
    deny: bool,
}

impl TryFrom<UpdateTable> for UpdateEntry {
    type Error = String;

    fn try_from(table: UpdateTable) -> Result<Self, Self::Error> {
        let UpdateTable {
            acl,
            from,
            key,
            keys_below,
            names,
            own_name,
            types,
            except_types,
            is_sig0,
            deny,
        } = table;
        if acl.is_some() && from.is_some() {
            return Err(ACL_AND_FROM.into());
        }
        if is_sig0 && key.is_none() && keys_below.is_none() {
            return Err("`sig0` needs the signer's name; add `key` or `keys-below`".into());
        }
        if key.is_some() && keys_below.is_some() {
            return Err("an entry has both `key` and `keys-below`; give one of them".into());
        }
        if keys_below.as_ref().is_some_and(|name| name.is_wildcard()) {
            return Err(
                r#"`keys-below` takes no `*`; give the name above the keys, or "." for every key"#
                    .into(),
            );
        }
        if types.is_some() && !except_types.is_empty() {
            return Err("an entry has both `types` and `except-types`; give one of them".into());
        }
        if let Some(meta) = except_types.iter().find(|rtype| rtype.is_meta()) {
            return Err(format!("no record has the type {meta}; list types such as NS"));
        }
        if acl.is_none() && key.is_none() && keys_below.is_none() && !deny {
            return Err("`allow-update` needs a key; an address alone can be forged".into());
        }
        if names.as_ref().is_some_and(Vec::is_empty) || types.as_ref().is_some_and(Vec::is_empty) {
            return Err("an empty list of `names` or `types` matches nothing; leave the list out to match everything".into());
        }
        let mut denied = names.iter().flatten().filter(|_| deny);
        if let Some(problem) = denied.find_map(NamePattern::fault_if_denied) {
            return Err(problem);
        }
        let types = types.map(|types| checked_types(types, deny)).transpose()?.flatten();
        let from = from.map(|prefix| prefix.0);
        Ok(Self(
            acl,
            UpdateRule {
                from,
                key,
                keys_below,
                names,
                own_name,
                types,
                except_types,
                is_sig0,
                deny,
            },
        ))
    }
}

/// Gives nothing for every type.
fn checked_types(types: Vec<Rtype>, deny: bool) -> Result<Option<Vec<Rtype>>, String> {
    if let Some(meta) = types.iter().find(|&&rtype| rtype.is_meta() && rtype != Rtype::ANY) {
        return Err(format!(
            "no record has the type {meta}; list types such as TXT, or ANY for every type"
        ));
    }
    if !deny && types.iter().all(|rtype| SIGNERS_TYPES.contains(rtype)) {
        return Err(
            "these `types` belong to the signer, and no update may change them; remove the entry"
                .into(),
        );
    }
    Ok((!types.contains(&Rtype::ANY)).then_some(types))
}

/// The `from` of an entry: an address, or a prefix that can be read in only one way.
pub(crate) struct ClientPrefix(pub(crate) IpNet);

impl FromStr for ClientPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Prefix(net) = text.parse()?;
        let written = text.parse().map_or(net.addr(), |written: IpNet| written.addr());
        if let IpAddr::V4(address) = net.addr().to_canonical()
            && net.addr().is_ipv6()
        {
            let len = net.prefix_len() - MAPPED_PREFIX_LEN;
            Err(format!("`{text}` is IPv4-mapped, and matches no client; write {address}/{len}"))
        } else if written != net.addr() {
            Err(format!(
                "`{text}` has bits set beyond its length; write {net} for the network, or \
                 {written} for the host"
            ))
        } else if written.is_unspecified() && net.prefix_len() == net.max_prefix_len() {
            Err(format!("no client has the address `{text}`; for any address, write {written}/0"))
        } else {
            Ok(Self(net))
        }
    }
}

deserialize_from_text!(ClientPrefix);
