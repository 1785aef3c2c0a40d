//! Signs a whole zone on all threads of the current pool.

use std::mem::{replace, take};
use std::sync::atomic::Ordering::Relaxed;

use budget::{Build, Phase, TableWriter};
use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray, RecordRef};
use zerocopy::{FromBytes, Immutable, IntoBytes};
use zone::{Batch, Node, Place, Sorter, Span, TypeBitmaps, ZoneRead};

use super::apex::denial_ttl;
use super::rrsig::{RrsetSigner, SigningJob};
use super::{Counts, Denial, NODES_PER_BATCH, Previous, Signed, Signer};
use crate::walk::{NodeKind, between, next_visible, walk};
use crate::{Error, Time};

/// What is made for so many nodes fills about a part of the budget.
const NODES_PER_PART: usize = 4096;
const MANY_PARTS: usize = 64;

impl Signer {
    /// Signs `source`, whose own signatures and denial records are left out.
    pub fn sign_zone<'a>(
        &self,
        source: &'a dyn ZoneRead,
        previous: Option<Previous<'_>>,
        now: Time,
        build: &Build,
    ) -> Result<(Signed<'a>, Counts), Error> {
        let apex = source.node(&self.apex).ok_or_else(|| Error::NoSoa(self.apex.clone()))?;
        let apex = self.apex_data(apex.view())?;
        let job = SigningJob::new(self, previous, denial_ttl(apex.view())?, now);
        let (batch_len, mut counts) = (self.nodes_per_batch(), Counts::default());
        let per_part = NODES_PER_PART / batch_len;
        let mut made = Sorter::new(build.budget());
        let mut keep = |output: &mut Output| {
            replace(&mut output.outcome, Ok(()))?;
            counts += take(&mut output.counts);
            made.push(take(&mut output.made));
            Ok::<_, Error>(made.spill_if_full(Some(&self.apex), build)?)
        };

        let (mut links, mut bitmaps) = (TableWriter::new(build.budget()), TypeBitmaps::default());
        let empty = self.policy.nsec3().map(|_| bitmaps.number_of(&[]));
        // A token's small batches spread a small zone over its threads. Their list would outweigh a large one.
        let is_large =
            batch_len < NODES_PER_BATCH && source.landmarks(NODES_PER_PART).len() > MANY_PARTS;
        let span_len = if is_large { NODES_PER_BATCH } else { batch_len };
        let spans = source.spans(span_len);
        // The first span has the key sets. A KSK's token that hangs must hold no thread of the pool.
        let has_token = self.key_signers.iter().any(|key| !key.tokens().is_empty());
        let (first, others) = spans.split_at(spans.len().min(has_token.into()));
        for spans in [first, others] {
            let sign = |span: usize, output: &mut Output| {
                output.run(&job, |output, signer| {
                    output.sign_span(signer, source, apex.view(), &spans[span])
                });
            };
            build.step_of(Phase::Signing, spans.len()).in_order(
                spans.len(),
                NODES_PER_PART / span_len,
                sign,
                |it| {
                    let numbers = bitmaps.absorb(take(&mut it.bitmaps));
                    for Nsec3Name { hash, bitmap } in it.links.drain(..) {
                        links.push(Nsec3Name { hash, bitmap: numbers[bitmap as usize] })?;
                    }
                    keep(it)
                },
            )?;
        }

        // A span takes the names above its first for empty. Where one is not, its real link wins.
        let rank = |link: &Nsec3Name| (link.hash, Some(link.bitmap) == empty);
        let links = links.finish()?.into_set(
            |link| u32::from_be_bytes(link.hash.0.as_chunks().0[0]),
            |a, b| rank(a).cmp(&rank(b)),
            |a, b| a.hash == b.hash,
        )?;
        let sign_links = |batch: usize, output: &mut Output| {
            let mut indexes = batch * batch_len..links.len().min((batch + 1) * batch_len);
            links.passing(indexes.clone());
            output.run(&job, |output, signer| {
                indexes.try_for_each(|index| {
                    let (link, next) = (links[index], links[(index + 1) % links.len()]);
                    let bitmap = bitmaps.get(link.bitmap);
                    signer.nsec3(link.hash, next.hash, bitmap, &mut into(&mut output.made))
                })
            });
        };
        let batches = links.len().div_ceil(batch_len);
        build.step_of(Phase::Signing, batches).in_order(batches, per_part, sign_links, keep)?;
        drop(links);

        let mut signed = Signed::new(source, apex.view(), made.finish(&self.apex, build)?.0);
        let (mut rrset_signer, whole) =
            (job.rrset_signer(), Span { start: self.apex.clone(), end: None });
        if let Some(sealed) =
            rrset_signer.add_zonemd(signed.apex.view(), |visit| whole.for_each(&signed, visit))?
        {
            signed.apex = sealed;
        }
        counts += rrset_signer.counts;
        Ok((signed, counts))
    }
}

