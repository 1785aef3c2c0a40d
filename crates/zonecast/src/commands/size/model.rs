//! Works out a machine's memory and disk requirements from the sizes of its zones.
//!
//! The zones' own bytes are counted. The constants here are what the program adds to them, as
//! measured on a release build for x86-64 with glibc.

use budget::Budget;
use config::Config;
use load::SizeEstimate;
use serde::Serialize;
use zone::Sorter;

const MIB: f64 = (1 << 20) as f64;

/// A zone with an image of this size is taken to grow; smaller ones are taken to multiply.
const LARGE_ZONE: u64 = 1 << 20;
/// A zone's entry in an image's directory.
const LISTING: f64 = 24.0;
/// An image's header, its count of zones, its first checksum and its length.
const IMAGE_FRAME: f64 = 40.0;

/// The program itself, as a command and as a daemon, and each worker's buffers.
const COMMAND: f64 = 7.5 * MIB;
const DAEMON: f64 = 10.0 * MIB;
const WORKER: f64 = 0.5 * MIB;
/// The windows of text and the parts of the image that are under way. For a small file they take
/// up to twice its size.
const BUFFERS: f64 = 10.5 * MIB;
/// What each zone takes beside its image while it is served: in the manifest, and on the heap.
const MANIFEST_PER_ZONE: f64 = 130.0;
const HEAP_PER_ZONE: f64 = 175.0;
/// What each zone adds while `compile` holds it, and while the daemon loads it.
const COMPILING_PER_ZONE: f64 = 750.0;
const LOADING_PER_ZONE: f64 = 700.0;
/// A small zone is replaced by a change, which takes this much more memory and disk. The memory
/// depends on when checkpoints come, and this is the upper end.
const CHANGE_PER_ZONE: f64 = 1400.0;
const HISTORY_PER_ZONE: f64 = 350.0;
/// The overlay at which the store writes a delta, and the share of an image at which it merges.
const OVERLAY: f64 = 16.0 * MIB;
const MERGE_SHARE: f64 = 8.0;
/// The pages of spill files that are resident while they are read.
const SPILL_WINDOWS: f64 = 64.0 * MIB;
/// Peaks must not be under, and the allocator's waste varies from run to run.
const MEMORY_MARGIN: f64 = 1.06;
/// A daemon that signs anew has the gaps of its earlier signing in its heap.
const RESIGN_MARGIN: f64 = 1.1;
/// For the journal, and the blocks of the file system.
const DISK_MARGIN: f64 = 1.02;

/// Sums and maxima over the zones, as they will be after growth.
#[derive(Default)]
pub(super) struct Totals {
    scale: f64,
    zones: u64,
    small_zones: u64,
    records: u64,
    sections: image::Sections,
    /// With growth.
    padding: u64,
    has_nsec3: bool,
    /// The most that the work on any zone cannot spill, with growth.
    least_heap: u64,
    /// The zone that takes most to load, and the size of its text.
    costliest: (SizeEstimate, u64),
    /// The zone that takes most to sign.
    most_signed: SizeEstimate,
}

#[derive(Serialize)]
pub(super) struct Requirements {
    pub(super) zones: u64,
    pub(super) records: u64,
    pub(super) image_bytes: u64,
    pub(super) serving_bytes: u64,
    pub(super) peak_bytes: u64,
    pub(super) peak_disk_bytes: u64,
    pub(super) budget: Budgets,
    pub(super) image: ImageParts,
    pub(super) serving: ServingParts,
    pub(super) peaks: Peaks,
    pub(super) partly_resident: PartlyResident,
}

