//! Asks the watched servers which version they have, and the parent which DS records.

use std::net::SocketAddr;
use std::sync::Arc;

use config::{Peer, ZoneSettings};
use dnssec::{Dnskey, Time};
use kasp::KeyStates;
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Rtype, Serial};
use zone::{SetKey, ZoneRead};

use crate::commit::serial;
use crate::events::divergence::find_divergence;
use crate::events::parent_ds::ParentDs;
use crate::events::question::{Answer, Question};
use crate::manager::ZoneManager;
use crate::metadata::StoredZone;
use crate::registry::event::Event;
use crate::registry::keys::{Divergence, LOCAL_PARENT, ServerSeen, Watch};
use crate::rrsets::set;

/// For so long, a server that has not answered is not asked whether it is ahead of us. With many
/// zones, each would otherwise wait for it in turn before its first NOTIFY.
const SILENCE_SECONDS: u32 = 10;

/// One round of questions about one zone. The caller asks them all, and then drops it.
pub struct Probe {
    manager: Arc<ZoneManager>,
    apex: ZoneName,
    slot: SocketAddr,
    /// Absent if there is nothing to learn.
    round: Option<Round>,
    pub questions: Vec<Question>,
}

/// How things stood when the questions were written.
struct Round {
    settings: Arc<ZoneSettings>,
    /// Whether key steps and NOTIFY wait for the answers.
    is_check: bool,
    was_held: bool,
    after_request: Option<u32>,
    /// Whether the parent, if there is one, is a zone here.
    asks_local_parent: bool,
}

/// What the answers change.
#[derive(Default)]
struct Effects {
    /// Whether the zone is now held, no longer held, or held for another reason.
    has_other_hold: bool,
    reason_for_hold: Option<String>,
    /// Whether key steps and NOTIFY have waited, and may go on.
    is_released: bool,
    has_news_for_keys: bool,
}

impl Probe {
    pub(super) fn new(manager: Arc<ZoneManager>, slot: SocketAddr, apex: ZoneName) -> Self {
        let mut probe = Self { manager, apex, slot, round: None, questions: Vec::new() };
        probe.write_questions();
        probe
    }

    fn write_questions(&mut self) -> Option<()> {
        let Self { manager, apex, .. } = &*self;
        let (settings, stored) = (manager.settings(apex)?, manager.stored(apex).ok()?);
        let (table, _) = (settings.dnssec.as_ref()?, stored.version?);
        let (watch, is_waiting) = manager.activity(apex, |zone| {
            let is_waiting =
                zone.key_summary().is_some_and(|it| it.outlook.unconfirmed_since.is_some());
            Some((zone.signing.as_ref()?.watch.clone(), is_waiting))
        })?;
        let is_check = watch.needs_check(&settings);
        let types = |peer: &Peer| -> &[Rtype] {
            let is_awaited = is_waiting && !is_check;
            match is_check || !watch.has_checked(peer.address) {
                true if is_awaited || !self.is_silent(peer) => &[Rtype::SOA, Rtype::DNSKEY],
                false if is_awaited => &[Rtype::SOA],
                _ => &[],
            }
        };
        let watched = settings.watched().iter();
        let of_servers = watched.flat_map(|peer| types(peer).iter().map(move |&it| (peer, it)));
        let asks_local_parent = !is_check && manager.registry.read().may_have_local_parent(apex);
        // Resolvers may ask any of its secondaries.
        let local =
            asks_local_parent.then(|| manager.settings(&manager.local_parent(apex)?.0)).flatten();
        let secondaries =
            local.iter().flat_map(|it| if it.dnssec.is_some() { it.watched() } else { &it.notify });
        let of_parent = table
            .parent
            .iter()
            .chain(secondaries)
            .filter(|_| !is_check)
            .map(|peer| (peer, Rtype::DS));
        let questions = of_servers.chain(of_parent);
        self.questions = questions
            .map(|(peer, rtype)| Question::new(manager, apex, peer, rtype))
            .collect::<Option<_>>()?;
        let states = stored.metadata.provenance.key_states;
        self.round = (is_check || asks_local_parent || !self.questions.is_empty()).then(|| Round {
            asks_local_parent,
            settings,
            is_check,
            was_held: watch.divergence.is_some(),
            after_request: states.and_then(|it| it.settled_request()),
        });
        Some(())
    }

