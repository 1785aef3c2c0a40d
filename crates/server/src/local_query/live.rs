//! `ctl query`: what the daemon would answer a given client, and why.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use answer::{Explanation, Rule, ServedZones, Settings};
use anyhow::ensure;
use serde::{Deserialize, Serialize};
use wire::{NameBuf, Rtype, ZoneName, rdata};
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
    /// The address of ours that the client sends to [default: the first in `listen` of its family]
    #[arg(long, value_name = "ADDRESS")]
    to: Option<IpAddr>,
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
        let Self { from, to, key, dnssec, explain, .. } = self;
        if let Some(key) = &key {
            ensure!(zones.tsig_key(key).is_some(), "there is no TSIG key `{key}`");
        }
        let (address, now) = (from.unwrap_or(Ipv4Addr::LOCALHOST.into()), zones.unix_time() as u32);
        let (config, snapshot) = (zones.config(), zones.snapshot().load_full());
        let mut listened = config.server.listen.iter().map(|it| it.ip());
        let to =
            to.or(listened.find(|it| it.is_ipv4() == address.is_ipv4() && !it.is_unspecified()));
        let loopback =
            if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let view = snapshot.view_for(address, to.unwrap_or(loopback), key.as_deref());
        let server = LocalServer::new(snapshot.zones_in(view).clone(), dnssec);
        let mut server =
            LocalServer { settings, address: address.to_canonical(), key, now, ..server };
        let mut why = Explanation::default();
        let answer = server.query(&question, Some(&mut why))?;
        let mut result = QueryResult::new(question, answer, &why, explain);
        result.view = view.map(|it| it.name.clone());
        match why.zone.as_ref().and_then(|apex| server.zones.get(apex)) {
            _ if !explain => {}
            Some(zone) => add_sources(&mut result, &why, &zone.name(), zones),
            None => result.cause = Some(server.cause_of_error(&result.question, zones)),
        }
        Ok(result)
    }

    fn question(&self) -> anyhow::Result<Question> {
        let (name, qtype) = match (&self.name, self.reverse) {
            (Some(name), None) => (name.clone(), Rtype::A),
            (None, Some(address)) => (wire::reverse_name(address), Rtype::PTR),
            _ => anyhow::bail!("give either `name` or `reverse`"),
        };
        Ok(Question { name, qtype: self.qtype.unwrap_or(qtype) })
    }
}

impl LocalServer {
    fn cause_of_error(&self, question: &Question, zones: &ZoneManager) -> String {
        let Some(zone) = zone_for(&self.zones, question) else {
            let snapshot = zones.snapshot().load();
            let other =
                snapshot.views().iter().find(|view| zone_for(&view.own, question).is_some());
            return match other {
                Some(view) => format!(
                    "the name's zone is in the view {}, which this client does not get",
                    view.name
                ),
                None => "no zone here holds the name".into(),
            };
        };
        let (apex, list) = (&zone.name(), zone.policy.allow_query.as_ref());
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
fn zone_for<'z>(snapshot: &'z ServedZones, question: &Question) -> Option<&'z answer::ServedZone> {
    let parent = question.name.parent().filter(|_| question.qtype == Rtype::DS);
    parent.into_iter().chain([&*question.name]).find_map(|name| Some(snapshot.closest(name)?.0))
}

fn add_sources(result: &mut QueryResult, why: &Explanation, apex: &ZoneName, zones: &ZoneManager) {
    let Some(sources) = zones.sources_of(apex, result.view.as_ref()) else { return };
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
