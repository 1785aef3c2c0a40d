//! Turns a planned version into a signed one. Nothing that is half signed leaves this file.

use std::collections::HashSet;

use dnssec::{Previous, Renewal, Time};
use snapshot::ZoneVersion;
use wire::{Name, Record, Rtype};
use zone::{Changeset, Node, NodeBuf, ZoneRead};

use super::{Order, Pen, Signing};
use crate::zones::commit::CommitError;
use crate::zones::plan::{self, Planner, Step};
use crate::zones::with_soa::WithSoa;
use crate::zones::{serial, unix_time};

type Planned = Result<(Step, ZoneVersion), CommitError>;

impl Planner<'_> {
    /// `zone` as its source would give it: without what our signer makes.
    pub(in crate::zones) fn plain<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        match self.pen {
            Some(pen) => Box::new(pen.signer.unsigned(zone)),
            None => Box::new(zone),
        }
    }

    pub(in crate::zones) fn obey(&mut self, order: Order) -> Planned {
        let current = self.draft.version()?;
        match (order, self.pen) {
            (Order::Resign { .. }, Some(pen)) => {
                let soa = self.next_soa(current)?;
                self.sign_whole(pen, &WithSoa::new(current, &soa), None)
            }
            (Order::Unsign, _) if self.note.signing.sweep().is_none() => {
                Err(CommitError::refused("the zone is not signed by this server", ""))
            }
            (Order::Unsign, _) => {
                let soa = self.next_soa(current)?;
                let has_table = self.draft.group.settings.dnssec.is_some();
                self.note.signing = if has_table { Signing::Withdrawn } else { Signing::Off };
                self.install(&WithSoa::new(&dnssec::without_dnssec(current), &soa))
            }
            _ => self.sign(Step::Stay, current.clone(), true),
        }
    }

    /// Signs what `step` changes. With `renews`, signatures that are due go along.
    pub(in crate::zones) fn sign(
        &mut self,
        step: Step,
        next: ZoneVersion,
        renews: bool,
    ) -> Planned {
        if self.draft.group.settings.dnssec.is_none() {
            self.note.signing = Signing::Off;
        }
        let (Some(pen), Some(current)) =
            (self.pen.filter(|_| !self.is_signed), &self.draft.current)
        else {
            return Ok((step, next));
        };
        let (now, policy) = (pen.now, pen.signer.policy());
        // Without a sweep, the signatures are not ours or are nearly out: all are gone through.
        let sweep = self.note.signing.sweep().filter(|sweep| !sweep.is_late(policy, now)).cloned();
        let is_due = renews && sweep.as_ref().is_some_and(|sweep| sweep.due(policy) <= now);
        let change = match &step {
            Step::Replace(_) => return self.sign_reusing(pen, &next),
            Step::Change(changes) => net_change(current, &next, changes),
            Step::Stay if sweep.is_some() && !is_due && pen.signer.is_current(current, now) => {
                return Ok((step, next));
            }
            Step::Stay => Changeset {
                removed: current.soa().into_iter().collect(),
                added: vec![self.next_soa(current)?],
            },
        };
        let signed = pen.run(|signer| match sweep {
            None => Ok(None),
            Some(sweep) if is_due => sweep.batch(signer, current, &change, now),
            Some(mut sweep) => Ok(signer.sign_change(current, &change, now)?.map(|signed| {
                sweep.record_change(&signed, now);
                (signed, sweep)
            })),
        });
        match signed.map_err(|error| self.failed(error))? {
            Some((signed, sweep)) => {
                self.note.signing = Signing::On(sweep);
                let soa = if matches!(step, Step::Stay) {
                    change.added.first().cloned()
                } else {
                    next.soa()
                };
                as_step(current, signed, soa)
            }
            None => self.sign_reusing(pen, &current.apply(&change).map_err(dnssec::Error::from)?),
        }
    }

    /// Signs a whole version, with those of the served signatures that are still good.
    pub(in crate::zones) fn sign_reusing(&mut self, pen: &Pen, source: &dyn ZoneRead) -> Planned {
        let is_trusted = self.note.signing.sweep().is_some();
        let previous = self.draft.current.as_ref().map(|zone| Previous { zone, is_trusted });
        self.sign_whole(pen, source, previous)
    }

    fn sign_whole(
        &mut self,
        pen: &Pen,
        source: &dyn ZoneRead,
        previous: Option<Previous<'_>>,
    ) -> Planned {
        let signed = pen.run(|signer| signer.sign_zone(source, previous, pen.now));
        let (step, next) = self.install(&signed.map_err(|error| self.failed(error))?.0)?;
        self.note.signing = Signing::On(Renewal::new(&next, Time::now()));
        self.is_signed = true;
        Ok((step, next))
    }

    /// Plans `zone` as a change if that is small enough, so that secondaries get an IXFR.
    fn install(&self, zone: &dyn ZoneRead) -> Planned {
        if let Some(current) = &self.draft.current
            && let Some(change) = plan::difference(current, zone, plan::change_limit(current))
        {
            return as_step(current, change, zone.soa());
        }
        let staged = self.manager.store.stage(&zone)?;
        let next = staged.version();
        Ok((Step::Replace(staged), next))
    }

    /// The served SOA under the next serial.
    fn next_soa(&mut self, current: &ZoneVersion) -> Result<Record, CommitError> {
        let (soa, served) =
            current.soa().zip(current.serial()).ok_or_else(CommitError::no_content)?;
        let policy = self.draft.group.settings.serial_policy();
        self.note.is_altered = true;
        Ok(serial::set(&soa, serial::choose(policy, Some(served), served, unix_time())))
    }

    fn failed(&self, error: dnssec::Error) -> CommitError {
        let error = error.into();
        self.manager.watches.fail(self.draft.apex(), &error);
        error
    }
}

/// What several changes come to, so that no step between them is signed.
fn net_change(old: &ZoneVersion, new: &ZoneVersion, changes: &[Changeset]) -> Changeset {
    let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
    let mut net = Changeset::default();
    for owner in records.map(|record| &*record.owner).collect::<HashSet<&Name>>() {
        let nodes = [old, new].map(|version| version.node(owner));
        let [old, new] =
            nodes.each_ref().map(|node| node.as_ref().map_or(Node::empty(owner), NodeBuf::view));
        net.push_difference(old, new);
    }
    net
}

/// Makes the change exact, and puts the two SOAs first, as the store and IXFR want them.
fn as_step(current: &ZoneVersion, mut change: Changeset, soa: Option<Record>) -> Planned {
    for records in [&mut change.removed, &mut change.added] {
        records.retain(|record| record.rtype != Rtype::SOA || *record.owner != *current.apex());
    }
    let mut change = change.exact(current).map_err(dnssec::Error::from)?;
    change.removed.splice(..0, current.soa());
    change.added.splice(..0, soa);
    let next = current.apply(&change).map_err(dnssec::Error::from)?;
    Ok((Step::Change(vec![change]), next))
}
