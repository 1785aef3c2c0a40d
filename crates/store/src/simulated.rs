//! A disk in memory that keeps no more than POSIX promises, and fails on cue.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Write};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::disk::{Appender, Bytes, Disk};

/// Clones are the same disk. A *step* is a call that could change it.
#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing more reaches the disk.
    Stop,
    /// So many steps in a row fail.
    Errors(usize),
    /// Writes fail until the disk is repaired.
    Full,
}

#[derive(Default)]
pub(crate) struct Machine {
    /// By inode number. A deleted file goes once its deletion is durable.
    files: BTreeMap<usize, File>,
    last_inode: usize,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Since the folder's last sync.
    renamings: Vec<Renaming>,
    is_locked: bool,
    /// Calls that could change the disk.
    pub(crate) steps: usize,
    pub(crate) syncs: usize,
    pub(crate) bytes_written: usize,
    /// Reads that open their file first.
    pub(crate) reads: usize,
    /// The step at which the fault begins.
    pub(crate) fault: Option<(usize, Fault)>,
    /// Runs once, when the next manifest is begun.
    pub(crate) before_manifest: Option<Box<dyn FnOnce() + Send>>,
    /// Runs once, before the next write.
    pub(crate) before_write: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Default)]
struct File {
    /// Shared with maps, and with the disks that a crash leaves, until it is written to.
    bytes: Arc<Vec<u8>>,
    /// So many of `bytes` are durable.
    synced_len: usize,
    /// The durable bytes after `synced_len`, if a truncation is not yet synced.
    truncated: Vec<u8>,
    /// Linux drops what a failed sync should have written, and a later sync does not try again.
    dropped: Vec<Range<usize>>,
}

/// The name that went, and the name that came with its file.
type Renaming = (Option<String>, Option<(String, usize)>);

struct Handle(SimulatedDisk, usize);

struct Map(Arc<Vec<u8>>);

impl SimulatedDisk {
    /// Lets so many steps succeed, and then begins the fault, in place of any earlier one.
    pub fn inject(&self, steps_from_now: usize, fault: Fault) {
        let mut machine = self.machine();
        machine.fault = Some((machine.steps + steps_from_now, fault));
    }

    /// Ends the fault, or calls it off.
    pub fn repair(&self) {
        self.machine().fault = None;
    }

    /// Whether some later step may fail.
    pub fn has_fault(&self) -> bool {
        let machine = self.machine();
        machine.fault.is_some_and(|(at, fault)| match fault {
            Fault::Errors(count) => machine.steps < at + count,
            Fault::Stop | Fault::Full => true,
        })
    }

    /// Whether a step has met [`Fault::Stop`].
    pub fn has_stopped(&self) -> bool {
        let machine = self.machine();
        matches!(machine.fault, Some((at, Fault::Stop)) if machine.steps > at)
    }

    /// The disk as the next process finds it after `kill -9`: what was unsynced still is.
    pub fn after_kill(&self) -> Self {
        let Machine { files, last_inode, names, synced_names, renamings, .. } = &*self.machine();
        Self(Arc::new(Mutex::new(Machine {
            files: files.clone(),
            last_inode: *last_inode,
            names: names.clone(),
            synced_names: synced_names.clone(),
            renamings: renamings.clone(),
            ..Machine::default()
        })))
    }

    /// The disk after a power cut: any part of what was unsynced may have reached it.
    pub fn after_power_cut(&self, random: &mut Rng) -> Self {
        let machine = self.machine();
        let names = machine.names_after(|| random.bool());
        let surviving = |&inode: &usize| {
            let bytes = machine.files[&inode].surviving(random);
            (inode, File { synced_len: bytes.len(), bytes, ..File::default() })
        };
        Self(Arc::new(Mutex::new(Machine {
            files: names.values().map(surviving).collect(),
            last_inode: machine.last_inode,
            synced_names: names.clone(),
            names,
            ..Machine::default()
        })))
    }

    pub(crate) fn machine(&self) -> parking_lot::MutexGuard<'_, Machine> {
        self.0.lock()
    }

    fn bytes(&self, name: &str) -> io::Result<Arc<Vec<u8>>> {
        let machine = self.machine();
        Ok(machine.files[machine.names.get(name).ok_or(ErrorKind::NotFound)?].bytes.clone())
    }
}

#[cfg(test)]
impl SimulatedDisk {
    /// For each unsynced change of a name, the disk that has all but that one.
    pub(crate) fn without_each_renaming(&self) -> impl Iterator<Item = Self> {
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

    pub(crate) fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let machine = self.machine();
        let content =
            |(name, &file): (&String, &usize)| (name.clone(), machine.files[&file].bytes.to_vec());
        machine.names.iter().map(content).collect()
    }

    pub(crate) fn names_ending(&self, suffix: &str) -> Vec<String> {
        self.machine().names.keys().filter(|name| name.ends_with(suffix)).cloned().collect()
    }

    pub(crate) fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut machine = self.machine();
        let file = machine.names[name];
        let file = machine.files.get_mut(&file).unwrap();
        change(Arc::make_mut(&mut file.bytes));
        file.synced_len = file.bytes.len();
    }
}

