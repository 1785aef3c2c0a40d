//! Records in JSON.

use serde::{Serialize, Serializer};
use wire::{Name, Record, RecordRef, Rtype};

/// A record, with its data as zone text.
#[derive(Serialize)]
pub(crate) struct JsonRecord<'a> {
    name: &'a Name,
    ttl: u32,
    #[serde(rename = "type")]
    rtype: Rtype,
    data: String,
}

impl<'a> From<RecordRef<'a>> for JsonRecord<'a> {
    fn from(RecordRef { owner, rtype, ttl, rdata }: RecordRef<'a>) -> Self {
        let mut data = Vec::new();
        zonefile::print_rdata(rtype, rdata, &mut data);
        Self { name: owner, ttl, rtype, data: String::from_utf8_lossy(&data).into() }
    }
}

/// For `#[serde(serialize_with)]`.
pub(crate) fn records<S: Serializer>(records: &[Record], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(records.iter().map(|record| JsonRecord::from(record.view())))
}
