//! The commands that a zone needs besides its config.

use std::path::Path;

use serde::Serialize;
use wire::Name;

use crate::tsig_keys::plain_name;

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub zones: Vec<String>,
    pub when: When,
    /// For `sh`, in the folder where the result is saved as `zonecast.toml`. It may be repeated.
    pub command: String,
}

/// Seen from the stop of the old server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    BeforeStop,
    AfterStop,
}

impl When {
    /// Starts the step's comment in the config, where a script can find it.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::BeforeStop => "before-stop",
            Self::AfterStop => "after-stop",
        }
    }

    pub(crate) fn is_label(word: &str) -> bool {
        [Self::BeforeStop, Self::AfterStop].iter().any(|when| when.label() == word)
    }

    pub(crate) fn phrase(self) -> &'static str {
        match self {
            Self::BeforeStop => "just before you stop the old server",
            Self::AfterStop => "once the old server has stopped",
        }
    }
}

impl Step {
    pub(crate) const FOR_KEYS: &str =
        "or it is not served: its keys are imported, and none is made";

    pub(crate) fn new(zone: &Name, when: When, command: String) -> Self {
        Self { zones: vec![plain_name(zone)], when, command }
    }
}

/// A first `-` is escaped, or the name would pass for a flag.
pub(crate) fn zone_word(zone: &Name) -> String {
    let name = plain_name(zone);
    shell_word(&name.strip_prefix('-').map_or_else(|| name.clone(), |rest| format!("\\045{rest}")))
}

pub(crate) fn path_word(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

pub(crate) fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
