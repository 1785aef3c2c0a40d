//! The access lists that are written. A `blackhole` makes each of them long, and most zones have
//! the same ones, so each is worked out once.

use std::collections::HashMap;

use crate::clients::Clients;
use crate::output::{SharedList, Table};

/// All that the entries of a list depend on.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum ListSource {
    Clients(Clients),
    Notify { clients: Clients, primaries: Vec<String> },
    Update { clients: Clients, askers: Clients },
}

#[derive(Default)]
pub(super) struct Lists(HashMap<ListSource, SharedList>);

impl Lists {
    pub(super) fn of_clients(&mut self, clients: &Clients) -> SharedList {
        self.get(ListSource::Clients(clients.clone()), || clients.entries())
    }

    pub(super) fn get(
        &mut self,
        source: ListSource,
        entries: impl FnOnce() -> Vec<Table>,
    ) -> SharedList {
        self.0.entry(source).or_insert_with(|| SharedList::new(entries())).clone()
    }
}
