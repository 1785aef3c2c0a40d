//! Copies one TSIG key.

use data_encoding::BASE64;
use serde_json::json;
use ureq::http::Method;

use super::json::{TsigKey, id_of, normal_name};
use super::{Client, Notes, State};

/// Unless this fails, the key has one secret on both servers.
pub(super) fn copy(
    from: &Client,
    to: &Client,
    name: &str,
    exists: bool,
    notes: &mut Notes,
) -> Result<State, String> {
    let path = format!("/tsigkeys/{}", id_of(name));
    let key: TsigKey = from.get(&path)?;
    if key.key.is_empty() {
        notes.fail(
            "the source does not show its secret",
            "use a token with no scope, or copy the key's table from the source's config",
        );
        return Ok(State::Failed);
    } else if !exists {
        let algorithm = normal_name(&key.algorithm).trim_end_matches('.').into();
        return to
            .change(&Method::POST, "/tsigkeys", &json!(TsigKey { algorithm, ..key }))
            .map(|()| State::Created);
    }
    let essence = |key: &TsigKey| {
        let secret =
            BASE64.decode(key.key.trim().as_bytes()).unwrap_or_else(|_| key.key.clone().into());
        (normal_name(&key.algorithm), secret)
    };
    if essence(&to.get(&path)?) == essence(&key) {
        return Ok(State::Exists);
    }
    notes.fail(
        "the target has a key of this name whose secret differs or is not shown",
        "no imported zone will admit it; delete the target's key, or rename one of the two",
    );
    Ok(State::Failed)
}
