//! Which queries a running server answers differently from zone files, or from another server.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::bail;
use config::Address;
use diagnostic::Diagnostic;
use load::Content;
use serde::Serialize;
use server::local_query::{Answer, LocalServer, Question};
use wire::{Name, NameArray, NameBuf, Rtype};
use zone::ZoneRead;

use super::agreement::{differ, is_failure};
use super::answers::{Changed, Queries};
use super::live_server::LiveServer;
use crate::offline_server::offline_server;
use crate::report::Report;
use crate::terminal::{self, Failure};

/// No burden for a server that is in service.
const DEFAULT_RATE: u32 = 1000;
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(600);
/// The queries are held in memory.
const MAX_QUERIES: usize = 10_000_000;
/// The answers that differ are held too, and nobody reads more of them.
const MAX_CHANGED: usize = 10_000;
/// Stands for the names that a zone lacks, and for those that a wildcard covers.
const ABSENT_LABEL: &[u8] = b"zonecast-diff";

#[derive(clap::Args)]
#[group(id = "live")]
pub(super) struct Args {
    /// Ask the servers for the names and types of this file, folder or image [default: the other side]
    #[arg(long, value_name = "SOURCE", conflicts_with = "queries")]
    names: Option<PathBuf>,
    /// Send a server at most so many queries a second [default: 1000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Stop asking a server after this time, such as 90s or 1h [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
}

impl Args {
    pub(super) fn is_given(&self) -> bool {
        self.names.is_some() || self.rate.is_some() || self.time_limit.is_some()
    }
}

enum Side {
    Live(LiveServer),
    Offline(Box<LocalServer>),
}

#[derive(Serialize)]
struct Comparison<'a> {
    queries: usize,
    /// Whether every query was asked.
    complete: bool,
    changed: Vec<Changed<'a>>,
    /// The zones that neither side serves. A name stands for itself if its zone is not known.
    not_compared: Vec<NameBuf>,
}

/// The server that an argument names, if it starts with `@`.
pub(super) fn address(argument: &Path) -> anyhow::Result<Option<SocketAddr>> {
    let Some(text) = argument.to_str().and_then(|text| text.strip_prefix('@')) else {
        return Ok(None);
    };
    match text.parse::<Address>() {
        Ok(address) => Ok(Some(address.or_port(Address::DNS_PORT))),
        Err(problem) => bail!(Failure::Usage(format!("{problem}; a file is given as ./@NAME"))),
    }
}

