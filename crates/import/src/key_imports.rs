//! The `key import` commands. Each call reads the whole config, so zones share calls.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use wire::{Name, NameBuf};

use crate::steps::{Step, When, path_word, shell_word, zone_word};
use crate::tsig_keys::plain_name;

/// Keeps a command well below Linux's usual 2 MiB of arguments.
const MAX_ZONES_PER_CALL: usize = 1000;

pub(crate) struct KeyImport {
    pub(crate) zone: NameBuf,
    pub(crate) source: KeySource,
    /// The signed zone, if `key import` would not find it.
    pub(crate) signed_file: Option<PathBuf>,
}

/// What the zones of one call have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeySource {
    pub(crate) signer: &'static str,
    pub(crate) folder: PathBuf,
    /// The old server, if it is to be asked for the signed zone.
    pub(crate) server: Option<SocketAddr>,
    /// Tells apart zones of one name in several views.
    pub(crate) key_dir: Option<String>,
}

#[derive(Default)]
pub(crate) struct KeyImports(BTreeMap<(KeySource, bool), Vec<KeyImport>>);

impl KeyImports {
    pub(crate) fn push(&mut self, import: KeyImport) {
        let group = (import.source.clone(), import.signed_file.is_some());
        self.0.entry(group).or_default().push(import);
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = Step> {
        self.0.iter().flat_map(|((source, _), imports)| {
            imports.chunks(MAX_ZONES_PER_CALL).map(|imports| source.step(imports))
        })
    }
}

impl KeyImport {
    pub(crate) fn new(zone: &Name, signer: &'static str, folder: &Path) -> Self {
        let source = KeySource { signer, folder: folder.into(), server: None, key_dir: None };
        Self { zone: zone.into(), source, signed_file: None }
    }

    /// The command for this zone alone.
    pub(crate) fn step(&self) -> Step {
        self.source.step(std::slice::from_ref(self))
    }
}

impl KeySource {
    fn step(&self, imports: &[KeyImport]) -> Step {
        let zones = Vec::from_iter(imports.iter().map(|it| zone_word(&it.zone))).join(" ");
        let (signer, folder) = (self.signer, path_word(&self.folder));
        let mut command =
            format!("zonecast key import {zones} --config zonecast.toml --from {signer} {folder}");
        for file in imports.iter().filter_map(|it| it.signed_file.as_ref()) {
            command += &format!(" --signed {}", path_word(file));
        }
        if let Some(folder) = &self.key_dir {
            command += &format!(" --key-dir {}", shell_word(folder));
        }
        if let Some(server) = self.server {
            command += &format!(" --server {}", shell_word(&server.to_string()));
        }
        let when = if self.server.is_some() { When::BeforeStop } else { When::AfterStop };
        Step { zones: imports.iter().map(|it| plain_name(&it.zone)).collect(), when, command }
    }
}
