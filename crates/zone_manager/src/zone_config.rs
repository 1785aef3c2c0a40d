//! A zone's settings and where they come from, shared by all zones that have the same.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use answer::Policy;
use config::{Catalog, CatalogRole, Config, SerialPolicy, Source, SourceOrigin, ZoneSettings};
use diagnostic::Diagnostic;
use dnssec::TrustAnchor;
use load::PrivateFiles;
use parking_lot::RwLock;
use wire::{Name, ZoneName};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::api_zone::ApiZone;
use crate::metadata::{ListedIn, ZoneMetadata};

pub(crate) struct ZoneConfig {
    pub(crate) kind: ConfigKind,
    pub(crate) settings: Arc<ZoneSettings>,
    pub(crate) policy: Arc<Policy>,
    /// Present just for a source.
    pub(crate) source_cache: Option<Box<SourceCache>>,
    settings_hash: u64,
}

/// What the files of a source are judged against. Each scan starts with an empty cache, and fills
/// a part when a file first needs it.
#[derive(Default)]
pub(crate) struct SourceCache {
    /// With the registry's generation at which the files were looked up.
    pub(crate) private_files: RwLock<Option<(u64, Arc<PrivateFiles>)>>,
    pub(crate) zone_tables: OnceLock<HashSet<ZoneName>>,
    /// The inodes of the files that zones include.
    pub(crate) included: OnceLock<HashSet<u64>>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum ConfigKind {
    ZoneTable,
    Source(Source),
    Added,
    Api,
    CatalogMember,
    /// Served as the state folder has it, by a daemon that was given nothing else.
    StateFolder,
    /// It had left the config at the start, and is not removed yet. It cannot be served, for its
    /// access lists are unknown.
    Absent,
    /// Its pattern has left the config. It keeps its settings until a restart, and then cannot
    /// be served, for its access lists are unknown.
    MissingPattern {
        has_settings: bool,
        problem: String,
    },
}

impl ZoneConfig {
    pub(crate) fn new(kind: ConfigKind, settings: &Arc<ZoneSettings>) -> Arc<Self> {
        // A catalog names every zone, and queries can walk it (RFC 9432 §7).
        let of_catalog = || settings.is_private().then(|| settings.allow_transfer.clone());
        let policy = Policy {
            allow_query: settings.allow_query.clone().or_else(of_catalog),
            settings: Some(settings.clone()),
            view: settings.only_in.first().cloned(),
            ..Policy::default()
        };
        let settings_hash = hash_file_settings(&kind, settings);
        let source_cache = matches!(kind, ConfigKind::Source(_)).then(Box::default);
        let (settings, policy) = (settings.clone(), Arc::new(policy));
        Arc::new(Self { kind, settings, policy, source_cache, settings_hash })
    }

    /// Whether its zones go when the config no longer has them.
    pub(crate) fn is_configured(&self) -> bool {
        use ConfigKind::{Absent, Source, StateFolder, ZoneTable};
        matches!(self.kind, ZoneTable | Source(_) | StateFolder | Absent)
    }

    pub(crate) fn can_serve(&self) -> bool {
        !matches!(
            self.kind,
            ConfigKind::Absent | ConfigKind::MissingPattern { has_settings: false, .. }
        )
    }

    /// Whether the settings are the config's, and no stand-in.
    pub(crate) fn has_own_settings(&self) -> bool {
        self.can_serve() && self.kind != ConfigKind::StateFolder
    }

    pub(crate) fn is_private(&self) -> bool {
        self.policy.allow_query.is_some()
    }

    /// The same, for a zone that answers only those who may transfer it.
    pub(crate) fn as_private(&self) -> Arc<Self> {
        let allow_query = Some(self.settings.allow_transfer.clone());
        Self::new(
            self.kind.clone(),
            &Arc::new(ZoneSettings { allow_query, ..(*self.settings).clone() }),
        )
    }

    /// A zone whose access lists are unknown stays as private as it was.
    pub(crate) fn record_privacy(&self, metadata: &mut ZoneMetadata) {
        if self.can_serve() {
            metadata.provenance.is_private = self.is_private();
        }
    }

    pub(crate) fn catalog(&self, role: CatalogRole) -> Option<&Catalog> {
        self.settings.catalog.as_deref().filter(|catalog| catalog.role == role)
    }

    pub(crate) fn has_verify_command(&self) -> bool {
        self.settings.verify_command.is_some()
    }

    /// The zone's file or image.
    pub(crate) fn file(&self, apex: &Name, listed_in: &ListedIn) -> Option<PathBuf> {
        match (&self.kind, listed_in) {
            (ConfigKind::Source(source), ListedIn::Source { file: Some(file), .. }) => {
                Some(source.path.join(file.as_path()))
            }
            (ConfigKind::Source(source), _) => Some(source.path.clone()),
            _ => self.settings.file.as_ref().map(|template| template.path(apex)),
        }
    }

    /// Differs whenever the file at `path` must be read again although it has not changed.
    pub(crate) fn read_hash(&self, path: &Path) -> u32 {
        xxh3_64_with_seed(path.as_os_str().as_bytes(), self.settings_hash) as u32
    }

