//! Gathers the signatures that a token is to make, so that it is handed many at a time.

use std::sync::Arc;

use wire::{Record, RecordRef};

use super::rrsig::Emit;
use crate::Error;
use crate::pkcs11::TokenKey;

/// Records in the order in which they were made, among them RRSIGs that lack their signatures.
#[derive(Default)]
pub(super) struct TokenQueue {
    records: Vec<Record>,
    requests: Vec<Request>,
}

/// The messages that one key is to sign, each with the index of its RRSIG among the records.
struct Request {
    key: Arc<TokenKey>,
    messages: Vec<(usize, Vec<u8>)>,
}

impl TokenQueue {
    pub(super) fn push(&mut self, record: RecordRef<'_>) {
        self.records.push(record.to_record());
    }

    /// Queues an RRSIG, to which `key`'s signature of `message` is still to be appended.
    pub(super) fn push_unsigned(
        &mut self,
        rrsig: RecordRef<'_>,
        key: &Arc<TokenKey>,
        message: &[u8],
    ) {
        let entry = (self.records.len(), message.into());
        match self.requests.iter_mut().find(|request| Arc::ptr_eq(&request.key, key)) {
            Some(request) => request.messages.push(entry),
            None => self.requests.push(Request { key: key.clone(), messages: vec![entry] }),
        }
        self.push(rrsig);
    }

    /// Has the token sign, and emits all the records.
    pub(super) fn flush(&mut self, emit: Emit<'_>) -> Result<(), Error> {
        let Self { mut records, requests } = std::mem::take(self);
        for Request { key, messages } in requests {
            let (indexes, messages): (Vec<usize>, _) = messages.into_iter().unzip();
            for (index, signature) in indexes.into_iter().zip(key.sign_all(messages)?) {
                records[index].rdata = [&*records[index].rdata, &signature].concat().into();
            }
        }
        records.iter().map(Record::view).for_each(emit);
        Ok(())
    }
}
