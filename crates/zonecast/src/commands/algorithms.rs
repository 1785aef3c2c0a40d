//! `zonecast algorithms`: what each signing algorithm costs on this machine, and a resolver.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use answer::ServedZone;
use anyhow::{Context, ensure};
use dnssec::{Algorithm, Denial, Key, KeySpec, Policy, Role, Signer, Time, Timing};
use image::ZoneImage;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use server::local_query::{LocalServer, Question, UDP_SIZE};
use snapshot::ZoneVersion;
use wire::{NameArray, Rrsig, Rtype};
use zone::{Zone, ZoneRead};
use zone_manager::CompactDenialSigner;

use crate::terminal::{self, Format};

const CHOICES: [(&str, Algorithm, Option<usize>); 6] = [
    ("RSA-2048", Algorithm::RSASHA256, Some(2048)),
    ("RSA-3072", Algorithm::RSASHA256, Some(3072)),
    ("P-256", Algorithm::P256, None),
    ("P-384", Algorithm::P384, None),
    ("Ed25519", Algorithm::ED25519, None),
    ("Ed448", Algorithm::ED448, None),
];

/// With this many names, a miss commonly needs all three NSEC3 records.
const SAMPLE_ZONE: &str = "@ SOA ns1 hostmaster 1 3600 600 86400 300\n@ NS ns1\nns1 A 192.0.2.1\n\
    $GENERATE 1-16 host$ A 192.0.2.$";
const SAMPLE_MISSES: u32 = 16;
/// Each time is that of the quickest round, whose caches other work disturbed least.
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    resolver: Resolver,
}

/// The model of van Rijswijk-Deij et al.: the product of these is validations a second.
#[derive(Clone, Copy, clap::Args, Serialize)]
#[command(next_help_heading = "The validating resolver")]
struct Resolver {
    /// Queries a second that it sends upstream
    #[arg(long, value_name = "N", default_value_t = 2000.0, value_parser = amount)]
    upstream_queries: f64,
    /// Responses to each such query
    #[arg(long, value_name = "N", default_value_t = 1.0, value_parser = amount)]
    responses_per_query: f64,
    /// The share of responses that are signed, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.5, value_parser = share)]
    share_signed: f64,
    /// Signatures in a signed response
    #[arg(long, value_name = "N", default_value_t = 2.0, value_parser = amount)]
    signatures_per_response: f64,
    /// The share of those that it validates, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.5, value_parser = share)]
    share_validated: f64,
}

#[derive(Serialize)]
struct Comparison {
    udp_limit_bytes: u16,
    resolver: Resolver,
    validations_per_second: f64,
    algorithms: Vec<Measured>,
}

#[derive(Serialize)]
struct Measured {
    name: &'static str,
    algorithm: String,
    bits: usize,
    generate_seconds: f64,
    sign_seconds: f64,
    verify_seconds: f64,
    signature_bytes: usize,
    /// With a KSK and a ZSK.
    dnskey_answer_bytes: usize,
    /// With NSEC3.
    nxdomain_bytes: usize,
    online_answers_per_second: f64,
    resolver_core_share: f64,
}

pub(crate) fn run(Args { format, resolver }: Args) -> anyhow::Result<()> {
    let validations_per_second = resolver.upstream_queries
        * resolver.responses_per_query
        * resolver.share_signed
        * resolver.signatures_per_response
        * resolver.share_validated;
    let bar = terminal::progress("measuring", CHOICES.len() as u64);
    let zone = zonefile::zone("example.org", SAMPLE_ZONE);
    let algorithms = (bar.wrap_iter(CHOICES.into_iter()))
        .map(|choice| measure(choice, &zone, validations_per_second))
        .collect::<anyhow::Result<_>>()?;
    drop(bar);
    let comparison =
        Comparison { udp_limit_bytes: UDP_SIZE, resolver, validations_per_second, algorithms };
    format.print(&comparison, |out| comparison.write(out))
}

