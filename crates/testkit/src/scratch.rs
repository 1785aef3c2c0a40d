//! The files that a test works with.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use tempfile::TempDir;

use crate::{Output, run};

/// A temporary folder, removed when its last clone is dropped.
#[derive(Clone)]
pub struct Scratch(Arc<TempDir>);

impl Scratch {
    pub fn new() -> Self {
        Self::inside(&env::temp_dir())
    }

    pub fn inside(parent: &Path) -> Self {
        Self(Arc::new(TempDir::with_prefix_in("zc", parent).expect("cannot make a scratch folder")))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file in place, making its folders.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().expect("a file has a folder"))
            .and_then(|()| fs::write(&path, content))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.join(name);
        let bytes = fs::read(&path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Runs `zonecast` here to its end.
    pub fn zonecast(&self, args: &[&str]) -> Output {
        self.run(binary(), args)
    }

    /// Runs a program here to its end.
    pub fn run(&self, program: impl AsRef<Path>, args: &[&str]) -> Output {
        run(self.command(program).args(args))
    }

    /// A command that works in this folder and has it as its home, so that it meets no real daemon.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.path()).env_remove("ZONECAST_SOCKET").env_remove("NOTIFY_SOCKET");
        for variable in ["HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"] {
            command.env(variable, self.path());
        }
        command
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// The `zonecast` that Cargo built with the running test or benchmark.
pub fn binary() -> PathBuf {
    let test = env::current_exe().expect("cannot find the running program");
    test.ancestors().nth(2).expect("Cargo runs tests from target/PROFILE/deps").join("zonecast")
}

/// The `zonecast` of the last release, which `$ZONECAST_RELEASED` names.
#[track_caller]
pub fn released_binary() -> PathBuf {
    let advice = "set ZONECAST_RELEASED to the path that .ci/build-released prints";
    let path = PathBuf::from(env::var_os("ZONECAST_RELEASED").expect(advice));
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}; {advice}", path.display()))
}

/// A path in the folder of outside test data: `$ZONECAST_SHARED`, or `shared` beside the checkout.
#[track_caller]
pub fn shared(name: &str) -> PathBuf {
    let beside_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let path =
        env::var_os("ZONECAST_SHARED").map_or_else(beside_checkout, PathBuf::from).join(name);
    path.canonicalize().unwrap_or_else(|error| {
        panic!("{}: {error}; set ZONECAST_SHARED to the test data's folder", path.display())
    })
}

/// A small zone: an SOA, an NS with its address, and `records`, all under `$TTL 300`.
pub fn zone_text(origin: &str, serial: u32, records: &str) -> String {
    let origin = origin.trim_end_matches('.');
    format!(
        "$ORIGIN {origin}.\n$TTL 300\n@ SOA ns hostmaster {serial} 3600 600 86400 300\n\
         @ NS ns\nns A 127.0.0.1\n{records}\n"
    )
}
