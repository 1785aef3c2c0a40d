//! A folder of key files, which may serve very many zones.

mod import;

use std::collections::HashMap;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wire::{Name, NameBuf};

pub use self::import::ImportOutcome;
use super::listing::Listing;
use super::{ChangedZones, FolderWatcher, Secret, files, new_files};
use crate::{Dnskey, Error, Key, KeySpec, NewKey, Role, StateFile, Timing, Tokens};

/// A private RSA key of 4096 bits takes 3.3 KB.
const MAX_FILE_LEN: u64 = 64 << 10;
/// The extension of a signed key response.
const RESPONSE: &str = "skr";

pub struct KeyFolder {
    listing: Listing,
}

impl KeyFolder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { listing: Listing::new(path.into()) }
    }

    /// For the daemon, which also removes what a crash has left in the folder.
    pub fn watched(path: impl Into<PathBuf>, watcher: Option<Arc<FolderWatcher>>) -> Self {
        Self { listing: Listing::watched(path.into(), watcher) }
    }

    pub fn path(&self) -> &Path {
        &self.listing.path
    }

    /// What others have changed since the last call, up to [`FolderWatcher::read_events`]. In a
    /// folder that cannot be watched only its time tells, and with `distrusts_time` any file may
    /// have changed.
    pub fn take_changes(&self, distrusts_time: bool) -> Option<ChangedZones> {
        self.listing.take_changes(distrusts_time)
    }

    /// The keys of `zone`, oldest first. A folder that does not exist has none.
    pub fn load(&self, zone: &Name, tokens: Option<&Tokens>) -> Result<Vec<Key>, Error> {
        let mut keys = Vec::new();
        for stem in self.stems(zone)? {
            keys.extend(self.load_key(&stem, tokens)?);
        }
        keys.sort_by_key(|key| key.timing.created);
        Ok(keys)
    }

    /// Makes and stores a key whose tag no other key of the zone has.
    pub fn generate(&self, zone: &Name, spec: KeySpec<'_>) -> Result<Key, Error> {
        new_files::create_folder(&self.listing)?;
        let taken = self.stems(zone)?;
        let is_taken = |tag| taken.iter().any(|stem| stem.ends_with(&format!("+{tag:05}")));
        let new = NewKey::generate(zone, spec, is_taken)?;
        self.store(&[&new])?;
        Ok(new.key)
    }

    /// Stores new keys durably: all of them, or none.
    pub fn store(&self, keys: &[&NewKey]) -> Result<(), Error> {
        let files = keys.iter().flat_map(|NewKey { zone, key, fields }| {
            let stem = files::stem(zone, &key.dnskey);
            [
                (self.file(&stem, "private"), files::write_private(key, fields)),
                (self.file(&stem, "key"), files::write_public(zone, key)),
            ]
        });
        new_files::create_all(&self.listing, &Vec::from_iter(files))
    }

    /// Stores new times for `key`.
    pub fn set_timing(&self, zone: &Name, key: &Key, timing: Timing) -> Result<(), Error> {
        let stem = self.stem_of(zone, &key.dnskey)?;
        let path = self.file(&stem, "private");
        let private = read(&path).map_err(Error::io(&path))?;
        let public = files::write_public(zone, &Key { timing, ..key.clone() });
        let texts =
            [(path, files::with_timing(&private, timing)), (self.file(&stem, "key"), public)];
        new_files::replace_all(&self.listing, &texts)
    }

    /// Where the zone's signed key response is kept.
    pub fn response_file(&self, zone: &Name) -> PathBuf {
        self.path().join(format!("K{}{RESPONSE}", files::zone_part(zone)))
    }

    pub fn store_response(&self, zone: &Name, text: &str) -> Result<(), Error> {
        new_files::replace_all(&self.listing, &[(self.response_file(zone), text.into())])
    }

    /// Puts aside a `.state` file that no longer tells how the key stands.
    pub fn retire_state_file(&self, zone: &Name, key: &Key) -> Result<(), Error> {
        let stem = self.stem_of(zone, &key.dnskey)?;
        let path = self.file(&stem, "state");
        new_files::rename(&self.listing, &stem, &path, &self.file(&stem, "state.old"))
    }

    /// Moves all of the zone's files into a new subfolder of `retired`, where nothing reads them.
    /// Gives their new paths.
    pub fn retire_all(&self, zone: &Name) -> Result<Vec<PathBuf>, Error> {
        let (stems, mut moved) = (self.stems(zone)?, Vec::new());
        if stems.is_empty() {
            return Ok(moved);
        }
        let (parent, part) = (self.path().join("retired"), files::zone_part(zone));
        let mut names = (1..).map(|number| parent.join(format!("K{part}{number}")));
        let folder = names.find(|path| !path.exists()).unwrap_or(parent);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.map_err(Error::io(&folder))?;
        let others = [self.response_file(zone), self.previous_signer_file(zone)];
        let others = others.into_iter().map(|path| (&stems[0], path));
        // A `.private` file without its `.key` would be an error for whoever has the name next.
        let of_keys = stems.iter().flat_map(|stem| {
            ["state.old", "state", "private", "key"].map(|it| (stem, self.file(stem, it)))
        });
        for (stem, path) in others.chain(of_keys).filter(|(_, path)| path.exists()) {
            let to = folder.join(path.file_name().unwrap_or_default());
            new_files::rename(&self.listing, stem, &path, &to)?;
            moved.push(to);
        }
        Ok(moved)
    }

    /// A key's secret in BIND's format, without its times. A key in a token has none.
    pub fn private_text(&self, zone: &Name, key: &Key) -> Result<Option<String>, Error> {
        let path = self.file(&self.stem_of(zone, &key.dnskey)?, "private");
        let text = read(&path).map_err(Error::io(&path))?;
        Ok((!Self::is_in_token(&path)).then(|| files::with_timing(&text, Timing::default())))
    }

    /// The key files of every zone in the folder. A folder that does not exist has none.
    pub fn files(&self) -> Result<HashMap<NameBuf, Vec<PathBuf>>, Error> {
        let mut zones = HashMap::<NameBuf, Vec<_>>::new();
        for stem in self.listing.stems()?.values() {
            let Some(zone) = files::zone_of(stem) else { continue };
            if new_files::is_unfinished(&self.file(stem, "key")) {
                continue;
            }
            let paths = ["private", "key", "state"].map(|extension| self.file(stem, extension));
            zones.entry(zone).or_default().extend(paths.into_iter().filter(|path| path.exists()));
        }
        for (zone, paths) in &mut zones {
            paths.extend(Some(self.response_file(zone)).filter(|path| path.exists()));
            paths.extend(Some(self.previous_signer_file(zone)).filter(|path| path.exists()));
        }
        Ok(zones)
    }

    pub fn has_keys(&self, zone: &Name) -> Result<bool, Error> {
        Ok(self.stems(zone)?.iter().any(|stem| !matches!(self.read_public(stem), Ok(None))))
    }

    /// Copies key files into the folder: all of them, or none. No file is overwritten.
    pub fn import(&self, paths: &[PathBuf]) -> Result<(), Error> {
        let copy = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default();
            Ok((self.path().join(name), read(path).map_err(Error::io(path))?))
        };
        let mut files = paths.iter().map(copy).collect::<Result<Vec<_>, Error>>()?;
        // A SIG(0) key may have stayed when the zone's keys were lost.
        files.retain(|(path, text)| {
            new_files::is_missing(&path.with_extension("key"))
                || read(path).ok().as_ref() != Some(text)
        });
        new_files::create_all(&self.listing, &files)
    }

    /// Whether this is a `.private` file that only names a key in a PKCS#11 token.
    pub fn is_in_token(path: &Path) -> bool {
        let fields = read(path).ok().and_then(|text| files::read_fields(&text).ok());
        fields.is_some_and(|fields| fields.iter().any(|(name, _)| *name == "Label"))
    }

    /// The path of a key's `.key` file.
    pub fn public_file(&self, zone: &Name, key: &Key) -> Result<PathBuf, Error> {
        Ok(self.file(&self.stem_of(zone, &key.dnskey)?, "key"))
    }

    fn stem_of(&self, zone: &Name, dnskey: &Dnskey) -> Result<String, Error> {
        let holds_it = |stem: &String| {
            let public = self.read_public(stem).ok().flatten();
            public.is_some_and(|(_, found, _)| found == *dnskey)
        };
        let problem = format!("key {} is gone", dnskey.tag());
        (self.stems(zone)?.into_iter().find(holds_it))
            .ok_or_else(|| Error::File { path: self.path().into(), problem })
    }

    /// The text of a `.key` file and what it says. None if the files hold no key for the zone.
    fn read_public(&self, stem: &str) -> Result<Option<(String, Dnskey, Role)>, Error> {
        let path = self.file(stem, "key");
        let text = match read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_gone = || {
                    new_files::is_missing(&path)
                        && new_files::is_missing(&self.file(stem, "private"))
                };
                if new_files::is_unfinished(&path) || is_gone() {
                    return Ok(None);
                }
                // Its writer may have just finished.
                read(&path).map_err(|error| {
                    let advice = "restore it, or move the `.private` file away if the key has never been used";
                    Error::File { path: path.clone(), problem: format!("{error}; {advice}") }
                })
            }
            text => text.map_err(Error::io(&path)),
        }?;
        let key = files::read_public(&text).map_err(|problem| Error::File { path, problem })?;
        Ok(key.map(|(dnskey, role)| (text, dnskey, role)))
    }

    fn load_key(&self, stem: &str, tokens: Option<&Tokens>) -> Result<Option<Key>, Error> {
        let Some((public, dnskey, role)) = self.read_public(stem)? else { return Ok(None) };
        let (public_path, private_path) = (self.file(stem, "key"), self.file(stem, "private"));
        let invalid = |path: &Path, problem| Error::File { path: path.into(), problem };
        let private = read(&private_path).map_err(|error| error.to_string());
        let timing = match &private {
            Ok(private) => files::read_timing(private).map_err(|why| invalid(&private_path, why)),
            Err(_) => files::read_timing(&public).map_err(|why| invalid(&public_path, why)),
        }?;
        let secret = private
            .and_then(|private| {
                Secret::from_fields(
                    &dnskey,
                    &files::read_fields(&private)?,
                    tokens.unwrap_or(&Tokens::default()),
                )
            })
            .map(Arc::new)
            .map_err(|why| invalid(&private_path, why).to_string());
        let state_path = self.file(stem, "state");
        let state_file = match read(&state_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            text => StateFile::read(&text.map_err(Error::io(&state_path))?)
                .map_err(|why| invalid(&state_path, why))?,
        };
        let role = state_file.and_then(|state| state.role).unwrap_or(role);
        Ok(Some(Key { dnskey, role, timing, state_file, secret }))
    }

    fn stems(&self, zone: &Name) -> Result<Vec<String>, Error> {
        let prefix = format!("k{}+", files::zone_part(zone).to_lowercase());
        let listing = self.listing.stems()?;
        let stems = listing.range(prefix.clone()..);
        let ours = stems.take_while(|(lowercase, _)| lowercase.starts_with(&prefix));
        // A copy such as `K….old.key` would bring the key in twice, and with its old times.
        let ours = ours.filter(|(lowercase, _)| {
            lowercase[prefix.len()..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'+')
        });
        Ok(ours.map(|(_, stem)| stem.clone()).collect())
    }

    fn file(&self, stem: &str, extension: &str) -> PathBuf {
        self.path().join(format!("{stem}.{extension}"))
    }
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let is_response = path.extension().is_some_and(|it| it == RESPONSE);
    let limit =
        if is_response { crate::offline::MAX_KSR_FILE_LEN as u64 + 1 } else { MAX_FILE_LEN };
    if File::open(path)?.take(limit).read_to_end(&mut bytes)? as u64 == limit {
        return Err(io::Error::other("it is too large for a key file"));
    }
    crate::text::decode(&bytes)
}
