//! A server process that cannot outlive its test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{Client, wait_for, wait_until};

/// Lines of a server's log shown when its test fails.
const LOG_TAIL: usize = 40;

/// A running program, in a process group of its own that is killed on drop.
pub struct Process {
    child: Mutex<Child>,
    pid: Pid,
    /// Leads the group, and kills it when its input closes: so also when the test itself is killed.
    group_leader: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending both its output streams to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let group_leader = Command::new("sh")
            .args(["-c", "read _; kill -9 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("cannot run sh");
        let open_log =
            || File::options().create(true).append(true).open(&log).expect("cannot open the log");
        let child = command
            .stdin(Stdio::null())
            .stdout(open_log())
            .stderr(open_log())
            .process_group(group_leader.id() as i32)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { pid: Pid::from_child(&child), child: Mutex::new(child), group_leader, log }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// The live processes of the group: the one that was started, and those that it started.
    pub fn pids(&self) -> Vec<u32> {
        let group = self.group_leader.id();
        let is_member = |pid: &u32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            let mut fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
            *pid != group && fields.next() != Some("Z") && fields.nth(1) == Some(&group.to_string())
        };
        let entries = fs::read_dir("/proc").expect("cannot read /proc");
        entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(is_member)
            .collect()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "the process has already exited");
        kill_process(self.pid, signal).expect("cannot send a signal");
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        wait_for("the process to exit", || self.exit_status())
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// `kill -9` for the whole group.
    pub fn kill(&self) {
        // This fails only if the group is gone already.
        let _ = kill_process_group(Pid::from_child(&self.group_leader), Signal::KILL);
        let _ = self.child.lock().unwrap().wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    #[track_caller]
    pub(crate) fn wait_until_answering(&self, client: Client) {
        wait_until("the server to answer", || {
            assert!(self.is_running(), "the server exited at its start");
            client.probe("version.bind", "TXT").is_some()
        });
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("cannot wait for the process")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.group_leader.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(LOG_TAIL)..].join("\n")
            );
        }
    }
}
