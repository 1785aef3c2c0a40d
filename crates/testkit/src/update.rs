//! Dynamic updates (RFC 2136).

use std::net::Ipv4Addr;
use std::time::UNIX_EPOCH;

use data_encoding::BASE64;
use hickory_proto::op::{Message, OpCode, Query};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use wire::tsig::{self, Algorithm, Key};

use crate::{TSIG_NAME, TSIG_SECRET};

/// An UPDATE that adds one TXT record at `label` in `zone`, signed with the key [`TSIG_NAME`].
pub fn txt_update(zone: &str, label: &str, text: &str) -> Vec<u8> {
    let text = TXT::try_new([text.as_bytes().to_vec()].into_iter()).expect("the text is too long");
    addition(zone, label, RData::TXT(text))
}

/// The same for an A record.
pub fn address_update(zone: &str, label: &str, address: Ipv4Addr) -> Vec<u8> {
    addition(zone, label, RData::A(address.into()))
}

fn addition(zone: &str, label: &str, data: RData) -> Vec<u8> {
    let name = |name: String| Name::from_ascii(name).expect("not a domain name");
    let mut update = Message::query();
    update.metadata.op_code = OpCode::Update;
    update.add_query(Query::query(name(format!("{zone}.")), RecordType::SOA));
    update.add_authority(Record::from_rdata(name(format!("{label}.{zone}.")), 60, data));
    let mut update = update.to_vec().expect("cannot encode the update");

    let secret = BASE64.decode(TSIG_SECRET.as_bytes()).expect("the secret is base64");
    let key = Key::new(TSIG_NAME.parse().expect("not a key name"), Algorithm::Sha256, &secret);
    let now = UNIX_EPOCH.elapsed().expect("the clock is before 1970").as_secs();
    tsig::sign_request(&key, &mut update, now);
    update
}
