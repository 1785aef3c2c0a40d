//! What a commit needs when the zone's KSK is offline: its bundles, and what the operator must know
//! of them.

use std::sync::Arc;

use config::Dnssec;
use dnssec::{Bundle, Key, KeyId, KeyResponse, ResponseEnd, Role, Time};
use kasp::{DelayedBundle, Situation};
use wire::{Name, Record};
use zone::{Changeset, ZoneRead};

use crate::commit::signing_keys::{ZoneKeys, location};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::Revision;
use crate::registry::keys::KeySummary;

/// Empty unless the zone's policy has an offline KSK.
#[derive(Default)]
pub(crate) struct Bundles {
    /// The served key sets, and then the stored response. So a zone can keep what it has, though
    /// the response was replaced or lost, or the KSK was online until now.
    pub(crate) all: Vec<Arc<Bundle>>,
    response: KeyResponse,
    unreadable: Option<ZoneError>,
}

impl ZoneManager {
    pub(crate) fn bundles(
        &self,
        apex: &Name,
        table: &Dnssec,
        served: Option<&dyn ZoneRead>,
        now: Time,
    ) -> Bundles {
        if !table.rules.has_offline_ksk() {
            return Bundles::default();
        }
        let config = self.config();
        let folder = config.key_dir(table);
        let loaded = self.environment.keys.load_response(&location(apex, &folder, &config, None));
        let (unreadable, response) = (loaded.as_ref().err().cloned(), loaded.unwrap_or_default());
        let served = served.and_then(|it| Bundle::served(it.node(apex)?.view(), now));
        let all = served.map(Arc::new).into_iter().chain(response.bundles.iter().cloned());
        Bundles { all: all.collect(), response, unreadable }
    }
}

impl Bundles {
    /// The KSKs that may be served now, and that `files` lacks.
    pub(super) fn other_ksks(&self, files: &[Key], now: Time) -> Vec<Key> {
        let mut others = Vec::<Key>::new();
        for ksk in
            self.response.bundles.iter().filter(|it| it.is_valid(now)).flat_map(|it| it.ksks())
        {
            if files.iter().chain(&others).all(|key| key.dnskey != ksk) {
                others.push(Key::without_files(ksk));
            }
        }
        others
    }

    pub(super) fn has_ksk(&self, id: KeyId) -> bool {
        self.all.iter().any(|it| it.ksks().any(|key| key.id() == id))
    }

    /// Why no bundle can be served.
    pub(super) fn absence(&self, now: Time) -> ZoneError {
        let missing = self.response.require_current(now).err().map(ZoneError::from);
        self.unreadable.clone().or(missing).unwrap_or_else(|| {
            let what = "cannot sign: no bundle of the signed key response has the published keys";
            ZoneError::refused(what, "`zonecast ctl resign` goes on with the bundle that is due")
        })
    }
}

impl ZoneKeys {
    /// Readies the commit for a zone that cannot stay with the key sets that it has.
    pub(super) fn require_bundle(&mut self, table: &Dnssec) -> Result<(), ZoneError> {
        let (all, rules, now) = (&self.bundles.all, &table.rules, self.clock.now);
        let has_none = self.states.held_bundle(all, rules, now).is_none();
        if has_none && self.bundles.response.current(now).is_none() {
            return Err(self.bundles.absence(now));
        }
        self.is_bundle_expiring = self.states.must_leave_bundle(all, rules, now);
        self.takes_steps |= has_none || self.is_bundle_expiring;
        Ok(())
    }

    /// Refuses a source whose DNSKEY set would lose the only signature that a DS can lead to.
    pub(super) fn check_source(&self, apex: &Name, revision: &Revision) -> Result<(), ZoneError> {
        // A KSK of ours that fails for a while is reported once it has to sign.
        let is_ours = |key: &Key| {
            key.role != Role::Zsk && self.states.duties().key_signers.contains(&key.dnskey.id())
        };
        if !self.is_adopted && self.files.iter().any(is_ours) {
            return Ok(());
        }
        Ok(match revision {
            Revision::Whole { content, .. } => content.node(apex).map_or(Ok(()), |node| {
                dnssec::check_source_signers(node.view().records(), &self.files)
            }),
            Revision::Changes(changes) => {
                let added = changes.iter().flat_map(|Changeset { added, .. }| added);
                let added = added.filter(|record| *record.owner == *apex).map(Record::view);
                dnssec::check_source_signers(added, &self.files)
            }
            Revision::Signing(_) | Revision::Derived(_) => Ok(()),
        }?)
    }

    pub(super) fn report_bundles(
        &self,
        table: &Dnssec,
        at: &Situation<'_>,
        summary: &mut KeySummary,
    ) {
        let (policy, now) = (table.policy(), at.now);
        let end = ResponseEnd::of(at.bundles, &policy, now);
        let of_end = end.and_then(|end| Some((end.notice(now)?, end.problem_from)));
        let of_delay = self.states.delayed_bundle(at).map(|delayed| {
            let DelayedBundle { start, conflict, deadline } = delayed;
            let text = format!(
                "the bundle of {start} is delayed, since {conflict}; at {deadline} it is entered \
                 regardless, because the served one then expires; `zonecast ctl zonestatus` says \
                 what it waits for"
            );
            (text, deadline - policy.refresh / 2)
        });
        let unreadable = self.bundles.unreadable.as_ref().map(|error| {
            format!("the signed key response cannot be used, so import it again: {error}")
        });
        let of_zsks = self.bundles.response.check_zsks(at.keys, now).err();
        let faults = unreadable.into_iter().chain(of_zsks).map(|text| (text, now));
        let notices = Vec::from_iter(faults.chain(of_delay).chain(of_end));
        let first = |is_problem: bool| {
            let found = notices.iter().find(|(_, from)| (*from <= now) == is_problem);
            found.map(|(text, _)| Box::from(&**text))
        };
        (summary.problem, summary.warning) = (first(true), first(false));
        summary.key_sets_signed_until = end.map(|it| it.expires);
        let times = (notices.iter().map(|(_, from)| *from))
            .chain(end.iter().flat_map(|it| [it.warning_from, it.expires]))
            .chain(at.bundles.iter().map(|it| it.start));
        summary.outlook.due = times.filter(|&time| time > now).chain(summary.outlook.due).min();
    }
}
