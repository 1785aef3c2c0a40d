//! An answer with its explanation, as JSON and as text.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use answer::{Explanation, Provenance};
use diagnostic::Printable;
use serde::{Deserialize, Serialize};
use wire::{NameBuf, Record, ViewName};
use zone_manager::{BlockedWildcard, ChangeSource, RecordSource, SourceKind};

use super::{Answer, Question, json};

#[derive(Serialize, Deserialize)]
pub struct QueryResult {
    #[serde(flatten)]
    pub(super) question: Question,
    /// The client's, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) view: Option<ViewName>,
    /// The zone that answered.
    pub(super) zone: Option<NameBuf>,
    #[serde(flatten)]
    pub(super) answer: Answer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) explanation: Option<Vec<Reason>>,
    /// Why the query got an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) blocked_wildcard: Option<BlockedWildcard>,
    /// The change that removed the records that were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) removed: Option<ChangeSource>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reason {
    #[serde(serialize_with = "json::record", deserialize_with = "json::read_record")]
    pub(super) record: Record,
    pub(super) node: NameBuf,
    rule: String,
    reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<RecordSource>,
}

impl QueryResult {
    pub fn new(question: Question, answer: Answer, why: &Explanation, explains: bool) -> Self {
        let records = answer.sections().into_iter().flat_map(|(_, records)| records);
        let reasons = records.zip(&why.records).map(|(record, Provenance { node, rule })| Reason {
            record: record.clone(),
            node: node.clone(),
            rule: rule.name().into(),
            reason: rule.to_string(),
            source: None,
        });
        let (explanation, zone) = (explains.then(|| reasons.collect()), why.zone.clone());
        let (cause, blocked_wildcard, removed) = (None, None, None);
        Self { question, view: None, zone, answer, explanation, cause, blocked_wildcard, removed }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, ";; {} IN {}", self.question.name, self.question.qtype)?;
        if let Some(form) = self.question.name.to_unicode_form() {
            writeln!(out, ";; the name is the ASCII form of {}", Printable(&form))?;
        }
        self.answer.write_status(out)?;
        self.view.iter().try_for_each(|view| writeln!(out, ";; view: {}", Printable(view)))?;
        match (&self.explanation, &self.zone, &self.cause) {
            (None, ..) => {}
            (.., Some(cause)) => writeln!(out, ";; {}", Printable(cause))?,
            (_, Some(zone), _) => writeln!(out, ";; zone: {zone}")?,
            (_, None, _) => writeln!(out, ";; no zone of this source answers the query")?,
        }
        if let Some(BlockedWildcard { wildcard, name, below }) = &self.blocked_wildcard {
            let why = below.as_ref().map(|it| format!(", since {it} does")).unwrap_or_default();
            writeln!(
                out,
                ";; the wildcard {wildcard} does not apply: {name} exists{why} (RFC 4592 §2.2.2)"
            )?;
        }
        if let Some(change) = &self.removed {
            writeln!(out, ";; removed in {}", describe_change(change))?;
        }
        let mut reasons = self.explanation.iter().flatten();
        for (title, records) in self.answer.sections() {
            if !records.is_empty() {
                writeln!(out, "\n;; {title}")?;
            }
            for record in records {
                writeln!(out, "{}", zonefile::to_text(record.view()))?;
                if let Some(Reason { node, reason, source, .. }) = reasons.next() {
                    writeln!(out, ";   node {node}: {reason}")?;
                    source.iter().try_for_each(|it| write_source(it, out))?;
                }
            }
        }
        Ok(())
    }
}

fn write_source(source: &RecordSource, out: &mut dyn Write) -> io::Result<()> {
    let kind = match source.kind {
        SourceKind::File => "the file",
        SourceKind::Update => "an update",
        SourceKind::Api => "the API",
        SourceKind::Primary => "the primary",
        SourceKind::Signer => "the signer",
        SourceKind::Alias => "the name's ALIAS",
        SourceKind::View => "the view's file",
        SourceKind::Reverse => "an address in a zone of `reverse-from`",
        SourceKind::Child => "the child zone, by `child-ds`",
        SourceKind::Daemon => "the daemon",
    };
    write!(out, ";   from {kind}")?;
    if let Some(file) = &source.file {
        let joint = if matches!(source.kind, SourceKind::File | SourceKind::View) {
            ""
        } else {
            ", written to"
        };
        write!(out, "{joint} {}", Printable(file))?;
    }
    source.line.iter().try_for_each(|line| write!(out, ":{line}"))?;
    source.change.iter().try_for_each(|it| write!(out, ", added in {}", describe_change(it)))?;
    writeln!(out)
}

fn describe_change(ChangeSource { serial, time, cause, author }: &ChangeSource) -> String {
    let by = author.as_ref().map(|it| format!(" by {}", Printable(it))).unwrap_or_default();
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(*time));
    format!("serial {serial} ({cause}{by}, {time})")
}
