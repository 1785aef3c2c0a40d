//! BIND's key directory, whose files are copied as they are.

use std::fs;

use diagnostic::Diagnostic;
use dnssec::{Duties, Key, KeyFolder, State};

use super::{Request, SignerState, key_error};

pub fn from_bind(at: &Request<'_>) -> Result<SignerState, Diagnostic> {
    let failed = |error: dnssec::Error| Diagnostic::error(error.to_string(), "");
    fs::read_dir(at.path).map_err(|error| {
        Diagnostic::error(format!("cannot read it: {error}"), "give BIND's key-directory")
            .in_file(at.path)
    })?;
    let folder = KeyFolder::new(at.path);
    let keys = folder.load(at.zone, Some(at.tokens)).map_err(failed)?;
    let published = Duties::by_dates(&keys, at.now).published;
    let has_ended = |key: &Key| match key.state_file {
        Some(state) => state.is_superseded && !state.dnskey.is_served(),
        None => key.timing.state(at.now) == State::Deleted && !published.contains(&key.dnskey.id()),
    };
    let keys = keys.into_iter().filter(|key| !has_ended(key));
    let keys = keys.map(|key| folder.export(at.zone, key)).collect::<Result<Vec<_>, _>>();
    let keys = keys.map_err(failed)?;
    for imported in &keys {
        let tag = imported.key.dnskey.tag();
        if let Some(problem) = imported.state_file_problem() {
            return Err(key_error(tag, &format!("its .state file {problem}; copy it again")));
        }
    }
    Ok(SignerState { keys, ..SignerState::default() })
}
