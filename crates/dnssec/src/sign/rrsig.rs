//! Makes the RRSIGs of one name at a time, and reuses those that are still good (RFC 4035 §2.2).

use std::ops::AddAssign;
use std::sync::atomic::AtomicBool;

use wire::{Name, RecordRef, Rrsig, Rtype, rdata};
use zone::{Node, NodeBuf, Rrset, SetKey, ZoneRead};

use super::Signer;
use super::token_queue::TokenQueue;
use crate::key::{Dnskey, Key, Secret};
use crate::walk::{NodeKind, data_sets, signed_labels};
use crate::{Error, Time};

/// An earlier signed version, from which signatures are reused.
#[derive(Clone, Copy)]
pub struct Previous<'a> {
    pub zone: &'a dyn ZoneRead,
    /// Whether its signatures are known to fit its records. If not, each is verified first.
    pub is_trusted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub denial_records: u64,
    pub signatures_new: u64,
    pub signatures_reused: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.denial_records += other.denial_records;
        self.signatures_new += other.signatures_new;
        self.signatures_reused += other.signatures_reused;
    }
}

/// What all threads share while they sign one version.
pub(super) struct SigningJob<'a> {
    pub(super) signer: &'a Signer,
    pub(super) now: Time,
    pub(super) denial_ttl: u32,
    /// Signatures that expire by then are replaced.
    pub(super) horizon: Time,
    pub(super) has_failed: AtomicBool,
    previous: Option<&'a dyn ZoneRead>,
    /// The keys whose tag alone shows that they made a signature of the previous version.
    certain: Vec<Dnskey>,
}

impl<'a> SigningJob<'a> {
    pub(super) fn new(
        signer: &'a Signer,
        previous: Option<Previous<'a>>,
        denial_ttl: u32,
        now: Time,
    ) -> Self {
        let trusted = previous.filter(|previous| previous.is_trusted);
        let apex = trusted.and_then(|previous| previous.zone.node(&signer.apex));
        let keys = apex.map(|apex| Dnskey::all_at(apex.view())).unwrap_or_default();
        let is_unique =
            |key: &&Dnskey| keys.iter().filter(|other| other.tag() == key.tag()).count() == 1;
        let certain = keys.iter().filter(is_unique).cloned().collect();
        let (horizon, previous) =
            (now + signer.policy.refresh, previous.map(|previous| previous.zone));
        Self { signer, now, denial_ttl, horizon, has_failed: false.into(), previous, certain }
    }

    pub(super) fn rrset_signer(&self) -> RrsetSigner<'_> {
        let (counts, message, rrsig) = Default::default();
        let queue = self.signer.uses_token().then(TokenQueue::default);
        RrsetSigner { job: self, counts, message, rrsig, queue }
    }

    /// The signatures that `key` made of `set`, as `old` holds them.
    pub(super) fn signatures_by<'n>(
        &self,
        key: &Key,
        set: Rrset<'_>,
        old: Node<'n>,
    ) -> impl Iterator<Item = (Rrsig<'n>, &'n [u8])> {
        let is_same = old.rrset(set.rtype()).is_some_and(|before| is_same_set(before, set));
        let signatures = old.signatures(set.rtype()).filter(|all| is_same && all.ttl == set.ttl);
        (signatures.into_iter().flat_map(|all| all.rdatas()))
            .filter_map(|rdata| Some((Rrsig::parse(rdata)?, rdata)))
            .filter(move |(rrsig, _)| {
                key.dnskey.is_named_by(rrsig)
                    && rrsig.original_ttl == set.ttl
                    && rrsig.labels == signed_labels(old.owner)
                    && rrsig.signer == &*self.signer.apex
                    && (self.certain.contains(&key.dnskey)
                        || key.dnskey.made(rrsig, old.owner, set))
            })
    }
}

/// One thread's part of a [`SigningJob`].
pub(super) struct RrsetSigner<'a> {
    pub(super) job: &'a SigningJob<'a>,
    pub(super) counts: Counts,
    message: Vec<u8>,
    rrsig: Vec<u8>,
    /// If a token signs, nothing is emitted before [`RrsetSigner::flush`].
    queue: Option<TokenQueue>,
}

