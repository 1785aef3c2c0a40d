//! A signer, its secondary, its parent and a resolver.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use testkit::{Client, Daemon, Peer, Proxy, Scratch, Setup, Software};
use testkit::{free_port, tsig_table, wait_until};

use super::registrar::{Registrar, Requests};
use super::resolver::Resolver;
use super::{PROPAGATION_DELAY, TTL};
use crate::keys::parent::ParentServer;
use crate::keys::{ctl, status, write_zone};
use crate::signing::ZONE;

const PAUSE: Duration = Duration::from_millis(250);
pub(super) const RECORDS: &str = "*.any A 192.0.2.2\n";

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) secondary: Software,
    pub(super) has_tsig: bool,
    /// Without one, the parent follows the CDS.
    pub(super) has_ds_command: bool,
}

pub(super) struct Site {
    /// First, so that they end before the servers do.
    tasks: Vec<Task>,
    layout: Layout,
    pub(super) scratch: Scratch,
    pub(super) signer: Daemon,
    /// A second address for the signer, which is unused at first.
    pub(super) standby_port: u16,
    pub(super) secondary: Peer,
    pub(super) transfers: Proxy,
    pub(super) registrar: Arc<Registrar>,
    pub(super) resolver: Arc<Resolver>,
}

/// What one server shows of the zone's keys.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Served {
    pub(super) dnskeys: BTreeSet<Vec<u8>>,
    pub(super) cds: BTreeSet<u16>,
    pub(super) key_signers: BTreeSet<u16>,
    pub(super) data_signers: BTreeSet<u16>,
    pub(super) has_nsec3: bool,
}

/// Work that is repeated until this is dropped.
struct Task(Option<(Sender<()>, JoinHandle<()>)>);

impl Site {
    /// Gives the site once the parent has the DS, and resolvers know it.
    pub(super) fn secure(layout: Layout, policy: &str) -> Self {
        let site = Self::start(layout, Some(policy));
        site.wait_until_secure();
        site
    }

    /// `policy` has keys of the policy's table. Without one, the zone is unsigned.
    pub(super) fn start(layout: Layout, policy: Option<&str>) -> Self {
        let (scratch, [port, standby_port]) = (Scratch::new(), [free_port(), free_port()]);
        write_zone(&scratch, TTL, RECORDS);
        let requests = match layout.has_ds_command {
            true => Requests::File(scratch.join("ds")),
            false => Requests::Cds(Client::new(testkit::loopback(port))),
        };
        let registrar = Arc::new(Registrar::new(ParentServer::start(TTL), requests));
        let transfers = Proxy::start(&[port, standby_port]);
        let setup = Setup { tsig: layout.has_tsig, ..Setup::secondary(ZONE, transfers.port()) };
        let config = config(layout, &scratch, [setup.port, registrar.parent.port()], policy);
        let signer = Daemon::start_on(&scratch, port, &config);
        let secondary = Peer::start(layout.secondary, &Scratch::new(), &setup);
        wait_until("the first transfer", || secondary.client().serial(ZONE).is_some());
        let resolver = Arc::new(Resolver::start(&registrar, &[port, setup.port, standby_port]));
        let (worker, asked, asker) = (registrar.clone(), registrar.clone(), resolver.clone());
        let tasks = vec![
            Task::repeat(move || asker.ask_round(&asked)),
            Task::repeat(move || worker.work()),
        ];
        Self {
            tasks,
            layout,
            scratch,
            signer,
            standby_port,
            secondary,
            transfers,
            registrar,
            resolver,
        }
    }

    pub(super) fn config(&self, policy: &str) -> String {
        let ports = [self.secondary.port(), self.registrar.parent.port()];
        config(self.layout, &self.scratch, ports, Some(policy))
    }

    pub(super) fn set_policy(&self, policy: &str) {
        self.signer.configure(&self.config(policy));
        ctl(&self.signer, "reconfig").success();
    }

    pub(super) fn served(&self) -> Served {
        Served::by(self.signer.client())
    }

    #[track_caller]
    pub(super) fn wait_for(&self, what: &str, condition: impl Fn(&Served) -> bool) -> Served {
        testkit::wait_for(what, || {
            thread::sleep(PAUSE);
            Some(self.served()).filter(&condition)
        })
    }

