//! Running a program to its end.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// A program that hangs is killed, and so fails its test. The slowest ones build a Debian root.
const LONGEST_RUN: Duration = Duration::from_secs(600);

/// The exit status and output of a finished program.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Output {
    /// Asserts exit status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}{}", self.command, self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let Self { command, stdout, stderr, .. } = &self;
        assert!(
            stdout.contains(text) || stderr.contains(text),
            "{command} did not say {text:?}:\n{stdout}{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let Self { command, stdout, stderr, .. } = self;
        serde_json::from_str(stdout)
            .unwrap_or_else(|error| panic!("{command}: {error}:\n{stdout}{stderr}"))
    }
}

pub fn run(command: &mut Command) -> Output {
    finish(command.stdin(Stdio::null()))
}

pub fn run_with_input(command: &mut Command, input: &str) -> Output {
    let mut file = tempfile::tempfile().expect("cannot make a temporary file");
    file.write_all(input.as_bytes())
        .and_then(|()| file.rewind())
        .expect("cannot write a temporary file");
    finish(command.stdin(file))
}

fn finish(command: &mut Command) -> Output {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child =
        child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let (pid, (running, ended)) = (Pid::from_child(&child), mpsc::channel::<()>());
    thread::spawn(move || {
        if ended.recv_timeout(LONGEST_RUN) == Err(RecvTimeoutError::Timeout) {
            let _ = kill_process(pid, Signal::KILL);
        }
    });
    let output = child.wait_with_output().expect("cannot read the program's output");
    drop(running);
    Output {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        command: format!(
            "{:?} {:?}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        ),
    }
}
