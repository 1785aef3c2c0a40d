//! Turns a planned version into a signed one. Nothing that is half signed leaves this file.

use dnssec::{Previous, Renewal};
use snapshot::ZoneVersion;
use wire::{Record, Rtype};
use zone::{Changeset, Node, NodeBuf, ZoneRead};

use crate::commit::plan::{Planned, Planner, Step, as_step};
use crate::commit::serial;
use crate::commit::signing_keys::SigningKeys;
use crate::error::ZoneError;
use crate::metadata::Signing;
use crate::patched::Patched;
use crate::proposal::SigningOrder;
use crate::rrsets::owners_of;

impl Planner<'_> {
    pub(super) fn carry_out(&mut self, order: SigningOrder) -> Planned {
        let current = self.zone.version()?;
        match (order, self.keys) {
            (SigningOrder::Resign { .. } | SigningOrder::Resume, Some(keys)) => {
                let soa = self.next_soa(current)?;
                self.sign_whole(
                    keys,
                    &Patched::with_soa(&*self.with_own_zonemd(current), &soa),
                    None,
                )
            }
            (SigningOrder::Unsign, _) => self.unsign(),
            _ => {
                let (step, next) = self.place_zonemd(Step::Stay, current.clone())?;
                self.sign(step, next, true)
            }
        }
    }

    pub(super) fn unsign(&mut self) -> Planned {
        if self.metadata.signing.renewal().is_none() {
            return Err(ZoneError::refused("the zone is not signed by this server", ""));
        }
        let current = self.zone.version()?;
        let soa = self.next_soa(current)?;
        let would_sign = self.settings.dnssec.as_ref().is_some_and(|it| !it.rules.is_insecure());
        self.metadata.signing = if would_sign { Signing::Withdrawn } else { Signing::Off };
        let (unsigned, apex) = (dnssec::without_dnssec(current), current.node(current.apex()));
        let digests = apex.map(|apex| dnssec::zonemd::placeholders(apex.view()));
        let unsigned =
            Patched::with_apex_set(&unsigned, Rtype::ZONEMD, &digests.unwrap_or_default());
        self.install(&Patched::with_soa(&*self.with_own_zonemd(&unsigned), &soa))
    }

    /// Signs what `step` changes. With `renews`, signatures that are due go along.
    pub(super) fn sign(&mut self, step: Step, next: ZoneVersion, renews: bool) -> Planned {
        if self.settings.dnssec.is_none() {
            self.metadata.signing = Signing::Off;
        }
        let (Some(keys), Some(current)) = (self.keys.filter(|_| !self.is_signed), self.current)
        else {
            return Ok((step, next));
        };
        let (now, policy) = (keys.now, keys.signer.policy());
        if let (Signing::On(renewal), Some(apex)) =
            (&mut self.metadata.signing, current.node(current.apex()))
        {
            renewal.record_key_sets(&keys.signer, apex.view(), now);
        }
        // Without a renewal, the signatures are not ours or are nearly out: all are gone through.
        let renewal =
            self.metadata.signing.renewal().filter(|it| !it.is_late(policy, now)).cloned();
        // Signatures by a compromised key are not left to be replaced in batches.
        let renewal = renewal.filter(|_| !(keys.is_emergency && keys.replaces_signatures));
        let is_due = renews
            && renewal.as_ref().is_some_and(|it| it.due(policy) <= now || keys.replaces_signatures);
        let (change, soa) = match &step {
            Step::Replace(_) => return self.sign_reusing(keys, &next),
            Step::Change(changes) => (net_change(current, &next, changes), next.soa()),
            Step::Stay if renewal.is_some() && !is_due && keys.signer.is_current(current, now) => {
                return Ok((step, next));
            }
            Step::Stay => {
                let soa = self.next_soa(current)?;
                let removed = current.soa().into_iter().collect();
                (Changeset { removed, added: vec![soa.clone()] }, Some(soa))
            }
        };
        let signed = keys.run(|signer| match renewal {
            None => Ok(None),
            Some(renewal) if is_due => renewal.batch(signer, current, &change, now),
            Some(mut renewal) => Ok(signer.sign_change(current, &change, now)?.map(|signed| {
                renewal.record_change(signer, &signed, now);
                (signed, renewal)
            })),
        });
        match signed.map_err(|error| self.failed(error))? {
            Some((signed, renewal)) => {
                self.metadata.signing = Signing::On(renewal);
                as_step(current, signed, soa)
            }
            None => self.sign_reusing(keys, &current.apply(&change)?),
        }
    }

    /// Signs a whole version, with those of the served signatures that are still good.
    pub(super) fn sign_reusing(&mut self, keys: &SigningKeys, source: &dyn ZoneRead) -> Planned {
        let is_trusted = self.metadata.signing.renewal().is_some();
        self.sign_whole(keys, source, self.current.map(|zone| Previous { zone, is_trusted }))
    }

    fn sign_whole(
        &mut self,
        keys: &SigningKeys,
        source: &dyn ZoneRead,
        previous: Option<Previous<'_>>,
    ) -> Planned {
        let signed = keys.run(|signer| signer.sign_zone(source, previous, keys.now, self.build));
        let (step, next) = self.install(&signed.map_err(|error| self.failed(error))?.0)?;
        self.metadata.signing = Signing::On(Renewal::new(&keys.signer, &next, keys.now));
        self.is_signed = true;
        Ok((step, next))
    }

    /// The served SOA under the next serial.
    pub(super) fn next_soa(&mut self, current: &ZoneVersion) -> Result<Record, ZoneError> {
        let (soa, served) =
            current.soa().zip(current.serial()).ok_or_else(ZoneError::no_content)?;
        let (policy, now) = (self.settings.serial_policy(), self.manager.unix_time());
        self.metadata.is_altered = true;
        let served = self.serial_to_exceed.filter(|&theirs| theirs > served).unwrap_or(served);
        Ok(serial::set(&soa, serial::choose(policy, Some(served), served, now)))
    }

    fn failed(&self, error: dnssec::Error) -> ZoneError {
        if let dnssec::Error::GivenUp(error) = error {
            return error.into();
        }
        if let dnssec::Error::Unusable { tag, .. } = error {
            self.manager.record_failed_key(self.zone.apex(), tag);
        }
        let error = error.into();
        self.manager.record_signing_failure(self.zone.apex(), &error);
        error
    }
}

/// What several changes come to, so that no step between them is signed.
fn net_change(old: &ZoneVersion, new: &ZoneVersion, changes: &[Changeset]) -> Changeset {
    let mut net = Changeset::default();
    for owner in &owners_of(changes) {
        let nodes = [old, new].map(|version| version.node(owner));
        let [old, new] =
            nodes.each_ref().map(|node| node.as_ref().map_or(Node::empty(owner), NodeBuf::view));
        net.push_difference(old, new);
    }
    net
}
