//! The key and signing policy: which step a zone's keys take next, and whether caches allow it.
//!
//! [`KeyStates`] records every DNSKEY set and every combination of signers that a server or a cache
//! may still hold, and which keys the parent may have a DS for. [`KeyStates::advance`] takes the
//! steps that are safe with all of them, and [`KeyStates::admit`] is the gate for a finished
//! version. Nothing here does I/O or reads a clock.

mod adopt;
mod advance;
mod bundles;
mod caches;
mod emergency;
mod gate;
mod orders;
mod outlook;
mod parent;
mod policy;
mod states;
mod step;
mod succession;
mod timeline;

pub use adopt::Earlier;
pub use advance::{Advanced, Situation};
pub use bundles::DelayedBundle;
pub use gate::Conflict;
pub use orders::OrderError;
pub use outlook::{KeyReport, Outlook, Wait};
pub use parent::{DsRequest, ParentView};
pub use policy::{KeyPolicy, Rules, Scheme};
pub use states::KeyStates;
pub use step::{Action, Step};
pub use timeline::PlannedStep;
