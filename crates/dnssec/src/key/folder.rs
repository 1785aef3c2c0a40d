//! A folder of key files, which may serve very many zones.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use tempfile::{NamedTempFile, TempPath};
use wire::{Name, NameBuf};

use super::{Secret, files};
use crate::{Dnskey, Error, Key, KeySpec, NewKey, StateFile, Timing, Tokens};

/// A private RSA key of 4096 bits takes 3.3 KB.
const MAX_FILE_LEN: u64 = 64 << 10;
/// From this many files on, syncing their whole file system is faster than syncing each.
const FILES_FOR_ONE_SYNC: usize = 32;

pub struct KeyFolder {
    path: PathBuf,
    listing: Mutex<Listing>,
}

/// Kept while the folder is unchanged, so that loading every zone's keys reads it once.
#[derive(Default)]
struct Listing {
    modified: Option<SystemTime>,
    /// The names of the key files without their extension, by their lower case.
    stems: BTreeMap<String, String>,
}

impl KeyFolder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), listing: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// When a file last came, went or was replaced.
    pub fn modified(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).and_then(|folder| folder.modified()).ok()
    }

    /// The keys of `zone`, oldest first. A folder that does not exist has none.
    pub fn load(&self, zone: &Name, tokens: Option<&Tokens>) -> Result<Vec<Key>, Error> {
        let stems = self.stems(zone)?;
        let mut keys: Vec<Key> =
            stems.iter().map(|stem| self.load_key(stem, tokens)).collect::<Result<_, _>>()?;
        keys.sort_by_key(|key| key.timing.created);
        Ok(keys)
    }

    /// Makes and stores a key whose tag no other key of the zone has.
    pub fn generate(&self, zone: &Name, spec: KeySpec<'_>) -> Result<Key, Error> {
        self.create_folder()?;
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
        self.create_all(&Vec::from_iter(files))
    }

    /// Stores new times for `key`.
    pub fn set_timing(&self, zone: &Name, key: &Key, timing: Timing) -> Result<(), Error> {
        let stem = self.stem_of(zone, &key.dnskey)?;
        let path = self.file(&stem, "private");
        let private = read(&path).map_err(Error::io(&path))?;
        let public = files::write_public(zone, &Key { timing, ..key.clone() });
        let texts =
            [(path, files::with_timing(&private, timing)), (self.file(&stem, "key"), public)];
        for (path, text) in texts {
            let file = self.write_temporary(&path, &text, true)?;
            let mut listing = self.listing()?;
            file.persist(&path).map_err(|failure| Error::io(&path)(failure.error))?;
            listing.modified = self.modified();
        }
        self.sync()
    }

    /// Puts aside a `.state` file that no longer tells how the key stands.
    pub fn retire_state_file(&self, zone: &Name, key: &Key) -> Result<(), Error> {
        let stem = self.stem_of(zone, &key.dnskey)?;
        let path = self.file(&stem, "state");
        fs::rename(&path, self.file(&stem, "state.old")).map_err(Error::io(&path))?;
        self.sync()
    }

    /// The key files of every zone in the folder. A folder that does not exist has none.
    pub fn files(&self) -> Result<HashMap<NameBuf, Vec<PathBuf>>, Error> {
        let mut zones = HashMap::<_, Vec<_>>::new();
        for stem in self.listing()?.stems.values() {
            let Some(zone) = files::zone_of(stem) else { continue };
            let paths = ["private", "key", "state"].map(|extension| self.file(stem, extension));
            zones.entry(zone).or_default().extend(paths.into_iter().filter(|path| path.exists()));
        }
        Ok(zones)
    }

    pub fn has_keys(&self, zone: &Name) -> Result<bool, Error> {
        Ok(!self.stems(zone)?.is_empty())
    }

    /// Copies key files into the folder: all of them, or none. No file is overwritten.
    pub fn import(&self, paths: &[PathBuf]) -> Result<(), Error> {
        let copy = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default();
            Ok((self.path.join(name), read(path).map_err(Error::io(path))?))
        };
        self.create_all(&paths.iter().map(copy).collect::<Result<Vec<_>, Error>>()?)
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
        let holds_it =
            |stem: &String| self.load_key(stem, None).is_ok_and(|key| key.dnskey == *dnskey);
        let problem = format!("key {} is gone", dnskey.tag());
        (self.stems(zone)?.into_iter().find(holds_it))
            .ok_or_else(|| Error::File { path: self.path.clone(), problem })
    }

    fn load_key(&self, stem: &str, tokens: Option<&Tokens>) -> Result<Key, Error> {
        let (public_path, private_path) = (self.file(stem, "key"), self.file(stem, "private"));
        let invalid = |path: &Path, problem| Error::File { path: path.into(), problem };
        let public = read(&public_path).map_err(Error::io(&public_path))?;
        let (dnskey, role) =
            files::read_public(&public).map_err(|why| invalid(&public_path, why))?;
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
        Ok(Key { dnskey, role, timing, state_file, secret })
    }

    fn stems(&self, zone: &Name) -> Result<Vec<String>, Error> {
        let prefix = format!("k{}+", files::zone_part(zone).to_lowercase());
        let listing = self.listing()?;
        let stems = listing.stems.range(prefix.clone()..);
        let ours = stems.take_while(|(lowercase, _)| lowercase.starts_with(&prefix));
        // A copy such as `K….old.key` would bring the key in twice, and with its old times.
        let ours = ours.filter(|(lowercase, _)| {
            lowercase[prefix.len()..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'+')
        });
        Ok(ours.map(|(_, stem)| stem.clone()).collect())
    }

    fn listing(&self) -> Result<MutexGuard<'_, Listing>, Error> {
        let mut listing = self.listing.lock().unwrap_or_else(PoisonError::into_inner);
        let modified = self.modified();
        if modified.is_none() || modified != listing.modified {
            let names = match fs::read_dir(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                entries => {
                    entries.and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect())
                }
            };
            let names = names.map_err(Error::io(&self.path))?;
            let stems = (names.iter().filter_map(|name| name.to_str()))
                .filter_map(|name| name.strip_suffix(".key").or(name.strip_suffix(".private")))
                .map(|stem| (stem.to_lowercase(), stem.into()));
            *listing = Listing { modified, stems: stems.collect() };
        }
        Ok(listing)
    }

    /// A crash must not take away the folder of a key that has signed. Whoever made a folder that
    /// is still empty may not have synced its name, so that is done here too.
    fn create_folder(&self) -> Result<(), Error> {
        if self.listing()?.stems.is_empty() {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
            made.and_then(|()| sync_parents(&self.path)).map_err(Error::io(&self.path))?;
        }
        Ok(())
    }

    /// Stores new files. After a failure none is left, since a key that may not be on the disk
    /// must not be found and used by the next attempt.
    fn create_all(&self, files: &[(PathBuf, String)]) -> Result<(), Error> {
        self.create_folder()?;
        let are_few = files.len() < FILES_FOR_ONE_SYNC;
        let write = |(path, text): &(PathBuf, String)| self.write_temporary(path, text, are_few);
        // Nobody lists the folder again for a change that is ours.
        let mut listing = self.listing()?;
        let mut created = Vec::new();
        let mut create = || {
            let written = files.iter().map(write).collect::<Result<Vec<_>, _>>()?;
            if !are_few {
                let sync = |folder| Ok(rustix::fs::syncfs(folder)?);
                File::open(&self.path).and_then(sync).map_err(Error::io(&self.path))?;
            }
            for (file, (path, _)) in written.into_iter().zip(files) {
                file.persist_noclobber(path).map_err(|failure| Error::io(path)(failure.error))?;
                created.push(path);
            }
            self.sync()
        };
        create().inspect_err(|_| created.iter().for_each(|path| _ = fs::remove_file(path)))?;
        let stems = files.iter().filter_map(|(path, _)| path.file_stem()?.to_str());
        listing.stems.extend(stems.map(|stem| (stem.to_lowercase(), stem.into())));
        listing.modified = self.modified();
        Ok(())
    }

    /// Writes what is to become the file at `path`.
    fn write_temporary(&self, path: &Path, text: &str, syncs: bool) -> Result<TempPath, Error> {
        let write = || {
            let mut file = NamedTempFile::new_in(&self.path)?;
            let is_secret = path.extension().is_some_and(|it| it == "private");
            file.as_file().set_permissions(Permissions::from_mode(if is_secret {
                0o600
            } else {
                0o644
            }))?;
            // What root writes must stay readable by the daemon's user. Nobody else can do this.
            let model = fs::metadata(path).or_else(|_| fs::metadata(&self.path))?;
            let _ = fchown(&file, Some(model.uid()), Some(model.gid()));
            file.write_all(text.as_bytes())?;
            if syncs {
                file.as_file().sync_all()?;
            }
            Ok(file.into_temp_path())
        };
        write().map_err(Error::io(path))
    }

    fn sync(&self) -> Result<(), Error> {
        File::open(&self.path).and_then(|folder| folder.sync_all()).map_err(Error::io(&self.path))
    }

    fn file(&self, stem: &str, extension: &str) -> PathBuf {
        self.path.join(format!("{stem}.{extension}"))
    }
}

/// Syncs the folders above `folder` on its file system, any of which may be new.
fn sync_parents(folder: &Path) -> io::Result<()> {
    let (folder, device) = (folder.canonicalize()?, folder.metadata()?.dev());
    for parent in folder.ancestors().skip(1) {
        match File::open(parent) {
            Ok(parent) if parent.metadata()?.dev() == device => parent.sync_all()?,
            // A folder that this user may not read was not made by this user.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            _ => break,
        }
    }
    Ok(())
}

fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    if File::open(path)?.take(MAX_FILE_LEN).read_to_string(&mut text)? as u64 == MAX_FILE_LEN {
        return Err(io::Error::other("it is too large for a key file"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}
