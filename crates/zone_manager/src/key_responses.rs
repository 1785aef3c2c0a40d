//! The signed key responses in the key folders. Verifying one takes long, and every commit of its
//! zone needs it, so each is kept until its file changes.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use dnssec::KeyResponse;
use parking_lot::Mutex;
use wire::Name;
use zonefile::Stamp;

use crate::error::ZoneError;

#[derive(Default)]
pub(crate) struct KeyResponses(Mutex<HashMap<PathBuf, (Stamp, KeyResponse)>>);

impl KeyResponses {
    pub(crate) fn load(&self, zone: &Name, path: &Path) -> Result<KeyResponse, ZoneError> {
        let stamp = fs::metadata(path).ok().map(|it| Stamp::of(&it));
        let known = self.0.lock().remove(path).filter(|(known, _)| Some(known) == stamp.as_ref());
        let response = match known {
            Some((_, response)) => response,
            None => KeyResponse::read_stored(zone, path)
                .map_err(|error| ZoneError::refused(error.to_string(), ""))?,
        };
        self.0.lock().extend(stamp.map(|stamp| (path.into(), (stamp, response.clone()))));
        Ok(response)
    }
}
