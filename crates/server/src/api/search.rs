//! Searches the names, records and comments of the zones that a token sees.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wildmatch::WildMatch;
use wire::Name;
use zone_manager::{RecordSet, ZoneContent};

use super::call::Call;
use super::error::{Error, Result};
use super::record_content::content;
use super::records::SETS_PER_PART;
use super::{reply, zone_id};

/// PowerDNS's default.
const DEFAULT_RESULTS: usize = 100;
const MAX_RESULTS: usize = 100_000;
/// As long as a name can be.
const MAX_PATTERN_LEN: usize = 255;
/// Some tens of millions of records.
const TIME_LIMIT: Duration = Duration::from_secs(30);

struct Search {
    pattern: WildMatch,
    object_type: String,
    max: usize,
    found: Vec<Value>,
}

pub(super) async fn search(call: Call) -> Result {
    call.answer_at_length(|call, zones| {
        let pattern =
            call.parameter::<String>("q")?.filter(|it| (1..=MAX_PATTERN_LEN).contains(&it.len()));
        let pattern = pattern
            .ok_or_else(|| Error::invalid(format!("`q` must have 1 to {MAX_PATTERN_LEN} bytes")))?;
        let object_type = call.parameter("object_type")?.unwrap_or_else(|| String::from("all"));
        let max = call.parameter("max")?.unwrap_or(DEFAULT_RESULTS);
        if !["all", "zone", "record", "comment"].contains(&&*object_type) {
            return Err(Error::invalid("`object_type` must be all, zone, record or comment"));
        } else if !(1..=MAX_RESULTS).contains(&max) {
            return Err(Error::invalid(format!("`max` must be from 1 to {MAX_RESULTS}")));
        }
        let pattern = WildMatch::new_case_insensitive(&pattern);
        let (mut search, deadline) =
            (Search { pattern, object_type, max, found: Vec::new() }, Instant::now() + TIME_LIMIT);
        let mut zones = zones.hosted_zones(&call.token);
        while let Some(zone) = zones.next().filter(|_| search.found.len() < max) {
            search.in_zone(&zone.into_content(call.token.clone()), deadline)?;
        }
        search.found.truncate(max);
        Ok((reply::to_json(&search.found), None))
    })
    .await
}

impl Search {
    fn in_zone(&mut self, content: &ZoneContent, deadline: Instant) -> Result<()> {
        let apex = &content.zone.apex;
        if self.wants("zone") && self.matches(&apex.to_string()) {
            self.found.push(
                json!({ "name": apex, "object_type": "zone", "zone_id": zone_id::encode(apex) }),
            );
        }
        let mut after = None;
        while self.object_type != "zone" && self.found.len() < self.max {
            let mut sets = content.sets_after(after.as_deref(), SETS_PER_PART);
            sets.iter().try_for_each(|set| self.in_set(apex, set, deadline))?;
            if sets.len() < SETS_PER_PART {
                break;
            }
            after = sets.pop().map(|set| set.owner);
        }
        Ok(())
    }

    fn in_set(&mut self, apex: &Name, set: &RecordSet, deadline: Instant) -> Result<()> {
        if Instant::now() > deadline {
            return Err(Error::invalid(
                "the search takes too long; narrow it by `object_type`, or by a token's scope",
            ));
        }
        let is_named = self.matches(&set.owner.to_string());
        let result = |object_type: &str, content: &str| {
            let zone_id = zone_id::encode(apex);
            json!({ "content": content, "name": set.owner, "object_type": object_type, "type": set.rtype, "zone": apex, "zone_id": zone_id })
        };
        for record in if self.wants("record") { &set.records[..] } else { &[] } {
            let text = content(set.rtype, &record.rdata);
            if self.found.len() < self.max && (is_named || self.matches(&text)) {
                let mut found = result("record", &text);
                (found["disabled"], found["ttl"]) = (json!(record.is_disabled), json!(set.ttl));
                self.found.push(found);
            }
        }
        for comment in &set.comments {
            if self.wants("comment") && (is_named || self.matches(&comment.content)) {
                self.found.push(result("comment", &comment.content));
            }
        }
        Ok(())
    }

    fn wants(&self, object_type: &str) -> bool {
        self.object_type == "all" || self.object_type == object_type
    }

    /// People leave out a name's final dot.
    fn matches(&self, text: &str) -> bool {
        self.pattern.matches(text)
            || text.strip_suffix('.').is_some_and(|it| self.pattern.matches(it))
    }
}
