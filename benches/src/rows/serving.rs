//! The four workloads that are served from zone files.

use std::time::Instant;

use anyhow::{Context, Result};

use super::cost::{self, beside_the_floor, compare, entrants};
use super::loading;
use crate::feeder;
use crate::lab::Lab;
use crate::load::{self, tcp};
use crate::queries::Queries;
use crate::server::{Contender, Server};
use crate::workload::{HOSTING, NL, ROOT500, TLD1M, Workload, hosted_zone};

/// The small server that `addzone` and `reload` among many zones are compared with.
const FEW_ZONES: usize = 100;

pub(super) fn root500(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, ROOT500)?;
    let start = |who| {
        lab.attempt(who, || Server::start(lab, who, lab.scratch(), &who.primary(lab, &workload)))
    };
    let servers: Vec<_> = lab.contenders().filter_map(start).collect();
    let queries = Queries::hits(lab, &workload);
    beside_the_floor(lab, "root500", &servers, &queries)?;
    compare(lab, entrants("tcp-pipelined", &servers, &queries), tcp::pipelined, lab.scaled(40_000));
    compare(lab, entrants("tcp-single", &servers, &queries), tcp::one_each, lab.scaled(4000));
    Ok(())
}

pub(super) fn tld1m(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let servers = loading::load_all(lab, &workload, lab.contenders())?;
    beside_the_floor(lab, "tld1m-referral", &servers, &Queries::hits(lab, &workload))?;
    beside_the_floor(lab, "tld1m-nxdomain", &servers, &Queries::misses(lab))?;
    servers.iter().for_each(|server| loading::record_memory(server, &workload));
    for _ in 0..lab.turns().min(3) {
        for server in &servers {
            lab.attempt(server.who, || {
                let start = Instant::now();
                feeder::transfer(server.address, drop)?;
                server.record("tld1m.axfr_out_s", start.elapsed().as_secs_f64());
                Ok(())
            });
        }
    }
    for server in servers {
        lab.attempt(server.who, || {
            loading::check_estimate(&server, &workload)?;
            server.record("tld1m.stop_s", server.stop()?);
            loading::restart(server, &workload)
        });
    }
    Ok(())
}

pub(super) fn hosting(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, HOSTING)?;
    let servers = loading::load_all(lab, &workload, lab.contenders())?;
    beside_the_floor(lab, "hosting", &servers, &Queries::hits(lab, &workload))?;
    servers.iter().for_each(|server| loading::record_memory(server, &workload));
    let many = servers
        .into_iter()
        .find(|server| server.who == Contender::Zonecast)
        .context("zonecast is not running")?;
    lab.attempt("size", || loading::check_estimate(&many, &workload));

    let few = many.who.primary(lab, &Workload::of_size(lab, HOSTING, FEW_ZONES)?);
    let few = Server::start(lab, many.who, lab.scratch(), &loading::open_to_additions(few))?;
    for turn in 0..cost::TURNS_WHEN_CLOSE {
        add_and_reload(&many, "hosting", turn)?;
        add_and_reload(&few, "hosting100", turn)?;
    }
    Ok(())
}

/// The peers do not fit in memory together, so each comes and goes alone.
pub(super) fn nl(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, NL)?;
    let queries = Queries::hits(lab, &workload);
    for who in lab.contenders() {
        let Some(server) = loading::load_all(lab, &workload, [who].into_iter())?.pop() else {
            continue;
        };
        lab.attempt(who, || {
            load::generate(lab, || cost::over_udp(server.address, &queries, 0..queries.len()))?;
            loading::record_memory(&server, &workload);
            loading::check_estimate(&server, &workload)?;
            loading::restart(server, &workload)
        });
    }
    Ok(())
}

/// Times the two verbs as their user sees them: from the start of `zonecast ctl` to its end.
fn add_and_reload(server: &Server, name: &str, turn: usize) -> Result<()> {
    let label = format!("added{turn}");
    let apex = format!("{label}.example");
    for (serial, args) in [(1, &["addzone", &apex, "added"][..]), (2, &["reload", &apex])] {
        server.scratch.write(format!("added/{apex}.zone"), hosted_zone(&label, serial, 1));
        let start = Instant::now();
        server.ctl(args);
        server.record(format!("{name}.{}_ms", args[0]), start.elapsed().as_secs_f64() * 1e3);
        anyhow::ensure!(
            server.client().serial(&apex) == Some(serial),
            "{} did not take effect",
            args[0]
        );
    }
    Ok(())
}
