//! Estimates a zone's memory and image size by streaming its text.

use budget::Budget;
use dnssec::SigningSizeModel;
use image::{Estimate, Estimator};
use wire::{Name, NameBuf};
use zone::{Node, Sorter, Span, Zone, ZoneRead};

use crate::zone_file::{check_and_describe, with_parser_options};
use crate::{Content, FileZones, Input, Loaded, LoadedZone, is_image};

#[derive(Clone, Copy, Debug, Default)]
pub struct SizeEstimate {
    pub image: Estimate,
    /// The most heap that the records take while they are read and sorted.
    pub parsed_bytes: u64,
    /// The same for the signatures and denial records that the daemon will add.
    pub signing_bytes: u64,
}

impl Input<'_> {
    /// `signing` tells how the daemon will sign a zone, if it will.
    ///
    /// Of a large zone only the text is checked, unless the zone has to be sorted.
    pub fn measure(
        &self,
        signing: impl Fn(&Name) -> Option<SigningSizeModel> + Sync,
    ) -> FileZones<SizeEstimate> {
        if is_image(&self.path) {
            return self.read(|content| SizeCounter::of_image(&content, signing(content.apex())));
        }
        let mut counter: Option<SizeCounter> = None;
        let (mut parts, mut nodes) = (0, 0);
        let Loaded { zone, origin_from, diagnostics, .. } = self.scan(&mut |part| {
            let counter =
                counter.get_or_insert_with(|| SizeCounter::new(part.apex(), signing(part.apex())));
            counter.parsed_bytes += part.sorting_bytes();
            counter.add(part);
            (parts, nodes) = (parts + 1, nodes + part.node_count() as u64);
        });
        let apex = match zone {
            Ok(apex) => apex,
            Err(refusal) => return self.refused(refusal, diagnostics),
        };
        let counter = counter.expect("a zone has at least one part");
        // What is signed depends on the cuts above a name, which may lie in any other part.
        let needs_second_pass =
            parts > 1 && (counter.signing.is_some() || counter.estimator.is_scattered());
        if needs_second_pass && self.path.is_file() {
            // The index of the spilled zone must fit, however little this command means to take.
            Budget::of_process().raise_to(Budget::limit_for(2 * Sorter::index_bytes_for(nodes)));
            return self.read(|content| counter.count_again(&content));
        }
        FileZones::new(vec![LoadedZone { apex, origin_from, value: counter.finish() }], diagnostics)
    }

    /// Calls `visit` on the zone in sorted parts, and returns its apex.
    fn scan(&self, visit: &mut dyn FnMut(&Zone)) -> Loaded<NameBuf> {
        let mut is_whole = true;
        let options = &self.file_options();
        let parsed = with_parser_options(&self.path, options, |reading| {
            zonefile::scan(&self.path, reading, &mut |part| {
                is_whole = false;
                visit(&part);
            })
        });
        let Loaded { zone, origin_from, files, diagnostics } =
            check_and_describe(&self.path, options, parsed, is_whole);
        let zone = zone.inspect(|last| visit(last)).map(|last| last.apex().into());
        Loaded { zone, origin_from, files, diagnostics }
    }
}

struct SizeCounter {
    estimator: Estimator,
    signing: Option<SigningSizeModel>,
    parsed_bytes: u64,
    signing_bytes: u64,
}

impl SizeCounter {
    fn new(apex: &Name, signing: Option<SigningSizeModel>) -> Self {
        Self { estimator: Estimator::new(apex), signing, parsed_bytes: 0, signing_bytes: 0 }
    }

    /// An image needs no parsing, but a transfer of the same zone would.
    fn of_image(zone: &Content, signing: Option<SigningSizeModel>) -> SizeEstimate {
        let mut counter = Self::new(zone.apex(), signing);
        for_each_node(zone, |node| counter.parsed_bytes += Sorter::heap_bytes_for(node));
        counter.add(zone);
        counter.finish()
    }

    /// Counts the same zone with all records of a name brought together.
    fn count_again(&self, zone: &Content) -> SizeEstimate {
        let mut parsed_bytes = self.parsed_bytes;
        if self.estimator.is_scattered() {
            // A real load packs each name that came in pieces a second time.
            for_each_node(zone, |node| parsed_bytes += Sorter::heap_bytes_for(node));
        }
        let mut counter = Self { parsed_bytes, ..Self::new(zone.apex(), self.signing.clone()) };
        counter.add(zone);
        counter.finish()
    }

    fn add(&mut self, part: &dyn ZoneRead) {
        let mut count = |node: Node<'_>| self.estimator.add(node);
        match &self.signing {
            Some(signing) => self.signing_bytes += signing.sign(part, &mut count),
            None => for_each_node(part, count),
        }
    }

    fn finish(self) -> SizeEstimate {
        let Self { estimator, parsed_bytes, signing_bytes, .. } = self;
        SizeEstimate { image: estimator.finish(), parsed_bytes, signing_bytes }
    }
}

fn for_each_node(zone: &dyn ZoneRead, visit: impl FnMut(Node<'_>)) {
    Span { start: zone.apex().into(), end: None }.for_each(zone, visit);
}
