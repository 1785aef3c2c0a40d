//! The zones that are measured. The same scale always gives the same text.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;
use testkit::Scratch;

use crate::harness::Harness;
use crate::server::Subject;
use crate::usage::run_to_end;

/// The apex of every workload but hosting.
pub(crate) const TLD: &str = "tld";

/// The companies that run most delegations' servers. A few of them have most of the customers.
const PROVIDERS: usize = 20_000;
const SHARE_WITH_OWN_SERVERS: f64 = 0.02;
const SHARE_WITH_THREE_SERVERS: f64 = 0.28;

pub(crate) const CONSONANTS: &[u8] = b"bcdfghjklmnprstvwz";
pub(crate) const VOWELS: &[u8] = b"aeiou";
pub(crate) const APEX_TEXT: &str = "\
tld. 3600 IN SOA ns1.nic.tld. hostmaster.nic.tld. 1 3600 600 2419200 600
tld. 3600 IN NS ns1.nic.tld.
ns1.nic.tld. 3600 IN A 192.0.2.1
tld. 3600 IN NS ns2.nic.tld.
ns2.nic.tld. 3600 IN A 192.0.2.2
tld. 3600 IN NS ns3.nic.tld.
ns3.nic.tld. 3600 IN A 192.0.2.3
";

/// No trial shrinks a workload below the smallest one.
const FEWEST_NAMES: usize = 500;

#[derive(Clone, Copy)]
pub(crate) struct WorkloadSpec {
    pub(crate) name: &'static str,
    names: usize,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Delegations { ds_share: f64, signed: bool },
    Zones,
}

const SIGNED_TLD: Kind = Kind::Delegations { ds_share: 0.28, signed: true };

pub(crate) const ROOT500: WorkloadSpec = WorkloadSpec {
    name: "root500",
    names: 500,
    kind: Kind::Delegations { ds_share: 0.0, signed: false },
};
pub(crate) const TLD1M: WorkloadSpec =
    WorkloadSpec { name: "tld1m", names: 1_000_000, kind: SIGNED_TLD };
pub(crate) const UNSIGNED_TLD1M: WorkloadSpec = WorkloadSpec {
    name: "unsigned-tld1m",
    names: 1_000_000,
    kind: Kind::Delegations { ds_share: 0.28, signed: false },
};
pub(crate) const NL: WorkloadSpec = WorkloadSpec { name: "nl", names: 5_300_000, kind: SIGNED_TLD };
pub(crate) const NL_TENTH: WorkloadSpec =
    WorkloadSpec { name: "nl-tenth", names: 530_000, kind: SIGNED_TLD };
pub(crate) const SE: WorkloadSpec = WorkloadSpec {
    name: "se",
    names: 1_000_000,
    kind: Kind::Delegations { ds_share: 0.0043, signed: false },
};
pub(crate) const HOSTING: WorkloadSpec =
    WorkloadSpec { name: "hosting", names: 100_000, kind: Kind::Zones };

/// A spec's files in the cache.
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    /// The first label of each delegation or zone, in random order.
    pub(crate) labels: Vec<String>,
    kind: Kind,
    folder: PathBuf,
}

/// Fills the cache.
pub(crate) fn prepare(harness: &Harness) -> Result<()> {
    for spec in [ROOT500, HOSTING, SE, TLD1M, NL_TENTH, NL] {
        let workload = Workload::open(harness, spec)?;
        if harness.peers.contains(&Subject::Bind) && [TLD1M.name, NL.name].contains(&spec.name) {
            workload.bind_raw(harness)?;
        }
    }
    Ok(())
}

impl Workload {
    pub(crate) fn open(harness: &Harness, spec: WorkloadSpec) -> Result<Self> {
        Self::of_size(harness, spec, harness.scaled(spec.names).max(FEWEST_NAMES))
    }

    pub(crate) fn of_size(
        harness: &Harness,
        WorkloadSpec { name, kind, .. }: WorkloadSpec,
        names: usize,
    ) -> Result<Self> {
        let folder = harness.cache.join(format!("{name}-{names}"));
        cached(harness, &folder, |scratch, temporary| {
            generate(harness, scratch, temporary, kind, names)
        })?;
        let labels = fs::read_to_string(folder.join("labels"))?.lines().map(String::from).collect();
        Ok(Self { name, labels, kind, folder })
    }

    /// The zone file, or the folder of them.
    pub(crate) fn source(&self) -> PathBuf {
        self.folder.join(if self.is_hosting() { "zones" } else { "tld.zone" })
    }

    /// Each zone's name and file.
    pub(crate) fn zones(&self) -> Vec<(String, PathBuf)> {
        let file = |apex: &str| {
            if self.is_hosting() {
                self.source().join(format!("{apex}.zone"))
            } else {
                self.source()
            }
        };
        self.apexes().into_iter().map(|apex| (apex.clone(), file(&apex))).collect()
    }

    pub(crate) fn apexes(&self) -> Vec<String> {
        if self.is_hosting() {
            self.labels.iter().map(|label| format!("{label}.example")).collect()
        } else {
            vec![TLD.into()]
        }
    }

    pub(crate) fn is_hosting(&self) -> bool {
        matches!(self.kind, Kind::Zones)
    }

    pub(crate) fn is_signed(&self) -> bool {
        matches!(self.kind, Kind::Delegations { signed: true, .. })
    }

