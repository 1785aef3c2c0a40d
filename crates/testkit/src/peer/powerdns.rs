//! PowerDNS's authoritative server on LMDB, with its API.

use std::process::Command;

use crate::{API_SECRET, Scratch};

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
