//! Records as zone text: one a line, with absolute names.

use std::io::{self, Write};

use budget::{Build, Phase};
use rayon::prelude::*;
use wire::{RecordRef, Rtype};
use zone::{Span, ZoneRead};

use crate::rdata::{print_name, print_number, print_rdata, print_type};

/// About a megabyte of text for a thread at a time.
const NODES_PER_SPAN: usize = 4096;

/// Writes every record of `zone`, the SOA first. A large zone is printed on all cores.
pub fn write_zone(zone: &(impl ZoneRead + ?Sized), out: impl Write) -> io::Result<()> {
    write_zone_within(zone, out, Build::unwatched())
}

pub fn write_zone_within(
    zone: &(impl ZoneRead + ?Sized),
    mut out: impl Write,
    build: &Build,
) -> io::Result<()> {
    let mut soa = Vec::new();
    zone.soa().inspect(|record| print(record.view(), &mut soa));
    out.write_all(&soa)?;
    let print_span = |span: &Span| {
        let mut text = Vec::new();
        span.for_each(zone, |node| {
            let records = node.records();
            records
                .filter(|record| record.rtype != Rtype::SOA || record.owner != zone.apex())
                .for_each(|record| print(record, &mut text));
        });
        text
    };
    let spans = zone.spans(NODES_PER_SPAN);
    let step = build.step_of(Phase::Writing, spans.len());
    // The reader may be slow, so no thread of the pool writes.
    for spans in spans.chunks(build.budget().parts_at_once(4 * rayon::current_num_threads())) {
        build.ensure_not_interrupted()?;
        let texts: Vec<Vec<u8>> = spans.par_iter().map(print_span).collect();
        texts.iter().try_for_each(|text| out.write_all(text))?;
        step.advance(spans.len() as u64);
    }
    Ok(())
}

/// Appends `record` as a line of visible ASCII and tabs, with its newline.
pub fn print(record: RecordRef<'_>, out: &mut Vec<u8>) {
    print_name(record.owner, out);
    out.push(b'\t');
    print_number(record.ttl, out);
    out.extend_from_slice(b"\tIN\t");
    print_type(record.rtype, out);
    out.push(b'\t');
    print_rdata(record.rtype, record.rdata, out);
    out.push(b'\n');
}

/// The line that [`print`] gives, without its newline.
pub fn to_text(record: RecordRef<'_>) -> String {
    let mut line = Vec::new();
    print(record, &mut line);
    line.pop();
    line.into_iter().map(char::from).collect()
}
