//! `ctl query`: what the daemon would answer a given client, and why.

use std::net::{IpAddr, Ipv4Addr};

use answer::{Explanation, Rule, Settings, Snapshot};
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use snapshot::HasApex;
use wire::{Name, NameBuf, Rtype, rdata};
use zone_manager::ZoneManager;

use super::{LocalServer, QueryResult, Question, parse_qtype};

#[derive(Debug, clap::Args, Serialize, Deserialize)]
pub struct LiveQuery {
    /// The name to ask for
    #[arg(required_unless_present = "reverse")]
    name: Option<NameBuf>,
    /// The type to ask for [default: A]
    #[arg(value_name = "TYPE", value_parser = parse_qtype)]
    #[serde(rename = "type")]
    qtype: Option<Rtype>,
    /// Ask for the PTR of this address
    #[arg(short = 'x', value_name = "ADDRESS", conflicts_with = "name")]
    reverse: Option<IpAddr>,
    /// The client's address [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    from: Option<IpAddr>,
    /// The TSIG key that the client signs with
    #[arg(long, value_name = "NAME")]
    key: Option<NameBuf>,
    /// Set the DO bit, to get signatures and proofs
    #[arg(long)]
    #[serde(default)]
    dnssec: bool,
    /// Say where each record came from, or why there is none
    #[arg(long)]
    #[serde(default)]
    explain: bool,
}

impl LiveQuery {
    pub(crate) fn run(
        self,
        zones: &ZoneManager,
        settings: Settings,
    ) -> anyhow::Result<QueryResult> {
        let question = self.question()?;
        let Self { from, key, dnssec, explain, .. } = self;
        if let Some(key) = &key {
            ensure!(zones.tsig_key(key).is_some(), "there is no TSIG key `{key}`");
        }
        let (address, now) = (from.unwrap_or(Ipv4Addr::LOCALHOST.into()), zones.unix_time() as u32);
        let server = LocalServer::new(zones.snapshot().load_full(), dnssec);
        let mut server =
            LocalServer { settings, address: address.to_canonical(), key, now, ..server };
        let mut why = Explanation::default();
        let answer = server.query(&question, Some(&mut why))?;
        let mut result = QueryResult::new(question, answer, &why, explain);
        match &why.zone {
            _ if !explain => {}
            Some(apex) => add_sources(&mut result, &why, apex, zones),
            None => result.cause = Some(server.cause_of_error(&result.question, zones)),
        }
        Ok(result)
    }

    fn question(&self) -> anyhow::Result<Question> {
        let (name, qtype) = match (&self.name, self.reverse) {
            // People type an international name, and clients ask for its ASCII form.
            (Some(name), None) => {
                (name.to_ascii_form().as_deref().unwrap_or(name).into(), Rtype::A)
            }
            (None, Some(address)) => {
                (reverse_name(address).context("no reverse name")?, Rtype::PTR)
            }
            _ => anyhow::bail!("give either `name` or `reverse`"),
        };
        Ok(Question { name, qtype: self.qtype.unwrap_or(qtype) })
    }
}

impl LocalServer {
    fn cause_of_error(&self, question: &Question, zones: &ZoneManager) -> String {
        let Some(zone) = zone_for(&self.snapshot, question) else {
            return "no zone here holds the name".into();
        };
        let (apex, list) = (zone.zone_apex(), zone.policy.allow_query.as_ref());
        if list.is_some_and(|list| !list.allows(self.address, self.key.as_deref())) {
            let key = self.key.as_ref().map_or("no key".into(), |key| format!("the key {key}"));
            format!("{apex} is private, and does not admit {} with {key}", self.address)
        } else if zone.version().is_none() {
            let status = zones.zone_statuses(Some(apex)).unwrap_or_default();
            let problem = status.first().and_then(|it| it.problem.as_deref());
            format!("{apex} has no version to serve: {}", problem.unwrap_or("it is loading"))
        } else {
            format!("no zone answers a query for {}", question.qtype)
        }
    }
}

/// The DS is on the parent's side of its cut (RFC 4035 §3.1.4.1).
fn zone_for<'z>(snapshot: &'z Snapshot, question: &Question) -> Option<&'z answer::ServedZone> {
    let parent = question.name.parent().filter(|_| question.qtype == Rtype::DS);
    parent.into_iter().chain([&*question.name]).find_map(|name| Some(snapshot.closest(name)?.0))
}

fn add_sources(result: &mut QueryResult, why: &Explanation, apex: &Name, zones: &ZoneManager) {
    let Some(sources) = zones.sources_of(apex) else { return };
    for (reason, provenance) in result.explanation.iter_mut().flatten().zip(&why.records) {
        let is_made = matches!(provenance.rule, Rule::SynthesizedCname | Rule::CompactDenial);
        reason.source = (!is_made).then(|| sources.of_record(&reason.node, &reason.record));
    }
    if why.records.iter().any(|it| matches!(it.rule, Rule::NoData | Rule::NoName)) {
        let cname = result.answer.answer.iter().rfind(|record| record.rtype == Rtype::CNAME);
        let target = cname.and_then(|it| rdata::names(Rtype::CNAME, &it.rdata).next());
        let (name, qtype) = (target.unwrap_or(&result.question.name), result.question.qtype);
        result.blocked_wildcard = sources.blocked_wildcard(name, qtype);
        result.removed = sources.of_removal(name, qtype);
    }
}

/// RFC 1035 §3.5, RFC 3596 §2.5.
fn reverse_name(address: IpAddr) -> Option<NameBuf> {
    let (labels, top) = match address {
        IpAddr::V4(it) => (it.octets().map(|byte| format!("{byte}.")).to_vec(), "in-addr.arpa"),
        IpAddr::V6(it) => (
            it.octets().map(|byte| format!("{:x}.{:x}.", byte & 15, byte >> 4)).to_vec(),
            "ip6.arpa",
        ),
    };
    (String::from_iter(labels.into_iter().rev()) + top).parse().ok()
}
