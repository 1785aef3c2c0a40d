//! A server under measurement, zonecast or a peer.

use std::net::SocketAddr;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use testkit::{
    Client, Output, Peer, Process, Scratch, Setup, Signal, Software, free_port, loopback,
    tsig_table,
};

use crate::harness::Harness;
use crate::load::SOCKET_BUFFER;
use crate::load::veth::Wire;
use crate::workload::Workload;
use crate::{probe, usage};

/// The program that a figure is of.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Subject {
    #[value(skip)]
    Zonecast,
    /// The zonecast binary of `--baseline`.
    #[value(skip)]
    Baseline,
    Nsd,
    Knot,
    Bind,
    /// Only the row `api` runs it.
    #[value(skip)]
    Powerdns,
    /// What the kernel or the cryptography costs with no nameserver around it.
    #[value(skip)]
    Floor,
}

impl Subject {
    pub(crate) const PEERS: [Self; 3] = [Self::Nsd, Self::Knot, Self::Bind];

    pub(crate) fn is_zonecast(self) -> bool {
        matches!(self, Self::Zonecast | Self::Baseline)
    }

    /// What a peer on PATH calls itself.
    pub(crate) fn version(self) -> Option<String> {
        let flag = if self == Self::Knot { "-V" } else { "-v" };
        let output = Command::new(self.software()?.program()).arg(flag).output().ok()?;
        Some(
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
                .lines()
                .next()?
                .into(),
        )
    }

    /// The tuned settings that every row starts from, with no zone yet.
    pub(crate) fn setup(self, harness: &Harness) -> Setup {
        let (server_lines, zone_lines) = match self {
            Self::Zonecast | Self::Baseline => {
                (format!("metrics = '{}'\n", loopback(free_port())), String::new())
            }
            Self::Knot => (String::new(), format!("adjust-threads: {}\n", harness.cores.len())),
            Self::Bind => (
                "check-integrity no; check-names primary ignore; check-names secondary ignore;\n"
                    .into(),
                String::new(),
            ),
            Self::Nsd | Self::Powerdns | Self::Floor => Default::default(),
        };
        Setup { ixfr: false, server_lines, zone_lines, ..Setup::default() }
    }

    pub(crate) fn primary(self, harness: &Harness, workload: &Workload) -> Setup {
        Setup { zones: workload.zones(), ..self.setup(harness) }
    }

    pub(crate) fn secondary(self, harness: &Harness, zone: &str, primary: u16) -> Setup {
        let mut setup = Setup {
            zones: vec![(zone.into(), "copy.zone".into())],
            primary: Some(primary),
            ..self.setup(harness)
        };
        if self == Self::Knot {
            // Its journal makes a change durable. By default it would also write out the whole zone.
            setup.zone_lines += "zonefile-sync: -1\n";
        }
        setup
    }

    fn software(self) -> Option<Software> {
        match self {
            Self::Nsd => Some(Software::Nsd),
            Self::Knot => Some(Software::Knot),
            Self::Bind => Some(Software::Bind),
            Self::Zonecast | Self::Baseline | Self::Powerdns | Self::Floor => None,
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Zonecast => "zonecast",
            Self::Baseline => "baseline",
            Self::Nsd => "NSD",
            Self::Knot => "Knot",
            Self::Bind => "BIND",
            Self::Powerdns => "PowerDNS",
            Self::Floor => "floor",
        })
    }
}

pub(crate) struct Server<'a> {
    pub(crate) process: Process,
    pub(crate) subject: Subject,
    pub(crate) address: SocketAddr,
    pub(crate) scratch: Scratch,
    pub(crate) harness: &'a Harness,
    /// Set for a server that is asked over a veth pair.
    pub(crate) wire: Option<&'a Wire>,
    command: Command,
    started: Instant,
}

