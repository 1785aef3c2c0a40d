//! The four workloads that are served from zone files.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::cost::{self, cases, compare, compare_with_floor};
use super::loading;
use crate::harness::Harness;
use crate::load::{self, tcp};
use crate::queries::Queries;
use crate::replay_primary;
use crate::server::Server;
use crate::workload::{HOSTING, NL, ROOT500, TLD1M, Workload, hosted_zone};

/// The small server that `addzone` and `reload` among many zones are compared with.
const FEW_ZONES: usize = 100;

pub(super) fn root500(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, ROOT500)?;
    let start = |subject| {
        harness.attempt(subject, || {
            Server::start(harness, subject, harness.scratch(), &subject.primary(harness, &workload))
        })
    };
    let servers: Vec<_> = harness.subjects().filter_map(start).collect();
    let queries = Queries::hits(harness, &workload);
    compare_with_floor(harness, "root500", &servers, &queries)?;
    compare(
        harness,
        cases("tcp-pipelined", &servers, &queries),
        tcp::pipelined,
        harness.scaled(40_000),
    );
    compare(harness, cases("tcp-single", &servers, &queries), tcp::one_each, harness.scaled(4000));
    Ok(())
}

pub(super) fn tld1m(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let servers = loading::load_all(harness, &workload, harness.subjects())?;
    compare_with_floor(harness, "tld1m-referral", &servers, &Queries::hits(harness, &workload))?;
    compare_with_floor(harness, "tld1m-nxdomain", &servers, &Queries::misses(harness))?;
    servers.iter().for_each(|server| loading::record_memory(server, &workload));
    for _ in 0..cost::TURNS_WHEN_CLOSE {
        for server in &servers {
            harness.attempt(server.subject, || {
                let start = Instant::now();
                replay_primary::transfer(server.address, drop)?;
                server.record("tld1m.axfr_out_s", start.elapsed().as_secs_f64());
                Ok(())
            });
        }
    }
    for server in servers {
        harness.attempt(server.subject, || {
            loading::check_estimate(&server, &workload)?;
            server.record("tld1m.stop_s", server.stop()?);
            loading::restart(server, &workload)
        });
    }
    Ok(())
}

pub(super) fn hosting(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    let servers = loading::load_all(harness, &workload, harness.subjects())?;
    compare_with_floor(harness, "hosting", &servers, &Queries::hits(harness, &workload))?;
    servers.iter().for_each(|server| loading::record_memory(server, &workload));
    let zonecasts: Vec<_> =
        servers.into_iter().filter(|server| server.subject.is_zonecast()).collect();
    let few_zones = Workload::of_size(harness, HOSTING, FEW_ZONES)?;
    let mut pairs = Vec::new();
    for many in zonecasts {
        harness.attempt(many.subject, || loading::check_estimate(&many, &workload));
        let setup = loading::with_addzone_pattern(many.subject.primary(harness, &few_zones));
        pairs.push((Server::start(harness, many.subject, harness.scratch(), &setup)?, many));
    }
    for turn in 0..cost::TURNS_WHEN_CLOSE {
        for (few, many) in &pairs {
            for (name, server) in [("hosting", many), ("hosting100", few)] {
                let [addzone, reload] = add_and_reload(server, turn)?;
                server.record(format!("{name}.addzone_ms"), addzone);
                server.record(format!("{name}.reload_ms"), reload);
            }
        }
    }
    Ok(())
}

/// The peers do not fit in memory together, so they run one at a time.
pub(super) fn nl(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, NL)?;
    let queries = Queries::hits(harness, &workload);
    for subject in harness.subjects() {
        let Some(server) = loading::load_all(harness, &workload, [subject].into_iter())?.pop()
        else {
            continue;
        };
        harness.attempt(subject, || {
            load::generate(harness, || cost::over_udp(server.address, &queries, 0..queries.len()))?;
            loading::record_memory(&server, &workload);
            loading::check_estimate(&server, &workload)?;
            loading::restart(server, &workload)
        });
    }
    Ok(())
}

/// The milliseconds of the two verbs, from the start of `zonecast ctl` to its end.
pub(super) fn add_and_reload(server: &Server, turn: usize) -> Result<[f64; 2]> {
    let label = format!("added{turn}");
    let apex = format!("{label}.example");
    let time = |serial, args: &[&str]| {
        server.scratch.write(format!("added/{apex}.zone"), hosted_zone(&label, serial, 1));
        let start = Instant::now();
        server.ctl(args);
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        ensure!(server.client().serial(&apex) == Some(serial), "{} did not take effect", args[0]);
        Ok(milliseconds)
    };
    Ok([time(1, &["addzone", &apex, "added"])?, time(2, &["reload", &apex])?])
}
