//! Signs a whole zone on all threads of the current pool.

use std::collections::HashMap;

use rayon::prelude::*;
use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray, RecordRef};
use zone::{Batch, Node, Place, Span, Zone, ZoneRead};

use super::apex::denial_ttl;
use super::scribe::{Job, Scribe};
use super::{Counts, Denial, Previous, Signed, Signer};
use crate::walk::{Standing, between, next_visible, share, walk};
use crate::{Error, Time};

impl Signer {
    /// Signs `source`, whose own signatures and denial records are left out.
    pub fn sign_zone<'a>(
        &self,
        source: &'a dyn ZoneRead,
        previous: Option<Previous<'_>>,
        now: Time,
    ) -> Result<(Signed<'a>, Counts), Error> {
        let apex = source.node(&self.apex).ok_or_else(|| Error::NoSoa(self.apex.clone()))?;
        let apex = self.apex_data(apex.view())?;
        let job = Job::new(self, previous, denial_ttl(apex.view())?, now);

        let spans = source.spans(self.nodes_a_turn());
        let sign_span = |part: &mut Part<'_>, span| part.sign_span(&job, source, apex.view(), span);
        let mut parts = share(spans.iter(), || Part::new(&job), sign_span)?;
        let (links, bitmaps) = sorted_links(&mut parts);
        let sign_links = |part: &mut Part<'_>, start: usize| {
            let Part { scribe, made, .. } = part;
            (start..links.len().min(start + self.nodes_a_turn())).try_for_each(|index| {
                let (link, next) = (links[index], links[(index + 1) % links.len()]);
                scribe.nsec3(link.hash, next.hash, &bitmaps[link.bitmap as usize], &mut into(made))
            })?;
            scribe.flush(&mut into(made))
        };
        let starts = (0..links.len()).step_by(self.nodes_a_turn());
        parts.extend(share(starts, || Part::new(&job), sign_links)?);
        drop(links);

        let mut scribe = job.scribe();
        parts.iter().for_each(|part| scribe.counts += part.scribe.counts);
        let batches = parts.into_iter().map(|part| part.made).collect();
        let mut signed =
            Signed::new(source, apex.view(), Zone::from_batches(&self.apex, batches).0);
        let whole = Span { start: self.apex.clone(), end: None };
        if let Some(sealed) =
            scribe.seal(signed.apex.view(), |visit| whole.for_each(&signed, visit))?
        {
            signed.apex = sealed;
        }
        Ok((signed, scribe.counts))
    }
}

/// What one thread has made.
struct Part<'a> {
    scribe: Scribe<'a>,
    made: Batch,
    links: Vec<Link>,
    /// A zone has few distinct type bitmaps, so links hold a number.
    bitmaps: HashMap<Vec<u8>, u32>,
}

/// A name that the NSEC3 chain lists.
#[derive(Clone, Copy)]
struct Link {
    hash: Hash,
    bitmap: u32,
}

impl<'a> Part<'a> {
    fn new(job: &'a Job<'a>) -> Self {
        let (made, links, bitmaps) = Default::default();
        Self { scribe: job.scribe(), made, links, bitmaps }
    }

    /// Signs the data and NSEC records of `span`, and gathers its NSEC3 links.
    fn sign_span(
        &mut self,
        job: &Job<'_>,
        source: &dyn ZoneRead,
        apex: Node<'_>,
        span: &Span,
    ) -> Result<(), Error> {
        let policy = &job.signer.policy;
        // The last name that the chain lists, and its bitmap.
        let (mut last, mut bitmap) = (None::<NameArray>, Vec::new());
        walk(source, span, |node, standing| {
            let node = if node.owner == apex.owner { apex } else { node };
            let opts_out = policy.denial == Denial::Nsec3OptOut && !standing.is_secure(node);
            if standing == Standing::Hidden || opts_out {
                return Ok(());
            }
            if let Some(last) = last.as_ref().filter(|_| policy.denial == Denial::Nsec) {
                self.scribe.nsec(last, node.owner, &bitmap, &mut into(&mut self.made))?;
            }
            bitmap.clear();
            standing.write_bitmap(node, policy.denial == Denial::Nsec, &mut bitmap);
            if let Some(params) = policy.nsec3() {
                self.link(params, node.owner, &bitmap);
                let is_new = |name: &&Name| last.as_ref().is_none_or(|last| !last.is_within(name));
                for above in between(node.owner, apex.owner).take_while(is_new) {
                    self.link(params, above, &[]);
                }
            }
            last = Some(node.owner.into());
            self.scribe.sign_data(node, standing, &mut into(&mut self.made))
        })?;
        if let Some(last) = last.filter(|_| policy.denial == Denial::Nsec) {
            let next = next_visible(source, &last);
            self.scribe.nsec(&last, &next, &bitmap, &mut into(&mut self.made))?;
        }
        self.scribe.flush(&mut into(&mut self.made))
    }

    fn link(&mut self, params: Params<'_>, name: &Name, bitmap: &[u8]) {
        let next = self.bitmaps.len() as u32;
        let known = self.bitmaps.get(bitmap).copied();
        let bitmap = known.unwrap_or_else(|| *self.bitmaps.entry(bitmap.into()).or_insert(next));
        self.links.push(Link { hash: params.hash(name), bitmap });
    }
}

/// The links of all parts in the chain's order, and the bitmaps that they number.
fn sorted_links(parts: &mut [Part<'_>]) -> (Vec<Link>, Vec<Vec<u8>>) {
    let mut links = Vec::with_capacity(parts.iter().map(|part| part.links.len()).sum());
    let mut bitmaps = Vec::new();
    for part in parts {
        let base = bitmaps.len();
        bitmaps.resize(base + part.bitmaps.len(), Vec::new());
        part.bitmaps.drain().for_each(|(bitmap, number)| bitmaps[base + number as usize] = bitmap);
        let renumbered = |link: Link| Link { bitmap: link.bitmap + base as u32, ..link };
        links.extend(std::mem::take(&mut part.links).into_iter().map(renumbered));
    }
    // A span takes the names above its first for empty. Where one is not, its real link wins.
    let is_empty = |link: &Link| bitmaps[link.bitmap as usize].is_empty();
    links.par_sort_unstable_by(|a, b| {
        a.hash.cmp(&b.hash).then_with(|| is_empty(a).cmp(&is_empty(b)))
    });
    links.dedup_by_key(|link| link.hash);
    (links, bitmaps)
}

fn into(batch: &mut Batch) -> impl FnMut(RecordRef<'_>) {
    |record| batch.push(record, Place::NOWHERE)
}
