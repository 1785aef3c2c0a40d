//! What an answer costs through AF_XDP, against sockets and the AF_XDP floor, each on a veth pair.

use anyhow::{Context, Result};
use testkit::Setup;

use super::cost::{self, Case};
use crate::harness::Harness;
use crate::load::veth::Wire;
use crate::queries::Queries;
use crate::server::{Server, Subject};
use crate::workload::{HOSTING, TLD1M, Workload};

pub(super) fn tld1m(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let loads =
        [("referral", Queries::hits(harness, &workload)), ("nxdomain", Queries::misses(harness))];
    compare(harness, &workload, &loads)
}

pub(super) fn hosting(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    compare(harness, &workload, &[("hosting", Queries::hits(harness, &workload))])
}

fn compare(harness: &Harness, workload: &Workload, loads: &[(&str, Queries)]) -> Result<()> {
    // An interface has room for one XDP program.
    let wires = (0..3).map(|number| Wire::new(harness, number)).collect::<Result<Vec<_>>>()?;
    let start = |subject: Subject, wire: usize, sections: String| {
        let address = wires[wire].pair.host(1)[0];
        let setup = Setup { address, sections, ..subject.primary(harness, workload) };
        let mut server = Server::start(harness, subject, harness.scratch(), &setup)?;
        server.wire = Some(&wires[wire]);
        anyhow::Ok(server)
    };
    let section = format!("[xdp]\ninterfaces = ['{}']\nmode = 'native'", wires[0].pair.server_link);
    let on_xdp = start(Subject::Zonecast, 0, section)?;
    let subjects = harness.subjects().filter(|it| it.is_zonecast() || *it == Subject::Knot);
    let on_sockets = subjects.map(|it| start(it, 1, String::new())).collect::<Result<Vec<_>>>()?;
    for (load, queries) in loads {
        let sample = wires[0].saturate(on_xdp.address, queries, 0..queries.len().min(2000))?;
        let size = sample.bytes.checked_div(sample.answered).context("no query was answered")?;
        let floor = Server::floor(harness, size, Some(&wires[2]))?;
        let (xdp, sockets) = (format!("xdp-{load}"), format!("veth-{load}"));
        let floor_queries = queries.expecting_noerror();
        let mut cases = cost::cases(&sockets, &on_sockets, queries);
        cases.push(Case { name: &xdp, server: &on_xdp, queries });
        cases.push(Case { name: &xdp, server: &floor, queries: &floor_queries });
        cost::compare(harness, cases, cost::over_udp, queries.len().div_ceil(harness.turns()));
        on_xdp.record(format!("{xdp}.memory_mb"), on_xdp.memory_megabytes());
        on_sockets[0].record(format!("{sockets}.memory_mb"), on_sockets[0].memory_megabytes());
    }
    Ok(())
}
