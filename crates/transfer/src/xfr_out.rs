//! The replies to AXFR (RFC 5936 §2.2) and IXFR (RFC 1995 §4).

use std::ops::ControlFlow;

use image::{Entry, Item, Stored, View};
use snapshot::ZoneVersion;
use wire::{Name, NameArray, Owner, Record, RecordRef, Rtype};
use zone::{SetKey, Span, ZoneRead};

use crate::reply::MessagePacker;
use crate::{Frames, Oversized, ReplyWriter};

/// Nodes in one part of an AXFR: enough that finding the first one costs nothing beside them.
const PART_NODES: usize = 2048;
/// A part of large nodes ends early at this size, which bounds what waits for a slow client.
const PART_LEN: usize = 512 << 10;
const IXFR_PART_LEN: usize = 128 << 10;

/// Divides an AXFR into parts. Threads may write them at once; they are sent in this order.
pub fn axfr_parts(zone: &impl ZoneRead) -> Vec<Span> {
    zone.spans(PART_NODES)
}

/// Writes one part, or its beginning, and then also gives what is left of it.
/// `buffer` may be that of a part that has been sent.
pub fn axfr(
    zone: &ZoneVersion,
    part: Span,
    reply_writer: &ReplyWriter,
    buffer: Vec<u8>,
) -> Result<(Frames, Option<Span>), Oversized> {
    let (frames, rest) = reply_writer.pack(|packer| {
        packer.reuse(buffer, zone.tally().bytes.min(PART_LEN as u64) as usize);
        let soa = zone.soa();
        if *part.start == *zone.apex() {
            soa.iter().try_for_each(|soa| packer.push(soa.view()))?;
        }
        // Equality is far cheaper than order, so look for the first node of the next part.
        let stop = (part.end.as_ref())
            .and_then(|end| zone.nodes_from(end).next().map(|node| node.owner.to_owned()));
        let (image, mut owner) = (zone.image().view(), NameArray::from(Name::ROOT));
        let flow = zone.try_for_each_entry(&part.start, |entry| {
            if entry.read_owner(image.apex, &mut owner).is_none()
                || Some(&*owner) == stop.as_deref()
            {
                ControlFlow::Break(Ok(false))
            } else if packer.size() >= PART_LEN && *owner != *image.apex {
                ControlFlow::Break(Ok(true))
            } else {
                push_entry(packer, &image, &owner, entry)
                    .map_or_else(|it| ControlFlow::Break(Err(it)), ControlFlow::Continue)
            }
        });
        let is_cut_short = flow.break_value().unwrap_or(Ok(false))?;
        if is_cut_short {
            return Ok(Some(Span { start: (&*owner).into(), end: part.end }));
        }
        if part.end.is_none() {
            soa.iter().try_for_each(|soa| packer.push(soa.view()))?;
        }
        Ok(None)
    });
    Ok((frames, rest?))
}

/// Writes all of a name's records but the SOA, straight from the image.
#[inline(always)]
fn push_entry<'a>(
    packer: &mut MessagePacker<'_>,
    image: &View<'a>,
    name: &Name,
    entry: &Entry<'a>,
) -> Result<(), Oversized> {
    let mut owner = Owner::new(name);
    entry.try_for_each(|stored| match stored {
        Stored::Item(Item::Set(set)) if set.key == SetKey::data(Rtype::SOA) => Ok(()),
        Stored::Item(Item::Set(set)) => {
            set.records(name).try_for_each(|record| packer.push_of(&mut owner, record))
        }
        Stored::Item(Item::Signature(it)) => {
            packer.push_parts((name, &mut owner), Rtype::RRSIG, it.ttl, &it.parts())
        }
        Stored::Link(link) => {
            packer.push_parts((name, &mut owner), Rtype::NSEC3, link.ttl, &image.nsec3_parts(link))
        }
    })
}

/// The reply to a client that is up to date, or that must come back over TCP (RFC 1995 §2).
pub fn soa_alone(soa: &Record, reply_writer: &ReplyWriter) -> Result<Frames, Oversized> {
    let (frames, result) = reply_writer.pack(|packer| packer.push(soa.view()));
    result.map(|()| frames)
}

/// Writes one part of an IXFR. `read` hands over records until it is told to break.
pub fn ixfr<T>(
    reply_writer: &ReplyWriter,
    read: impl FnOnce(&mut dyn FnMut(RecordRef<'_>) -> ControlFlow<()>) -> T,
) -> Result<(Frames, T), Oversized> {
    let mut pushed = Ok(());
    let part = reply_writer.pack(|packer| {
        read(&mut |record| {
            pushed = pushed.clone().and_then(|()| packer.push(record));
            match pushed.is_ok() && packer.size() < IXFR_PART_LEN {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })
    });
    pushed.map(|()| part)
}
