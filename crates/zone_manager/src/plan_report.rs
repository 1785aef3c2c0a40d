//! What a config and its files would change, as `ctl plan` shows it.

use std::path::PathBuf;

use diagnostic::Diagnostic;
use serde::{Deserialize, Serialize};
use wire::{NameBuf, Rtype, ViewName, ZoneName};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChangePlan {
    /// A digest of the config's text and of the changes, so that the same plan has the same id.
    pub id: String,
    pub config: Option<PathBuf>,
    /// Whether its text is not that of the running config.
    pub config_changed: bool,
    #[serde(skip)]
    pub(crate) config_digest: u64,
    /// A line for each view that comes, goes, or gets other clients.
    pub views: Vec<String>,
    /// The same for each TSIG key.
    pub keys: Vec<String>,
    pub zones: Vec<ZonePlan>,
    pub breaks: Vec<Break>,
    /// How many more there are.
    pub more_breaks: usize,
    /// What concerns no one zone.
    pub diagnostics: Vec<Diagnostic>,
    /// The failures and holds that are new, and so keep the plan from being applied.
    pub errors: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ZonePlan {
    pub zone: ZoneName,
    /// Present for what changes in that view alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<ViewName>,
    pub action: ZoneAction,
    /// The keys of its config that change.
    pub settings: Vec<String>,
    /// Without signatures, proofs and the serial. A zone that comes or goes lists none.
    pub sets: Vec<SetDifference>,
    /// How many records come or go besides.
    pub more_records: u64,
    pub diagnostics: Vec<Diagnostic>,
    /// Of all the records that come and go.
    #[serde(skip)]
    pub(crate) digest: u128,
    /// Of how its files were read.
    #[serde(skip)]
    pub(crate) stamps: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ZoneAction {
    Added,
    Removed,
    Changed,
    /// Its records stay, and it has other settings or warnings.
    Kept,
    Held,
    Failed,
}

/// The records are lines of zone text.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SetDifference {
    pub name: NameBuf,
    #[serde(rename = "type")]
    pub rtype: Rtype,
    pub before: Vec<String>,
    pub after: Vec<String>,
}

/// A name that would stop resolving or validating.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Break {
    pub name: NameBuf,
    /// Absent if the clients that match no view are among those who would see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub view: Option<ViewName>,
    /// It completes "the name …".
    pub problem: String,
}

impl ChangePlan {
    /// What `--strict` refuses.
    pub fn warnings(&self) -> usize {
        let diagnostics =
            self.zones.iter().flat_map(|zone| &zone.diagnostics).chain(&self.diagnostics);
        let warnings = diagnostics.filter(|it| it.severity == zone::Severity::Warning);
        self.breaks.len() + self.more_breaks + warnings.count()
    }
}

impl ZonePlan {
    pub(crate) fn new(zone: &ZoneName, action: ZoneAction) -> Self {
        let (settings, sets, diagnostics, stamps) = Default::default();
        Self {
            zone: zone.clone(),
            view: None,
            action,
            settings,
            sets,
            more_records: 0,
            diagnostics,
            digest: 0,
            stamps,
        }
    }

    /// Whether an `apply` does anything to the zone.
    pub(crate) fn has_effect(&self) -> bool {
        matches!(self.action, ZoneAction::Added | ZoneAction::Removed | ZoneAction::Changed)
            || !self.settings.is_empty()
    }
}
