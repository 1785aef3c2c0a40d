//! A disk in memory that keeps no more than POSIX promises, and fails on cue.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::disk::{Appender, Bytes, Disk};

#[derive(Clone, Default)]
pub(super) struct Simulated(Arc<Mutex<Machine>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// Nothing more reaches the disk.
    Stop,
    /// So many steps in a row fail.
    Errors(usize),
    /// Writes fail until the disk is mended.
    Full,
}

#[derive(Default)]
pub(super) struct Machine {
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Since the folder's last sync.
    renamings: Vec<Renaming>,
    is_locked: bool,
    /// Calls that could change the disk.
    pub(super) steps: usize,
    pub(super) syncs: usize,
    pub(super) bytes_written: usize,
    /// The step at which the fault begins.
    pub(super) fault: Option<(usize, Fault)>,
    /// Runs once, when the next manifest is begun.
    pub(super) interlude: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// Linux drops what a failed sync should have written, and a later sync does not try again.
    dropped: Vec<Range<usize>>,
}

/// The name that went, and the name that came with its file.
type Renaming = (Option<String>, Option<(String, usize)>);

struct Handle(Simulated, usize);

impl Simulated {
    pub(super) fn machine(&self) -> parking_lot::MutexGuard<'_, Machine> {
        self.0.lock()
    }

    pub(super) fn has_stopped(&self) -> bool {
        let machine = self.machine();
        matches!(machine.fault, Some((at, Fault::Stop)) if machine.steps > at)
    }

    /// The disk as the next process finds it after `kill -9`: what was unsynced still is.
    pub(super) fn after_kill(&self) -> Self {
        let Machine { files, names, synced_names, renamings, .. } = &*self.machine();
        Self(Arc::new(Mutex::new(Machine {
            files: files.clone(),
            names: names.clone(),
            synced_names: synced_names.clone(),
            renamings: renamings.clone(),
            ..Machine::default()
        })))
    }

    /// The disk after a power cut: any part of what was unsynced may have reached it.
    pub(super) fn after_power_cut(&self, random: &mut Rng) -> Self {
        let machine = self.machine();
        let names = machine.names_after(|| random.bool());
        let survivor = |file: &File| {
            let bytes = file.survivor(random);
            File { synced: bytes.clone(), bytes, dropped: Vec::new() }
        };
        let (files, synced_names) = (machine.files.iter().map(survivor).collect(), names.clone());
        Self(Arc::new(Mutex::new(Machine { files, names, synced_names, ..Machine::default() })))
    }

    /// For each unsynced change of a name, the disk that has all but that one.
    pub(super) fn without_each_renaming(&self) -> impl Iterator<Item = Self> {
        let count = self.machine().renamings.len();
        (0..count).map(|lost| {
            let disk = self.after_kill();
            let mut machine = disk.machine();
            machine.renamings.remove(lost);
            machine.names = machine.names_after(|| true);
            drop(machine);
            disk
        })
    }

    pub(super) fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let machine = self.machine();
        let content =
            |(name, &file): (&String, &usize)| (name.clone(), machine.files[file].bytes.clone());
        machine.names.iter().map(content).collect()
    }

    pub(super) fn names_ending(&self, suffix: &str) -> Vec<String> {
        self.machine().names.keys().filter(|name| name.ends_with(suffix)).cloned().collect()
    }

    pub(super) fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut machine = self.machine();
        let file = machine.names[name];
        change(&mut machine.files[file].bytes);
    }

    fn with_bytes<T>(&self, name: &str, read: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let machine = self.machine();
        Ok(read(&machine.files[*machine.names.get(name).ok_or(ErrorKind::NotFound)?].bytes))
    }
}

impl File {
    fn survivor(&self, random: &mut Rng) -> Vec<u8> {
        let written = self.written();
        let safe = self.synced.iter().zip(&written).take_while(|(old, new)| old == new).count();
        match random.u8(..4) {
            0 => self.synced.clone(),
            1 => written,
            2 => written[..random.usize(safe..=written.len())].to_vec(),
            _ => {
                let mut torn = written;
                torn[safe..].chunks_mut(32).filter(|_| random.bool()).for_each(|part| part.fill(0));
                torn
            }
        }
    }

    fn written(&self) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        self.dropped.iter().for_each(|range| bytes[range.clone()].fill(0));
        bytes
    }
}