impl File {
    fn surviving(&self, random: &mut Rng) -> Arc<Vec<u8>> {
        let safe = self.synced_len;
        if safe == self.bytes.len() && self.truncated.is_empty() && self.dropped.is_empty() {
            return self.bytes.clone();
        }
        let mut bytes = self.bytes.to_vec();
        self.dropped.iter().for_each(|range| bytes[range.clone()].fill(0));
        match random.u8(..4) {
            0 => _ = bytes.splice(safe.., self.truncated.iter().copied()),
            1 => {}
            2 => bytes.truncate(random.usize(safe..=bytes.len())),
            _ => {
                bytes[safe..].chunks_mut(32).filter(|_| random.bool()).for_each(|part| part.fill(0))
            }
        }
        Arc::new(bytes)
    }
}

impl Deref for Map {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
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

impl Disk for SimulatedDisk {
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

    fn list(&self, subfolder: &str) -> io::Result<Vec<(String, u64)>> {
        let Machine { names, files, .. } = &*self.machine();
        let names = names
            .iter()
            .filter(|(name, _)| name.rsplit_once('/').unwrap_or_default().0 == subfolder);
        Ok(names.map(|(name, inode)| (name.clone(), files[inode].bytes.len() as u64)).collect())
    }

    fn append(&self, name: &str) -> io::Result<Box<dyn Appender>> {
        let before_manifest =
            self.machine().before_manifest.take_if(|_| name == crate::manifest::TEMPORARY_NAME);
        before_manifest.into_iter().for_each(|before_manifest| before_manifest());
        let mut machine = self.machine();
        if !machine.names.contains_key(name) {
            machine.step(true)?;
            machine.last_inode += 1;
            let file = machine.last_inode;
            machine.files.insert(file, File::default());
            machine.names.insert(name.into(), file);
            machine.renamings.push((None, Some((name.into(), file))));
        }
        Ok(Box::new(Handle(self.clone(), machine.names[name])))
    }

    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        self.machine().reads += 1;
        let range = range.start as usize..range.end as usize;
        Ok(self.bytes(name)?.get(range).ok_or(ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn rewrite(&self, name: &str, range: Range<u64>) -> io::Result<()> {
        let mut machine = self.machine();
        machine.step(false)?;
        let inode = *machine.names.get(name).ok_or(ErrorKind::NotFound)?;
        let file = machine.files.get_mut(&inode).ok_or(ErrorKind::NotFound)?;
        let (start, end) = (range.start as usize, range.end as usize);
        for dropped in file.dropped.iter_mut().filter(|it| (start..end).contains(&it.start)) {
            file.synced_len = file.synced_len.min(dropped.start);
            dropped.start = end.min(dropped.end);
        }
        file.dropped.retain(|range| !range.is_empty());
        Ok(())
    }

    fn map(&self, name: &str) -> io::Result<Bytes> {
        Ok(Box::new(Map(self.bytes(name)?)))
    }

    fn open(&self, name: &str) -> io::Result<std::fs::File> {
        let mut file =
            std::fs::File::from(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(&self.bytes(name)?)?;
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
        let Machine { files, names, renamings, .. } = &mut *machine;
        renamings.clear();
        let named: BTreeSet<_> = names.values().collect();
        files.retain(|inode, _| named.contains(inode));
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let machine = self.machine();
        let is_full = matches!(machine.fault, Some((at, Fault::Full)) if machine.steps >= at);
        Ok(if is_full { 0 } else { u64::MAX })
    }

    fn salt(&self) -> u64 {
        self.machine().last_inode as u64
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let before_write = self.0.machine().before_write.take();
        before_write.into_iter().for_each(|work| work());
        let mut machine = self.0.machine();
        let is_first_failure = machine.fault.is_some_and(|(at, _)| at == machine.steps);
        let result = machine.step(true);
        let len = match result {
            Ok(()) => bytes.len(),
            Err(_) if is_first_failure => bytes.len() / 2,
            Err(_) => 0,
        };
        if let Some(file) = machine.files.get_mut(&self.1) {
            Arc::make_mut(&mut file.bytes).extend_from_slice(&bytes[..len]);
        }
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
        let Some(file) = machine.files.get_mut(&self.1) else { return Ok(()) };
        let len = file.bytes.len().min(len as usize);
        if len < file.synced_len {
            file.truncated.splice(..0, file.bytes[len..file.synced_len].iter().copied());
            file.synced_len = len;
        }
        Arc::make_mut(&mut file.bytes).truncate(len);
        file.dropped.iter_mut().for_each(|range| range.end = range.end.min(len));
        file.dropped.retain(|range| !range.is_empty());
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut machine = self.0.machine();
        let result = machine.step(false);
        let has_stopped = matches!(machine.fault, Some((_, Fault::Stop)));
        machine.syncs += 1;
        let Some(file) = machine.files.get_mut(&self.1) else { return result };
        if result.is_ok() {
            file.synced_len = file.bytes.len();
            file.truncated.clear();
        } else if !has_stopped && file.synced_len < file.bytes.len() {
            file.dropped.push(file.synced_len..file.bytes.len());
        }
        result
    }
}
