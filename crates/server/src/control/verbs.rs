//! What each verb does, and its reply.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use dnssec::Time;
use serde::Serialize;
use serde_json::json;
use snapshot::ZoneVersion;
use wire::{Serial, ViewName, ZoneName};
use zone_manager::{BuildProgress, Report, ZoneError, ZoneManager, ZoneStatus};

use super::{Addition, Verb, long_work};
use crate::admin::{AdminService, Upgraded};

pub(super) enum Reply {
    Line(Vec<u8>),
    Dump(ZoneVersion),
    /// The last line of this process.
    Stop(Vec<u8>),
}

#[derive(Serialize)]
struct Zones<T> {
    zones: Vec<T>,
}

#[derive(Serialize)]
struct Statuses {
    /// Of the reading of many files, or of one whose zone is not known yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<BuildProgress>,
    zones: Vec<ZoneStatus>,
}

pub(super) async fn run(mut verb: Verb, daemon: &Arc<AdminService>) -> anyhow::Result<Reply> {
    let zones = &daemon.zones;
    verb.zones_mut().into_iter().try_for_each(|zone| complete_name(zone, zones))?;
    let pair = |Addition { zone, pattern }| (zone, pattern);
    Ok(match verb {
        Verb::Status { check } => {
            let status = daemon.status().await;
            Reply::of(!check || status.problems.is_empty(), status)
        }
        Verb::Zonestatus { zone, removed: true } => {
            daemon
                .read_zones(move |all| {
                    Reply::of(true, Zones { zones: all.removed_zones(zone.as_ref()) })
                })
                .await
        }
        Verb::Zonestatus { zone, removed: false } => {
            let progress = zone.is_none().then(|| zones.builds().progress_of(None)).flatten();
            let reply = daemon.read_zones(move |all| {
                let zones = all.zone_statuses(zone.as_ref());
                with_zone_name(zone, zones)
                    .map(|zones| Reply::of(true, Statuses { progress, zones }))
            });
            reply.await?
        }
        Verb::Cancel { zone } => Reply::Line(long_work::cancel(zone.as_ref(), zones.builds())),
        Verb::Stats => Reply::of(true, &*daemon.stats().await),
        Verb::Stop => Reply::Stop(success()),
        Verb::Upgrade => {
            let Upgraded { pid, needs_restart } = daemon.upgrade().await?;
            Reply::Stop(line(&json!({ "ok": true, "pid": pid, "needs_restart": needs_restart })))
        }
        Verb::Verbosity { level } => {
            daemon.set_verbosity(level.parse()?);
            Reply::Line(success())
        }
        Verb::Reload { zones: names, force } => daemon.reload(names, force).await.into(),
        Verb::Reconfig { reload } => {
            let result =
                if reload { daemon.reconfig_and_reload().await } else { daemon.reconfig().await }?;
            Reply::of(result.report.is_ok(), result)
        }
        Verb::Plan { file, strict } => {
            let planned = daemon.plan(file).await?;
            Reply::of(planned.plan.errors == 0 && !(strict && planned.plan.warnings() > 0), planned)
        }
        Verb::Apply { id } => Reply::of(true, daemon.apply(id).await?),
        Verb::Write { zones: names } => zones.run(move |all| all.write(&names)).await.into(),
        Verb::Approve { zone } => zones.run(move |all| all.approve(zone.as_ref())).await.into(),
        Verb::Addzone { zone, pattern } => {
            zones.run(|all| all.add_zones(vec![(zone, pattern)])).await.into()
        }
        Verb::Addzones { zones: list } => {
            zones
                .run_and_trim(move |all| all.add_zones(list.into_iter().map(pair).collect()).into())
                .await
        }
        Verb::Delzone { zone } => zones.run(|all| all.delete_zones(vec![zone])).await.into(),
        Verb::Delzones { zones: names } => {
            zones.run_and_trim(|all| all.delete_zones(names).into()).await
        }
        Verb::Changezone { zone, pattern } => {
            zones.run(|all| all.change_zone(zone, pattern)).await.into()
        }
        Verb::Restore { zone } => zones.run(move |all| all.restore(&zone)).await.into(),
        Verb::Purge { zone } => zones.run(move |all| all.purge(&zone)).await.into(),
        Verb::Notify { zones } => daemon.zones.notify(zones).await.into(),
        Verb::Transfer { zones } => daemon.zones.transfer(zones, false).await.into(),
        Verb::ForceTransfer { zones, all } => {
            anyhow::ensure!(all == zones.is_empty(), "give either `zones` or `all`");
            daemon.zones.transfer(zones, true).await.into()
        }
        Verb::History { zone } => {
            let history = daemon.read_zones(move |all| {
                let versions = all.history(&zone).context(zone.clone())?;
                anyhow::Ok(json!({ "zone": zone, "versions": versions }))
            });
            Reply::of(true, history.await?)
        }
        Verb::Rollback { zone, serial, force } => {
            zones.run(move |all| all.rollback(&zone, serial.map(Serial), force)).await.into()
        }
        Verb::Revert { zone, serial, force } => {
            zones.run(move |all| all.revert(&zone, Serial(serial), force)).await.into()
        }
        Verb::SetSerial { zone, serial } => {
            zones.run(move |all| all.set_serial(&zone, Serial(serial))).await.into()
        }
        Verb::Resign { zone, force } => zones.run(move |all| all.resign(&zone, force)).await.into(),
        Verb::Unsign { zone, force } => zones.run(move |all| all.unsign(&zone, force)).await.into(),
        Verb::Rollover { zone, role, emergency } => {
            zones.run(move |all| all.rollover(&zone, role, emergency)).await.into()
        }
        Verb::DsSeen { zone, tag, gone } => {
            zones.run(move |all| all.report_ds(&zone, tag, gone)).await.into()
        }
        Verb::Ds { zone } => {
            let reply = daemon.read_zones(|all| {
                let zones = all.ds_records(zone.as_ref());
                with_zone_name(zone, zones).map(|zones| Reply::of(true, Zones { zones }))
            });
            reply.await?
        }
        Verb::KeyPlan { zone, until } => {
            let plan = daemon.read_zones(move |all| all.key_plan(&zone, Time(until)).context(zone));
            Reply::of(true, plan.await?)
        }
        Verb::Query(query) => {
            let settings = daemon.listeners.service().settings.clone();
            Reply::of(true, daemon.read_zones(|all| query.run(all, settings)).await?)
        }
        Verb::Drift { zone } => {
            let reply = daemon.read_zones(|all| {
                let zones = all.drift(zone.as_ref());
                with_zone_name(zone, zones).map(|zones| Reply::of(true, Zones { zones }))
            });
            reply.await?
        }
        Verb::Dump { zone, view } => {
            let view = view.map(Arc::new).or(zone.view().cloned());
            Reply::Dump(daemon.read_zones(move |all| dump(all, zone, view)).await?)
        }
        Verb::Digest { zone } => {
            daemon
                .read_zones(move |all| {
                    with_zone_name(zone.clone(), all.digests(zone.as_ref()))
                        .map(|sums| Reply::of(true, sums))
                })
                .await?
        }
        Verb::Backup { dir } => {
            anyhow::ensure!(dir.is_absolute(), "the folder's path must be absolute");
            zones.run(move |all| backup(all, &dir)).await?
        }
    })
}

