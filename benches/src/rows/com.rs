//! A zone the size of .com, from a pipe to a signed image, served, restarted and changed.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::{Record, RecordType};
use hickory_proto::serialize::binary::BinEncodable;
use testkit::{Scratch, free_port};
use wire::Rtype;

use super::cost::{self, Case};
use super::transfers::{self, Secondary};
use crate::harness::Harness;
use crate::queries::{DISTINCT, Queries};
use crate::registry::Registry;
use crate::replay_primary::{Recording, ReplayPrimary};
use crate::server::Subject::Zonecast;
use crate::server::{Server, number, zonecast_config};
use crate::usage::{self, MEGABYTE, Peaks};
use crate::workload::{TLD, TLD1M, Workload};

const DELEGATIONS: usize = 160_000_000;
const DS_SHARE: f64 = 0.04;
/// With a tenth more, it is still under the mark of 4 GiB.
const BUDGET: &str = "3600MiB";
const CHECKED_NAMES: usize = 100_000;
const CHANGED_BYTES: usize = 1_000_000_000;
const NAMES_A_CHANGE: usize = 1000;
/// Changes come as fast as they are served, but during a merge only this often.
const PACE_IN_MERGE: Duration = Duration::from_millis(200);

pub(super) fn run(harness: &Harness) -> Result<()> {
    for _ in 0..harness.turns().min(3) {
        for (name, ds_share) in [("nl-piped", 0.28), ("small-com", DS_SHARE)] {
            sign(harness, name, &Registry::new(harness.scaled(5_300_000), ds_share))?;
        }
    }
    let mut registry = Registry::new(harness.scaled(DELEGATIONS), DS_SHARE);
    let com = serve(harness, sign(harness, "com", &registry)?)?;
    let mut rng = Rng::with_seed(2);
    let mut any_names =
        |count| Vec::from_iter((0..harness.scaled(count)).map(|_| registry.any_number(&mut rng)));
    let (before, after) = (any_names(CHECKED_NAMES), any_names(CHECKED_NAMES));
    com.server.record("com.wrong_before_answers", count_wrong(&com.server, &registry, &before)?);

    let workload = Workload::open(harness, TLD1M)?;
    let tld1m = Secondary::start(
        harness,
        Zonecast,
        &transfers::record(harness, &workload)?,
        Rtype::NS,
        |_| (),
    )?;
    let compare = |name: &str, registry: &Registry| {
        let labels = registered_labels(harness, registry);
        let queries =
            [Queries::referrals(harness, &labels, true), Queries::hits(harness, &workload)];
        let names = [name.to_owned(), format!("tld1m-beside-{name}")];
        let case = |at: usize, server| Case { name: &names[at], server, queries: &queries[at] };
        let cases = vec![case(0, &com.server), case(1, &tld1m.server)];
        cost::compare(harness, cases, cost::over_udp, queries[0].len().div_ceil(harness.turns()));
        labels
    };
    let labels = compare("com", &registry);
    let cases = [("com", &labels, &com), ("tld1m-beside-com", &workload.labels, &tld1m)];
    transfers::time_changes(
        harness,
        cases.map(|(name, labels, it)| (format!("{name}.ixfr_ms"), &labels[..], it)).into(),
    );
    // This takes back the last of those changes, of which the model knows nothing.
    com.primary.change([].iter())?;
    com.primary.notify(&com.server)?;
    com.server.wait_until_idle()?;

    let pid = com.server.process.pid();
    let (peaks, changed) = Peaks::during(pid, &harness.cache, || {
        send_changes(&com, &mut registry, |registry| _ = compare("changed-com", registry))
    })?;
    com.server.record("com.changing_heap_mb", peaks.heap_megabytes);
    com.server.record(
        "com.wrong_after_answers",
        count_wrong(&com.server, &registry, &[after, changed].concat())?,
    );
    Ok(())
}

/// Gives the folder that holds the image.
fn sign(harness: &Harness, name: &str, registry: &Registry) -> Result<Scratch> {
    let scratch = harness.scratch_with_key(Zonecast);
    let mut sign = harness.zonecast(Zonecast, &scratch, &["sign", "-", "-o", "tld.zdb", "--json"]);
    sign.args(["--key-dir", "keys", "--denial", "nsec3-opt-out", "--memory", BUDGET]);
    rustix::fs::sync();
    let done = usage::run_with_input(&mut sign, harness.timeout() * 10, |out| registry.write(out))?;
    let summary = serde_json::from_str(&done.stdout)?;
    let record = |figure: &str, value| harness.record(format!("{name}.{figure}"), Zonecast, value);
    record("sign_s", done.seconds);
    for phase in ["read", "sign", "write"] {
        record(&format!("{phase}_phase_s"), number(&summary, phase)?);
    }
    record("record_us", done.seconds * 1e6 / number(&summary, "records_read")?);
    record("heap_mb", done.peaks.heap_megabytes);
    record("disk_mb", done.peaks.disk_megabytes);
    record("image_mb", fs::metadata(scratch.join("tld.zdb"))?.len() as f64 / MEGABYTE);
    Ok(scratch)
}

