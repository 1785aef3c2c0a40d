//! The thresholds for packs, checkpoints and merges.

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A compiled zone up to this size goes through the journal, and then into a pack. With a
    /// mapping for each larger one, Linux's 65,000 mappings hold at least 60 GiB.
    pub small_zone: u64,
    /// A pack ends after this size: few syncs at a first start, and a short wait for a rewrite.
    pub pack: u64,
    /// A load of up to this many zones is journalled, and does not rewrite the manifest.
    pub small_load: usize,
    /// A checkpoint is due when the journal, or the small zones on the heap, reach this size.
    pub checkpoint_backlog: u64,
    /// When commits pause, small zones that take this much heap are worth a checkpoint.
    pub idle_backlog: u64,
    /// A large zone is merged when its changes weigh one part in this many of its image.
    pub merge_share: u64,
    /// Before that, changes of this size go into a delta, since a restart must replay them.
    pub max_overlay: u64,
    /// After a checkpoint or merge fails, so many calls do nothing. The likely cause is a full
    /// disk, and each attempt takes the last room from commits.
    pub retry_pause: u32,
}

impl Tuning {
    /// For tests: zones of a few dozen records reach packs, checkpoints, deltas and merges.
    pub const TINY: Self = Self {
        small_zone: 1536,
        pack: 2048,
        small_load: 2,
        checkpoint_backlog: 4096,
        idle_backlog: 1024,
        merge_share: 1,
        max_overlay: 1024,
        retry_pause: 1,
    };
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            small_zone: 1 << 20,
            pack: 32 << 20,
            small_load: 1024,
            checkpoint_backlog: 8 << 20,
            idle_backlog: 256 << 10,
            merge_share: 8,
            max_overlay: 16 << 20,
            retry_pause: 10,
        }
    }
}
