//! `zonecast serve`, running in a scratch folder.

use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::process::Command;

use toml::{Table, Value};

use crate::{
    Client, Output, Process, Response, Scratch, binary, free_port, loopback, run, wait_until,
};

const CONFIG: &str = "zonecast.toml";
const SOCKET: &str = "control.sock";

/// A daemon on loopback. Its folder holds `zonecast.toml`, `state/`, `control.sock` and
/// `zonecast.log`, so each daemon needs a folder of its own. Signals and the log are [`Process`]'s.
pub struct Daemon {
    process: Process,
    scratch: Scratch,
    port: u16,
}

impl Daemon {
    /// Starts a daemon on a free port, and waits until it answers. The `[server]` table of
    /// `config` gets `listen`, `state-dir`, `control-socket` and one worker, unless it sets them.
    #[track_caller]
    pub fn start(scratch: &Scratch, config: &str) -> Self {
        Self::start_on(scratch, free_port(), config)
    }

    /// The same, on a port that another server's config already names.
    #[track_caller]
    pub fn start_on(scratch: &Scratch, port: u16, config: &str) -> Self {
        let daemon = Self::launch(scratch.command(binary()), scratch, port, config);
        daemon.wait_until_answering(daemon.client());
        daemon
    }

    /// Starts `program`, a `zonecast` or a wrapper that ends in one, and does not wait.
    pub fn launch(mut program: Command, scratch: &Scratch, port: u16, config: &str) -> Self {
        Self::write_config(scratch, port, config);
        program.args(["serve", "--config"]).arg(scratch.join(CONFIG));
        Self::spawn(program, scratch, port)
    }

    /// Starts `zonecast serve ARGS --listen ADDRESS` without a config, and waits until it answers.
    /// Its XDG folders are the scratch folder, where `scratch.zonecast(&["ctl", ..])` finds it.
    #[track_caller]
    pub fn serve(scratch: &Scratch, args: &[&str]) -> Self {
        let port = free_port();
        let mut command = scratch.command(binary());
        command.arg("serve").args(args).args(["--listen", &loopback(port).to_string()]);
        let daemon = Self::spawn(command, scratch, port);
        daemon.wait_until_answering(daemon.client());
        daemon
    }

    /// Stops the daemon if it still runs, and starts it with the same config file, state and port.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.is_running() {
            assert!(self.stop().success(), "the daemon did not stop cleanly");
        }
        let mut command = self.scratch.command(binary());
        command.args(["serve", "--config"]).arg(self.scratch.join(CONFIG));
        *self = Self::spawn(command, &self.scratch, self.port);
        self.wait_until_answering(self.client());
    }

    /// Rewrites the config file, for a `reconfig` or a restart.
    pub fn configure(&self, config: &str) {
        Self::write_config(&self.scratch, self.port, config);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn client(&self) -> Client {
        Client::new(loopback(self.port))
    }

    #[track_caller]
    pub fn ask(&self, name: &str, rtype: &str) -> Response {
        self.client().ask(name, rtype)
    }

    /// Runs `zonecast ctl ARGS`.
    pub fn ctl(&self, args: &[&str]) -> Output {
        run(self.ctl_command().args(args))
    }

    /// `zonecast ctl --socket PATH`, for a verb that reads its input or runs in the background.
    pub fn ctl_command(&self) -> Command {
        let socket = self.scratch.join(SOCKET);
        wait_until("the control socket", || {
            !self.is_running() || UnixStream::connect(&socket).is_ok()
        });
        let mut command = self.scratch.command(binary());
        command.args(["ctl", "--socket"]).arg(socket);
        command
    }

    fn spawn(mut command: Command, scratch: &Scratch, port: u16) -> Self {
        Self {
            process: Process::spawn(&mut command, scratch.join("zonecast.log")),
            scratch: scratch.clone(),
            port,
        }
    }

    fn write_config(scratch: &Scratch, port: u16, config: &str) {
        let mut config: Table =
            config.parse().unwrap_or_else(|error| panic!("the test's config: {error}"));
        let server = config.entry("server").or_insert(Table::new().into());
        let server = server.as_table_mut().expect("[server] is a table");
        let defaults: [(_, Value); 4] = [
            ("listen", vec![loopback(port).to_string()].into()),
            ("state-dir", "state".into()),
            ("control-socket", SOCKET.into()),
            ("workers", 1.into()),
        ];
        for (key, value) in defaults {
            server.entry(key).or_insert(value);
        }
        scratch.write(CONFIG, config.to_string());
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