    /// Completes "the zone …".
    pub(crate) fn describe(&self) -> String {
        match &self.kind {
            ConfigKind::ZoneTable => "is a [[zone]] of the config".into(),
            ConfigKind::Source(source) => {
                format!("comes from the source {}", source.path.display())
            }
            ConfigKind::Added => "was added with `addzone`".into(),
            ConfigKind::Api => "was made by the API".into(),
            ConfigKind::MissingPattern { .. } => "has lost its pattern".into(),
            ConfigKind::Absent => "has left the config, and is not removed yet".into(),
            ConfigKind::CatalogMember => "is listed in a catalog".into(),
            ConfigKind::StateFolder => "is served from the state folder, with no config".into(),
        }
    }
}

/// The hash is stored, so it is made of plain values, and of no name in the code.
fn hash_file_settings(kind: &ConfigKind, settings: &ZoneSettings) -> u64 {
    fn bytes(path: &impl AsRef<Path>) -> &[u8] {
        path.as_ref().as_os_str().as_bytes()
    }
    let naming = match kind {
        ConfigKind::Source(Source { origin, confined, .. }) => Some(match origin {
            SourceOrigin::FileName => (*confined, true, None),
            SourceOrigin::Soa => (*confined, false, None),
            SourceOrigin::Given(name) => (*confined, false, Some(name.as_bytes())),
        }),
        _ => None,
    };
    let include_dirs: Vec<_> = settings.include_dirs.iter().map(bytes).collect();
    let includes = (settings.include_base.as_ref().map(bytes), include_dirs);
    let serial =
        [SerialPolicy::File, SerialPolicy::Unixtime].map(|p| settings.serial_policy() == p);
    let keys = (settings.dnssec.as_ref())
        .map(|table| (table.key_dir.as_ref().map(bytes), &table.hsm, table.generate));
    let is_catalog = settings.catalog.as_ref().is_some_and(|c| c.role == CatalogRole::Consumer);
    let checks = (settings.max_zone_size, settings.verify, is_catalog);
    let all = (naming, includes, serial, keys, checks, settings.is_secondary());
    let mut encoded = postcard::to_allocvec(&all);
    // These count only where they are set, so that the hashes that were stored without them hold.
    let anchors = Vec::from_iter(settings.trust_anchors.iter().map(TrustAnchor::rdata));
    let command = (settings.verify_command.as_ref())
        .map(|it| (bytes(&it.program), &it.arguments, settings.verify_timeout.as_secs()));
    let zonemd = [settings.requires_zonemd(), settings.generates_zonemd()];
    if !anchors.is_empty() || command.is_some() || zonemd.contains(&true) {
        encoded = encoded.and_then(|it| postcard::to_extend(&(anchors, command, zonemd), it));
    }
    if settings.serial_policy() == SerialPolicy::Dateserial {
        encoded = encoded.and_then(|it| postcard::to_extend("dateserial", it));
    }
    xxh3_64(&encoded.expect("a Vec has room, and every length is known"))
}

/// Makes one [`ZoneConfig`] for each distinct settings of a kind.
pub(crate) struct ZoneConfigs {
    kind: ConfigKind,
    made: HashMap<*const ZoneSettings, Arc<ZoneConfig>>,
}

impl ZoneConfigs {
    pub(crate) fn new(kind: ConfigKind) -> Self {
        Self { kind, made: HashMap::new() }
    }

    pub(crate) fn of(&mut self, settings: &Arc<ZoneSettings>) -> Arc<ZoneConfig> {
        let made = self.made.entry(Arc::as_ptr(settings));
        made.or_insert_with(|| ZoneConfig::new(self.kind.clone(), settings)).clone()
    }
}

/// Those of the API's zones, most of which have the same settings.
#[derive(Default)]
pub(crate) struct ApiConfigs(HashMap<Vec<u8>, Arc<ZoneConfig>>);

impl ApiConfigs {
    /// Zones with keys or addresses of their own would fill it.
    const MAX_KEPT: usize = 1024;

    /// The caller must [`clear`](Self::clear) it for another config.
    pub(crate) fn of(
        &mut self,
        config: &Config,
        zone: &ApiZone,
    ) -> Result<Arc<ZoneConfig>, Diagnostic> {
        let id = zone.settings_id();
        if let Some(known) = self.0.get(&id) {
            return Ok(known.clone());
        }
        let settings = zone.settings(config, &*base_of(config, zone)?)?;
        if self.0.len() == Self::MAX_KEPT {
            self.clear();
        }
        let made = ZoneConfig::new(ConfigKind::Api, &Arc::new(settings));
        Ok(self.0.entry(id).or_insert(made).clone())
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

/// The settings of the zone's pattern.
pub(crate) fn base_of(config: &Config, zone: &ApiZone) -> Result<Arc<ZoneSettings>, Diagnostic> {
    zone.pattern.as_ref().map_or(Ok(Arc::default()), |name| pattern_of(config, name).cloned())
}

pub(crate) fn pattern_of<'a>(
    config: &'a Config,
    pattern: &str,
) -> Result<&'a Arc<ZoneSettings>, Diagnostic> {
    config.patterns.get(pattern).ok_or_else(|| {
        let advice = "add a [pattern.NAME] table to the config, and run `zonecast ctl reconfig`";
        Diagnostic::error(format!("there is no pattern `{pattern}`"), advice)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_are_not_set_leave_the_stored_hash_alone() {
        let hash = hash_file_settings(&ConfigKind::ZoneTable, &ZoneSettings::default());
        assert_eq!(hash, xxh3_64(&[0, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    }
}
