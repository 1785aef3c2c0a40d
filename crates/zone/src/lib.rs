//! Sorted records, their checks and their changes.

mod batch;
mod block;
mod chain;
mod change;
pub mod check;
mod finding;
mod join;
mod node;
mod read;
mod sort;
mod sorted;
mod tally;

pub use batch::Batch;
pub use chain::{Link, Nsec3Chain, TypeBitmaps};
pub use change::{ChangeError, Changeset, NodeChange};
pub use finding::{Finding, Findings, Place, Severity};
pub use node::{Node, NodeBuf, Rrset, SetKey, USUAL_NODE_LEN};
pub use read::{Cursor, Span, ZoneRead, active_nsec3_params, chain_link, nodes_per_span};
pub use sort::{Sorter, sort_key};
pub use sorted::Zone;
pub use tally::Tally;