/// Takes the records that the signer makes.
pub(super) type Emit<'a> = &'a mut dyn FnMut(RecordRef<'_>);

impl RrsetSigner<'_> {
    /// Emits the signatures of a node's data, but for the apex's ZONEMD, which is computed and signed last.
    pub(super) fn sign_data(
        &mut self,
        node: Node<'_>,
        kind: NodeKind,
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        let apex = &*self.job.signer.apex;
        let is_zonemd = |rtype| rtype == Rtype::ZONEMD && node.owner == apex;
        let is_signed = |set: &Rrset<'_>| kind.signs(set.rtype()) && !is_zonemd(set.rtype());
        let mut sets = data_sets(node).filter(is_signed).peekable();
        let old = sets.peek().and_then(|_| self.old(node.owner));
        sets.try_for_each(|set| self.sign_set(node.owner, set, old.as_ref(), emit))
    }

    /// Emits a record whose data is `parts` joined, and its signatures.
    pub(super) fn denial(
        &mut self,
        owner: &Name,
        rtype: Rtype,
        parts: &[&[u8]],
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let mut body = Vec::with_capacity(2 + len);
        body.extend((len as u16).to_be_bytes());
        parts.iter().for_each(|part| body.extend_from_slice(part));
        let set = Rrset { key: SetKey::data(rtype), ttl: self.job.denial_ttl, body: &body };
        set.records(owner).for_each(|record| emit_or_queue(record, &mut self.queue, emit));
        self.counts.denial_records += 1;
        self.sign_set(owner, set, self.old(owner).as_ref(), emit)
    }

    pub(super) fn sign_set(
        &mut self,
        owner: &Name,
        set: Rrset<'_>,
        old: Option<&NodeBuf>,
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        let SigningJob { signer, now, horizon, .. } = *self.job;
        let is_fresh = |(rrsig, _): &(Rrsig<'_>, _)| {
            now.resolve(rrsig.inception) <= now && now.resolve(rrsig.expiration) > horizon
        };
        let record = RecordRef { owner, rtype: Rtype::RRSIG, ttl: set.ttl, rdata: &[] };
        if signer.is_signed_offline(owner, set.rtype()) {
            for rdata in signer.offline_signatures(set.rtype()).iter().flat_map(Rrset::rdatas) {
                self.counts.signatures_reused += 1;
                emit_or_queue(RecordRef { rdata, ..record }, &mut self.queue, emit);
            }
        }
        for key in signer.signers_of(owner, set.rtype()) {
            let kept =
                old.and_then(|old| self.job.signatures_by(key, set, old.view()).find(is_fresh));
            let rdata = if let Some((_, rdata)) = kept {
                self.counts.signatures_reused += 1;
                rdata
            } else {
                self.counts.signatures_new += 1;
                signer.start_rrsig(key, owner, set, now, &mut self.message, &mut self.rrsig);
                if let (Some(queue), Secret::InToken(key)) = (&mut self.queue, key.secret()?) {
                    queue.push_unsigned(
                        RecordRef { rdata: &self.rrsig, ..record },
                        key,
                        &self.message,
                    );
                    continue;
                }
                key.secret()?.sign(&key.dnskey, &self.message, &mut self.rrsig)?;
                &self.rrsig
            };
            emit_or_queue(RecordRef { rdata, ..record }, &mut self.queue, emit);
        }
        Ok(())
    }

    /// Emits the records that have waited for a token, in their order.
    pub(super) fn flush(&mut self, emit: Emit<'_>) -> Result<(), Error> {
        self.queue.as_mut().map_or(Ok(()), |queue| queue.flush(emit))
    }

    fn old(&self, owner: &Name) -> Option<NodeBuf> {
        self.job.previous?.node(owner)
    }
}

#[inline]
fn emit_or_queue(record: RecordRef<'_>, queue: &mut Option<TokenQueue>, emit: Emit<'_>) {
    match queue {
        Some(queue) => queue.push(record),
        None => emit(record),
    }
}

fn is_same_set(a: Rrset<'_>, b: Rrset<'_>) -> bool {
    let canonical = |data| rdata::canonical(a.rtype(), data);
    a.ttl == b.ttl && (a.body == b.body || a.rdatas().map(canonical).eq(b.rdatas().map(canonical)))
}
