//! The share answered as the offered rate steps up.

use std::iter::successors;
use std::net::SocketAddr;

use anyhow::Result;
use testkit::Setup;

use crate::lab::Lab;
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
pub(super) fn local(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, ROOT500)?;
    let queries = Queries::hits(lab, &workload);
    for workers in successors(Some(1), |workers| Some(workers * 2))
        .take_while(|&workers| workers <= lab.cores.len())
    {
        for who in lab.contenders() {
            lab.attempt(who, || {
                let server = Server::start(
                    lab,
                    who,
                    lab.scratch(),
                    &Setup { workers, ..who.primary(lab, &workload) },
                )?;
                server.pin(workers);
                let name = format!("ramp-{workers}-workers");
                let highest = climb(lab, &name, &who.to_string(), server.address, &queries)?;
                server.record(format!("{name}.all_answered_per_s"), highest);
                Ok(())
            });
        }
    }
    Ok(())
}

/// Against a server that someone started by hand, perhaps on another machine.
pub(crate) fn remote(lab: &Lab, target: SocketAddr) -> Result<()> {
    lab.begin("target");
    let queries = Queries::hits(lab, &Workload::open(lab, ROOT500)?);
    climb(lab, "ramp-target", &target.to_string(), target, &queries).map(drop)
}

/// Gives the highest rate at which every query was answered.
fn climb(lab: &Lab, ramp: &str, label: &str, server: SocketAddr, queries: &Queries) -> Result<f64> {
    let (mut points, mut highest) = (Vec::new(), 0.0);
    for rate in (1..).map(|step| f64::from(step) * STEP) {
        let step = || udp::offer(server, queries, rate, |elapsed| elapsed < lab.seconds(0.5));
        let mut tally = load::generate(lab, step)?;
        for _ in 0..REPEATS {
            if !tally.kept_up(rate) {
                tally = load::generate(lab, step)?;
            }
        }
        let (sent, share) = (tally.per_second(tally.sent), tally.share(tally.answered));
        points.push((sent, share));
        if !tally.kept_up(rate) {
            lab.note(format!(
                "{ramp}, {label}: the generator is the limit; it sent {sent:.0} of {rate} a second"
            ));
            break;
        }
        if tally.lost() == 0 && tally.latency(0.5) < BACKLOG_MICROSECONDS {
            highest = rate;
        } else if share < LEAST_SHARE {
            break;
        }
    }
    lab.note(format!("{ramp}, {label}: all answered at up to {highest} a second"));
    lab.results().ramps.entry(ramp.into()).or_default().insert(label.into(), points);
    Ok(highest)
}
