//! A list of changes to record sets, worked out into one changeset and the zone's new annotations.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use wire::ZoneName;
use wire::{Name, NameBuf, Record, Rtype, rdata};
use zone::Changeset;

use super::read::{RecordSet, SetRecord};
use crate::annotations::{Annotation, Annotations, Comment};
use crate::error::ZoneError;

/// RFC 2181 §8.
const MAX_TTL: u32 = i32::MAX as u32;

#[derive(Clone)]
pub struct SetEdit {
    pub owner: NameBuf,
    pub rtype: Rtype,
    /// If absent, the set keeps the one that it has.
    pub ttl: Option<u32>,
    pub change: SetChange,
}

#[derive(Clone)]
pub enum SetChange {
    /// What is absent stays as it is.
    Replace {
        records: Option<Vec<SetRecord>>,
        comments: Option<Vec<Comment>>,
    },
    /// The records and the comments.
    Delete,
    Extend(Vec<SetRecord>),
    Prune(Vec<SetRecord>),
}

/// Each set that the edits name, before and after them.
pub(super) struct EditedSets(Vec<(RecordSet, RecordSet)>);

impl EditedSets {
    /// `sets_at` gives what a name has now.
    pub(super) fn new(
        apex: &ZoneName,
        edits: Vec<SetEdit>,
        sets_at: impl Fn(&Name) -> Vec<RecordSet>,
    ) -> Result<Self, ZoneError> {
        let (mut sets, mut places, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
        let mut names = HashMap::new();
        for edit in edits {
            edit.check(apex)?;
            let key = (edit.owner.clone(), edit.rtype);
            let may_repeat = matches!(edit.change, SetChange::Extend(_) | SetChange::Prune(_));
            if !seen.insert((key.clone(), discriminant(&edit.change))) {
                let advice = if may_repeat { "list the records in one entry" } else { "" };
                return Err(edit.refusal("is listed twice with one changetype", advice));
            }
            let at = *places.entry(key).or_insert_with(|| {
                let present =
                    names.entry(edit.owner.clone()).or_insert_with(|| sets_at(&edit.owner));
                let old = present.iter().find(|set| set.rtype == edit.rtype).cloned();
                let old = old.unwrap_or_else(|| RecordSet::empty(&edit.owner, edit.rtype, 0));
                sets.push((old.clone(), old));
                sets.len() - 1
            });
            edit.apply_to(&mut sets[at].1)?;
        }
        for (old, new) in sets.iter_mut().filter(|(_, new)| new.rtype == Rtype::SOA) {
            // DNSControl deletes the SOA of a zone whose config has none.
            if new.records.is_empty() {
                (new.records, new.ttl) = (old.records.clone(), old.ttl);
            }
        }
        Ok(Self(sets))
    }

    pub(super) fn changeset(&self) -> Changeset {
        let mut change = Changeset::default();
        for (old, new) in &self.0 {
            let [old, new] = [old, new].map(RecordSet::enabled);
            let [in_old, in_new] = [&old, &new].map(HashSet::<_>::from_iter);
            change.removed.extend(old.iter().filter(|it| !in_new.contains(it)).cloned());
            change.added.extend(new.iter().filter(|it| !in_old.contains(it)).cloned());
        }
        change
    }

    /// Whether the edits leave the set without a record that is served, where it had one.
    pub(super) fn empties(&self, owner: &Name, rtype: Rtype) -> bool {
        let is_emptied = |(old, new): &(RecordSet, RecordSet)| {
            !old.enabled().is_empty() && new.enabled().is_empty()
        };
        self.0.iter().filter(|(set, _)| set.rtype == rtype && *set.owner == *owner).any(is_emptied)
    }

    /// The zone's annotations, which were `old`, after the edits.
    pub(super) fn annotations(&self, old: &[Annotation]) -> Result<Annotations, ZoneError> {
        let edited = HashSet::<_>::from_iter(self.0.iter().map(|(set, _)| (&set.owner, set.rtype)));
        let kept = old.iter().filter(|it| !edited.contains(&(&it.owner, it.rtype))).cloned();
        let new = self.0.iter().map(|(_, set)| Annotation {
            owner: set.owner.clone(),
            rtype: set.rtype,
            ttl: set.ttl,
            disabled: set
                .records
                .iter()
                .filter(|it| it.is_disabled)
                .map(|it| it.rdata.clone())
                .collect(),
            comments: set.comments.clone(),
        });
        Annotations::new(kept.chain(new).collect())
    }
}

impl SetEdit {
    pub(super) fn refusal(&self, what: &str, advice: &str) -> ZoneError {
        ZoneError::refused(format!("`{} {}` {what}", self.owner, self.rtype), advice)
    }

