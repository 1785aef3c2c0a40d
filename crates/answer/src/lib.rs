//! From query bytes to reply bytes. No I/O, and time is an argument.

mod access;
mod address_map;
mod apex_records;
mod batch;
mod chaos;
mod compact_denial;
mod cookie;
mod edns;
mod explain;
mod locate;
mod nsec_proofs;
mod prefix_set;
mod query_counts;
mod resolve;
mod respond;
pub mod rrl;
mod served;
mod signature_cache;
mod target_addresses;
mod view_selector;
mod views;
mod zone_reply;

pub use access::{AccessList, AccessRule};
pub use batch::{Batch, MAX_BATCH, SCRATCH_PER_QUERY};
pub use cookie::{Cookie, CookieSecrets, CookieStatus};
pub use explain::{Explanation, Provenance, Rule};
pub use prefix_set::PrefixSet;
pub use query_counts::QueryCounts;
pub use respond::{Client, Outcome, PROXY_SIGNATURE, Reply, Responder, Settings, Transport};
pub use served::{Content, OnlineSigner, Policy, ServedZone, ServedZones};
pub use signature_cache::OnlineSigning;
pub use view_selector::{ViewMatch, ViewSelector};
pub use views::{Snapshot, View};
