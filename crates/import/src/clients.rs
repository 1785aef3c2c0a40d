//! Sets of clients, by address and TSIG key. They turn the lists of BIND and Knot, where the first
//! match decides, into ours, where a denial always wins.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::addresses::{Addresses, prefix_text};
use crate::output::Table;
use crate::peer::Peer;
use crate::tsig_keys::TsigKeys;

/// Each key of a list may need a copy of its ranges, so their product bounds time and memory.
const MAX_KEYS_TIMES_RANGES: usize = 1 << 22;
pub(crate) const TOO_LARGE: &str = "the list has too many keys and addresses together";

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Clients {
    unsigned: Addresses,
    by_key: BTreeMap<String, Addresses>,
    /// For each key that `by_key` lacks.
    other_keys: Addresses,
}

/// An entry of a list in which the first match decides.
pub(crate) struct Entry {
    pub(crate) clients: Clients,
    pub(crate) deny: bool,
}

impl Clients {
    pub(crate) fn all() -> Self {
        Self::at(Addresses::all())
    }

    /// With any key, or with none.
    pub(crate) fn at(addresses: Addresses) -> Self {
        Self { unsigned: addresses.clone(), by_key: BTreeMap::new(), other_keys: addresses }
    }

    /// With just this key, or else unsigned.
    pub(crate) fn with_key(key: Option<&str>, addresses: Addresses) -> Self {
        match key {
            Some(key) => Self { by_key: [(key.into(), addresses)].into(), ..Self::default() },
            None => Self { unsigned: addresses, ..Self::default() },
        }
    }

    /// Whom the entries allow, unless they are [`TOO_LARGE`].
    pub(crate) fn first_match(entries: &[Entry]) -> Option<Self> {
        Self::allowed_and_denied(entries).map(|(allowed, _)| allowed)
    }

    /// Halving keeps a long list from taking quadratic time.
    fn allowed_and_denied(entries: &[Entry]) -> Option<(Self, Self)> {
        match entries {
            [] => Some(Default::default()),
            [Entry { clients, deny: false }] => Some((clients.clone(), Self::default())),
            [Entry { clients, deny: true }] => Some((Self::default(), clients.clone())),
            _ => {
                let (early, late) = entries.split_at(entries.len() / 2);
                let (early, late) =
                    (Self::allowed_and_denied(early)?, Self::allowed_and_denied(late)?);
                let all = [&early.0, &early.1, &late.0, &late.1];
                let keys: usize = all.iter().map(|it| it.by_key.len()).sum();
                let ranges: usize = all.iter().map(|it| it.other_keys.range_count()).sum();
                (keys.saturating_mul(ranges) <= MAX_KEYS_TIMES_RANGES)
                    .then(|| (early.0.union(&late.0.without(&early.1)), early.1.union(&late.1)))
            }
        }
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        self.combine(other, Addresses::union)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.combine(other, Addresses::without)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.combine(other, Addresses::intersection)
    }

    fn combine(&self, other: &Self, operation: fn(&Addresses, &Addresses) -> Addresses) -> Self {
        let other_keys = operation(&self.other_keys, &other.other_keys);
        let by_key = (self.by_key.keys().chain(other.by_key.keys()))
            .map(|key| (key.clone(), operation(self.of(Some(key)), other.of(Some(key)))))
            .filter(|(_, addresses)| *addresses != other_keys)
            .collect();
        Self { unsigned: operation(&self.unsigned, &other.unsigned), by_key, other_keys }
    }

    /// From where a request with this key, or an unsigned one, is in the set.
    pub(crate) fn of(&self, key: Option<&str>) -> &Addresses {
        key.map_or(&self.unsigned, |key| self.by_key.get(key).unwrap_or(&self.other_keys))
    }

    /// From where a request is in the set, whatever its key.
    pub(crate) fn of_every_key(&self) -> Addresses {
        let all = self.by_key.values().chain([&self.other_keys]);
        Addresses::union_of(all.map(Addresses::complement)).complement()
    }

    /// The keys that the set tells from others.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&str, &Addresses)> {
        self.by_key.iter().map(|(key, addresses)| (&**key, addresses))
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The entries of an access list of ours.
    pub(crate) fn entries(&self) -> Vec<Table> {
        let common = self.unsigned.intersection(&self.other_keys);
        let anyone = Addresses::union_of(self.by_key.values().chain([&self.unsigned]).cloned());
        let mut entries = Vec::new();
        let mut add = |who: Who<'_>, addresses: Addresses, allowed: &Addresses| {
            if addresses.is_all() && matches!(who, Who::Key(_)) {
                return entries.push(entry(None, who, false));
            }
            let (nets, holes) = addresses.prefixes_with_holes(&allowed.complement());
            entries.extend(nets.into_iter().map(|net| entry(Some(net), who, false)));
            entries.extend(holes.into_iter().map(|net| entry(Some(net), who, true)));
        };
        add(Who::Anyone, common.clone(), &anyone);
        add(Who::Unsigned, self.unsigned.without(&common), &self.unsigned);
        for (key, addresses) in self.keys() {
            let beyond = addresses.without(&common);
            let is_shorter = addresses.range_count() < beyond.range_count();
            add(Who::Key(key), if is_shorter { addresses.clone() } else { beyond }, addresses);
        }
        for (key, addresses) in self.keys() {
            let nets = match addresses.is_empty() {
                true => vec![None],
                false => common.without(addresses).prefixes().into_iter().map(Some).collect(),
            };
            entries.extend(nets.into_iter().map(|net| entry(net, Who::Key(key), true)));
        }
        entries
    }

    /// The entries of `allow-notify`. Our `primaries` may NOTIFY unless it denies them.
    pub(crate) fn notify_entries(&self, primaries: &[Peer], keys: &TsigKeys) -> Vec<Table> {
        let of_primary = |peer: &Peer| match &peer.key {
            Some(key) => Self::with_key(Some(key), peer.address.ip().into()),
            None => Self::at(peer.address.ip().into()),
        };
        if *self == primaries.iter().fold(Self::default(), |all, it| all.union(&of_primary(it))) {
            return Vec::new();
        }
        let mut entries = self.entries();
        for Peer { address, key, .. } in primaries {
            let candidates = match key {
                Some(key) => vec![Some(&**key)],
                None => keys.names().map(Some).chain([None]).collect(),
            };
            let denied = candidates.iter().filter(|&&key| !self.of(key).contains(address.ip()));
            let mut denied = Vec::from_iter(denied.map(|key| key.map_or(Who::Unsigned, Who::Key)));
            if key.is_none() && denied.len() == candidates.len() {
                denied = vec![Who::Anyone];
            }
            entries
                .extend(denied.into_iter().map(|who| entry(Some(address.ip().into()), who, true)));
        }
        entries
    }
}

#[derive(Clone, Copy)]
enum Who<'a> {
    Anyone,
    Unsigned,
    Key(&'a str),
}

fn entry(from: Option<IpNet>, who: Who<'_>, deny: bool) -> Table {
    let mut table = Table::default();
    from.inspect(|&net| table.set("from", prefix_text(net)));
    match who {
        Who::Anyone => {}
        Who::Unsigned => table.set("unsigned", true),
        Who::Key(key) => table.set("key", key),
    }
    if deny {
        table.set("deny", true);
    }
    table
}
