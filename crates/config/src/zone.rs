//! The keys of a zone, as written in a `[[zone]]`, a `[[source]]` or a pattern, and as resolved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use answer::AccessList;
use dnssec::TrustAnchor;
use serde::Deserialize;
use wire::{NameBuf, ViewName};

use crate::access::{AccessValue, UpdateRule, UpdateValue, with_denials};
use crate::command::{Command, CommandOrNone};
use crate::peer::{NotifyList, Peer};
use crate::signing::{Dnssec, DnssecTable};
use crate::template::FileTemplate;
use crate::value::{AnchorValue, DurationValue, MaxShrink, SizeValue, resolve_paths};
use crate::view::ViewNames;

/// Enough to bring the largest zones in over a slow link.
const DEFAULT_MAX_TRANSFER_TIME: Duration = Duration::from_secs(3600);
/// Enough for a checker that verifies some millions of signatures on one core.
const DEFAULT_VERIFY_TIMEOUT: Duration = Duration::from_secs(3600);

/// The lists are shared with the pattern, of which 100,000 zones may each have settings of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct ZoneSettings {
    /// The pattern that these settings inherit from or, in [`Config::patterns`](crate::Config), define.
    pub pattern: Option<String>,
    pub file: Option<FileTemplate>,
    pub include_base: Option<PathBuf>,
    pub include_dirs: Arc<[PathBuf]>,
    pub max_zone_size: Option<u64>,
    /// The `serial` key as written. [`ZoneSettings::serial_policy`] fills in the default.
    pub serial: Option<SerialPolicy>,
    /// As written. The default depends on the source and on the size of the zone.
    pub max_shrink: Option<MaxShrink>,
    pub notify: Arc<[Peer]>,
    pub primaries: Arc<[Peer]>,
    /// Everyone may ask if this is absent.
    pub allow_query: Option<AccessList>,
    pub allow_transfer: AccessList,
    pub transfer_tls_only: bool,
    /// Who may NOTIFY besides the primaries.
    pub allow_notify: AccessList,
    pub allow_update: Arc<[UpdateRule]>,
    /// Whether a secondary passes signed updates on to its primaries.
    pub forward_updates: bool,
    /// As written. [`ZoneSettings::allows_api`] fills in the default.
    pub allow_api: Option<bool>,
    /// Whether updates must leave alone the sets that the file defines.
    pub file_wins: bool,
    /// The views in which alone the zone exists. The first is in its [`wire::ZoneName`].
    pub only_in: Arc<[ViewName]>,
    /// For each view that changes the zone, the file whose sets replace the zone's.
    pub view_files: BTreeMap<ViewName, FileTemplate>,
    /// The zones whose addresses get PTR records here.
    pub reverse_from: Arc<[NameBuf]>,
    pub child_ds: ChildDs,
    pub dnssec: Option<Box<Dnssec>>,
    pub write_interval: Option<Duration>,
    /// Also true if there are `trust_anchors`.
    pub verify: bool,
    pub trust_anchors: Vec<TrustAnchor>,
    pub verify_command: Option<Arc<Command>>,
    pub verify_timeout: Duration,
    pub zonemd: ZonemdPolicy,
    /// In bytes. Zero keeps no history, and absent leaves the bound to the store.
    pub history_size: Option<u64>,
    pub catalog: Option<Box<Catalog>>,
    pub max_transfer_time: Duration,
    pub min_refresh: Option<Duration>,
    pub max_refresh: Option<Duration>,
    pub min_retry: Option<Duration>,
    pub max_retry: Option<Duration>,
    /// Whether the zone has series of its own in the metrics.
    pub metrics: bool,
}

impl ZoneSettings {
    pub fn is_secondary(&self) -> bool {
        !self.primaries.is_empty()
    }

    /// Unless the view has another zone of that name.
    pub fn is_shown_in(&self, view: &ViewName) -> bool {
        self.only_in.is_empty() || self.only_in.contains(view)
    }

    /// Whether some of the zone's sets follow other zones.
    pub fn has_derived_sets(&self) -> bool {
        !self.reverse_from.is_empty() || self.child_ds != ChildDs::Off
    }

    /// The servers that must show a key step before its wait starts.
    pub fn watched(&self) -> &[Peer] {
        self.dnssec.as_ref().map_or(&[], |table| table.watch.as_deref().unwrap_or(&self.notify))
    }

    /// Whether only some clients may query the zone. A catalog answers those who may transfer it.
    pub fn is_private(&self) -> bool {
        let is_catalog = self.catalog.as_ref().is_some_and(|it| it.role != CatalogRole::Member);
        self.allow_query.is_some() || is_catalog
    }

    /// Whether the API may change the records.
    pub fn allows_api(&self) -> bool {
        self.allow_api.unwrap_or_else(|| self.allow_update.iter().any(|rule| !rule.deny))
    }

    pub fn may_be_transferred(&self) -> bool {
        self.allow_transfer.rules().iter().any(|rule| !rule.deny)
    }

