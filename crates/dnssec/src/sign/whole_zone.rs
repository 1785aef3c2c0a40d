//! Signs a whole zone on all threads of the current pool.

use std::collections::HashMap;

use rayon::prelude::*;
use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray, RecordRef};
use zone::{Batch, Node, Place, Span, Zone, ZoneRead};

use super::apex::denial_ttl;
use super::rrsig::{RrsetSigner, SigningJob};
use super::{Counts, Denial, Previous, Signed, Signer};
use crate::walk::{NodeKind, between, fold_in_parallel, next_visible, walk};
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
        let job = SigningJob::new(self, previous, denial_ttl(apex.view())?, now);

        let spans = source.spans(self.nodes_per_batch());
        let sign_span =
            |part: &mut ThreadOutput<'_>, span| part.sign_span(&job, source, apex.view(), span);
        // The first span has the key sets. A KSK's token that hangs must hold no thread of the pool.
        let has_token = self.key_signers.iter().any(|key| !key.tokens().is_empty());
        let (first, others) = spans.split_at(spans.len().min(has_token.into()));
        let mut first_part = ThreadOutput::new(&job);
        first.iter().try_for_each(|span| sign_span(&mut first_part, span))?;
        let mut parts = fold_in_parallel(others.iter(), || ThreadOutput::new(&job), sign_span)?;
        parts.push(first_part);
        let (links, bitmaps) = sorted_links(&mut parts);
        let sign_links = |part: &mut ThreadOutput<'_>, start: usize| {
            let ThreadOutput { rrset_signer, made, .. } = part;
            (start..links.len().min(start + self.nodes_per_batch())).try_for_each(|index| {
                let (link, next) = (links[index], links[(index + 1) % links.len()]);
                rrset_signer.nsec3(
                    link.hash,
                    next.hash,
                    &bitmaps[link.bitmap as usize],
                    &mut into(made),
                )
            })?;
            rrset_signer.flush(&mut into(made))
        };
        let starts = (0..links.len()).step_by(self.nodes_per_batch());
        parts.extend(fold_in_parallel(starts, || ThreadOutput::new(&job), sign_links)?);
        drop(links);

        let mut rrset_signer = job.rrset_signer();
        parts.iter().for_each(|part| rrset_signer.counts += part.rrset_signer.counts);
        let batches = parts.into_iter().map(|part| part.made).collect();
        let mut signed =
            Signed::new(source, apex.view(), Zone::from_batches(&self.apex, batches).0);
        let whole = Span { start: self.apex.clone(), end: None };
        if let Some(sealed) =
            rrset_signer.add_zonemd(signed.apex.view(), |visit| whole.for_each(&signed, visit))?
        {
            signed.apex = sealed;
        }
        Ok((signed, rrset_signer.counts))
    }
}

/// What one thread has made.
struct ThreadOutput<'a> {
    rrset_signer: RrsetSigner<'a>,
    made: Batch,
    links: Vec<Nsec3Name>,
    /// A zone has few distinct type bitmaps, so links hold a number.
    bitmaps: HashMap<Vec<u8>, u32>,
}

/// A name that the NSEC3 chain lists.
#[derive(Clone, Copy)]
struct Nsec3Name {
    hash: Hash,
    bitmap: u32,
}

impl<'a> ThreadOutput<'a> {
    fn new(job: &'a SigningJob<'a>) -> Self {
        let (made, links, bitmaps) = Default::default();
        Self { rrset_signer: job.rrset_signer(), made, links, bitmaps }
    }

    /// Signs the data and NSEC records of `span`, and gathers its NSEC3 links.
    fn sign_span(
        &mut self,
        job: &SigningJob<'_>,
        source: &dyn ZoneRead,
        apex: Node<'_>,
        span: &Span,
    ) -> Result<(), Error> {
        let policy = &job.signer.policy;
        // The last name that the chain lists, and its bitmap.
        let (mut last, mut bitmap) = (None::<NameArray>, Vec::new());
        walk(source, span, |node, kind| {
            let node = if node.owner == apex.owner { apex } else { node };
            let opts_out = policy.denial == Denial::Nsec3OptOut && !kind.is_secure(node);
            if kind == NodeKind::Hidden || opts_out {
                return Ok(());
            }
            if let Some(last) = last.as_ref().filter(|_| policy.denial == Denial::Nsec) {
                self.rrset_signer.nsec(last, node.owner, &bitmap, &mut into(&mut self.made))?;
            }
            bitmap.clear();
            kind.write_bitmap(node, policy.denial == Denial::Nsec, &mut bitmap);
            if let Some(params) = policy.nsec3() {
                self.link(params, node.owner, &bitmap);
                let is_new = |name: &&Name| last.as_ref().is_none_or(|last| !last.is_within(name));
                for above in between(node.owner, apex.owner).take_while(is_new) {
                    self.link(params, above, &[]);
                }
            }
            last = Some(node.owner.into());
            self.rrset_signer.sign_data(node, kind, &mut into(&mut self.made))
        })?;
        if let Some(last) = last.filter(|_| policy.denial == Denial::Nsec) {
            let next = next_visible(source, &last);
            self.rrset_signer.nsec(&last, &next, &bitmap, &mut into(&mut self.made))?;
        }
        self.rrset_signer.flush(&mut into(&mut self.made))
    }

    fn link(&mut self, params: Params<'_>, name: &Name, bitmap: &[u8]) {
        let next = self.bitmaps.len() as u32;
        let known = self.bitmaps.get(bitmap).copied();
        let bitmap = known.unwrap_or_else(|| *self.bitmaps.entry(bitmap.into()).or_insert(next));
        self.links.push(Nsec3Name { hash: params.hash(name), bitmap });
    }
}

/// The links of all parts in the chain's order, and the bitmaps that they number.
fn sorted_links(parts: &mut [ThreadOutput<'_>]) -> (Vec<Nsec3Name>, Vec<Vec<u8>>) {
    let mut links = Vec::with_capacity(parts.iter().map(|part| part.links.len()).sum());
    let mut bitmaps = Vec::new();
    for part in parts {
        let base = bitmaps.len();
        bitmaps.resize(base + part.bitmaps.len(), Vec::new());
        part.bitmaps.drain().for_each(|(bitmap, number)| bitmaps[base + number as usize] = bitmap);
        let renumbered = |link: Nsec3Name| Nsec3Name { bitmap: link.bitmap + base as u32, ..link };
        links.extend(std::mem::take(&mut part.links).into_iter().map(renumbered));
    }
    // A span takes the names above its first for empty. Where one is not, its real link wins.
    let is_empty = |link: &Nsec3Name| bitmaps[link.bitmap as usize].is_empty();
    links.par_sort_unstable_by(|a, b| {
        a.hash.cmp(&b.hash).then_with(|| is_empty(a).cmp(&is_empty(b)))
    });
    links.dedup_by_key(|link| link.hash);
    (links, bitmaps)
}

fn into(batch: &mut Batch) -> impl FnMut(RecordRef<'_>) {
    |record| batch.push(record, Place::NOWHERE)
}
