//! How a zone's keys stand, and what its watched servers and its parent have shown.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use config::ZoneSettings;
use dnssec::{Dnskey, Role, State, Survey, Time};
use kasp::{Outlook, ParentView};
use transfer::FairQueue;
use wire::Serial;
use wire::ZoneName;

use crate::registry::event::Event;
use crate::registry::{Activity, Registry};

/// Zones whose servers are asked at once: in all, and with the same first server.
const PROBES: (usize, usize) = (128, 32);
/// What no step waits for is asked about up to so many times more seldom.
const IDLE_FACTOR: u32 = 60;

/// Stands for this server among those of a parent.
pub(crate) const LOCAL_PARENT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

pub const KEY_ROLES: [Role; 3] = [Role::Csk, Role::Ksk, Role::Zsk];
pub const KEY_STATES: [State; 3] = [State::Published, State::Active, State::Retired];

/// What the last look at the keys found.
#[derive(Clone, Default)]
pub(crate) struct KeySummary {
    pub(crate) outlook: Outlook,
    /// By [`KEY_ROLES`] and [`KEY_STATES`].
    pub(crate) counts: [[u8; 3]; 3],
    /// Why a step that is due cannot be taken.
    pub(crate) problem: Option<Box<str>>,
    pub(crate) warning: Option<Box<str>>,
    pub(crate) has_wrong_ds: bool,
    /// When the last signatures of an offline KSK expire.
    pub(crate) key_sets_signed_until: Option<Time>,
}

#[derive(Clone, Default)]
pub(crate) struct Watch {
    /// Whether the watched servers have been asked if another signer is ahead of us.
    pub(crate) is_checked: bool,
    pub(crate) is_probing: bool,
    pub(crate) servers: Vec<ServerSeen>,
    pub(crate) has_asked_parent: bool,
    /// What the stored states do not show yet.
    pub(crate) parent: Option<Box<ParentView>>,
    pub(crate) parent_error: Option<Box<str>>,
    pub(crate) command_error: Option<Box<str>>,
    pub(crate) divergence: Option<Arc<Divergence>>,
}

#[derive(Clone)]
pub(crate) struct ServerSeen {
    pub(crate) address: SocketAddr,
    /// The last that it has given.
    pub(crate) serial: Option<Serial>,
    pub(crate) error: Option<Box<str>>,
    /// Whether it has shown its keys. One that is down at the start may come back ahead of us.
    pub(crate) is_checked: bool,
}

/// A watched server has a version that we did not make, or have forgotten.
#[derive(Clone)]
pub(crate) struct Divergence {
    pub(crate) address: SocketAddr,
    pub(crate) reason: String,
    /// Whether resolvers that ask both it and us would find the zone bogus.
    pub(crate) has_other_keys: bool,
    /// Whether the server has answered for its DNSKEY set.
    pub(crate) are_keys_known: bool,
    pub(crate) serial: Serial,
    pub(crate) survey: Survey,
    pub(crate) dnskeys: Vec<Dnskey>,
}

pub(crate) struct Probes {
    pub(crate) queue: FairQueue<SocketAddr, ZoneName>,
    /// The servers that have let a question time out, and the steady time of that.
    pub(crate) silent: HashMap<SocketAddr, u32>,
}

impl Default for Probes {
    fn default() -> Self {
        Self { queue: FairQueue::new(PROBES.0, PROBES.1), silent: HashMap::new() }
    }
}

impl Watch {
    /// Whether `address` has been seen with a version from `serial` to ours.
    pub(crate) fn has_followed(
        &self,
        address: SocketAddr,
        serial: Serial,
        ours: Option<Serial>,
    ) -> bool {
        let theirs = self.servers.iter().find(|it| it.address == address).and_then(|it| it.serial);
        theirs.is_some() && (theirs == ours || (Some(serial) <= theirs && theirs <= ours))
    }

    pub(crate) fn has_checked(&self, address: SocketAddr) -> bool {
        self.servers.iter().any(|it| it.address == address && it.is_checked)
    }

