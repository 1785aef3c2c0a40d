//! `zonecast query`: the daemon's answer, without a daemon.

use std::io::{self, Write};
use std::path::PathBuf;
use std::slice;

use answer::{Explanation, Provenance};
use serde::Serialize;
use wire::{Name, NameBuf, Rtype};

use crate::json::JsonRecord;
use crate::offline_server::{Answer, OfflineServer, Question, parse_qtype};
use crate::report::Report;
use crate::sources::ReadArgs;
use crate::terminal::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A zone file, a folder of zone files, or a .zdb image
    source: PathBuf,
    /// The name to ask for
    name: NameBuf,
    /// The type to ask for
    #[arg(value_name = "TYPE", default_value = "A", value_parser = parse_qtype)]
    qtype: Rtype,
    /// Set the DO bit, to get signatures and proofs
    #[arg(long)]
    dnssec: bool,
    /// Say which zone, node and rule gave each record
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct QueryResult<'a> {
    #[serde(flatten)]
    question: &'a Question,
    /// The zone that answered.
    zone: Option<&'a Name>,
    #[serde(flatten)]
    answer: &'a Answer,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<Vec<Reason<'a>>>,
}

#[derive(Serialize)]
struct Reason<'a> {
    record: JsonRecord<'a>,
    node: &'a Name,
    rule: &'static str,
    reason: String,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut report = Report::new(args.format);
    let zones = args.read_args.zones(slice::from_ref(&args.source), &mut report)?;
    let question = Question { name: args.name, qtype: args.qtype };
    let mut why = Explanation::default();
    let answer = OfflineServer::new(zones, args.dnssec)?.query(&question, Some(&mut why))?;

    let records = answer.sections().into_iter().flat_map(|(_, records)| records);
    let reasons = records.zip(&why.records).map(|(record, Provenance { node, rule })| Reason {
        record: record.view().into(),
        node,
        rule: rule.name(),
        reason: rule.to_string(),
    });
    let explanation = args.explain.then(|| reasons.collect());
    let result = QueryResult {
        question: &question,
        zone: why.zone.as_deref(),
        answer: &answer,
        explanation,
    };
    report.finish(true, &result, |out| result.write(out))
}

impl QueryResult<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, ";; {} IN {}", self.question.name, self.question.qtype)?;
        self.answer.write_status(out)?;
        match (&self.explanation, self.zone) {
            (None, _) => {}
            (Some(_), Some(zone)) => writeln!(out, ";; zone: {zone}")?,
            (Some(_), None) => writeln!(out, ";; no zone of this source answers the query")?,
        }
        let mut reasons = self.explanation.iter().flatten();
        for (title, records) in self.answer.sections() {
            if !records.is_empty() {
                writeln!(out, "\n;; {title}")?;
            }
            for record in records {
                writeln!(out, "{}", zonefile::to_text(record.view()))?;
                if let Some(Reason { node, reason, .. }) = reasons.next() {
                    writeln!(out, ";   node {node}: {reason}")?;
                }
            }
        }
        Ok(())
    }
}
