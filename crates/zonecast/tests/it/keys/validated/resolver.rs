//! Unbound, set up so that it hides no bogus answer, and what it has said.

use std::sync::Mutex;

use testkit::ResponseCode::{NXDomain, NoError};
use testkit::{Proxy, Unbound};

use super::registrar::Registrar;
use crate::keys::parent::PARENT;
use crate::signing::ZONE;

/// It does not ask again after a bogus answer. A busy machine makes it give up on no server.
const SETTINGS: &str = "val-max-restart: 0\nval-bogus-ttl: 1\nharden-algo-downgrade: yes\n\
                        infra-cache-min-rtt: 2000\nunknown-server-time-limit: 2000";

pub(super) struct Resolver {
    unbound: Unbound,
    pub(super) servers: Proxy,
    tally: Mutex<Tally>,
}

#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) rounds: u32,
    /// The rounds in which each answer had to have AD.
    pub(super) secure_rounds: u32,
    pub(super) is_last_authentic: bool,
    pub(super) faults: Vec<String>,
}

impl Resolver {
    /// `servers` are the ports of the zone's servers.
    pub(super) fn start(registrar: &Registrar, servers: &[u16]) -> Self {
        let (servers, parent) = (Proxy::start(servers), &registrar.parent);
        let stub = format!("stub-zone:\nname: {ZONE}\nstub-addr: 127.0.0.1@{}", servers.port());
        let config = format!("{SETTINGS}\n{stub}");
        let unbound = Unbound::start(parent.port(), &[PARENT], &parent.anchor(), &config);
        Self { unbound, servers, tally: Mutex::default() }
    }

    /// Asks for what may be cached, and for new names, whose signatures meet the cached keys.
    pub(super) fn ask_round(&self, registrar: &Registrar) {
        let (round, was_secure) = (self.tally().rounds, registrar.is_zone_secure());
        let questions = [
            (ZONE.into(), "DNSKEY", NoError),
            (format!("www.{ZONE}"), "A", NoError),
            (format!("n{round}.any.{ZONE}"), "A", NoError),
            (format!("n{round}.{ZONE}"), "A", NXDomain),
        ];
        let answers = questions.each_ref().map(|(name, rtype, _)| self.unbound.ask(name, rtype));
        let is_secure = was_secure && registrar.is_zone_secure();
        let mut tally = self.tally.lock().unwrap();
        for ((name, rtype, rcode), answer) in questions.iter().zip(&answers) {
            if answer.rcode() != *rcode {
                tally.faults.push(format!("{name} {rtype}: {:?}", answer.rcode()));
            } else if is_secure && !answer.is_authentic() {
                tally.faults.push(format!("{name} {rtype}: no AD"));
            }
        }
        tally.is_last_authentic = answers.iter().all(|it| it.is_authentic());
        tally.secure_rounds += u32::from(is_secure);
        tally.rounds += 1;
    }

    pub(super) fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }

    pub(super) fn has_found_bogus(&self) -> bool {
        self.tally().faults.iter().any(|it| it.ends_with("ServFail"))
            && self.unbound.log().contains("validation failure")
    }
}
