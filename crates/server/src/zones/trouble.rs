//! The zones that are stale or held, and the versions that wait for approval.

use wire::{Name, NameBuf, Serial};

use super::Manager;
use super::commit::Proposal;

/// Why a zone does not serve what its source has.
pub(super) enum Trouble {
    Stale(String),
    Held(Box<Held>),
}

pub(super) struct Held {
    pub(super) proposal: Proposal,
    /// The source's.
    pub(super) serial: Option<Serial>,
    pub(super) reason: String,
}

impl Manager {
    pub(super) fn mark_stale(&self, apex: &Name, reason: String) {
        self.troubles.lock().insert(apex.into(), Trouble::Stale(reason));
    }

    pub(super) fn has_trouble(&self, apex: &Name) -> bool {
        self.troubles.lock().contains_key(apex)
    }

    pub(super) fn held_serial(&self, apex: &Name) -> Option<Serial> {
        match self.troubles.lock().get(apex)? {
            Trouble::Held(held) => held.serial,
            Trouble::Stale(_) => None,
        }
    }

    pub(super) fn held_reason(&self, apex: &Name) -> Option<String> {
        match self.troubles.lock().get(apex)? {
            Trouble::Held(held) => Some(held.reason.clone()),
            Trouble::Stale(_) => None,
        }
    }

    pub(super) fn held_zones(&self) -> Vec<NameBuf> {
        let troubles = self.troubles.lock();
        let held = troubles.iter().filter(|(_, trouble)| matches!(trouble, Trouble::Held(_)));
        held.map(|(apex, _)| apex.clone()).collect()
    }

    /// The caller has the zone's turn.
    pub(super) fn take_held(&self, apex: &Name) -> Option<Proposal> {
        self.held_serial(apex)?;
        match self.troubles.lock().remove(apex)? {
            Trouble::Held(held) => Some(held.proposal),
            Trouble::Stale(_) => None,
        }
    }
}
