//! Groups zones by their tokens and their `verify-command`, so that what hangs holds up no others.

use std::collections::BTreeSet;
use std::sync::Arc;

use config::{Command, Dnssec};
use dnssec::Key;
use wire::Name;

use crate::commit::signing_keys::location_of_keys;
use crate::manager::ZoneManager;
use crate::registry::ZoneEntry;
use crate::zone_config::ZoneConfig;

/// The names of the `[hsm.NAME]` tables in which a zone has keys, or makes them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TokenGroup(Arc<BTreeSet<String>>);

/// What a change of a zone may wait for, besides the processor and the disk.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Dependencies(Option<TokenGroup>, Option<Arc<Command>>);

impl TokenGroup {
    pub(crate) fn of(table: &Dnssec, keys: &[Key]) -> Option<Self> {
        let of_keys = keys.iter().flat_map(Key::tokens).map(|token| token.name());
        let names = BTreeSet::from_iter(table.hsm_names().chain(of_keys).map(String::from));
        (!names.is_empty()).then(|| Self(Arc::new(names)))
    }
}

impl ZoneEntry {
    pub(crate) fn dependencies(&self) -> Option<Dependencies> {
        let (tokens, command) = (self.token_group(), self.config.settings.verify_command.clone());
        (tokens.is_some() || command.is_some()).then_some(Dependencies(tokens, command))
    }

    fn token_group(&self) -> Option<TokenGroup> {
        let table = self.config.settings.dnssec.as_ref()?;
        let last_seen = self.activity().and_then(|it| it.signing.as_ref()?.tokens.clone());
        last_seen.or_else(|| TokenGroup::of(table, &[]))
    }
}

impl ZoneManager {
    /// As of the last time that the zone's keys were read. It waits for no disk.
    pub fn dependencies(&self, apex: &Name) -> Option<Dependencies> {
        self.registry.read().get(apex)?.dependencies()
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
