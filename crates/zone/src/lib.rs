//! Sorted records, their checks and their changes.

mod batch;
mod change;
pub mod check;
mod finding;
mod node;
mod read;
mod sorted;
mod tally;

pub use batch::Batch;
pub use change::{ChangeError, Changeset, NodeChange};
pub use finding::{Finding, Findings, Place, Severity};
pub use node::{Node, NodeBuf, Rrset, SetKey, USUAL_NODE_LEN};
pub use read::{Cursor, Span, ZoneRead, active_nsec3_params, chain_link};
pub use sorted::{Zone, sort_key};
pub use tally::Tally;
