//! Records in JSON.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wire::{Name, NameBuf, Record, RecordRef, Rtype};

/// A record, with its data as zone text.
#[derive(Serialize)]
pub struct JsonRecord<'a> {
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
pub fn records<S: Serializer>(records: &[Record], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(records.iter().map(|record| JsonRecord::from(record.view())))
}

pub(super) fn record<S: Serializer>(record: &Record, to: S) -> Result<S::Ok, S::Error> {
    JsonRecord::from(record.view()).serialize(to)
}

/// For `#[serde(deserialize_with)]`.
pub(super) fn read_record<'de, D: Deserializer<'de>>(from: D) -> Result<Record, D::Error> {
    #[derive(Deserialize)]
    struct Fields {
        name: NameBuf,
        ttl: u32,
        #[serde(rename = "type")]
        rtype: Rtype,
        data: String,
    }
    let Fields { name, ttl, rtype, data } = Fields::deserialize(from)?;
    let rdata = zonefile::parse_rdata(rtype, &data).map_err(D::Error::custom)?;
    Ok(Record { owner: name, rtype, ttl, rdata })
}

pub(super) fn read_records<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Record>, D::Error> {
    #[derive(Deserialize)]
    struct One(#[serde(deserialize_with = "read_record")] Record);
    Ok(Vec::deserialize(from)?.into_iter().map(|One(record)| record).collect())
}
