//! Catalog zones (RFC 9432): a zone that lists other zones.

mod consumer;
mod listing;
mod producer;

pub(super) use self::consumer::{MemberGroups, Touched, check};
use super::roster::Group;
use config::{Catalog, CatalogRole};

/// The SOA, the NS and the version, which a catalog has even when it lists nothing.
pub(super) const FIXED_RECORDS: u64 = 3;

impl Group {
    pub(super) fn catalog(&self, role: CatalogRole) -> Option<&Catalog> {
        self.settings.catalog.as_deref().filter(|catalog| catalog.role == role)
    }
}
