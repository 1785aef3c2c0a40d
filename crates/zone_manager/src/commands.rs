//! Runs an operator's program, under a deadline and with no shell.

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use config::Command;
use diagnostic::Printable;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// So much of the end of a failed program's output is shown.
const SHOWN_OUTPUT_LEN: u64 = 400;
const MAX_POLL_PAUSE: Duration = Duration::from_millis(50);

pub struct Invocation<'a> {
    pub command: &'a Command,
    /// Added to the environment.
    pub variables: &'a [(&'static str, String)],
    pub input: &'a (dyn Fn(&mut dyn Write) -> io::Result<()> + Sync),
    pub deadline: Duration,
}

pub trait Commands: Send + Sync {
    /// Succeeds if the program exits with 0. Otherwise it says how the program ended.
    fn run(&self, invocation: &Invocation<'_>) -> Result<(), String>;
}

pub(crate) struct SystemCommands;

impl Commands for SystemCommands {
    fn run(&self, invocation: &Invocation<'_>) -> Result<(), String> {
        let program = invocation.command.program.display();
        let (status, output) =
            run(invocation).map_err(|error| format!("cannot run {program}: {error}"))?;
        let ending = match status {
            Some(status) if status.success() => return Ok(()),
            Some(status) => format!("ended with {status}"),
            None => {
                format!("was stopped after {}", humantime::format_duration(invocation.deadline))
            }
        };
        let output = Vec::from_iter(output.split_whitespace()).join(" ");
        Err(format!(
            "{program} {ending}{}{}",
            if output.is_empty() { "" } else { ": " },
            Printable(&output)
        ))
    }
}

/// Gives no status if the deadline has passed.
fn run(invocation: &Invocation<'_>) -> io::Result<(Option<ExitStatus>, String)> {
    let Invocation { command, variables, input, deadline } = *invocation;
    let mut output = tempfile::tempfile()?;
    let mut child = std::process::Command::new(&command.program)
        .args(&command.arguments)
        .envs(variables.iter().cloned())
        // With it, the program could speak for the daemon to systemd.
        .env_remove("NOTIFY_SOCKET")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()?;
    let stdin = child.stdin.take();
    let status = thread::scope(|scope| {
        // A program need not read its input.
        scope.spawn(|| {
            stdin.map(BufWriter::new).map(|mut to| input(&mut to).and_then(|()| to.flush()))
        });
        wait(&mut child, deadline)
    })?;
    let (len, mut end) = (output.metadata()?.len(), Vec::new());
    output.seek(SeekFrom::Start(len.saturating_sub(SHOWN_OUTPUT_LEN)))?;
    output.take(SHOWN_OUTPUT_LEN).read_to_end(&mut end)?;
    Ok((status, String::from_utf8_lossy(&end).into()))
}

fn wait(child: &mut Child, deadline: Duration) -> io::Result<Option<ExitStatus>> {
    let (start, id) = (Instant::now(), Pid::from_child(child));
    // The child is not reaped yet, so that no other process can get its id before the kill.
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let is_running = || waitid(WaitId::Pid(id), options).is_ok_and(|status| status.is_none());
    while is_running() && start.elapsed() < deadline {
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), MAX_POLL_PAUSE));
    }
    let is_late = is_running();
    // What it has started may hold its input open.
    _ = kill_process_group(id, Signal::KILL);
    child.wait().map(|status| (!is_late).then_some(status))
}
