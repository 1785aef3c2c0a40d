//! Checks that a backup is where the operator will look for it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

/// Turns the reply into a failure if `folder` is not the folder that the daemon wrote. A daemon
/// under systemd's `PrivateTmp`, or in a container, has other files at the same path.
pub(super) fn check_visible(folder: &Path, reply: &mut Value) {
    if reply["ok"] != true || reply["queued"] == true {
        return;
    }
    let is_visible = match folder.metadata() {
        // A daemon of an older release gives no id.
        Ok(seen) => reply.get("folder_id").is_none_or(|id| *id == json!([seen.dev(), seen.ino()])),
        // This user may control the daemon, and still not enter its folders.
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    };
    if !is_visible {
        reply["ok"] = false.into();
        reply["error"] = Value::from(format!(
            "the backup is not at {}: the daemon has a file system of its own there, as under \
             systemd's PrivateTmp; back up into a folder that both can see, such as one in \
             /var/backups/zonecast",
            folder.display()
        ));
    }
}
