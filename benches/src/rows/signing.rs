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
use crate::lab::Lab;
use crate::server::Contender::{self, Bind, Floor, Knot, Nsd, Zonecast};
use crate::server::number;
use crate::usage::{self, run_to_end};
use crate::workload::{SE, TLD, Workload};

const THREADS: usize = 2;
const DENIALS: [&str; 3] = ["nsec3", "nsec", "nsec3-opt-out"];

/// Where Debian's softhsm2 puts its module.
const SOFTHSM: &str = "/usr/lib/softhsm/libsofthsm2.so";

pub(super) fn offline(lab: &Lab) -> Result<()> {
    let zone = Workload::open(lab, SE)?.source();
    usage::warm(&zone)?;
    for _ in 0..lab.options.starts {
        for denial in DENIALS {
            for who in signers(lab) {
                lab.attempt(who, || match (who, denial) {
                    (Zonecast, "nsec3") => beside_the_floor(lab, &zone),
                    _ => sign(lab, who, &zone, denial, THREADS).map(drop),
                });
            }
        }
    }
    Ok(())
}

/// In turns: one thread, two threads, and the signatures alone.
fn beside_the_floor(lab: &Lab, zone: &Path) -> Result<()> {
    for _ in 0..lab.turns().min(3) {
        sign(lab, Zonecast, zone, "nsec3", 1)?;
        let before = seconds_a_signature(lab)?;
        let summary = sign(lab, Zonecast, zone, "nsec3", THREADS)?;
        let each = before.midpoint(seconds_a_signature(lab)?);
        let signatures = number(&serde_json::from_str(&summary)?, "signatures_new")?;
        lab.record("sign-nsec3.2-threads_s", Floor, signatures * each);
    }
    Ok(())
}

/// Signs with a new P-256 key, which is made outside the time. Gives the signer's output.
fn sign(lab: &Lab, who: Contender, zone: &Path, denial: &str, threads: usize) -> Result<String> {
    let scratch = lab.scratch();
    let mut command = match who {
        Knot => kzonesign(lab, &scratch, zone, denial, threads),
        Bind => dnssec_signzone(&scratch, zone, denial, threads),
        _ => {
            testkit::run(
                &mut lab.zonecast(&scratch, &["key", "generate", TLD, "--key-dir", "keys"]),
            )
            .success();
            zonecast_sign(lab, &scratch, zone, threads, &["--key-dir", "keys", "--denial", denial])
        }
    };
    rustix::fs::sync();
    let signed = run_to_end(&mut command, lab.patience())?;
    let name = format!("sign-{denial}.{threads}-threads");
    lab.record(format!("{name}_s"), who, signed.seconds);
    lab.record(format!("{name}_peak_mb"), who, signed.peak_megabytes);
    if who == Zonecast {
        lab.record(format!("{name}_phase_s"), who, signing_phase(&signed.stdout)?);
    }
    Ok(signed.stdout)
}

fn zonecast_sign(
    lab: &Lab,
    scratch: &Scratch,
    zone: &Path,
    threads: usize,
    args: &[&str],
) -> Command {
    let mut command = lab.zonecast(
        scratch,
        &["sign", "--json", "-o", "signed.zone", "--threads", &threads.to_string()],
    );
    command.args(args).arg(zone);
    command
}

fn kzonesign(lab: &Lab, scratch: &Scratch, zone: &Path, denial: &str, threads: usize) -> Command {
    let mut setup = Setup { zones: vec![(TLD.into(), zone.into())], ..Knot.setup(lab) };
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

fn knot_signs(setup: &mut Setup, denial: &str, threads: usize) {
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
fn seconds_a_signature(lab: &Lab) -> Result<f64> {
    let (random, count) = (SystemRandom::new(), lab.scaled(50_000));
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

pub(super) fn token(lab: &Lab) -> Result<()> {
    let zone = Workload::of_size(lab, SE, lab.scaled(5000).max(500))?.source();
    let scratch = lab.scratch();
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
    let run =
        |mut command: Command| run_to_end(command.env("SOFTHSM2_CONF", &softhsm), lab.patience());
    let mut init = scratch.command("softhsm2-util");
    init.args(["--init-token", "--free", "--label", "slow", "--pin", "1234", "--so-pin", "1234"]);
    run(init)?;
    run(lab.zonecast(&scratch, &["key", "generate", TLD, "--config", "zonecast.toml"]))?;
    for _ in 0..lab.options.starts {
        for threads in [1, 16] {
            let signed =
                run(zonecast_sign(lab, &scratch, &zone, threads, &["--config", "zonecast.toml"]))?;
            lab.record(
                format!("token.{threads}-threads_phase_s"),
                Zonecast,
                signing_phase(&signed.stdout)?,
            );
        }
    }
    Ok(())
}

/// Each signer takes unsigned se from a hidden primary and signs it with NSEC3 opt-out. A change
/// adds five DS records and removes five, so it alters the chain too.
pub(super) fn inline(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, SE)?;
    let recording = transfers::record(lab, &workload)?;
    let start = |who| {
        let secondary = Secondary::start(lab, who, &recording, Rtype::DS, |setup| match who {
            Knot => knot_signs(setup, "nsec3-opt-out", THREADS),
            Bind => {
                setup.server_lines += "sig-signing-nodes 1000000; sig-signing-signatures 100000;";
                setup.sections += "dnssec-policy csk { keys { csk lifetime unlimited algorithm 13; }; \
                                   nsec3param iterations 0 optout yes salt-length 0; };";
                setup.zone_lines += "dnssec-policy csk; inline-signing yes;";
            }
            _ => setup.zone_lines += "dnssec = { generate = true, denial = 'nsec3-opt-out' }\n",
        })?;
        let server = &secondary.server;
        let proves = |reply: testkit::Response| {
            reply.authority().iter().any(|line| line.ends_with("RRSIG NSEC3"))
        };
        server.wait("the NSEC3 chain", || {
            Ok(server.client().dnssec().probe("x.tld", "A").is_some_and(proves))
        })?;
        server.wait_until_idle()?;
        Ok(("inline.ixfr_ms".to_owned(), &workload, secondary))
    };
    transfers::time_changes(
        lab,
        signers(lab).filter_map(|who| lab.attempt(who, || start(who))).collect(),
    );
    Ok(())
}

fn signers(lab: &Lab) -> impl Iterator<Item = Contender> {
    lab.contenders().filter(|&who| who != Nsd)
}