    #[track_caller]
    pub(super) fn wait_until_secure(&self) {
        wait_until("the DS", || self.resolver.tally().secure_rounds > 0);
    }

    /// Mends the transfers, and waits until the secondary has what the signer has now.
    #[track_caller]
    pub(super) fn reconnect(&self) {
        let serial = self.signer.client().serial(ZONE);
        self.transfers.cut_tcp(false);
        wait_until("the secondary to follow", || {
            ctl(&self.signer, "notify example.org");
            thread::sleep(PAUSE);
            self.secondary.client().serial(ZONE) >= serial
        });
    }

    /// What `zonestatus` says that the next step waits for.
    pub(super) fn waits_for(&self) -> String {
        status(&self.signer)["waits_for"].to_string()
    }

    /// Has the resolver asked until all that it has cached by now has expired.
    #[track_caller]
    pub(super) fn outlast_caches(&self) {
        let rounds = self.resolver.tally().rounds + 4 * (TTL + 2);
        wait_until("the resolver's answers", || self.resolver.tally().rounds >= rounds);
    }

    /// Checks that both servers end with the same keys, and that the resolver has met no fault.
    #[track_caller]
    pub(super) fn assert_sound(&self) {
        wait_until("the secondary to follow", || {
            Served::by(self.secondary.client()) == self.served()
        });
        self.outlast_caches();
        let (tally, answers) = (self.resolver.tally(), self.resolver.servers.answers());
        assert!(self.tasks.iter().all(Task::is_running));
        assert!(tally.faults.is_empty(), "{:#?}", tally.faults);
        assert!(tally.secure_rounds > 0 && answers[0] > 10 && answers[1] > 10, "{answers:?}");
        assert_eq!(tally.is_last_authentic, !self.served().dnskeys.is_empty());
        assert_eq!(Vec::from_iter(self.served().key_signers), self.registrar.ds_tags());
        ctl(&self.signer, "status --check").success();
    }
}

fn config(layout: Layout, scratch: &Scratch, ports: [u16; 2], policy: Option<&str>) -> String {
    let ([secondary, parent], key) = (ports, if layout.has_tsig { ", key = 'xfr'" } else { "" });
    let mut text = format!(
        "{}[[zone]]\nname = '{ZONE}'\nfile = 'zone'\nallow-transfer = [{{ from = '127.0.0.1'{key} }}]\n\
         notify = [{{ address = '127.0.0.1:{secondary}'{key} }}]\n",
        tsig_table()
    );
    if let Some(policy) = policy {
        text += &format!(
            "dnssec = {{ policy = 'p' }}\n[policy.p]\ndnskey-ttl = {TTL}\ncheck-interval = 1\n\
             propagation-delay = {PROPAGATION_DELAY}\nparent = ['127.0.0.1:{parent}']\n{policy}\n"
        );
        if layout.has_ds_command {
            let (script, file) = ("cat >$0.new && mv $0.new $0", scratch.join("ds"));
            text += &format!("ds-command = ['sh', '-c', '{script}', {file:?}]");
        }
    }
    text
}

impl Served {
    pub(super) fn by(server: Client) -> Self {
        let server = server.dnssec();
        let [soa, dnskey, cds, nsec3] =
            ["SOA", "DNSKEY", "CDS", "NSEC3PARAM"].map(|rtype| server.ask(ZONE, rtype));
        // A step may fall between the questions.
        if soa.serial() != server.ask(ZONE, "SOA").serial() {
            return Self::by(server);
        }
        let tags = |rdatas: Vec<&[u8]>, at: usize| {
            rdatas.iter().map(|it| u16::from_be_bytes([it[at], it[at + 1]])).collect()
        };
        Self {
            dnskeys: dnskey.rdatas("DNSKEY").into_iter().map(Vec::from).collect(),
            cds: tags(cds.rdatas("CDS"), 0),
            key_signers: tags(dnskey.rdatas("RRSIG"), 16),
            data_signers: tags(soa.rdatas("RRSIG"), 16),
            has_nsec3: !nsec3.data().is_empty(),
        }
    }
}

impl Task {
    fn repeat(work: impl Fn() + Send + 'static) -> Self {
        let (running, ended) = channel();
        let thread = thread::spawn(move || {
            while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        });
        Self(Some((running, thread)))
    }

    fn is_running(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, thread)| !thread.is_finished())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            _ = thread.join();
        }
    }
}
