//! Signing ahead of the query: offline, through a token, and in a secondary.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair};
use serde_json::Value;
use testkit::{Peer, Scratch, Setup, Software};
use wire::Rtype;

use super::transfers::{self, Secondary};
use crate::harness::Harness;
use crate::server::Subject::{self, Baseline, Bind, Floor, Knot, Nsd, Zonecast};
use crate::server::number;
use crate::usage::{self, run_to_end};
use crate::workload::{SE, TLD, Workload};

const THREADS: usize = 2;
const DENIALS: [&str; 3] = ["nsec3", "nsec", "nsec3-opt-out"];

/// Where Debian's softhsm2 puts its module.
const SOFTHSM: &str = "/usr/lib/softhsm/libsofthsm2.so";

pub(super) fn offline(harness: &Harness) -> Result<()> {
    let zone = Workload::open(harness, SE)?.source();
    usage::fill_page_cache(&zone)?;
    for _ in 0..harness.options.starts {
        for denial in DENIALS {
            if denial == "nsec3" {
                harness.attempt(Zonecast, || compare_with_floor(harness, &zone));
            }
            for subject in
                signers(harness).filter(|subject| denial != "nsec3" || !subject.is_zonecast())
            {
                harness.attempt(subject, || sign(harness, subject, &zone, denial, THREADS));
            }
        }
    }
    Ok(())
}

/// In turns: one thread, two threads, and the signatures alone.
fn compare_with_floor(harness: &Harness, zone: &Path) -> Result<()> {
    for _ in 0..harness.turns().min(3) {
        for subject in harness.zonecasts() {
            sign(harness, subject, zone, "nsec3", 1)?;
        }
        let before = seconds_a_signature(harness)?;
        let summary = sign(harness, Zonecast, zone, "nsec3", THREADS)?;
        let each = before.midpoint(seconds_a_signature(harness)?);
        let signatures = number(&serde_json::from_str(&summary)?, "signatures_new")?;
        harness.record("sign-nsec3.2-threads_s", Floor, signatures * each);
        if harness.options.baseline.is_some() {
            sign(harness, Baseline, zone, "nsec3", THREADS)?;
        }
    }
    Ok(())
}

/// Signs with a new P-256 key, which is made outside the time. Gives the signer's output.
fn sign(
    harness: &Harness,
    subject: Subject,
    zone: &Path,
    denial: &str,
    threads: usize,
) -> Result<String> {
    let scratch = harness.scratch();
    let mut command = match subject {
        Knot => kzonesign(harness, &scratch, zone, denial, threads),
        Bind => dnssec_signzone(&scratch, zone, denial, threads),
        _ => {
            testkit::run(&mut harness.zonecast(
                subject,
                &scratch,
                &["key", "generate", TLD, "--key-dir", "keys"],
            ))
            .success();
            zonecast_sign(
                harness,
                subject,
                &scratch,
                zone,
                threads,
                &["--key-dir", "keys", "--denial", denial],
            )
        }
    };
    rustix::fs::sync();
    let signed = run_to_end(&mut command, harness.timeout())?;
    let name = format!("sign-{denial}.{threads}-threads");
    harness.record(format!("{name}_s"), subject, signed.seconds);
    harness.record(format!("{name}_peak_mb"), subject, signed.peak_megabytes);
    if subject.is_zonecast() {
        harness.record(format!("{name}_phase_s"), subject, signing_phase(&signed.stdout)?);
    }
    Ok(signed.stdout)
}

fn zonecast_sign(
    harness: &Harness,
    subject: Subject,
    scratch: &Scratch,
    zone: &Path,
    threads: usize,
    args: &[&str],
) -> Command {
    let mut command = harness.zonecast(
        subject,
        scratch,
        &["sign", "--json", "-o", "signed.zone", "--threads", &threads.to_string()],
    );
    command.args(args).arg(zone);
    command
}

fn kzonesign(
    harness: &Harness,
    scratch: &Scratch,
    zone: &Path,
    denial: &str,
    threads: usize,
) -> Command {
    let mut setup = Setup { zones: vec![(TLD.into(), zone.into())], ..Knot.setup(harness) };
    knot_signs(&mut setup, denial, threads);
    Peer::prepare(Software::Knot, scratch, &setup);
    let mut command = scratch.command("kzonesign");
    command.args(["-c", "peer.conf", "-o", ".", TLD]);
    command
}

fn dnssec_signzone(scratch: &Scratch, zone: &Path, denial: &str, threads: usize) -> Command {
    scratch.run("dnssec-keygen", &["-a", "ECDSAP256SHA256", "-f", "KSK", TLD]).success();
    let mut command = scratch.command("dnssec-signzone");
    command.args(["-S", "-z", "-P", "-o", TLD, "-f", "signed.zone", "-n", &threads.to_string()]);
    command.args(match denial {
        "nsec" => &[][..],
        "nsec3" => &["-3", "-"],
        _ => &["-3", "-", "-A"],
    });
    command.arg(zone);
    command
}

