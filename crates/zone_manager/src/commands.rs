//! Runs an operator's program, under a deadline and with no shell.

use std::io::{self, BufWriter, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use config::Command;
use diagnostic::Printable;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// So much of the end of a failed program's output is shown.
const SHOWN_OUTPUT_LEN: usize = 400;
/// Linux lets a pipe hold no more, so whatever comes later is not from the program that has ended.
const MAX_PIPE_LEN: usize = 1 << 20;
const MAX_POLL_PAUSE: Duration = Duration::from_millis(50);

pub struct Invocation<'a> {
    pub command: &'a Command,
    /// Added to the environment.
    pub variables: &'a [(&'static str, String)],
    pub input: &'a (dyn Fn(&mut dyn Write) -> io::Result<()> + Sync),
    pub deadline: Duration,
    /// Asked while the program runs, which is stopped as soon as this says so.
    pub is_cancelled: &'a dyn Fn() -> bool,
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
            None if (invocation.is_cancelled)() => "was interrupted".into(),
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

/// Gives no status if the program had to be stopped.
fn run(invocation: &Invocation<'_>) -> io::Result<(Option<ExitStatus>, String)> {
    let Invocation { command, variables, input, .. } = *invocation;
    let ((stdin, to_program), (from_program, stdout)) = (io::pipe()?, io::pipe()?);
    let has_ended = AtomicBool::new(false);
    let mut to = BufWriter::new(Pipe::new(to_program, &has_ended)?);
    let from = Pipe::new(from_program, &has_ended)?;
    let mut child = std::process::Command::new(&command.program)
        .args(&command.arguments)
        .envs(variables.iter().cloned())
        // With it, the program could speak for the daemon to systemd.
        .env_remove("NOTIFY_SOCKET")
        .process_group(0)
        .stdin(stdin)
        .stdout(stdout.try_clone()?)
        .stderr(stdout)
        .spawn()?;
    thread::scope(|scope| {
        // A program need not read its input.
        scope.spawn(move || input(&mut to).and_then(|()| to.flush()));
        let output = scope.spawn(|| end_of_output(from));
        let status = wait(&mut child, invocation);
        has_ended.store(true, Relaxed);
        Ok((status?, output.join().unwrap_or_default()))
    })
}

fn wait(child: &mut Child, invocation: &Invocation<'_>) -> io::Result<Option<ExitStatus>> {
    let (start, id) = (Instant::now(), Pid::from_child(child));
    // The child is not reaped yet, so that no other process can get its id before the kill.
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let is_running = || waitid(WaitId::Pid(id), options).is_ok_and(|status| status.is_none());
    while is_running() && start.elapsed() < invocation.deadline && !(invocation.is_cancelled)() {
        pause(start);
    }
    let is_late = is_running();
    // What it has started goes with it. The program itself may have left its group.
    _ = kill_process_group(id, Signal::KILL);
    _ = child.kill();
    child.wait().map(|status| (!is_late).then_some(status))
}

fn end_of_output(mut from: Pipe<'_, PipeReader>) -> String {
    let (mut end, mut buffer, mut late_len) = (Vec::new(), [0; 8192], 0);
    while let Ok(len @ 1..) = from.when_ready(|pipe| pipe.read(&mut buffer))
        && late_len <= MAX_PIPE_LEN
    {
        end.extend(&buffer[..len]);
        end.drain(..end.len().saturating_sub(SHOWN_OUTPUT_LEN));
        late_len += if from.has_ended.load(Relaxed) { len } else { 0 };
    }
    String::from_utf8_lossy(&end).into()
}

fn pause(waiting_since: Instant) {
    thread::sleep((waiting_since.elapsed() / 8).clamp(Duration::from_micros(200), MAX_POLL_PAUSE));
}

/// Our end of a pipe, which waits only until the program has ended. A process that has left the
/// program's group may hold the other end open for ever.
struct Pipe<'a, T> {
    end: T,
    has_ended: &'a AtomicBool,
}

impl<'a, T: AsFd> Pipe<'a, T> {
    fn new(end: T, has_ended: &'a AtomicBool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&end, true)?;
        Ok(Self { end, has_ended })
    }

    fn when_ready(
        &mut self,
        mut work: impl FnMut(&mut T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            let has_ended = self.has_ended.load(Relaxed);
            match work(&mut self.end) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && !has_ended => {
                    pause(start)
                }
                result => return result,
            }
        }
    }
}

impl Write for Pipe<'_, PipeWriter> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(|pipe| pipe.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