    /// Forgets what no longer holds under `new`.
    pub(crate) fn reconfigure(&mut self, old: &ZoneSettings, new: &ZoneSettings) {
        (self.has_asked_parent, self.parent, self.parent_error) = (false, None, None);
        self.is_checked &= old.watched() == new.watched();
        self.divergence.take_if(|_| new.watched().is_empty());
        let has_command = new.dnssec.as_ref().is_some_and(|it| it.ds_command.is_some());
        self.command_error.take_if(|_| !has_command);
    }

    pub(crate) fn needs_check(&self, settings: &ZoneSettings) -> bool {
        !settings.watched().is_empty() && (!self.is_checked || self.divergence.is_some())
    }
}

impl Activity {
    pub(crate) fn divergence(&self) -> Option<&Arc<Divergence>> {
        self.signing.as_ref()?.watch.divergence.as_ref()
    }

    pub(crate) fn key_summary(&self) -> Option<&KeySummary> {
        self.signing.as_ref()?.keys.as_ref()
    }
}

impl Registry {
    /// Whether a zone with a policy and no `parent` lies below a zone with `child-ds`.
    pub(crate) fn may_have_local_parent(&self, apex: &ZoneName) -> bool {
        let table = self.get(apex).and_then(|zone| zone.config.settings.dnssec.as_ref());
        table.is_some_and(|it| it.parent.is_empty() && it.rules.policy.is_some())
            && !self.followers.is_empty()
            && !self.ds_keepers(apex).is_empty()
    }

    pub(crate) fn queue_probe(&mut self, apex: ZoneName) {
        let first = self.get(&apex).and_then(|zone| {
            let settings = &zone.config.settings;
            settings
                .watched()
                .first()
                .or(settings.dnssec.as_ref()?.parent.first())
                .map(|it| it.address)
        });
        let of_local_parent = || self.may_have_local_parent(&apex).then_some(LOCAL_PARENT);
        let Some(first) = first.or_else(of_local_parent) else { return };
        let begin = |zone: &mut Activity| {
            Some(std::mem::replace(&mut zone.signing.as_mut()?.watch.is_probing, true))
        };
        if self.update(&apex, begin) == Some(Some(false)) {
            self.probes.queue.push(first, apex, false);
        }
    }

    /// Has the zone's servers asked once that can tell us something. `steady` is the steady time.
    pub(crate) fn schedule_probe(&mut self, apex: &ZoneName, now: Time, steady: u32) {
        let pause = self.get(apex).and_then(|zone| {
            let (settings, state) = (&zone.config.settings, zone.activity()?.signing.as_ref()?);
            let (table, watch) = (settings.dnssec.as_ref()?, &state.watch);
            let interval = table.check_interval;
            if watch.needs_check(settings) {
                return Some(if watch.is_checked { interval } else { 0 });
            }
            let outlook = &state.keys.as_ref()?.outlook;
            let age = |since: Time| u32::try_from(now.0 - since.0).unwrap_or(0);
            let longest = interval.saturating_mul(IDLE_FACTOR);
            let idle = |age: u32| (age / IDLE_FACTOR).clamp(interval, longest);
            // Most servers follow within a second.
            let for_servers = outlook.unconfirmed_since.filter(|_| !settings.watched().is_empty());
            let for_servers = for_servers.map(age).map(|age| match outlook.overdue_since {
                None if age > interval => idle(age),
                _ => age.clamp(1, interval),
            });
            let has_parent = !table.parent.is_empty() || self.may_have_local_parent(apex);
            let for_parent = has_parent.then(|| match outlook.requested_at {
                _ if !watch.has_asked_parent => 0,
                Some(since) if !outlook.needs_parent => idle(age(since)),
                _ => interval,
            });
            let has_unchecked = settings.watched().iter().any(|it| !watch.has_checked(it.address));
            let for_unchecked = has_unchecked.then(|| idle(steady));
            for_servers.into_iter().chain(for_parent).chain(for_unchecked).min()
        });
        if let Some(pause) = pause {
            self.schedule(apex, Event::Probe, steady.saturating_add(pause));
        }
    }
}
