//! Adds the DNSSEC keys that lie outside the state folder to a backup, and puts them back.
//!
//! The file `key-dirs` in the state folder lists each `key-dir` that a config has named, since a
//! removed zone's keys outlive its settings. A backup has the folder of line N in `key-copies/N`.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use config::Config;
use dnssec::KeyFolder;
use serde::Serialize;
use wire::ZoneName;
use wire::{Name, NameBuf, Rrsig, Rtype};
use zone::ZoneRead;

use crate::error::ZoneError;
use crate::manager::ZoneManager;

const DEFAULT_FOLDER: &str = "keys";
const FOLDER_LIST: &str = "key-dirs";
const COPIES: &str = "key-copies";
/// Stands among the copies until they have been put back. Without it, a key that is deleted after
/// a restore would return at the next start.
const UNRESTORED: &str = "unrestored";

type KeyFiles = HashMap<NameBuf, Vec<PathBuf>>;

/// What a backup lacks.
#[derive(Default, Serialize)]
pub struct BackupGaps {
    /// The names, without their extension, of key files whose private half is in a token.
    pub keys_in_tokens: Vec<String>,
    /// Keys that sign a served zone, and have no `.private` file in the backup.
    pub missing_keys: Vec<String>,
    /// Key files and folders that the daemon may not read.
    pub unreadable: Vec<String>,
}

impl ZoneManager {
    /// Copies the store and every key file into a new or empty folder.
    pub fn backup(&self, target: &Path) -> Result<BackupGaps, ZoneError> {
        let (config, mut gaps) = (self.config(), BackupGaps::default());
        let folders = key_folders(&config).map_err(|error| {
            ZoneError::refused(
                format!("cannot read `{FOLDER_LIST}` in the state folder: {error}"),
                "",
            )
        })?;
        // A key that is made during the copy may rightly be absent from it.
        let signers = self.signing_key_tags(&config);
        let copy_keys = || copy_keys(&config.server.state_dir, &folders, target, &mut gaps);
        self.store.backup(target, copy_keys)?;

        let copies = (1..).zip(folders).map(|(line, folder)| (folder, copies_in(target, line)));
        let default = (config.server.state_dir.join(DEFAULT_FOLDER), target.join(DEFAULT_FOLDER));
        let saved: HashMap<_, _> = (copies.chain([default]))
            .map(|(folder, copy)| (folder, KeyFolder::new(copy).files().unwrap_or_default()))
            .collect();
        let in_tokens = saved.values().flat_map(KeyFiles::values).flatten();
        let in_tokens = in_tokens.filter(|path| KeyFolder::is_in_token(path));
        let stems = in_tokens.filter_map(|path| Some(path.file_stem()?.display().to_string()));
        gaps.keys_in_tokens.extend(BTreeSet::from_iter(stems));
        for (apex, folder, tag) in signers {
            let ending = format!("+{tag:05}.private");
            let mut files =
                saved.get(&folder).and_then(|zones| zones.get(apex.name())).into_iter().flatten();
            if !files.any(|path| path.to_string_lossy().ends_with(&ending)) {
                gaps.missing_keys.push(format!("key {tag} of `{apex}` in {}", folder.display()));
            }
        }
        Ok(gaps)
    }

    /// Each key that has signed the apex of a zone that is signed here, with its folder.
    fn signing_key_tags(&self, config: &Config) -> Vec<(ZoneName, PathBuf, u16)> {
        let mut keys = Vec::new();
        for (apex, zone) in self.zones_where(|zone| zone.settings.dnssec.is_some()) {
            let node = self.served(&apex).and_then(|version| version.node(&apex));
            let Some((table, node)) = zone.settings.dnssec.as_ref().zip(node) else { continue };
            let signatures = node.view().records().filter(|record| record.rtype == Rtype::RRSIG);
            let signatures = signatures.filter_map(|record| Rrsig::parse(record.rdata));
            let is_ours =
                |it: &Rrsig<'_>| !table.rules.has_offline_ksk() || it.covered == Rtype::SOA;
            let tags = signatures.filter(is_ours).map(|it| it.key_tag);
            let tags = BTreeSet::from_iter(tags).into_iter();
            keys.extend(tags.map(|tag| (apex.clone(), config.key_dir(table), tag)));
        }
        keys
    }
}

/// Adds the config's key folders to the list in the state folder.
pub fn record_key_folders(config: &Config) {
    let state = &config.server.state_dir;
    let recorded = key_folders(config).and_then(|folders| match folders == read_list(state)? {
        true => Ok(()),
        false => write_list(state, &folders),
    });
    if let Err(error) = recorded {
        tracing::warn!("cannot update `{FOLDER_LIST}` in {}: {error}", state.display());
    }
}

