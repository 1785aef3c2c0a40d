//! What servers and caches may hold of a zone: its DNSKEY sets, and who has signed its data.

use dnssec::{KeyId, KeyIds, KeySet, Presence, SignedRrsets, Survey, Time};
use serde::{Deserialize, Serialize};
use wire::Serial;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Caches {
    /// The one that is served comes last. An unsigned zone has an empty one.
    pub(crate) key_sets: Vec<Cached<KeySet>>,
    /// Unsigned data has no signers.
    pub(crate) data: Vec<Cached<KeyIds>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cached<T> {
    pub(crate) what: T,
    pub(crate) ttl: u32,
    pub(crate) stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Served {
        rrsets: i64,
    },
    /// We no longer serve it, but a server that lacks this serial may.
    Replaced {
        serial: Serial,
        at: Time,
    },
    /// No server has it any more, so its TTL runs.
    Expiring {
        since: Time,
    },
}

impl Caches {
    /// Takes in the next version. Gives the signers that data has in it, and did not have before.
    pub(crate) fn record(&mut self, survey: &Survey, serial: Serial, now: Time) -> Vec<KeyIds> {
        let replaced = Stage::Replaced { serial, at: now };
        let new = Cached::served(survey.key_set.clone(), survey.dnskey_ttl);
        self.key_sets.iter_mut().filter(|it| it.is_served()).for_each(|it| it.stage = replaced);
        self.key_sets.push(new);
        drop_redundant(&mut self.key_sets);

        let known = Vec::from_iter(self.served_signers().cloned());
        for entry in self.data.iter_mut().filter(|it| it.is_served() && survey.is_whole) {
            entry.stage = replaced;
        }
        for SignedRrsets { keys, ttl, count } in &survey.data {
            let is_alike = |it: &&mut Cached<KeyIds>| {
                it.is_served() && it.what == *keys && SignedRrsets::are_ttls_alike(it.ttl, *ttl)
            };
            match self.data.iter_mut().find(is_alike) {
                Some(entry) => {
                    let rrsets = entry.rrsets() + count;
                    entry.ttl = entry.ttl.max(*ttl);
                    entry.stage = if rrsets > 0 { Stage::Served { rrsets } } else { replaced };
                }
                None if *count > 0 => {
                    let stage = Stage::Served { rrsets: *count };
                    self.data.push(Cached { what: keys.clone(), ttl: *ttl, stage });
                }
                None => {}
            }
        }
        drop_redundant(&mut self.data);
        self.served_signers().filter(|keys| !known.contains(keys)).cloned().collect()
    }

    pub(crate) fn served_key_set(&self) -> Option<&KeySet> {
        self.key_sets.last().filter(|it| it.is_served()).map(|it| &it.what)
    }

    pub(crate) fn served_signers(&self) -> impl Iterator<Item = &KeyIds> {
        self.data.iter().filter(|it| it.is_served()).map(|it| &it.what)
    }

    pub(crate) fn stages(&self) -> impl Iterator<Item = Stage> {
        self.key_sets.iter().map(|it| it.stage).chain(self.data.iter().map(|it| it.stage))
    }

    pub(crate) fn stages_mut(&mut self) -> impl Iterator<Item = &mut Stage> {
        let key_sets = self.key_sets.iter_mut().map(|it| &mut it.stage);
        key_sets.chain(self.data.iter_mut().map(|it| &mut it.stage))
    }

    /// Whether a server or a cache may have a CDS set that we no longer serve.
    pub(crate) fn has_old_cds(&self) -> bool {
        let served = self.served_key_set().map(|set| &set.cds);
        self.key_sets.iter().any(|it| it.what.cds.is_some() && Some(&it.what.cds) != served)
    }

    pub(crate) fn has_cds_of(&self, key: KeyId) -> bool {
        self.key_sets.iter().any(|it| it.what.cds.as_ref().is_some_and(|keys| keys.contains(&key)))
    }

    pub(crate) fn dnskey(&self, key: KeyId) -> Presence {
        presence(&self.key_sets, |set| set.published.contains(&key))
    }

    pub(crate) fn key_signature(&self, key: KeyId) -> Presence {
        presence(&self.key_sets, |set| set.signers.contains(&key))
    }

    pub(crate) fn data_signatures(&self, key: KeyId) -> Presence {
        presence(&self.data, |signers| signers.contains(&key))
    }
}

impl<T> Cached<T> {
    pub(crate) fn served(what: T, ttl: u32) -> Self {
        Self { what, ttl, stage: Stage::Served { rrsets: 1 } }
    }

    pub(crate) fn is_served(&self) -> bool {
        matches!(self.stage, Stage::Served { .. })
    }

    pub(crate) fn rrsets(&self) -> i64 {
        if let Stage::Served { rrsets } = self.stage { rrsets } else { 0 }
    }
}

/// Drops each entry that cannot outlast another of the same content.
fn drop_redundant<T: PartialEq>(entries: &mut Vec<Cached<T>>) {
    let mut at = 0;
    while let Some(entry) = entries.get(at) {
        let outlasts = |(other_at, other): (usize, &Cached<T>)| {
            let ends_later = match (entry.stage, other.stage) {
                (Stage::Served { .. }, _) | (_, Stage::Expiring { .. }) => false,
                (Stage::Replaced { serial, .. }, Stage::Replaced { serial: later, .. }) => {
                    later >= serial
                }
                _ => true,
            };
            other_at != at && ends_later && other.ttl >= entry.ttl && other.what == entry.what
        };
        if entries.iter().enumerate().any(outlasts) {
            entries.remove(at);
        } else {
            at += 1;
        }
    }
}

fn presence<T>(entries: &[Cached<T>], has: impl Fn(&T) -> bool) -> Presence {
    match entries.iter().find(|it| has(&it.what)) {
        None => Presence::Hidden,
        Some(_) if entries.iter().all(|it| has(&it.what)) => Presence::Omnipresent,
        Some(_) if entries.iter().any(|it| it.is_served() && has(&it.what)) => Presence::Rumoured,
        Some(_) => Presence::Unretentive,
    }
}
