//! Checks the RRSIGs at one name (RFC 4035 §2.2, §5.3).

use std::collections::BTreeSet;

use wire::{Name, NameBuf, Rrsig, Rtype};
use zone::{Findings, Node, Rrset, SetKey, Severity};

use super::{Report, SIGN_AGAIN};
use crate::walk::{NodeKind, signed_labels};
use crate::{Algorithm, Dnskey};

/// Each signature is tried with each key of its tag, so both need a bound. Rollovers among
/// several signers stay under a dozen keys, and under half a dozen signatures.
const MAX_KEYS: usize = 64;
const MAX_KEYS_PER_TAG: usize = 4;
pub(crate) const MAX_SIGNATURES_PER_SET: usize = 32;

pub(super) struct Keys {
    apex: NameBuf,
    pub(super) keys: Vec<Dnskey>,
    /// Each must sign every set.
    pub(super) algorithms: BTreeSet<Algorithm>,
}

impl Keys {
    pub(super) fn at(apex: Node<'_>) -> Self {
        let keys = Dnskey::all_at(apex);
        let algorithms =
            keys.iter().filter(|key| !key.is_revoked()).map(Dnskey::algorithm).collect();
        Self { apex: apex.owner.into(), keys, algorithms }
    }

    /// Whether the zone's signatures can be checked with these keys.
    pub(super) fn check(&self, apex: Node<'_>, report: &mut Report<'_>) -> bool {
        let name = apex.owner;
        let same_tag =
            |key: &Dnskey| self.keys.iter().filter(|other| other.tag() == key.tag()).count();
        let (message, advice) = if self.algorithms.is_empty() {
            let looks_signed = apex.rrsets().any(|set| set.key.is_signatures);
            if !looks_signed && apex.has(Rtype::ZONEMD) {
                return false;
            }
            match looks_signed {
                true => {
                    (format!("`{name}` has signatures, but no zone key in a DNSKEY"), SIGN_AGAIN)
                }
                false => (
                    format!("`{name}` is not signed, and has no ZONEMD"),
                    "there is nothing to verify",
                ),
            }
        } else if self.keys.len() > MAX_KEYS
            || self.keys.iter().any(|key| same_tag(key) > MAX_KEYS_PER_TAG)
        {
            let message = format!(
                "`{name}` has over {MAX_KEYS} keys, or over {MAX_KEYS_PER_TAG} with one tag"
            );
            (message, "remove the keys that are not in use")
        } else {
            return true;
        };
        report.push(Severity::Error, name, SetKey::data(Rtype::DNSKEY), advice, || message);
        false
    }

    pub(super) fn check_node(&self, node: Node<'_>, kind: NodeKind, report: &mut Report<'_>) {
        let owner = node.owner;
        let mut sets = node.rrsets().peekable();
        while let Some(set) = sets.next() {
            let rtype = set.key.subject;
            if set.key.is_signatures {
                report.error(owner, set.key, || {
                    format!("`{owner}` has an RRSIG for {rtype}, but no such record")
                });
                continue;
            }
            let signatures = sets.next_if(|next| next.key == SetKey::signatures(rtype));
            if kind.signs(rtype) {
                self.check_set(owner, set, signatures, report);
            } else if let Some(signatures) = signatures {
                report.error(owner, signatures.key, || {
                    format!(
                        "`{owner}` {rtype} is signed, though the zone is not authoritative for it"
                    )
                });
            }
        }
    }