/// If the state folder is a backup, gives each zone that has no key in its `key-dir` the keys that
/// the backup holds. A zone that has any key there gets none, since those may be newer.
pub fn restore_key_folders(config: &Config) {
    let state = &config.server.state_dir;
    let mut pending = Vec::from_iter((1..).zip(read_list(state).unwrap_or_default()));
    pending.retain(|&(line, _)| copies_in(state, line).join(UNRESTORED).exists());
    if pending.is_empty() {
        return;
    }
    let configured = configured_folders(config);
    let by_zone: HashMap<&Name, PathBuf> = (config.zones.iter())
        .filter_map(|zone| Some((&*zone.name, config.key_dir(zone.settings.dnssec.as_ref()?))))
        .collect();
    // A zone that has moved between folders must get the keys of its latest folder.
    pending.reverse();
    pending.sort_by_key(|(_, original)| !configured.contains(&**original));
    for (line, original) in pending {
        let copies = copies_in(state, line);
        let destination = |apex: &Name| match configured.contains(&*original) {
            true => Some(&*original),
            false => by_zone.get(apex).map(PathBuf::as_path),
        };
        if let Err(error) = restore(&copies, destination) {
            let (copies, original) = (copies.display(), original.display());
            tracing::error!(
                "cannot restore keys from the backup: {error}; copy them from {copies} to \
                 {original} with `cp -an`"
            );
        }
    }
}

/// Keys without a `destination` stay for a later config.
fn restore<'a>(
    copies: &Path,
    destination: impl Fn(&Name) -> Option<&'a Path>,
) -> Result<(), dnssec::Error> {
    let (mut folders, mut is_done) = (HashMap::new(), true);
    for (apex, files) in KeyFolder::new(copies).files()? {
        let Some(path) = destination(&apex) else {
            is_done = false;
            continue;
        };
        let folder = folders.entry(path).or_insert_with(|| KeyFolder::new(path));
        if !folder.has_keys(&apex)? {
            folder.import(&files)?;
            tracing::warn!(zone = %apex, "its keys were restored from the backup to {}", path.display());
        }
    }
    // If the marker stays, the next start only looks at the folders again.
    _ = is_done.then(|| fs::remove_file(copies.join(UNRESTORED)));
    Ok(())
}

fn copy_keys(
    state: &Path,
    folders: &[PathBuf],
    target: &Path,
    gaps: &mut BackupGaps,
) -> io::Result<()> {
    let import = |copy: &Path, zones: KeyFiles| {
        let copy = KeyFolder::new(copy);
        zones.values().try_for_each(|files| copy.import(files)).map_err(io::Error::other)
    };
    // The store copies a real subfolder by itself.
    let default = state.join(DEFAULT_FOLDER);
    if default.is_symlink() {
        fs::create_dir(target.join(DEFAULT_FOLDER))?;
        import(&target.join(DEFAULT_FOLDER), readable_keys(&default, gaps))?;
    }
    for (line, folder) in (1..).zip(folders) {
        let (earlier, copy) = (copies_in(state, line), copies_in(target, line));
        let is_unrestored = earlier.join(UNRESTORED).exists();
        let mut zones = if is_unrestored { readable_keys(&earlier, gaps) } else { KeyFiles::new() };
        zones.extend(readable_keys(folder, gaps));
        import(&copy, zones)?;
        fs::create_dir_all(&copy)?;
        File::create(copy.join(UNRESTORED))?;
        File::open(&copy)?.sync_all()?;
    }
    if folders.is_empty() { Ok(()) } else { write_list(target, folders) }
}

/// A `key-dir` may be shared with another signer, whose keys are not ours to read.
fn readable_keys(folder: &Path, gaps: &mut BackupGaps) -> KeyFiles {
    let listed = KeyFolder::new(folder).files();
    let mut zones =
        listed.inspect_err(|it| gaps.unreadable.push(it.to_string())).unwrap_or_default();
    for files in zones.values_mut() {
        files.retain(|path| {
            let report = |error: &_| gaps.unreadable.push(format!("{}: {error}", path.display()));
            File::open(path).inspect_err(report).is_ok()
        });
    }
    zones
}

fn copies_in(state: &Path, line: usize) -> PathBuf {
    state.join(COPIES).join(line.to_string())
}

/// The folders of the list, and after them those that only `config` names.
fn key_folders(config: &Config) -> io::Result<Vec<PathBuf>> {
    let (mut folders, mut new) = (read_list(&config.server.state_dir)?, configured_folders(config));
    folders.iter().for_each(|folder| _ = new.remove(&**folder));
    let fits_a_line = |folder: &&Path| !folder.as_os_str().as_bytes().contains(&b'\n');
    folders.extend(new.into_iter().filter(fits_a_line).map(PathBuf::from));
    Ok(folders)
}

fn configured_folders(config: &Config) -> BTreeSet<&Path> {
    config.all_settings().filter_map(|zone| zone.dnssec.as_ref()?.key_dir.as_deref()).collect()
}

fn read_list(state: &Path) -> io::Result<Vec<PathBuf>> {
    let text = match fs::read(state.join(FOLDER_LIST)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        text => text?,
    };
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    Ok(lines.map(|line| OsStr::from_bytes(line).into()).collect())
}

fn write_list(state: &Path, folders: &[PathBuf]) -> io::Result<()> {
    let lines = folders.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\n"]);
    let text = Vec::from_iter(lines).concat();
    load::replace_file(&state.join(FOLDER_LIST), |file| file.write_all(&text))
}
