//! Records of the number and size that signing will add, made without cryptography.

use wire::{Name, NameArray, Record, RecordRef, Rrsig, Rtype, Serial};
use zone::{Node, NodeBuf, Sorter, ZoneRead};

use super::apex::KEY_TYPES;
use super::{Denial, Policy, choose};
use crate::algorithm::SigningAlgorithm;
use crate::walk::{Cuts, NodeKind, between, data_sets, hashed_owner, signed_labels};
use crate::{Algorithm, Key, Role, Time};

/// A key tag, an algorithm, a digest type and SHA-256.
const DS_LEN: usize = 36;

/// Stands in for a [`Signer`](super::Signer) where only sizes matter.
#[derive(Clone)]
pub struct SigningSizeModel {
    policy: Policy,
    /// The length of each key's data, and whether the parent is told of it.
    keys: Vec<(usize, bool)>,
    /// The length of each signature on the key sets, and on other data.
    key_signatures: Vec<usize>,
    data_signatures: Vec<usize>,
}

impl SigningSizeModel {
    /// If none of `keys` is published, one is assumed, as it would be generated for `algorithm`.
    pub fn new(keys: &[Key], algorithm: Algorithm, policy: Policy, now: Time) -> Self {
        let mut keys: Vec<&Key> = keys.iter().collect();
        keys.retain(|key| key.timing.state(now).is_published());
        if keys.is_empty()
            && let Ok(algorithm) = algorithm.for_signing()
        {
            let (public, signature) = match algorithm {
                SigningAlgorithm::P256 => (64, 64),
                SigningAlgorithm::P384 => (96, 96),
                SigningAlgorithm::Ed25519 => (32, 64),
                SigningAlgorithm::Ed448 => (57, 114),
                SigningAlgorithm::RsaSha256 | SigningAlgorithm::RsaSha512 => (260, 256),
            };
            let (keys, signatures) = (vec![(4 + public, true)], vec![signature]);
            return Self {
                policy,
                keys,
                key_signatures: signatures.clone(),
                data_signatures: signatures,
            };
        }
        keys.sort_by_key(|key| key.dnskey.algorithm());
        let signatures = |role| {
            let families = keys.chunk_by(|a, b| a.dnskey.algorithm() == b.dnskey.algorithm());
            // But for RSA's, a signature is two numbers of the key's size.
            let len = |key: &Key| {
                key.dnskey.bits().div_ceil(if key.dnskey.algorithm().is_rsa() { 8 } else { 4 })
            };
            families.flat_map(|family| choose(family, role, now)).map(len).collect()
        };
        let (key_signatures, data_signatures) = (signatures(Role::Ksk), signatures(Role::Zsk));
        let keys =
            keys.iter().map(|key| (key.dnskey.rdata().len(), key.role != Role::Zsk)).collect();
        Self { policy, keys, key_signatures, data_signatures }
    }