    /// The zone in BIND's `raw` format.
    pub(crate) fn bind_raw(&self, harness: &Harness) -> Result<PathBuf> {
        let path = self.folder.join("tld.raw");
        cached(harness, &path, |scratch, temporary| {
            let mut command = scratch.command("named-compilezone");
            command
                .args(["-i", "none", "-F", "raw", "-o"])
                .arg(temporary)
                .arg(TLD)
                .arg(self.source());
            run_to_end(&mut command, harness.timeout() * 10).map(drop)
        })?;
        Ok(path)
    }
}

/// Makes `path` unless it exists, so that it appears whole or not at all.
fn cached(
    harness: &Harness,
    path: &Path,
    make: impl FnOnce(&Scratch, &Path) -> Result<()>,
) -> Result<()> {
    if !path.exists() {
        eprintln!("   making {}", path.display());
        let scratch = harness.scratch();
        make(&scratch, &scratch.join("temporary"))?;
        fs::rename(scratch.join("temporary"), path)?;
    }
    Ok(())
}

fn generate(
    harness: &Harness,
    scratch: &Scratch,
    folder: &Path,
    kind: Kind,
    names: usize,
) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let mut labels = labels(&mut rng, names);
    fs::create_dir(folder)?;
    match kind {
        Kind::Zones => {
            fs::create_dir(folder.join("zones"))?;
            for label in &labels {
                fs::write(
                    folder.join(format!("zones/{label}.example.zone")),
                    hosted_zone(label, 1, rng.u8(..)),
                )?;
            }
        }
        Kind::Delegations { ds_share, signed: false } => {
            write_tld(&folder.join("tld.zone"), &labels, ds_share, &mut rng)?
        }
        Kind::Delegations { ds_share, signed: true } => {
            write_tld(&scratch.join("unsigned"), &labels, ds_share, &mut rng)?;
            run_to_end(
                &mut harness.zonecast(
                    Subject::Zonecast,
                    scratch,
                    &["key", "generate", TLD, "--key-dir", "keys"],
                ),
                harness.timeout(),
            )?;
            let mut sign = harness.zonecast(
                Subject::Zonecast,
                scratch,
                &["sign", "unsigned", "--origin", TLD, "--key-dir", "keys"],
            );
            sign.args(["--denial", "nsec3-opt-out", "-o"]).arg(folder.join("tld.zone"));
            run_to_end(&mut sign, harness.timeout() * 10)?;
        }
    }
    rng.shuffle(&mut labels);
    Ok(fs::write(folder.join("labels"), labels.join("\n"))?)
}

/// Distinct, sorted words of three to eight syllables.
fn labels(rng: &mut Rng, count: usize) -> Vec<String> {
    let mut labels = BTreeSet::new();
    while labels.len() < count {
        let syllables = rng.usize(3..=8);
        let letters = [CONSONANTS, VOWELS].into_iter().cycle().take(2 * syllables);
        labels.insert(
            letters
                .map(|choices| char::from(choices[rng.usize(..choices.len())]))
                .collect::<String>(),
        );
    }
    labels.into_iter().collect()
}

/// The name servers of one delegation.
pub(crate) struct Servers {
    /// An index into [`providers`]. Absent if they are below the delegation.
    pub(crate) provider: Option<usize>,
    pub(crate) count: u8,
}

impl Servers {
    pub(crate) fn choose(rng: &mut Rng) -> Self {
        let has_provider = rng.f64() >= SHARE_WITH_OWN_SERVERS;
        let provider = has_provider.then(|| (rng.f64().powi(4) * PROVIDERS as f64) as usize);
        Self { provider, count: 2 + u8::from(rng.f64() < SHARE_WITH_THREE_SERVERS) }
    }
}

pub(crate) fn providers(rng: &mut Rng) -> Vec<String> {
    let names = labels(rng, PROVIDERS).into_iter();
    names.map(|name| format!("{name}.{}", ["com", "net", "org"][rng.usize(..3)])).collect()
}

fn write_tld(path: &Path, delegations: &[String], ds_share: f64, rng: &mut Rng) -> Result<()> {
    let providers = providers(rng);
    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(APEX_TEXT.as_bytes())?;
    for label in delegations {
        let owner = format!("{label}.tld");
        let Servers { provider, count } = Servers::choose(rng);
        let domain = provider.map_or(&owner, |index| &providers[index]);
        for n in 1..=count {
            writeln!(out, "{owner}. 3600 IN NS ns{n}.{domain}.")?;
            if provider.is_none() {
                writeln!(out, "ns{n}.{domain}. 3600 IN A 198.51.100.{}", rng.u8(..))?;
            }
        }
        if rng.f64() < ds_share {
            writeln!(
                out,
                "{owner}. 3600 IN DS {} 13 2 {:032X}{:032X}",
                rng.u16(..),
                rng.u128(..),
                rng.u128(..)
            )?;
        }
    }
    Ok(out.flush()?)
}

/// A customer's ten records.
pub(crate) fn hosted_zone(label: &str, serial: u32, host: u8) -> String {
    format!(
        r#"$ORIGIN {label}.example.
$TTL 3600
@ SOA ns1.host.example. hostmaster.host.example. {serial} 3600 600 2419200 600
@ NS ns1.host.example.
@ NS ns2.host.example.
@ A 192.0.2.{host}
@ AAAA 2001:db8::{host:x}
@ MX 10 mail
@ TXT "v=spf1 mx -all"
www CNAME @
mail A 198.51.100.{host}
_dmarc TXT "v=DMARC1; p=reject"
"#
    )
}
