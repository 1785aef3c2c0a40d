//! Copies TSIG keys.

use std::collections::BTreeSet;

use data_encoding::BASE64;
use rayon::prelude::*;
use serde_json::json;
use ureq::http::Method;

use super::json::{TsigKey, id_of, normal_name};
use super::{Client, Notes, State};

/// With their secrets. On LMDB, PowerDNS lists a changed key twice, and a deleted one still.
pub(super) fn read_all(from: &Client) -> Result<Vec<TsigKey>, String> {
    let listed: Vec<TsigKey> = from.get("/tsigkeys")?;
    let paths = BTreeSet::from_iter(listed.iter().map(path_of));
    paths.par_iter().filter_map(|path| from.find(path).transpose()).collect()
}

/// Unless this fails, the key has one secret on both servers.
pub(super) fn copy(
    key: &TsigKey,
    to: &Client,
    exists: bool,
    notes: &mut Notes,
) -> Result<State, String> {
    if key.key.is_empty() {
        notes.fail(
            "the source does not show its secret",
            "use a token with no scope, or copy the key's table from the source's config",
        );
        return Ok(State::Failed);
    } else if !exists {
        let mut request = json!(key);
        request["algorithm"] = json!(key.algorithm.trim_end_matches('.').to_ascii_lowercase());
        return to.change(&Method::POST, "/tsigkeys", &request).map(|()| State::Created);
    }
    let essence = |key: &TsigKey| {
        let secret =
            BASE64.decode(key.key.trim().as_bytes()).unwrap_or_else(|_| key.key.clone().into());
        (normal_name(&key.algorithm), secret)
    };
    if essence(&to.get(&path_of(key))?) == essence(key) {
        return Ok(State::Exists);
    }
    notes.fail(
        "the target has a key of this name whose secret differs or is not shown",
        "no imported zone will admit it; delete the target's key, or rename one of the two",
    );
    Ok(State::Failed)
}

fn path_of(key: &TsigKey) -> String {
    format!("/tsigkeys/{}", id_of(&key.name))
}
