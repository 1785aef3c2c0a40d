//! Groups zones by the tokens that they sign with, so that one which hangs holds up no others.

use std::collections::BTreeSet;
use std::sync::Arc;

use config::Dnssec;
use dnssec::Key;
use wire::Name;

use crate::commit::signing_keys::location_of_keys;
use crate::manager::ZoneManager;
use crate::registry::ZoneEntry;
use crate::zone_config::ZoneConfig;

/// The names of the `[hsm.NAME]` tables in which a zone has keys, or makes them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TokenGroup(Arc<BTreeSet<String>>);

impl TokenGroup {
    pub(crate) fn of(table: &Dnssec, keys: &[Key]) -> Option<Self> {
        let of_keys = keys.iter().flat_map(Key::tokens).map(|token| token.name());
        let names = BTreeSet::from_iter(table.hsm_names().chain(of_keys).map(String::from));
        (!names.is_empty()).then(|| Self(Arc::new(names)))
    }
}

impl ZoneEntry {
    pub(crate) fn token_group(&self) -> Option<TokenGroup> {
        let table = self.config.settings.dnssec.as_ref()?;
        let last_seen = self.activity().and_then(|it| it.signing.as_ref()?.tokens.clone());
        last_seen.or_else(|| TokenGroup::of(table, &[]))
    }
}

impl ZoneManager {
    /// As of the last time that the zone's keys were read. It waits for no disk.
    pub fn token_group(&self, apex: &Name) -> Option<TokenGroup> {
        self.registry.read().get(apex)?.token_group()
    }

    /// Reads the keys, which may lie in a token that the zone's settings do not name.
    pub(crate) fn find_token_group(&self, apex: &Name, zone: &ZoneConfig) -> Option<TokenGroup> {
        let table = zone.settings.dnssec.as_ref()?;
        let config = Some(self.config()).filter(|config| !config.hsms.is_empty())?;
        let folder = config.key_dir(table);
        let keys = self.environment.keys.load(&location_of_keys(apex, &folder, &config, table));
        TokenGroup::of(table, &keys.unwrap_or_default())
    }
}
