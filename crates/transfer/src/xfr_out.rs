//! The replies to AXFR (RFC 5936 §2.2) and IXFR (RFC 1995 §4).

use wire::{Owner, Record, Rtype};
use zone::{Changeset, SetKey, Span, ZoneRead};

use crate::{Frames, Oversized, ReplyWriter};

/// Nodes in one part of an AXFR: enough that finding the first one costs nothing beside them.
const PART_NODES: usize = 2048;
/// A part of large nodes ends early at this size, which bounds what waits for a slow client.
const PART_LEN: usize = 512 << 10;

/// Divides an AXFR into parts. Threads may write them at once; they are sent in this order.
pub fn axfr_parts(zone: &impl ZoneRead) -> Vec<Span> {
    zone.spans(PART_NODES)
}

/// Writes one part, or its beginning, and then also gives what is left of it.
pub fn axfr(
    zone: &impl ZoneRead,
    part: Span,
    reply_writer: &ReplyWriter,
) -> Result<(Frames, Option<Span>), Oversized> {
    let (frames, rest) = reply_writer.pack(|packer| {
        let soa = zone.soa();
        if *part.start == *zone.apex() {
            soa.iter().try_for_each(|soa| packer.push(soa.view()))?;
        }
        // Equality is far cheaper than order, so look for the first node of the next part.
        let stop = (part.end.as_ref())
            .and_then(|end| zone.nodes_from(end).next().map(|node| node.owner.to_owned()));
        let mut nodes = zone.nodes_from(&part.start);
        while let Some(node) = nodes.next().filter(|node| Some(node.owner) != stop.as_deref()) {
            if packer.size() >= PART_LEN && node.owner != zone.apex() {
                return Ok(Some(Span { start: node.owner.into(), end: part.end }));
            }
            let mut owner = Owner::new(node.owner);
            for set in node.rrsets().filter(|set| set.key != SetKey::data(Rtype::SOA)) {
                set.records(node.owner)
                    .try_for_each(|record| packer.push_of(&mut owner, record))?;
            }
        }
        if part.end.is_none() {
            soa.iter().try_for_each(|soa| packer.push(soa.view()))?;
        }
        Ok(None)
    });
    Ok((frames, rest?))
}

/// Writes the differences that lead to `soa`, each of which holds its two SOAs. Without any, that
/// is the SOA alone: the client is up to date, or over UDP, must come back over TCP.
pub fn ixfr(
    soa: &Record,
    changes: &[Changeset],
    reply_writer: &ReplyWriter,
) -> Result<Frames, Oversized> {
    let lists = changes.iter().flat_map(|change| [&change.removed, &change.added]);
    let differences = lists.flat_map(|list| {
        let is_soa = |record: &&Record| record.rtype == Rtype::SOA;
        list.iter().filter(is_soa).chain(list.iter().filter(move |record| !is_soa(record)))
    });
    let closing = (!changes.is_empty()).then_some(soa);
    let mut records = [soa].into_iter().chain(differences).chain(closing);
    let (frames, result) =
        reply_writer.pack(|packer| records.try_for_each(|record| packer.push(record.view())));
    result.map(|()| frames)
}
