//! The entries of the key log.

use std::fmt;

use dnssec::{KeyId, Role, Time, Timing};
use serde::{Deserialize, Serialize};

/// Stored by the order of its variants, and logged by their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Generate,
    Adopt,
    Publish,
    SignData,
    StopSigningData,
    StopSigningKeys,
    Remove,
    RequestDs,
    RequestDsRemoval,
    Unsign,
    // The rest change no key's duties.
    Propagated,
    LeftCaches,
    DsSeen,
    DsGone,
    DsCommand,
    Rollover,
    GoInsecure,
    StaySecure,
    Denial,
    Force,
    Bundle,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Counts the zone's steps.
    pub number: u32,
    pub time: Time,
    pub action: Action,
    pub key: Option<(KeyId, Role)>,
    pub evidence: String,
}

impl Action {
    /// Whether resolvers or the parent can tell.
    pub fn is_visible(self) -> bool {
        use Action::*;
        matches!(
            self,
            Publish
                | SignData
                | StopSigningData
                | StopSigningKeys
                | Remove
                | RequestDs
                | RequestDsRemoval
                | Unsign
        )
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Serde writes the name of a variant to a formatter as it is.
        self.serialize(f)
    }
}

impl Step {
    /// Enters the step in the times of its key's files, so that another signer can go on from them.
    pub fn apply_to(&self, timing: &mut Timing) {
        let Some((_, role)) = self.key else { return };
        let now = self.time;
        let has_come = |time: &mut Option<Time>| *time = Some(time.unwrap_or(now).min(now));
        match self.action {
            Action::Adopt => {
                // From here on the policy says when the key ends.
                for time in [&mut timing.inactive, &mut timing.delete, &mut timing.sync_delete] {
                    time.take_if(|time| *time > now);
                }
            }
            Action::Publish if role == Role::Zsk => has_come(&mut timing.publish),
            Action::Publish => {
                [&mut timing.publish, &mut timing.activate].into_iter().for_each(has_come)
            }
            Action::SignData => has_come(&mut timing.activate),
            Action::StopSigningData if role == Role::Zsk => has_come(&mut timing.inactive),
            Action::StopSigningKeys if role == Role::Ksk => has_come(&mut timing.inactive),
            Action::RequestDs => has_come(&mut timing.sync_publish),
            Action::RequestDsRemoval => has_come(&mut timing.sync_delete),
            Action::Remove => {
                [&mut timing.inactive, &mut timing.delete].into_iter().for_each(has_come)
            }
            _ => {}
        }
    }
}