/// A zone that exists in views alone needs no `@VIEW`, unless several have its name.
fn complete_name(zone: &mut ZoneName, zones: &ZoneManager) -> anyhow::Result<()> {
    if zones.settings(zone).is_none() {
        let named = zones.zones_named(zone);
        let is_meant = |it: &&ZoneName| {
            zone.view()
                .is_none_or(|view| zones.settings(it).is_some_and(|it| it.only_in.contains(view)))
        };
        match Vec::from_iter(named.iter().filter(is_meant))[..] {
            [] => {}
            [only] => *zone = only.clone(),
            [first, ..] => {
                anyhow::bail!("several views have a zone {zone}; name one, as in {first}")
            }
        }
    }
    Ok(())
}

fn dump(
    zones: &ZoneManager,
    zone: ZoneName,
    view: Option<ViewName>,
) -> anyhow::Result<ZoneVersion> {
    let snapshot = zones.snapshot().load();
    let zone = match &view {
        Some(name) => {
            let view = snapshot.view(name).with_context(|| format!("there is no view {name:?}"))?;
            view.zones
                .get(&zone)
                .with_context(|| format!("the view {name} has no zone {}", zone.name()))?
                .name()
        }
        None => zone,
    };
    zones.content_in(&zone, view.as_ref()).context(zone)
}

fn backup(zones: &ZoneManager, folder: &Path) -> anyhow::Result<Reply> {
    let gaps = zones.backup(folder)?;
    let written = folder.metadata().context("the backup is gone")?;
    let mut body = json!(gaps);
    // By this, `ctl` tells whether the path leads it to the same folder.
    body["folder_id"] = json!([written.dev(), written.ino()]);
    if let [first, others @ ..] = &*gaps.missing_keys {
        let more =
            if others.is_empty() { "".into() } else { format!(", and {} more", others.len()) };
        body["error"] = json!(format!(
            "the backup lacks {first}{more}; restore each key's `.private` file, let the daemon \
             read it, and back up again"
        ));
    }
    Ok(Reply::of(gaps.missing_keys.is_empty(), body))
}

/// Puts the zone's name, if one was given, before an error.
fn with_zone_name<T>(zone: Option<ZoneName>, result: Result<T, ZoneError>) -> anyhow::Result<T> {
    match zone {
        Some(zone) => result.context(zone),
        None => Ok(result?),
    }
}

impl Reply {
    /// `body` must serialize as an object.
    pub(super) fn of(ok: bool, body: impl Serialize) -> Self {
        #[derive(Serialize)]
        struct Envelope<T> {
            ok: bool,
            #[serde(flatten)]
            body: T,
        }
        Self::Line(line(&Envelope { ok, body }))
    }
}

impl From<Report> for Reply {
    fn from(report: Report) -> Self {
        Self::of(report.is_ok(), report)
    }
}

pub(super) fn success() -> Vec<u8> {
    line(&json!({ "ok": true }))
}

pub(super) fn failure(error: &str) -> Vec<u8> {
    line(&json!({ "ok": false, "error": error }))
}

pub(super) fn line(object: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(object).expect("a reply is an object with text for keys");
    line.push(b'\n');
    line
}
