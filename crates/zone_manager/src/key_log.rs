//! The file that records each key step of every zone: a line of JSON for each, only ever appended.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use dnssec::{Role, Time};
use kasp::{Action, Step};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wire::{Name, NameBuf};

#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedStep {
    pub zone: NameBuf,
    pub number: u32,
    pub time: Time,
    pub step: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<u16>,
    pub evidence: String,
}

#[derive(Default)]
pub(crate) struct KeyLog {
    /// The file, if it has lines that may not be on the disk.
    unsynced: Mutex<Option<PathBuf>>,
}

impl LoggedStep {
    pub(crate) fn of(zone: &Name, step: &Step) -> Self {
        Self {
            zone: NameBuf::from(&*zone.to_lowercase()),
            number: step.number,
            time: step.time,
            step: step.action,
            role: step.key.map(|(_, role)| role),
            tag: step.key.map(|(id, _)| id.tag),
            evidence: step.evidence.clone(),
        }
    }
}

impl KeyLog {
    pub(crate) fn append(&self, path: &Path, steps: &[LoggedStep]) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        if unsynced.is_none() {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
        }
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut last = [b'\n'];
        if let Some(at) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, at)?;
        }
        // A crash or a full disk may have cut the last line short.
        let mut lines = Vec::from_iter((last != [b'\n']).then_some(b'\n'));
        for step in steps {
            serde_json::to_writer(&mut lines, step)?;
            lines.push(b'\n');
        }
        *unsynced = Some(path.into());
        file.write_all(&lines)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        for path in unsynced.take().iter().flat_map(|path| path.ancestors().take(3)) {
            File::open(path)?.sync_all()?;
        }
        Ok(())
    }
}

/// The zone's steps, oldest first. After a restart a step may have been written twice.
pub fn read_key_log(path: &Path, zone: &Name) -> io::Result<Vec<LoggedStep>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => BufReader::new(file?),
    };
    let start =
        format!("{{\"zone\":{},", serde_json::to_string(&NameBuf::from(&*zone.to_lowercase()))?);
    let (mut seen, mut steps) = (HashSet::new(), Vec::new());
    for line in file.split(b'\n') {
        let line = line?;
        if line.starts_with(start.as_bytes())
            && let Ok(step) = serde_json::from_slice(&line)
            && seen.insert(line)
        {
            steps.push(step);
        }
    }
    Ok(steps)
}
