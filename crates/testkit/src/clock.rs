//! A wall clock that a test can set for one program, through libfaketime.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Scratch;

/// The monotonic clock and the times of files stay true.
pub struct FakeClock(Scratch);

impl FakeClock {
    pub fn ahead_by(days: u32) -> Self {
        let clock = Self(Scratch::new());
        clock.set_ahead_by(days);
        clock
    }

    /// Takes effect at once, in running programs too.
    pub fn set_ahead_by(&self, days: u32) {
        fs::rename(self.0.write("next", format!("+{days}d\n")), self.file())
            .expect("cannot set the clock");
    }

    /// Has `command` go by this clock.
    #[track_caller]
    pub fn apply_to(&self, mut command: Command) -> Command {
        let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
        assert!(Path::new(&library).exists(), "{library} is missing; install libfaketime");
        command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", self.file());
        for switch in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
            command.env(switch, "1");
        }
        command
    }

    fn file(&self) -> PathBuf {
        self.0.join("offset")
    }
}