    fn is_silent(&self, peer: &Peer) -> bool {
        let since = self.manager.registry.read().probes.silent.get(&peer.address).copied();
        since.is_some_and(|since| self.manager.steady_time() < since + SILENCE_SECONDS)
    }

    fn answers(&self, rtype: Rtype) -> impl Iterator<Item = (SocketAddr, Answer<'_>)> {
        let questions = self.questions.iter().filter(move |it| it.rtype == rtype);
        questions.map(|it| (it.peer.address, it.answer()))
    }

    fn answer(&self, address: SocketAddr, rtype: Rtype) -> Option<Answer<'_>> {
        self.answers(rtype).find(|it| it.0 == address).map(|it| it.1)
    }

    /// Whether the server has shown both its serial and its keys.
    fn has_checked(&self, address: SocketAddr) -> bool {
        let has_answered = |rtype| self.answer(address, rtype).is_some_and(|it| it.is_ok());
        has_answered(Rtype::SOA) && has_answered(Rtype::DNSKEY)
    }

    fn conclude(&self, now: Time) -> Option<()> {
        let (Self { manager, apex, .. }, round) = (self, self.round.as_ref()?);
        // Under other settings, other servers may count.
        manager.settings(apex).filter(|it| *it == round.settings)?;
        // Read after the answers, so that no server can have a later version of ours.
        let StoredZone { version, metadata, .. } = manager.stored(apex).ok()?;
        let (version, provenance) = (version?, metadata.provenance);
        let dnskeys = Dnskey::all_at(version.node(apex)?.view());
        let local = round.asks_local_parent.then(|| manager.local_parent(apex)).flatten();
        let local = local.into_iter().flat_map(|(name, zone)| {
            manager.parent_in_views(&name, apex).into_iter().chain([zone])
        });
        let local = Vec::from_iter(local.map(|zone| {
            Vec::from_iter(set(&zone, apex, SetKey::data(Rtype::DS)).into_iter().chain(zone.soa()))
        }));
        let answers =
            local.iter().map(|it| (LOCAL_PARENT, Ok(&it[..]))).chain(self.answers(Rtype::DS));
        let parent = ParentDs::of(apex, &dnskeys, answers, round.after_request);
        let key_sets = self.answers(Rtype::DNSKEY).filter_map(|(address, keys)| {
            Some((address, self.answer(address, Rtype::SOA)?.ok()?, keys))
        });
        let found = find_divergence(&version, &provenance.keys, key_sets);
        let effects = manager.registry.write().update(apex, |zone| {
            let watch = &mut zone.signing.as_mut()?.watch;
            let was_waiting = watch.needs_check(&round.settings);
            let mut effects = self.record_divergence(round, watch, found);
            self.record_serials(round, watch, &version);
            effects.is_released = was_waiting && !watch.needs_check(&round.settings);
            watch.has_asked_parent |= round.asks_local_parent;
            let states = provenance.key_states.as_deref();
            effects.has_news_for_keys =
                record_news(watch, &round.settings, version.serial(), parent, states, now);
            Some(effects)
        })??;
        self.carry_out(round, effects);
        Some(())
    }

    fn record_divergence(
        &self,
        round: &Round,
        watch: &mut Watch,
        found: Option<Divergence>,
    ) -> Effects {
        watch.is_checked |= round.is_check;
        // An order has ended the hold while the servers were being asked.
        if round.was_held && watch.divergence.is_none() {
            return Effects::default();
        }
        let old = watch.divergence.take();
        // A server that falls silent has not thereby come into step with us.
        let stays = |it: &&Divergence| {
            round.settings.watched().iter().any(|peer| peer.address == it.address)
                && !self.has_checked(it.address)
        };
        let new = old.as_deref().filter(stays).cloned().into_iter().chain(found);
        watch.divergence = new.reduce(Divergence::merge).map(Arc::new);
        let [old, new] = [&old, &watch.divergence]
            .map(|it| it.as_ref().map(|it| (&it.reason, it.has_other_keys)));
        Effects {
            has_other_hold: old != new,
            reason_for_hold: new.map(|(reason, _)| reason.clone()),
            ..Effects::default()
        }
    }

    fn record_serials(&self, round: &Round, watch: &mut Watch, ours: &ZoneVersion) {
        let watched = round.settings.watched();
        watch.servers.retain(|it| watched.iter().any(|peer| peer.address == it.address));
        for (address, answer) in self.answers(Rtype::SOA) {
            let earlier = watch.servers.extract_if(.., |it| it.address == address).last();
            let theirs = answer.ok().and_then(|it| it.iter().find_map(serial::of));
            if theirs > ours.serial() && self.answer(address, Rtype::DNSKEY).is_none() {
                watch.is_checked = false;
            }
            let is_signed = answer.is_ok_and(|it| it.iter().any(|it| it.rtype == Rtype::RRSIG));
            let (serial, error) = match theirs {
                None => (earlier.as_ref().and_then(|it| it.serial), answer.err().map(Box::from)),
                // What an earlier primary has given it may have the very serial that we signed.
                Some(serial) if !is_signed => (None, Some(unsigned(serial, ours).into())),
                Some(_) => (theirs, None),
            };
            let is_checked = self.has_checked(address) || earlier.is_some_and(|it| it.is_checked);
            watch.servers.push(ServerSeen { address, serial, error, is_checked });
        }
    }

    fn carry_out(&self, round: &Round, effects: Effects) {
        let Self { manager, apex, .. } = self;
        if effects.has_other_hold {
            match effects.reason_for_hold {
                Some(reason) if manager.may_warn() => tracing::error!(zone = %apex, "{reason}"),
                Some(_) => {}
                None => tracing::info!(zone = %apex, "no watched server is ahead any more"),
            }
            manager.publish([apex]);
        }
        manager.edit_registry(|registry| {
            if effects.is_released {
                registry.notifies.announce(apex, &round.settings, false);
            }
            if effects.is_released || effects.has_news_for_keys {
                registry.schedule(apex, Event::Resign, 0);
            }
        });
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let Self { manager, apex, .. } = &*self;
        let now = manager.signer_time().now;
        let (is_concluded, steady) = (self.conclude(now).is_some(), manager.steady_time());
        manager.edit_registry(|registry| {
            registry.probes.queue.finish(&self.slot);
            for question in self.questions.iter().filter(|it| it.rtype == Rtype::SOA) {
                match question.has_timed_out() {
                    true => registry.probes.silent.insert(question.peer.address, steady),
                    false => registry.probes.silent.remove(&question.peer.address),
                };
            }
            registry.update(apex, |zone| {
                zone.signing.iter_mut().for_each(|it| it.watch.is_probing = false)
            });
            // A zone without content has its servers asked once it gets some.
            if is_concluded || manager.store.get(apex).is_some_and(|it| it.version.is_some()) {
                registry.schedule_probe(apex, now, steady + u32::from(!is_concluded));
            }
        });
    }
}

/// Leaves the parent's answer for the next commit. Tells whether that will change the keys' states.
fn record_news(
    watch: &mut Watch,
    settings: &ZoneSettings,
    ours: Option<Serial>,
    parent: Option<ParentDs>,
    stored: Option<&KeyStates>,
    now: Time,
) -> bool {
    let mut states = stored.cloned();
    let has_followed =
        |serial| settings.watched().iter().all(|it| watch.has_followed(it.address, serial, ours));
    states.iter_mut().for_each(|it| it.observe_servers(has_followed, "", now));
    if let Some(ParentDs { view, error }) = parent {
        (watch.has_asked_parent, watch.parent_error) = (true, error.map(Box::from));
        if let Some((view, states)) = view.zip(states.as_mut()) {
            states.observe_parent(&view, now);
            watch.parent = (stored != Some(&*states)).then(|| Box::new(view));
        }
    }
    stored != states.as_ref()
}

fn unsigned(serial: Serial, ours: &ZoneVersion) -> String {
    let advice = match Some(serial) == ours.serial() {
        true => format!(", and takes ours after `zonecast ctl resign {}`", ours.apex()),
        false => String::new(),
    };
    format!("it has {serial}, unsigned{advice}")
}