    pub(super) fn check_set(
        &self,
        owner: &Name,
        set: Rrset<'_>,
        signatures: Option<Rrset<'_>>,
        report: &mut Report<'_>,
    ) {
        // Each forged signature can cost four RSA checks, and more errors would not be shown.
        if report.error_count() >= Findings::CAP {
            report.verdict.is_cut_short = true;
            return;
        }
        let rtype = set.rtype();
        let Some(signatures) = signatures else {
            return report.error(owner, set.key, || format!("`{owner}` {rtype} has no signature"));
        };
        if signatures.rdatas().count() > MAX_SIGNATURES_PER_SET {
            let message =
                || format!("`{owner}` {rtype} has over {MAX_SIGNATURES_PER_SET} signatures");
            return report.error(owner, signatures.key, message);
        }
        let (mut signers, mut unusable, mut is_broken) = (Vec::new(), Vec::new(), false);
        for rrsig in signatures.rdatas().filter_map(Rrsig::parse) {
            let describe = |fault: &str| {
                format!("the signature of `{owner}` {rtype} by key {} {fault}", rrsig.key_tag)
            };
            match self.judge(&rrsig, owner, set, signatures.ttl, report) {
                Ok(key) => signers.push(key),
                Err(Fault::Unusable(fault)) => unusable.push(describe(&fault)),
                Err(Fault::Broken(fault)) => {
                    is_broken = true;
                    report.error(owner, signatures.key, || describe(&fault));
                }
            }
        }
        let is_key_set = rtype == Rtype::DNSKEY && owner == &*self.apex;
        let has_entry_point = |keys: &mut dyn Iterator<Item = &Dnskey>, algorithm| {
            keys.filter(|key| key.algorithm() == algorithm && !key.is_revoked())
                .any(Dnskey::is_entry_point)
        };
        let missing = self.algorithms.iter().find_map(|&algorithm| {
            if !signers.iter().any(|key| key.algorithm() == algorithm && !key.is_revoked()) {
                return Some(format!("`{owner}` {rtype} has no signature with {algorithm}"));
            }
            (is_key_set
                && has_entry_point(&mut self.keys.iter(), algorithm)
                && !has_entry_point(&mut signers.iter().copied(), algorithm))
            .then(|| format!("`{owner}` DNSKEY is signed by no key-signing key of {algorithm}"))
        });
        // A spare signature that has lapsed harms nobody.
        let severity = if missing.is_some() { Severity::Error } else { Severity::Warning };
        if let Some(missing) = missing.filter(|_| unusable.is_empty() && !is_broken) {
            report.error(owner, set.key, || missing);
        }
        for fault in unusable {
            report.push(severity, owner, signatures.key, SIGN_AGAIN, || fault);
        }
    }

    /// The key that made `rrsig`, or that may have if it cannot be checked.
    fn judge(
        &self,
        rrsig: &Rrsig<'_>,
        owner: &Name,
        set: Rrset<'_>,
        ttl: u32,
        report: &mut Report<'_>,
    ) -> Result<&Dnskey, Fault> {
        let broken = |fault: String| Err(Fault::Broken(fault));
        if rrsig.signer != &*self.apex {
            return broken(format!("names the signer `{}`", rrsig.signer));
        }
        if rrsig.labels != signed_labels(owner) {
            return broken(format!("counts {} labels", rrsig.labels));
        }
        if let Some(odd) = [rrsig.original_ttl, ttl].into_iter().find(|&ttl| ttl != set.ttl) {
            return broken(format!("has the TTL {odd}, and the records {}", set.ttl));
        }
        let mut named = self.keys.iter().filter(|key| key.is_named_by(rrsig));
        let Some(key) = named.clone().find(|key| key.made(rrsig, owner, set)) else {
            if named.clone().next().is_none() {
                return Err(Fault::Unusable("names a key that the zone does not publish".into()));
            }
            let Some((key, reason)) = named.find_map(|key| Some((key, key.why_uncheckable()?)))
            else {
                return broken("does not match the records".into());
            };
            let message =
                format!("the signatures of key {} cannot be checked: {reason}", key.tag());
            report.verdict.unchecked.insert(message);
            return Ok(key);
        };
        let now = report.verifier.now;
        let (inception, expiration) = (now.resolve(rrsig.inception), now.resolve(rrsig.expiration));
        if now > expiration {
            return Err(Fault::Unusable(format!("expired at {expiration}")));
        }
        if now < inception {
            return Err(Fault::Unusable(format!("is not valid before {inception}")));
        }
        report.verdict.signatures += 1;
        report.note_expiry(expiration);
        Ok(key)
    }
}

enum Fault {
    /// The signature or its records were altered.
    Broken(String),
    /// It may once have been good.
    Unusable(String),
}