impl Machine {
    fn names_after(&self, mut survives: impl FnMut() -> bool) -> BTreeMap<String, usize> {
        let mut names = self.synced_names.clone();
        for (old, new) in self.renamings.iter().filter(|_| survives()) {
            old.iter().for_each(|old| _ = names.remove(old));
            names.extend(new.clone());
        }
        names
    }

    fn step(&mut self, needs_room: bool) -> io::Result<()> {
        self.steps += 1;
        match self.fault {
            Some((at, _)) if self.steps <= at => Ok(()),
            Some((_, Fault::Stop)) => Err(io::Error::other("stopped")),
            Some((at, Fault::Errors(count))) if self.steps <= at + count => {
                Err(io::Error::other("input/output error"))
            }
            Some((_, Fault::Full)) if needs_room => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }
}

impl Disk for Simulated {
    fn folder(&self) -> &Path {
        Path::new("state")
    }

    fn lock(&self) -> io::Result<bool> {
        Ok(!std::mem::replace(&mut self.machine().is_locked, true))
    }

    fn unlock(&self) -> io::Result<()> {
        self.machine().is_locked = false;
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let machine = self.machine();
        let len = |file: usize| machine.files[file].bytes.len() as u64;
        Ok(machine.names.iter().map(|(name, &file)| (name.clone(), len(file))).collect())
    }

    fn append(&self, name: &str) -> io::Result<Box<dyn Appender>> {
        let interlude = self.machine().interlude.take_if(|_| name == crate::manifest::DRAFT);
        interlude.into_iter().for_each(|interlude| interlude());
        let mut machine = self.machine();
        if !machine.names.contains_key(name) {
            machine.step(true)?;
            let file = machine.files.len();
            machine.files.push(File::default());
            machine.names.insert(name.into(), file);
            machine.renamings.push((None, Some((name.into(), file))));
        }
        Ok(Box::new(Handle(self.clone(), machine.names[name])))
    }

    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let range = range.start as usize..range.end as usize;
        let bytes = self.with_bytes(name, |bytes| bytes.get(range).map(<[u8]>::to_vec))?;
        Ok(bytes.ok_or(ErrorKind::UnexpectedEof)?)
    }

    fn map(&self, name: &str) -> io::Result<Bytes> {
        Ok(Box::new(self.with_bytes(name, <[u8]>::to_vec)?))
    }

    fn open(&self, name: &str) -> io::Result<std::fs::File> {
        let mut file =
            std::fs::File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
        self.with_bytes(name, |bytes| file.write_all(bytes))??;
        Ok(file)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step(false)?;
        let file = machine.names.remove(from).ok_or(ErrorKind::NotFound)?;
        machine.names.insert(to.into(), file);
        machine.renamings.push((Some(from.into()), Some((to.into(), file))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.machine();
        machine.names.get(name).ok_or(ErrorKind::NotFound)?;
        machine.step(false)?;
        machine.names.remove(name);
        machine.renamings.push((Some(name.into()), None));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step(false)?;
        machine.syncs += 1;
        machine.synced_names = machine.names.clone();
        machine.renamings.clear();
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(if matches!(self.machine().fault, Some((_, Fault::Full))) { 0 } else { u64::MAX })
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut machine = self.0.machine();
        let is_first_failure = machine.fault.is_some_and(|(at, _)| at == machine.steps);
        let result = machine.step(true);
        let len = match result {
            Ok(()) => bytes.len(),
            Err(_) if is_first_failure => bytes.len() / 2,
            Err(_) => 0,
        };
        machine.files[self.1].bytes.extend_from_slice(&bytes[..len]);
        machine.bytes_written += len;
        result.map(|()| len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Appender for Handle {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let mut machine = self.0.machine();
        machine.step(false)?;
        let file = &mut machine.files[self.1];
        file.bytes.truncate(len as usize);
        file.dropped.retain(|range| range.start < len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut machine = self.0.machine();
        let result = machine.step(false);
        let has_stopped = matches!(machine.fault, Some((_, Fault::Stop)));
        machine.syncs += 1;
        let file = &mut machine.files[self.1];
        if result.is_ok() {
            file.synced = file.written();
        } else if !has_stopped && file.synced.len() < file.bytes.len() {
            file.dropped.push(file.synced.len()..file.bytes.len());
        }
        result
    }
}
