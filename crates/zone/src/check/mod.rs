//! What a zone must satisfy to be served, and the mistakes that it may still hold.
//!
//! Each error shows within one node, so it is cheap to find at every load and at every change.
//! Warnings need lookups and hashes, and are looked for only on request.

mod across_zones;
mod cuts;
mod delegations;
mod errors;
mod mail_policy;
mod name_set;
mod nsec;
mod nsec3;
mod owners;
mod rrsig;
mod spelling;
mod targets;

use std::collections::HashSet;

use budget::{Build, Error, Phase};
use wire::{Name, NameBuf, Rtype, Serial};

pub use self::across_zones::{KnownZone, KnownZones};
pub use self::errors::misplacement;
pub use self::targets::{Lookup, is_below_cut, look_up};
use crate::{Changeset, Finding, Findings, Node, NodeBuf, NodeChange, Place, SetKey, Severity};
use crate::{Span, Zone, ZoneRead};

/// About a millisecond of work: enough to be worth handing to a thread.
const SPAN_NODES: usize = 16_384;
/// What the check of a span leaves is small.
const SPANS_PER_PART: usize = 8;

/// The errors that keep a zone from being served, whatever its source, with their places.
pub fn zone(zone: &Zone, build: &Build) -> Findings {
    Subject::from(zone).within(build).errors()
}

/// The errors of an operator's zone file: those of [`zone`], and the faults that a secondary
/// tolerates in a transfer.
pub fn file(zone: &Zone, build: &Build) -> Findings {
    Subject { is_strict: true, build, ..Subject::from(zone) }.errors()
}

/// The errors of [`file`] in a view's file, which has only some sets of its zone.
pub fn part(zone: &Zone, build: &Build) -> Findings {
    let (subject, mut findings) =
        (Subject { is_strict: true, build, ..Subject::from(zone) }, Findings::default());
    zone.iter().for_each(|node| errors::check_part(subject, node, &mut findings));
    findings
}

/// The owners at which [`file`] finds errors.
pub fn names_with_errors(zone: &Zone) -> HashSet<NameBuf> {
    let subject = Subject { is_strict: true, ..Subject::unplaced(zone) };
    let has_errors = |node: &Node<'_>| {
        let mut findings = Findings::default();
        errors::check_node(subject, *node, &mut findings);
        findings.has_errors()
    };
    zone.iter().filter(has_errors).map(|node| node.owner.into()).collect()
}

/// The errors of [`file`], for a zone in any form, and so without places.
pub fn any(zone: &impl ZoneRead, build: &Build) -> Findings {
    Subject { is_strict: true, build, ..Subject::unplaced(zone) }.errors()
}

/// The first error of [`zone`] that `change` would bring into `zone`. Only the names that it
/// touches are read.
pub fn change(zone: &impl ZoneRead, change: &Changeset) -> Result<(), Finding> {
    let replacements = (change.replacements(zone))
        .map_err(|error| Finding::error(Place::NOWHERE, error.to_string(), ""))?;
    replaced(zone, &replacements)
}

/// The same, given the change's [replacements](Changeset::replacements).
pub fn replaced(zone: &impl ZoneRead, replacements: &[NodeChange]) -> Result<(), Finding> {
    let mut findings = Findings::default();
    for (_, new) in replacements {
        errors::check_node(Subject::unplaced(zone), new.view(), &mut findings);
    }
    findings.kept().first().cloned().map_or(Ok(()), Err)
}

/// A zone under examination, and the places of its records if they are known.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    zone: &'a dyn ZoneRead,
    apex: &'a Name,
    places: Option<&'a Zone>,
    is_strict: bool,
    build: &'a Build,
}

impl<'a> From<&'a Zone> for Subject<'a> {
    fn from(zone: &'a Zone) -> Self {
        Self { places: Some(zone), ..Self::unplaced(zone) }
    }
}

impl<'a> Subject<'a> {
    pub fn unplaced(zone: &'a impl ZoneRead) -> Self {
        Self { zone, apex: zone.apex(), places: None, is_strict: false, build: Build::unwatched() }
    }

    #[must_use]
    pub fn within(self, build: &'a Build) -> Self {
        Self { build, ..self }
    }

    /// The classic mistakes, with signatures judged at `now` (in seconds since 1970).
    pub fn warnings(self, now: Serial) -> Findings {
        let (mut findings, apex) = (Findings::default(), self.apex_node());
        let mut check = || {
            delegations::check(self, &mut findings)?;
            spelling::check_apex(self, &mut findings);
            owners::check(self, &mut findings)?;
            rrsig::check(self, apex.view(), now, &mut findings)?;
            nsec::check(self, apex.view(), &mut findings);
            nsec3::check(self, apex.view(), &mut findings)
        };
        check().unwrap_or_else(|error| findings.push((&error).into()));
        findings
    }

    fn errors(self) -> Findings {
        let mut findings = Findings::default();
        if self.zone.nodes().next().is_none_or(|first| first.owner != self.apex) {
            errors::check_node(self, Node::empty(self.apex), &mut findings);
        }
        let checked = self.check_spans(&mut findings, |span, findings| {
            span.for_each(self.zone, |node| errors::check_node(self, node, findings));
        });
        checked.unwrap_or_else(|error| findings.push((&error).into()));
        findings
    }

    fn check_spans(
        self,
        findings: &mut Findings,
        check: impl Fn(&Span, &mut Findings) + Sync,
    ) -> Result<(), Error> {
        self.for_each_span(check, |part| {
            findings.append(std::mem::take(part));
            Ok(())
        })
    }

    /// Works on the zone's parts on all cores. `take` gets the results in order, and empties them.
    fn for_each_span<T: Default + Send>(
        self,
        work: impl Fn(&Span, &mut T) + Sync,
        take: impl FnMut(&mut T) -> Result<(), Error> + Send,
    ) -> Result<(), Error> {
        let spans = self.zone.spans(SPAN_NODES);
        let step = self.build.step_of(Phase::Checking, spans.len());
        step.in_order(spans.len(), SPANS_PER_PART, |span, it| work(&spans[span], it), take)
    }

    fn apex_node(self) -> NodeBuf {
        self.zone.node(self.apex).unwrap_or_else(|| NodeBuf::new(self.apex))
    }

    fn place(self, owner: &Name, key: SetKey, rdata: Option<&[u8]>) -> Place {
        self.places.map_or(Place::NOWHERE, |zone| zone.place(owner, key, rdata))
    }

    fn place_of_set(self, owner: &Name, rtype: Rtype) -> Place {
        self.place(owner, SetKey::data(rtype), None)
    }
}

impl Findings {
    fn warn(&mut self, describe: impl FnOnce() -> Finding) {
        self.push_with(Severity::Warning, describe);
    }

    fn refuse(&mut self, describe: impl FnOnce() -> Finding) {
        self.push_with(Severity::Error, describe);
    }
}
