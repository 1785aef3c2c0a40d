//! The share answered as the offered rate steps up.

use std::iter::successors;
use std::net::SocketAddr;

use anyhow::Result;
use testkit::Setup;

use crate::harness::Harness;
use crate::load::{self, udp};
use crate::queries::Queries;
use crate::server::Server;
use crate::workload::{ROOT500, Workload};

/// Queries a second that each step adds.
const STEP: f64 = 25_000.0;

/// A step in which the generator stalled says nothing of the server, and is made again.
const REPEATS: usize = 3;

/// The ramp ends once less than this is answered: enough to show the fall.
const LEAST_SHARE: f64 = 0.85;

/// A server 1% short of the rate hides that in its socket's buffer, but reaches this median latency.
const BACKLOG_MICROSECONDS: f64 = 2500.0;

/// For 1, 2, 4 and so on workers, each with a core. The last count shares one with the generator.
pub(super) fn local(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, ROOT500)?;
    let queries = Queries::hits(harness, &workload);
    for workers in successors(Some(1), |workers| Some(workers * 2))
        .take_while(|&workers| workers <= harness.cores.len())
    {
        for subject in harness.subjects() {
            harness.attempt(subject, || {
                let server = Server::start(
                    harness,
                    subject,
                    harness.scratch(),
                    &Setup { workers, ..subject.primary(harness, &workload) },
                )?;
                server.pin(workers);
                let name = format!("ramp-{workers}-workers");
                let highest =
                    step_up_rate(harness, &name, &subject.to_string(), server.address, &queries)?;
                server.record(format!("{name}.all_answered_per_s"), highest);
                Ok(())
            });
        }
    }
    Ok(())
}

/// Against a server that someone started by hand, perhaps on another machine.
pub(crate) fn remote(harness: &Harness, target: SocketAddr) -> Result<()> {
    harness.begin("target");
    let queries = Queries::hits(harness, &Workload::open(harness, ROOT500)?);
    step_up_rate(harness, "ramp-target", &target.to_string(), target, &queries).map(drop)
}

/// Gives the highest rate at which every query was answered.
fn step_up_rate(
    harness: &Harness,
    ramp: &str,
    label: &str,
    server: SocketAddr,
    queries: &Queries,
) -> Result<f64> {
    let (mut points, mut highest) = (Vec::new(), 0.0);
    for rate in (1..).map(|step| f64::from(step) * STEP) {
        let step = || udp::offer(server, queries, rate, |elapsed| elapsed < harness.seconds(0.5));
        let mut stats = load::generate(harness, step)?;
        for _ in 0..REPEATS {
            if !stats.kept_up(rate) {
                stats = load::generate(harness, step)?;
            }
        }
        let (sent, share) = (stats.per_second(stats.sent), stats.share(stats.answered));
        points.push((sent, share));
        if !stats.kept_up(rate) {
            harness.note(format!(
                "{ramp}, {label}: the generator is the limit; it sent {sent:.0} of {rate} a second"
            ));
            break;
        }
        if stats.lost() == 0 && stats.latency(0.5) < BACKLOG_MICROSECONDS {
            highest = rate;
        } else if share < LEAST_SHARE {
            break;
        }
    }
    harness.note(format!("{ramp}, {label}: all answered at up to {highest} a second"));
    harness.results().ramps.entry(ramp.into()).or_default().insert(label.into(), points);
    Ok(highest)
}
