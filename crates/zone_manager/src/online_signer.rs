//! Lets the workers sign with a zone's keys, for compact denial (RFC 9824).

use answer::OnlineSigner;
use dnssec::{Signer, Time};
use wire::Name;
use zone::Rrset;

/// Without a signer, whatever needs one answers SERVFAIL rather than going out unsigned.
pub struct CompactDenialSigner(pub Option<std::sync::Arc<Signer>>);

impl OnlineSigner for CompactDenialSigner {
    fn sign(&self, owner: &Name, set: Rrset<'_>, now: u32, emit: &mut dyn FnMut(&[u8])) {
        let Some(signer) = &self.0 else { return };
        let mut signatures = Vec::new();
        let keep = |rdata: &[u8]| signatures.push(rdata.to_vec());
        if signer.sign_rrset(owner, set, Time(now.into()), keep).is_ok() {
            signatures.iter().for_each(|rdata| emit(rdata));
        }
    }
}