/// What one thread has made of a batch of nodes or links.
struct Output {
    outcome: Result<(), Error>,
    counts: Counts,
    made: Batch,
    links: Vec<Nsec3Name>,
    bitmaps: TypeBitmaps,
}

/// A name that the NSEC3 chain lists.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Nsec3Name {
    hash: Hash,
    bitmap: u32,
}

impl Default for Output {
    fn default() -> Self {
        let (counts, made, links, bitmaps) = Default::default();
        Self { outcome: Ok(()), counts, made, links, bitmaps }
    }
}

impl Output {
    fn run(
        &mut self,
        job: &SigningJob<'_>,
        sign: impl FnOnce(&mut Self, &mut RrsetSigner<'_>) -> Result<(), Error>,
    ) {
        // The failure that was first will end the signing, and a token should be spared the rest.
        if job.has_failed.load(Relaxed) {
            return;
        }
        let mut signer = job.rrset_signer();
        self.outcome =
            sign(self, &mut signer).and_then(|()| signer.flush(&mut into(&mut self.made)));
        self.counts = signer.counts;
        job.has_failed.fetch_or(self.outcome.is_err(), Relaxed);
    }

    /// Signs the data and NSEC records of `span`, and gathers its NSEC3 links.
    fn sign_span(
        &mut self,
        signer: &mut RrsetSigner<'_>,
        source: &dyn ZoneRead,
        apex: Node<'_>,
        span: &Span,
    ) -> Result<(), Error> {
        let policy = &signer.job.signer.policy;
        // The last name that the chain lists, and its bitmap.
        let (mut last, mut bitmap) = (None::<NameArray>, Vec::new());
        walk(source, span, |node, kind| {
            let node = if node.owner == apex.owner { apex } else { node };
            let opts_out = policy.denial == Denial::Nsec3OptOut && !kind.is_secure(node);
            if kind == NodeKind::Hidden || opts_out {
                return Ok(());
            }
            if let Some(last) = last.as_ref().filter(|_| policy.denial == Denial::Nsec) {
                signer.nsec(last, node.owner, &bitmap, &mut into(&mut self.made))?;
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
            signer.sign_data(node, kind, &mut into(&mut self.made))
        })?;
        if let Some(last) = last.filter(|_| policy.denial == Denial::Nsec) {
            let next = next_visible(source, &last);
            signer.nsec(&last, &next, &bitmap, &mut into(&mut self.made))?;
        }
        Ok(())
    }

    fn link(&mut self, params: Params<'_>, name: &Name, bitmap: &[u8]) {
        let bitmap = self.bitmaps.number_of(bitmap);
        self.links.push(Nsec3Name { hash: params.hash(name), bitmap });
    }
}

fn into(batch: &mut Batch) -> impl FnMut(RecordRef<'_>) {
    |record| batch.push(record, Place::NOWHERE)
}
