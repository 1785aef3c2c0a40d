//! Key policies: very many zones under one, and the ZSK rollover of a large zone.

use std::thread::sleep;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testkit::Setup;

use super::signing::knot_signs;
use crate::harness::Harness;
use crate::server::Subject::{self, Knot, Zonecast};
use crate::server::{Server, zonecast_config};
use crate::usage;
use crate::workload::{HOSTING, SE, TLD, Workload};

/// So many zones, evenly spread, are checked for a signature.
const CHECKED_ZONES: usize = 200;

/// Each zone gets a P-256 CSK of its own, and an NSEC chain.
pub(super) fn many_zones(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    usage::fill_page_cache(&workload.source())?;
    for _ in 0..harness.options.starts {
        for subject in harness.subjects().filter(|it| matches!(it, Zonecast | Knot)) {
            harness.attempt(subject, || sign_all(harness, subject, &workload));
        }
    }
    Ok(())
}

fn sign_all(harness: &Harness, subject: Subject, workload: &Workload) -> Result<()> {
    let (mut setup, apexes) = (subject.primary(harness, workload), workload.apexes());
    if subject == Knot {
        knot_signs(&mut setup, "nsec", 1);
        // By default it would write each signed zone over the workload's file.
        setup.zone_lines += "zonefile-sync: -1\n";
    } else {
        setup.zone_lines += "dnssec = { policy = 'default' }\n";
    }
    let server = Server::launch(harness, subject, harness.scratch(), &setup);
    let seconds = server.seconds_to_serve(&apexes)?;
    for apex in apexes.iter().step_by(apexes.len().div_ceil(CHECKED_ZONES)) {
        let answer = server.client().dnssec().ask(apex, "SOA").answer();
        ensure!(answer.iter().any(|line| line.ends_with("RRSIG SOA")), "{apex} is not signed");
    }
    server.record("policy.signed_s", seconds);
    server.wait_until_idle()?;
    let (start, before) = (Instant::now(), server.cpu_time());
    sleep(harness.seconds(30.0));
    server.record(
        "policy.idle_core_share",
        (server.cpu_time() - before).div_duration_f64(start.elapsed()),
    );
    server.record("policy.memory_mb", server.memory_megabytes());
    Ok(())
}

/// Every signature is renewed once, and then replaced by a new ZSK's. The history has the size of
/// each IXFR.
pub(super) fn zsk_rollover(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, SE)?;
    let plain = Zonecast.primary(harness, &workload);
    let with = |times: &str| Setup {
        zone_lines: format!(
            "history-size = '256MiB'\ndnssec = {{ policy = 'default', keys = 'split', denial = 'nsec3-opt-out', \
             dnskey-ttl = 1, propagation-delay = 0, {times} }}\n"
        ),
        ..plain.clone()
    };
    let server =
        Server::start(harness, Zonecast, harness.scratch(), &with("signature-lifetime = '14d'"))?;
    let status = || server.ctl(&["zonestatus", "--json"]).json()["zones"][0].take();
    let (signed, first_expiry) =
        (status()["serial"].take(), status()["signatures_expire_at"].as_u64());

    let longer = with("signature-lifetime = '28d', signature-refresh = '15d'");
    server.scratch.write("zonecast.toml", zonecast_config(&longer));
    server.ctl(&["reconfig"]);
    server.wait("the renewal", || Ok(status()["signatures_expire_at"].as_u64() > first_expiry))?;
    let renewed = status()["serial"].take();
    server.record("rollover.renewal_ixfr_records", largest_ixfr(&server, &signed)?);

    server.ctl(&["rollover", TLD, "zsk"]);
    let is_done = |key: &Value| key["role"] == "zsk" && key["signatures"] == "unretentive";
    server.wait("the new ZSK", || {
        Ok(status()["keys"].as_array().is_some_and(|it| it.iter().any(is_done)))
    })?;
    server.record("rollover.ixfr_records", largest_ixfr(&server, &renewed)?);
    Ok(())
}

/// The most records that a version after `serial` has removed and added.
fn largest_ixfr(server: &Server, serial: &Value) -> Result<f64> {
    let history = server.ctl(&["history", TLD, "--json"]).json();
    let versions = history["versions"].as_array().context("no history")?;
    let later =
        versions.iter().position(|it| it["serial"] == *serial).context("the history is cut")?;
    ensure!(later > 0, "no version follows serial {serial}");
    versions[..later].iter().try_fold(0.0, |largest: f64, version| {
        let sizes = version["removed"].as_f64().zip(version["added"].as_f64());
        let (removed, added) = sizes.context("a version has replaced the whole zone")?;
        Ok(largest.max(removed + added))
    })
}
