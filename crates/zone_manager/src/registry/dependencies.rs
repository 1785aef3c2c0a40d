//! Groups zones by their tokens and their `verify-command`, so that what hangs holds up no others.

use std::collections::BTreeSet;
use std::sync::Arc;

use config::{Command, Dnssec};
use dnssec::Key;

use crate::registry::ZoneEntry;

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
