//! The steps to come, if every server and the parent follow at once.

use dnssec::{Algorithm, KeyId, KeySet, Role, SIGNATURES_PER_BATCH, SignedRrsets, Survey, Time};
use wire::Serial;

use crate::{Action, KeyStates, ParentView, Situation, Wait};

/// More rounds than this without a step would be a fault of ours, which must not hang the caller.
const MAX_IDLE_ROUNDS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedStep {
    /// The earliest.
    pub time: Time,
    pub action: Action,
    pub role: Option<Role>,
    pub algorithm: Option<Algorithm>,
    /// Absent for a key that is not made yet.
    pub tag: Option<u16>,
    /// What lies between the step before and this one. No such key or serial exists yet, if it
    /// comes from a step that is itself planned.
    pub waits: Vec<Wait>,
}

impl KeyStates {
    /// At most `limit` steps, up to `until`.
    pub fn timeline(&self, at: &Situation<'_>, until: Time, limit: usize) -> Vec<PlannedStep> {
        let (mut states, mut at) = (self.clone(), *at);
        let (mut steps, mut waits, mut made) = (Vec::new(), Vec::new(), Vec::<KeyId>::new());
        let algorithm = at.rules.policy.as_ref().map_or(0, |policy| policy.algorithm.0);
        let (files, mut idle_rounds) = (at.keys, 0);
        let mut tags = (0..=u16::MAX).filter(|&tag| {
            self.keys.iter().all(|key| key.id.tag != tag)
                && files.iter().all(|key| key.dnskey.tag() != tag)
        });
        while at.now <= until && steps.len() < limit && idle_rounds < MAX_IDLE_ROUNDS {
            states.unlogged.clear();
            let advanced = states.advance(&at, &mut |_, _| {
                made.push(KeyId { algorithm, tag: tags.next()? });
                made.last().copied()
            });
            for step in states.unlogged.iter().filter(|step| step.action.is_visible()) {
                let id = step.key.map(|(id, _)| id);
                let needs_parent = !at.bundles.is_empty()
                    || (step.key.is_none_or(|(_, role)| role != Role::Zsk)
                        && !matches!(
                            step.action,
                            Action::SignData | Action::StopSigningData | Action::RequestDs
                        ));
                let is_own = |wait: &mut Wait| {
                    needs_parent || !matches!(wait, Wait::DsAdded(_) | Wait::DsRemoved(_))
                };
                steps.push(PlannedStep {
                    time: at.now,
                    action: step.action,
                    role: step.key.map(|(_, role)| role),
                    algorithm: id.map(KeyId::algorithm),
                    tag: id.filter(|id| !made.contains(id)).map(|id| id.tag),
                    waits: waits.extract_if(.., is_own).collect(),
                });
                if matches!(step.action, Action::RequestDs | Action::Generate) {
                    waits.clear();
                }
            }
            idle_rounds = if advanced.has_new_duties { 0 } else { idle_rounds + 1 };
            if states.duties.published.is_empty()
                && !at.keys.iter().any(|key| key.timing.next_event(at.now).is_some())
            {
                break;
            }
            let Some(next) = states.assume_progress(&at, advanced.has_new_duties, &mut waits)
            else {
                break;
            };
            at.now = next;
        }
        steps.truncate(limit);
        steps
    }

    /// Ends the first of the waits, and gives the time by then.
    fn assume_progress(
        &mut self,
        at: &Situation<'_>,
        has_new_duties: bool,
        waits: &mut Vec<Wait>,
    ) -> Option<Time> {
        let mut note = |wait: Wait| {
            waits.retain(|old| {
                !matches!(
                    (old, wait),
                    (Wait::Caches { .. }, Wait::Caches { .. })
                        | (Wait::Servers(_), Wait::Servers(_))
                )
            });
            waits.push(wait);
        };
        let rrsets = self.rrsets_to_sign_anew();
        if has_new_duties || rrsets > 0 {
            let batches = rrsets.saturating_sub(1) / SIGNATURES_PER_BATCH as u64;
            if batches > 0 {
                note(Wait::Signatures { rrsets });
            }
            let now = at.now + u32::try_from(batches).unwrap_or(u32::MAX);
            self.caches.record(&self.assumed_version(at), Serial(0), now);
            return Some(now);
        }
        if let Some((serial, _)) = self.unconfirmed().last() {
            note(Wait::Servers(serial));
            self.observe_servers(|_| true, "", at.now);
            return Some(at.now);
        }
        let mut awaited = self.waits(at);
        awaited.retain(|wait| matches!(wait, Wait::DsAdded(_) | Wait::DsRemoved(_)));
        if !awaited.is_empty() && self.settled_request().is_some() {
            awaited.into_iter().for_each(note);
            let keys = self.duties.ds.clone().unwrap_or_default();
            let (ttl, after_request) = (self.ds_ttl(at.rules), self.settled_request());
            let view = ParentView {
                at_all: keys.clone(),
                at_any: keys,
                ttl,
                after_request,
                ..ParentView::default()
            };
            self.observe_parent(&view, at.now);
            return Some(at.now);
        }
        let due = self.next_due(at)?;
        if self.waits(at).contains(&Wait::Caches { until: due }) {
            note(Wait::Caches { until: due });
        } else {
            // The bundle that drops a KSK comes by the clock, and still needs its DS gone.
            waits.retain(|wait| !at.bundles.is_empty() && matches!(wait, Wait::DsRemoved(_)));
        }
        Some(due)
    }

    fn assumed_version(&self, at: &Situation<'_>) -> Survey {
        let served = self.caches.data.iter().filter(|it| it.is_served());
        let data = SignedRrsets {
            keys: self.duties.data_signers.clone(),
            ttl: served.clone().map(|it| it.ttl).max().unwrap_or(0),
            count: served.map(|it| it.rrsets()).sum::<i64>().max(1),
        };
        let (published, signers) = (self.duties.published.clone(), self.duties.key_signers.clone());
        Survey {
            key_set: KeySet { published, signers, cds: self.duties.ds.clone() },
            dnskey_ttl: at.rules.dnskey_ttl,
            soa_signers: data.keys.clone(),
            data: vec![data],
            is_whole: true,
        }
    }
}
