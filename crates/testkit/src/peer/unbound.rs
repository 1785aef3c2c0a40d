//! A validating resolver that knows only the server under test.

use std::ops::Deref;

use crate::network::assert_isolated;
use crate::{Client, Process, Response, Scratch, free_port, loopback};

pub struct Unbound {
    process: Process,
    port: u16,
    _scratch: Scratch,
}

impl Unbound {
    /// Resolves `zones` at the server on `port`. `anchors` is zone text of DNSKEY or DS records,
    /// with absolute owners, and `server_lines` is more config.
    #[track_caller]
    pub fn start(port: u16, zones: &[&str], anchors: &str, server_lines: &str) -> Self {
        assert_isolated();
        let scratch = Scratch::new();
        let own_port = free_port();
        let anchors = scratch.write("anchors", anchors);
        let stub =
            |zone: &&str| format!("stub-zone:\nname: \"{zone}\"\nstub-addr: 127.0.0.1@{port}\n");
        // A stub for the root takes the place of the built-in root hints.
        let stubs: String =
            zones.iter().filter(|zone| **zone != ".").chain(&["."]).map(stub).collect();
        // Each answer must come from the server: none is made up from cached proofs or built in.
        let config = format!(
            r#"server:
interface: 127.0.0.1@{own_port}
do-ip6: no
do-not-query-localhost: no
username: ""
chroot: ""
directory: ""
pidfile: ""
use-syslog: no
module-config: "validator iterator"
trust-anchor-file: {anchors:?}
trust-anchor-signaling: no
val-log-level: 2
aggressive-nsec: no
harden-below-nxdomain: no
qname-minimisation: no
local-zone: "test." nodefault
{server_lines}
{stubs}"#
        );
        let mut command = scratch.command("unbound");
        command.args(["-d", "-c"]).arg(scratch.write("unbound.conf", config));
        let process = Process::spawn(&mut command, scratch.join("unbound.log"));
        process.wait_until_answering(Client::new(loopback(own_port)));
        Self { process, port: own_port, _scratch: scratch }
    }

    /// Asks with RD and DO. [`Response::is_authentic`] is the verdict, and a bogus answer is SERVFAIL.
    #[track_caller]
    pub fn ask(&self, name: &str, rtype: &str) -> Response {
        Client::new(loopback(self.port)).tcp().recursive().dnssec().ask(name, rtype)
    }
}

impl Deref for Unbound {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
