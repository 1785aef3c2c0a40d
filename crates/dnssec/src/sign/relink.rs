//! Mends a chain round the links that come, go or change. NSEC and NSEC3 differ only in the key.

use std::collections::BTreeMap;

pub(super) struct Link<K> {
    pub(super) key: K,
    pub(super) next: K,
    pub(super) bitmap: Vec<u8>,
}

/// For each key, the bitmap that the chain should show there, or that it should have no link.
pub(super) type Wanted<K> = BTreeMap<K, Option<Vec<u8>>>;

/// The links to write: those wanted, and those whose successor may have changed.
///
/// `at` and `before` read the old chain. The result is `None` if that has no link at all.
pub(super) fn relink<K: Ord + Clone>(
    wanted: &Wanted<K>,
    at: impl Fn(&K) -> Option<Link<K>>,
    before: impl Fn(&K) -> Option<Link<K>>,
) -> Option<Vec<Link<K>>> {
    // Every new link points at a wanted key, or at the old successor of a link read here.
    // Those successors stand in `near` without a bitmap, and are not written.
    let mut near: BTreeMap<K, Option<Vec<u8>>> = BTreeMap::new();
    for (key, bitmap) in wanted {
        let old = at(key);
        if old.is_some() != bitmap.is_some() {
            let Link { key, next, bitmap } = before(key)?;
            near.insert(key, Some(bitmap));
            near.entry(next).or_default();
        }
        if let Some(old) = old {
            near.entry(old.next).or_default();
        }
    }
    for (key, bitmap) in wanted {
        match bitmap {
            Some(_) => near.insert(key.clone(), bitmap.clone()),
            None => near.remove(key),
        };
    }
    let successors = near.keys().cycle().skip(1);
    let links = near.iter().zip(successors).filter_map(|((key, bitmap), next)| {
        Some(Link { key: key.clone(), next: next.clone(), bitmap: bitmap.clone()? })
    });
    Some(links.collect())
}