pub(super) fn knot_signs(setup: &mut Setup, denial: &str, threads: usize) {
    let (nsec3, opt_out) = (denial != "nsec", denial.ends_with("opt-out"));
    setup.sections += &format!(
        "policy:\n  - id: csk\n    algorithm: ecdsap256sha256\n    single-type-signing: on\n    nsec3: {nsec3}\n    \
         nsec3-opt-out: {opt_out}\n    nsec3-salt-length: 0\n    signing-threads: {threads}\n"
    );
    setup.zone_lines += "dnssec-signing: on\ndnssec-policy: csk\n";
}

fn signing_phase(summary: &str) -> Result<f64> {
    number(&serde_json::from_str::<Value>(summary)?["seconds"], "sign")
}

/// What P-256 alone allows on all the threads together.
fn seconds_a_signature(harness: &Harness) -> Result<f64> {
    let (random, count) = (SystemRandom::new(), harness.scaled(50_000));
    let key = EcdsaKeyPair::generate_pkcs8(&P256, &random).map_err(|error| anyhow!("{error}"))?;
    let key = EcdsaKeyPair::from_pkcs8(&P256, key.as_ref(), &random)
        .map_err(|error| anyhow!("{error}"))?;
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| (0..count).for_each(|_| _ = black_box(key.sign(&random, &[0; 100]))));
        }
    });
    Ok(start.elapsed().as_secs_f64() / (THREADS * count) as f64)
}

pub(super) fn token(harness: &Harness) -> Result<()> {
    harness.for_each_zonecast(|subject| sign_through_slow_token(harness, subject))
}

fn sign_through_slow_token(harness: &Harness, subject: Subject) -> Result<()> {
    let zone = Workload::of_size(harness, SE, harness.scaled(5000).max(500))?.source();
    let scratch = harness.scratch();
    scratch.write("slow_token.c", include_str!("slow_token.c"));
    let module = format!("-DMODULE=\"{SOFTHSM}\"");
    scratch
        .run("cc", &["-shared", "-fPIC", "-O2", &module, "-o", "slow_token.so", "slow_token.c"])
        .success();
    scratch.write("pin", "1234");
    let softhsm = scratch
        .write("softhsm.conf", format!("directories.tokendir = {}\n", scratch.path().display()));
    scratch.write(
        "zonecast.toml",
        format!(
            "[hsm.slow]\nmodule = {:?}\ntoken = 'slow'\npin-file = 'pin'\n\
             [[zone]]\nname = '{TLD}'\nfile = {zone:?}\ndnssec = {{ hsm = 'slow', key-dir = 'keys' }}\n",
            scratch.join("slow_token.so")
        ),
    );
    let run = |mut command: Command| {
        run_to_end(command.env("SOFTHSM2_CONF", &softhsm), harness.timeout())
    };
    let mut init = scratch.command("softhsm2-util");
    init.args(["--init-token", "--free", "--label", "slow", "--pin", "1234", "--so-pin", "1234"]);
    run(init)?;
    run(harness.zonecast(
        subject,
        &scratch,
        &["key", "generate", TLD, "--config", "zonecast.toml"],
    ))?;
    for _ in 0..harness.options.starts {
        for threads in [1, 16] {
            let signed = run(zonecast_sign(
                harness,
                subject,
                &scratch,
                &zone,
                threads,
                &["--config", "zonecast.toml"],
            ))?;
            harness.record(
                format!("token.{threads}-threads_phase_s"),
                subject,
                signing_phase(&signed.stdout)?,
            );
        }
    }
    Ok(())
}

/// Each signer takes unsigned se from a hidden primary and signs it with NSEC3 opt-out. A change
/// adds five DS records and removes five, so it alters the chain too.
pub(super) fn inline(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, SE)?;
    let recording = transfers::record(harness, &workload)?;
    let start = |subject| {
        let secondary = Secondary::start(harness, subject, &recording, Rtype::DS, |setup| {
            match subject {
                Knot => knot_signs(setup, "nsec3-opt-out", THREADS),
                Bind => {
                    setup.server_lines +=
                        "sig-signing-nodes 1000000; sig-signing-signatures 100000;";
                    setup.sections += "dnssec-policy csk { keys { csk lifetime unlimited algorithm 13; }; \
                                   nsec3param iterations 0 optout yes salt-length 0; };";
                    setup.zone_lines += "dnssec-policy csk; inline-signing yes;";
                }
                _ => setup.zone_lines += "dnssec = { generate = true, denial = 'nsec3-opt-out' }\n",
            }
        })?;
        let server = &secondary.server;
        let proves = |reply: testkit::Response| {
            reply.authority().iter().any(|line| line.ends_with("RRSIG NSEC3"))
        };
        server.wait("the NSEC3 chain", || {
            Ok(server.client().dnssec().probe("x.tld", "A").is_some_and(proves))
        })?;
        server.wait_until_idle()?;
        Ok(secondary)
    };
    let secondaries =
        Vec::from_iter(signers(harness).filter_map(|it| harness.attempt(it, || start(it))));
    let cases =
        secondaries.iter().map(|it| ("inline.ixfr_ms".to_owned(), &workload.labels[..], it));
    transfers::time_changes(harness, cases.collect());
    Ok(())
}

fn signers(harness: &Harness) -> impl Iterator<Item = Subject> {
    harness.subjects().filter(|&subject| subject != Nsd)
}
