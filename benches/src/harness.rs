//! What all rows share: the options, the binaries and peers, and the results so far.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{env, fs, iter};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use testkit::Scratch;

use crate::options::Options;
use crate::results::{Results, rounded};
use crate::server::Subject;
use crate::usage;
use crate::workload::TLD;

pub(crate) struct Harness {
    pub(crate) options: Options,
    pub(crate) peers: Vec<Subject>,
    /// The processors that we may use. Servers take them from the front, the load the last one.
    pub(crate) cores: Vec<usize>,
    pub(crate) cache: PathBuf,
    binary: PathBuf,
    baseline: Option<PathBuf>,
    results: Mutex<Results>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    row: &'static str,
    /// The figures of this run, as against those that `--append` found.
    measured: HashSet<(String, Subject)>,
    has_failed: bool,
}

impl Harness {
    pub(crate) fn new(options: Options) -> Result<Self> {
        let cores = usage::cores()?;
        let mut results = Results {
            scale: options.scale,
            machine: usage::machine(cores.len())?,
            ..Results::default()
        };
        let path = options.out.join("results.json");
        if options.report || (options.append && path.exists()) {
            results = serde_json::from_slice(
                &fs::read(&path).with_context(|| path.display().to_string())?,
            )?;
            ensure!(
                options.report || results.scale == options.scale,
                "{} has another scale",
                path.display()
            );
        }
        let mut peers = Vec::new();
        for &peer in options.peers.as_deref().unwrap_or(&Subject::PEERS) {
            match peer.version() {
                Some(version) => {
                    results.versions.insert(peer, version);
                    peers.push(peer);
                }
                None => ensure!(options.peers.is_none(), "{peer} is not on PATH"),
            }
        }
        fs::create_dir_all(&options.cache)?;
        let cache = options.cache.canonicalize()?;
        let binary = match &options.zonecast {
            Some(path) => path.canonicalize().with_context(|| path.display().to_string())?,
            None if options.report || options.target.is_some() => PathBuf::new(),
            None => build_release()?,
        };
        if binary.is_file() {
            let version = testkit::run(Command::new(&binary).arg("--version")).stdout;
            results.versions.insert(Subject::Zonecast, version.trim().into());
        }
        let mut baseline = None;
        if let Some(path) = &options.baseline {
            let path = path.canonicalize().with_context(|| path.display().to_string())?;
            let version = testkit::run(Command::new(&path).arg("--version")).success().stdout;
            results.versions.insert(Subject::Baseline, format!("baseline {}", version.trim()));
            baseline = Some(path);
        }
        Ok(Self {
            options,
            peers,
            cores,
            cache,
            binary,
            baseline,
            results: Mutex::new(results),
            progress: Mutex::default(),
        })
    }

    /// zonecast, its baseline, then the peers.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> + Clone {
        self.zonecasts().chain(self.peers.iter().copied())
    }

    /// zonecast, and its baseline if there is one.
    pub(crate) fn zonecasts(&self) -> impl Iterator<Item = Subject> + Clone + use<> {
        iter::once(Subject::Zonecast).chain(self.baseline.is_some().then_some(Subject::Baseline))
    }

    /// Measures zonecast and then its baseline. If one fails, the other is still measured.
    pub(crate) fn for_each_zonecast(&self, measure: impl Fn(Subject) -> Result<()>) -> Result<()> {
        self.zonecasts().for_each(|subject| _ = self.attempt(subject, || measure(subject)));
        Ok(())
    }

    /// The file of zonecast or of its baseline.
    pub(crate) fn binary(&self, subject: Subject) -> &Path {
        match (subject, &self.baseline) {
            (Subject::Zonecast, _) => &self.binary,
            (Subject::Baseline, Some(baseline)) => baseline,
            _ => unreachable!("{subject} is no zonecast binary of this run"),
        }
    }

    /// `zonecast ARGS`, to be run in `scratch`.
    pub(crate) fn zonecast(&self, subject: Subject, scratch: &Scratch, args: &[&str]) -> Command {
        let mut command = scratch.command(self.binary(subject));
        command.args(args);
        command
    }

    /// A folder on the cache's disk: /tmp may be in memory, where a sync costs nothing.
    pub(crate) fn scratch(&self) -> Scratch {
        Scratch::inside(&self.cache)
    }

    /// The same with a new key for the TLD in `keys`.
    pub(crate) fn scratch_with_key(&self, subject: Subject) -> Scratch {
        let (scratch, args) = (self.scratch(), ["key", "generate", TLD, "--key-dir", "keys"]);
        testkit::run(&mut self.zonecast(subject, &scratch, &args)).success();
        scratch
    }

    pub(crate) fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.options.scale) as usize).max(1)
    }

    /// A trial shortens durations too, but only so far that a rate still shows.
    pub(crate) fn seconds(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.options.scale.max(0.25))
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs(self.options.patience)
    }

    pub(crate) fn turns(&self) -> usize {
        self.options.turns.into()
    }

    pub(crate) fn begin(&self, row: &'static str) {
        self.progress.lock().unwrap().row = row;
        self.results().notes.remove(row);
    }

    pub(crate) fn record(&self, figure: impl Into<String>, subject: Subject, value: f64) {
        let figure = figure.into();
        let is_first = self.progress.lock().unwrap().measured.insert((figure.clone(), subject));
        if is_first {
            eprintln!("   {figure} {subject} {}", rounded(value));
        }
        let mut results = self.results();
        let samples = results.figures.entry(figure).or_default().entry(subject).or_default();
        if is_first {
            samples.clear();
        }
        samples.push(value);
    }

    pub(crate) fn note(&self, text: String) {
        eprintln!("   note: {text}");
        let row = self.progress.lock().unwrap().row;
        self.results().notes.entry(row.into()).or_default().push(text);
    }

    /// Runs one part of a row. If it fails, that is noted and the other parts go on.
    pub(crate) fn attempt<T>(
        &self,
        what: impl ToString,
        part: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(part)).unwrap_or_else(|panic| {
            Err(anyhow!("{}", panic.downcast_ref::<String>().map_or("a panic", String::as_str)))
        });
        let fail = |error: anyhow::Error| {
            self.progress.lock().unwrap().has_failed = true;
            self.note(format!("{} failed: {error:#}", what.to_string()));
        };
        outcome.map_err(fail).ok()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.progress.lock().unwrap().has_failed
    }

    pub(crate) fn results(&self) -> MutexGuard<'_, Results> {
        self.results.lock().unwrap()
    }

    pub(crate) fn save(&self) -> Result<()> {
        let temporary = self.options.out.join("results.json.new");
        fs::write(&temporary, serde_json::to_vec_pretty(&*self.results())?)?;
        Ok(fs::rename(temporary, self.options.out.join("results.json"))?)
    }
}

fn build_release() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo describes this package in variables that some build scripts watch, and would rerun for.
    let describes_us =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_us)) {
        cargo.env_remove(name);
    }
    let output = cargo
        .args([
            "build",
            "--release",
            "--bin",
            "zonecast",
            "--message-format",
            "json-render-diagnostics",
        ])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "cargo build failed");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    messages
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .context("cargo built no binary")
}
