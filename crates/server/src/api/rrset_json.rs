//! Record sets in PowerDNS's JSON.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wire::{Name, NameBuf, Record, Rtype};
use zone::Changeset;
use zone_manager::{Comment, RecordSet, SetChange, SetEdit, SetRecord};

use super::error::{Error, Result};
use super::record_content::content;

/// An error quotes no more of a record.
const MAX_QUOTED: usize = 100;

/// Clients send stray fields, and null for what is absent.
#[derive(Deserialize)]
pub(super) struct RrsetRequest {
    name: String,
    #[serde(rename = "type")]
    rtype: String,
    ttl: Option<Value>,
    changetype: Option<String>,
    records: Option<Vec<RecordRequest>>,
    comments: Option<Vec<CommentRequest>>,
}

#[derive(Deserialize)]
struct RecordRequest {
    content: String,
    disabled: Option<bool>,
    #[serde(rename = "set-ptr")]
    set_ptr: Option<bool>,
    priority: Option<u16>,
}

#[derive(Deserialize)]
struct CommentRequest {
    content: String,
    account: Option<String>,
    modified_at: Option<u64>,
}

/// The fields are in PowerDNS's order, on which acme.sh's regular expressions rely.
#[derive(Serialize)]
pub(super) struct RrsetReply<'a> {
    comments: &'a [Comment],
    name: &'a Name,
    records: Vec<RecordReply>,
    ttl: u32,
    #[serde(rename = "type")]
    rtype: Rtype,
}

#[derive(Serialize)]
struct RecordReply {
    content: String,
    disabled: bool,
}

impl RrsetRequest {
    /// For a new zone, whose sets have no `changetype` to heed.
    pub(super) fn into_new_set(self, now: u64) -> Result<SetEdit> {
        Self { changetype: Some("REPLACE".into()), ..self }.into_edit(now)
    }

    pub(super) fn into_edit(self, now: u64) -> Result<SetEdit> {
        let Self { name, rtype, ttl, changetype, records, comments } = self;
        let set = format!("`{} {}`", quoted(&name), quoted(&rtype));
        let refuse = |what: &str| Error::invalid(format!("{set} {what}"));
        let owner =
            absolute_name(&name).map_err(|why| refuse(&format!("has a name that {why}")))?;
        let rtype: Rtype =
            rtype.parse().map_err(|_| refuse("has a type that zonecast does not know"))?;
        let changetype = changetype.unwrap_or_default().to_ascii_uppercase();
        if changetype == "DELETE" {
            return Ok(SetEdit { owner, rtype, ttl: None, change: SetChange::Delete });
        }
        let seconds =
            |it: Value| it.as_u64().or_else(|| it.as_str()?.parse().ok())?.try_into().ok();
        let ttl = ttl.map(|it| {
            seconds(it).ok_or_else(|| refuse("has a `ttl` that is no number of seconds"))
        });
        let record = |it: RecordRequest| {
            if it.set_ptr == Some(true) || it.priority.is_some_and(|it| it != 0) {
                return Err(refuse(
                    "has `set-ptr` or `priority`; send the PTR itself, and a priority in `content`",
                ));
            }
            let rdata = zonefile::parse_rdata(rtype, &it.content).map_err(|why| {
                refuse(&format!("cannot have the content `{}`: {why}", quoted(&it.content)))
            })?;
            Ok(SetRecord { rdata, is_disabled: it.disabled == Some(true) })
        };
        let records = records
            .map(|all| all.into_iter().map(record).collect::<Result<Vec<_>>>())
            .transpose()?;
        let comment = |CommentRequest { content, account, modified_at }| Comment {
            content,
            account: account.unwrap_or_default(),
            modified_at: modified_at.filter(|&it| it != 0).unwrap_or(now),
        };
        let comments = comments.map(|all| Vec::from_iter(all.into_iter().map(comment)));
        let change = match (&*changetype, records) {
            ("REPLACE", None) if comments.is_none() => {
                return Err(refuse("has neither `records` nor `comments`"));
            }
            ("REPLACE", records) => SetChange::Replace { records, comments },
            ("EXTEND" | "PRUNE", _) if comments.as_ref().is_some_and(|it| !it.is_empty()) => {
                return Err(refuse("has `comments`, which only REPLACE changes"));
            }
            ("EXTEND", Some(records)) => SetChange::Extend(records),
            ("PRUNE", Some(records)) => SetChange::Prune(records),
            ("EXTEND" | "PRUNE", None) => return Err(refuse("has no `records`")),
            _ => return Err(refuse("needs a `changetype` of REPLACE, DELETE, EXTEND or PRUNE")),
        };
        Ok(SetEdit { owner, rtype, ttl: ttl.transpose()?, change })
    }
}

/// In lower case. An error completes "a name that …".
pub(super) fn absolute_name(text: &str) -> std::result::Result<NameBuf, String> {
    if !text.is_ascii() {
        return Err("is not ASCII; write it in its `xn--` form".into());
    } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("has a blank or a control character".into());
    } else if !text.ends_with('.') {
        return Err("does not end in a dot".into());
    } else if text.starts_with("@.") {
        return Err("starts with `@`; give the zone's name for its apex".into());
    }
    let name: NameBuf = text.parse().map_err(|error| format!("is not valid: {error}"))?;
    Ok(NameBuf::from(&*name.to_lowercase()))
}

pub(super) fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED)]
}

impl<'a> From<&'a RecordSet> for RrsetReply<'a> {
    fn from(set: &'a RecordSet) -> Self {
        let record = |it: &SetRecord| RecordReply {
            content: content(set.rtype, &it.rdata),
            disabled: it.is_disabled,
        };
        let records = set.records.iter().map(record).collect();
        Self { comments: &set.comments, name: &set.owner, records, ttl: set.ttl, rtype: set.rtype }
    }
}

pub(super) fn difference(change: &Changeset) -> impl Serialize {
    #[derive(Serialize)]
    struct Line<'a> {
        name: &'a Name,
        #[serde(rename = "type")]
        rtype: Rtype,
        ttl: u32,
        content: String,
    }
    #[derive(Serialize)]
    struct Difference<'a> {
        removed: Vec<Line<'a>>,
        added: Vec<Line<'a>>,
    }
    fn line(record: &Record) -> Line<'_> {
        Line {
            name: &record.owner,
            rtype: record.rtype,
            ttl: record.ttl,
            content: content(record.rtype, &record.rdata),
        }
    }
    Difference {
        removed: change.removed.iter().map(line).collect(),
        added: change.added.iter().map(line).collect(),
    }
}
