//! Keeps the addresses at a name with an ALIAS in step with that record, in the same version.

use std::collections::HashMap;

use snapshot::ZoneVersion;
use wire::{NameBuf, Record, Rtype};
use zone::{Changeset, NodeBuf, ZoneRead};

use crate::alias::{ADDRESS_TYPES, addresses_at, alias_at, find_aliases, warn_of_own_addresses};
use crate::commit::plan::{Planner, Step};
use crate::error::ZoneError;
use crate::patched::Patched;
use crate::proposal::Cause;

/// Each commit to the zone stores their names again.
const MAX_ALIASES: usize = 10_000;

impl Planner<'_> {
    /// Whether some addresses of the served version or of the new one are derived.
    pub(super) fn has_alias_addresses(&self) -> bool {
        !self.aliases.is_empty() && self.manager.resolves_aliases(self.settings)
    }

    /// Takes note of the ALIAS records in a whole version. A secondary serves its primary's addresses.
    pub(super) fn find_aliases_in(&mut self, content: &dyn ZoneRead) {
        if self.settings.is_secondary() {
            return;
        }
        let owners = find_aliases(content);
        if matches!(self.cause, Cause::File(_)) && self.manager.resolves_aliases(self.settings) {
            self.warnings.extend(warn_of_own_addresses(content, &owners));
        }
        self.aliases.extend(owners);
    }

    /// Stores which names have an ALIAS in `next`.
    pub(super) fn list_aliases(
        &mut self,
        step: &Step,
        next: &ZoneVersion,
    ) -> Result<(), ZoneError> {
        let mut names = std::mem::take(&mut self.aliases);
        let has_alias =
            |name: &NameBuf| next.node(name).is_some_and(|it| it.view().has(Rtype::ALIAS));
        match step {
            _ if self.settings.is_secondary() => names.clear(),
            Step::Change(changes) if names.len() == self.metadata.extras.aliases.len() => {
                let records = changes.iter().flat_map(|it| it.removed.iter().chain(&it.added));
                let mut touched = records.filter(|it| it.rtype == Rtype::ALIAS).peekable();
                if touched.peek().is_none() {
                    return Ok(());
                }
                for Record { owner, .. } in touched {
                    _ = if has_alias(owner) {
                        names.insert(owner.clone())
                    } else {
                        names.remove(owner)
                    };
                }
            }
            _ => names.retain(has_alias),
        }
        if names.len() > MAX_ALIASES {
            let what = format!("a zone may have {MAX_ALIASES} ALIAS records");
            return Err(ZoneError::refused(what, "below the apex, a CNAME does the same"));
        }
        self.metadata.extras.aliases = names.into_iter().collect();
        self.metadata.extras.aliases.sort_unstable_by(|a, b| a.canonical_cmp(b));
        Ok(())
    }

    /// A whole version with the addresses that its ALIAS records have now.
    pub(super) fn with_alias_addresses<'z>(
        &self,
        content: &'z dyn ZoneRead,
    ) -> Result<Box<dyn ZoneRead + 'z>, ZoneError> {
        if !self.has_alias_addresses() {
            return Ok(Box::new(content));
        }
        let mut change = Changeset::default();
        for node in self.aliases.iter().filter_map(|name| content.node(name)) {
            let Some(alias) = alias_at(node.view()) else { continue };
            let served = self.current.and_then(|it| it.node(alias.owner));
            change.removed.extend(addresses_at(node.view()));
            change.added.extend(
                self.manager.alias_addresses(alias, served.as_ref().unwrap_or(&node).view()),
            );
        }
        Ok(Box::new(Patched::new(content, &change)?))
    }

    /// Gives each name that gains an ALIAS its addresses, and takes them from one that loses it.
    pub(super) fn follow_aliases(
        &mut self,
        version: &ZoneVersion,
        change: &mut Changeset,
    ) -> Result<(), ZoneError> {
        if matches!(self.cause, Cause::Alias) || self.settings.is_secondary() {
            return Ok(());
        }
        let is_update = matches!(self.cause, Cause::Update);
        let mut new = change.added.iter().filter(|it| it.rtype == Rtype::ALIAS).peekable();
        if is_update && new.peek().is_some() && !self.manager.resolves_aliases(self.settings) {
            return Err(ZoneError::no_resolver());
        }
        self.aliases.extend(new.map(|it| it.owner.clone()));
        if !self.has_alias_addresses() {
            return Ok(());
        }
        let is_concerned = |it: &Record| {
            (it.rtype == Rtype::ALIAS || ADDRESS_TYPES.contains(&it.rtype))
                && self.aliases.contains(&it.owner)
        };
        let concerned = Changeset {
            removed: change.removed.extract_if(.., |it| is_concerned(it)).collect(),
            added: change.added.extract_if(.., |it| is_concerned(it)).collect(),
        };
        let mut given = HashMap::<_, Vec<Record>>::new();
        for record in concerned.added.iter().filter(|it| it.rtype != Rtype::ALIAS) {
            given.entry(&*record.owner).or_default().push(record.clone());
        }
        for (old, new) in concerned.replacements(version)? {
            let (old, new) = (old.view(), new.view());
            let given = given.remove(new.owner).unwrap_or_default();
            let addresses = match (old.has(Rtype::ALIAS), alias_at(new)) {
                (false, None) => addresses_at(new).collect(),
                (true, None) => given,
                (had_alias, Some(alias)) => {
                    let has_own =
                        !given.is_empty() || (!had_alias && addresses_at(new).next().is_some());
                    let has_two = new.records().filter(|it| it.rtype == Rtype::ALIAS).count() > 1;
                    if is_update && (has_own || has_two) {
                        let other = if has_two { "another" } else { "addresses of its own" };
                        let what = format!("`{}` would have both an ALIAS and {other}", new.owner);
                        return Err(ZoneError::refused(what, "remove one of the two"));
                    }
                    self.manager.alias_addresses(alias, old)
                }
            };
            let others = new.records().filter(|it| !ADDRESS_TYPES.contains(&it.rtype));
            let node =
                NodeBuf::from_records(new.owner, others.chain(addresses.iter().map(Record::view)));
            change.push_difference(old, node.view());
        }
        Ok(())
    }
}
