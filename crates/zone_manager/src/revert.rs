//! The verb `revert`, which undoes one step of a zone's history and keeps the later ones.

use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Record, Rtype, Serial};
use zone::{Changeset, SetKey, ZoneRead};

use crate::alias::without_addresses;
use crate::commit::{Action, LockedZone, serial};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Revision};
use crate::report::{Report, Verdict};
use crate::rollback::highest_serial;
use crate::rrsets::{SetName, is_plain_data, name_sets, set, sets_of};

impl ZoneManager {
    /// If forced, the sets that a later step has replaced stay as they are, and the rest is undone.
    pub fn revert(&self, apex: &ZoneName, serial: Serial, is_forced: bool) -> Report {
        let mut warning = None;
        let mut committed = self.commit(apex, |zone| {
            let (change, conflicts) = self.inverse_of_step(zone, serial)?;
            if !conflicts.is_empty() {
                let what =
                    format!("conflict: a later step has changed {} again", name_sets(&conflicts));
                if !is_forced {
                    let advice = "revert that step first; or, with `--force`, undo the rest alone";
                    return Err(ZoneError::refused(what, advice));
                }
                warning = Some(Diagnostic::warning(what, "those records stay as they are"));
            }
            Ok(match change.is_empty() {
                true => Action::Nothing,
                false => Action::propose(Cause::Revert, Revision::Changes(vec![change])),
            })
        });
        committed.iter_mut().for_each(|committed| committed.warnings.extend(warning.take()));
        self.report_commit(apex, Verdict::Reverted, committed).logged()
    }

    /// The change that undoes the step in the served version, and the sets in which it cannot.
    fn inverse_of_step(
        &self,
        zone: &LockedZone<'_>,
        serial: Serial,
    ) -> Result<(Changeset, Vec<SetName>), ZoneError> {
        zone.ensure_alterable(&Cause::Revert)?;
        let (history, current) = (self.store.history(zone.apex()), zone.version()?);
        let not_kept = || {
            let what = format!("the step that made serial {serial} is not kept, or was the first");
            ZoneError::refused(what, "`zonecast ctl history` lists the versions that are kept")
        };
        let steps = history.windows(2).rfind(|two| two[1].serial == serial).ok_or_else(not_kept)?;
        if [Cause::Derived, Cause::Views].iter().any(|it| it.word() == steps[1].cause) {
            let what = format!("serial {serial} has followed another zone or a view's file");
            return Err(ZoneError::refused(what, "undo the change there"));
        }
        let version = |step: &store::Step| -> Result<ZoneVersion, ZoneError> {
            self.store.version_at(zone.apex(), step.sequence)?.ok_or_else(not_kept)
        };
        let (before, after) = (version(&steps[0])?, version(&steps[1])?);

        let (mut change, mut conflicts) = (Changeset::default(), Vec::new());
        // What our signer made is no part of the step.
        let keys = self.signing_keys(zone)?;
        let resolves_aliases = self.resolves_aliases(zone.settings()?);
        let forms = [&before, &after, current].map(|version| match &keys {
            Some(keys) => {
                without_addresses(Box::new(keys.signer.unsigned(version)), resolves_aliases)
            }
            None => without_addresses(Box::new(version), resolves_aliases),
        });
        for name in sets_of(Changeset::between(&&*forms[0], &&*forms[1])) {
            let [old, new, now] = forms.each_ref().map(|it| set(&**it, &name.0, name.1));
            match undo_in_set(old, &new, &now) {
                _ if !is_plain_data(&name) => {}
                Some(records) if records == now => {}
                Some(records) => {
                    change.removed.extend(now);
                    change.added.extend(records);
                }
                None => conflicts.push(name),
            }
        }
        if let (Some(old), Some(new), Some(now)) = (before.soa(), after.soa(), current.soa()) {
            let is_due =
                serial::differ_otherwise(&old, &new) && serial::differ_otherwise(&old, &now);
            let is_replaced = serial::differ_otherwise(&new, &now);
            if is_due && is_replaced {
                conflicts.push((now.owner.clone(), SetKey::data(Rtype::SOA)));
            }
            let undone = (is_due && !is_replaced).then_some(old);
            if undone.is_some() || !change.is_empty() {
                let highest = highest_serial(&history, &steps[0]);
                change.added.push(serial::set(&undone.unwrap_or(now), highest));
            }
        }
        Ok((change, conflicts))
    }
}

/// The set as it is `now`, had it not gone from `old` to `new`. There is none if a later step has
/// taken away what that one brought, made anew what it deleted, or built on its TTL.
fn undo_in_set(old: Vec<Record>, new: &[Record], now: &[Record]) -> Option<Vec<Record>> {
    if now == new || now == old {
        return Some(old);
    }
    let has = |set: &[Record], record: &Record| set.iter().any(|it| it.rdata == record.rdata);
    let is_brought = |record: &Record| has(new, record) && !has(&old, record);
    let has_new_ttl = old.first().zip(new.first()).is_some_and(|(old, new)| old.ttl != new.ttl);
    if has_new_ttl
        || new.is_empty()
        || new.iter().any(|record| is_brought(record) && !has(now, record))
    {
        return None;
    }
    let ttl = now.first().or(old.first())?.ttl;
    let taken = old.iter().filter(|record| !has(new, record) && !has(now, record));
    let records = now.iter().filter(|record| !is_brought(record)).chain(taken);
    Some(records.map(|record| Record { ttl, ..record.clone() }).collect())
}
