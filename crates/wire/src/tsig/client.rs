//! Signs a request, and checks its replies (RFC 8945 §5.1, §5.3.1, §5.4).

use super::Key;
use super::digest::Digest;
use super::record::{Coverage, Fault, Tsig};
use crate::{Header, Message};

/// RFC 8945 §5.3.1: at least every hundredth message is signed.
const MAX_UNSIGNED: u8 = 99;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplyError {
    #[error("the peer rejects our TSIG with {0}")]
    Rejected(Fault),
    #[error("the reply's TSIG fails with {0}")]
    Invalid(Fault),
    #[error("the reply's TSIG is malformed")]
    Malformed,
    #[error("the reply lacks a TSIG where it needs one")]
    Unsigned,
}

/// Signs `request`, which is one whole message.
pub fn sign_request(key: &Key, request: &mut Vec<u8>, now: u64) -> Verifier {
    let id = Header::parse(request).expect("our messages have a header").id;
    let mut tsig = Tsig::new(key, id, now);
    tsig.sign(key.digest(None), request, Coverage::Variables);
    tsig.append(request, 0);
    let digest = key.digest(Some(&tsig.mac));
    Verifier { key: key.clone(), digest, coverage: Coverage::Variables, unsigned: 0 }
}

/// Checks the messages of the reply to one request, in their order.
pub struct Verifier {
    key: Key,
    /// Has taken in the last MAC, and the unsigned messages since.
    digest: Digest,
    coverage: Coverage,
    unsigned: u8,
}

impl Verifier {
    /// A message that fails leaves the verifier as it was, so a forged datagram spoils nothing.
    pub fn verify(&mut self, message: &Message<'_>, now: u64) -> Result<(), ReplyError> {
        let Some(start) = message.tsig_start else {
            if self.coverage == Coverage::Variables || self.unsigned == MAX_UNSIGNED {
                return Err(ReplyError::Unsigned);
            }
            self.digest.update(message.bytes);
            self.unsigned += 1;
            return Ok(());
        };
        let tsig = Tsig::parse(message.bytes, start).ok_or(ReplyError::Malformed)?;
        if tsig.fault != Fault::NONE {
            return Err(ReplyError::Rejected(tsig.fault));
        }
        let require = |holds: bool, fault| holds.then_some(()).ok_or(ReplyError::Invalid(fault));
        require(tsig.names(&self.key), Fault::BADKEY)?;
        // A reply's MAC may not be shorter than the request's (RFC 8945 §7).
        require(tsig.mac.len() >= self.key.algorithm().mac_len(), Fault::BADTRUNC)?;
        let signed = &message.bytes[..start];
        require(tsig.matches(self.digest.clone(), signed, self.coverage), Fault::BADSIG)?;
        require(tsig.is_timely(now), Fault::BADTIME)?;
        self.digest = self.key.digest(Some(&tsig.mac));
        (self.coverage, self.unsigned) = (Coverage::Timers, 0);
        Ok(())
    }

    /// Checks that the message last verified may be the last of the reply.
    pub fn finish(&self) -> Result<(), ReplyError> {
        if self.unsigned == 0 { Ok(()) } else { Err(ReplyError::Unsigned) }
    }
}
