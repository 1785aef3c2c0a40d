//! Both ends of each exchange, joined in memory, with the clock moved by hand.

mod notify_queue;
mod refresh_queue;
mod update;
mod xfr_in;
mod xfr_out;

use wire::{Class, Compressor, Header, NameBuf, Owner, Question, Record, Rtype, Section, Writer};

const ID: u16 = 7;
const NOW: u64 = 1_800_000_000;

fn apex() -> NameBuf {
    "example.org".parse().unwrap()
}

fn zone_name() -> wire::ZoneName {
    wire::ZoneName::plain(apex())
}

fn record(line: &str) -> Record {
    zonefile::records("example.org", line).remove(0)
}

fn soa(serial: u32) -> Record {
    record(&format!("@ SOA ns admin {serial} 3600 600 86400 60"))
}

fn message(flags: u16, qtype: Rtype, records: &[(Section, Class, Record)]) -> Vec<u8> {
    let (mut bytes, mut compressor) = (vec![0; Writer::MAX_LEN], Compressor::default());
    let header = Header { id: ID, flags, counts: [0; 4] };
    let mut writer = Writer::new(&mut bytes, &mut compressor, header);
    writer.question(Question { name: &apex(), qtype, class: Class::IN }).unwrap();
    for (section, class, Record { owner, rtype, ttl, rdata }) in records {
        let fields = (*rtype, *class, *ttl);
        writer.raw_record(*section, &mut Owner::new(owner), fields, &[rdata]).unwrap();
    }
    writer.message().to_vec()
}
