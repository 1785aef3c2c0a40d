//! Brings another signer's keys into a folder, with a record of what that signer has served.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use wire::Name;

use super::{KeyFolder, read};
use crate::key::{files, new_files};
use crate::{Error, ImportedKey, Key, PreviousSigner, StateFile, Time, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ImportOutcome {
    New,
    /// The folder had the key, with other times or states.
    Updated,
    Unchanged,
}

impl KeyFolder {
    /// What `key import` has recorded for the zone.
    pub fn previous_signer(&self, zone: &Name) -> Result<Option<PreviousSigner>, Error> {
        let path = self.previous_signer_file(zone);
        match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => PreviousSigner::read(&text.map_err(Error::io(&path))?)
                .map(Some)
                .map_err(|problem| Error::File { path, problem }),
        }
    }

    /// One of this folder's keys, with the text of its files.
    pub fn export(&self, zone: &Name, key: Key) -> Result<ImportedKey, Error> {
        let stem = self.stem_of(zone, &key.dnskey)?;
        let [public, private, state] = ["key", "private", "state"].map(|extension| {
            let path = self.file(&stem, extension);
            match read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                text => text.map(Some).map_err(Error::io(&path)),
            }
        });
        let public = public?.unwrap_or_else(|| files::write_public(zone, &key));
        Ok(ImportedKey { key, public, private: private?, state: state? })
    }

    /// Whether a policy has taken over keys of the zone that had a `.state` file.
    pub fn has_adopted(&self, zone: &Name) -> Result<bool, Error> {
        Ok(self.stems(zone)?.iter().any(|stem| self.file(stem, "state.old").exists()))
    }

    /// Stores all of it, or nothing. Of a key that is there already, only the times and states are
    /// replaced. The keys in `ended` came with an earlier import, and the signer has since removed them.
    pub fn take_over(
        &self,
        zone: &Name,
        keys: &[ImportedKey],
        ended: &[Key],
        previous: &PreviousSigner,
        now: Time,
    ) -> Result<Vec<ImportOutcome>, Error> {
        let (present, mut outcomes, mut writes) = (self.load(zone, None)?, Vec::new(), Vec::new());
        for ImportedKey { key, public, private, state } in keys {
            let count = writes.len();
            let old = present.iter().find(|old| old.dnskey.id() == key.dnskey.id());
            let stem = match old {
                Some(old) if old.dnskey != key.dnskey => {
                    let problem = format!(
                        "another key has the tag {}; move its files away, if it is not in use",
                        key.dnskey.tag()
                    );
                    return Err(Error::File { path: self.public_file(zone, old)?, problem });
                }
                Some(old) => self.stem_of(zone, &old.dnskey)?,
                None => files::stem(zone, &key.dnskey),
            };
            let mut write = |extension, text: &Option<String>| {
                writes.extend(text.clone().map(|text| (self.file(&stem, extension), text)));
            };
            if old.is_none_or(|old| old.state_file != key.state_file) {
                write("state", state);
            }
            if old.is_none() || !self.file(&stem, "private").exists() {
                write("private", private);
            }
            match old {
                None => write("key", &Some(public.clone())),
                Some(old) if old.timing != key.timing => writes.extend(self.retimed(zone, key)?),
                Some(_) => {}
            }
            outcomes.push(match old {
                None => ImportOutcome::New,
                Some(_) if writes.len() > count => ImportOutcome::Updated,
                Some(_) => ImportOutcome::Unchanged,
            });
        }
        for key in ended {
            let has_come = |time: Option<Time>| Some(time.unwrap_or(now).min(now));
            let (inactive, delete) = (has_come(key.timing.inactive), has_come(key.timing.delete));
            let state =
                StateFile { role: Some(key.role), is_superseded: true, ..StateFile::default() };
            let key = Key { timing: Timing { inactive, delete, ..key.timing }, ..key.clone() };
            let path = self.file(&self.stem_of(zone, &key.dnskey)?, "state");
            writes.push((path, state.write(zone, &key)));
            writes.extend(self.retimed(zone, &key)?);
        }
        writes.insert(0, (self.previous_signer_file(zone), previous.write()));
        self.write_all(writes).map(|()| outcomes)
    }

    /// Folders of zone files pass over this ending, and BIND over the name.
    pub(super) fn previous_signer_file(&self, zone: &Name) -> PathBuf {
        self.file(&format!("K{}+previous", files::zone_part(zone)), "state")
    }

    /// The files of a key that is in the folder, with the times of `key`.
    fn retimed(&self, zone: &Name, key: &Key) -> Result<Vec<(PathBuf, String)>, Error> {
        let stem = self.stem_of(zone, &key.dnskey)?;
        let (path, public) = (self.file(&stem, "private"), files::write_public(zone, key));
        let mut texts = vec![(self.file(&stem, "key"), public)];
        if path.exists() {
            let private = read(&path).map_err(Error::io(&path))?;
            texts.push((path, files::with_timing(&private, key.timing)));
        }
        Ok(texts)
    }

    fn write_all(&self, files: Vec<(PathBuf, String)>) -> Result<(), Error> {
        let (old, new): (Vec<_>, Vec<_>) = files.into_iter().partition(|(path, _)| path.is_file());
        let save =
            |(path, _): &(PathBuf, _)| Ok((path.clone(), read(path).map_err(Error::io(path))?));
        let saved = old.iter().map(save).collect::<Result<Vec<_>, Error>>()?;
        new_files::create_all(&self.listing, &new)?;
        new_files::replace_all(&self.listing, &old).inspect_err(|_| {
            new.iter().for_each(|(path, _)| _ = fs::remove_file(path));
            // If this fails too, the next import brings the rest up to date.
            let _ = new_files::replace_all(&self.listing, &saved);
        })
    }
}
