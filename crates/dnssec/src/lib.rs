//! Keys, signer, verifier, denial chains and ZONEMD. The time is always an argument.

mod algorithm;
mod cds;
mod ed448;
mod error;
mod key;
mod offline;
mod pkcs11;
mod sign;
mod survey;
mod text;
mod time;
mod trust_anchor;
mod verify;
mod walk;
pub mod zonemd;

pub use algorithm::Algorithm;
pub use cds::DsRequest;
pub use error::Error;
pub use key::{
    ChangedZones, Dnskey, Duties, FolderWatcher, Key, KeyFolder, KeyHistory, KeyId, KeyIds,
    KeySpec, MissingSuccessor, NewKey, Presence, Role, State, StateFile, Timing, Ttls,
    check_schedule,
};
pub use key::{ImportOutcome, ImportedKey, KeyMaterial, Nsec3Chain, PreviousSigner};
pub use offline::{
    Bundle, KeyRequest, KeyResponse, ResponseEnd, UnsignedBundle, check_source_signers,
    choose_zsks, list_tags,
};
pub use pkcs11::{Token, Tokens};
pub use sign::{
    Counts, Denial, INCEPTION_OFFSET, KEY_TYPES, Policy, Previous, Renewal, SIGNATURES_PER_BATCH,
    Signed, Signer, SigningSizeModel, without_dnssec,
};
pub use survey::{KeySet, SignedRrsets, Survey, longest_ttl, signers_of, soa_signers};
pub use time::Time;
pub use trust_anchor::TrustAnchor;
pub use verify::{Verdict, Verifier};
