//! A map from apex to zone, of which a changed copy costs microseconds and shares the rest.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use wire::Name;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Values carry their own key, so that the table stores no name.
pub trait HasApex {
    fn zone_apex(&self) -> &Name;
}

/// Two levels of this many leave 25 of 100,000 zones in a shard.
const FAN_OUT: usize = 64;

/// Sorted by hash.
type Shard<T> = Arc<[(u64, T)]>;
type Level<T> = Arc<[T; FAN_OUT]>;

/// A name with its hash.
#[derive(Clone, Copy)]
pub struct Key<'n> {
    name: &'n Name,
    hash: u64,
}

#[derive(Clone)]
pub struct ZoneTable<T> {
    shards: Level<Level<Shard<T>>>,
    len: usize,
    /// A bit for each count of labels that an apex here has ever had.
    depths: u128,
}

impl<T> Default for ZoneTable<T> {
    fn default() -> Self {
        fn level<T: Clone>(value: T) -> Level<T> {
            Arc::new(std::array::from_fn(|_| value.clone()))
        }
        Self { shards: level(level(Shard::default())), len: 0, depths: 0 }
    }
}

impl<T: HasApex + Clone> ZoneTable<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, apex: &Name) -> Option<&T> {
        self.find(&self.key(&apex.to_lowercase()))
    }

    /// The deepest zone that holds `name`, which is in lower case, and its apex within `name`.
    #[inline]
    pub fn closest<'n>(&self, name: &'n Name) -> Option<(&T, &'n Name)> {
        self.closest_to(&self.key(self.deepest_possible_apex(name)?))
    }

    /// The longest ancestor of `name` that has as many labels as some apex.
    #[inline]
    pub fn deepest_possible_apex<'n>(&self, name: &'n Name) -> Option<&'n Name> {
        let labels = name.label_count();
        let depth = (self.depths & u128::MAX >> (Name::MAX_LABELS - labels)).checked_ilog2()?;
        let start = name.label_starts().nth(labels - depth as usize);
        Some(start.map_or(Name::ROOT, |start| name.ancestor_of_len(name.as_bytes().len() - start)))
    }

    /// Whether every name at or below `apex` is in that zone, since no apex has more labels.
    #[inline]
    pub fn has_none_deeper_than(&self, apex: &Name) -> bool {
        self.depths >> apex.label_count() <= 1
    }

    /// `name` is in lower case.
    #[inline]
    pub fn key<'n>(&self, name: &'n Name) -> Key<'n> {
        Key { name, hash: hash(name) }
    }

    /// [`Self::closest`] for a name that is likely an apex itself.
    #[inline]
    pub fn closest_to<'n>(&self, key: &Key<'n>) -> Option<(&T, &'n Name)> {
        let mut key = *key;
        loop {
            if let Some(zone) = self.find(&key) {
                return Some((zone, key.name));
            }
            key = self.key(self.deepest_possible_apex(key.name.parent()?)?);
        }
    }

    /// The first of three steps that guess a key's zone without waiting for memory.
    #[inline]
    pub fn prefetch_shard(&self, key: &Key<'_>) {
        sys::prefetch(self.shard(key.hash));
    }

    #[inline]
    pub fn prefetch_entries(&self, key: &Key<'_>) {
        let shard = self.shard(key.hash);
        let guess = guess(shard, key.hash);
        shard[guess.saturating_sub(2)..shard.len().min(guess + 3)].iter().for_each(sys::prefetch);
    }

    #[inline]
    pub fn guess(&self, &Key { hash, .. }: &Key<'_>) -> Option<&T> {
        let shard = self.shard(hash);
        shard.get(position(shard, hash)).filter(|(found, _)| *found == hash).map(|(_, zone)| zone)
    }

    /// The zones in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let shards = self.shards.iter().flat_map(|level| level.iter());
        shards.flat_map(|shard| shard.iter()).map(|(_, zone)| zone)
    }

    /// Gives the value that the apex had before.
    pub fn insert(&mut self, zone: T) -> Option<T> {
        self.depths |= 1 << zone.zone_apex().label_count();
        self.put(&zone.zone_apex().to_lowercase(), Some(zone))
    }

    pub fn remove(&mut self, apex: &Name) -> Option<T> {
        self.put(&apex.to_lowercase(), None)
    }

    /// Makes this table, which was `base` with `own` laid over it, so again after either has changed
    /// at `apex`. Wherever `own` has nothing, the two tables share their memory.
    pub fn overlay_at(&mut self, base: &Self, own: &Self, apex: &Name) {
        let hash = hash(&apex.to_lowercase());
        let (mut shard, own_shard) = (base.shard(hash).clone(), own.shard(hash));
        if !own_shard.is_empty() {
            let is_shown =
                |(hash, zone): &&(u64, T)| index_of(own_shard, *hash, zone.zone_apex()).is_none();
            let mut entries =
                Vec::from_iter(shard.iter().filter(is_shown).chain(&**own_shard).cloned());
            entries.sort_by_key(|&(hash, _)| hash);
            shard = entries.into();
        }
        self.len = self.len + shard.len() - self.shard(hash).len();
        self.depths |= base.depths | own.depths;
        *self.shard_mut(hash) = shard;
    }

    fn put(&mut self, apex: &Name, zone: Option<T>) -> Option<T> {
        let hash = hash(apex);
        let mut entries = self.shard(hash).to_vec();
        let old = index_of(&entries, hash, apex).map(|index| entries.remove(index).1);
        self.len = self.len + usize::from(zone.is_some()) - usize::from(old.is_some());
        if let Some(zone) = zone {
            entries.insert(position(&entries, hash), (hash, zone));
        }
        *self.shard_mut(hash) = entries.into();
        old
    }

    #[inline]
    fn find(&self, &Key { name, hash }: &Key<'_>) -> Option<&T> {
        let shard = self.shard(hash);
        index_of(shard, hash, name).map(|index| &shard[index].1)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &Shard<T> {
        let index = shard_index(hash);
        &self.shards[index / FAN_OUT][index % FAN_OUT]
    }

    fn shard_mut(&mut self, hash: u64) -> &mut Shard<T> {
        let index = shard_index(hash);
        &mut Arc::make_mut(&mut Arc::make_mut(&mut self.shards)[index / FAN_OUT])[index % FAN_OUT]
    }
}