fn measure(
    (name, algorithm, bits): (&'static str, Algorithm, Option<usize>),
    zone: &Zone,
    validations_per_second: f64,
) -> anyhow::Result<Measured> {
    let (apex, now) = (zone.apex(), Time::now());
    let generate = |role| {
        Key::generate(
            apex,
            KeySpec { algorithm, bits, role, timing: Timing::active_from(now), token: None },
        )
    };
    // RSA searches for primes, so its time is a matter of luck, and the mean says most.
    let (mut keys, started) = (vec![], cpu_time());
    while keys.len() < 2 || cpu_time() - started < ROUND {
        keys.push(generate(if keys.is_empty() { Role::Ksk } else { Role::Zsk })?);
    }
    let generate_seconds = (cpu_time() - started).as_secs_f64() / keys.len() as f64;
    let signer =
        |denial| Signer::new(apex, &keys[..2], Policy { denial, ..Policy::default() }, now);
    let (ahead, online, dnskey) =
        (signer(Denial::Nsec3)?, signer(Denial::Compact)?, &keys[1].dnskey);

    let set = zone.node_at(0).rrset(Rtype::SOA).context("the sample zone has no SOA")?;
    let mut rdata = Vec::new();
    let sign_seconds =
        seconds_for(|| Ok(ahead.sign_rrset(apex, set, now, |made| made.clone_into(&mut rdata))?))?;
    let rrsig = Rrsig::parse(&rdata).context("the signature cannot be read back")?;
    let verify_seconds = seconds_for(|| {
        dnskey.made(&rrsig, apex, set).then_some(()).context("the signature does not verify")
    })?;

    let mut missing = (0..).map(|number: u32| {
        let name = NameArray::child(format!("missing{number}").as_bytes(), apex)?;
        anyhow::Ok(Question { name: (*name).into(), qtype: Rtype::A })
    });
    let mut miss =
        |server: &mut LocalServer| server.query(&missing.next().context("out of names")??, None);
    let mut server = serve(zone, ahead, now)?;
    let dnskey_answer_bytes =
        server.query(&Question { name: apex.into(), qtype: Rtype::DNSKEY }, None)?.bytes;
    let nxdomain_bytes = (0..SAMPLE_MISSES)
        .try_fold(0, |most, _| miss(&mut server).map(|answer| answer.bytes.max(most)))?;
    let mut server = serve(zone, online, now)?;
    let online_seconds = seconds_for(|| {
        ensure!(miss(&mut server)?.authority.len() == 4, "the denial was not signed");
        Ok(())
    })?;

    Ok(Measured {
        name,
        algorithm: algorithm.to_string().to_lowercase(),
        bits: dnskey.bits(),
        generate_seconds,
        sign_seconds,
        verify_seconds,
        signature_bytes: rrsig.signature.len(),
        dnskey_answer_bytes,
        nxdomain_bytes,
        online_answers_per_second: online_seconds.recip().round(),
        resolver_core_share: validations_per_second * verify_seconds,
    })
}

fn serve(zone: &Zone, signer: Signer, now: Time) -> anyhow::Result<LocalServer> {
    let image =
        ZoneImage::compile(&signer.sign_zone(zone, None, now, budget::Build::unwatched())?.0)?;
    let mut served = ServedZone::from(ZoneVersion::from(image));
    if signer.policy().denial == Denial::Compact {
        Arc::make_mut(&mut served.policy).online_signer =
            Some(Arc::new(CompactDenialSigner(Some(signer.into()))));
    }
    Ok(LocalServer::new([served].into_iter().collect(), true))
}

fn seconds_for(mut work: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    (0..ROUNDS).try_fold(f64::INFINITY, |best, _| {
        let (started, mut spent, mut runs) = (cpu_time(), Duration::ZERO, 0_u32);
        while spent < ROUND {
            // Reading this clock is a system call, so it is read ever less often.
            let batch = runs / 4 + 1;
            (0..batch).try_for_each(|_| work())?;
            (spent, runs) = (cpu_time() - started, runs + batch);
        }
        Ok(best.min(spent.as_secs_f64() / f64::from(runs)))
    })
}

/// The time for which this thread has run. Waiting for a core on a busy machine adds nothing.
fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (0.0..=1e12).contains(number))
        .ok_or("give a number from 0 up")
}

fn share(text: &str) -> Result<f64, &'static str> {
    amount(text).ok().filter(|&share| share <= 1.0).ok_or("give a share from 0 to 1")
}

impl Comparison {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut row = |label: &str, cell: &dyn Fn(&Measured) -> String| {
            let cells: String =
                self.algorithms.iter().map(|one| format!("{:>10}", cell(one))).collect();
            writeln!(out, "{label:32}{cells}")
        };
        let size =
            |bytes: usize| format!("{}{bytes}", if bytes > UDP_SIZE.into() { "*" } else { "" });
        row("", &|one| one.name.into())?;
        row("generate a key, ms", &|one| format!("{:.2}", one.generate_seconds * 1e3))?;
        row("sign, µs", &|one| format!("{:.1}", one.sign_seconds * 1e6))?;
        row("verify, µs", &|one| format!("{:.1}", one.verify_seconds * 1e6))?;
        row("signature, bytes", &|one| one.signature_bytes.to_string())?;
        row("DNSKEY answer (KSK, ZSK), bytes", &|one| size(one.dnskey_answer_bytes))?;
        row("NXDOMAIN (NSEC3), bytes", &|one| size(one.nxdomain_bytes))?;
        row("online answers a second a core", &|one| one.online_answers_per_second.to_string())?;
        row("a resolver's share of one core", &|one| {
            format!("{:.1}%", one.resolver_core_share * 100.0)
        })?;
        let Resolver {
            upstream_queries,
            responses_per_query,
            share_signed,
            signatures_per_response,
            share_validated,
        } = self.resolver;
        writeln!(out, "\n* over {UDP_SIZE} bytes: the resolver must ask again over TCP")?;
        writeln!(out, "Times are CPU time.")?;
        writeln!(
            out,
            "The resolver validates {:.0} signatures a second: {upstream_queries} upstream queries \
             × {responses_per_query} responses\n× {share_signed} signed × {signatures_per_response} \
             signatures × {share_validated} validated. Each factor is a flag; see --help.",
            self.validations_per_second
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_off_the_core_is_not_counted() {
        let started = cpu_time();
        std::thread::sleep(ROUND * 10);
        assert!(cpu_time() - started < ROUND * 5);
    }
}