/// Starts a secondary from the image, and restarts it.
fn serve(harness: &Harness, scratch: Scratch) -> Result<Secondary<'_>> {
    let port = free_port();
    let mut setup = Zonecast.secondary(harness, TLD, port);
    setup.server_lines += &format!("compile-memory = '{BUDGET}'\n");
    let without_file = zonecast_config(&setup);
    setup.zone_lines += "file = 'tld.zdb'\n";
    let mut server = Server::launch(harness, Zonecast, scratch, &setup);
    let seconds = server.seconds_to_serve(&[TLD.into()])?;
    server.record("com.first_answer_s", seconds);
    let primary = ReplayPrimary::start(&Recording::of_soa(&server)?, Rtype::NS, port)?;
    server.scratch.write("zonecast.toml", without_file);
    fs::remove_file(server.scratch.join("tld.zdb"))?;
    for _ in 0..harness.turns() {
        server.stop()?;
        server = server.relaunch();
        server.record("com.restart_s", server.seconds_to_serve(&[TLD.into()])?);
    }
    // A second after its start, it reads the whole zone for the signatures' expiry.
    server.wait_until_idle_for(Duration::from_secs(2))?;
    server.record("com.memory_mb", server.memory_megabytes());
    Ok(Secondary { server, primary, seconds })
}

fn registered_labels(harness: &Harness, registry: &Registry) -> Vec<String> {
    let mut rng = Rng::with_seed(3);
    let any = std::iter::repeat_with(|| registry.delegation(registry.any_number(&mut rng)));
    let labels =
        any.filter(|it| it.is_registered()).map(|it| it.owner.replace(&format!(".{TLD}"), ""));
    labels.take(harness.scaled(DISTINCT).max(1000)).collect()
}

/// Changes random names until enough bytes have changed and a merge has ended. `at_mark` runs once
/// when the bytes are reached. Gives a sample of the changed names.
fn send_changes(
    com: &Secondary,
    registry: &mut Registry,
    at_mark: impl FnOnce(&Registry),
) -> Result<Vec<u32>> {
    let (Secondary { server, primary, .. }, mut at_mark) = (com, Some(at_mark));
    let (pid, start, harness) = (server.process.pid(), Instant::now(), server.harness);
    let (written, mut changed, mut sample) = (usage::written_bytes(pid)?, 0, Vec::new());
    let (mut rng, mut serial, mut merge_began) = (Rng::with_seed(4), None, None);
    let wait_for =
        |serial: Option<u32>| server.wait("a change", || Ok(server.client().serial(TLD) >= serial));
    for step in 0.. {
        let numbers =
            BTreeSet::from_iter((0..NAMES_A_CHANGE).map(|_| registry.any_number(&mut rng)));
        sample.extend(numbers.iter().step_by(NAMES_A_CHANGE / 10));
        let difference = registry.change(numbers)?;
        wait_for(serial)?;
        serial = Some(primary.push(difference.removed, difference.added));
        primary.notify(server)?;
        changed += difference.wire_len;
        merge_began.inspect(|_| sleep(PACE_IN_MERGE));
        if step % 10 > 0 {
            continue;
        }
        if let Some(at_mark) = at_mark.take_if(|_| changed >= harness.scaled(CHANGED_BYTES) as u64)
        {
            wait_for(serial)?;
            server.record(
                "com.changed_mb_per_s",
                changed as f64 / MEGABYTE / start.elapsed().as_secs_f64(),
            );
            server.wait_until_idle_for(Duration::from_secs(2))?;
            server.record("changed-com.memory_mb", server.memory_megabytes());
            server.record("changed-com.wrong_answers", count_wrong(server, registry, &sample)?);
            at_mark(registry);
        }
        merge_began = merge_began.or_else(|| server.is_merging().then(Instant::now));
        if server.counter("merges")? > 0.0 {
            merge_began
                .take()
                .inspect(|began| server.record("com.merge_s", began.elapsed().as_secs_f64()));
            if at_mark.is_none() {
                break;
            }
        }
    }
    wait_for(serial)?;
    server.wait_until_idle_for(Duration::from_secs(2))?;
    server.record("com.changed_mb", changed as f64 / MEGABYTE);
    server.record(
        "com.written_per_changed_bytes",
        (usage::written_bytes(pid)? - written) as f64 / changed as f64,
    );
    Ok(sample)
}

/// How many of these names get another answer than the model's.
fn count_wrong(server: &Server, registry: &Registry, numbers: &[u32]) -> Result<f64> {
    let (client, mut wrong) = (server.client().dnssec(), 0.0);
    let bytes = |records: &[Record]| {
        records.iter().map(|it| it.to_bytes()).collect::<Result<BTreeSet<_>, _>>()
    };
    for &number in numbers {
        let delegation = registry.delegation(number);
        let expected = registry.records(&delegation)?;
        let reply = client.ask(&format!("www.{}", delegation.owner), "A");
        let message = &reply.message;
        let all = message.answers.iter().chain(&message.authorities).chain(&message.additionals);
        let is_data = |it: &Record| {
            matches!(it.record_type(), RecordType::NS | RecordType::DS | RecordType::A)
        };
        let (data, proof): (Vec<_>, Vec<_>) = all.cloned().partition(is_data);
        let has = |records: &[Record], rtype| records.iter().any(|it| it.record_type() == rtype);
        let rcode =
            if delegation.is_registered() { ResponseCode::NoError } else { ResponseCode::NXDomain };
        let is_right = reply.rcode() == rcode
            && reply.is_authoritative() != delegation.is_registered()
            && bytes(&data)? == bytes(&expected)?
            && has(&proof, RecordType::RRSIG)
            && has(&proof, RecordType::NSEC3) != has(&expected, RecordType::DS);
        wrong += f64::from(!is_right);
    }
    ensure!(!numbers.is_empty(), "no name was asked for");
    Ok(wrong)
}
