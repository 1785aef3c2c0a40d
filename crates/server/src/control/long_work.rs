//! The verbs that show and cancel long work. They alone are answered during the first load.

use std::time::Duration;

use serde_json::json;
use wire::ZoneName;
use zone_manager::{Builds, ZoneState};

use super::{Verb, verbs};

/// A start that takes no longer than this is waited for, so that the reply is the whole status.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn cancel(zone: Option<&ZoneName>, builds: &Builds) -> Vec<u8> {
    let cancelled = builds.interrupt(zone);
    match zone.filter(|_| cancelled.is_empty()) {
        Some(zone) => verbs::failure(&format!("{zone}: no long work is under way on such a zone")),
        None => verbs::line(&json!({ "ok": true, "cancelled": cancelled })),
    }
}

/// Never returns for a request that needs the zones.
pub(super) async fn reply_while_loading(verb: Option<&Verb>, builds: &Builds) -> Vec<u8> {
    loop {
        tokio::time::sleep(PATIENCE).await;
        match verb {
            Some(Verb::Cancel { zone }) => return cancel(zone.as_ref(), builds),
            Some(Verb::Zonestatus { zone, removed: false }) => {
                if let Some(reply) = loading_status(zone.as_ref(), builds) {
                    return reply;
                }
            }
            _ => std::future::pending().await,
        }
    }
}

fn loading_status(wanted: Option<&ZoneName>, builds: &Builds) -> Option<Vec<u8>> {
    let named = builds.all().into_iter().filter_map(|(zone, progress)| Some((zone?, progress)));
    let status = |(zone, progress)| {
        let (state, problem) = (ZoneState::Unavailable, "the daemon is still starting");
        json!({ "zone": zone, "state": state, "problem": problem, "progress": progress })
    };
    let zones = named.filter(|(zone, _)| wanted.is_none_or(|it| it == zone)).map(status);
    let (zones, of_files) = (Vec::from_iter(zones), builds.progress_of(None));
    (!zones.is_empty() || (wanted.is_none() && of_files.is_some()))
        .then(|| verbs::line(&json!({ "ok": true, "progress": of_files, "zones": zones })))
}