#[derive(Serialize)]
pub(super) struct Budgets {
    /// Without one, the peaks are those of a budget with which nothing spills.
    pub(super) given_bytes: Option<u64>,
    pub(super) least_bytes: u64,
    pub(super) unspilled_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct ImageParts {
    pub(super) nodes_bytes: u64,
    pub(super) nsec3_bytes: u64,
    pub(super) shared_bytes: u64,
    pub(super) indexes_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct ServingParts {
    pub(super) image_bytes: u64,
    pub(super) tables_bytes: u64,
    pub(super) process_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct Peaks {
    pub(super) compile: Peak,
    pub(super) start: Peak,
    pub(super) reload: Peak,
    pub(super) merge: Peak,
    /// Absent unless the daemon signs a zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resign: Option<Peak>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Peak {
    pub(super) memory_bytes: u64,
    /// The part of the memory that is no mapped file.
    pub(super) heap_bytes: u64,
    /// A part of the disk.
    pub(super) spill_bytes: u64,
    pub(super) disk_bytes: u64,
}

/// What one job holds on the heap if it may.
#[derive(Clone, Copy, Default)]
struct Work {
    sorted: f64,
    /// Signatures, denial records, the compiler's tables, and images that wait to be written.
    tables: f64,
    buffers: f64,
}

impl Work {
    fn unspilled_budget(self) -> u64 {
        Sorter::budget_for(self.sorted as u64)
            .max(Budget::limit_for((self.sorted + self.tables) as u64))
    }

    /// Its heap and its spill files.
    fn within(self, budget: Option<u64>) -> (f64, f64) {
        let heap = self.sorted + self.tables + self.buffers;
        let Some(budget) = budget.filter(|&it| it < self.unspilled_budget()) else {
            return (heap, 0.0);
        };
        let sorted =
            if budget < Sorter::budget_for(self.sorted as u64) { self.sorted } else { 0.0 };
        // Runs are merged, and tables sorted, from one file into another.
        (heap.min(budget as f64), (2.0 * sorted).max(sorted + 2.0 * self.tables))
    }
}

#[derive(Serialize)]
pub(super) struct PartlyResident {
    pub(super) serving_bytes: u64,
    pub(super) reload_bytes: u64,
    pub(super) disk_reads_a_query: u64,
}

impl Totals {
    pub(super) fn new(scale: f64) -> Self {
        Self { scale, ..Self::default() }
    }

    pub(super) fn add(&mut self, zone: &SizeEstimate, text_bytes: u64) {
        self.zones += 1;
        self.small_zones += u64::from(zone.image.sections.total() < LARGE_ZONE);
        self.records += zone.image.records;
        self.sections += zone.image.sections;
        self.padding += zone.image.padding_bytes(self.scale);
        let growth = if zone.image.sections.total() >= LARGE_ZONE { self.scale } else { 1.0 };
        let pool_heap = zone.image.pool_heap_bytes;
        let grown = (pool_heap as f64 * growth).min(Sorter::MAX_POOL_HEAP.max(pool_heap) as f64);
        let index = Sorter::index_bytes_for(zone.image.names + zone.image.links) as f64 * growth;
        self.least_heap = self.least_heap.max(grown.max(index) as u64);
        if zone.signing_bytes > self.most_signed.signing_bytes {
            self.most_signed = *zone;
        }
        self.has_nsec3 |= zone.image.links > 0;
        if loading_heap(zone) > loading_heap(&self.costliest.0) {
            self.costliest = (*zone, text_bytes);
        }
    }

    /// By how much this one zone grows.
    pub(super) fn growth_of(&self, zone: &SizeEstimate) -> f64 {
        if self.zones == 1 || zone.image.sections.total() >= LARGE_ZONE { self.scale } else { 1.0 }
    }

    pub(super) fn needs(&self, config: Option<&Config>, budget: Option<u64>) -> Requirements {
        let all = |bytes: u64| bytes as f64 * self.scale;
        let multiplying = if self.zones == 1 { 0 } else { self.small_zones };
        let zones = (self.zones - multiplying) as f64 + all(multiplying);
        let (costliest, text_bytes) = &self.costliest;
        let one = |bytes: u64| bytes as f64 * self.growth_of(costliest);

        let indexes = all(self.sections.indexes) + zones * LISTING + IMAGE_FRAME;
        let nodes = all(self.sections.nodes) + self.padding as f64;
        let data = nodes + all(self.sections.nsec3);
        let image = data + all(self.sections.shared) + indexes;
        let cores = std::thread::available_parallelism().ok();
        let workers = config.and_then(|config| config.server.workers).or(cores);
        let process = DAEMON + WORKER * workers.map_or(1, usize::from) as f64;
        let tables = zones * (MANIFEST_PER_ZONE + HEAP_PER_ZONE);
        let serving = image + tables + process;
        let state = image + zones * MANIFEST_PER_ZONE;

        let one_image = one(costliest.image.sections.total()) + self.padding as f64;
        let loading = Work {
            sorted: one(costliest.parsed_bytes),
            tables: one(costliest.signing_bytes + costliest.image.compiler_bytes),
            buffers: BUFFERS.min(2.0 * one(*text_bytes)),
        };
        // `compile` streams a single zone to its file, but holds the images of several.
        let (held, holding) =
            if self.zones == 1 { (0.0, 0.0) } else { (image, zones * COMPILING_PER_ZONE) };
        let compiling = Work { tables: loading.tables + held, ..loading };
        let merging = Work {
            tables: one(costliest.image.compiler_bytes),
            buffers: BUFFERS.min(one_image),
            ..Work::default()
        };
        let (listing, changes) = (zones * LOADING_PER_ZONE, image / MERGE_SHARE);
        // The overlay's filter has a bit for each record, and the merged zone gets a new one.
        let overlay = changes.min(OVERLAY) + 2.0 * one(costliest.image.records) / 8.0;
        let (heap, others) = (serving - image, image - one_image);
        let resign = |zone: &SizeEstimate| {
            let grown = |bytes: u64| bytes as f64 * self.growth_of(zone);
            let new = grown(zone.image.sections.total()) + self.padding as f64;
            let tables = grown(zone.signing_bytes + zone.image.compiler_bytes) * RESIGN_MARGIN;
            let work = Work { tables, buffers: BUFFERS.min(new), ..Work::default() };
            peak(work, budget, [heap, image + new, 0.0, state + 2.0 * new])
        };
        // A large zone's new image is mapped only once what it was compiled from is freed. A signed
        // one is read back before that.
        let (before, later) = match costliest.signing_bytes {
            0 => (others, one_image),
            _ => (image, 0.0),
        };
        // History keeps the version before the old one until the new one is served.
        let three_versions = 3.0 * state + zones * HISTORY_PER_ZONE;
        let reloading = heap + listing + zones * CHANGE_PER_ZONE;
        let peaks = Peaks {
            compile: peak(compiling, budget, [COMMAND + holding, 0.0, 0.0, image]),
            start: peak(loading, budget, [heap + listing, before, later, state]),
            reload: peak(loading, budget, [reloading, image + before, later, three_versions]),
            merge: peak(
                merging,
                budget,
                [heap + overlay, image + changes + one_image, 0.0, state + one_image + changes],
            ),
            resign: Some(&self.most_signed).filter(|zone| zone.signing_bytes > 0).map(resign),
        };

        let least = serving - data;
        Requirements {
            zones: zones.ceil() as u64,
            records: all(self.records) as u64,
            image_bytes: image as u64,
            serving_bytes: serving as u64,
            peak_bytes: peaks.each().map(|peak| peak.memory_bytes).fold(0, u64::max),
            peak_disk_bytes: peaks.each().map(|peak| peak.disk_bytes).fold(0, u64::max),
            budget: Budgets {
                given_bytes: budget,
                least_bytes: Budget::limit_for(self.least_heap),
                unspilled_bytes: loading.unspilled_budget().max(compiling.unspilled_budget()),
            },
            image: ImageParts {
                nodes_bytes: nodes as u64,
                nsec3_bytes: all(self.sections.nsec3) as u64,
                shared_bytes: all(self.sections.shared) as u64,
                indexes_bytes: indexes as u64,
            },
            serving: ServingParts {
                image_bytes: image as u64,
                tables_bytes: tables as u64,
                process_bytes: process as u64,
            },
            peaks,
            partly_resident: PartlyResident {
                serving_bytes: least as u64,
                reload_bytes: ((least + loading.within(budget).0 + listing) * MEMORY_MARGIN) as u64,
                // The name's node, and for a proof the NSEC3 that covers it.
                disk_reads_a_query: 1 + u64::from(self.has_nsec3),
            },
        }
    }
}

impl Peaks {
    fn each(&self) -> impl Iterator<Item = Peak> {
        [self.compile, self.start, self.reload, self.merge].into_iter().chain(self.resign)
    }
}

/// `heap` and `mapped` stand beside the work, and `later` is mapped once its heap is freed.
fn peak(work: Work, budget: Option<u64>, [heap, mapped, later, disk]: [f64; 4]) -> Peak {
    let (working, spill) = work.within(budget);
    let memory = heap + mapped + later.max(working + spill.min(SPILL_WINDOWS));
    Peak {
        memory_bytes: (memory * MEMORY_MARGIN) as u64,
        heap_bytes: ((heap + working) * MEMORY_MARGIN) as u64,
        spill_bytes: (spill * DISK_MARGIN) as u64,
        disk_bytes: ((disk + spill) * DISK_MARGIN) as u64,
    }
}

fn loading_heap(zone: &SizeEstimate) -> u64 {
    zone.parsed_bytes + zone.signing_bytes + zone.image.compiler_bytes
}