    /// Gives `emit` each node as it will be when signed, and the NSEC3s, in no order. `part` holds
    /// whole branches of a zone. Returns the heap that the signer needs for what it makes.
    pub fn sign(&self, part: &dyn ZoneRead, emit: &mut dyn FnMut(Node<'_>)) -> u64 {
        let apex = part.apex();
        let mut made_bytes = 0;
        let mut join = |owner: &Name, data: &[Record], made: &[Record]| {
            let views = |records| <[Record]>::iter(records).map(Record::view);
            if !made.is_empty() {
                made_bytes +=
                    Sorter::heap_bytes_for(NodeBuf::from_records(owner, views(made)).view());
            }
            emit(NodeBuf::from_records(owner, views(data).chain(views(made))).view());
        };
        let mut cuts = Cuts::above(apex, apex, |_| None);
        // The names above this one have their NSEC3.
        let mut last_hashed = NameArray::from(apex);
        let mut nodes = part.nodes();
        while let Some(node) = nodes.next() {
            let (owner, kind) = (node.owner, cuts.kind(node));
            let data = self.data(node, apex);
            if data.is_empty() {
                continue;
            }
            let node = NodeBuf::from_records(owner, data.iter().map(Record::view));
            join(owner, &data, &self.proofs(node.view(), kind, apex));

            let is_listed = kind.is_secure(node.view())
                || (kind == NodeKind::Delegation && self.policy.denial == Denial::Nsec3);
            let Some(params) = self.policy.nsec3().filter(|_| is_listed) else { continue };
            let empty = between(owner, apex).take_while(|name| !last_hashed.is_within(name));
            for name in std::iter::once(owner).chain(empty) {
                let mut rdata = Vec::new();
                params.write(self.policy.nsec3_flags(), &mut rdata);
                rdata.push(20);
                rdata.extend([u8::MAX; 20]);
                if name == owner {
                    kind.write_bitmap(node.view(), false, &mut rdata);
                }
                let hashed = hashed_owner(params.hash(name), apex);
                let mut link = vec![record(&hashed, Rtype::NSEC3, rdata)];
                link.extend(self.signatures(&hashed, Rtype::NSEC3, 0, apex));
                join(&hashed, &[], &link);
            }
            last_hashed = owner.into();
        }
        made_bytes
    }

    fn data(&self, node: Node<'_>, apex: &Name) -> Vec<Record> {
        let records = data_sets(node).flat_map(|set| set.records(node.owner));
        let mut data: Vec<Record> = records.map(RecordRef::to_record).collect();
        if node.owner != apex {
            return data;
        }
        data.retain(|record| {
            !KEY_TYPES.contains(&record.rtype) && record.rtype != Rtype::NSEC3PARAM
        });
        for (&(len, is_for_parent), filler) in self.keys.iter().zip((0..=u8::MAX).cycle()) {
            data.push(record(apex, Rtype::DNSKEY, vec![filler; len]));
            if is_for_parent && self.policy.cds {
                data.push(record(apex, Rtype::CDNSKEY, vec![filler; len]));
                data.push(record(apex, Rtype::CDS, vec![filler; DS_LEN]));
            }
        }
        if let Some(params) = self.policy.nsec3() {
            let mut rdata = Vec::new();
            params.write(0, &mut rdata);
            data.push(record(apex, Rtype::NSEC3PARAM, rdata));
        }
        data
    }

    /// The node's signatures, and its NSEC.
    fn proofs(&self, node: Node<'_>, kind: NodeKind, apex: &Name) -> Vec<Record> {
        let owner = node.owner;
        let signed = node.rrsets().filter(|set| kind.signs(set.rtype()));
        let mut made: Vec<Record> =
            signed.flat_map(|set| self.signatures(owner, set.rtype(), set.ttl, apex)).collect();
        if self.policy.denial == Denial::Nsec && kind != NodeKind::Hidden {
            // Each name is the next name of exactly one other, so its own length serves.
            let mut rdata = owner.as_bytes().to_vec();
            kind.write_bitmap(node, true, &mut rdata);
            made.push(record(owner, Rtype::NSEC, rdata));
            made.extend(self.signatures(owner, Rtype::NSEC, 0, apex));
        }
        made
    }

    fn signatures(&self, owner: &Name, covered: Rtype, ttl: u32, apex: &Name) -> Vec<Record> {
        let is_key_set = owner == apex && KEY_TYPES.contains(&covered);
        let lens = if is_key_set { &self.key_signatures } else { &self.data_signatures };
        let signature = |(&len, key_tag)| {
            let rrsig = Rrsig {
                covered,
                algorithm: 0,
                labels: signed_labels(owner),
                original_ttl: ttl,
                expiration: Serial(0),
                inception: Serial(0),
                key_tag,
                signer: apex,
                signature: &vec![0; len],
            };
            let mut rdata = Vec::new();
            rrsig.write(&mut rdata);
            record(owner, Rtype::RRSIG, rdata)
        };
        lens.iter().zip(0..).map(signature).collect()
    }
}

fn record(owner: &Name, rtype: Rtype, rdata: Vec<u8>) -> Record {
    Record { owner: owner.into(), rtype, ttl: 0, rdata: rdata.into() }
}