pub(super) fn compare(
    args: &super::Args,
    servers: [Option<SocketAddr>; 2],
    mut queries: Option<Queries>,
    mut report: Report,
) -> anyhow::Result<()> {
    let Args { names, rate, time_limit } = &args.live_args;
    let mut apexes = HashSet::<NameBuf>::new();
    let mut read = |path| {
        let zones = args.read_args.zones(slice::from_ref(path), &mut report)?;
        apexes.extend(zones.iter().map(|zone| zone.apex().into()));
        anyhow::Ok(zones)
    };
    if let Some(path) = names {
        queries = Some(queries_for(&read(path)?));
    }
    let mut open = |path, server| match server {
        Some(address) => anyhow::Ok(Side::Live(LiveServer::new(address, args.dnssec))),
        None => {
            let zones = read(path)?;
            queries.get_or_insert_with(|| queries_for(&zones));
            Ok(Side::Offline(Box::new(offline_server(zones, args.dnssec)?)))
        }
    };
    let (mut old, mut new) = (open(&args.old, servers[0])?, open(&args.new, servers[1])?);
    let Some(queries) = queries else {
        bail!(Failure::Usage("two servers need --names or --queries, to say what to ask".into()));
    };

    let (start, mut asked, mut changed) = (Instant::now(), 0, Vec::new());
    let (mut unserved, mut failed) = (HashSet::<&Name>::new(), 0);
    let (interval, mut next) = (Duration::from_secs(1) / rate.unwrap_or(DEFAULT_RATE), start);
    let bar = terminal::progress("asking", queries.len() as u64);
    for (question, count) in bar.wrap_iter(queries.iter().take(MAX_QUERIES)) {
        thread::sleep(next.saturating_duration_since(Instant::now()));
        if start.elapsed() >= time_limit.unwrap_or(DEFAULT_TIME_LIMIT)
            || changed.len() == MAX_CHANGED
        {
            break;
        }
        next = Instant::now() + interval;
        let (old, new) = (old.query(question), new.query(question));
        let (old, new) = (report.require(as_diagnostic(old))?, report.require(as_diagnostic(new))?);
        asked += 1;
        let have_failed = is_failure(&old) && is_failure(&new);
        // The server of a parent zone answers for a child that it lacks, but without its SOA.
        let lacks_zone = |answer: &Answer| {
            question.qtype == Rtype::SOA
                && apexes.contains(&question.name)
                && !answer.answer.iter().any(|record| record.rtype == Rtype::SOA)
        };
        if have_failed || (lacks_zone(&old) && lacks_zone(&new)) {
            let mut above = question.name.ancestors();
            unserved.insert(above.find(|&name| apexes.contains(name)).unwrap_or(&question.name));
        }
        if have_failed {
            failed += 1;
        } else if differ(&old, &new) {
            changed.push(Changed { question, count: *count, old, new });
        }
    }
    drop(bar);
    let mut not_compared = Vec::from_iter(unserved.into_iter().map(NameBuf::from));
    not_compared.sort_unstable_by(|a, b| a.canonical_cmp(b));
    let complete = asked == queries.len();
    let comparison = Comparison { queries: asked, complete, changed, not_compared };
    if let Some(first) = comparison.not_compared.first() {
        let more = match comparison.not_compared.len() - 1 {
            0 => String::new(),
            others => format!(", nor {others} more"),
        };
        let advice = "check that both have the zone loaded, and that this machine may query it";
        report
            .add(Diagnostic::error(format!("neither side serves `{first}`{more}"), advice).into());
    }
    if !comparison.complete {
        let advice = match comparison.changed.len() {
            MAX_CHANGED => "mend the differences so far, and compare again",
            _ => "raise --time-limit or --rate, or compare fewer zones at once",
        };
        let message = format!("only {asked} of {} queries were asked", queries.len());
        report.add(Diagnostic::error(message, advice).into());
    }
    report.finish(complete && comparison.not_compared.is_empty(), &comparison, |out| {
        comparison.changed.iter().try_for_each(|changed| changed.write(out))?;
        comparison
            .not_compared
            .iter()
            .try_for_each(|zone| writeln!(out, "; not compared: {zone}"))?;
        writeln!(out, "; {} of {} answers differ", comparison.changed.len(), asked - failed)
    })
}

fn as_diagnostic(result: anyhow::Result<Answer>) -> Result<Answer, Diagnostic> {
    result.map_err(|error| {
        error.downcast().unwrap_or_else(|error| Diagnostic::error(error.to_string(), ""))
    })
}

impl Side {
    fn query(&mut self, question: &Question) -> anyhow::Result<Answer> {
        match self {
            Self::Live(server) => server.query(question),
            Self::Offline(server) => server.query(question, None),
        }
    }
}

/// Each set of each name, a name for each wildcard, and both kinds of denial.
fn queries_for(zones: &[Content]) -> Queries {
    let mut queries = Queries::new();
    let absent = |parent: &Name| NameArray::from_text(ABSENT_LABEL, parent).ok();
    for zone in zones {
        let mut nodes = zone.nodes();
        while let Some(node) = nodes.next().filter(|_| queries.len() <= MAX_QUERIES) {
            let mut ask =
                |name: &Name, qtype| queries.push((Question { name: name.into(), qtype }, 1));
            let covered = node.owner.parent().filter(|_| node.owner.is_wildcard()).and_then(absent);
            let types = node.rrsets().map(|set| set.rtype());
            for qtype in types.filter(|it| ![Rtype::RRSIG, Rtype::NSEC, Rtype::NSEC3].contains(it))
            {
                ask(node.owner, qtype);
                covered.iter().for_each(|name| ask(name, qtype));
            }
            if node.owner == zone.apex() {
                // A signer adds these to a zone whose file lacks them, and no apex has a CNAME.
                let others =
                    [Rtype::DNSKEY, Rtype::CDS, Rtype::CDNSKEY, Rtype::NSEC3PARAM, Rtype::CNAME];
                others.into_iter().filter(|&it| !node.has(it)).for_each(|it| ask(node.owner, it));
                absent(node.owner).iter().for_each(|name| ask(name, Rtype::CNAME));
            }
        }
    }
    queries
}