    /// Whether a changed file gets a higher serial than the served one, though no key asks for that.
    pub fn raises_serial(&self) -> bool {
        self.serial.is_none() && !self.is_secondary() && self.may_be_transferred()
    }

    /// Whether the zone's serials are its primary's, so that none of ours may be passed on.
    pub fn relays_serials(&self) -> bool {
        self.is_secondary() && self.serial_policy() == SerialPolicy::File
    }

    pub fn generates_zonemd(&self) -> bool {
        self.zonemd == ZonemdPolicy::Generate
    }

    pub fn requires_zonemd(&self) -> bool {
        self.zonemd == ZonemdPolicy::Require
    }

    pub fn serial_policy(&self) -> SerialPolicy {
        // With our ZONEMD, a secondary's version is not what its primary has under that serial.
        let is_changed_here = self.dnssec.is_some()
            || !self.allow_update.is_empty()
            || !self.view_files.is_empty()
            || self.has_derived_sets()
            || (self.allows_api() && !self.is_secondary())
            || (self.generates_zonemd() && self.is_secondary());
        self.serial.unwrap_or(if is_changed_here {
            SerialPolicy::Increment
        } else {
            SerialPolicy::File
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ZonemdPolicy {
    /// A ZONEMD of the source's is kept up to date, and none is needed.
    #[default]
    Off,
    Require,
    Generate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChildDs {
    #[default]
    Off,
    /// The DS sets of the children that we sign follow their keys.
    Local,
    /// Those of other children also follow their CDS and CDNSKEY records.
    Cds,
}

impl Default for ZoneSettings {
    fn default() -> Self {
        ZoneTable::default().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SerialPolicy {
    File,
    Increment,
    Unixtime,
    /// YYYYMMDDnn, by the date in UTC.
    Dateserial,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { role = "consumer" }"#)]
pub struct Catalog {
    pub role: CatalogRole,
    /// The pattern of each group.
    #[serde(default)]
    pub groups: BTreeMap<String, String>,
    /// The pattern of members that are in none of those groups.
    pub pattern: Option<String>,
    /// For a member: the catalog that lists it.
    pub zone: Option<NameBuf>,
    /// For a member: its group there.
    pub group: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CatalogRole {
    Consumer,
    Producer,
    Member,
}

macro_rules! zone_table {
    ($($key:ident: $type:ty,)*) => {
        #[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
        pub(crate) struct ZoneTable {
            pub(crate) name: Option<NameBuf>,
            pub(crate) path: Option<PathBuf>,
            pub(crate) origin: Option<OriginRule>,
            pub(crate) view: Option<ViewNames>,
            pub(crate) pattern: Option<String>,
            $(pub(crate) $key: Option<$type>,)*
        }

        impl ZoneTable {
            /// Takes from `pattern` each value that this table does not give.
            pub(crate) fn inherit(&mut self, pattern: &Self) {
                self.inherit_denials(pattern);
                $(self.$key = self.$key.take().or_else(|| pattern.$key.clone());)*
            }
        }
    };
}

zone_table! {
    file: FileTemplate,
    include_base: PathBuf,
    include_dirs: Arc<[PathBuf]>,
    max_zone_size: SizeValue,
    serial: SerialPolicy,
    max_shrink: MaxShrink,
    notify: NotifyList,
    primaries: Arc<[Peer]>,
    allow_query: AccessValue,
    allow_transfer: AccessValue,
    transfer_tls_only: bool,
    allow_notify: AccessValue,
    allow_update: UpdateValue,
    forward_updates: bool,
    allow_api: bool,
    file_wins: bool,
    views: BTreeMap<ViewName, FileTemplate>,
    reverse_from: Arc<[NameBuf]>,
    child_ds: ChildDs,
    dnssec: Box<DnssecTable>,
    write_interval: DurationValue,
    verify: bool,
    trust_anchors: Vec<AnchorValue>,
    verify_command: CommandOrNone,
    verify_timeout: DurationValue,
    zonemd: ZonemdPolicy,
    history_size: SizeValue,
    catalog: Box<Catalog>,
    max_transfer_time: DurationValue,
    min_refresh: DurationValue,
    max_refresh: DurationValue,
    min_retry: DurationValue,
    max_retry: DurationValue,
    metrics: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OriginRule {
    FileName,
    Soa,
}

impl ZoneTable {
    fn inherit_denials(&mut self, pattern: &Self) {
        for lists in [
            (&mut self.allow_query, &pattern.allow_query),
            (&mut self.allow_transfer, &pattern.allow_transfer),
            (&mut self.allow_notify, &pattern.allow_notify),
        ] {
            if let (Some(own), Some(pattern)) = lists {
                own.list = with_denials(own.list.rules(), pattern.list.rules());
            }
        }
        // An empty list turns updates off, and any entry would change the default of `serial`.
        let updates = self.allow_update.as_mut().filter(|rules| !rules.list.is_empty());
        if let Some((own, pattern)) = updates.zip(pattern.allow_update.as_ref()) {
            own.list = with_denials(&own.list, &pattern.list);
        }
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Arc<Path>) {
        let of_views = self.views.iter_mut().flat_map(BTreeMap::values_mut);
        self.file.iter_mut().chain(of_views).for_each(|file| file.resolve_paths(folder));
        resolve_paths(folder, self.path.iter_mut().chain(&mut self.include_base));
        resolve_paths(folder, self.include_dirs.iter_mut().flat_map(Arc::make_mut));
        self.dnssec.iter_mut().for_each(|dnssec| dnssec.resolve_paths(folder));
        let command = self.verify_command.iter_mut().flat_map(|it| &mut it.0);
        command.for_each(|command| command.resolve_paths(folder));
        let lists = self.notify.iter_mut().map(|list| &mut list.0).chain(&mut self.primaries);
        lists.flat_map(Arc::make_mut).for_each(|peer| peer.resolve_paths(folder));
    }

    pub(crate) fn has_anchors(&self) -> bool {
        self.trust_anchors.as_ref().is_some_and(|anchors| !anchors.is_empty())
    }

    pub(crate) fn key_names(&self) -> impl Iterator<Item = &NameBuf> {
        let peers = self.notify.iter().map(|list| &list.0).chain(&self.primaries);
        let lists = [&self.allow_query, &self.allow_transfer, &self.allow_notify];
        let rules = lists.into_iter().flatten().flat_map(AccessValue::key_names);
        (peers.flat_map(|list| &**list).flat_map(|peer| &peer.key))
            .chain(rules)
            .chain(self.update_rules().filter(|rule| !rule.is_sig0).flat_map(|rule| &rule.key))
    }

    /// The entries of `allow-update`, also those with an `acl`.
    pub(crate) fn update_rules(&self) -> impl Iterator<Item = &UpdateRule> {
        let lists = self.allow_update.iter();
        lists.flat_map(|it| it.list.iter().chain(it.references.iter().map(|(_, rule)| rule)))
    }

    pub(crate) fn view_names(&self) -> impl Iterator<Item = &ViewName> {
        self.view
            .iter()
            .flat_map(ViewNames::as_slice)
            .chain(self.views.iter().flat_map(BTreeMap::keys))
    }

    pub(crate) fn pattern_names(&self) -> impl Iterator<Item = &String> {
        let of_members = self.catalog.iter().flat_map(|c| c.groups.values().chain(&c.pattern));
        self.pattern.iter().chain(of_members)
    }
}

impl From<ZoneTable> for ZoneSettings {
    fn from(table: ZoneTable) -> Self {
        let duration = |time: Option<DurationValue>| time.map(|time| time.0);
        let verify = table.has_anchors() || table.verify == Some(true);
        Self {
            pattern: table.pattern,
            file: table.file,
            include_base: table.include_base,
            include_dirs: table.include_dirs.unwrap_or_default(),
            max_zone_size: table.max_zone_size.map(|size| size.0),
            serial: table.serial,
            max_shrink: table.max_shrink,
            notify: table.notify.unwrap_or_default().0,
            primaries: table.primaries.unwrap_or_default(),
            allow_query: table.allow_query.map(|it| it.list),
            allow_transfer: table.allow_transfer.map(|it| it.list).unwrap_or_default(),
            transfer_tls_only: table.transfer_tls_only.unwrap_or(false),
            allow_notify: table.allow_notify.map(|it| it.list).unwrap_or_default(),
            allow_update: table.allow_update.map(|it| it.list).unwrap_or_default(),
            file_wins: table.file_wins.unwrap_or(false),
            only_in: table.view.map(|it| it.as_slice().into()).unwrap_or_default(),
            view_files: table.views.unwrap_or_default(),
            reverse_from: table.reverse_from.unwrap_or_default(),
            child_ds: table.child_ds.unwrap_or_default(),
            forward_updates: table.forward_updates.unwrap_or(false),
            allow_api: table.allow_api,
            dnssec: table.dnssec.map(|table| Box::new((*table).into())),
            write_interval: duration(table.write_interval),
            verify,
            trust_anchors: table.trust_anchors.into_iter().flatten().map(|it| it.0).collect(),
            verify_command: table.verify_command.and_then(|it| it.0).map(Arc::new),
            verify_timeout: duration(table.verify_timeout).unwrap_or(DEFAULT_VERIFY_TIMEOUT),
            zonemd: table.zonemd.unwrap_or_default(),
            history_size: table.history_size.map(|size| size.0),
            catalog: table.catalog,
            max_transfer_time: duration(table.max_transfer_time)
                .unwrap_or(DEFAULT_MAX_TRANSFER_TIME),
            min_refresh: duration(table.min_refresh),
            max_refresh: duration(table.max_refresh),
            min_retry: duration(table.min_retry),
            max_retry: duration(table.max_retry),
            metrics: table.metrics.unwrap_or(false),
        }
    }
}
