//! The clock, the zone files and the keys of one simulated server.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::Diagnostic;
use dnssec::{Algorithm, Key, KeySpec, NewKey, Role, Timing};
use parking_lot::Mutex;
use rayon::ThreadPool;
use store::simulated::SimulatedDisk;
use zone_manager::{
    Clock, Commands, Environment, FileInfo, Invocation, KeyLocation, KeyStore, LoggedStep,
    ZoneError, ZoneFiles,
};
use zonefile::Stamp;

use crate::source_folder::FOLDER;

/// The true time at which each run begins.
pub(crate) const START: u64 = 1_800_000_000;

/// Clones are the same machine.
#[derive(Clone, Default)]
pub(crate) struct Machine(pub(crate) Arc<Mutex<MachineState>>);

#[derive(Default)]
pub(crate) struct MachineState {
    /// Seconds since the run began, now and when the daemon last started.
    pub(crate) now: u64,
    pub(crate) started: u64,
    /// How far the wall clock is wrong.
    pub(crate) skew: i64,
    pub(crate) disk: SimulatedDisk,
    files: BTreeMap<PathBuf, (String, FileInfo)>,
    last_inode: u64,
    pub(crate) write_fault: Option<WriteFault>,
    pub(crate) keys: Vec<Key>,
    pub(crate) key_fault: Option<KeyFault>,
    pub(crate) has_new_keys: bool,
    /// By the number of each step.
    pub(crate) key_log: BTreeMap<u32, kasp::Action>,
    /// What `ds-command` has been given on standard input, oldest first.
    pub(crate) ds_orders: Vec<String>,
    pub(crate) is_command_failing: bool,
}

/// Where the replacing of a zone file fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WriteFault {
    BeforeRename,
    AfterRename,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeyFault {
    DeadToken,
    MissingZsk,
}

impl Machine {
    /// Starts the steady clock anew, and gives the disk.
    pub(crate) fn boot(&self) -> SimulatedDisk {
        let mut machine = self.0.lock();
        machine.started = machine.now;
        machine.disk.clone()
    }

    pub(crate) fn environment(&self) -> Environment {
        let machine = Arc::new(self.clone());
        Environment {
            builds: Default::default(),
            clock: machine.clone(),
            files: machine.clone(),
            keys: machine.clone(),
            commands: machine,
            random: || fastrand::u64(..),
            memory_limit: 1 << 30,
        }
    }

    pub(crate) fn read(&self, path: &Path) -> Option<String> {
        Some(self.0.lock().files.get(path)?.0.clone())
    }

    pub(crate) fn write(&self, path: &Path, text: String) -> Stamp {
        let modified = self.unix_time();
        let mut machine = self.0.lock();
        machine.last_inode += 1;
        let stamp = Stamp { size: text.len() as u64, inode: machine.last_inode, ctime_ns: 0 };
        machine.files.insert(path.into(), (text, FileInfo { stamp, is_folder: false, modified }));
        stamp
    }

    pub(crate) fn delete(&self, path: &Path) -> Option<String> {
        Some(self.0.lock().files.remove(path)?.0)
    }

    pub(crate) fn add_key(&self, role: Role, timing: Timing) -> Key {
        let mut machine = self.0.lock();
        let key = loop {
            let key = new_key(Algorithm::ED25519, role, timing);
            if machine.keys.iter().all(|other| other.dnskey.tag() != key.dnskey.tag()) {
                break key;
            }
        };
        machine.keys.push(key.clone());
        machine.has_new_keys = true;
        key
    }

    fn write_keys(&self, write: impl FnOnce(&mut MachineState)) -> Result<(), ZoneError> {
        let ready = self.ensure_running().and(self.fail_at(WriteFault::BeforeRename));
        ready.map_err(|error| Diagnostic::error(error.to_string(), ""))?;
        write(&mut self.0.lock());
        Ok(())
    }

    /// A process whose disk has stopped counts as dead, though its last call runs on.
    fn ensure_running(&self) -> io::Result<()> {
        if self.0.lock().disk.has_stopped() { Err(io::Error::other("stopped")) } else { Ok(()) }
    }

    fn fail_at(&self, place: WriteFault) -> io::Result<()> {
        let is_failing = self.0.lock().write_fault == Some(place);
        if is_failing { Err(io::Error::other("input/output error")) } else { Ok(()) }
    }
}

impl Clock for Machine {
    fn unix_time(&self) -> u64 {
        let machine = self.0.lock();
        (START + machine.now).saturating_add_signed(machine.skew)
    }

    fn steady_time(&self) -> u32 {
        let machine = self.0.lock();
        (machine.now - machine.started) as u32
    }
}

