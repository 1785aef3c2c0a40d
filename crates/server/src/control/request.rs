//! What can be asked of the daemon. One definition gives the command line, its help and the JSON.

use std::path::PathBuf;

use dnssec::Role;
use serde::{Deserialize, Serialize};
use wire::ZoneName;

use crate::local_query::live::LiveQuery;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    pub verb: Verb,
    #[serde(default)]
    pub no_wait: bool,
}

#[derive(Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
#[command(mut_subcommands = with_either_separator)]
pub enum Verb {
    /// Show how the daemon is doing
    Status {
        /// Exit with 1 if anything needs attention
        #[arg(long)]
        #[serde(default)]
        check: bool,
    },
    /// Show the state of one zone, or of all
    Zonestatus {
        zone: Option<ZoneName>,
        /// Show the removed zones that are still kept
        #[arg(long)]
        #[serde(default)]
        removed: bool,
    },
    /// Give up the loads, transfers, signings and merges that zonestatus shows progress for
    Cancel {
        /// The default is every zone
        zone: Option<ZoneName>,
    },
    /// Show the counters, without resetting them
    Stats,
    /// Stop the daemon, and wait until it has gone
    Stop,
    /// Hand over to the binary that is now on disk, without losing a query
    Upgrade,
    /// Change how much is logged
    Verbosity {
        /// error, warn, info, debug or trace
        level: String,
    },
    /// Load the zone files and images that have changed
    Reload {
        /// The default is all zones, and a look through each source for new ones
        #[arg(value_name = "ZONE")]
        #[serde(default)]
        zones: Vec<ZoneName>,
        /// Read unchanged files too, and serve each RRset that a file defines as it stands there
        #[arg(long)]
        #[serde(default)]
        force: bool,
    },
    /// Read the configuration again, and apply it
    Reconfig {
        /// Also load the zone files that have changed, even if the configuration has an error
        #[arg(long)]
        #[serde(default)]
        reload: bool,
    },
    /// Show what a config and its files would change, and change nothing
    Plan {
        /// The default is the daemon's own
        #[arg(value_name = "CONFIG")]
        #[serde(default, rename = "config")]
        file: Option<PathBuf>,
        /// Exit with 1 on warnings too, and if any name would stop resolving or validating
        #[arg(long)]
        #[serde(default)]
        strict: bool,
    },
    /// Make all the changes of a plan, or none
    Apply {
        /// As `plan` has printed it
        id: String,
    },
    /// Write transferred and updated zones to their files
    Write {
        /// The default is every zone whose file is out of date
        #[arg(value_name = "ZONE")]
        #[serde(default)]
        zones: Vec<ZoneName>,
    },
    /// Let what is held go on: a version, a removal of many zones, a signer that is behind, or a new time
    Approve {
        /// The default is every held zone
        zone: Option<ZoneName>,
    },
    /// Add a zone with the settings of a pattern
    Addzone { zone: ZoneName, pattern: String },
    /// Add zones from standard input, a `ZONE PATTERN` on each line
    Addzones {
        #[arg(skip)]
        zones: Vec<Addition>,
    },
    /// Remove a zone that addzone added. Its file and keys stay
    Delzone { zone: ZoneName },
    /// Remove zones named on standard input, one on each line
    Delzones {
        #[arg(skip)]
        zones: Vec<ZoneName>,
    },
    /// Give an added zone another pattern, without a gap in its service
    Changezone { zone: ZoneName, pattern: String },
    /// Serve a zone again that delzone or a catalog removed
    Restore { zone: ZoneName },
    /// Drop the content and history of a removed zone
    Purge { zone: ZoneName },
    /// Send NOTIFY to the secondaries
    Notify {
        /// The default is every zone that lists any
        #[arg(value_name = "ZONE")]
        #[serde(default)]
        zones: Vec<ZoneName>,
    },
    /// Ask the primaries now, and fetch what is newer
    Transfer {
        /// The default is every secondary zone
        #[arg(value_name = "ZONE")]
        #[serde(default)]
        zones: Vec<ZoneName>,
    },
    /// Fetch whole zones from their primaries, whatever the serial
    #[command(name = "force_transfer")]
    ForceTransfer {
        #[arg(value_name = "ZONE", required_unless_present = "all")]
        #[serde(default)]
        zones: Vec<ZoneName>,
        /// Every secondary zone
        #[arg(long, conflicts_with = "zones")]
        #[serde(default)]
        all: bool,
    },
    /// List the versions of a zone that are kept
    History { zone: ZoneName },
    /// Serve an earlier version's content under a new serial, until the source changes
    Rollback {
        zone: ZoneName,
        /// The default is the version before this one
        serial: Option<u32>,
        /// Drop the updates that came between the changes to the file
        #[arg(long)]
        #[serde(default)]
        force: bool,
    },
    /// Undo the one step that made a serial, and keep the later ones
    Revert {
        zone: ZoneName,
        serial: u32,
        /// Leave the RRsets that a later step has replaced, and undo the rest
        #[arg(long)]
        #[serde(default)]
        force: bool,
    },
    /// Serve a zone under another serial
    SetSerial { zone: ZoneName, serial: u32 },
    /// Make all of a zone's signatures anew, or sign it again after unsign
    Resign {
        zone: ZoneName,
        /// Go on without keys that the zone has lost, and follow the keys' times whatever caches hold
        #[arg(long)]
        #[serde(default)]
        force: bool,
    },
    /// Start to replace a key of a zone that has a policy
    Rollover {
        zone: ZoneName,
        /// zsk, ksk or csk
        role: Role,
        /// The key is lost or compromised: skip propagation-delay, and wait for no server that lags
        #[arg(long)]
        #[serde(default)]
        emergency: bool,
    },
    /// Confirm that all of the parent's servers have the DS of a key
    DsSeen {
        zone: ZoneName,
        tag: u16,
        /// Confirm that none of them has it
        #[arg(long)]
        #[serde(default)]
        gone: bool,
    },
    /// Print the DS records that the parent should hold
    Ds {
        /// The default is every zone that is signed here
        zone: Option<ZoneName>,
    },
    /// What `zonecast key plan` asks for. `until` is in seconds since 1970.
    #[command(skip)]
    KeyPlan { zone: ZoneName, until: i64 },
    /// Serve a zone unsigned: under a policy, once its DS is gone. The key files stay
    Unsign {
        zone: ZoneName,
        /// Do it at once, since the parent has no DS for the zone
        #[arg(long)]
        #[serde(default)]
        force: bool,
    },
    /// Show what a client would be answered
    Query(LiveQuery),
    /// Show the sets in which updates have made a zone differ from its file
    Drift {
        /// The default is every zone
        zone: Option<ZoneName>,
    },
    /// Print a zone as it is served
    Dump {
        zone: ZoneName,
        /// As the clients of this view see it
        #[arg(long, value_name = "NAME")]
        #[serde(default)]
        view: Option<String>,
    },
    /// Print a digest of each zone's records, and one of them all
    Digest { zone: Option<ZoneName> },
    /// Copy the state and every key file into a new folder, from which `serve --state-dir` can start
    Backup { dir: PathBuf },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addition {
    pub zone: ZoneName,
    pub pattern: String,
}

impl Request {
    /// Reads one line of JSON. In its verb, `-` and `_` are alike.
    pub(super) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct VerbName {
            verb: String,
        }
        let VerbName { verb } = serde_json::from_slice(line)?;
        if !verb.contains('-') {
            // A `Map` of a large `addzones` would take several times its memory.
            return serde_json::from_slice(line);
        }
        let mut request: serde_json::Map<_, _> = serde_json::from_slice(line)?;
        request.insert("verb".into(), verb.replace('-', "_").into());
        serde_json::from_value(request.into())
    }
}