impl<'a> Server<'a> {
    /// Starts a server, and waits until it answers for its zones and has gone idle.
    pub(crate) fn start(
        harness: &'a Harness,
        subject: Subject,
        scratch: Scratch,
        setup: &Setup,
    ) -> Result<Self> {
        let server = Self::launch(harness, subject, scratch, setup);
        server.seconds_to_serve(
            &setup.zones.iter().map(|(apex, _)| apex.clone()).collect::<Vec<_>>(),
        )?;
        server.wait_until_idle()?;
        server.set_socket_buffers()?;
        Ok(server)
    }

    /// Starts a server on all cores, and does not wait.
    pub(crate) fn launch(
        harness: &'a Harness,
        subject: Subject,
        scratch: Scratch,
        setup: &Setup,
    ) -> Self {
        let command = match subject.software() {
            Some(software) => Peer::prepare(software, &scratch, setup),
            None => {
                scratch.write("zonecast.toml", zonecast_config(setup));
                harness.zonecast(subject, &scratch, &["serve", "--config", "zonecast.toml"])
            }
        };
        let address = (setup.address, setup.port).into();
        Self { address, ..Self::spawn(harness, subject, scratch, setup.port, command) }
    }

    /// Starts the socket floor, or on a wire the AF_XDP floor, with replies of `size` bytes.
    pub(crate) fn floor(harness: &'a Harness, size: usize, wire: Option<&'a Wire>) -> Result<Self> {
        let (scratch, port) = (harness.scratch(), free_port());
        let mut command = scratch.command(env::current_exe()?);
        let address = wire.map_or(loopback(port), |wire| (wire.pair.host(1)[0], port).into());
        command.args(["--floor", &address.to_string(), "--floor-size", &size.to_string()]);
        command.args(wire.iter().flat_map(|wire| ["--floor-interface", &wire.pair.server_link]));
        let floor =
            Self { address, wire, ..Self::spawn(harness, Subject::Floor, scratch, port, command) };
        floor.wait("its socket", || Ok(floor.process.log().contains(crate::load::floor::READY)))?;
        Ok(floor)
    }

    pub(crate) fn spawn(
        harness: &'a Harness,
        subject: Subject,
        scratch: Scratch,
        port: u16,
        mut command: Command,
    ) -> Self {
        // Otherwise this server's syncs would wait for pages that an earlier one left dirty.
        rustix::fs::sync();
        let started = Instant::now();
        let process = Process::spawn(&mut command, scratch.join("log"));
        Self {
            process,
            subject,
            address: loopback(port),
            scratch,
            harness,
            wire: None,
            command,
            started,
        }
    }

    /// Seconds from the start until all these zones answered.
    pub(crate) fn seconds_to_serve(&self, apexes: &[String]) -> Result<f64> {
        Ok(probe::all_served(self, apexes)?.duration_since(self.started).as_secs_f64())
    }

    /// Sends SIGTERM, and gives the seconds until the last process has gone.
    pub(crate) fn stop(&self) -> Result<f64> {
        let start = Instant::now();
        self.process.signal(Signal::TERM);
        while self.process.is_running() || !self.process.pids().is_empty() {
            ensure!(start.elapsed() < self.harness.timeout(), "it did not stop");
            sleep(Duration::from_millis(1));
        }
        Ok(start.elapsed().as_secs_f64())
    }

