//! What a zone will take, found by streaming its text.

use std::hash::{BuildHasher, RandomState};

use dnssec::Mimic;
use image::{Estimate, Estimator};
use wire::{Name, NameBuf};
use zone::{Batch, Node, Place, Span, Zone, ZoneRead};

use crate::zone_file::{conclude, with_reading};
use crate::{Content, Found, Input, Loaded, Yield, is_image};
use diagnostic::Diagnostic;

/// A scattered zone is read again so many times, each for a share of its names.
const SHARES: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub image: Estimate,
    /// The most heap that the records take while they are read and sorted.
    pub parsed_bytes: u64,
    /// The same for the signatures and denial records that the daemon will add.
    pub signing_bytes: u64,
}

impl Input<'_> {
    /// `signing` tells how the daemon will sign a zone, if it will.
    ///
    /// Of a large zone only the text is checked, since the zone is never in memory whole.
    pub fn measure(&self, signing: impl Fn(&Name) -> Option<Mimic> + Sync) -> Yield<Footprint> {
        if is_image(&self.path) {
            return self.read(|content| Meter::of_image(&content, signing(content.apex())));
        }
        let mut meter: Option<Meter> = None;
        let mut parts = 0;
        let Loaded { zone, origin_from, diagnostics, .. } = self.scan(&mut |part| {
            let meter = meter.get_or_insert_with(|| Meter::new(part.apex(), signing(part.apex())));
            meter.parsed_bytes += part.peak_heap_bytes();
            meter.add(part);
            parts += 1;
        });
        let apex = match zone {
            Ok(apex) => apex,
            Err(refusal) => return self.refused(refusal, diagnostics),
        };
        let mut meter = meter.expect("a zone has at least one part");
        // What is signed depends on the cuts above a name, which may lie in any other part.
        let is_spoilt = parts > 1 && (meter.signing.is_some() || meter.estimator.is_scattered());
        if is_spoilt && self.path.is_file() {
            let Some(regrouped) = self.regroup(&apex, &meter) else {
                let message = "the file changed while it was measured";
                return Diagnostic::error(message, "try again").in_file(&self.path).into();
            };
            meter = regrouped;
        }
        Yield { zones: vec![Found { apex, origin_from, value: meter.finish() }], diagnostics }
    }

    /// Measures again, with all records of a name brought together.
    fn regroup(&self, apex: &Name, first: &Meter) -> Option<Meter> {
        let signing = &first.signing;
        let mut meter =
            Meter { parsed_bytes: first.parsed_bytes, ..Meter::new(apex, signing.clone()) };
        let (hasher, is_scattered) = (RandomState::new(), first.estimator.is_scattered());
        let share_of = |name: &Name| {
            let top =
                name.ancestors().find(|name| signing.is_none() || name.parent() == Some(apex));
            top.filter(|_| name != apex).map_or(0, |top| hasher.hash_one(top) % SHARES)
        };
        for share in 0..SHARES {
            let mut batch = Batch::default();
            let scanned = self.scan(&mut |part| {
                let nodes = part.iter().filter(|node| share_of(node.owner) == share);
                nodes.flat_map(|node| node.records()).for_each(|r| batch.push(r, Place::NOWHERE));
            });
            scanned.zone.ok()?;
            let zone = Zone::from_batches(apex, vec![batch]).0;
            if is_scattered {
                // A real load packs each name that came in pieces a second time.
                meter.parsed_bytes += zone.iter().map(Zone::heap_bytes_for).sum::<u64>();
            }
            meter.add(&zone);
        }
        Some(meter)
    }

    /// Lends the zone in sorted parts, and gives its apex.
    fn scan(&self, visit: &mut dyn FnMut(&Zone)) -> Loaded<NameBuf> {
        let mut is_whole = true;
        let parsed = with_reading(&self.path, self.options, |reading| {
            zonefile::scan(&self.path, reading, &mut |part| {
                is_whole = false;
                visit(&part);
            })
        });
        let Loaded { zone, origin_from, files, diagnostics } =
            conclude(&self.path, self.options, parsed, is_whole);
        let zone = zone.inspect(|last| visit(last)).map(|last| last.apex().into());
        Loaded { zone, origin_from, files, diagnostics }
    }
}

struct Meter {
    estimator: Estimator,
    signing: Option<Mimic>,
    parsed_bytes: u64,
    signing_bytes: u64,
}

impl Meter {
    fn new(apex: &Name, signing: Option<Mimic>) -> Self {
        Self { estimator: Estimator::new(apex), signing, parsed_bytes: 0, signing_bytes: 0 }
    }

    /// An image needs no parsing, but a transfer of the same zone would.
    fn of_image(zone: &Content, signing: Option<Mimic>) -> Footprint {
        let mut meter = Self::new(zone.apex(), signing);
        for_each_node(zone, |node| meter.parsed_bytes += Zone::heap_bytes_for(node));
        meter.add(zone);
        meter.finish()
    }

    fn add(&mut self, part: &dyn ZoneRead) {
        let mut count = |node: Node<'_>| self.estimator.add(node);
        match &self.signing {
            Some(signing) => self.signing_bytes += signing.sign(part, &mut count),
            None => for_each_node(part, count),
        }
    }

    fn finish(self) -> Footprint {
        let Self { estimator, parsed_bytes, signing_bytes, .. } = self;
        Footprint { image: estimator.finish(), parsed_bytes, signing_bytes }
    }
}

fn for_each_node(zone: &dyn ZoneRead, visit: impl FnMut(Node<'_>)) {
    Span { start: zone.apex().into(), end: None }.for_each(zone, visit);
}
