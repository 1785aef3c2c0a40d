//! PowerDNS's authoritative server on LMDB, with its API.

use std::process::Command;

use crate::network::assert_isolated;
use crate::{API_SECRET, Api, Client, Process, Scratch, free_port, loopback, wait_until};

/// It has no caches, so that each answer shows the last change.
pub struct PowerDns {
    pub api: Api,
    pub port: u16,
    _process: Process,
    _scratch: Scratch,
}

impl PowerDns {
    /// `settings` are flags, such as `--dnsupdate`.
    #[track_caller]
    pub fn start(settings: &[&str]) -> Self {
        assert_isolated();
        let (scratch, port, api) = (Scratch::new(), free_port(), Api::new(free_port()));
        let mut command = powerdns_command(&scratch, port, api.port());
        let caches =
            ["cache", "query-cache", "negquery-cache", "dnssec-key-cache", "zone-metadata-cache"];
        command.args(caches.map(|cache| format!("--{cache}-ttl=0")));
        command.args(["--zone-cache-refresh-interval=0", "--lmdb-sync-mode=nosync"]).args(settings);
        let process = Process::spawn(&mut command, scratch.join("pdns.log"));
        process.wait_until_answering(Client::new(loopback(port)));
        wait_until("PowerDNS's API", || api.try_send("GET", "zones", "").is_ok());
        Self { api, port, _process: process, _scratch: scratch }
    }

    pub fn client(&self) -> Client {
        Client::new(loopback(self.port))
    }
}

/// It answers on loopback, takes [`API_SECRET`], and asks nobody about its version.
pub fn powerdns_command(scratch: &Scratch, port: u16, api_port: u16) -> Command {
    let (mut command, folder) = (scratch.command("pdns_server"), scratch.path().display());
    command.args([
        format!("--lmdb-filename={folder}/db"),
        format!("--socket-dir={folder}"),
        format!("--local-port={port}"),
        format!("--webserver-port={api_port}"),
        format!("--api-key={API_SECRET}"),
    ]);
    command.args([
        "--launch=lmdb",
        "--local-address=127.0.0.1",
        "--api",
        "--webserver-address=127.0.0.1",
    ]);
    command.args(["--security-poll-suffix=", "--disable-syslog"]);
    command
}