/// On the command line too, `-` and `_` are alike in a verb.
fn with_either_separator(verb: clap::Command) -> clap::Command {
    let name = verb.get_name();
    let other = if name.contains('-') { name.replace('-', "_") } else { name.replace('_', "-") };
    if other == name { verb } else { verb.alias(&*other.leak()) }
}

impl Verb {
    /// The zones that it names and that must exist.
    pub(super) fn zones_mut(&mut self) -> Vec<&mut ZoneName> {
        use Verb::*;
        match self {
            Zonestatus { zone, removed: false }
            | Cancel { zone }
            | Approve { zone }
            | Ds { zone }
            | Drift { zone }
            | Digest { zone } => zone.iter_mut().collect(),
            Reload { zones, .. }
            | Write { zones }
            | Notify { zones }
            | Transfer { zones }
            | ForceTransfer { zones, .. } => zones.iter_mut().collect(),
            History { zone }
            | Rollback { zone, .. }
            | Revert { zone, .. }
            | SetSerial { zone, .. }
            | Resign { zone, .. }
            | Rollover { zone, .. }
            | DsSeen { zone, .. }
            | KeyPlan { zone, .. }
            | Unsign { zone, .. }
            | Dump { zone, .. } => vec![zone],
            _ => Vec::new(),
        }
    }

    /// Whether the verb changes nothing, so that its work is of use only to a client that waits.
    pub(super) fn is_read_only(&self) -> bool {
        matches!(
            self,
            Self::Status { .. }
                | Self::Zonestatus { .. }
                | Self::Stats
                | Self::Plan { .. }
                | Self::History { .. }
                | Self::Ds { .. }
                | Self::KeyPlan { .. }
                | Self::Query(_)
                | Self::Drift { .. }
                | Self::Dump { .. }
                | Self::Digest { .. }
        )
    }
}