    fn records(&self) -> &[SetRecord] {
        match &self.change {
            SetChange::Replace { records: Some(records), .. } | SetChange::Extend(records) => {
                records
            }
            _ => &[],
        }
    }

    /// The names that its ALIAS records point to.
    pub fn alias_targets(&self) -> impl Iterator<Item = &Name> {
        let aliases =
            self.records().iter().filter(|it| self.rtype == Rtype::ALIAS && !it.is_disabled);
        aliases.filter_map(|it| Some(Name::split(&it.rdata).ok()?.0))
    }

    fn check(&self, apex: &ZoneName) -> Result<(), ZoneError> {
        let (is_apex, records) = (*self.owner == *apex.name(), self.records());
        let distinct = HashSet::<_>::from_iter(
            records.iter().map(|it| rdata::canonical(self.rtype, &it.rdata)),
        );
        let (what, advice) = match self.rtype {
            _ if !self.owner.is_within(apex) => ("is outside the zone", ""),
            rtype if rtype.is_meta() => ("has a type that exists only in messages", ""),
            _ if self.ttl > Some(MAX_TTL) => ("has a TTL above 2147483647", ""),
            _ if distinct.len() < records.len() => ("has the same record twice", ""),
            _ if records.is_empty() => return Ok(()),
            Rtype::RRSIG | Rtype::NSEC | Rtype::NSEC3 | Rtype::NSEC3PARAM => {
                ("is left to the signer", "set the zone's `dnssec` and `nsec3param`")
            }
            Rtype::SOA if !is_apex => ("is not at the zone's apex", ""),
            Rtype::SOA if records[0].is_disabled => {
                ("cannot be disabled", "delete the zone instead")
            }
            Rtype::DS if is_apex => ("belongs in the parent zone (RFC 4035 §2.4)", ""),
            _ => return Ok(()),
        };
        Err(self.refusal(what, advice))
    }

    fn apply_to(self, set: &mut RecordSet) -> Result<(), ZoneError> {
        if !self.records().is_empty() {
            let kept = (!set.records.is_empty()).then_some(set.ttl);
            set.ttl = self.ttl.or(kept).ok_or_else(|| self.refusal("has no `ttl`", ""))?;
        }
        let too_many = self.refusal("has more than one record", "that type allows one");
        match self.change {
            SetChange::Replace { records, comments } => {
                set.records = records.unwrap_or_else(|| std::mem::take(&mut set.records));
                set.comments = comments.unwrap_or_else(|| std::mem::take(&mut set.comments));
            }
            SetChange::Delete => (set.records, set.comments) = (Vec::new(), Vec::new()),
            SetChange::Extend(records) => {
                set.remove(&records);
                set.records.extend(records);
            }
            SetChange::Prune(records) => set.remove(&records),
        }
        let is_single =
            matches!(set.rtype, Rtype::SOA | Rtype::CNAME | Rtype::DNAME | Rtype::ALIAS);
        if is_single && set.records.len() > 1 { Err(too_many) } else { Ok(()) }
    }
}

impl RecordSet {
    pub fn enabled(&self) -> Vec<Record> {
        let (rtype, ttl) = (self.rtype, self.ttl);
        let record = |it: &SetRecord| Record {
            owner: self.owner.clone(),
            rtype,
            ttl,
            rdata: it.rdata.clone(),
        };
        self.records.iter().filter(|it| !it.is_disabled).map(record).collect()
    }

    fn remove(&mut self, records: &[SetRecord]) {
        let gone = HashSet::<_>::from_iter(
            records.iter().map(|it| rdata::canonical(self.rtype, &it.rdata)),
        );
        let rtype = self.rtype;
        self.records.retain(|it| !gone.contains(&*rdata::canonical(rtype, &it.rdata)));
    }
}