    /// Starts a stopped server again, on the files that it left.
    pub(crate) fn relaunch(self) -> Self {
        Self::spawn(self.harness, self.subject, self.scratch, self.address.port(), self.command)
    }

    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        self.wait_until_idle_for(Duration::from_millis(250))
    }

    /// Waits until it uses under a twentieth of a core for this long.
    pub(crate) fn wait_until_idle_for(&self, window: Duration) -> Result<()> {
        self.wait("it to go idle", || {
            let before = self.cpu_time();
            sleep(window);
            Ok(self.cpu_time().abs_diff(before) < window / 20)
        })
    }

    /// Polls until `condition` holds, often enough to time the wait within a percent or 0.1 ms.
    pub(crate) fn wait(
        &self,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        while !condition()? {
            ensure!(self.process.is_running(), "it exited: {}", self.last_log_line());
            let waited = start.elapsed();
            ensure!(
                waited < self.harness.timeout(),
                "waited {} s for {what}: {}",
                waited.as_secs(),
                self.last_log_line()
            );
            sleep((waited / 100).clamp(Duration::from_micros(50), Duration::from_millis(20)));
        }
        Ok(())
    }

    /// Gives every server's UDP sockets the same room, which Knot has no setting for. Otherwise
    /// the buffers would decide who loses queries in a stall.
    fn set_socket_buffers(&self) -> Result<()> {
        let sockets = usage::udp_sockets(&self.process.pids())?;
        ensure!(!sockets.is_empty(), "it has no UDP socket");
        Ok(sockets.iter().try_for_each(|socket| sys::set_buffer_sizes(socket, SOCKET_BUFFER))?)
    }

    /// Keeps every thread on the first `cores` cores.
    pub(crate) fn pin(&self, cores: usize) {
        usage::pin(&self.process.pids(), &self.harness.cores[..cores]);
    }

    pub(crate) fn unpin(&self) {
        self.pin(self.harness.cores.len());
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        let mut pids = self.process.pids();
        pids.extend(self.wire.map(|wire| wire.receiver));
        usage::cpu_time(&pids)
    }

    pub(crate) fn memory_megabytes(&self) -> f64 {
        usage::memory_megabytes(&self.process.pids())
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.address)
    }

    /// Runs `zonecast ctl ARGS`, which must succeed.
    pub(crate) fn ctl(&self, args: &[&str]) -> Output {
        testkit::run(
            self.harness
                .zonecast(self.subject, &self.scratch, &["ctl", "--socket", "control.sock"])
                .args(args),
        )
        .success()
    }

    /// Whether zonecast is compiling the changes of its only zone into a new image.
    pub(crate) fn is_merging(&self) -> bool {
        let progress = self.ctl(&["zonestatus", "--json"]).json()["zones"][0]["progress"].take();
        progress["task"] == "merge" && progress["phase"] == "compiling"
    }

    /// One of zonecast's counters.
    pub(crate) fn counter(&self, name: &str) -> Result<f64> {
        number(&self.ctl(&["stats", "--json"]).json(), name)
    }

    pub(crate) fn record(&self, figure: impl Into<String>, value: f64) {
        self.harness.record(figure, self.subject, value);
    }

    fn last_log_line(&self) -> String {
        self.process.log().lines().next_back().unwrap_or("nothing logged").into()
    }
}

/// The number called `name`, at any depth.
pub(crate) fn number(json: &Value, name: &str) -> Result<f64> {
    let below = || json.as_object()?.values().find_map(|value| number(value, name).ok());
    json[name].as_f64().or_else(below).with_context(|| format!("no number {name} in {json}"))
}

/// zonecast's form of a peer's set-up. Many zones are served from their folder.
pub(crate) fn zonecast_config(setup: &Setup) -> String {
    let Setup { address, port, workers, server_lines, zone_lines, sections, .. } = setup;
    let key = tsig_table();
    let mut text = format!(
        "[server]\nlisten = ['{address}:{port}']\nworkers = {workers}\nstate-dir = 'state'\n\
         control-socket = 'control.sock'\n{server_lines}\n{key}{sections}\n\
         [pattern.common]\nallow-transfer = [{{ from = '127.0.0.0/8' }}]\n"
    );
    if let Some(primary) = setup.primary {
        text += &format!("primaries = [{{ address = '127.0.0.1:{primary}' }}]\n");
    }
    text += &match &setup.zones[..] {
        [(apex, _)] if setup.primary.is_some() => format!("[[zone]]\nname = '{apex}'\n"),
        [(apex, file)] => format!("[[zone]]\nname = '{apex}'\nfile = {file:?}\n"),
        zones => {
            format!("[[source]]\npath = {:?}\n", zones[0].1.parent().expect("a file has a folder"))
        }
    };
    text + "pattern = 'common'\n" + zone_lines
}
