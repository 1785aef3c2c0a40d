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
        self.get_lowercase(&apex.to_lowercase())
    }

    /// The deepest zone that holds `name`, which is in lower case, and its apex within `name`.
    #[inline]
    pub fn closest<'n>(&self, name: &'n Name) -> Option<(&T, &'n Name)> {
        self.possible_apexes(name).find_map(|apex| Some((self.get_lowercase(apex)?, apex)))
    }

    /// The first of two steps that guess [`Self::closest`] without waiting for memory.
    #[inline]
    pub fn prefetch<'n>(&self, name: &'n Name) -> Option<(u64, &'n Name)> {
        let apex = self.possible_apexes(name).next()?;
        let hash = hash(apex);
        let shard = self.shard(hash);
        let guess = guess(shard, hash);
        shard[guess.saturating_sub(2)..shard.len().min(guess + 3)].iter().for_each(sys::prefetch);
        Some((hash, apex))
    }

    /// The zone that most likely has the hash that [`Self::prefetch`] gave.
    #[inline]
    pub fn guess(&self, hash: u64) -> Option<&T> {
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
    fn possible_apexes<'n>(&self, name: &'n Name) -> impl Iterator<Item = &'n Name> {
        let depths = (0..=name.label_count()).rev();
        name.ancestors()
            .zip(depths)
            .filter(|(_, depth)| self.depths >> depth & 1 != 0)
            .map(|(apex, _)| apex)
    }

    #[inline]
    fn get_lowercase(&self, apex: &Name) -> Option<&T> {
        let hash = hash(apex);
        let shard = self.shard(hash);
        index_of(shard, hash, apex).map(|index| &shard[index].1)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &[(u64, T)] {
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
