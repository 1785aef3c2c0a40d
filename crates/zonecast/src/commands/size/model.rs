//! Works out a machine's memory and disk requirements from the sizes of its zones.
//!
//! The zones' own bytes are counted. The constants here are what the program adds to them, as
//! measured on a release build for x86-64 with glibc.

use config::Config;
use load::SizeEstimate;
use serde::Serialize;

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
/// The overlay at which the store merges even the largest zone.
const CHANGES: f64 = 16.0 * MIB;
/// Peaks must not be under, and the allocator's waste varies from run to run.
const MEMORY_MARGIN: f64 = 1.06;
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
    has_nsec3: bool,
    /// The zone that takes most to load, and the size of its text.
    costliest: (SizeEstimate, u64),
}

#[derive(Serialize)]
pub(super) struct Requirements {
    pub(super) zones: u64,
    pub(super) records: u64,
    pub(super) image_bytes: u64,
    pub(super) serving_bytes: u64,
    pub(super) peak_bytes: u64,
    pub(super) peak_disk_bytes: u64,
    pub(super) image: ImageParts,
    pub(super) serving: ServingParts,
    pub(super) peaks: Peaks,
    pub(super) partly_resident: PartlyResident,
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
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Peak {
    pub(super) memory_bytes: u64,
    pub(super) disk_bytes: u64,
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
        self.has_nsec3 |= zone.image.links > 0;
        if loading_heap(zone) > loading_heap(&self.costliest.0) {
            self.costliest = (*zone, text_bytes);
        }
    }

    /// By how much this one zone grows.
    pub(super) fn growth_of(&self, zone: &SizeEstimate) -> f64 {
        if self.zones == 1 || zone.image.sections.total() >= LARGE_ZONE { self.scale } else { 1.0 }
    }

    pub(super) fn needs(&self, config: Option<&Config>) -> Requirements {
        let all = |bytes: u64| bytes as f64 * self.scale;
        let multiplying = if self.zones == 1 { 0 } else { self.small_zones };
        let zones = (self.zones - multiplying) as f64 + all(multiplying);
        let (costliest, text_bytes) = &self.costliest;
        let one = |bytes: u64| bytes as f64 * self.growth_of(costliest);

        let indexes = all(self.sections.indexes) + zones * LISTING + IMAGE_FRAME;
        let data = all(self.sections.nodes + self.sections.nsec3);
        let image = data + all(self.sections.shared) + indexes;
        let cores = std::thread::available_parallelism().ok();
        let workers = config.and_then(|config| config.server.workers).or(cores);
        let process = DAEMON + WORKER * workers.map_or(1, usize::from) as f64;
        let tables = zones * (MANIFEST_PER_ZONE + HEAP_PER_ZONE);
        let serving = image + tables + process;
        let state = image + zones * MANIFEST_PER_ZONE;

        let one_image = one(costliest.image.sections.total());
        let parsing = one(loading_heap(costliest)) + BUFFERS.min(2.0 * one(*text_bytes));
        let loading = parsing + zones * LOADING_PER_ZONE;
        // `compile` streams a single zone to its file, but holds the images of several.
        let held = if self.zones == 1 { 0.0 } else { image + zones * COMPILING_PER_ZONE };
        let peak = |memory: f64, disk: f64| Peak {
            memory_bytes: (memory * MEMORY_MARGIN) as u64,
            disk_bytes: (disk * DISK_MARGIN) as u64,
        };
        let changes = CHANGES.min(image / 8.0);
        let merging = one(costliest.image.compiler_bytes) + changes;
        // A large zone's new image is mapped only once what it was compiled from is freed.
        let loading_beside_image = (loading - one_image).max(0.0);
        let peaks = Peaks {
            compile: peak(COMMAND + parsing + held, image),
            start: peak(serving + loading_beside_image, state),
            // History keeps the version before the old one until the new one is served.
            reload: peak(
                serving + loading_beside_image + image + zones * CHANGE_PER_ZONE,
                3.0 * state + zones * HISTORY_PER_ZONE,
            ),
            merge: peak(serving + one_image + merging, state + one_image + changes),
        };
        let each = [peaks.compile, peaks.start, peaks.reload, peaks.merge];

        let least = serving - data;
        Requirements {
            zones: zones.ceil() as u64,
            records: all(self.records) as u64,
            image_bytes: image as u64,
            serving_bytes: serving as u64,
            peak_bytes: each.iter().map(|peak| peak.memory_bytes).fold(0, u64::max),
            peak_disk_bytes: each.iter().map(|peak| peak.disk_bytes).fold(0, u64::max),
            image: ImageParts {
                nodes_bytes: all(self.sections.nodes) as u64,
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
                reload_bytes: ((least + loading) * MEMORY_MARGIN) as u64,
                // The name's node, and for a proof the NSEC3 that covers it.
                disk_reads_a_query: 1 + u64::from(self.has_nsec3),
            },
        }
    }
}

fn loading_heap(zone: &SizeEstimate) -> u64 {
    zone.parsed_bytes + zone.signing_bytes + zone.image.compiler_bytes
}
