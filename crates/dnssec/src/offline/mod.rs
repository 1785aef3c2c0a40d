//! An offline KSK: key signing requests (KSR) and signed key responses (SKR), in the formats of
//! BIND's `dnssec-ksr`.

mod bundle;
mod request;
mod response;
mod source;
mod text;

pub use bundle::{Bundle, choose_zsks};
pub use request::{KeyRequest, UnsignedBundle};
pub use response::{KeyResponse, ResponseEnd};
pub use source::check_source_signers;
pub(crate) use text::MAX_KSR_FILE_LEN;

use crate::KeyIds;

/// Tags for a message.
pub fn list_tags(keys: &KeyIds) -> String {
    Vec::from_iter(keys.iter().map(ToString::to_string)).join(", ")
}
