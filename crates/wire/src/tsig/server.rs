//! Checks a request, and signs its replies (RFC 8945 §5.2, §5.3).

use super::Key;
use super::record::{Coverage, Fault, Tsig, time_bytes};
use crate::{Name, Rcode};

/// Checks the request whose TSIG record is at `tsig_start`, in the order of RFC 8945 §5.2.
pub fn verify_request<'k>(
    message: &[u8],
    tsig_start: usize,
    find_key: impl FnOnce(&Name) -> Option<&'k Key>,
    now: u64,
) -> Result<Signer, Rejection> {
    let request = Tsig::parse(message, tsig_start).ok_or(Rejection(None))?;
    let reject = |fault, key: Option<&Key>| {
        let other = if fault == Fault::BADTIME { time_bytes(now).into() } else { Vec::new() };
        let reply = Tsig { fault, other, ..request.clone() };
        Err(Rejection(Some(Box::new((reply, key.cloned())))))
    };
    let Some(key) = find_key(&request.key_name).filter(|key| request.names(key)) else {
        return reject(Fault::BADKEY, None);
    };
    let full_len = key.algorithm().mac_len();
    // RFC 8945 §5.2.2.1. We take every size that it allows.
    if !((full_len / 2).max(10)..=full_len).contains(&request.mac.len()) {
        return Err(Rejection(None));
    }
    if !request.matches(key.digest(None), &message[..tsig_start], Coverage::Variables) {
        return reject(Fault::BADSIG, None);
    }
    if !request.is_timely(now) {
        return reject(Fault::BADTIME, Some(key));
    }
    let tsig = Tsig { mac: request.mac, ..Tsig::new(key, request.original_id, now) };
    Ok(Signer { key: key.clone(), tsig, coverage: Coverage::Variables })
}

/// Signs every message of the reply to one request.
#[derive(Clone)]
pub struct Signer {
    key: Key,
    /// Holds the MAC on which the next one chains.
    tsig: Tsig,
    coverage: Coverage,
}

impl Signer {
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The bytes that signing adds to a message.
    pub fn wire_len(&self) -> usize {
        self.tsig.wire_len()
    }

    /// Signs the message that runs from `start` to the end of `out`.
    pub fn sign(&mut self, out: &mut Vec<u8>, start: usize, now: u64) {
        self.tsig.time = now;
        let (digest, len) = (self.key.digest(Some(&self.tsig.mac)), self.tsig.mac.len());
        self.tsig.sign(digest, &out[start..], self.coverage);
        // As long as the request's (RFC 8945 §7). BIND's clients refuse a longer one.
        self.tsig.mac.truncate(len);
        self.tsig.append(out, start);
        self.coverage = Coverage::Timers;
    }
}

/// Why a request is not accepted. Holds the reply's record, with the request's MAC still in it,
/// and the key if the reply is to be signed. Holds nothing if the record was malformed.
#[derive(Debug)]
pub struct Rejection(Option<Box<(Tsig, Option<Key>)>>);

impl Rejection {
    pub fn rcode(&self) -> Rcode {
        if self.0.is_some() { Rcode::NOTAUTH } else { Rcode::FORMERR }
    }

    /// The fault and the key's name, unless the record was malformed.
    pub fn fault(&self) -> Option<(Fault, &Name)> {
        self.0.as_deref().map(|(tsig, _)| (tsig.fault, &*tsig.key_name))
    }

    /// Completes the reply that runs from `start` to the end of `out`. It is signed only if the
    /// request's MAC was right (RFC 8945 §5.3.2).
    pub fn append(self, out: &mut Vec<u8>, start: usize) {
        let Some((mut tsig, key)) = self.0.map(|parts| *parts) else { return };
        let request_mac = std::mem::take(&mut tsig.mac);
        if let Some(key) = key {
            tsig.sign(key.digest(Some(&request_mac)), &out[start..], Coverage::Variables);
        }
        tsig.append(out, start);
    }
}