impl ZoneFiles for Machine {
    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        if path == Path::new(FOLDER) {
            return Ok(FileInfo { stamp: Stamp::default(), is_folder: true, modified: 0 });
        }
        Ok(self.0.lock().files.get(path).ok_or(ErrorKind::NotFound)?.1)
    }

    fn list(&self, folder: &Path) -> io::Result<load::Listing> {
        let files =
            self.0.lock().files.keys().filter(|path| path.starts_with(folder)).cloned().collect();
        Ok(load::Listing { files, ..load::Listing::default() })
    }

    fn load(&self, path: &Path, options: &load::Options<'_>) -> load::Loaded {
        let file = self.0.lock().files.get(path).map(|(text, info)| (text.clone(), info.stamp));
        let (text, stamp) = file.unwrap_or_default();
        let mut loaded = load::load_text(path, text.as_bytes(), options);
        loaded.files.iter_mut().for_each(|file| file.stamp = stamp);
        loaded
    }

    fn head(&self, path: &Path, len: u64) -> io::Result<Vec<u8>> {
        Ok(self.read(path).ok_or(ErrorKind::NotFound)?.bytes().take(len as usize).collect())
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.ensure_running().and(self.fail_at(WriteFault::BeforeRename))?;
        self.write(to, self.read(from).ok_or(ErrorKind::NotFound)?);
        Ok(())
    }

    fn replace(
        &self,
        path: &Path,
        write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
        may_replace: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<Option<Stamp>> {
        let mut text = Vec::new();
        write(&mut text)?;
        self.ensure_running().and(self.fail_at(WriteFault::BeforeRename))?;
        may_replace()?;
        let stamp = self.write(path, String::from_utf8(text).map_err(io::Error::other)?);
        self.fail_at(WriteFault::AfterRename).map(|()| Some(stamp))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.ensure_running().and(self.fail_at(WriteFault::BeforeRename))?;
        Ok(self.delete(path).map(drop).ok_or(ErrorKind::NotFound)?)
    }
}

impl Commands for Machine {
    fn run(&self, invocation: &Invocation<'_>) -> Result<(), String> {
        let mut input = Vec::new();
        self.ensure_running().and((invocation.input)(&mut input)).map_err(|it| it.to_string())?;
        let mut machine = self.0.lock();
        if machine.is_command_failing {
            return Err("the registrar is down".into());
        }
        machine.ds_orders.push(String::from_utf8_lossy(&input).into());
        Ok(())
    }
}

impl KeyStore for Machine {
    fn load(&self, _: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError> {
        let machine = self.0.lock();
        let keys = machine.keys.iter().cloned();
        match machine.key_fault {
            Some(KeyFault::DeadToken) => Err(Diagnostic::error("the token is dead", "").into()),
            Some(KeyFault::MissingZsk) => Ok(keys.filter(|key| key.role != Role::Zsk).collect()),
            None => Ok(keys.collect()),
        }
    }

    fn generate(
        &self,
        at: &KeyLocation<'_>,
        spec: KeySpec<'_>,
        taken: &[u16],
    ) -> Result<NewKey, ZoneError> {
        loop {
            let key = new_key(spec.algorithm, spec.role, spec.timing);
            if !taken.contains(&key.dnskey.tag()) {
                return Ok(NewKey::in_memory(at.zone, key));
            }
        }
    }

    fn store(&self, _: &Path, keys: &[&NewKey]) -> Result<(), ZoneError> {
        self.write_keys(|machine| machine.keys.extend(keys.iter().map(|new| new.key.clone())))
    }

    fn set_timing(&self, _: &KeyLocation<'_>, key: &Key, timing: Timing) -> Result<(), ZoneError> {
        self.write_keys(|machine| {
            machine
                .keys
                .iter_mut()
                .filter(|it| it.dnskey == key.dnskey)
                .for_each(|it| it.timing = timing);
        })
    }

    fn retire_state_file(&self, _: &KeyLocation<'_>, _: &Key) -> Result<(), ZoneError> {
        unreachable!("no key has one")
    }

    /// No zone of the API is signed here, so none has keys.
    fn retire_all(&self, _: &KeyLocation<'_>) -> Result<Vec<PathBuf>, ZoneError> {
        Ok(Vec::new())
    }

    fn append_to_log(&self, _: &Path, steps: &[LoggedStep]) -> Result<(), ZoneError> {
        self.write_keys(|machine| {
            machine.key_log.extend(steps.iter().map(|it| (it.number, it.step)))
        })
    }

    fn sync_log(&self) -> Result<(), ZoneError> {
        Ok(())
    }

    fn token_threads(&self, _: &KeyLocation<'_>) -> Result<Option<Arc<ThreadPool>>, ZoneError> {
        Ok(None)
    }

    fn changed_folders(&self, _: bool) -> Vec<zone_manager::ChangedFolder> {
        let (path, zones) = ("/keys".into(), dnssec::ChangedZones::All);
        let has_changed = std::mem::take(&mut self.0.lock().has_new_keys);
        Vec::from_iter(has_changed.then_some(zone_manager::ChangedFolder { path, zones }))
    }
}

/// The thread's generator is seeded with the run.
fn new_key(algorithm: Algorithm, role: Role, timing: Timing) -> Key {
    Key::from_ed25519_seed(std::array::from_fn(|_| fastrand::u8(..)), role, timing)
        .posing_as(algorithm)
}
