//! `zonecast key sign-ksr`: signs a request, on the machine that has the KSKs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use config::Dnssec;
use diagnostic::Diagnostic;
use dnssec::{Key, KeyRequest, Time, UnsignedBundle, list_tags};
use wire::{Name, NameBuf};
use zone_manager::DsRecord;

use super::time_arg;
use crate::report::count;
use crate::terminal::{self, Failure};
use crate::zone_keys::KeyArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The zone's name
    zone: NameBuf,
    /// The request, from `key ksr` or `dnssec-ksr request`
    file: PathBuf,
    #[command(flatten)]
    key_args: KeyArgs,
    /// The end of the period [default: the time of the request's last bundle]
    #[arg(long, value_name = "TIME", value_parser = time_arg)]
    until: Option<Time>,
    /// How long a bundle is valid [default: 14d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    signature_lifetime: Option<Duration>,
    /// By how much bundles overlap [default: half the lifetime]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    signature_refresh: Option<Duration>,
    /// Make no CDS and CDNSKEY
    #[arg(long)]
    no_cds: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let (zone, now) = (&*args.zone, Time::now());
    let zone_keys = args.key_args.open(zone)?;
    let table = zone_keys.table.clone();
    let table = Dnssec {
        signature_lifetime: args.signature_lifetime.or(table.signature_lifetime),
        signature_refresh: args.signature_refresh.or(table.signature_refresh),
        cds: table.cds && !args.no_cds,
        ..table
    };
    table.check().map_err(Failure::Usage)?;
    let (request, keys) = (KeyRequest::read(zone, &args.file)?, zone_keys.keys(zone)?);
    let (until, delay) =
        (args.until.unwrap_or(request.last_start()), table.rules.propagation_delay);
    let refusal = |problem| anyhow!("cannot sign {}: {problem}", args.file.display());
    let planned = request.plan(&keys, &table.policy(), delay, now, until).map_err(refusal)?;
    show(zone, &planned);
    let response = request.sign(&planned)?;
    if let Err(problem) = response.check_rollovers(delay) {
        terminal::note(Diagnostic::warning(problem, "`key import-skr` refuses this response"));
    }
    let text = response.to_text(now).map_err(refusal)?;
    terminal::print(|out| out.write_all(text.as_bytes()))
}

/// A line for each change of keys, and each key's digest, to compare with the other machine's.
fn show(zone: &Name, planned: &[UnsignedBundle<'_>]) {
    let Some(last) = planned.last() else { return };
    terminal::note(format_args!(
        "signing {} of `{zone}`, valid until {}, with a TTL of {} s\n{:14}  {:20}  {:14}  {:14}  CDS",
        count(planned.len(), "bundle"),
        last.expires,
        last.ttl,
        "from",
        "ZSKs",
        "KSKs",
        "signed by",
    ));
    let tags = |keys: &[&Key]| list_tags(&keys.iter().map(|key| key.dnskey.id()).collect());
    let mut shown = String::new();
    for UnsignedBundle { start, zsks, ksks, signers, for_parent, .. } in planned {
        let zsks = list_tags(&zsks.iter().map(|key| key.id()).collect());
        let line =
            format!("{zsks:20}  {:14}  {:14}  {}", tags(ksks), tags(signers), tags(for_parent));
        if line != shown {
            terminal::note(format_args!("{start}  {}", line.trim_end()));
        }
        shown = line;
    }
    let mut seen = BTreeSet::new();
    for zsk in planned.iter().flat_map(|it| it.zsks).filter(|key| seen.insert(key.rdata())) {
        let DsRecord { tag, digest, .. } = DsRecord::of(zone, zsk);
        terminal::note(format_args!("ZSK {tag:<5}  {}  SHA-256 {digest}", zsk.algorithm()));
    }
}
