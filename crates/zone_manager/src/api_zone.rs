//! The settings that the API gives a zone of its own. They are stored with the zone, in postcard's
//! encoding, and are laid over those of its pattern.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use config::{Catalog, CatalogRole, Config, Dnssec, Peer, Salt, SerialPolicy, ZoneSettings};
use diagnostic::Diagnostic;
use dnssec::{Denial, Nsec3Chain};
use serde::{Deserialize, Serialize};
use wire::NameBuf;

use crate::api_metadata::Metadata;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApiZone {
    pub pattern: Option<String>,
    /// Empty if the zone is the operator's.
    pub account: String,
    pub kind: ZoneKind,
    /// They count only while the kind is a secondary's.
    pub primaries: Vec<SocketAddr>,
    /// The producer that lists the zone, if not the pattern's.
    pub catalog: Option<NameBuf>,
    pub signing: ApiSigning,
    pub denial: ApiDenial,
    /// PowerDNS's kinds of metadata, with the values as they were given.
    pub metadata: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ZoneKind {
    /// A primary like any other: there is no database to replicate it.
    #[default]
    Native,
    Primary,
    Secondary,
    Producer,
    Consumer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApiSigning {
    #[default]
    Off,
    /// The pattern's `dnssec`, or else the policy `default`.
    Policy,
    /// With the keys that the API's client has given or asked for, which never roll by themselves.
    OwnKeys,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ApiDenial {
    #[default]
    OfPolicy,
    Nsec,
    Nsec3(Nsec3Chain),
}

impl ZoneKind {
    pub fn is_secondary(self) -> bool {
        matches!(self, Self::Secondary | Self::Consumer)
    }

    pub fn is_catalog(self) -> bool {
        matches!(self, Self::Producer | Self::Consumer)
    }
}

impl ApiZone {
    /// `base` is the pattern's settings, of which `file` and `primaries` are never taken.
    pub(crate) fn settings(
        &self,
        config: &Config,
        base: &ZoneSettings,
    ) -> Result<ZoneSettings, Diagnostic> {
        let metadata = Metadata::read(&self.metadata)?;
        let is_secondary = self.kind.is_secondary();
        if is_secondary && self.primaries.is_empty() {
            return Err(Diagnostic::error(
                "a secondary zone needs a primary",
                "name one in `masters`",
            ));
        }
        let primaries = self.primaries.iter().filter(|_| is_secondary);
        let mut settings = ZoneSettings {
            file: None,
            write_interval: None,
            primaries: primaries.map(|&it| metadata.primary(Peer::from(it))).collect(),
            allow_api: Some(!is_secondary && !self.kind.is_catalog()),
            catalog: self.catalog_table(base),
            dnssec: (self.signing != ApiSigning::Off).then(|| self.dnssec(config, base).into()),
            ..base.clone()
        };
        settings
            .dnssec
            .iter()
            .try_for_each(|it| it.check())
            .map_err(|it| Diagnostic::error(it, ""))?;
        metadata.add_access_to(&mut settings);
        settings.serial = (metadata.serial.or(base.serial)).or(Some(SerialPolicy::Increment));
        if !settings.allows_api() {
            (settings.serial, settings.allow_update) = (None, [].into());
        }
        Ok(settings)
    }

    /// What would sign the zone. It also tells where the keys of an unsigned zone are.
    pub(crate) fn dnssec(&self, config: &Config, base: &ZoneSettings) -> Dnssec {
        let table = base.dnssec.as_deref().or(config.default_signing.dnssec.as_deref());
        let mut table = table.cloned().unwrap_or_default();
        table.generate = self.signing != ApiSigning::OwnKeys;
        if self.signing == ApiSigning::OwnKeys {
            table.rules.policy = None;
        }
        let (denial, salt, iterations) = match &self.denial {
            ApiDenial::OfPolicy => return table,
            ApiDenial::Nsec => (Denial::Nsec, Vec::new(), 0),
            ApiDenial::Nsec3(chain) => (chain.denial(), chain.salt.clone(), chain.iterations),
        };
        Dnssec { denial, salt: Salt(salt), iterations, is_denial_given: true, ..table }
    }

    fn catalog_table(&self, base: &ZoneSettings) -> Option<Box<Catalog>> {
        let of_pattern = base.catalog.as_deref().filter(|it| it.role == CatalogRole::Member);
        let (role, zone, group) = match (self.kind, &self.catalog) {
            (ZoneKind::Producer, _) => (CatalogRole::Producer, None, None),
            (ZoneKind::Consumer, _) => (CatalogRole::Consumer, None, None),
            (_, None) => return of_pattern.cloned().map(Box::new),
            (_, zone) => {
                (CatalogRole::Member, zone.clone(), of_pattern.and_then(|it| it.group.clone()))
            }
        };
        Some(Box::new(Catalog { role, zone, group, groups: BTreeMap::new(), pattern: None }))
    }

    /// Equal for zones that have equal settings.
    pub(crate) fn settings_id(&self) -> Vec<u8> {
        let Self { pattern, account: _, kind, primaries, catalog, signing, denial, metadata } =
            self;
        postcard::to_allocvec(&(pattern, kind, primaries, catalog, signing, denial, metadata))
            .expect("a Vec has room, and every length is known")
    }
}
