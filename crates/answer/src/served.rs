//! The zones that queries are answered from.

use std::any::Any;
use std::sync::Arc;

use snapshot::{HasApex, ZoneTable, ZoneVersion};
use wire::{Name, NameBuf, ViewName, ZoneName};
use zone::{Rrset, ZoneRead};

use crate::{AccessList, QueryCounts};

/// The zones as one client sees them.
pub type ServedZones = ZoneTable<ServedZone>;

#[derive(Clone)]
pub struct ServedZone {
    pub content: Content,
    pub policy: Arc<Policy>,
    pub queries: Option<Arc<QueryCounts>>,
}

#[derive(Clone)]
pub enum Content {
    Ready(ZoneVersion),
    /// The zone is ours, but it never loaded or has expired. It answers SERVFAIL.
    Unavailable(NameBuf),
}

#[derive(Clone, Default)]
pub struct Policy {
    /// The view in the zone's own name, if it has one.
    pub view: Option<ViewName>,
    /// Without a list, anyone may ask.
    pub allow_query: Option<AccessList>,
    /// Set for a zone with compact denial (RFC 9824).
    pub online_signer: Option<Arc<dyn OnlineSigner>>,
    /// What the daemon needs to admit a NOTIFY, an UPDATE or a transfer without taking a lock.
    pub settings: Option<Arc<dyn Any + Send + Sync>>,
}

/// Signs at query time, on the worker's thread. Replace it when its keys change: workers cache
/// what each signer made.
pub trait OnlineSigner: Send + Sync {
    /// Gives the data of an RRSIG from each active key to `emit`, or nothing if any key fails.
    /// `now` is Unix time.
    fn sign(&self, owner: &Name, set: Rrset<'_>, now: u32, emit: &mut dyn FnMut(&[u8]));
}

impl ServedZone {
    pub fn name(&self) -> ZoneName {
        ZoneName::new(self.zone_apex(), self.policy.view.clone())
    }

    #[inline]
    pub fn version(&self) -> Option<&ZoneVersion> {
        match &self.content {
            Content::Ready(version) => Some(version),
            Content::Unavailable(_) => None,
        }
    }
}

/// A zone that anyone may ask.
impl From<ZoneVersion> for ServedZone {
    fn from(version: ZoneVersion) -> Self {
        Self { content: Content::Ready(version), policy: Arc::default(), queries: None }
    }
}

impl HasApex for ServedZone {
    #[inline]
    fn zone_apex(&self) -> &Name {
        match &self.content {
            Content::Ready(version) => version.apex(),
            Content::Unavailable(apex) => apex,
        }
    }
}
