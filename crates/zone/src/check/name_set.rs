//! A set of names within the memory budget.

use std::hash::{BuildHasher, RandomState};

use budget::{Error, Table, TableWriter};
use wire::Name;

use super::Subject;
use crate::Node;

/// It holds hashes, so once in 2^64 pairs it takes one name for another, and a warning is missed.
pub(super) struct NameSet {
    hasher: RandomState,
    hashes: Table<u64>,
}

impl NameSet {
    /// The names that `collect` gives for the nodes of the zone. It is started anew for each span.
    pub(super) fn gather<C: FnMut(Node<'_>, &mut dyn FnMut(&Name))>(
        subject: Subject<'_>,
        collect: impl Fn(&Name) -> C + Sync,
    ) -> Result<Self, Error> {
        let (hasher, mut hashes) = (RandomState::new(), TableWriter::new(subject.build.budget()));
        subject.for_each_span(
            |span, some: &mut Vec<u64>| {
                let mut collect = collect(&span.start);
                span.for_each(subject.zone, |node| {
                    collect(node, &mut |name| some.push(hasher.hash_one(name)));
                });
                some.sort_unstable();
                some.dedup();
            },
            |some| hashes.extend(&std::mem::take(some)),
        )?;
        let hashes = hashes.finish()?.into_set(|hash| (hash >> 32) as u32, u64::cmp, u64::eq)?;
        Ok(Self { hasher, hashes })
    }

    pub(super) fn contains(&self, name: &Name) -> bool {
        self.hashes.binary_search(&self.hasher.hash_one(name)).is_ok()
    }
}