/// Of two values with one apex, the later stays.
impl<T: HasApex + Clone> FromIterator<T> for ZoneTable<T> {
    fn from_iter<I: IntoIterator<Item = T>>(zones: I) -> Self {
        let mut table = Self::default();
        let mut shards: Vec<Vec<(u64, T)>> = vec![Vec::new(); FAN_OUT * FAN_OUT];
        for zone in zones {
            let apex = zone.zone_apex().to_lowercase();
            let hash = hash(&apex);
            let shard = &mut shards[shard_index(hash)];
            table.depths |= 1 << apex.label_count();
            match index_of(shard, hash, &apex) {
                Some(index) => shard[index].1 = zone,
                None => shard.insert(position(shard, hash), (hash, zone)),
            }
        }
        for shard in shards {
            let Some(&(hash, _)) = shard.first() else { continue };
            table.len += shard.len();
            *table.shard_mut(hash) = shard.into();
        }
        table
    }
}

#[inline]
fn index_of<T: HasApex>(shard: &[(u64, T)], hash: u64, apex: &Name) -> Option<usize> {
    (position(shard, hash)..shard.len())
        .take_while(|&index| shard[index].0 == hash)
        .find(|&index| shard[index].1.zone_apex() == apex)
}

/// The first entry whose hash is at least `hash`. Hashes are uniform, so it is near the guess.
#[inline]
fn position<T>(shard: &[(u64, T)], hash: u64) -> usize {
    let (before, after) = shard.split_at(guess(shard, hash));
    before.len() - before.iter().rev().take_while(|(other, _)| *other >= hash).count()
        + after.iter().take_while(|(other, _)| *other < hash).count()
}

#[inline]
fn guess<T>(shard: &[(u64, T)], hash: u64) -> usize {
    (((hash >> 32) * shard.len() as u64) >> 32) as usize
}

#[inline]
fn shard_index(hash: u64) -> usize {
    hash as usize % (FAN_OUT * FAN_OUT)
}

/// Customers choose the names, so the hash has a key.
#[inline]
fn hash(lowercase: &Name) -> u64 {
    static KEY: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    xxh3_64_with_seed(lowercase.as_bytes(), *KEY)
}

#[cfg(test)]
mod tests {
    use wire::NameBuf;

    use super::*;

    impl HasApex for NameBuf {
        fn zone_apex(&self) -> &Name {
            self
        }
    }

    fn name(text: &str) -> NameBuf {
        text.parse().unwrap()
    }

    #[test]
    fn a_copy_changes_without_the_original() {
        let names = || (0..20_000).map(|n| name(&format!("z{n}.example")));
        let original: ZoneTable<NameBuf> = names().chain([name("Z7.example")]).collect();
        let mut copy = original.clone();
        assert_eq!(copy.remove(&name("z7.EXAMPLE")).unwrap().to_string(), "Z7.example.");
        assert_eq!(copy.insert(name("example")), None);
        assert_eq!((original.len(), copy.len(), copy.iter().count()), (20_000, 20_000, 20_000));
        assert!(names().all(|apex| original.get(&apex) == Some(&apex)));

        let asked = name("www.z7.example");
        assert_eq!(original.closest(&asked).unwrap().1, &*name("z7.example"));
        assert_eq!(copy.closest(&asked).unwrap().1, &*name("example"));
        assert!(copy.closest(&name("org")).is_none());
    }
}
