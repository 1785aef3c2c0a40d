//! What each verb does, and its reply.

use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;
use snapshot::ZoneVersion;
use wire::{NameBuf, Serial};

use super::{Addition, Verb};
use crate::daemon::{Handle, Upgraded};
use crate::zones::{CommitError, Figures, Report};

pub(super) enum Reply {
    Line(Vec<u8>),
    Dump(ZoneVersion),
    /// The last line of this process.
    Stop(Vec<u8>),
}

#[derive(Serialize)]
struct Status {
    version: &'static str,
    pid: u32,
    uptime_seconds: u64,
    state_dir: String,
    #[serde(flatten)]
    figures: Figures,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Reconfigured {
    needs_restart: Vec<String>,
    #[serde(flatten)]
    report: Report,
}

#[derive(Serialize)]
struct Zones<T> {
    zones: Vec<T>,
}

#[derive(Serialize)]
struct WithRefresh<T> {
    #[serde(flatten)]
    zone: T,
    #[serde(flatten)]
    refresh: Option<crate::transfers::Status>,
}

pub(super) async fn run(verb: Verb, daemon: &Arc<Handle>) -> anyhow::Result<Reply> {
    let zones = &daemon.zones;
    let pair = |Addition { zone, pattern }| (zone, pattern);
    Ok(match verb {
        Verb::Status { check } => status(daemon, check).await,
        Verb::Zonestatus { zone } => zone_status(daemon, zone).await?,
        Verb::Stats => {
            let daemon = daemon.clone();
            zones.run(move |_| Reply::of(true, daemon.stats())).await
        }
        Verb::Stop => Reply::Stop(success()),
        Verb::Upgrade => {
            let Upgraded { pid, needs_restart } = daemon.upgrade().await?;
            Reply::Stop(line(&json!({ "ok": true, "pid": pid, "needs_restart": needs_restart })))
        }
        Verb::Verbosity { level } => {
            daemon.set_verbosity(&level)?;
            Reply::Line(success())
        }
        Verb::Reload { zones: names, force } => zones.reload(names, force).await.into(),
        Verb::Reconfig => {
            let (needs_restart, report) = daemon.reconfig().await?;
            Reply::of(report.is_ok(), Reconfigured { needs_restart, report })
        }
        Verb::Write { zones: names } => zones.run(|all| all.write(names)).await.into(),
        Verb::Approve { zone } => zones.run(|all| all.approve(zone)).await.into(),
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
        Verb::Notify { zones } => daemon.transfers.notify(zones).await.into(),
        Verb::Transfer { zones } => daemon.transfers.transfer(zones, false).await.into(),
        Verb::ForceTransfer { zones, all } => {
            anyhow::ensure!(all == zones.is_empty(), "give either `zones` or `all`");
            daemon.transfers.transfer(zones, true).await.into()
        }
        Verb::History { zone } => {
            let history = zones.run(move |all| {
                let versions = all.history(&zone).context(zone.clone())?;
                anyhow::Ok(json!({ "zone": zone, "versions": versions }))
            });
            Reply::of(true, history.await?)
        }
        Verb::Rollback { zone, serial } => {
            zones.run(move |all| all.rollback(&zone, serial.map(Serial))).await.into()
        }
        Verb::SetSerial { zone, serial } => {
            zones.run(move |all| all.set_serial(&zone, Serial(serial))).await.into()
        }
        Verb::Resign { zone, force } => zones.run(move |all| all.resign(&zone, force)).await.into(),
        Verb::Unsign { zone, force } => zones.run(move |all| all.unsign(&zone, force)).await.into(),
        Verb::Dump { zone } => {
            Reply::Dump(zones.run(move |all| all.content(&zone).context(zone)).await?)
        }
        Verb::Digest { zone } => {
            zones
                .run(|all| about(zone.clone(), all.digests(zone)).map(|sums| Reply::of(true, sums)))
                .await?
        }
        Verb::Backup { dir } => {
            anyhow::ensure!(dir.is_absolute(), "the folder's path must be absolute");
            zones.run(move |all| all.backup(&dir)).await?;
            Reply::Line(success())
        }
    })
}

async fn status(daemon: &Handle, check: bool) -> Reply {
    let uptime_seconds = daemon.started.elapsed().as_secs();
    let status = daemon.zones.run(move |all| {
        let figures = all.figures();
        Status {
            version: env!("CARGO_PKG_VERSION"),
            pid: std::process::id(),
            uptime_seconds,
            state_dir: all.state_dir().display().to_string(),
            problems: all.problems(&figures),
            figures,
        }
    });
    let status = status.await;
    Reply::of(!check || status.problems.is_empty(), status)
}

async fn zone_status(daemon: &Arc<Handle>, zone: Option<NameBuf>) -> anyhow::Result<Reply> {
    let transfers = daemon.transfers.clone();
    let reply = daemon.zones.run(move |all| {
        let zones = (about(zone.clone(), all.statuses(zone))?.into_iter())
            .map(|zone| WithRefresh { refresh: transfers.status(&zone.zone), zone })
            .collect();
        Ok(Reply::of(true, Zones { zones }))
    });
    reply.await
}

/// Puts the zone's name, if one was given, before an error.
fn about<T>(zone: Option<NameBuf>, result: Result<T, CommitError>) -> anyhow::Result<T> {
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
