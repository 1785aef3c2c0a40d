//! The lists of `[acl]`, and the entries of other lists that name them.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use answer::AccessRule;
use wire::NameBuf;

use crate::access::{AccessValue, UpdateRule};
use crate::location::suggest;

/// Real lists nest two or three deep.
const MAX_DEPTH: usize = 16;

/// What is wrong with an entry that names the list `name`, as "what; what to do".
pub(crate) struct Fault {
    pub(crate) name: String,
    pub(crate) problem: String,
}

pub(crate) trait Reference: Clone + Eq + Hash {
    fn denies(&self) -> bool;

    /// The entry that matches what both this and `member` do, if anything can.
    fn narrowed_to(&self, member: &AccessRule) -> Result<Option<Self>, &'static str>;
}

impl Reference for AccessRule {
    fn denies(&self) -> bool {
        self.deny
    }

    fn narrowed_to(&self, member: &AccessRule) -> Result<Option<Self>, &'static str> {
        let (unsigned, deny) = (self.unsigned || member.unsigned, self.deny || member.deny);
        let key = common_key(&self.key, member).filter(|key| key.is_none() || !unsigned);
        Ok(key.map(|key| Self { from: member.from, key, unsigned, deny }))
    }
}

impl Reference for UpdateRule {
    fn denies(&self) -> bool {
        self.deny
    }

    fn narrowed_to(&self, member: &AccessRule) -> Result<Option<Self>, &'static str> {
        // No update without a TSIG is ever allowed.
        let Some(key) = common_key(&self.key, member).filter(|_| !member.unsigned) else {
            return Ok(None);
        };
        let (keys_below, deny) = (self.keys_below.clone(), self.deny || member.deny);
        match (&key, &keys_below) {
            (Some(key), Some(top)) if !key.is_below(top) => return Ok(None),
            (None, None) if !deny => {
                return Err("admits an address without a key, which can be forged; add a `key`");
            }
            _ => {}
        }
        let keys_below = keys_below.filter(|_| key.is_none());
        Ok(Some(Self { from: member.from, key, keys_below, deny, ..self.clone() }))
    }
}

/// Nothing if the two name different keys.
fn common_key(own: &Option<NameBuf>, member: &AccessRule) -> Option<Option<NameBuf>> {
    let differ = own.is_some() && member.key.is_some() && *own != member.key;
    (!differ).then(|| own.clone().or_else(|| member.key.clone()))
}

/// Each list with the entries of those that it names.
#[derive(Default)]
pub(crate) struct NamedLists(BTreeMap<String, Vec<AccessRule>>);

impl NamedLists {
    /// Also gives each fault, with the list that it stands in. That list counts as empty.
    pub(crate) fn of(written: &BTreeMap<String, AccessValue>) -> (Self, Vec<(&str, Fault)>) {
        let (mut lists, mut faults) = (Self::default(), Vec::new());
        let mut waiting = Vec::from_iter(written);
        for _ in 0..MAX_DEPTH {
            let is_known =
                |name: &String| lists.0.contains_key(name) || !written.contains_key(name);
            let ready: Vec<_>;
            (ready, waiting) = waiting
                .into_iter()
                .partition(|it| it.1.references.iter().all(|it| is_known(&it.0)));
            for (name, value) in ready {
                let rules = lists.expand(value.list.rules(), &value.references);
                let rules = rules.map_err(|fault| faults.push((&**name, fault)));
                lists.0.insert(name.clone(), rules.unwrap_or_default());
            }
        }
        faults.extend(waiting.first().map(|(name, _)| {
            let problem = format!(
                "the lists that `{name}` names form a loop, or nest over {MAX_DEPTH} deep; remove \
                 one `acl` entry"
            );
            (&***name, Fault { name: (*name).clone(), problem })
        }));
        lists.0.extend(waiting.into_iter().map(|(name, _)| (name.clone(), Vec::new())));
        (lists, faults)
    }

    /// `own`, and the entries that `references` stand for, each once.
    pub(crate) fn expand<Rule: Reference>(
        &self,
        own: &[Rule],
        references: &[(String, Rule)],
    ) -> Result<Vec<Rule>, Fault> {
        let mut rules = own.to_vec();
        for (name, reference) in references {
            let fault = |problem| Fault { name: name.clone(), problem };
            let members = self.0.get(name).ok_or_else(|| {
                let advice = suggest(name, self.0.keys().map(String::as_str));
                fault(format!("[acl] has no list `{name}`; {advice}"))
            })?;
            let narrowed = narrow(reference, members);
            rules.extend(narrowed.map_err(|it| fault(format!("the list `{name}` {it}")))?);
        }
        let mut seen = HashSet::new();
        rules.retain(|rule| seen.insert(rule.clone()));
        Ok(rules)
    }
}

fn narrow<Rule: Reference>(
    reference: &Rule,
    members: &[AccessRule],
) -> Result<Vec<Rule>, &'static str> {
    if reference.denies() && members.iter().any(|it| it.deny) {
        return Err("has a `deny` entry, and so cannot be denied itself; deny a list without one");
    }
    let (mut rules, mut has_match) = (Vec::new(), false);
    for member in members {
        let rule = reference.narrowed_to(member)?;
        has_match |= rule.is_some() && !member.deny;
        rules.extend(rule);
    }
    match has_match || members.iter().all(|it| it.deny) {
        true => Ok(rules),
        false => Err("admits no request that this entry can match; check their keys"),
    }
}
